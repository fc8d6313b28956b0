"""Carry a launch through, for the command line, the Python API and the Hydra plugins alike."""
