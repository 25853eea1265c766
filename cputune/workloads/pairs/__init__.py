"""Two versions of a workload, timed against each other."""
