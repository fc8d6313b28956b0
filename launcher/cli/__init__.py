"""The command line: arguments, and one module per verb."""
