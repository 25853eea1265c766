from dataclasses import replace

import pytest

import cputune as ct
from cputune.analysis.findings import findings
from cputune.records.profile import InnerKnob, Site, Threads, TimeProfile
from tests.real import cell
from tests.simulation import fake_machine

SEARCH = InnerKnob(Site("job.py", 7, "fit", "sklearn", "GridSearchCV"), "n_jobs")
MODEL = InnerKnob(Site("job.py", 6, "fit", "lightgbm", "LGBMClassifier"), "n_jobs")
BUSY = TimeProfile(
    0,
    calls=1,
    seconds=5.0,
    waiting=0.0,
    python=0.1,
    sites=(Site("job.py", 8, "fit", "sklearn", "GridSearchCV.fit", native=0.9),),
    threads=Threads(wanted=4, processes=4),
    busy_cores=4,
    inner_knobs=(SEARCH,),
)


def test_a_finding_on_too_many_threads_names_each_line_and_the_params_call():
    crowded = replace(BUSY, threads=Threads(wanted=16, processes=4), inner_knobs=(MODEL, SEARCH))
    (finding,) = findings(crowded, fake_machine(cores=4))
    assert finding.kind == "oversubscribed"
    assert "n_jobs of LGBMClassifier at job.py:6 in fit" in finding.remedy
    call = 'params={"lgbmclassifier_n_jobs": [1, 4], "gridsearchcv_n_jobs": [1, 4]}'
    assert call in finding.remedy


def test_a_knob_is_mentioned_for_a_long_job_on_one_cpu_and_not_for_a_healthy_or_short_one():
    machine, serial = fake_machine(cores=4), replace(BUSY, threads=Threads(wanted=1), busy_cores=1)
    (finding,) = findings(serial, machine)
    assert (finding.kind, finding.site.line) == ("one-cpu", 7)
    assert 'params={"n_jobs": [1, 4]}' in finding.remedy
    assert findings(BUSY, machine) == findings(replace(serial, calls=500), machine) == ()


@pytest.mark.long
def test_knobs_are_found_through_helpers_imports_and_base_classes():
    for library in ("sklearn", "xgboost", "torch"):
        pytest.importorskip(library)
    source = """\
import sklearn.model_selection as selection
from sklearn.linear_model import Ridge
def model():
    from xgboost import XGBClassifier
    return XGBClassifier()
def work(n_jobs=1):
    import torch.utils.data
    loaders = [torch.utils.data.DataLoader([]) for _ in "ab"]
    return selection.GridSearchCV(model(), {}), Ridge()
"""
    work = ct.function(cell(source)["work"])
    (job := work.prepare({})).first()
    found = {(knob.site.line, knob.site.callee, knob.keyword) for knob in job.inner_knobs()}
    assert found == {
        (5, "XGBClassifier", "n_jobs"),
        (8, "DataLoader", "num_workers"),
        (9, "GridSearchCV", "n_jobs"),
    }


@pytest.mark.long
def test_a_profile_has_the_knobs_of_its_worker():
    source = """\
from joblib import Parallel, delayed
def work():
    return Parallel(2, "threading")(delayed(abs)(n) for n in range(4))
"""
    (knob,) = ct.profile(ct.function(cell(source)["work"]), budget=1).record.inner_knobs
    assert (knob.site.line, knob.site.callee) == (3, "Parallel")
