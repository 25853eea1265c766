"""The shipped notebooks, and the glossary check that .ci/notebooks.py also uses."""

import runpy
from pathlib import Path

from cputune.bundled import bundled

NOTEBOOKS = bundled("notebooks")
_terms = runpy.run_path(str(Path(__file__).parents[2] / ".ci" / "terms.py"))
Glossary, answers = _terms["Glossary"], _terms["answers"]
GLOSSARY = Glossary(NOTEBOOKS)
