"""Which variables beyond the tuning variables bear on speed, and are safe to store.

Libraries read hundreds, so they are told by the words in their names. A library's prefix alone
is not enough, as in MKL_LICENSE_KEY: the name must also say what it sets, or the value must be
too plain to be a secret.
"""

import re

from cputune.settings.variables import TUNING_VARIABLES

MACHINE_VARIABLES = frozenset({"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"})
"""They correct what a library detects about the hardware, so they belong to the host."""

_LIBRARY = re.compile(
    r"(OMP|GOMP|KMP|LIBOMP|MKL|OPENBLAS|GOTO|BLIS|VECLIB|ARMPL|DNNL|ONEDNN|MKLDNN|ZENDNN|TBB"
    r"|NPY|NUMPY|NUMBA|NUMEXPR|POLARS|ARROW|RAYON|TOKENIZERS|OPENCV|LOKY|JOBLIB|SKLEARN"
    r"|TORCH|PYTORCH|TORCHINDUCTOR|ATEN|FBGEMM|THP|TF|XLA|JAX|ORT|OV"
    r"|MALLOC|TCMALLOC|MIMALLOC|JEMALLOC|JE_MALLOC|GLIBC|HUGETLB)_\w+"
)
_SETTING = re.compile(
    r"_(THREAD(S|ING)?|PARALLELISM|AFFINITY|CPU|CORETYPE|ARCH|ISA|FPMATH|PRECISION|PLATFORMS?"
    r"|\w*SIZE|BYTES|MB|LIMIT|THRESHOLD|CAPACITY|MAX|MIN|PAD|RATE|DELAY|TIMEOUT|POLICY|SCHEDULE"
    r"|BARRIER|ALLOCATOR|POOL|BACKEND|METHOD|FLAGS|TUNABLES|CONF|HINTS)(?![A-Z0-9])"
)
_WHOLE_NAME = re.compile(
    r"\w+_(NUM|MAX)_THREADS|WEB_CONCURRENCY|LRU_CACHE_CAPACITY|LD_BIND_NOW|GOMAXPROCS"
    r"|PYTHON(MALLOC|OPTIMIZE|_GIL|_JIT|_CPU_COUNT)"
)
_COUNT_NAME = re.compile(r"(\w+_)?(N?THREADS|WORKERS|CONCURRENCY|PARALLELISM|N_JOBS)")
_PLAIN_VALUE = re.compile(r"true|false|yes|no|on|off|-?\d{1,3}(\.\d)?", re.IGNORECASE)
_PRIVATE = re.compile(
    r"(TOKEN|KEY|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|LICEN[CS]E)S?(?![A-Z])"
    r"|(?<![A-Z])(PASS|PWD|PIN|AUTH|SERIAL|ID|USER|ACCOUNT|URL|URI|DSN|VAR)(?![A-Z])",
    re.IGNORECASE,
)
# Places and reporting belong to the host, not to the settings that are compared.
_NOT_SPEED = re.compile(r"_(PATH|DIR|FOLDER|FILE|HOME|ROOT|LOG|TELEMETRY)(?![A-Z])")


def sounds_private(text: str) -> bool:
    return bool(_PRIVATE.search(text))


def is_plain_value(value: str) -> bool:
    """Whether it is a switch or a small number."""
    return bool(_PLAIN_VALUE.fullmatch(value.strip()))


def is_performance(name: str, value: str = "") -> bool:
    """Whether the variable bears on speed. Without `value`, whether its name alone says so."""
    if name in TUNING_VARIABLES:
        return True
    if sounds_private(name) or _NOT_SPEED.search(name):
        return False
    of_library = bool(_LIBRARY.fullmatch(name))
    if _WHOLE_NAME.fullmatch(name) or (of_library and _SETTING.search(name)):
        return True
    return (of_library or bool(_COUNT_NAME.fullmatch(name))) and is_plain_value(value)
