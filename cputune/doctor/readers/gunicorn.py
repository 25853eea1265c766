"""A gunicorn configuration file: what can be told without running it."""

import ast
import warnings
from collections.abc import Iterator
from pathlib import Path

from cputune.doctor.findings import Finding
from cputune.doctor.program import EXAMINED, Program, Workers, number
from cputune.doctor.readers.command import set_by_server
from cputune.errors import InputError
from cputune.hardware.machine import Machine

_ENVIRON = ("os.environ", "environ")


class _Reading:
    def __init__(self, machine: Machine, restarts: bool) -> None:
        """`restarts` says that the file executes the server again, with its variables set."""
        # It is partial because variables more often come from the unit or the image.
        self.program = Program("the gunicorn configuration", server="gunicorn", partial=True)
        self.machine = machine
        self.put = Program.replace if restarts else set_by_server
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
                    return self.machine.online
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
            self.put(self.program, name, text, written, node.lineno)

    def raw_env(self, entries: list[ast.expr]) -> None:
        for entry in entries:
            plain = isinstance(entry, ast.Constant)
            if isinstance(pair := self.value(entry), str):
                name, _, text = pair.partition("=")
                written = text if plain else "(a computed value)"
                self.put(self.program, name, text, written, entry.lineno)

    def assign(self, target: ast.expr, node: ast.expr) -> None:
        match target, node:
            case ast.Name(id="raw_env"), ast.List(elts=entries) | ast.Tuple(elts=entries):
                self.raw_env(entries)
            case ast.Name(id=name), _:
                self.names[name] = count = self.value(node)
                if name == "workers":
                    plain = isinstance(node, ast.Constant)
                    self.program.workers = Workers(int(number(str(count)) or 1), name, not plain)
                    if count is None:
                        self.program.unread.append("workers, whose value shows only at run time")
            case ast.Subscript(value=owner, slice=key), _ if ast.unparse(owner) in _ENVIRON:
                self.set(self.value(key), node)

    def call(self, call: ast.Call) -> None:
        owner, _, method = ast.unparse(call.func).rpartition(".")
        if owner == "raw_env" and method == "append":
            self.raw_env(call.args)
        elif owner == "raw_env" and method == "extend" and call.args:
            self.assign(ast.Name(owner), call.args[0])
        elif owner in _ENVIRON and method == "setdefault" and call.args[1:]:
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


def read(text: str, path: Path, machine: Machine) -> list[Program]:
    try:
        with warnings.catch_warnings(action="ignore"):  # they would quote the file
            tree = ast.parse(text)
    except (SyntaxError, MemoryError) as error:
        line = getattr(error, "lineno", 1)
        raise InputError(f"{path} is not valid Python at line {line}; mend it.") from None
    calls = (ast.unparse(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call))
    reading = _Reading(machine, any(name.startswith("os.exec") for name in calls))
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
