"""A Python function as a workload."""
