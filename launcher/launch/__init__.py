"""A launch: reconcile the plan with the run directory, commit to it, and keep account as it runs."""
