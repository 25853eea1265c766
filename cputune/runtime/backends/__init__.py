"""The libraries that run a converted model."""
