"""Calls of the user's own code: their samples, and checks that each repeats the same work."""
