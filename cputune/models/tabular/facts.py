"""What a worker reports of a tabular model, for its export, its chart and the output check."""

ENGINES_FACT, TIMES_FACT = "engines by rows", "microseconds by rows"
"""The text of each is a Python literal. The first is the snippet's MODEL."""
FLOAT32_LEAVES = "float32 leaves"
"""The precision of answers from an engine that may round a tree's leaves to float32."""
