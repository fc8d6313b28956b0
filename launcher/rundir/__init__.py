"""The run directory: the one owner of its paths and records."""
