"""%%cputune, and the function that it makes of a cell."""

import io
import pickle
import threading

import pytest

import cputune as ct
from cputune.workloads.data.pickling import dump
from cputune.workloads.function.cell import cell_workload
from tests.real import cell


def called(source, variables, **params):
    """The output of a worker's second call, which the first must not have changed."""
    dump(cell_workload(source, variables, params), sent := io.BytesIO())
    workload = pickle.loads(sent.getvalue())
    workload.fn(*workload.args, **params)
    return workload.fn(*workload.args, **params)


def test_a_cell_returns_its_last_expression_and_leaves_the_notebook_alone():
    notebook = cell("import math\nx, scale = 3, 2\ndef twice(n): return 2 * n")
    source = "x = x + 1\ny = [scale * n for n in range(x)]\ntwice(sum(y)) + math.floor(0.5)"
    assert called(source, notebook) == 24
    assert notebook["x"] == 3
    assert "y" not in notebook


def test_only_the_data_that_a_cell_reads_are_its_arguments():
    notebook = cell("import math\ndata, unused = [1], [2]") | {"handle": threading.Lock()}
    workload = cell_workload("handle = math.pi\nhandle * data[0]", notebook)
    assert workload.args == ([1],)


def test_a_variable_that_a_branch_may_not_assign_comes_from_the_notebook():
    assert called("if size > 5:\n    limit = 0\nlimit", cell("size, limit = 1, 7")) == 7


def test_a_parameter_is_a_variable_of_the_notebook_with_its_value_as_the_baseline():
    notebook = cell("batch = 32")
    assert cell_workload("batch + 1", notebook, ["batch"]).param_default("batch") == 32
    assert called("batch + 1", notebook, batch=4) == 5


HELPERS = """
k = 2
def helper(): return k
def outer(): return helper()
def bump():
    global k
    k += 1
class Model:
    def predict(self): return k
model = Model()
"""


@pytest.mark.parametrize(
    ("source", "params", "expected"),
    [
        ("k, helper()", {"k": 1}, (1, 1)),
        ("outer(), model.predict()", {"k": 1}, (1, 1)),
        ("k = 5\nhelper()", {}, 5),
        ("k: int = 5\nhelper()", {}, 5),
        ("before = helper()\nk = 5\nbefore, helper()", {}, (2, 5)),
        ("bump()\n[k for _ in 'a']", {}, [3]),
        ("global k\nk += 1\nhelper()", {"k": 7}, 8),
        ("def helper(): return 9\nouter()", {}, 9),
        ("eval('k + 1')", {"k": 4}, 5),
    ],
)
def test_a_cell_and_the_notebooks_functions_share_one_namespace(source, params, expected):
    notebook = cell(HELPERS)
    assert called(source, notebook, **params) == expected
    assert notebook["k"] == 2


@pytest.mark.parametrize("query", ["df.query('a > @k')", "df.query(text)", "above()"])
def test_a_query_reads_the_notebooks_variables(query):
    notebook = cell(
        "import pandas as pd\ndf, k, text = pd.DataFrame({'a': [1, 2, 3]}), 2, 'a > @k'\n"
        "def above(): return df.query('a > @k')"
    )
    assert called(f"list({query}.a)", notebook) == [3]
    assert called(f"list({query}.a)", notebook, k=1) == [2, 3]


def test_a_variable_that_cannot_be_sent_is_named_with_a_way_out_that_works():
    notebook = cell(
        "import functools, sqlite3\ncon = sqlite3.connect(':memory:')\n"
        "def ask(): return con.execute('select 1')\n"
        "@functools.cache\ndef connect(): return sqlite3.connect(':memory:')"
    )
    for source in ("con.execute('select 1')", "ask()"):
        with pytest.raises(ct.InputError, match=r"^con\b.*a Connection.*functools\.cache"):
            cell_workload(source, notebook)
    notebook["con"].close()
    assert called("connect().execute('select 1 -- @con').fetchall()", notebook) == [(1,)]


@pytest.mark.parametrize(
    ("source", "params", "said"),
    [
        ("# nothing", [], "empty"),
        ("from math import *", [], "cannot run as a function"),
        ("yield 1", [], "cannot run as a function"),
        ("batch = 8\nbatch", ["batch"], "reads no variable batch"),
    ],
)
def test_a_cell_that_cannot_be_swept_is_refused(source, params, said):
    with pytest.raises(ct.InputError, match=said):
        cell_workload(source, cell("batch = 32"), params)


@pytest.mark.long
def test_the_magic_sweeps_and_profiles_with_the_shells_options(python):
    done = python(
        r"""
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
for source in (
    "%load_ext cputune\nimport time\npause = 0.02",
    "%%cputune --param pause=0.001 -v result --python tuned.py\ntime.sleep(pause)\n42",
    "%%cputune --profile --budget 2 --var seen\ntime.sleep(pause)",
):
    shell.run_cell(source).raise_error()
result, seen = shell.user_ns["result"], shell.user_ns["seen"]
assert result.summary.rows[1].configuration == {"pause": 0.001}
assert result.summary.rows[1].status == "ok"
assert "waiting" in seen.shares
assert "def apply" in open("tuned.py").read()
for wrong in ("--thread 1\n1", "--budget 0\n1", "\n%time 1", "stray\n1", "-v\n1"):
    assert not shell.run_cell(f"%%cputune {wrong}").success
""",
        IPYTHONDIR="ipython",
    )
    assert "Traceback" not in done.stdout + done.stderr
    assert "--budget 0.0 is not valid" in done.stderr
    assert "% or ! commands" in done.stderr
