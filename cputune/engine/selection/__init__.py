"""Chooses among rows, in one schedule for every kind of workload."""
