"""Describe an ML study once, and run it as a graph of jobs. The command line is the public interface."""
