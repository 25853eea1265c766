"""A program as a workload."""
