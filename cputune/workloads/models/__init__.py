"""Workloads that hold a model."""
