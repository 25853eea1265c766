import pytest

from cputune.export.seal import sealed, untouched

WORDS = "Checksum, by which cputune knows that this file was not edited: "
ABC_SHA256 = "ba7816bf8f01cfea"  # FIPS 180's first example


@pytest.mark.parametrize(
    ("comment", "line"),
    [(("#", ""), f"# {WORDS}{ABC_SHA256}\n"), (("<!--", "-->"), f"<!-- {WORDS}{ABC_SHA256} -->\n")],
)
def test_a_seal_holds_until_anything_is_edited(comment, line, tmp_path):
    text, path = sealed("abc", comment), tmp_path / "file"
    assert text == f"abc{line}"
    for content in (text, f"x{text}", f"{text}x", "abc", ""):
        path.write_text(content)
        assert untouched(path, comment) == (content == text)
