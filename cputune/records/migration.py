"""Brings the lines of a file of version 1 or 2 up to date. Those held remarks as sentences."""

from typing import Any

# The kinds that code acts on, by the words with which those versions began them.
_OPENINGS = {
    "measured while other programs kept": "busy-machine",
    "output not checked": "output-not-checked",
    "the output changes with": "output-changes",
    "printed ": "printed",
}


def _remark(text: object) -> dict[str, Any]:
    kinds = (kind for opening, kind in _OPENINGS.items() if str(text).startswith(opening))
    return {"kind": next(kinds, "text"), "data": {"text": text}}


def migrated(fields: Any) -> Any:
    if fields["type"] == "note":
        return fields | {"remark": _remark(fields["text"])}
    if fields["type"] == "verdict":
        clauses = filter(None, str(fields.get("advice", "")).split("; "))
        advice = [{"kind": "advice", "data": {"text": clause}} for clause in clauses]
        return fields | {
            "notes": [*advice, *map(_remark, fields.get("notes", ()))],
            "zero_baseline": fields.get("baseline_breaks") == "the rate is 0",
        }
    if fields["type"] == "failure":
        opening, _, cause = str(fields["reason"]).partition(": ")
        return fields | {"not_applied": cause if opening == "not applied" else ""}
    return fields
