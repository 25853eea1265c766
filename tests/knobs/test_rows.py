import pytest

import cputune as ct
from cputune.settings.space import configurations
from tests.simulation import fake_machine

NESTED = {"outer_n_jobs", "outer_n_jobs=8", "inner_n_jobs", "inner_n_jobs=8", "joblib_backend"}
LOADER = {"loader_num_workers", "loader_num_workers=2", "loader_persistent_workers"}
TRAINING = {"PyTorch modules", "linear layers", "training", "a convolution"}


def rows(found, work=None):
    work = work or ct.function(print, setup=list)
    return configurations(work.default_space(found, fake_machine(cores=8), "latency"))


def test_a_nested_search_first_tries_the_outer_level_on_every_cpu():
    assert rows(NESTED)[0] == {"outer_n_jobs": 8, "inner_n_jobs": 1}


def test_no_row_repeats_what_the_objects_have_already():
    found = NESTED - {"inner_n_jobs=8"} | {"inner_n_jobs=1"}
    assert {"outer_n_jobs": 8, "inner_n_jobs": 1} not in rows(found)


def test_loader_and_layout_are_tried_together_and_no_backend_is_asked_to_train():
    found = rows(LOADER | TRAINING | {"loaders of data in memory"})
    assert found[0] == {"loader_num_workers": 0, "channels_last": True}
    assert {"loader_num_workers": 0} in found[1:3]
    assert not any(row.keys() & {"backend", "packed", "precision"} for row in found)


def test_autocast_is_tried_only_under_a_floor_on_quality(monkeypatch):
    monkeypatch.setattr("cputune.workloads.function.knobs.has_bfloat16", lambda: True)
    work = ct.function(print, setup=list)
    assert any("autocast" in sentence for sentence in work.missing(TRAINING))
    assert rows(TRAINING, work.with_quality())[:2] == [
        {"channels_last": True, "precision": "bfloat16"},
        {"channels_last": True},
    ]


def test_a_loader_without_workers_has_nothing_to_keep_or_prefetch():
    row = {"loader_num_workers": 0, "loader_persistent_workers": True, "loader_prefetch_factor": 4}
    assert ct.function(print, setup=list).complete(row) == {"loader_num_workers": 0}


def test_a_knob_that_nothing_has_is_unsupported():
    with pytest.raises(ct.UnsupportedError, match="no estimator with n_jobs inside another"):
        ct.function(print, setup=list).prepare({"inner_n_jobs": 1})
