import sys

import pytest

from tests.models.conftest import cache  # noqa: F401


@pytest.fixture(scope="module", autouse=True)
def _one_thread():
    """On a busy machine, spinning threads make tiny models hundreds of times slower."""
    torch = sys.modules.get("torch")
    before = torch and torch.get_num_threads()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        if torch:
            torch.set_num_threads(1)
        yield
    if torch:
        torch.set_num_threads(before)
