"""What is wrong with an environment or a deployment's file, without a sweep."""

from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cputune.doctor.findings import Findings


def doctor(path: str | PathLike[str] | None = None, *, cpus: int | None = None) -> "Findings":
    """Find what is wrong with this process's settings or, given `path`, with a file's.

    It may be an env file, a Dockerfile, a Compose or Kubernetes file, a systemd unit, a job
    script or a gunicorn configuration. It is judged against its own CPU limit, if it has one,
    and otherwise against this machine, or against a machine of `cpus` CPUs.
    The list is empty if nothing is wrong in what was read. Its `judged` says what that was, and
    its `unread` what was not.
    """
    from cputune.doctor.examine import examine

    return examine(path, cpus)
