import pytest

from cputune.runtime.cache import CACHE_VARIABLE
from tests.models.support import exported


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(CACHE_VARIABLE, str(folder := tmp_path_factory.mktemp("cache")))
        yield folder / "models"


@pytest.fixture
def sweep_row(tmp_path):
    return lambda workload, options: exported(workload, options, tmp_path)
