"""The checksum that ends an exported file, by which cputune knows that it may replace it."""

import hashlib
from pathlib import Path

Comment = tuple[str, str]
"""What opens and what closes a comment: ("#", "") or ("<!--", "-->")."""

_WORDS = "Checksum, by which cputune knows that this file was not edited: "


def _seal(body: bytes, comment: Comment) -> str:
    opening, closing = comment
    checksum = hashlib.sha256(body).hexdigest()[:16]
    return f"{opening.strip()} {_WORDS}{checksum} {closing.strip()}".rstrip() + "\n"


def sealed(body: str, comment: Comment) -> str:
    """`body`, ready to be written as UTF-8, and a last line with its checksum."""
    encoded = body.encode(errors="replace")  # a file name may hold bytes that are not text
    return encoded.decode() + _seal(encoded, comment)


def untouched(path: Path, comment: Comment) -> bool:
    """Whether the file is exactly what `sealed` returned."""
    content = path.read_bytes()
    body = content.rpartition(f"{comment[0].strip()} {_WORDS}".encode())[0]
    return content == body + _seal(body, comment).encode()
