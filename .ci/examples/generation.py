import transformers  # noqa: F401

import cputune as ct  # noqa: F401

BUDGET_S = 60
