"""What the value of each tuning variable may look like, and the CPUs that it names."""

import re

from cputune.hardware.cpulist import MAX_CPUS
from cputune.settings.performance import is_performance, is_plain_value, sounds_private
from cputune.settings.variables import THREAD_VARIABLES


def _list(item: str, separator: str = r"\s*,\s*") -> str:
    return f"(?:{item})(?:{separator}(?:{item}))*"


_COUNT = r"\+?0*[1-9]\d{0,8}"
_NUMBER = r"\d{1,19}"
_CPU = r"\d{1,9}"
_FLAG = r"true|false|[01]|yes|no|on|off"
_INTERVAL = rf"(?:\s*:\s*{_CPU}(?:\s*:\s*-?{_CPU})?)?"
_PLACE = rf"!?(?:\{{\s*{_list(f'!?{_CPU}{_INTERVAL}')}\s*\}}|{_CPU}){_INTERVAL}"
_RANGE = rf"{_CPU}(?:-{_CPU}(?::{_COUNT})?)?"
_KMP_WORD = (
    r"none|compact|scatter|explicit|balanced|disabled|logical|physical|\d+"
    r"|(?:no)?(?:verbose|warnings|respect|reset|duplicates|dups)"
    r"|gran(?:ularity)?\s*=\s*\w+|proclist\s*=\s*\[[\d\s,{}:-]+\]"
)
_DOMAIN = r"(?:MKL_(?:DOMAIN_)?(?:ALL|BLAS|FFT|VML|PARDISO|LAPACK)[\s=,:;]*)?\d+"
_MKL_ISA = r"sse(?:2|3|4_[12])|ssse3|avx|avx(?:2|10|512(?:_mic)?)(?:_e\d)?"
_ONEDNN_ISA = (
    r"all|default|sse41|avx|avx2(?:_vnni(?:_2)?)?|avx512_mic(?:_4ops)?"
    r"|avx512_core(?:_vnni|_bf16|_fp16|_amx(?:_fp16)?)?|avx10_\d(?:_512)?(?:_amx(?:_fp16|_2)?)?"
    r"|advanced_simd|sve_(?:128|256|512)"
)

# For each variable: a pattern, and the same in words.
_SYNTAX: dict[str, tuple[str, str]] = {
    **dict.fromkeys((*THREAD_VARIABLES, "OMP_THREAD_LIMIT"), (_COUNT, "a whole number from 1")),
    **dict.fromkeys(
        (
            "MALLOC_ARENA_MAX",
            "MALLOC_MMAP_THRESHOLD_",
            "MALLOC_TRIM_THRESHOLD_",
            "OMP_MAX_ACTIVE_LEVELS",
            "OPENBLAS_THREAD_TIMEOUT",
            "ORT_INTRA_OP_NUM_THREADS",
            "TF_NUM_INTEROP_THREADS",
            "TF_NUM_INTRAOP_THREADS",
        ),
        (rf"-?{_NUMBER}", "a whole number"),
    ),
    **dict.fromkeys(
        ("DNNL_MAX_CPU_ISA", "ONEDNN_MAX_CPU_ISA"),
        (_ONEDNN_ISA, "a name such as AVX2 or AVX512_CORE"),
    ),
    "GOMP_CPU_AFFINITY": (_list(_RANGE, r"[\s,]+"), "a CPU list such as 0-3,8"),
    "GOMP_SPINCOUNT": (rf"infinite|infinity|{_NUMBER}\s*[kmgt]?", "a count, or infinite"),
    "KMP_AFFINITY": (_list(_KMP_WORD), "words such as granularity=fine,compact"),
    "KMP_BLOCKTIME": (rf"infinite|infinity|{_NUMBER}\s*(?:[um]?s)?", "milliseconds, or infinite"),
    "KMP_HW_SUBSET": (_list(r":?[\d*][\w@:]*"), "counts such as 1s,4c,1t"),
    "KMP_LIBRARY": ("serial|turnaround|throughput", "serial, turnaround or throughput"),
    "MKL_CBWR": (rf"(?:auto|compatible|off|{_MKL_ISA})(?:,\s*strict)?", "a name such as AVX2"),
    "MKL_DOMAIN_NUM_THREADS": (_list(_DOMAIN, r"[\s,:;]+"), "pairs such as MKL_DOMAIN_BLAS=2"),
    "MKL_DYNAMIC": (_FLAG, "true or false"),
    "MKL_ENABLE_INSTRUCTIONS": (_MKL_ISA, "a name such as AVX2 or AVX512"),
    "MKL_THREADING_LAYER": ("intel|gnu|tbb|sequential|pgi", "INTEL, GNU, TBB or SEQUENTIAL"),
    "OMP_DYNAMIC": ("true|false", "true or false"),
    "OMP_NUM_THREADS": (_list(_COUNT), "a whole number from 1"),
    "OMP_PLACES": (
        rf"(?:threads|cores|sockets|ll_caches|numa_domains)(?:\s*\({_COUNT}\))?|{_list(_PLACE)}",
        "threads, cores, sockets or a list such as {0},{1}",
    ),
    "OMP_PROC_BIND": (
        f"true|false|{_list('primary|master|close|spread')}",
        "true, false, close or spread",
    ),
    "OMP_SCHEDULE": (
        rf"(?:(?:non)?monotonic:)?(?:static|dynamic|guided|auto)(?:\s*,\s*{_NUMBER})?",
        "static, dynamic, guided or auto",
    ),
    "OMP_WAIT_POLICY": ("active|passive", "ACTIVE or PASSIVE"),
    "LD_PRELOAD": (r"[^=\"'\r\n]*", "paths of libraries, joined by colons"),
    "MALLOC_CONF": (r"[^=\"'\s]*", "options such as background_thread:true"),
}
_FREE_TEXT = ("LD_PRELOAD", "MALLOC_CONF")
_OPTION_LISTS = ("_CONF", "_FEATURES", "_FLAGS", "_TUNABLES")


def _syntax(name: str) -> tuple[str, str]:
    if name in _SYNTAX:
        return _SYNTAX[name]
    if not is_performance(name):
        return r"[^\r\n]*", "one line"
    if name.endswith(("_NUM_THREADS", "_MAX_THREADS", "WEB_CONCURRENCY")):
        return rf"-?{_NUMBER}|all_cpus|auto", "a whole number"
    if name.endswith(_OPTION_LISTS):
        return r"[\w.,:;/=+ -]*", "a list of options, with no credential among them"
    return r"[\w.,+ -]*", "a number or a keyword"


def expected(name: str, value: str) -> str | None:
    """What `name` takes, in words, if `value` is not that."""
    pattern, words = _syntax(name)
    if name.endswith(_OPTION_LISTS) and is_performance(name) and sounds_private(value):
        return words
    return None if re.fullmatch(pattern, value.strip(" \t"), re.I | re.ASCII) else words


def is_plain_setting(name: str, value: str) -> bool:
    """Whether `value` is one of the few that `name` takes, and so cannot be a secret."""
    if name not in _SYNTAX:
        return is_performance(name) and is_plain_value(value)
    closed = name not in _FREE_TEXT and not expected(name, value)
    counts = name in THREAD_VARIABLES and closed
    return closed and (not counts or first_count(value) <= MAX_CPUS)


def first_count(value: str) -> int:
    """A well-formed thread count. Later ones in OMP_NUM_THREADS are for nested regions."""
    return int(value.partition(",")[0])


def _interval(text: str) -> list[int]:
    """OpenMP's start:length:stride."""
    start, length, stride = [*map(int, text.split(":")), 1, 1][:3]
    return [start + step * stride for step in range(min(length, MAX_CPUS))]


def _places(value: str) -> set[int]:
    cpus: dict[bool, set[int]] = {False: set(), True: set()}
    for negated, place, repeat in re.findall(r"(!?)(\{.*?\}|\d+)((?::-?\d+)*)", value):
        members = place.strip("{}").split(",")
        listed = {cpu for part in members if part[0] != "!" for cpu in _interval(part)}
        listed -= {cpu for part in members if part[0] == "!" for cpu in _interval(part[1:])}
        for shift in _interval(f"0{repeat}"):
            cpus[bool(negated)] |= {cpu + shift for cpu in listed}
    return cpus[False] - cpus[True]


def named_cpus(name: str, value: str) -> set[int]:
    """The CPUs that a well-formed value lists by number."""
    if name == "OMP_PLACES":
        return set() if value.strip()[0].isalpha() else _places("".join(value.split()))
    if name == "KMP_AFFINITY":
        value = " ".join(re.findall(r"\[(.*?)\]", value))
    elif name != "GOMP_CPU_AFFINITY":
        return set()
    return {
        cpu
        for first, last, step in re.findall(r"(\d+)(?:-(\d+)(?::\+?(0*[1-9]\d*))?)?", value)
        for cpu in range(int(first), int(last or first) + 1, int(step or 1))[:MAX_CPUS]
    }
