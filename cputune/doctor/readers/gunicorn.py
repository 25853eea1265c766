"""A gunicorn configuration file: what can be told without running it."""

import ast
import re
import sys
import warnings
from pathlib import Path

from cputune.doctor.findings import Finding
from cputune.doctor.program import EXAMINED, Program, Workers, number
from cputune.doctor.readers.command import set_by_server
from cputune.errors import InputError
from cputune.hardware.machine import Machine

_ENVIRON = ("os.environ", "environ")
_NUMERICAL = re.compile(
    r"numpy|scipy|sklearn|pandas|torch\w*|(sentence_)?transformers|xgboost|lightgbm"
)
_HARMLESS = sys.stdlib_module_names | {"gunicorn", "uvicorn", "psutil"}
_READ_ON_IMPORT = re.compile(r"(G?OMP|KMP|MKL|OPENBLAS)_")
_SETS_THREADS = re.compile(r"(?i)set_?\w*threads|threadpool_limits")
# Loops are read once for each item, until this many rounds have been read in all.
MAX_ROUNDS = 200
# gunicorn runs the file, then applies raw_env, and then calls the hooks.
_FILE, _RAW_ENV, _HOOK = range(3)


class _Reading:
    def __init__(self, machine: Machine, restarts: bool) -> None:
        """`restarts` says that the file executes the server again, with its variables set."""
        # It is partial because variables more often come from the unit or the image.
        self.program = Program("the gunicorn configuration", server="gunicorn", partial=True)
        self.machine = machine
        self.put = Program.replace if restarts else set_by_server
        self.names: dict[str, object] = {}
        self.literals: dict[str, ast.expr] = {}
        self.phase, self.rounds = _FILE, 0
        self.imports: list[tuple[tuple[int, int], str]] = []
        self.set_at: dict[str, tuple[int, int]] = {}
        """Like `imports`, it gives the time as a phase and a line."""

    def unread(self, node: ast.expr, what: str = "variables") -> None:
        self.program.unread.append(f"the {what} that line {node.lineno} sets")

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
            self.set_at.setdefault(name, (self.phase, node.lineno))
        else:
            self.unread(node)

    def raw_env(self, entries: list[ast.expr]) -> None:
        for entry in entries:
            plain = isinstance(entry, ast.Constant)
            if isinstance(pair := self.value(entry), str):
                name, _, text = pair.partition("=")
                written = text if plain else "(a computed value)"
                self.put(self.program, name, text, written, entry.lineno)
                self.set_at.setdefault(name, (_RAW_ENV, entry.lineno))
            else:
                self.unread(entry)

    def assign(self, target: ast.expr, node: ast.expr) -> None:
        match target, node:
            case ast.Name(id="raw_env"), ast.List(elts=entries) | ast.Tuple(elts=entries):
                self.raw_env(entries)
            case ast.Name(id="raw_env"), _:
                self.unread(node)
            case ast.Tuple(elts=targets), ast.Tuple(elts=parts) if len(targets) == len(parts):
                for each, part in zip(targets, parts, strict=True):
                    self.assign(each, part)
            case ast.Name(id=name), _:
                self.literals[name] = node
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
        if _SETS_THREADS.fullmatch(method):
            self.unread(call, "thread count")
        elif owner == "raw_env" and method == "append":
            self.raw_env(call.args)
        elif owner == "raw_env" and method == "extend" and call.args:
            self.assign(ast.Name(owner), call.args[0])
        elif owner in _ENVIRON and method == "setdefault" and call.args[1:]:
            self.set(self.value(call.args[0]), call.args[1])
        elif owner in _ENVIRON and method == "update":
            for keyword in call.keywords:
                self.set(keyword.arg, keyword.value)
            for given in map(self.literal, call.args):
                if not isinstance(given, ast.Dict):
                    self.unread(call)
                    continue
                for key, node in zip(given.keys, given.values, strict=True):
                    self.set(key and self.value(key), node)

    def literal(self, node: ast.expr) -> ast.expr:
        return self.literals.get(node.id, node) if isinstance(node, ast.Name) else node

    def items(self, node: ast.expr) -> list[ast.expr]:
        """What a loop goes over. The list is empty where the file does not write that out."""
        match self.literal(node):
            case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
                return items
            case ast.Call(func=ast.Attribute(value=owner, attr="items")):
                if isinstance(table := self.literal(owner), ast.Dict):
                    pairs = zip(table.keys, table.values, strict=True)
                    return [ast.Tuple([key or owner, value]) for key, value in pairs]
        return []

    def visit(self, node: ast.AST) -> None:
        phase = self.phase
        match node:
            case ast.For(target, source, body) if self.rounds < MAX_ROUNDS:
                if 0 < len(items := self.items(source)) < MAX_ROUNDS:
                    self.rounds += len(items)
                    for item in items:
                        self.assign(target, item)
                        self.visit(ast.Module(body, []))
                    return
            case ast.FunctionDef():
                self.phase = _HOOK
            case ast.Import(names=names):
                self.imports += [((phase, node.lineno), each.name) for each in names]
            case ast.ImportFrom(module=module):
                self.imports.append(((phase, node.lineno), module or ""))
            case ast.Assign(targets=targets, value=value):
                for target in targets:
                    self.assign(target, value)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self.assign(target, value)
            case ast.AugAssign(ast.Name(id="raw_env") as target, _, value):
                self.assign(target, value)
            case ast.AugAssign(ast.Name() as target, operator, value):
                self.assign(target, ast.copy_location(ast.BinOp(target, operator, value), node))
            case ast.Call():
                self.call(node)
        for child in ast.iter_child_nodes(node):
            self.visit(child)
        self.phase = phase

    def check_imports(self) -> None:
        """A library reads its variables once, when it is imported."""
        for name in filter(_READ_ON_IMPORT.match, sorted(EXAMINED & self.set_at.keys())):
            earlier = [
                (at[1], m.partition(".")[0]) for at, m in self.imports if at < self.set_at[name]
            ]
            for line, module in earlier:
                if _NUMERICAL.fullmatch(module):
                    problem = (
                        f"is set too late for {module}, which line {line} has imported by then"
                    )
                    remedy = "set it in os.environ before that import"
                    self.program.findings.append(Finding("ignored", name, problem, remedy))
                    break
                if module not in _HARMLESS:
                    self.program.unread.append(f"what line {line} imports before variables are set")


def read(text: str, path: Path, machine: Machine) -> list[Program]:
    try:
        with warnings.catch_warnings(action="ignore"):  # they would quote the file
            tree = ast.parse(text)
    except (SyntaxError, MemoryError) as error:
        line = getattr(error, "lineno", 1)
        raise InputError(f"{path} is not valid Python at line {line}; mend it.") from None
    calls = (ast.unparse(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call))
    restarts = any(name.startswith("os.exec") for name in calls)
    reading = _Reading(machine, restarts)
    reading.visit(tree)
    if not restarts:
        reading.check_imports()
    program = reading.program
    for name in sorted(EXAMINED & reading.names.keys() - program.values.keys()):
        problem = "is a Python name here, and never reaches the environment"
        program.findings.append(Finding("ignored", name, problem, "put it in raw_env"))
    return [program]
