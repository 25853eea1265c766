import base64
import re
from xml.etree import ElementTree

import altair as alt
import pandas as pd
import pytest

import cputune as ct
from tests.charts.support import known


def picture(shown):
    html = shown._repr_mimebundle_()["text/html"]
    assert "<script" not in html
    assert "http" not in html.partition("base64,")[0]
    return base64.b64decode(re.search(r'base64,([^"]+)', html)[1]).decode()


@pytest.mark.slow
def test_a_chart_is_valid_altair_and_still_draws_itself_after_a_change():
    chart = known().chart().properties(title="My title")
    assert isinstance(chart, alt.LayerChart)
    assert chart.to_dict(validate=True)["title"] == "My title"
    assert "My title" in "".join(ElementTree.fromstring(picture(chart)).itertext())


def test_show_draws_any_chart_and_leaves_the_original_alone():
    own = alt.Chart(pd.DataFrame({"size": [1, 2], "rate": [3, 4]})).mark_line()
    own = own.encode(x="size", y="rate")
    both = own | known().chart("effects")
    assert all(words in picture(ct.show(both)) for words in ("rate", "packed vs unpacked"))
    assert type(both) is alt.HConcatChart
    with pytest.raises(ct.InputError, match="a list is not a chart"):
        ct.show([1, 2])


def test_the_users_altair_settings_neither_leak_in_nor_change():
    result = known()

    @alt.theme.register("loud", enable=False)
    def loud():
        return {"config": {"background": "hotpink"}}

    try:
        with alt.theme.enable("loud"), alt.renderers.enable("json"):
            assert "hotpink" not in picture(result.chart())
            assert (alt.theme.active, alt.renderers.active) == ("loud", "json")
    finally:
        alt.theme.unregister("loud")
