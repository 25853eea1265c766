"""What each deployment format carries and claims. test_readers.py runs the real readers."""

import ast
import re
from dataclasses import replace

import pytest
import yaml

import cputune as ct
from cputune.settings.launch import Launch
from tests.export.deploy.support import AWKWARD, NAMES, pinned_apart, run, served, won
from tests.simulation import fake_machine


def body(text):
    return [line for line in text.splitlines() if not line.startswith("# ")]


def container(result, **options):
    patch = yaml.safe_load(result.export("kubernetes", **options))
    return patch["spec"]["template"]["spec"]["containers"][0]


def test_a_servers_workers_mask_and_cpus_reach_each_format():
    result = served(workers=3, cpus=[1])
    for name, lines in {
        "dockerfile": ['ENV OMP_NUM_THREADS="1"', 'ENV WEB_CONCURRENCY="3"'],
        "compose": ['      "WEB_CONCURRENCY": "3"', '    cpuset: "1"', '    cpus: "1"'],
        "systemd": ['Environment="WEB_CONCURRENCY=3"', "CPUAffinity=1", "CPUQuota=100%"],
        "slurm": ["#SBATCH --ntasks=1", "#SBATCH --cpus-per-task=1", "export WEB_CONCURRENCY=3"],
        "gunicorn": ["workers = 3", "_MASK = [1]"],
    }.items():
        assert set(lines) <= set(body(result.export(name)))
    assert container(result)["resources"] == {"requests": {"cpu": "1"}, "limits": {"cpu": "1"}}


def test_a_quota_is_the_limit_and_a_pool_keeps_its_measured_size():
    launch = Launch({"OMP_WAIT_POLICY": "PASSIVE"})
    found = container(won({"wait": "sleep"}, launch, machine=fake_machine(4, quota=1.5)))
    assert found["resources"]["limits"] == {"cpu": "1.5"}
    assert {"name": "OMP_NUM_THREADS", "value": "4", "valueFrom": None} in found["env"]
    assert "WEB_CONCURRENCY" not in str(found)


@pytest.mark.parametrize("name", ["systemd", "gunicorn"])
def test_a_host_gets_a_pool_size_only_if_the_sweep_had_part_of_it(name):
    for online, added in ((3, False), (4, True)):
        machine = replace(fake_machine(3), online=online)
        text = won({"wait": "sleep"}, Launch({"A": "1"}), machine=machine).export(name)
        assert bool(re.search(r"OMP_NUM_THREADS\W+3", text)) == added


@pytest.mark.parametrize("name", NAMES[:-1])
def test_pinning_that_cannot_be_kept_gives_way_to_a_count_and_no_gain_is_claimed(name):
    text = pinned_apart().export(name)
    settings = " ".join(body(text))
    assert not re.search("OMP_PLACES|OMP_PROC_BIND", settings)
    assert re.search(r"OMP_NUM_THREADS\W+(value\W+)?1", settings)
    assert re.search(r"(WEB_CONCURRENCY\W+(value\W+)?|ntasks=)2", settings)
    assert "Leaves out: the pinning of each process (CPUs 0 | 1)" in text
    assert "this file alone: not measured" in text


@pytest.mark.parametrize("name", NAMES)
def test_the_gain_is_claimed_only_with_all_that_was_measured(name):
    result = served()
    assert f"on that machine: {result.verdict.speedup:.2f}x" in result.export(name)
    options = {"packed": True, "params": {"batch": "4"}}
    text = won({"packed": True}, Launch(options=options)).export(name)
    assert "this file alone: not measured" in text
    assert "library options (packed=True); your own parameters (batch=4)" in text


def test_variables_measured_alone_claim_their_own_gain():
    result = won({"threads": 1}, Launch({"OMP_NUM_THREADS": "1"}, options={"packed": True}))
    alone = replace(result.verdict.estimate, speedup=1.25)
    result.run.add(replace(result.verdict, variables_alone=alone))
    assert "on that machine: 1.25x" in ct.Result(result.run).export("systemd")


def test_an_image_gets_the_allocators_package_and_no_path_of_this_machine():
    result = served(LD_PRELOAD="/home/me/conda/lib/libjemalloc.so")
    install, preload, *_ = body(result.export("dockerfile"))
    assert " libjemalloc2 " in install
    assert preload == 'ENV LD_PRELOAD="libjemalloc.so.2"'
    for name in NAMES:
        assert "libjemalloc2" in (text := result.export(name))
        assert ("/home/me" in text) == (name not in NAMES[:3])


@pytest.mark.parametrize("name", NAMES)
def test_no_text_of_the_users_starts_a_line(name):
    evil = "x\nINJECTED\rINJECTED\u2028INJECTED\x85INJECTED \\"
    for variables in ({"A": evil}, {evil: "1"}):
        with pytest.raises(ct.InputError, match=r"cannot hold .*to_python"):
            won({"A": evil}, Launch(variables)).export(name)
    text = won({"A": evil}, Launch(options={evil: evil}), name=evil).export(name)
    assert "INJECTED" not in " ".join(body(text))
    assert not any(line.endswith("\\") for line in text.splitlines())


@pytest.mark.parametrize("name", NAMES)
def test_a_value_with_a_space_is_carried_with_its_gain(name):
    result = served(XLA_FLAGS="--a=1 --b=2")
    assert re.search(
        r"""XLA_FLAGS\W+(value\W+)?--a=1 --b=2["']""", " ".join(body(result.export(name)))
    )
    assert f"on that machine: {result.verdict.speedup:.2f}x" in result.export(name)


def test_values_stay_text_for_bash_python_and_docker(tmp_path):
    result = served(KNOB=AWKWARD)
    script = result.export("slurm") + 'printf %s "$KNOB"'
    assert run("bash", "-c", script).stdout == AWKWARD
    assert ast.parse(result.export("gunicorn")).body[2].value.value == AWKWARD
    assert r'ENV KNOB="\$A \"b\" \\"' in body(served(KNOB='$A "b" \\').export("dockerfile"))
    assert container(served(KNOB="$(A)"))["env"][0]["value"] == "$$(A)"


@pytest.mark.parametrize(("name", "option"), [("compose", "service"), ("kubernetes", "container")])
def test_a_name_is_checked_and_stays_a_string(name, option):
    assert '"123"' in served().export(name, **{option: "123"})
    with pytest.raises(ct.InputError, match="not a name"):
        served().export(name, **{option: "a\nb: c"})


@pytest.mark.parametrize("name", NAMES)
def test_the_users_own_file_is_refused(name, tmp_path):
    (path := tmp_path / "own").write_text("FROM python\n")
    with pytest.raises(ct.OverwriteError):
        served().export(name, path)
    assert path.read_text() == "FROM python\n"
