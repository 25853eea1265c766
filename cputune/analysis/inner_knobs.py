"""What a profile says of the knobs that a function makes inside itself."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace

from cputune.hardware.machine import Machine
from cputune.records.profile import Finding, InnerKnob, TimeProfile

MOST_NAMED = 3
# A pool takes longer to start than a shorter call could gain from it.
LONG_CALL_S = 1.0
ONE_CORE, MUCH_IN_LIBRARY = 1.2, 0.5


def _advice(knobs: Sequence[InnerKnob], machine: Machine) -> str:
    knobs, cpus = knobs[:MOST_NAMED], math.ceil(machine.capacity)
    keywords, params = [knob.keyword for knob in knobs], {}
    for knob in knobs:
        prefix = f"{knob.site.callee.lower()}_" if keywords.count(knob.keyword) > 1 else ""
        params[prefix + knob.keyword] = sorted({0 if knob.keyword == "num_workers" else 1, cpus})
    places = " and ".join(f"{k.keyword} of {k.site.callee} at {k.site.place}" for k in knobs)
    return (
        f"A sweep cannot reach what is made inside the function: {places}. Make "
        f"{'that a keyword' if len(params) == 1 else 'those keywords'} of the function, and sweep "
        f"with params={json.dumps(params)}."
    )


def _serial(profile: TimeProfile, machine: Machine) -> list[Finding]:
    in_libraries = {
        knob: sum(site.share for site in profile.sites if site.library == knob.site.library)
        for knob in profile.inner_knobs
        if knob.keyword == "n_jobs"
    }
    knobs = [knob for knob, share in in_libraries.items() if share >= MUCH_IN_LIBRARY]
    is_long = profile.seconds >= LONG_CALL_S * profile.calls
    if not (knobs and is_long and profile.threads.wanted < ONE_CORE < machine.capacity):
        return []
    share, site = in_libraries[knobs[0]], knobs[0].site
    evidence = (
        f"{share:.0%} of the time goes into {site.library}, on one CPU of {machine.capacity:g}."
    )
    share *= 1 - 1 / machine.capacity
    return [Finding("one-cpu", share, evidence, _advice(knobs, machine), site)]


def with_inner_knobs(
    found: Sequence[Finding], profile: TimeProfile, machine: Machine
) -> list[Finding]:
    """The first finding that such a knob could cure names it. Else one may say that CPUs idle."""
    for place, finding in enumerate(found):
        knobs = [
            knob
            for knob in profile.inner_knobs
            if finding.kind in ("oversubscribed", "pool-overhead")
            or (finding.kind == "waiting" and knob.keyword == "num_workers")
        ]
        if knobs:
            advised = replace(finding, remedy=f"{finding.remedy} {_advice(knobs, machine)}")
            return [*found[:place], advised, *found[place + 1 :]]
    return [*found, *_serial(profile, machine)]
