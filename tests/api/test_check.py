"""What `ct.check` takes from a file: its objective, its processes and its tuning variables."""

import os
import time

import pytest

import cputune as ct
from cputune.envfile.shipped import TunedFor, read_shipped
from cputune.workloads.pairs.shipped import Snippet
from tests.simulation import fake_machine, simulate, simulated_header


def swept(grid, objective):
    header = simulated_header(grid, fake_machine(8), objective)
    return simulate(header, lambda configuration: 1e-3 if configuration else 2e-3)


def without_comments(path):
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(line for line in lines if not line.startswith("#")))
    return path


def test_an_env_file_without_comments_still_says_what_it_was_tuned_for(tmp_path):
    (path := tmp_path / ".env").write_text("REGION=eu\n")
    grid = {"instances": [4], "threads": [1], "MODE": ["fast"]}
    data = without_comments(swept(grid, "throughput").to_env(path)).read_bytes()
    variables, tuning, tuned_for = read_shipped(data, path)
    assert variables == {"REGION": "eu", "MODE": "fast", "OMP_NUM_THREADS": "1"}
    assert tuning == {"MODE", "OMP_NUM_THREADS"}
    assert tuned_for == TunedFor("throughput", 4, True, ("MODE",))

    swept({"threads": [2]}, "latency").to_env(path)
    assert read_shipped(path.read_bytes(), path)[2] == TunedFor("latency")


@pytest.mark.parametrize("processes", [1, 2, 4])
def test_a_snippet_without_comments_still_says_what_it_was_tuned_for(processes, tmp_path):
    grid = {"instances": [processes], "threads": [2], "affinity": ["cores"], "PYTHONMALLOC": ["a"]}
    path = without_comments(swept(grid, "throughput").to_python(tmp_path / "tuned.py", row=1))
    snippet = Snippet.read(path, path.read_bytes())
    assert (snippet.measured["objective"], snippet.processes) == ("throughput", processes)
    assert snippet.at_launch == {"PYTHONMALLOC": "a"}


@pytest.mark.parametrize(
    ("text", "tuning"),
    [("REGION=eu\nOMP_NUM_THREADS=1\n", {"OMP_NUM_THREADS"}), ("MODE=fast\n", {"MODE"})],
)
def test_the_tuning_of_a_hand_written_file(text, tuning):
    assert read_shipped(text.encode(), ".env")[1] == tuning


def test_an_edited_purpose_is_refused():
    with pytest.raises(ct.InputError, match="CPUTUNE_TUNED_FOR was edited"):
        read_shipped(b"CPUTUNE_TUNED_FOR=objective:cpu,processes:0\n", ".env")


def frugal_work():
    """It takes longer, but less CPU time, in the frugal mode. It needs the application's REGION."""
    frugal = os.environ.get("MODE") == "frugal"
    end = time.process_time() + (0.001 if frugal else 0.005)
    while time.process_time() < end:
        pass
    time.sleep(0.05 if frugal else 0)
    return os.environ["REGION"]


@pytest.mark.long
def test_a_stripped_file_is_judged_on_its_objective_with_its_own_variables_on_both_sides(tmp_path):
    (path := tmp_path / ".env").write_text("REGION=hunter2\n")
    without_comments(swept({"MODE": ["frugal"]}, "cpu").to_env(path, row=1))
    result = ct.check(path, ct.function(frugal_work))
    assert (result.verdict.objective, result.verdict.outcome) == ("cpu", "faster")
    assert "hunter2" not in result.save(tmp_path / "run.jsonl").read_text()


@pytest.mark.long
def test_a_slower_file_that_names_no_objective_says_what_was_assumed(tmp_path, monkeypatch):
    monkeypatch.setenv("REGION", "eu")
    (path := tmp_path / ".env").write_text("MODE=frugal\n")
    with pytest.warns(UserWarning, match="judged on latency"):
        assert ct.check(path, ct.function(frugal_work)).verdict.outcome == "slower"
