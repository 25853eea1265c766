import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def installed(tmp_path):
    """The package of docs/backends.md, and one that is broken, where `python` runs."""
    page = (Path(__file__).parents[2] / "docs/backends.md").read_text("utf-8")
    source = re.search(r"# einsum_backend.py\n(.*?)```", page, re.DOTALL)[1]
    (tmp_path / "einsum_backend.py").write_text(source)
    (info := tmp_path / "outside-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: outside\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[cputune.backends]\neinsum = einsum_backend:BACKEND\nbroken = absent:BACKEND\n"
    )


def test_layers_and_sweeps_use_another_package_s_backend(python):
    python(
        """
import numpy as np, cputune as ct
from tests.real import race_only
layer = ct.linear(np.float32([[1, -1]]), None, "relu", backend="einsum")
assert layer(np.float32([[3]])).tolist() == [[3, 0]]
rows = race_only(ct.fc(2, 4, 4), backend=["einsum", "broken"]).summary.rows
assert rows[1].readback.facts["implementation"] == "np.einsum", rows[1]
assert rows[2].status == "unsupported" and "uninstall outside" in rows[2].reason
grids = ct.fc(2, 4, 4).default_space([], ct.machine(), "latency")
assert ["einsum"] in [grid["backend"] for grid in grids]
""",
        PYTHONPATH=str(Path(__file__).parents[2]),
    )


def test_a_worker_on_a_built_in_backend_looks_for_no_other(python):
    python("""
import cputune as ct
from cputune import plugins
ct.fc(2, 4, 4).prepare({"backend": "onnxruntime"}).first()
assert not plugins._entry_points.cache_info().misses
""")
