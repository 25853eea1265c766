"""Keeping the libraries that cputune loads from reporting to their makers."""

OPT_OUTS = {
    "ORT_DISABLE_TELEMETRY": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
"""Each must be set before its library loads. A value that the user has set is kept."""
