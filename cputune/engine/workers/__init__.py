"""Starts, drives and ends worker processes."""
