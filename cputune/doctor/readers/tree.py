"""YAML as dicts, lists and text that knows its line."""

from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from cputune.errors import InputError

_CURES = {
    "{{": "render the template first",
    "\t": "indent with spaces, not tabs",
    "\xa0": "replace its no-break spaces with plain ones",
    "```": "remove the Markdown fence",
}
_TAG = "tag:yaml.org,2002:"
# Each alias is read as a copy of its anchor. This much takes a few seconds.
MAX_EXPANDED_CHARACTERS = 2 * 2**20


class Scalar(str):
    line: int
    is_string: bool
    """False for what YAML takes as a number or a switch."""


class _Loader(yaml.SafeLoader):
    """A class of its own, so that SafeLoader keeps its constructors."""


def _construct(loader: _Loader, node: yaml.Node) -> object:
    """Any tag, such as Compose's !override, is passed over."""
    if isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node)
    if isinstance(node, yaml.SequenceNode):
        return loader.construct_sequence(node)
    if node.tag in (f"{_TAG}null", "!reset"):
        return None
    scalar = Scalar(node.value)
    scalar.line, scalar.is_string = node.start_mark.line + 1, node.tag == f"{_TAG}str"
    return scalar


_Loader.yaml_constructors = {None: _construct}


def _expanded_size(node: yaml.Node, sizes: dict[yaml.Node, int]) -> int:
    """About how many characters it has with every alias written out."""
    if isinstance(node, yaml.ScalarNode):
        return len(node.value) + 1
    if node not in sizes:
        parts = (
            chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
        )
        sizes[node] = 1 + sum(_expanded_size(part, sizes) for part in parts)
    return sizes[node]


def documents(text: str, path: Path) -> list[object]:
    try:
        nodes = list(yaml.compose_all(text, _Loader))
        if sum(_expanded_size(node, {}) for node in nodes) > MAX_EXPANDED_CHARACTERS:
            raise InputError(
                f"{path} is over 2 MiB with its aliases written out; give the doctor only the "
                "part that runs your code."
            )
        return [_Loader("").construct_document(node) for node in nodes]
    except yaml.YAMLError as error:  # its message quotes the file
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
    remedy = next((cure for sign, cure in _CURES.items() if sign in text), "mend it")
    raise InputError(f"{path} is not valid YAML{where}; {remedy}.")


def dig(tree: object, *keys: str) -> Any:
    for key in keys:
        tree = mapping(tree).get(key)
    return tree


def mapping(tree: object) -> dict[Any, Any]:
    return tree if isinstance(tree, dict) else {}


def items(tree: object) -> list[Any]:
    return tree if isinstance(tree, list) else []


def texts(tree: object) -> list[Scalar]:
    return [item for item in items(tree) if isinstance(item, Scalar)]


def text_at(tree: object, *keys: str) -> str:
    return found if isinstance(found := dig(tree, *keys), str) else ""
