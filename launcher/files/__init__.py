"""Readers of users' files (text, YAML, tables), and the one way to replace a file."""
