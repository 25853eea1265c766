"""A service as it is typed in a shell."""

import json
from collections.abc import Sequence
from typing import Any

import cputune as ct
from cputune.disk import read_bytes
from cputune.errors import InputError
from cputune.workloads.base import Workload

MAX_BODY_BYTES = 64 * 2**20


def _body(text: str) -> bytes:
    """As in curl, @FILE stands for the file's contents."""
    return read_bytes(text[1:], MAX_BODY_BYTES) if text.startswith("@") else text.encode()


def _payload(number: int, text: str) -> object:
    try:
        return json.loads(_body(text))
    except (json.JSONDecodeError, UnicodeDecodeError):  # its text may hold a secret
        raise InputError(
            f"--request number {number} is not JSON; mend it, or use --data."
        ) from None


def service(
    argv: Sequence[str],
    *,
    p99: str | None,
    request: Sequence[str] | None,
    data: Sequence[str] | None,
    header: Sequence[str] | None,
    **others: Any,
) -> Workload:
    if not p99:
        raise InputError("--service needs a limit; add one such as --p99 150ms.")
    if not all(":" in line for line in header or ()):
        raise InputError('a --header has no colon; write --header "Name: value".')
    fields = (line.partition(":") for line in header or ())
    return ct.service(
        argv,
        p99=p99,
        json=[_payload(n, text) for n, text in enumerate(request or (), start=1)] or None,
        data=[_body(text) for text in data or ()] or None,
        headers={name.strip(): value.strip() for name, _, value in fields},
        **{name: value for name, value in others.items() if value is not None},
    )
