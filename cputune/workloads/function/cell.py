"""A notebook's cell as a function of the notebook's variables."""

import ast
import dis
from collections.abc import Collection, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from cputune.errors import InputError
from cputune.workloads.function.workload import Function, function

FILE, NAME = "<cell>", "cell"


def _compiled(body: list[ast.stmt], positional: list[str], keywords: Collection[str]) -> CodeType:
    names = [*positional, "*", *keywords] if keywords else positional
    module = ast.parse(f"def {NAME}({', '.join(names)}): pass")
    (definition,) = module.body
    assert isinstance(definition, ast.FunctionDef)
    definition.body = body
    code = compile(ast.fix_missing_locations(module), FILE, "exec")
    return next(each for each in code.co_consts if isinstance(each, CodeType))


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


def cell_workload(source: str, variables: dict[str, Any], params: Collection[str] = ()) -> Function:
    """One call runs the cell, and returns its last expression. The notebook is left as it is.

    The variables that it reads are its arguments, so that models among them are found, and
    changes to them are undone between calls. Those in `params` are its keywords.
    """
    try:
        tree = ast.increment_lineno(ast.parse(source, FILE))  # The magic has the first line.
        inputs, body = _inputs(tree), list(tree.body)
        if not body:
            raise InputError("the cell is empty; put the code to tune below %%cputune.")
        if isinstance(last := body[-1], ast.Expr):
            body[-1] = ast.copy_location(ast.Return(last.value), last)
        bare = _compiled(body, [], ())
    except SyntaxError as error:
        raise InputError(f"the cell cannot run as a function: {error.msg}.") from None
    if "get_ipython" in inputs:
        raise InputError("a worker cannot run % or ! commands; move them to another cell.")
    for name in params:
        if name not in inputs or name not in variables:
            raise InputError(
                f"the cell reads no variable {name} of the notebook; set {name} in an earlier "
                "cell, and use it in this one without assigning it first."
            )
    declared = {n for node in ast.walk(tree) if isinstance(node, ast.Global) for n in node.names}
    assigned = {*bare.co_varnames, *bare.co_cellvars}
    passed = [
        name
        for name in inputs
        if name in variables.keys() - declared - set(params)
        and (name in assigned or not isinstance(variables[name], ModuleType | FunctionType | type))
    ]
    cell = FunctionType(_compiled(body, passed, params), variables)
    cell.__kwdefaults__ = {name: variables[name] for name in params}
    return function(cell, *(variables[name] for name in passed))
