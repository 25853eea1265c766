import pytest


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("CPUTUNE_CACHE", str(tmp_path_factory.getbasetemp() / "tabular-cache"))
