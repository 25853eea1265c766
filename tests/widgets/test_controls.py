"""The form, driven from Python."""

import functools
from types import SimpleNamespace

import pytest

import cputune as ct
from cputune.widgets import controls, notebook_form
from tests.real import cell
from tests.simulation import fake_machine

pytestmark = pytest.mark.slow


def form(workload=None, **machine):
    made = controls.Controls(workload, fake_machine(**machine), lambda: None)
    made.refresh()
    return made


def pick(made, label):
    made.picker.tabs.label = label
    return made.picker.source


def test_the_count_follows_the_ticks():
    made = form()
    assert made.estimate.startswith("16 configurations, about")
    made.axes.rows["threads"].others.value = "3"
    made.axes.rows["fused"].tick([])
    assert made.estimate.startswith("12 configurations")
    assert made.sweep[1]["threads"] == [1, 2, 3]
    assert "fused" not in made.sweep[1]


def test_no_backend_means_the_baselines_and_no_tick_means_no_sweep():
    made = form()
    made.axes.rows["backend"].tick([])
    assert made.sweep[1]["backend"] == ["numpy"]
    for row in made.axes.rows.values():
        row.tick([])
    assert made.sweep is None
    assert made.problem.startswith("Nothing is ticked")


def test_a_function_lets_cputune_choose_beside_whatever_is_named():
    made = form(ct.function(sorted, [2, 1]))
    assert made.sweep[1] == {"objective": "latency"}
    made.axes.variables.value, made.options.params.value = "CHUNK=1,2", "reverse=True"
    named = {"env": {"CHUNK": ["1", "2"]}, "params": {"reverse": [True]}, "objective": "latency"}
    assert made.sweep[1] == named | {"auto": True}
    made.axes.automatic.value = False
    assert made.sweep[1] == named


def test_what_does_not_apply_is_disabled_with_the_reason():
    made = form(can_pin=False, system="macOS")
    made.picker.source.kind.value, rows = "gemm", made.axes.rows
    for axis, value, reason in (("fused", True, "nothing to fuse"), ("affinity", "cores", "macOS")):
        assert rows[axis].boxes[value].disabled
        assert reason in rows[axis].remark.value
        assert value not in made.sweep[1][axis]
    made.picker.source.kind.value = "fc"
    assert made.sweep[1]["fused"] == [False, True]


def test_a_mistake_is_named_blocks_the_sweep_and_opens_its_fold():
    made = form()
    rows, fields = made.axes.rows, made.options.fields
    for control, bad, words in (
        (rows["threads"].others, "0", "threads=0"),
        (rows["affinity"].others, "8000", "CPU 8000"),
        (rows["instances"].others, "1.5", "instances='1.5'"),
        (made.picker.source.sizes["fc"][0], "2.7", "batch=2.7"),
        (made.options.budget, "1O", "budget=1O"),
        (made.options.budget, "nan", "budget=nan"),
        (fields["limits"], "p99=soon", "p99='soon'"),
        (fields["baseline"], "absent.env", "absent.env"),
        (fields["quality"], "cosine:0.9", "no lower precision"),
    ):
        good, control.value = control.value, bad
        assert (made.sweep, words in made.problem) == (None, True), made.problem
        control.value = good
        assert made.sweep
    assert made.axes.fold.toggle.value
    assert made.options.fold.toggle.value


def test_a_workloads_own_axes_get_rows_in_its_own_words():
    class Tiled(ct.Workload):
        axes = (ct.Axis("block", (32, 64)), ct.Axis("turn", (False, True), words=("no", "yes")))
        prepare = None

    made = form(Tiled())
    made.axes.rows["block"].tick([64])
    assert [box.description for box in made.axes.rows["turn"].boxes.values()] == ["no", "yes"]
    assert made.sweep[1]["block"] == [64]


@pytest.fixture
def notebook(monkeypatch):
    names = cell("data, title = [2, 1], 'text'\ndef scaled(x, by=1): return [by * v for v in x]")
    shell = SimpleNamespace(user_ns=names, user_ns_hidden={})
    monkeypatch.setattr(notebook_form, "shell", lambda: shell)
    return names


def test_a_function_of_the_notebook_is_called_as_typed_and_as_last_defined(notebook):
    made = form()
    source = pick(made, "From this notebook")
    assert source.name.options == ("scaled",)
    for text, words in (("dta", "NameError"), ("data, 1, 2", "too many"), ("data,,", "Syntax")):
        source.arguments.value = text
        assert words in made.problem
    source.arguments.value = "data, by=3"
    workload = made.sweep[0]
    assert workload.fn(*workload.args) == [6, 3]
    notebook["data"] = [5]
    made.reread()
    assert made.sweep[0].args == ([5],)


def test_a_call_is_checked_against_the_signature_with_its_params(notebook):
    made = form()
    source = pick(made, "From this notebook")
    assert source.arguments.placeholder == "type a value for x"
    assert made.problem == "scaled needs x; fill in the arguments."
    made.options.params.value = "x=[[1], [2]]"
    assert made.sweep[1]["params"] == {"x": [[1], [2]]}
    source.arguments.value, made.options.params.value = "data, 1", "by=1,2"
    assert "remove it from the arguments" in made.problem
    source.arguments.value, source.samples.value = "", "[data]"
    assert made.sweep
    source.arguments.value, source.samples.value = "[10], by=3  # note", ""
    again = eval(source.code, notebook | {"ct": ct, "functools": functools})
    assert again.fn(*again.args) == [30]


def test_a_command_takes_params_limits_items_and_a_baseline_file(tmp_path):
    (tmp_path / "today.env").write_text("OMP_NUM_THREADS=3\n")
    made = form()
    source = pick(made, "Command")
    source.command.value = "echo 'a b' {n} | wc"
    assert "no shell" in made.problem
    source.command.value, made.options.params.value = "echo 'a b' {n}", "n=1,2"
    typed = {"limits": "p99=150 ms memory=2GB", "items": "n", "baseline": f"{tmp_path}/today.env"}
    for name, text in typed.items():
        made.options.fields[name].value = text
    workload, options = made.sweep
    assert list(workload.argv) == ["echo", "a b", "{n}"]
    assert options == typed | {
        "limits": {"p99": 0.15, "memory": 2e9},
        "params": {"n": [1, 2]},
        "objective": "latency",
        "auto": True,
    }


def test_an_onnx_file_is_picked_with_its_dimensions(tmp_path):
    import onnx.parser

    text = (
        '<ir_version: 8, opset_import: ["" : 17]> g (float[N,4] x) => (float[N,4] y) {y = Relu(x)}'
    )
    onnx.save(onnx.parser.parse_model(text), tmp_path / "my model.onnx")
    made = form()
    source = pick(made, "ONNX file")
    source.path.value, source.dims.value = str(tmp_path / "my model.onnx"), "N=3"
    assert made.sweep[0].inputs["x"].shape == (3, 4)
    assert eval(source.code, {"ct": ct}).inputs["x"].shape == (3, 4)


def test_a_service_brings_its_own_objective_and_budget():
    made = form()
    source = pick(made, "Service")
    source.command.value, source.p99.value = "echo {port} {workers}", "150 ms"
    source.bodies.value = "{'text': 1}"
    assert "JSON is not valid" in made.problem
    source.bodies.value = '[{"text": 1}, {"text": 2}]'
    workload, options = made.sweep
    assert (workload.limit_s, len(workload.endpoint.bodies)) == (0.15, 2)
    assert options == {"objective": "throughput"}
    assert "300 s" in made.estimate
    source.bodies.value, source.data.value, source.headers.value = "", "raw", "X-Key"
    assert "no colon" in made.problem
    source.method.value, source.ready.value, source.headers.value = "PUT", "/up", "X-Key: a: b\n"
    sent = made.sweep[0].endpoint
    assert (sent.method, sent.ready, list(sent.bodies)) == ("PUT", "/up", [b"raw"])
    assert dict(sent.headers)["X-Key"] == "a: b"
    assert "headers=headers" in source.code
    assert "a: b" not in source.code
    pick(made, "Built-in layer")
    assert made.sweep[1]["objective"] == "latency"


def test_a_services_baseline_is_named_as_the_sweep_will_have_it(monkeypatch):
    monkeypatch.setenv("WEB_CONCURRENCY", "3")
    made = form()
    source = pick(made, "Service")
    source.command.value, source.p99.value = "echo {port}", "150ms"
    assert "The baseline has workers=3." in made.options._remarks["params"].value
    made.options.fields["limits"].value = "p99=1s"
    assert "does not apply to a service" in made.problem


def test_a_module_of_the_notebook_offers_backends_and_a_floor_on_quality(notebook):
    torch = pytest.importorskip("torch")
    notebook.update(net=torch.nn.Linear(2, 2), xs=[(torch.ones(1, 2),), (torch.ones(3, 2),)])
    made = form()
    source = pick(made, "From this notebook")
    source.name.value, source.samples.value = "net", "xs"
    made.options.fields["quality"].value = "cosine:0.99"
    made.axes.rows["backend"].tick(["torch"])
    made.axes.rows["precision"].tick(["bfloat16", "int8"])
    workload, options = made.sweep
    assert len(workload.samples) == 2
    assert (options["precision"], options["quality"].floor) == (["bfloat16"], 0.99)
    assert "int8" in made.axes.rows["precision"].remark.value
