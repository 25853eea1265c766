import pytest

import cputune as ct
from cputune.widgets import typed

COMPACT, SCATTER = "granularity=fine,compact,1,0", "granularity=fine,scatter"


@pytest.mark.parametrize(
    ("name", "text", "values"),
    [
        ("OMP_NUM_THREADS", "1, 2", ["1", "2"]),
        ("OMP_PLACES", "cores,threads", ["cores", "threads"]),
        ("OMP_PLACES", "{0},{1},cores", ["{0},{1}", "cores"]),
        ("OMP_SCHEDULE", "static,dynamic,4", ["static", "dynamic,4"]),
        ("GOMP_CPU_AFFINITY", "0,1", ["0,1"]),
        ("KMP_AFFINITY", "compact,scatter", ["compact", "scatter"]),
        ("KMP_AFFINITY", f"{COMPACT},{SCATTER}", [COMPACT, SCATTER]),
    ],
)
def test_a_variable_is_split_into_values_that_it_takes(name, text, values):
    assert typed.variables(f"{name}={text}") == {name: values}


@pytest.mark.parametrize(
    "text",
    ["OMP_NUM_THREADS=0", "MKL_NUM_THREADS=1,-1", "OMP_PLACES=cores,abc", "A=1,,2", "A", "A='b"],
)
def test_a_value_that_a_variable_does_not_take_is_refused(text):
    with pytest.raises(ct.InputError):
        typed.variables(text)


def test_params_are_plain_data_and_never_code():
    text = "n=4, 8 tile=(1, 2),None mode=a,b run=print(1)"
    assert typed.params(text, verbatim=False) == {
        "n": [4, 8],
        "tile": [(1, 2), None],
        "mode": ["a", "b"],
        "run": ["print(1)"],
    }
    assert typed.params("v=3.10,3.9,007", verbatim=True) == {"v": ["3.10", 3.9, "007"]}


@pytest.mark.parametrize(
    ("text", "verbatim", "values"),
    [
        ("[1, 2,4]", False, [1, 2, 4]),
        ("[[1, 2]]", False, [[1, 2]]),
        ("[1],[2]", False, [[1], [2]]),
        ("[3.10, 2, 'a']", True, ["3.10", 2, "a"]),
        ("[0-9]", True, ["[0-9]"]),
    ],
)
def test_one_list_is_the_values(text, verbatim, values):
    assert typed.params(f"n={text}", verbatim=verbatim) == {"n": values}
