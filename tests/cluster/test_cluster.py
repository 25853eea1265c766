"""ct.sweep_cluster on a real LocalCluster, whose workers have different CPU masks."""

import importlib
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import onnx
import psutil
import pytest

import cputune as ct
from cputune.present.errors import error_text
from cputune.records.entries import Resumed, Slice

pytestmark = pytest.mark.long
distributed = pytest.importorskip("distributed", reason="needs the cluster extra")
CPUS = ct.machine().cpus[:2]
if len(CPUS) < 2 or not ct.machine().can_pin:
    pytest.skip("needs two CPUs that can be pinned", allow_module_level=True)

NARROW, WIDE = CPUS[:1], CPUS
PATIENCE_S = 60
# Only a ceiling: each of these sweeps is settled or stopped long before.
SWEEP = {"env": {"PAUSE": ["0.001"]}, "budget": 300}


@pytest.fixture(scope="module")
def cluster():
    before = dict(os.environ)
    with (
        distributed.LocalCluster(
            n_workers=0, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield cluster, client
    os.environ.clear()  # a nanny leaves its workers' variables in this process
    os.environ.update(before)


@pytest.fixture
def masked(cluster):
    """Gives the client, and the addresses of three workers with the masks asked for."""
    local, client = cluster
    local.scale(3)
    client.wait_for_workers(3, timeout=PATIENCE_S)

    def with_masks(*masks):
        addresses = sorted(client.nthreads())
        for address, mask in zip(addresses, masks, strict=True):
            client.run(os.sched_setaffinity, 0, mask, workers=[address])
        return client, addresses

    return with_masks


def cell(source):
    """The names that a notebook cell defines."""
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return SimpleNamespace(**namespace)


def pausing():
    """Twenty times faster with PAUSE=0.001, which no noise can hide."""
    source = "import os, time\ndef pause(): time.sleep(float(os.environ.get('PAUSE', 0.02)))"
    return ct.function(cell(source).pause)


def by_mask(results):
    return {result.machine.cpus: result for result in results.values()}


def measuring(update):
    result = update.result()
    return update.stage != "done" and bool(result and result.run.all(Slice))


def worker_processes(client):
    return {address: psutil.Process(pid) for address, pid in client.run(os.getpid).items()}


def running(processes):
    found = []
    for process in processes:
        with suppress(psutil.Error):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def eventually(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def kill(process):
    process.kill()
    eventually(lambda: not running([process]))


def test_each_kind_of_machine_is_swept_once_and_a_killed_workers_sweep_moves(masked, tmp_path):
    client, addresses = masked(NARROW, NARROW, WIDE)
    workers = worker_processes(client)
    orphans, at_once = [], []

    def kill_the_first_narrow_sweep(update):
        busy = [address for address in addresses if running([workers[address]])]
        busy = [address for address in busy if workers[address].children()]
        at_once.append(len(busy))
        if not orphans and measuring(update) and update.result().machine.cpus == NARROW:
            orphans.extend(workers[busy[0]].children(recursive=True))
            kill(workers[busy[0]])

    results = ct.sweep_cluster(
        client,
        pausing(),
        **SWEEP,
        save=tmp_path / "run.jsonl",
        progress=kill_the_first_narrow_sweep,
    )

    assert orphans
    eventually(lambda: not running(orphans))
    assert max(at_once) == 1
    assert not results.problems
    assert len(results) == len(ct.compare(results)) == 2
    assert by_mask(results).keys() == {NARROW, WIDE}
    for name, result in results.items():
        assert result.machine.model in name
        assert result.best == {"PAUSE": "0.001"}
        assert "\nPAUSE=0.001\n" in result.to_env()
        assert "Dask worker's environment" in result.to_env()
        assert "Dask worker's environment" in repr(result)
        assert result.run.header.baseline_variables["OMP_NUM_THREADS"] == "1"
        assert ct.load(results.files[name]).run == result.run
    assert "OPENBLAS_NUM_THREADS=1" in repr(results)


def test_an_interrupt_leaves_no_process_and_the_saved_sweep_resumes(masked, tmp_path):
    client, _ = masked(WIDE, WIDE, WIDE)
    workers, started = worker_processes(client).values(), []
    options = {"env": {"PAUSE": ["0.02", "0.020", "0.0200"]}, "save": tmp_path / "run.jsonl"}

    def interrupt(update):
        if not started and measuring(update):
            started.extend(child for each in workers for child in each.children(recursive=True))
            signal.raise_signal(signal.SIGINT)

    (first,) = ct.sweep_cluster(client, pausing(), **options, progress=interrupt).values()

    assert len(started) > 2
    assert not running(started)
    assert first.verdict.outcome == "unconfirmed"

    stop = threading.Event()
    results = ct.sweep_cluster(
        client, pausing(), **options, progress=lambda u: measuring(u) and stop.set(), stop=stop
    )
    (resumed,) = (ct.load(path).run for path in results.files.values())
    assert resumed.all(Resumed)
    assert resumed.all(Slice)[: len(first.run.all(Slice))] == first.run.all(Slice)


def test_a_sweep_ends_when_its_notebook_goes_away(masked, cluster):
    client, _ = masked(WIDE, WIDE, WIDE)
    workers, started = worker_processes(client).values(), []
    endless = ct.function(cell("import time\ndef wait(): time.sleep(3600)").wait)
    notebook = distributed.Client(cluster[0], set_as_default=False)

    def leave(update):
        if update.message.endswith("Starting the baseline"):
            started.extend(child for each in workers for child in each.children(recursive=True))
            notebook.close()

    with pytest.raises(ct.CputuneError, match="scheduler"):
        ct.sweep_cluster(notebook, endless, budget=3600, progress=leave)

    assert started
    eventually(lambda: not running(started))


def sweep_without(folder, client, workload, **options):
    """Sweep until there is a measurement, with `folder` gone before any host could read it."""
    stop = threading.Event()

    def progress(update):
        if folder.exists():
            folder.rename(folder.with_name("elsewhere"))
        if measuring(update):
            stop.set()

    (result,) = ct.sweep_cluster(client, workload, **options, progress=progress, stop=stop).values()
    return result


class Witness:
    """Whichever process unpickles it writes its id to `path`."""

    def __init__(self, path):
        self.code = f"import os; print(os.getpid(), file=open({str(path)!r}, 'a'), flush=True)"

    def __reduce__(self):
        return exec, (self.code, {})


def test_modules_and_a_baseline_file_need_no_shared_file_system(masked, tmp_path, monkeypatch):
    client, _ = masked(WIDE, WIDE, WIDE)
    (folder := tmp_path / "notebook").mkdir()
    (folder / "beside_late.py").write_text("WANTED = {'OMP_NUM_THREADS': '2'}")
    (folder / "beside.py").write_text(
        "import os\n"
        "def check(_):\n"
        "    from beside_late import WANTED\n"
        "    names = ('OMP_NUM_THREADS', 'MKL_NUM_THREADS', 'DB_PASSWORD')\n"
        "    assert {n: os.environ[n] for n in names if n in os.environ} == WANTED\n"
    )
    (baseline := folder / "prod.env").write_text("DB_PASSWORD=hunter2\nOMP_NUM_THREADS=2\n")
    monkeypatch.syspath_prepend(folder)
    workload = ct.function(importlib.import_module("beside").check, Witness(tmp_path / "pids"))

    result = sweep_without(folder, client, workload, **SWEEP, baseline=baseline)

    del sys.modules["beside"]
    assert result.run.header.baseline_variables == {"OMP_NUM_THREADS": "2"}
    assert "the settings in prod.env" in result.to_env()
    assert "do not tune: DB_PASSWORD" in repr(result)
    scheduler_and_workers = {client.run_on_scheduler(os.getpid), *client.run(os.getpid).values()}
    assert not scheduler_and_workers & set(map(int, (tmp_path / "pids").read_text().split()))


def test_a_model_with_external_data_needs_no_shared_file_system(masked, tmp_path):
    client, _ = masked(NARROW, NARROW, NARROW)
    (folder := tmp_path / "models").mkdir()
    x, y = (onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [1, 64]) for n in "xy")
    weight = onnx.numpy_helper.from_array(np.eye(64, dtype=np.float32), "w")
    product = onnx.helper.make_node("MatMul", ["x", "w"], ["y"])
    model = onnx.helper.make_model(
        onnx.helper.make_graph([product], "product", [x], [y], [weight]),
        opset_imports=[onnx.helper.make_opsetid("", 17)],
        ir_version=8,
    )
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="m.data")
    assert (folder / "m.data").exists()

    result = sweep_without(folder, client, ct.onnx_model(folder / "m.onnx"), packed=[False])

    assert result.run.all(Slice)
    assert not result.run.failures()


def test_a_group_that_loses_its_last_worker_is_reported_and_others_are_kept(masked):
    client, addresses = masked(NARROW, WIDE, WIDE)
    narrow = worker_processes(client)[addresses[0]]

    def kill_the_narrow_worker(update):
        if update.stage == "starting" and running([narrow]) and narrow.children():
            kill(narrow)

    with pytest.warns(UserWarning, match="lost"):
        results = ct.sweep_cluster(client, pausing(), **SWEEP, progress=kill_the_narrow_worker)

    assert by_mask(results)[WIDE].verdict.improved
    assert [addresses[0] in why for why in results.problems.values()] == [True]


def test_hosts_without_this_cputune_are_named_with_the_remedy(masked):
    client, (absent, old, _) = masked(WIDE, WIDE, WIDE)
    hide = "import sys, cputune; sys.modules.update(kept=cputune, cputune=None)"
    client.run(exec, hide, {}, workers=[absent])
    client.run(exec, "import cputune; cputune.__version__ += '.dev1'", {}, workers=[old])
    failing = ct.function(cell("def fail(): 1 / 0").fail)
    try:
        with pytest.raises(ct.BaselineError, match="ZeroDivisionError") as caught:
            ct.sweep_cluster(client, failing)
    finally:
        show = "import sys; sys.modules['cputune'] = sys.modules.pop('kept')"
        client.run(exec, show, {}, workers=[absent])
        mend = f"import cputune; cputune.__version__ = {ct.__version__!r}"
        client.run(exec, mend, {}, workers=[old])

    remedy = f'run pip install ".[cluster]" in a checkout of cputune {ct.__version__}'
    assert f"({absent}): it has no cputune; {remedy}" in str(caught.value)
    assert f"({old}): it has cputune {ct.__version__}.dev1; {remedy}" in str(caught.value)


def test_a_librarys_own_error_text_is_shown_and_never_saved(masked, tmp_path):
    client, _ = masked(WIDE, WIDE, WIDE)
    source = "class Unloadable:\n    def __reduce__(self): return int, ('hunter' + '2',)"
    workload = ct.function(print, cell(source).Unloadable())

    with pytest.raises(ct.CputuneError, match="ValueError") as caught:
        ct.sweep_cluster(client, workload, save=tmp_path / "run.jsonl")

    assert "hunter2" in error_text(caught.value)
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.iterdir())


def test_wrong_arguments_are_refused_before_anything_starts(masked, cluster, tmp_path):
    client, _ = masked(WIDE, WIDE, WIDE)
    with pytest.raises(ct.InputError, match=r"LocalCluster given .* Client\(cluster\)"):
        ct.sweep_cluster(cluster[0], pausing())
    with pytest.raises(ct.InputError, match="not a workload"):
        ct.sweep_cluster(client, print)
    with pytest.raises(ct.InputError, match=r"^baseline names DB_PASSWORD"):
        ct.sweep_cluster(client, pausing(), baseline={"DB_PASSWORD": "hunter2"})
    with pytest.raises(ct.InputError, match="folder does not exist"):
        ct.sweep_cluster(client, pausing(), save=tmp_path / "absent" / "run.jsonl")
