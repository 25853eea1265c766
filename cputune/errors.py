"""Errors whose message is written for the user; the shell prints them without a traceback."""


class CputuneError(Exception):
    """Base of every error that cputune raises on purpose."""


class InputError(CputuneError, ValueError):
    """A value or file that cannot be used. The message names it and the way out."""


class UnsupportedError(InputError):
    """A valid setting that this library or machine cannot apply. In a sweep it is a row."""


class WrongOutputError(CputuneError):
    """A converted model answers differently from the original. In a sweep it is a row."""


class OverwriteError(CputuneError, FileExistsError):
    """Writing would destroy something that cputune cannot write again."""

    cause = ""
    """The message without its advice, for callers that have no overwrite= to offer."""


class BaselineError(CputuneError, RuntimeError):
    """The workload fails under the user's own settings, so there is nothing to tune."""

    def __init__(self, cause: str, detail: str = "") -> None:
        super().__init__(f"{cause}\n\n{detail}".strip())
        self.cause = cause
        """The part of the message that holds none of the workload's own text."""
