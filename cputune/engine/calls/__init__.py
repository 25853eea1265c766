"""Measures calls and commands, whose workers take turns in short slices."""
