"""Long labels keep what tells one row from another."""

import pytest

from cputune.charts.labels import short_among, telling
from cputune.charts.views import VIEWS
from tests.charts.constructed import long_labels
from tests.charts.support import data


def test_values_that_differ_only_in_the_middle_show_that_part():
    paths = [f"/opt/company/models/{a}/encoder/{b}/weights/model.onnx" for a in "AB" for b in "XY"]
    shown = [short_among(path, paths, 24) for path in paths]
    assert len(set(shown)) == 4
    assert all(len(text) < len(path) for text, path in zip(shown, paths, strict=True))


def test_only_settings_that_tell_nothing_are_left_out():
    rows = [["first=1", f"middle={n}", "last=1"] for n in (1, 2)]
    assert [telling(row, rows, 10) for row in rows] == ["middle=1 · …", "middle=2 · …"]
    grid = [[f"first={a}", f"last={b}"] for a in (1, 2) for b in (1, 2)]
    assert telling(grid[0], grid, 5) == "first=1 · last=1"


@pytest.mark.slow
@pytest.mark.parametrize("view", ["ranking", "distribution"])
def test_no_two_rows_are_named_alike_apart_from_their_numbers(view):
    names = {each["name"] for each in data(VIEWS[view].draw(long_labels().summary), "name")}
    assert len({name.rpartition("[")[0] for name in names}) == len(names) == 9
