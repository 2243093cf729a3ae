import keras_tuner
import numpy as np
import pytest
from searching import X, Y, any_winner, contrastive, dpsd, run, tried

from keras_contrast import tuning
from keras_contrast.tuning import _coverage

pytestmark = [pytest.mark.on("torch"), pytest.mark.eager, any_winner]


def test_the_default_search_spans_both_of_dpsds_ranges(tmp_path, untrained):
    hypermodel = tuning.DPSDHyperModel(lambda l1, weight: dpsd(l1, weight, classes=2))
    tuner = tuning.search(hypermodel, X, Y, directory=tmp_path, verbose=0)
    assert tried(tuner, "l1") == pytest.approx(np.geomspace(0.05, 5, 10))
    assert tried(tuner, "discriminative_weight") == pytest.approx(np.geomspace(0.1, 100, 10))
    pairs = [
        (t.hyperparameters["l1"], t.hyperparameters["discriminative_weight"])
        for t in tuner.oracle.trials.values()
    ]
    assert len({(l1 > 0.5, weight > 3) for l1, weight in pairs}) == 4


def test_a_larger_budget_fills_the_gaps_of_a_smaller_one(tmp_path, untrained):
    hypermodel = tuning.ContrastiveNoiseHyperModel(contrastive)
    assert tried(run(tmp_path, hypermodel, max_trials=3)) == [1, 4, 16]
    assert tried(run(tmp_path, hypermodel, max_trials=5)) == [1, 2, 4, 8, 16]
    assert len(set(tried(run(tmp_path, hypermodel, max_trials=6)))) == 6


@pytest.mark.parametrize("seed", range(30))
def test_any_plan_is_distinct_and_covers_what_its_budget_can(seed):
    random, space = np.random.default_rng(seed), keras_tuner.HyperParameters()
    sizes, budget = random.integers(1, 6, 2), int(random.integers(5, 20))
    space.Choice("kind", list("abcde")[: sizes[0]])
    space.Int("count", 1, int(sizes[1]))
    if is_continuous := seed % 2:
        space.Float("rate", 1e-4, 0.3, sampling="log")
    points = _coverage.plan(space, budget)
    expected = budget if is_continuous else min(budget, sizes.prod())
    assert len({str(point) for point in points}) == len(points) == expected
    assert [len({p[name] for p in points}) for name in ("kind", "count")] == sizes.tolist()
    assert not is_continuous or {1e-4, 0.3} <= {point["rate"] for point in points}
    assert not list(_coverage.left_out(space, points))


def test_a_plan_respects_conditions():
    space = keras_tuner.HyperParameters()
    space.Boolean("pooled")
    space.Choice("size", [2, 3], parent_name="pooled", parent_values=[True])
    expected = [{"pooled": True, "size": 2}, {"pooled": True, "size": 3}, {"pooled": False}]
    assert _coverage.plan(space, 10) == expected


@pytest.mark.parametrize(
    ("u0", "options", "message"),
    [
        ([1, 2, 4], {"max_trials": 2}, r"2 trials left out u0 in \[2.0\]\. Raise `max_trials`"),
        ((1, 16), {"max_trials": 1}, "left out u0 from 1 to 4; u0 from 4 to 16"),
        ([1, 2, 4], {"max_trials": 1, "tuner": "random"}, "left out u0 in"),
        ([1, 2, 4], {"tuner": "hyperband"}, "left out u0 in .* Raise `epochs`"),
    ],
)
def test_a_small_budget_says_what_it_left_out(u0, options, message, tmp_path, untrained):
    with pytest.warns(UserWarning, match=message):
        run(tmp_path, tuning.ContrastiveNoiseHyperModel(contrastive, u0), **options)


def test_a_thinned_grid_of_lists_says_so(tmp_path, untrained):
    hypermodel = tuning.DPSDHyperModel(lambda a, b: dpsd(a, b, classes=2), [1, 2], [3, 4])
    with pytest.warns(UserWarning, match=r"left out combinations such as l1=\d\.0, discrim"):
        run(tmp_path, hypermodel, max_trials=3)


@pytest.mark.filterwarnings("ignore:The search's .* left out")
@pytest.mark.parametrize("tuner", ["random", "bayesian", "hyperband"])
def test_the_seed_zero_is_a_seed(tuner, tmp_path, untrained):
    hypermodel = tuning.ContrastiveNoiseHyperModel(contrastive)
    first, again, other = (
        tried(run(tmp_path / str(number), hypermodel, tuner=tuner, max_trials=2, seed=seed))
        for number, seed in enumerate([0, 0, 1])
    )
    assert first == again != other
