"""Layers of real models, from data/shapes.csv."""

import csv

from cputune.bundled import bundled
from cputune.errors import InputError
from cputune.workloads.layers.dense import Layer, fc, gemm


def _workload(row: dict[str, str]) -> Layer:
    batch, inputs, outputs = (int(row[column]) for column in ("batch", "inputs", "outputs"))
    if row["activation"]:
        return fc(batch, inputs, outputs, row["activation"])
    return gemm(batch, outputs, inputs)


def shapes(source: str | None = None) -> list[Layer]:
    """Real inference shapes, for `sweep`: all, or those of "deepbench", "bert-base" or "dlrm"."""
    rows = list(csv.DictReader((bundled("data") / "shapes.csv").read_text("utf-8").splitlines()))
    sources = list(dict.fromkeys(row["source"] for row in rows))
    if source not in (None, *sources):
        raise InputError(f"source={source!r} is not valid; use one of {', '.join(sources)}.")
    return [_workload(row) for row in rows if source in (None, row["source"])]
