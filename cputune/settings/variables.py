"""Which environment variables are about tuning, and how they override each other."""

import re
from collections.abc import Callable

from cputune.settings.runtimes import RUNTIMES, Variables

BINDING_VARIABLES = frozenset({"GOMP_CPU_AFFINITY", "KMP_AFFINITY", "OMP_PLACES", "OMP_PROC_BIND"})
# The types in KMP_AFFINITY that pin threads, and those that say not to.
KMP_BINDING_TYPES = frozenset({"compact", "scatter", "explicit", "balanced", "logical", "physical"})
KMP_UNBOUND_TYPES = frozenset({"none", "disabled"})
_TAKE_LISTS = ("KMP_HW_SUBSET", "MALLOC_CONF", "MKL_DOMAIN_NUM_THREADS", "OMP_SCHEDULE")
THREAD_VARIABLES = frozenset(name for r in RUNTIMES.values() for name in r.thread_variables)
UNSET_VALUES = {"OMP_DYNAMIC": "false"}
"""Values that mean the same as leaving their variable out."""

# Whole names, not prefixes: nothing else from the environment may reach a file or a page.
TUNING_VARIABLES = (
    BINDING_VARIABLES
    | THREAD_VARIABLES
    | {
        "DNNL_MAX_CPU_ISA",
        "GOMP_SPINCOUNT",
        "KMP_BLOCKTIME",
        "KMP_HW_SUBSET",
        "KMP_LIBRARY",
        "LD_PRELOAD",
        "MALLOC_ARENA_MAX",
        "MALLOC_CONF",
        "MALLOC_MMAP_THRESHOLD_",
        "MALLOC_TRIM_THRESHOLD_",
        "MKL_CBWR",
        "MKL_DOMAIN_NUM_THREADS",
        "MKL_DYNAMIC",
        "MKL_ENABLE_INSTRUCTIONS",
        "MKL_THREADING_LAYER",
        "OMP_DYNAMIC",
        "OMP_MAX_ACTIVE_LEVELS",
        "OMP_SCHEDULE",
        "OMP_THREAD_LIMIT",
        "OMP_WAIT_POLICY",
        "ONEDNN_MAX_CPU_ISA",
        "OPENBLAS_THREAD_TIMEOUT",
        "TF_NUM_INTEROP_THREADS",
    }
)


def _spinning(spin: str, sleep: str) -> Callable[[str], str]:
    return lambda policy: spin if policy.upper() == "ACTIVE" else sleep


def _all_domains(threads: str) -> str:
    return f"MKL_DOMAIN_ALL={threads}"


def domain_counts(value: str) -> dict[str, int]:
    """MKL_DOMAIN_NUM_THREADS as, for example, {"ALL": 1, "BLAS": 4}."""
    pairs = re.findall(r"(?:MKL_(?:DOMAIN_)?([A-Z]+)[\s=,:;]*)?(\d{1,9})", value.upper())
    return {domain or "ALL": int(count) for domain, count in pairs}


def _count_for_all_domains(value: str) -> str | None:
    counts = domain_counts(value)
    return str(counts["ALL"]) if "ALL" in counts else None


def _kmp_deferring(bind: str) -> str:
    """Any type of affinity beats OMP_PROC_BIND, even "none", so a binding needs no type."""
    return "none" if bind.lower() == "false" else "noverbose"


# For a variable: those that beat it, each with the value that agrees with it,
# or None where the variable's own value is not beaten.
OVERRIDDEN_BY: dict[str, dict[str, Callable[[str], str | None]]] = {
    "OMP_NUM_THREADS": {
        "OPENBLAS_NUM_THREADS": str,
        "GOTO_NUM_THREADS": str,
        "MKL_NUM_THREADS": str,
        "BLIS_NUM_THREADS": str,
        "OMP_THREAD_LIMIT": str,
        "MKL_DOMAIN_NUM_THREADS": _all_domains,
    },
    "GOTO_NUM_THREADS": {"OPENBLAS_NUM_THREADS": str},
    # In MKL a named domain beats MKL_NUM_THREADS, which beats MKL_DOMAIN_ALL.
    "MKL_NUM_THREADS": {"MKL_DOMAIN_NUM_THREADS": _all_domains},
    "MKL_DOMAIN_NUM_THREADS": {"MKL_NUM_THREADS": _count_for_all_domains},
    "OMP_WAIT_POLICY": {
        "GOMP_SPINCOUNT": _spinning("infinite", "0"),
        "KMP_BLOCKTIME": _spinning("infinite", "0"),
        "KMP_LIBRARY": _spinning("turnaround", "throughput"),
    },
    "OMP_PROC_BIND": {"KMP_AFFINITY": _kmp_deferring},
    "DNNL_MAX_CPU_ISA": {"ONEDNN_MAX_CPU_ISA": str},
}


def agreeing(variables: Variables) -> dict[str, str]:
    """Each variable that would beat one of `variables`, with the value that agrees."""
    return {
        stronger: agreed
        for name, value in variables.items()
        for stronger, agree in OVERRIDDEN_BY.get(name, {}).items()
        if (agreed := agree(value)) is not None
    }


def with_agreeing(swept: Variables, inherited: Variables) -> dict[str, str]:
    """`swept`, plus an agreeing value for each inherited variable that would beat one of them.

    They are set rather than removed because an env file cannot remove a variable.
    """
    needed = {name: value for name, value in agreeing(swept).items() if name in inherited}
    return {**needed, **swept}


def acts_only_at_launch(name: str) -> bool:
    """Whether the loader, an allocator or Python itself reads it, before any of our code runs."""
    return name.startswith(("LD_", "DYLD_", "MALLOC_", "TCMALLOC_", "GLIBC_TUNABLES", "PYTHON"))


def version_notes(variables: Variables) -> list[str]:
    """Sentences on the variables that only a recent library reads."""
    if (name := "ORT_INTRA_OP_NUM_THREADS") in variables:
        return [f"{name} needs ONNX Runtime 1.29 or later; earlier versions ignore it."]
    return []


def split_values(name: str, text: str) -> list[str]:
    """The values typed as NAME=a,b. Commas stay after a backslash, and in lists of CPUs."""
    if name in (*BINDING_VARIABLES - {"OMP_PROC_BIND"}, *_TAKE_LISTS):
        return [text]
    return [value.replace("\\,", ",") for value in re.split(r"(?<!\\),", text)]


def is_name(name: object) -> bool:
    return isinstance(name, str) and bool(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name))


def is_portable(value: str) -> bool:
    """Whether bash, Docker, Compose, systemd and python-dotenv all read `KEY=value` alike."""
    return bool(re.fullmatch(r"[A-Za-z0-9_.,:=/@+{}\[\]-]+", value))
