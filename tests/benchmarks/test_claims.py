"""The trials of the paper's claims change what they say that they change."""

import importlib
from unittest import mock

import numpy as np
import pytest
from support import ROOT, array

import keras_contrast as kc

pytestmark = pytest.mark.on("torch")


@pytest.fixture
def trials(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("paper_claims").TRIALS


@pytest.mark.parametrize("place", ["before", "after"])
def test_the_measured_states_are_the_penalised_ones(place, trials):
    trial, x = trials["state-penalty"], np.random.default_rng(0).random((2, 32, 32, 3), "float32")
    model = trial.network(trial.splits.Split((x, None), None, 2), place, 4.0, 0)
    stages = trial.penalised_states(model, x)
    sizes = [stage["size"] for stage in stages]
    model(x)
    assert [float(array(loss)) / 4 for loss in model.losses] == pytest.approx(sizes, rel=1e-4)
    assert (array(model.stages[0](x)).min() < 0) == (place == "after")
    # Of normal states, 8% are within a tenth of their deviation. Pooled magnitudes are larger.
    assert stages[0]["faint"] == pytest.approx(0.08 if place == "after" else 0, abs=0.04)


def test_the_recorded_runs_had_the_settings_of_todays_trials(trials):
    penalty, labels = trials["state-penalty"], trials["label-term"]
    load = penalty.records.load
    assert penalty.BUDGET.dropout == penalty.BUDGET.weight_decay == 0
    for run in load("recognition/penalty-*"):
        assert run["settings"].items() > penalty.BUDGET.settings(penalty.ROW).items()
    for form in ("signed", "magnitude", "paper"):
        recorded = [run["settings"]["pretraining"] for run in load(f"recognition/labels-{form}-*")]
        assert recorded == [labels.budget(form).pretraining] * 6


def _probed(trial, papers_start, shuffled):
    y = np.arange(64) % 2
    x = (
        np.random.default_rng(0).normal(size=(64, 3, 3, 1))
        + y[:, None, None, None] * np.eye(3)[..., None] * 6
    )
    model = kc.models.Recognizer([kc.models.Stage(kc.layers.LISTAEncoder(16, 3, seed=0), None)], 2)
    probe = trial.Probe(papers_start, shuffled, 0)
    settings = kc.training.Pretraining(patches=64, batch_size=16, epochs=8, max_iterations=3)
    with mock.patch.multiple(trial.sparse, DPSD=probe.model, ArrayFeed=probe.feed):
        logs = kc.training.fit_protocol(
            model, x, y, "D", ridges=[1], pretraining=settings, verbose=0
        )
    return probe, logs["pretraining_1"]["accuracy"][-1], logs["classifier"]["accuracy"][0]


def test_shuffling_misleads_the_label_term_alone(trials):
    _, true, _ = _probed(trials["label-term"], False, False)
    _, shuffled, final = _probed(trials["label-term"], False, True)
    assert shuffled < 0.7 < 0.9 < min(true, final)


def test_the_papers_start_is_far_from_zero(trials):
    ours, papers = (_probed(trials["label-term"], start, True)[0] for start in (False, True))
    largest = [np.abs(array(each.models[0].classifier.kernel)).max() for each in (ours, papers)]
    assert largest[0] < 0.5 < 1 < largest[1]
    assert ours.models[0].classifier_multiplier < papers.models[0].classifier_multiplier == 1


def test_only_a_label_with_weight_shifts_the_codes(trials):
    probe = _probed(trials["label-term"], True, False)[0]
    assert probe.shifts()[0] > 1e-3
    probe.models[0].discriminative_weight = 0.0
    assert probe.shifts()[0] < 1e-3
