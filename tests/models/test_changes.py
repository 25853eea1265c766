"""Whatever is changed in a tuned module or its code, it answers as eager PyTorch does."""

import array
import collections
import copy
import decimal
import enum
import importlib
import random
import sys
import types

import numpy as np
import pytest

import cputune as ct
from tests.models.support import ORT, assert_same, exported

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")
nn = torch.nn
pytestmark = pytest.mark.slow
OFFSETS = {"shift": 0.0}


class Mode(enum.Enum):
    LOW, HIGH = 1, 2


class Slotted:
    __slots__ = ("gain",)

    def __init__(self):
        self.gain = 1.0


def shifted(x, by=0.0):
    return x + by + OFFSETS["shift"]


class Settings(nn.Module):
    """It reads one attribute of each kind."""

    power = 1

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(8, 8), nn.ReLU())
        self.register_buffer("mean", torch.zeros(4))
        self.columns, self.rows, self.mode = slice(0, 4), range(3), Mode.LOW
        self.table, self.packed = np.ones(4, np.float32), array.array("d", [1])
        self.recent, self.raw = collections.deque([1]), bytearray(b"\1")
        self.price, self.slotted = decimal.Decimal(1), Slotted()
        self.nested = types.SimpleNamespace(deep=[{"er": (types.SimpleNamespace(gain=1),)}])
        self.steps = collections.OrderedDict(first=torch.tanh, second=torch.cos)
        self.flags, self.step = {"on"}, 1

    def forward(self, x):
        x = shifted(self.layers(x)[:, self.columns] - self.mean)
        for step in self.steps.values():
            x = step(x)
        gains = [len(self.rows), self.mode.value, self.table[0], self.packed[0], self.recent[0]]
        gains += [self.raw[0], self.price, self.slotted.gain, self.nested.deep[0]["er"][0].gain]
        gains += [len(self.flags), self.power]
        return x.clamp(0.8) * float(sum(map(float, gains))), (x > 0.9) * self.step


def through_numpy(module, change):
    vars(module).setdefault("alias", module.layers[0].weight.detach().numpy())[0, 0] += change


CHANGES = [
    lambda m, n: m.layers[0].weight.data[3, 4].add_(n),
    lambda m, n: m.load_state_dict({k: v + n for k, v in m.state_dict().items()}),
    lambda m, n: setattr(m.layers[0], "bias", nn.Parameter(torch.full((8,), n / 9))),
    lambda m, n: setattr(m.layers[0].weight, "data", m.layers[0].weight.data.t()),
    lambda m, n: m.layers.__setitem__(1, nn.Hardtanh(0, n / 9).eval()),
    lambda m, n: m.layers.append(nn.Sigmoid().eval()),
    lambda m, n: setattr(m.layers[1], "forward", torch.sin),
    lambda m, n: setattr(m.layers[1], "__class__", nn.SiLU),
    lambda m, n: m.layers[0].register_forward_hook(lambda layer, given, output: output + n),
    lambda m, n: m.mean.fill_(n),
    lambda m, n: setattr(m, "columns", slice(n - 1, n + 3)),
    lambda m, n: setattr(m, "rows", range(n + 3)),
    lambda m, n: setattr(m, "mode", Mode.HIGH),
    lambda m, n: m.table.fill(n),
    lambda m, n: m.packed.__setitem__(0, n),
    lambda m, n: m.recent.appendleft(n),
    lambda m, n: m.raw.__setitem__(0, n),
    lambda m, n: setattr(m, "price", decimal.Decimal(n)),
    lambda m, n: setattr(m.slotted, "gain", n),
    lambda m, n: setattr(m.nested.deep[0]["er"][0], "gain", n),
    lambda m, n: m.steps.move_to_end(next(iter(m.steps))),
    lambda m, n: m.flags.add(str(n)),
    lambda m, n: setattr(m, "step", 1.0),
    lambda m, n: setattr(m, "power", n),
    through_numpy,
]
OUTSIDE = {
    "a global's item": lambda patch: patch.setitem(OFFSETS, "shift", 0.5),
    "a default": lambda patch: patch.setattr(shifted, "__defaults__", (0.5,)),
    "a function's code": lambda patch: patch.setattr(
        shifted, "__code__", (lambda x, by: x * 2).__code__
    ),
    "a class's member": lambda patch: patch.setattr(Settings, "power", 2),
    "a native function": lambda patch: patch.setattr(torch, "relu", torch.abs),
    "a tensor's method": lambda patch: patch.setattr(torch.Tensor, "clamp", lambda x, limit: x),
    "a layer's class": lambda patch: patch.setattr(nn.ReLU, "forward", lambda self, x: x),
    "a function of PyTorch": lambda patch: patch.setattr(
        nn.functional, "relu", lambda x, inplace: x
    ),
}


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    work = ct.torch_module(Settings(), torch.randn(2, 8))
    return exported(work, ORT, tmp_path_factory.mktemp("export"))[1]


@pytest.mark.parametrize("seed", range(len(CHANGES)))
def test_after_any_changes_a_drop_in_answers_as_eager_pytorch(tuned, seed):
    choose, module = random.Random(seed), Settings().eval()
    fast = tuned.tune(module)
    assert_same(fast, module, torch.randn(3, 8))
    for change in (CHANGES[seed], *choose.choices(CHANGES, k=3), CHANGES[seed]):
        amount = choose.randint(2, 4)
        change(fast, amount), change(module, amount)
        assert_same(fast, module, torch.randn(3, 8), converted=None)


@pytest.mark.parametrize("change", OUTSIDE.values(), ids=OUTSIDE)
def test_a_change_outside_the_module_counts_until_it_is_undone(tuned, change):
    fast, module = tuned.tune(Settings()), Settings().eval()
    assert_same(fast, module, torch.randn(3, 8))
    with pytest.MonkeyPatch.context() as patch:
        change(patch)
        assert_same(fast, module, torch.randn(3, 8), converted=False)
    assert_same(fast, module, torch.randn(3, 8))


def test_without_a_private_function_of_pytorch_the_model_stays_as_it_is(tuned, monkeypatch):
    monkeypatch.delattr(torch._C, "_is_cow_tensor")
    with pytest.warns(UserWarning, match="lacks the private"):
        fast = tuned.tune(module := Settings().eval())
    assert_same(fast, module, torch.randn(3, 8), converted=False)


def test_a_class_is_the_same_in_a_notebook_and_in_a_file():
    from cputune.runtime.pytorch.reads import code_digest

    source, cell, file = "def f(x): return torch.relu(x) if x else torch.tanh(input=x)", {}, {}
    exec(source, cell), exec(f"import torch\n\n{source}", file)
    assert code_digest(cell["f"].__code__) == code_digest(file["f"].__code__)


PACKAGE = """
import torch
def activate(x): return {}
class Net(torch.nn.Linear):
    def forward(self, x): return activate(super().forward(x))
"""


@pytest.mark.long
def test_an_upgrade_of_a_package_without_a_version_is_seen(sweep_row, tmp_path, monkeypatch):
    (site := tmp_path / "site-packages").mkdir()
    monkeypatch.syspath_prepend(site)

    def installed(activation):
        monkeypatch.delitem(sys.modules, "unversioned", raising=False)
        (site / "unversioned.py").write_text(PACKAGE.format(activation))
        importlib.invalidate_caches()
        torch.manual_seed(0)
        return importlib.import_module("unversioned").Net(8, 8).eval()

    tuned = sweep_row(ct.torch_module(installed("x.relu()"), torch.randn(2, 8)), ORT)[1]
    module = installed("x.relu().clamp(max=50)")  # Generated inputs never reach that limit.
    fast = tuned.tune(copy.deepcopy(module))
    for scale in (1, 1000):
        assert_same(fast, module, scale * torch.randn(2, 8))
