"""Everything that cputune uses of PyTorch's private interface.

Where a version of PyTorch lacks one of these, its user falls back to plain PyTorch.
"""

import ctypes
import functools
import operator
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch

from ..fallback import Fallback


def _optional(path: str) -> Any:
    try:
        return operator.attrgetter(path)(torch)
    except (AttributeError, RuntimeError):  # An unknown operator raises either.
        return None


def _required(path: str) -> Any:
    if (found := _optional(path)) is None:
        raise Fallback(f"PyTorch {torch.__version__} lacks the private torch.{path}")
    return found


def marking() -> tuple[Callable[[Any], object], Callable[[Any], bool]]:
    """Functions that put a tensor into the copy-on-write state, and that test for it."""
    return _required("_lazy_clone"), _required("_C._is_cow_tensor")


def onednn_linear() -> tuple[Any, Any]:
    """The operators that pack a weight, and that multiply by it and apply an activation."""
    pack = _required("ops.mkldnn._reorder_linear_weight")
    return pack, _required("ops.mkldnn._linear_pointwise.default")


def dict_version() -> Callable[[dict[Any, Any]], int] | None:
    """A function whose value changes with each write to a dict."""
    return _optional("_C._dynamo.guards.dict_version")  # type: ignore[no-any-return]


def interception_test() -> Callable[[], object]:
    """A function that tells whether a transform, or a hook on all modules, would change a call."""
    is_transformed = _required("_C._are_functorch_transforms_active")
    after = _required("nn.modules.module._global_forward_hooks")
    before = _required("nn.modules.module._global_forward_pre_hooks")
    return lambda: after or before or is_transformed()


def hooks_of(module: Any) -> list[dict[int, Any]]:
    """The hooks that run before and after a module's `forward`."""
    found: list[Any] = [vars(module).get(name) for name in ("_forward_pre_hooks", "_forward_hooks")]
    if None in found:
        raise Fallback(f"PyTorch {torch.__version__} keeps its hooks elsewhere")
    return found


def is_bookkeeping(attribute: str) -> bool:
    """Whether a module's attribute holds hooks, or the names that state_dict leaves out."""
    return attribute == "_non_persistent_buffers_set" or (
        attribute[0] == "_" and "hook" in attribute
    )


def children_of(module: Any) -> dict[str, Any]:
    """Unlike `named_children`, this lists a child under each of its names."""
    return dict(vars(module).get("_modules", {}))


def library_scope() -> Any:
    """The symbols of PyTorch's native library, and of those that it has loaded."""
    return ctypes.PyDLL(_optional("_C.__file__"))


def argument_names(target: Any) -> list[str]:
    return [argument.name for argument in target._schema.arguments]


def size_guards(sizes: Iterable[Any]) -> str:
    """The condition, on L['t0'], L['t1'] and so on, under which a traced graph holds."""
    sizes = list(sizes)
    if (free := next((size for size in sizes if not isinstance(size, int)), None)) is None:
        return " and ".join(f"L['t{index}'] == {size}" for index, size in enumerate(sizes))
    return free.node.shape_env.produce_guards_expression(sizes, ignore_static=False) or ""


def compile_program(program: Path, scratch: str) -> str:
    """Compile a saved program ahead of time, and return the path of the package."""
    import torch._inductor

    settings = {"freezing": True, "cpp.dynamic_threads": True}
    settings["aot_inductor.precompile_headers"] = False  # They would stay in /tmp.
    with torch._inductor.utils.fresh_cache(dir=scratch):
        package = functools.partial(
            torch._inductor.aoti_compile_and_package, torch.export.load(program)
        )
        return str(package(package_path=f"{scratch}/model.pt2", inductor_configs=settings))


def load_compiled(library: Path) -> Any:
    """A function from a list of tensors to a list of tensors."""
    return _required("_C._aoti.AOTIModelContainerRunnerCpu")(str(library), 1).run
