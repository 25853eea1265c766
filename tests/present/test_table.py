from cputune.present import fragments
from tests.simulation import simulate


def test_tables_show_the_objectives_own_quantity():
    result = simulate({"threads": [1]}, lambda _: 0.02, objective="throughput")
    summary = result.summary
    for shown in (repr(result), fragments.table(summary, summary.rows)):
        assert "50.0/s" in shown
        assert "20 ms" not in shown
    assert "50.0/s" in fragments.details(summary, summary.rows[0])
