"""The choice of an ONNX file, a command or a service."""

import json
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import ipywidgets as w

from cputune.api.result import Result
from cputune.api.service import service
from cputune.errors import InputError
from cputune.widgets import calls, parts, typed
from cputune.widgets.notebook_form import shell
from cputune.widgets.source import Source
from cputune.workloads.base import Workload
from cputune.workloads.command.workload import command
from cputune.workloads.models.onnx_model import onnx_model
from cputune.workloads.service.workload import WORKERS_VARIABLE, Service

MAX_SUGGESTED = 50
_SHELL_WORDS = frozenset({"|", "||", "&&", "&", ";", ">", ">>", "<", "2>", "2>&1"})


def _argv(text: str, prompt: str) -> list[str]:
    if not (argv := typed.words(text)):
        raise parts.Incomplete(prompt)
    for word in _SHELL_WORDS.intersection(text.split()).intersection(argv):
        raise InputError(f"no shell runs this, so {word} would be an argument; use sh -c '...'.")
    return argv


def _results() -> dict[str, Result]:
    """Those that the notebook has given a name."""
    names = list(current.user_ns.items()) if (current := shell()) else []
    return {name: value for name, value in names if type(value) is Result and name[0] != "_"}


class OnnxForm(Source):
    label = "ONNX file"
    advice = "One call runs the model once. Inputs that are not given are generated."

    def __init__(self, changed: Callable[[], None]) -> None:
        path = w.Combobox(placeholder="model.onnx", layout={"width": "460px"})
        self.path = parts.labelled(path, "file")
        self.dims = parts.entry("dimensions", "such as batch_size=1", 250)
        self.arrays = parts.entry("inputs", "optional .npz", 204)
        super().__init__([self.path, self.dims, self.arrays], changed)

    def look_around(self) -> None:
        found = islice(Path().glob("*.onnx"), MAX_SUGGESTED)
        self.path.options = sorted(map(str, found))

    def make(self) -> Workload:
        if not (path := self.path.value.strip()):
            raise parts.Incomplete("Type the path of an .onnx file.")
        sizes = typed.assignments(self.dims.value, "batch_size=1")
        dims = {name: typed.whole(name, size) for name, size in sizes.items()}
        inputs = self.arrays.value.strip() or None
        self.code = calls.literal_code("onnx_model", path, inputs=inputs, dims=dims or None)
        return onnx_model(path, inputs, dims=dims)


class CommandForm(Source):
    label = "Command"
    advice = "One call is one run, with no shell. A metric times it by a number that it prints."
    usually_takes_params = True

    def __init__(self, changed: Callable[[], None]) -> None:
        self.command = parts.entry("command", "python fit.py --jobs {jobs}", 460)
        self.metric = parts.entry("metric", "optional: took ([0-9.]+)", 250)
        super().__init__([self.command, self.metric], changed)

    def make(self) -> Workload:
        argv = _argv(self.command.value, "Type the command to time.")
        metric = self.metric.value.strip() or None
        self.code = calls.literal_code("command", argv, metric=metric)
        return command(argv, metric)


class ServiceForm(Source):
    label = "Service"
    advice = (
        "In the command, write {port} for the port and {workers} for the worker count. "
        f"Without {{workers}}, the count is set as {WORKERS_VARIABLE}."
    )
    usual_class = Service
    usually_takes_params = True

    def __init__(self, changed: Callable[[], None]) -> None:
        example = "gunicorn app:app -b 127.0.0.1:{port} -w {workers}"
        self.command = parts.entry("command", example, 500)
        self.path = parts.entry("path", "/", 150)
        self.p99 = parts.entry("p99 limit", "e.g. 150ms", 160)
        self.workers = parts.entry("workers today", "optional", 178)
        self.bodies = parts.entry("JSON", 'optional: [{"text": "a"}, {"text": "b"}]', 500)
        self.data = parts.entry("or raw body", "optional text", 300)
        self.method = parts.entry("method", "automatic", 150)
        self.ready = parts.entry("ready path", "optional: /health", 220)
        headers = w.Textarea(placeholder="optional, one on each line: Name: value", rows=2)
        self.headers = parts.labelled(headers, "headers")
        headers.layout.width = "500px"
        results = w.Combobox(placeholder="optional: its sweep's result", layout={"width": "300px"})
        self.model = parts.labelled(results, "model")
        usual = [self.command, self.path, self.p99, self.workers, self.bodies, self.model]
        self._rare = {
            "body": self.data,
            "method": self.method,
            "ready": self.ready,
            "headers": self.headers,
        }
        super().__init__([*usual, *self._rare.values()], changed)
        self.fold = parts.Fold("More of the request")
        self.fold.body.layout.width = "100%"
        self.fold.body.children = [parts.line(*self._rare.values())]
        self.widget = parts.line(*usual, self.fold.toggle, self.fold.body)

    def look_around(self) -> None:
        files = sorted(map(str, islice(Path().glob("*.jsonl"), MAX_SUGGESTED)))
        self.model.options = [*_results(), *files]

    def _headers(self) -> dict[str, str]:
        lines = [line.partition(":") for line in self.headers.value.splitlines() if line.strip()]
        if not all(colon for _, colon, _ in lines):
            raise InputError("a header has no colon; write Name: value, one on each line.")
        return {name.strip(): value.strip() for name, _, value in lines}

    def make(self) -> Workload:
        self.fold.holds((name for name, field in self._rare.items() if field.value), wrong=False)
        argv = _argv(self.command.value, f"Type what starts the server. {self.advice}")
        if not self.p99.value.strip():
            raise parts.Incomplete(
                "Type the p99 limit: the time that 99 requests in 100 must stay under."
            )
        try:
            bodies = json.loads(self.bodies.value.strip() or "null")
        except (ValueError, RecursionError) as error:
            raise InputError(f"the JSON is not valid: {error}.") from None
        workers = self.workers.value.strip()
        given: dict[str, Any] = {
            "p99": self.p99.value.strip(),
            "path": self.path.value.strip() or "/",
            "json": bodies,
            "data": self.data.value or None,
            "method": self.method.value.strip() or None,
            "ready": self.ready.value.strip() or None,
            "workers": typed.whole("workers", workers) if workers else None,
        }
        model, results = self.model.value.strip(), _results()
        named = [f"model={model if model in results else repr(model)}"] if model else []
        if headers := self._headers():  # They often hold a token, and the code can be saved.
            named.append("headers=headers")
        self.code = calls.literal_code("service", argv, *named, **given)
        return service(argv, model=results.get(model, model) or None, headers=headers, **given)
