"""ONNX files in a sweep. The holder is an OnnxFile, and its stand-in has a session's methods."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from cputune.models import backends, shipping
from cputune.models.adapter import Adapter, Run, Scratch, Seen, conversion_of, not_converted
from cputune.models.backends import BACKEND, FLOAT32, INT8, PRECISION
from cputune.runtime.backends.onnxruntime import OnnxRuntime, fusions
from cputune.runtime.fallback import Fallback
from cputune.runtime.host import load_onnxruntime, thread_ids
from cputune.runtime.sessions import open_session, session_options
from cputune.settings.axes import FUSED
from cputune.settings.axis import Configuration
from cputune.settings.launch import Options
from cputune.settings.space import Grid

_TUNE = '''\
# The shapes that were measured, and whether they were the same in every call.
{measured}


def tune(path):
    """A session with the measured backend and options, for the path of an ONNX file."""
    return _runtime("onnx_file").tune(path, options(), MODEL, FILES)


def session_options():
    """Options for an onnxruntime.InferenceSession that you make yourself."""
{warning}\
    return _runtime("sessions").session_options(options())
'''
_WARNING = (
    '    _warn("the measured gain needs tune(path) in place of InferenceSession(path, ...)")\n'
)
_WITHOUT_TELEMETRY = 'AFTER_APPLY.append(("onnxruntime", _runtime("host").load_onnxruntime))\n'


class OnnxFile(NamedTuple):
    path: Path
    measured: dict[str, Any]
    """The other arguments of OnnxSource."""


def _thread_count() -> int:
    if threads := thread_ids():
        return len(threads)
    import psutil  # Its import is slow, so it serves only where there is no /proc.

    return int(psutil.Process().num_threads())


def measured_in(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {"shapes": parameters.get("shapes", {}), "is_steady": parameters.get("is_steady", True)}


class OnnxAdapter(Adapter):
    own_backend, own_precisions = OnnxRuntime.name, (FLOAT32, INT8)
    graph_formats = ("onnx",)
    converting_share = 0.5  # It is a graph already.

    def options(self, configuration: Configuration, cpus: tuple[int, ...]) -> Options:
        """Only what differs from ONNX Runtime's defaults is a change."""
        told = backends.pool_options(
            configuration, cpus, self.backend_in(configuration) or OnnxRuntime
        )
        backend, precision = conversion_of(configuration, self.own_backend)
        told |= {} if backend == self.own_backend else {BACKEND.name: backend}
        return told | ({} if precision == FLOAT32 else {PRECISION.name: precision})

    def converts(self, options: Options) -> bool:
        return conversion_of(options, self.own_backend) != (self.own_backend, FLOAT32)

    def first_rows(self, found: Collection[str], is_graded: bool) -> list[Grid]:
        return self.backend_rows(is_graded)

    def snippet(self, parameters: Mapping[str, Any], options: Options) -> str:
        measured = shipping.assignment("MODEL", measured_in(parameters))
        if self.converts(options):
            return _TUNE.format(measured=measured, warning=_WARNING) + shipping.LOAD
        return _WITHOUT_TELEMETRY + _TUNE.format(measured=measured, warning="")

    def snippet_files(
        self, parameters: Mapping[str, Any], options: Options
    ) -> dict[str, Path | bytes]:
        backend, precision = conversion_of(options, self.own_backend)
        converting = backend if self.converts(options) else None
        exporters = ("onnxruntime", "onnx")
        return shipping.folder_files(
            parameters["facts"], converting, precision, exporters, ["onnx_file.py"]
        )

    def _plan(
        self, holder: OnnxFile, run: Run, options: Options, scratch: Scratch
    ) -> dict[str, str]:
        """The row's entry in the cache, or why it has none."""
        from cputune.runtime.converting import converted
        from cputune.runtime.onnx_file import OnnxSource

        backend, precision = conversion_of(options, self.own_backend)

        def plan() -> dict[str, str]:
            feeds: list[dict[str, Any]] = []
            run(SimpleNamespace(run=lambda _, feed: feeds.append(feed)))
            try:
                source = OnnxSource(holder.path, **holder.measured)
                samples = [[feed[name] for name in source.names] for feed in feeds]
                chosen = {BACKEND.name: backend, PRECISION.name: precision}
                return {"entry": str(converted(source, chosen, samples))}
            except Fallback as cause:
                return {"refusal": str(cause)}

        return dict(scratch.once((backend, precision), plan))

    def convert(self, holder: Any, run: Run, rows: Sequence[Options], scratch: Scratch) -> None:
        plans = [self._plan(holder, run, options, scratch) for options in rows]
        if all("refusal" in plan for plan in plans):
            raise not_converted([plans[0]["refusal"]])

    def stand_in(
        self, holder: Any, run: Run, options: Options, scratch: Scratch
    ) -> tuple[Any, Callable[[], Seen]]:
        if not self.converts(options):
            return self._plain_session(holder.path, options, scratch)
        from cputune.runtime.onnx_file import OnnxSource, TunedSession

        if "refusal" in (plan := self._plan(holder, run, options, scratch)):
            raise not_converted([plan["refusal"]])
        try:
            source = OnnxSource(holder.path, **holder.measured)
            session = TunedSession(source, options, [Path(plan["entry"])])
        except Fallback as cause:
            raise not_converted([str(cause)]) from cause

        def read_back() -> Seen:
            seen = shipping.read_back([session], options, ["onnxruntime"], scratch)
            if session.first_fallback:
                seen.facts["left to ONNX Runtime"] = f"calls in which {session.first_fallback}"
            return seen

        return session, read_back

    def _plain_session(
        self, path: Path, options: Options, scratch: Scratch
    ) -> tuple[Any, Callable[[], Seen]]:
        load_onnxruntime()
        before = _thread_count()
        session = open_session(path, session_options(options))
        threads = _thread_count() - before + 1

        def read_back() -> Seen:
            is_fused = options.get(FUSED.name, True)
            fused = scratch.once("fusions", lambda: fusions(path)) if is_fused else "none"
            packages = f"onnxruntime=={load_onnxruntime().__version__}"
            facts = {"fusions": fused, shipping.PACKAGES_FACT: packages}
            return Seen({OnnxRuntime.label: threads}, facts)

        return session, read_back
