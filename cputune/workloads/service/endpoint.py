"""The requests that a service is sent. They may hold secrets, so no message quotes them."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass

from cputune.errors import InputError

MAX_BODY_BYTES = 256 * 2**20
_TOKEN = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


@dataclass(frozen=True, slots=True, repr=False)
class Endpoint:
    method: str
    path: str
    headers: dict[str, str]
    bodies: tuple[bytes | None, ...]
    """Requests take them in turn."""
    ready: str | None
    """A path that answers GET with a status of 2xx once the server is ready."""


def _path(name: str, path: object) -> str:
    if not (isinstance(path, str) and path.startswith("/")) or _CONTROL.search(path):
        raise InputError(
            f'{name} must be text that starts with "/", such as "/predict". It cannot be a URL: '
            "cputune sends load only to a server that it has started itself."
        )
    return path


def _several(name: str, given: object) -> list[object]:
    each = list(given) if isinstance(given, list | tuple) else [given]
    if not each:
        raise InputError(f"{name}=[] has no request; give at least one, or leave {name} out.")
    return each


def _json_bodies(payloads: object) -> list[bytes]:
    try:
        return [json.dumps(each, allow_nan=False).encode() for each in _several("json", payloads)]
    except InputError:
        raise
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(
            "json holds something that JSON cannot; use dicts, lists, text and finite numbers "
            "(for an array, .tolist())."
        ) from error


def _raw_bodies(data: object) -> list[bytes]:
    bodies = []
    for each in _several("data", data):
        if not isinstance(each, str | bytes | bytearray | memoryview):
            raise InputError(f"data holds a {type(each).__name__}; use bytes or text, or json=.")
        bodies.append(each.encode() if isinstance(each, str) else bytes(each))
    return bodies


def _headers(given: object) -> dict[str, str]:
    if not isinstance(given, Mapping):
        raise InputError('headers must be a dict, such as {"Accept": "application/json"}.')
    for number, (name, value) in enumerate(given.items(), 1):
        is_text = isinstance(name, str) and isinstance(value, str)
        if not (is_text and _TOKEN.fullmatch(name)) or _CONTROL.search(value):
            raise InputError(
                f"header {number} is not valid; use a name without spaces or a colon, and text "
                "without line breaks as its value."
            )
    return dict(given)


def checked_endpoint(
    method: str | None, path: str, headers: object, payloads: object, data: object, ready: object
) -> Endpoint:
    sent = _headers({} if headers is None else headers)
    bodies: list[bytes] = []
    if payloads is not None and data is not None:
        raise InputError("json and data both give the requests' bodies; leave one of them out.")
    if payloads is not None:
        bodies = _json_bodies(payloads)
        if "content-type" not in map(str.lower, sent):
            sent["Content-Type"] = "application/json"
    elif data is not None:
        bodies = _raw_bodies(data)
    if sum(map(len, bodies)) > MAX_BODY_BYTES:
        raise InputError(f"the bodies take over {MAX_BODY_BYTES >> 20} MiB; give fewer of them.")
    if method is None:
        method = "POST" if bodies else "GET"
    if not (isinstance(method, str) and method.isascii() and method.isalpha()):
        raise InputError(f'method={method!r} is not valid; use one such as "GET" or "POST".')
    ready_path = None if ready is None else _path("ready", ready)
    return Endpoint(method.upper(), _path("path", path), sent, tuple(bodies) or (None,), ready_path)
