"""From a sweep to a graph of jobs, and what a launch does with each."""
