"""Putting cputune's own modules into a snippet, so that it runs the code that was measured."""

import ast
import inspect
from importlib import import_module

from cputune.settings.telemetry import load_onnxruntime


def carried(*modules: str) -> str:
    """The source of these modules of cputune.workloads, as one that does not import cputune.

    They may import only the standard library and each other at the top, and share one namespace.
    """
    imports = dict.fromkeys(["import os"])
    bodies = [inspect.getsource(load_onnxruntime).strip()] if "onnx.session" in modules else []
    for name in modules:
        source = inspect.getsource(import_module(f"cputune.workloads.{name}"))
        docstring, *statements = ast.parse(source).body
        end = docstring.end_lineno
        for statement in statements:
            if not isinstance(statement, ast.Import | ast.ImportFrom):
                break
            end = statement.end_lineno
            if not (line := ast.unparse(statement)).startswith("from cputune"):
                imports[line] = None
        bodies.append("\n".join(source.splitlines()[end:]).strip())
    head = "\n".join(sorted(imports, key=lambda line: (line.startswith("from"), line)))
    return "\n\n\n".join([head, *bodies]) + "\n"
