"""Checks that a worker runs with what was asked for, and computes the right answer."""
