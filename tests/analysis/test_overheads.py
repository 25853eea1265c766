"""The winner's memory and start-up time, beside the baseline's."""

from dataclasses import replace

import pytest

import cputune as ct
from cputune.analysis.overheads import overheads
from cputune.records.entries import Readback
from cputune.records.run import Run
from tests.real import cell
from tests.simulation import simulated_header

MIB = 2**20


def remark_on(baseline, winner, changes_model=False):
    run = Run(simulated_header({"threads": [1]}))
    run.candidates[1] = replace(run.candidates[1], changes_model=changes_model)
    for index, (mebibytes, seconds) in enumerate([baseline, winner]):
        run.add(Readback(index, peak_bytes=mebibytes * MIB, ready_s=seconds))
    return overheads(run, 1)


def test_a_winner_that_changes_a_model_always_gets_both_figures():
    assert str(remark_on((530, 3.6), (540, 3.7), changes_model=True)) == (
        "with the best alternative, the program needs 540.0 MiB of memory against 530.0 MiB now, "
        "and starts in 3.7 s against 3.6 s"
    )


@pytest.mark.parametrize(
    ("baseline", "winner", "is_given"),
    [
        ((500, 3.0), (590, 3.55), False),
        ((30, 0.1), (60, 0.4), False),
        ((500, 3.0), (610, 3.0), True),
        ((500, 3.0), (400, 3.0), True),
        ((500, 3.0), (500, 3.7), True),
        ((500, None), (700, None), True),
    ],
)
def test_another_winner_gets_them_for_a_difference_that_is_large_in_both_senses(
    baseline, winner, is_given
):
    assert bool(remark_on(baseline, winner)) == is_given


TABLE = """
import time, cputune as ct
class Table(ct.Workload):
    axes = (ct.Axis("cached", (False, True)),)
    def prepare(self, options):
        table = b"1" * 100 * 2**20 if options.get("cached") else b""
        time.sleep(0.2 if table else 0)
        return ct.Job(lambda: time.sleep(0.001 if table else 0.008))
"""


@pytest.mark.slow
def test_the_frame_and_the_saved_verdict_give_the_same_figures(tmp_path):
    result = ct.load(ct.sweep(cell(TABLE)["Table"](), cached=[True]).save(tmp_path / "run.jsonl"))
    (remark,), frame = result.verdict.noted("memory-and-start"), result.frame
    assert [remark.data["baseline_s"], remark.data["start_s"]] == list(frame.start_seconds)
    assert frame.start_seconds[1] > 0.2
    assert frame.peak_bytes[1] - frame.peak_bytes[0] == pytest.approx(100 * MIB, rel=0.1)
