"""OpenVINO and NNCF run here without their opt-outs, so only in a namespace with no network."""

import pytest

from tests.kernels.test_telemetry import written_by  # noqa: F401
from tests.models.test_converted_onnx import save

pytest.importorskip("openvino")
pytest.importorskip("nncf")
pytestmark = pytest.mark.long


def test_quantising_and_running_leave_nothing_but_the_cache(written_by, tmp_path):  # noqa: F811
    save(tmp_path / "lookup.onnx")
    written = written_by(
        "import numpy\n"
        "from cputune.runtime.onnx_file import tune\n"
        "options = {'backend': 'openvino', 'precision': 'int8'}\n"
        "session = tune('lookup.onnx', options, {'shapes': {}, 'is_steady': False}, None)\n"
        "session.run(None, {'ids': numpy.ones((1, 2), 'int64')})\n"
        "assert session.converted_calls == 1\n"
        "before |= {n: v for n, v in os.environ.items() if n.startswith('KMP_')}  # scikit-learn's"
    )
    assert written
    assert all(path.is_relative_to(tmp_path / "home/.cache/cputune") for path in written)
    assert set(written_by("import openvino")) > set(written)  # so the check above can fail
