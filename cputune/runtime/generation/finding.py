"""Finding the models that can generate. It never imports transformers first."""

import sys
from typing import Any

from ..pytorch.copying import named_modules


def generating_models(holder: Any) -> dict[str, Any]:
    """The models by name. A second one of the same name is "NAME 2", and so on."""
    loops, found = sys.modules.get("transformers.generation.utils"), dict[str, Any]()
    for name, module in named_modules(holder) if loops else ():
        if loops and isinstance(module, loops.GenerationMixin):
            count = sum(each.partition(" ")[0] == name for each in found)
            found[f"{name} {count + 1}" if count else name] = module
    return found
