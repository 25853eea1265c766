"""Lesson 10's sentences follow from its measurements."""

from dataclasses import replace

import pytest

import cputune as ct
from cputune.course import profiling
from cputune.records.profile import Site, TimeProfile
from tests.simulation import fake_machine

SITES = (Site("cell", 2, "clean", python=0.75), Site("cell", 5, "fetch", waiting=0.25))
RECORD = TimeProfile(0, 10, 1.0, 0.25, 0.75, 200, sites=SITES, busy_cores=0.75)


def profile(**changes):
    return ct.Profile("job", replace(RECORD, **changes), fake_machine(cores=4))


def test_the_stopwatch_names_the_slowest_step_and_the_most_that_the_rest_can_give():
    said = repr(profiling.stopwatch({"fetch": 1.0, "clean": 4.0}))
    assert "clean took 80%" in said
    assert "1.25x" in said


@pytest.mark.parametrize(("clean_s", "word"), [(3.0, "agree"), (1.0, "differ")])
def test_sampling_is_said_to_agree_only_when_it_does(clean_s, word):
    seconds = {"fetch": 1.0, "clean": clean_s}
    assert f"The two {word}" in repr(profiling.against_stopwatch(profile(), seconds))


def test_without_stacks_the_lesson_says_why_and_compares_nothing():
    refused = profile(python=None, sites=(), gap="refused")
    said = repr(profiling.against_stopwatch(refused, {"fetch": 1.0, "clean": 3.0}))
    assert "ptrace" in said
    assert "stopwatch" not in said
