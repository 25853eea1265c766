import numpy as np
import pytest

from cputune.engine.checks.output_check import VARIES, Reference
from cputune.records.replies import Output
from cputune.workloads.data.values import Printed, sample


def taught(first, *others):
    reference = Reference(Output(sample(first), seconds=0.2), None, None)
    for other in others:
        reference.learn(Output(sample(other)))
    return reference


def accepts(reference, value):
    return reference.difference(Output(sample(value), seconds=0.07)) is None


def out(text):
    return Printed(text, "")


@pytest.mark.parametrize(
    "make",
    [
        lambda run, answer: Printed(f"{answer}", f"started at 17000{run}"),
        lambda run, answer: out(f"2027-01-02 12:00:0{run},1{run} [{run}] total {answer}"),
        lambda run, answer: out(f"wrote /tmp/tmp{'abc'[run]}/x.csv: rows={answer}"),
        lambda run, answer: out(f"{'abc'[run]} says {answer}"),
        lambda run, answer: out("retrying\n" * run + f"total {answer}\ndone"),
        lambda run, answer: out("\n".join(f"{run}{i}.5,{answer * (i == 7)}" for i in range(9))),
        lambda run, answer: out(f'{{"id":{run},"tags":{[7] * run},"total":{answer}}}'),
        lambda run, answer: {"id": f"a{run}", "total": answer},
        lambda run, answer: {"items": [{"id": run, "n": answer * (i == 7)} for i in range(9)]},
        lambda run, answer: {"seen": [{"at": run}] * (run + 1), f"key{run}": 1, "total": answer},
        lambda run, answer: [[run, answer * (i == 7)] for i in range(9)],
        lambda run, answer: f"request {run}: total {answer}",
        lambda run, answer: [run, answer],
        lambda run, answer: [f"at {run}: step {i} gave {answer * (i == 7)}" for i in range(9)],
        lambda run, answer: (1.8e9 + run * 1e6, float(answer)),
        lambda run, answer: (np.full(3, run), np.full(3, answer)),
    ],
)
def test_a_varying_part_is_left_out_and_the_part_beside_it_is_not(make):
    reference = taught(make(0, 5), make(1, 5))
    assert accepts(reference, make(2, 5))
    assert not accepts(reference, make(2, 6))
    assert [remark.kind for remark in reference.caveats] == ["output-partly-varies"]


@pytest.mark.parametrize(
    "wrap",
    [list, np.array, lambda x: [{"label": v} for v in x], lambda x: out("\n".join(map(str, x)))],
)
def test_random_items_that_agreed_by_chance_are_not_taken_for_stable(wrap):
    first, second, third = map(wrap, np.random.default_rng(0).integers(2, size=(3, 200)).tolist())
    reference = taught(first, second)
    assert accepts(reference, third)
    assert reference.caveats == [VARIES]


@pytest.mark.parametrize("wrap", [list, "\n".join, " ".join])
def test_random_words_that_agreed_by_chance_do_not_fail(wrap):
    draws = np.random.default_rng(0).choice(["cat", "sea lion", "dog"], (9, 60)).tolist()
    assert accepts(taught(*map(wrap, draws[:8])), wrap(draws[8]))


@pytest.mark.parametrize("header", [[], ["start"]])
def test_lines_in_a_random_order_must_keep_their_values(header):
    random = np.random.default_rng(0)

    def shuffled(extra=0.0):
        lines = [f"item {i} = {i * i + extra}" for i in random.permutation(5) + 1]
        return out("\n".join(header + lines))

    reference = taught(*(shuffled() for _ in range(8)))
    assert accepts(reference, shuffled())
    assert accepts(reference, shuffled(1e-9))
    assert not accepts(reference, shuffled(100.0))
    assert reference.caveats != [VARIES]


def test_random_lines_that_were_in_every_run_by_chance_do_not_fail():
    draws = np.random.default_rng(0).integers(100, size=(9, 200))
    *runs, last = (out("\n".join(map(str, draw))) for draw in draws)
    assert accepts(taught(*runs), last)


@pytest.mark.parametrize("wrap", [np.array, list, lambda x: x[0], lambda x: out(f"loss {x[0]}")])
@pytest.mark.parametrize("lengths", [(5, 5, 5), (5, 6, 7)])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_random_numbers_must_stay_finite(wrap, lengths, bad):
    random = np.random.default_rng(0)
    first, second, third = (random.random(length).tolist() for length in lengths)
    reference = taught(wrap(first), wrap(second))
    assert accepts(reference, wrap(third))
    assert not accepts(reference, wrap([bad] * len(third)))


def test_a_constant_duration_is_not_said_to_vary():
    reference = taught(out("5 rows\ntook 0.2s"))
    assert accepts(reference, out("5 rows\ntook 0.1s"))
    assert [remark.kind for remark in reference.caveats] == ["output-states-time"]


def test_a_random_array_must_keep_its_shape():
    assert not accepts(taught(np.zeros(3), np.ones(3)), np.ones(4))


@pytest.mark.parametrize(
    ("old", "new", "is_accepted"),
    [
        (out("took 0.2s"), out("took 0.0s"), True),
        (out("5 rows in 200 ms"), out("5 rows in 9 ms"), True),
        ({"elapsedMs": 200}, {"elapsedMs": 9}, True),
        ({"seconds": 0.2}, {"seconds": 0.1}, True),
        (out("Done in 0:00:00.15"), out("Done in 0:00:00.05"), True),
        (out("elapsed 00:00:01"), out("elapsed 00:00:00"), True),
        (out("ok\ntook 0.2s (7 it/s)"), out("ok\ntook 0.1s (20 it/s)"), True),
        (out("[00:01<00:00, 7.0it/s]"), out("[00:00<00:00, 20.0it/s]"), True),
        (out("8 rows/s"), out("25 rows/s"), True),
        ({"rows_per_sec": 8}, {"rows_per_sec": 25}, True),
        ({"fit_time": 0.19}, {"fit_time": 0.06}, True),
        (out("wind 8 m/s"), out("wind 7 m/s"), False),
        (out("arrives 0:10:00"), out("arrives 0:05:00"), False),
        (out("mean_wait_time: 0.05"), out("mean_wait_time: 0.01"), False),
        ({"mean_wait_time": 0.05}, {"mean_wait_time": 0.01}, False),
        (out("best lap 12 ms"), out("best lap 47 ms"), False),
        (out("the trip takes 93 s"), out("the trip takes 94 s"), False),
        ({"duration": 93}, {"duration": 94}, False),
        (out("score 0.2"), out("score 0.1"), False),
        (out("0.30000000000000004"), out("0.3"), True),
        (out("total 1234567.0"), out("total 1234700.0"), False),
        (out("1000000000"), out("1000000001"), False),
        (Printed("5", ""), Printed("", "5"), False),
        ("1.10", "1.1", False),
        ("a b", "a  b", False),
        (50_000.0, 50_001.0, False),
        ({"totals": [3.0, 50_000.0]}, {"totals": [3.0, 50_001.0]}, False),
        ([50_000.0] * 99, [50_001.0] * 99, False),
    ],
)
def test_rounding_and_a_calls_own_duration_may_differ_and_answers_may_not(old, new, is_accepted):
    assert accepts(taught(old), new) == is_accepted


def test_a_float32_loss_may_be_summed_in_another_order():
    terms = np.random.default_rng(0).random(10_000, np.float32)
    pairwise, in_turn = float(terms.sum()), float(terms.cumsum()[-1])
    assert pairwise != in_turn
    assert accepts(taught(pairwise), in_turn)


@pytest.mark.long
@pytest.mark.parametrize("name", ["bfloat16", "float16"])
def test_float32_arithmetic_is_judged_at_the_precision_of_a_16_bit_baseline(name):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    dtype = getattr(torch, name)
    layers = [torch.nn.TransformerEncoderLayer(128, 4, 256, batch_first=True) for _ in range(24)]
    model, x = torch.nn.Sequential(*layers).eval().to(dtype), torch.randn(2, 64, 128).to(dtype)
    with torch.no_grad():
        reference, exact = taught(model(x)), model.float()(x.float()).to(dtype)
        assert accepts(reference, exact)
        assert not accepts(reference, model[:-1](x.float()).to(dtype))
    assert not accepts(reference, exact * 1.1)
    exact[0, 0] = 0
    assert not accepts(reference, exact)
