"""Putting cputune's own modules into a snippet, so that it runs the code that was measured."""

import ast
import inspect
from importlib import import_module

from cputune.settings.telemetry import load_onnxruntime

PACKAGE = "cputune."


def carried(*modules: str) -> str:
    """These modules of cputune.workloads and those they import, as source that needs no cputune.

    They may import only the standard library and each other at the top, and share one namespace.
    """
    imports, bodies = {"import os"}, dict[str, str]()

    def add(name: str) -> None:
        if name in bodies:
            return
        source = inspect.getsource(import_module(name))
        docstring, *statements = ast.parse(source).body
        end = docstring.end_lineno
        for statement in statements:
            if not isinstance(statement, ast.Import | ast.ImportFrom):
                break
            end, origin = statement.end_lineno, getattr(statement, "module", "")
            if origin == load_onnxruntime.__module__:
                bodies[origin] = inspect.getsource(load_onnxruntime).strip()
            elif origin.startswith(PACKAGE):
                add(origin)
            else:
                imports.add(ast.unparse(statement))
        bodies[name] = "\n".join(source.splitlines()[end:]).strip()

    for name in modules:
        add(PACKAGE + name)
    head = "\n".join(sorted(imports, key=lambda line: (line.startswith("from"), line)))
    return "\n\n\n".join([head, *bodies.values()]) + "\n"
