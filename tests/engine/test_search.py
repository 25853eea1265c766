import pytest

from tests.landscapes import GRID, RECORDED_GRID, SERVER, SHAPES, landscape, recorded
from tests.simulation import Noise, simulate, simulated_header

pytestmark = pytest.mark.long


def regrets(header, truths, **options):
    for seed, truth in enumerate(truths):
        result = simulate(header, truth, Noise(0.01, 0.02, 0.02), seed=seed, **options)
        yield truth(result.best) / min(truth(c.configuration) for c in header.candidates) - 1


@pytest.fixture(scope="module")
def server():
    return simulated_header(GRID, SERVER)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_search_of_1920_comes_close_to_the_optimum(server, shape):
    found = regrets(server, [landscape(shape, seed) for seed in range(3)], start_s=2)
    assert sorted(found)[1] <= 0.03


def test_a_recorded_scaling_curve(outside_folder):
    truths = [recorded(outside_folder("CPUTUNE_LANDSCAPES"), seed) for seed in range(3)]
    assert sorted(regrets(simulated_header(RECORDED_GRID, SERVER), truths, start_s=2))[1] <= 0.03
