"""MMPT's project and task files, as a sweep. docs/mmpt.md has the rules."""
