"""Faster stand-ins for PyTorch modules."""
