"""The time in each operator of an ONNX model, from ONNX Runtime's own profiler."""

import json
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cputune.runtime.sessions import open_session, session_options

MAX_FEEDS = 8


def operator_shares(model: Path, feeds: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """By operator, after fusion, with the costliest first."""
    with tempfile.TemporaryDirectory() as folder:
        settings = session_options({})
        settings.enable_profiling, settings.profile_file_prefix = True, f"{folder}/profile"
        session = open_session(model, settings)
        for feed in (feeds[0], *feeds[:MAX_FEEDS]):
            session.run(None, feed)
        events = json.loads(Path(session.end_profiling()).read_bytes())
    warm_from = min(e["ts"] + e["dur"] for e in events if e["name"] == "model_run")
    microseconds: Counter[str] = Counter()
    for event in events:
        if event["name"].endswith("_kernel_time") and event["ts"] >= warm_from:
            microseconds[event["args"]["op_name"]] += event["dur"]
    return {name: own / microseconds.total() for name, own in microseconds.most_common() if own}
