import io
import os
import re
import subprocess
from dataclasses import replace

import pytest
from dotenv import dotenv_values

import cputune as ct
from cputune.export.choice import Choice
from cputune.export.env import env_text
from cputune.settings.launch import Launch
from tests.simulation import simulate, simulated_header


def faster(configuration):
    return 1e-3 if configuration else 2e-3


def values(text):
    return dict(dotenv_values(stream=io.StringIO(text)))


def test_bash_and_python_dotenv_read_the_file_alike(tmp_path):
    grid = {"threads": [2], "affinity": ["cores"], "wait": ["sleep"], "KNOB": ["a=[1,2]"]}
    grid["bind"] = [True]
    path = simulate(grid, faster).to_env(tmp_path / "cputune.env")
    shell = ["bash", "-ec", 'set -a; . "$0"; env', path]
    printed = subprocess.run(shell, env={"PATH": os.defpath}, capture_output=True, text=True).stdout
    from_bash = dict(line.split("=", 1) for line in printed.splitlines())
    expected = {
        "KNOB": "a=[1,2]",
        "OMP_NUM_THREADS": "2",
        "OMP_PLACES": "{0},{1}",
        "OMP_PROC_BIND": "close",
        "OMP_WAIT_POLICY": "PASSIVE",
    }
    assert dotenv_values(path) == expected
    assert {name: from_bash[name] for name in expected} == expected


def test_the_header_gives_workload_machine_date_program_and_gain():
    text = simulate({"threads": [2]}, faster).to_env()
    for part in ("Workload: simulated", "Machine: Simulated CPU", "Date: 2026-01-01"):
        assert part in text
    assert "Gain of this file alone, for a simulation: 2.00x" in text


def test_a_part_of_the_winner_is_measured_as_an_arm_of_its_own():
    result = simulate({"threads": [2], "affinity": ["cores"], "packed": [True]}, faster)
    last = next(order for order in reversed(result.launcher.started) if order.candidate)
    assert (last.launches[0].cpus, last.launches[0].options) == ((), {})
    assert last.launches[0].variables == values(result.to_env())
    alone = replace(result.verdict.variables_alone, speedup=1.25)
    result.run.add(replace(result.verdict, variables_alone=alone))
    text = ct.Result(result.run).to_env()
    assert "Gain of this file alone, for a simulation: 1.25x" in text
    assert re.search(r"cannot carry .*packed=True.*process mask.*\n.*snippet", text)
    assert "Assumes one process on CPUs 0-1" in text


def test_a_file_that_carries_nothing_of_the_winner_claims_nothing():
    assert "gain not measured" in simulate({"packed": [True]}, faster).to_env()


def test_a_row_that_was_not_confirmed_says_so():
    result = simulate({"threads": [1, 2]}, lambda c: 1e-3 / c.get("threads", 1))
    assert "gain not measured" in result.to_env(row=1)
    assert values(result.to_env(row=1)) == {"OMP_NUM_THREADS": "1"}
    with pytest.raises(ct.InputError, match="no row 9"):
        result.to_env(row=9)


def test_keep_exports_the_baselines_own_settings():
    header = replace(
        simulated_header({"threads": [1]}), baseline_variables={"OMP_NUM_THREADS": "3"}
    )
    text = simulate(header, lambda c: 1e-3).to_env()
    assert values(text) == {"OMP_NUM_THREADS": "3"}
    assert "Keep your current settings" in text


def test_a_sweep_with_no_winner_changes_no_setting_in_a_file(tmp_path):
    (path := tmp_path / ".env").write_text("OMP_NUM_THREADS=4\n")
    header = replace(
        simulated_header({"threads": [1]}), baseline_variables={"OMP_NUM_THREADS": "3"}
    )
    keep = simulate(header, lambda c: 1e-3)
    with pytest.warns(UserWarning, match="no winner"):
        keep.to_env(path)
    assert path.read_text() == "OMP_NUM_THREADS=4\n"
    tuned = simulate(header, faster).to_env(path).read_text()
    with pytest.warns(UserWarning, match="no winner"):
        keep.to_env(path)
    assert path.read_text() == tuned


def test_braces_survive_bash_in_a_file_that_exports(tmp_path):
    (path := tmp_path / ".env").write_text("export A=1\n")
    result = simulate({"OMP_PLACES": ["{0,1},{2,3}"]}, faster)
    once = result.to_env(path).read_text()
    assert result.to_env(path).read_text() == once
    shown = subprocess.check_output(["bash", "-c", '. "$0"; printenv OMP_PLACES', path], text=True)
    assert shown.strip() == dotenv_values(path)["OMP_PLACES"] == "{0,1},{2,3}"


def test_each_instance_has_its_own_settings():
    grid = {"instances": [2], "threads": [2], "affinity": ["cores"], "bind": [True]}
    result = simulate(grid, faster, objective="throughput")
    assert "OMP_PLACES" not in values(result.to_env())
    assert "instance 1 with: OMP_PLACES={2},{3} taskset -c 2-3 PROGRAM" in result.to_env()
    assert values(result.to_env(instance=1))["OMP_PLACES"] == "{2},{3}"


def test_users_text_stays_text():
    header = simulated_header({"KNOB": ["$(touch x); EVIL=1"]})
    header = replace(header, workload=replace(header.workload, name='a\nEVIL=1\r"""\u2028\\'))
    result = simulate(header, faster)
    settings = [line for line in result.to_env().splitlines() if not line.startswith("#")]
    assert settings == ["KNOB='$(touch x); EVIL=1'"]
    namespace = {}
    exec(result.to_python(), namespace)
    assert "EVIL" not in namespace
    assert namespace["SETTINGS"][0]["variables"] == {"KNOB": "$(touch x); EVIL=1"}


@pytest.mark.parametrize("existing", ["", "export A=1\nexport XLA_FLAGS=old\n"])
@pytest.mark.parametrize("value", ["--a=1 --b=false", 'x "y" #z $HOME {1,2} `id`'])
def test_a_value_with_a_space_is_read_back_unchanged(existing, value, tmp_path):
    (path := tmp_path / ".env").write_text(existing)
    result = simulate({"XLA_FLAGS": [value]}, faster)
    once = result.to_env(path).read_text()
    assert result.to_env(path).read_text() == once
    shell = ["bash", "-c", 'set -a; . "$0"; printenv XLA_FLAGS', path]
    assert subprocess.check_output(shell, text=True) == f"{value}\n"
    assert dotenv_values(path)["XLA_FLAGS"] == value
    assert "Gain of this file alone, for a simulation: 2.00x" in once
    assert "Do not give this file to docker --env-file" in once
    later = dotenv_values(simulate({"threads": [1]}, faster).to_env(path))
    assert later.get("XLA_FLAGS") == ("old" if existing else None)


@pytest.mark.parametrize("value", ["it's", "a\\b", "${HOME}", "a\nEVIL=1"])
def test_a_value_that_readers_take_differently_is_refused(value, tmp_path):
    result = simulate({"KNOB": [value]}, faster)
    with pytest.raises(ct.InputError, match=r"cannot hold KNOB=.*to_python"):
        result.to_env(tmp_path / ".env")
    assert not (tmp_path / ".env").exists()
    exec(result.to_python(), tuned := {})
    assert tuned["SETTINGS"][0]["variables"] == {"KNOB": value}


@pytest.mark.parametrize(
    ("name", "text"),
    [("lesson.ipynb", "{}"), ("env.py", "x = 1"), ("requirements.txt", "numpy=1.2\n")],
)
def test_a_file_of_another_kind_is_left_alone(tmp_path, name, text):
    (path := tmp_path / name).write_text(text)
    with pytest.raises(ct.InputError, match="is unchanged"):
        simulate({"threads": [1]}, faster).to_env(path)
    assert path.read_text() == text


@pytest.mark.parametrize(
    ("variables", "left_out"),
    [({"ORT_INTRA_OP_NUM_THREADS": "1"}, "(wait=sleep)"), ({}, "(threads=1, wait=sleep)")],
)
def test_an_option_that_a_variable_carries_is_not_listed_as_left_out(variables, left_out):
    summary = simulate({"threads": [1]}, faster).summary
    candidates = tuple(replace(c, runtimes=("ONNX Runtime",)) for c in summary.header.candidates)
    summary = replace(summary, header=replace(summary.header, candidates=candidates))
    launch = Launch(variables, options={"threads": 1, "wait": "sleep"})
    text = env_text(Choice(summary, replace(summary.rows[1], launches=(launch,))))
    assert f"cannot carry library options {left_out}." in text


def test_the_header_says_that_the_variables_failed_by_themselves():
    result = simulate({"threads": [2], "packed": [True]}, faster)
    result.run.add(replace(result.verdict, variables_alone=None, env_file_failed="crashed"))
    text = ct.Result(result.run).to_env()
    assert "Do not use this file alone: a simulation failed with only its variables (crash" in text
    assert "Gain of this file alone" not in text


def test_a_parameter_is_left_to_the_user_and_not_to_the_snippet():
    summary = simulate({"threads": [1]}, faster).summary
    launch = Launch(options={"params": {"chunk": "4"}})
    text = env_text(Choice(summary, replace(summary.rows[1], launches=(launch,))))
    assert "Pass chunk=4 to a simulation yourself" in text
    assert "snippet" not in text
