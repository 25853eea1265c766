"""Exports for where the code is deployed: each a fragment or a drop-in, one file a format."""
