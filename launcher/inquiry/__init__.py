"""Look at a study without changing it: what a command is about, where its jobs stand, and why."""
