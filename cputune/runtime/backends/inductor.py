"""Inductor, PyTorch's own compiler, which writes and builds C++ for a model."""

import re
import shutil
import tempfile
import zipfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..fallback import Fallback
from ..host import cpu_flags, variables
from .base import ModelBackend, listed


class Inductor(ModelBackend):
    name, label = "inductor", "Inductor"
    packages = ("torch",)
    graph_format = "pt2"
    converting_s = 60.0

    @classmethod
    def lacking(cls) -> str:
        has_compiler = any(map(shutil.which, ("g++", "clang++")))
        return "" if has_compiler else "a C++ compiler; install g++"

    @classmethod
    def convert(
        cls, graph: Path, folder: Path, precision: str, samples: Sequence[Sequence[Any]]
    ) -> bool:
        from ..pytorch import private

        with (
            tempfile.TemporaryDirectory(dir=folder) as scratch,
            variables(TORCHINDUCTOR_CACHE_DIR=scratch),
            zipfile.ZipFile(private.compile_program(graph, scratch)) as package,
        ):
            # PyTorch's own loader would unpack the package in /tmp, once for each process.
            for name in package.namelist():
                if name.endswith((".wrapper.so", ".wrapper.json", ".wrapper.cpp")):
                    (folder / f"model{Path(name).suffix}").write_bytes(package.read(name))
        (folder / "cpu.txt").write_text(" ".join(sorted(cpu_flags())))
        return False

    def __init__(
        self, folder: Path, options: Mapping[str, Any], shapes: Sequence[Sequence[int]] | None
    ) -> None:
        from ..pytorch import private, team

        if not cpu_flags().issuperset((folder / "cpu.txt").read_text().split()):
            raise Fallback("it was compiled for a CPU with other instructions")
        self._source, self._keep_full_team = folder / "model.cpp", team.keep_full_team
        self._run = private.load_compiled(folder / "model.so")

    def __call__(self, arrays: Sequence[Any]) -> Any:
        import torch

        self._keep_full_team()
        outputs = self._run([torch.from_numpy(array) for array in arrays])
        return [output.clone().numpy() for output in outputs]  # One may be a weight or an input.

    def facts(self) -> dict[str, str]:
        source = self._source.read_text(errors="replace")
        products = Counter(re.findall(r"aoti_torch_cpu_+(\w*(?:linear|conv|mm)\w*)\(", source))
        loops = Counter("generated loop" for _ in set(re.findall(r"\bcpp_fused_\w+", source)))
        return {
            "implementation": listed(products) or "no matrix product",
            "fusions": listed(loops) or "none",
        }
