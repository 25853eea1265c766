"""What the doctor judged and what it could not read, in words. No value is ever quoted."""

import re
from collections.abc import Iterator, Sequence

from cputune.doctor.case import Case
from cputune.doctor.program import EXAMINED, Program


def judged(case: Case) -> str:
    program = case.program
    names = sorted({setting.name for setting in program.assignments})
    parts = [", ".join(names) or "no tuning variable"]
    if program.command:
        parts.append(f"the command {program.command[:60]!a}")
    if (workers := case.workers) and workers.count:
        parts.append(f"the worker count in {workers.source.replace('The ', 'the ')}")
    return f"{program.label} against {case.cpus_in_words}: {'; '.join(parts)}"


def unread(programs: Sequence[Program], text: str) -> Iterator[str]:
    """What the readers noted, and any variable that `text` names where no reader found it."""
    accounted: set[str] = set()
    for program in programs:
        named = EXAMINED & program.values.keys()
        faulty = {finding.variable for finding in program.findings}
        accounted |= named | faulty
        late = [
            f"the value of {name}, which shows only at run time"
            for name in sorted(named - faulty)
            if program.values[name] is None
        ]
        yield from (f"for {program.label}, {part}" for part in (*late, *program.unread))
    for line, content in enumerate(text.split("\n"), 1):
        for name in re.findall(r"\w+", re.split(r"(?:^|\s)#|^\s*;", content)[0]):
            if name in EXAMINED and name not in accounted:
                accounted.add(name)
                yield f"{name} on line {line}, which reaches no program that was judged"
