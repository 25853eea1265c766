"""A notebook's cell as a function of the notebook's variables."""

import ast
import dis
import re
from collections.abc import Collection, Iterable, Iterator
from keyword import iskeyword
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from cputune.errors import InputError
from cputune.workloads.data.pickling import dump, functions_sent_with
from cputune.workloads.function.workload import Function, function

FILE, NAME = "<cell>", "cell"
# Python, pandas and numexpr look up every name in the text that functions of these names get.
_EVALUATORS = {"eval", "exec", "evaluate"}
_USE_CACHE = (
    "Create it in a function that has @functools.cache, and call that function wherever the "
    "variable is used. It then runs once in each worker."
)


def _own_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    for node in nodes:
        yield node
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield from _own_scope(ast.iter_child_nodes(node))


def _compiled(
    body: list[ast.stmt], positional: list[str], keywords: Collection[str], shared: set[str]
) -> CodeType:
    """The names in `shared` are global, and an argument with such a name sets that global."""
    # Python lets no parameter be global, so those are compiled under another name.
    aliases = {name: f"_given_{name}_" for name in (*positional, *keywords) if name in shared}
    names = [*positional, "*", *keywords] if keywords else positional
    steps = [f"global {name}" for name in sorted(shared)]
    steps += [f"{name} = {alias}; del {alias}" for name, alias in aliases.items()]
    signature = ", ".join(aliases.get(name, name) for name in names)
    module = ast.parse(f"def {NAME}({signature}): {'; '.join([*steps, 'pass'])}")
    (definition,) = module.body
    assert isinstance(definition, ast.FunctionDef)
    for node in _own_scope(body):
        if isinstance(node, ast.AnnAssign):
            node.simple = 0  # Otherwise its target could not be global.
    definition.body += [step for step in body if not isinstance(step, ast.Global)]
    outer = compile(ast.fix_missing_locations(module), FILE, "exec")
    code = next(each for each in outer.co_consts if isinstance(each, CodeType))
    real = {alias: name for name, alias in aliases.items()}
    return code.replace(co_varnames=tuple(real.get(name, name) for name in code.co_varnames))


def _uses(code: CodeType) -> Iterator[tuple[str, bool]]:
    """In order, each name that module-level code uses, and whether that use assigns it."""
    for step in dis.get_instructions(code):
        if step.opname.endswith(("_NAME", "_GLOBAL")) and step.opname != "IMPORT_NAME":
            yield step.argval, step.opname.startswith("STORE")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from ((name, False) for name, assigns in _uses(inner) if not assigns)


def _inputs(tree: ast.Module) -> list[str]:
    """The names that the cell may read before it has assigned them."""
    uses = list(_uses(compile(tree, FILE, "exec")))
    branches = (n for n in ast.walk(tree) if isinstance(n, ast.If | ast.Try | ast.Match))
    unsure = {
        node.id
        for branch in branches
        for node in ast.walk(branch)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    }
    is_assigned_first = dict(reversed(uses))
    read = dict.fromkeys(name for name, assigns in uses if not assigns)
    return [name for name in read if name in unsure or not is_assigned_first[name]]


def _quoted(value: object, evaluates: bool = False) -> Iterator[str]:
    """The names in a text, or in code's texts, that a library may look up, as in "a > @k"."""
    if isinstance(value, str):
        words = re.findall(r"\w+" if evaluates else r"(?<!\w)@(\w+)", value)
        yield from (word for word in words if word.isidentifier() and not iskeyword(word))
    elif isinstance(value, CodeType):
        for constant in value.co_consts:
            yield from _quoted(constant, not _EVALUATORS.isdisjoint(value.co_names))


def _reached(
    code: CodeType, inputs: list[str], variables: dict[str, Any]
) -> tuple[set[str], set[str]]:
    """The names that the notebook's functions use when the cell runs, and those that texts do."""
    used, quoted, unsendable = set[str](), set(_quoted(code)), set[str]()
    queue = [*inputs, *sorted(quoted - set(inputs))]
    for name in queue:
        functions = functions_sent_with(value := variables.get(name))
        if functions is None:
            if name in inputs:
                dump(SimpleNamespace(**{name: value}), remedy=_USE_CACHE)
            unsendable.add(name)  # A text may have this word for another reason.
        codes = [each.__code__ for each in functions or () if each.__globals__ is variables]
        used |= {name for each in codes for name, _ in _uses(each)}
        texts = [value, *(variables.get(name) for name in used)]
        quoted |= {name for each in (*codes, *texts) for name in _quoted(each)}
        queue += sorted(quoted - set(queue))
    return used, quoted - unsendable


def cell_workload(source: str, variables: dict[str, Any], params: Collection[str] = ()) -> Function:
    """One call runs the cell, and returns its last expression. The notebook is left as it is.

    The variables that it reads are its arguments, so that models among them are found, and
    changes to them are undone between calls. Those in `params` are its keywords. The names
    that the notebook's functions use stay global, so that those functions see what the cell sees.
    """
    try:
        tree = ast.increment_lineno(ast.parse(source, FILE))  # The magic has the first line.
        inputs, body = _inputs(tree), list(tree.body)
        if not body:
            raise InputError("the cell is empty; put the code to tune below %%cputune.")
        if isinstance(last := body[-1], ast.Expr):
            body[-1] = ast.copy_location(ast.Return(last.value), last)
        bare = _compiled(body, [], (), set())
    except SyntaxError as error:
        raise InputError(f"the cell cannot run as a function: {error.msg}.") from None
    if "get_ipython" in inputs:
        raise InputError("a worker cannot run % or ! commands; move them to another cell.")
    used, quoted = _reached(bare, inputs, variables)
    declared = {n for node in ast.walk(tree) if isinstance(node, ast.Global) for n in node.names}
    assigned = {*bare.co_varnames, *bare.co_cellvars, *declared}
    for name in params:
        if name not in {*inputs, *((used | quoted) - assigned)} or name not in variables:
            raise InputError(
                f"the cell reads no variable {name} of the notebook; set {name} in an earlier "
                "cell, and use it in this one without assigning it first."
            )
    data = {n for n in inputs if not isinstance(variables.get(n), ModuleType | FunctionType | type)}
    wanted = data | quoted | (assigned & {*inputs, *used})
    passed = [
        name
        for name in dict.fromkeys([*inputs, *sorted(wanted)])
        if name in wanted and name in variables and name not in params
    ]
    shared = (used | quoted | declared) & {*assigned, *passed, *params}
    try:
        cell = FunctionType(_compiled(body, passed, params, shared), variables)
    except SyntaxError as error:
        raise InputError(f"the cell cannot run as a function: {error.msg}.") from None
    cell.__kwdefaults__ = {name: variables[name] for name in params}
    return function(cell, *(variables[name] for name in passed))
