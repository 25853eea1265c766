import cputune as ct  # noqa: F401
