"""Keeping the libraries that cputune loads from reporting to their makers."""

import os
from typing import Any

OPT_OUTS = {
    "ORT_DISABLE_TELEMETRY": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
"""Each must be set before its library loads. A value that the user has set is kept."""


# The exported snippet carries this function's source.
def load_onnxruntime() -> "Any":
    """Import it with telemetry off, unless the user has chosen. os.environ ends unchanged."""
    chosen = "ORT_DISABLE_TELEMETRY" in os.environ
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime

        return onnxruntime
    finally:
        if not chosen:
            os.environ.pop("ORT_DISABLE_TELEMETRY", None)
