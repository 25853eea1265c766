"""ct.service: the user's own HTTP server, under load from a generator in the worker."""
