"""The signal that a model, or one call of it, has to stay on its original library."""

from collections.abc import Iterator
from contextlib import contextmanager


class Fallback(RuntimeError):
    """Its text gives the cause as a clause, such as "gradients are on".

    Results store that text, so it never holds anything of the user's.
    """


@contextmanager
def falling_back(cause: str) -> Iterator[None]:
    """Turn a library's own error into a Fallback. A full disk or a missing package is not one."""
    try:
        yield
    except (Fallback, ImportError, OSError):
        raise
    except Exception as error:
        raise Fallback(cause) from error
