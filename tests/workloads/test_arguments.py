from array import array
from collections import UserDict, deque
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import cputune as ct
from cputune.workloads.calls.arguments import fresh, identical
from cputune.workloads.calls.watched import CHANGES_ARGUMENTS, UNWATCHED


@dataclass
class Node:
    parent: object
    children: list


def arguments():
    root = Node(None, [])
    root.children.append(Node(root, [1.5, float("nan")]))
    data = {"x": np.arange(4.0), "frame": pd.DataFrame({"a": [2, 1]}), "tree": root}
    return data, SimpleNamespace(order=[3, 1]), np.float32


@pytest.mark.parametrize(
    "change",
    [
        lambda data, space: data["x"].fill(0),
        lambda data, space: data["frame"].insert(0, "b", 0),
        lambda data, space: data["tree"].children[0].children.pop(),
        lambda data, space: data.update(new=1),
        lambda data, space: space.order.sort(),
    ],
)
def test_a_change_anywhere_is_noticed_and_leaves_the_copy_alone(change):
    given = arguments()
    copy = fresh(given)
    assert identical(copy, given)
    change(*given[:2])
    assert not identical(copy, given)
    assert identical(copy, fresh(copy))


def test_cycles_and_aliases_survive_a_copy():
    zeros, tree = np.zeros(2), arguments()[0]["tree"]
    first, second, root = fresh((zeros, zeros, tree))
    assert first is second is not zeros
    assert root.children[0].parent is root is not tree


def test_models_and_lazy_data_are_shared_and_never_loaded(tmp_path):
    class Lazy:
        def __array__(self):
            raise AssertionError("loaded")

    np.save(tmp_path / "big.npy", np.zeros(2))
    given = (object(), Lazy(), np.load(tmp_path / "big.npy", mmap_mode="r"))
    assert list(map(id, fresh(given))) == list(map(id, given))
    assert identical(fresh(given), given)


@dataclass
class Unfitted:
    coefficient: float = field(init=False)


class Frozen(dict):
    def __setitem__(self, key, value):
        raise TypeError("immutable")


def notes_after_one_call(fn, *args):
    job = ct.function(fn, *args).prepare({})
    job.rehearse()
    job.settle(job.first())
    return job.inspect().notes


@pytest.mark.parametrize(
    ("fn", "argument", "notes"),
    [
        (UserDict.popitem, UserDict(a=1), [CHANGES_ARGUMENTS]),
        (deque.pop, deque([1, 2]), [CHANGES_ARGUMENTS]),
        (array.reverse, array("d", [1, 2]), [CHANGES_ARGUMENTS]),
        (lambda model: setattr(model, "coefficient", 1.0), Unfitted(), [CHANGES_ARGUMENTS]),
        (id, sparse.coo_array(np.ones((2, 2, 2))), []),
        (len, Frozen(a=[1]), [UNWATCHED]),
    ],
)
def test_unusual_containers(fn, argument, notes):
    assert notes_after_one_call(fn, argument) == notes


async def later():
    return 1


@pytest.mark.parametrize(("fn", "remedy"), [(later, "asyncio.run"), (lambda: (yield), "list")])
def test_a_call_that_only_promises_its_work_is_refused(fn, remedy):
    with pytest.raises(ct.InputError, match=f"wrap the call in {remedy}"):
        notes_after_one_call(fn)
