"""Find, explain and export the fastest CPU settings for numerical Python code.

Names load on first use: a worker or an exported snippet must set variables before any
numerical library is imported.
"""

import ast
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

# Not on first use: importing the package of that name would hide the function.
from cputune.doctor import doctor as doctor

__version__ = "0.3.0"

if TYPE_CHECKING:
    from cputune.analysis.quality import cosine as cosine
    from cputune.analysis.quality import same_label as same_label
    from cputune.analysis.quality import same_token as same_token
    from cputune.api.check import check as check
    from cputune.api.compare import Comparison as Comparison
    from cputune.api.compare import compare as compare
    from cputune.api.pictures import machine_chart as machine_chart
    from cputune.api.pictures import show as show
    from cputune.api.profile import Profile as Profile
    from cputune.api.profile import profile as profile
    from cputune.api.result import Result as Result
    from cputune.api.result import load as load
    from cputune.api.service import service as service
    from cputune.api.sweep import sweep as sweep
    from cputune.api.versus import versus as versus
    from cputune.cluster.sweep import sweep_cluster as sweep_cluster
    from cputune.errors import BaselineError as BaselineError
    from cputune.errors import CputuneError as CputuneError
    from cputune.errors import InputError as InputError
    from cputune.errors import OverwriteError as OverwriteError
    from cputune.errors import UnsupportedError as UnsupportedError
    from cputune.export.choice import Choice as Choice
    from cputune.export.format import Format as Format
    from cputune.hardware.detect import machine as machine
    from cputune.kernels.linear import linear as linear
    from cputune.runtime.backends import ModelBackend as ModelBackend
    from cputune.settings.axis import Axis as Axis
    from cputune.widgets.dashboard import dashboard as dashboard
    from cputune.workloads.base import Workload as Workload
    from cputune.workloads.command.workload import command as command
    from cputune.workloads.function.workload import function as function
    from cputune.workloads.job import Job as Job
    from cputune.workloads.layers.dense import fc as fc
    from cputune.workloads.layers.dense import gemm as gemm
    from cputune.workloads.layers.rnn import rnn as rnn
    from cputune.workloads.layers.shapes import shapes as shapes
    from cputune.workloads.models.onnx_model import onnx_model as onnx_model
    from cputune.workloads.models.torch_module import torch_module as torch_module


def _homes() -> dict[str, str]:
    """The module of each name that is re-exported above, so that the names are listed once."""
    return {
        alias.asname: str(node.module).removeprefix("cputune.")
        for node in ast.walk(ast.parse(Path(__file__).read_bytes()))
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
        if alias.asname
    }


_HOMES = _homes()
__all__ = list(_HOMES)


def require_posix() -> None:
    """Say to use WSL, before the import of a module that Windows lacks fails."""
    from cputune.errors import UnsupportedError

    if sys.platform == "win32" or not all(map(find_spec, ("fcntl", "resource"))):
        raise UnsupportedError("cputune does not run on Windows itself; run it inside WSL.")


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext cputune` calls this, and gets `%%cputune`."""
    require_posix()
    import_module("cputune.shell.magic").register(shell)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cputune' has no attribute {name!r}")
    if _HOMES[name] != "errors":
        require_posix()
    return getattr(import_module(f"cputune.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
