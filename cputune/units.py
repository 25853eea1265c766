"""Quantities as people read them."""


def duration(seconds: float) -> str:
    """Such as "95.2 µs", with three significant digits."""
    for scale, unit in ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs")):
        if seconds >= 0.9995 * scale:
            return f"{seconds / scale:.3g} {unit}" if seconds < 999 else f"{seconds:.0f} s"
    return f"{seconds / 1e-9:.3g} ns"


def rate(per_second: float) -> str:
    """Such as "50.0/s"."""
    digits = 0 if per_second >= 100 else 1 if per_second >= 10 else 2
    return f"{per_second:,.{digits}f}/s" if per_second >= 1 else f"{per_second:.3g}/s"


def size(count: float) -> str:
    """A number of bytes, such as "1.5 GiB"."""
    for scale, unit in ((2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB")):
        if count >= scale:
            return f"{count / scale:,.1f} {unit}"
    return f"{count:.0f} bytes"


def counted(count: int, noun: str, plural: str = "") -> str:
    """Such as "1 thread" or "2 threads"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
