"""A gunicorn configuration file: what can be told without running it."""

import ast
import warnings
from collections.abc import Iterator
from pathlib import Path

from cputune.doctor.findings import Finding
from cputune.doctor.program import EXAMINED, Program, Workers, number
from cputune.errors import InputError
from cputune.hardware.detect import machine

_ENVIRON = ("os.environ", "environ")


class _Reading:
    def __init__(self) -> None:
        self.program = Program(partial=True)  # variables more often come from the unit or image
        self.names: dict[str, object] = {}

    def value(self, node: ast.expr) -> object:
        """Constants, sums and products, CPU counts and getenv's defaults; otherwise None."""
        match node:
            case ast.Constant(value=str() | int() as constant):
                return constant
            case ast.Name(id=name):
                return self.names.get(name)
            case ast.FormattedValue(value=inner, format_spec=None):
                return self.value(inner)
            case ast.JoinedStr(values=values):
                parts = [self.value(part) for part in values]
                return None if None in parts else "".join(map(str, parts))[:1000]
            case ast.BinOp(left, operator, right):
                a, b = self.value(left), self.value(right)
                if isinstance(a, int) and isinstance(b, int) and max(abs(a), abs(b)) < 2**31:
                    results = {ast.Add: a + b, ast.Sub: a - b, ast.Mult: a * b}
                    return (results | {ast.FloorDiv: a // (b or 1)}).get(type(operator))
            case ast.Call(func=function, args=arguments):
                name = ast.unparse(function)
                if name.endswith("cpu_count"):
                    return machine().online
                last = self.value(arguments[-1]) if arguments else None
                if name.endswith(("getenv", "environ.get")) and arguments[1:]:
                    return last
                if name == "int" and (count := number(str(last))):
                    return int(count)
                if name == "str" and last is not None:
                    return str(last)
        return None

    def set(self, name: object, node: ast.expr) -> None:
        if isinstance(name, str):
            value = self.value(node)
            text = None if value is None else str(value)
            written = text if isinstance(node, ast.Constant) else "(a computed value)"
            self.program.replace(name, text, written, node.lineno)

    def raw_env(self, entries: list[ast.expr]) -> None:
        for entry in entries:
            plain = isinstance(entry, ast.Constant)
            if isinstance(pair := self.value(entry), str):
                name, _, text = pair.partition("=")
                written = text if plain else "(a computed value)"
                self.program.replace(name, text, written, entry.lineno)

    def assign(self, target: ast.expr, node: ast.expr) -> None:
        match target, node:
            case ast.Name(id="raw_env"), ast.List(elts=entries) | ast.Tuple(elts=entries):
                self.raw_env(entries)
            case ast.Name(id=name), _:
                self.names[name] = count = self.value(node)
                if name == "workers":
                    plain = isinstance(node, ast.Constant)
                    self.program.workers = Workers(int(number(str(count)) or 1), name, not plain)
            case ast.Subscript(value=owner, slice=key), _ if ast.unparse(owner) in _ENVIRON:
                self.set(self.value(key), node)

    def call(self, call: ast.Call) -> None:
        owner, _, method = ast.unparse(call.func).rpartition(".")
        if owner in _ENVIRON and method == "setdefault" and call.args[1:]:
            self.set(self.value(call.args[0]), call.args[1])
        elif owner in _ENVIRON and method == "update":
            for keyword in call.keywords:
                self.set(keyword.arg, keyword.value)
            for given in (each for each in call.args if isinstance(each, ast.Dict)):
                for key, node in zip(given.keys, given.values, strict=True):
                    self.set(key and self.value(key), node)


def _in_order(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    for child in ast.iter_child_nodes(node):
        yield from _in_order(child)


def read(text: str, path: Path) -> list[Program]:
    try:
        with warnings.catch_warnings(action="ignore"):  # they would quote the file
            tree = ast.parse(text)
    except (SyntaxError, MemoryError) as error:
        line = getattr(error, "lineno", 1)
        raise InputError(f"{path} is not valid Python at line {line}; mend it.") from None
    reading = _Reading()
    for node in _in_order(tree):
        match node:
            case ast.Assign(targets=targets, value=value):
                for target in targets:
                    reading.assign(target, value)
            case ast.AnnAssign(target, _, ast.expr() as value):
                reading.assign(target, value)
            case ast.AugAssign(ast.Name(id="raw_env") as target, _, value):
                reading.assign(target, value)
            case ast.Call():
                reading.call(node)
    program = reading.program
    for name in sorted(EXAMINED & reading.names.keys() - program.values.keys()):
        problem = "is a Python name here, and never reaches the environment"
        program.findings.append(Finding("ignored", name, problem, "put it in raw_env"))
    return [program]
