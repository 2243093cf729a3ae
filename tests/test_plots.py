import io

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from keras_contrast import plots

pytestmark = pytest.mark.on("tensorflow")
FILTERS = np.random.default_rng(0).normal(size=(5, 4, 4))
# Invalid as mathtext, and hidden by a default legend.
TEXT = r"_costs $\oops{$"
PANELS = {
    "filter_sheet": ((FILTERS,), {"norms": range(5)}),
    "pooled_filters": ((FILTERS, np.eye(5)), {}),
    "score_boxes": (({TEXT: [1, 2, 3]},), {"ylabel": TEXT}),
    "probability_histograms": (([[0.9], [1]], [0, 0.2]), {}),
    "similarity_histogram": (({TEXT: FILTERS},), {}),
    "nonlinearity_curve": (([0, 1], {TEXT: [0, 1]}), {}),
    "search_curve": (([1, 2], [3, None]), {"xlabel": TEXT, "ylabel": TEXT, "best": 1}),
    "learning_curves": (({TEXT: [1, 2]}, TEXT), {}),
}


@pytest.mark.parametrize("name", PANELS)
def test_panel_renders_text_as_written_and_accepts_axes(name):
    args, options = PANELS[name]
    getattr(plots, name)(*args, title=TEXT, **options).savefig(io.BytesIO(), dpi=30)
    figure = Figure()
    ax = figure.subfigures(1, 2)[0].add_subplot()
    assert getattr(plots, name)(*args, ax=ax, **options) is figure
    assert ax.has_data()


def test_filters_are_scaled_about_mid_grey():
    ax = plots.filter_sheet([[[-4, 2]], [[0, 0]], [[0, 0.1]]], norms=[2, 0, 1], columns=3).axes[0]
    assert_allclose(ax.images[0].get_array()[1, :, 0], [1, 0, 0.75, 1, 0.5, 0.5, 1, 0.5, 1, 1])
    assert [bar.get_width() for bar in ax.patches] == [2, 0, 1]


def test_pooled_filters_come_strongest_first():
    colours = np.eye(3).reshape(3, 1, 1, 3)
    ax = plots.pooled_filters(colours, [[1, 0], [0, 0], [4, 0]], per_unit=2).axes[0]
    assert ax.images[0].get_array()[1, 1::2].argmax(axis=1).tolist() == [2, 0]
    assert [bar.get_width() for bar in ax.patches] == [1, 0.25, 0, 0]


def test_similarity_counts_each_pair_of_live_features_once():
    ax = plots.similarity_histogram({"a": [[1, 0], [5, 0], [-2, 0], [0, 0]]}).axes[0]
    assert_allclose(ax.patches[0].get_data().values[[0, -1]], [2 / 3, 1 / 3])


def test_log_search_shows_zero():
    figure = plots.search_curve([1, 0, 0.01], [3, 1, 2], xlabel="x", ylabel="y", best=0, log=True)
    ax = figure.axes[0]
    assert ax.get_xlim()[0] < 0
    assert ax.lines[0].get_xydata().tolist() == [[0, 1], [0.01, 2], [1, 3]]
    assert ax.lines[-1].get_xydata().tolist() == [[0, 1]]


def test_sparse_validation_lands_on_its_epochs():
    ax = plots.learning_curves({"loss": [5, 4, 3, 2, 1], "val_loss": [4, 2]}, "loss").axes[0]
    assert ax.lines[1].get_xdata().tolist() == [2, 4]


def test_image_rows_rescale_only_what_does_not_fit():
    rows = {TEXT: [[[0.2, 0.4]], [[-0.1, 0.1]]], "b": [np.full((2, 2, 3), -3)]}
    figure = plots.image_rows(rows, captions={TEXT: [TEXT, "x"]}, title=TEXT)
    figure.savefig(io.BytesIO(), dpi=30)
    shown = [ax.images[0].get_array()[0, :, 0] for ax in figure.axes]
    assert_allclose(shown, [[0.2, 0.4], [0, 1], [0, 0]])


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plots.filter_sheet(np.ones((2, 3, 3, 2))), r"filters.shape=\(2, 3, 3, 2\)"),
        (lambda: plots.filter_sheet(FILTERS * np.nan), "must be finite"),
        (lambda: plots.filter_sheet(FILTERS, norms=[1]), "vector of 5 numbers"),
        (lambda: plots.filter_sheet(FILTERS, columns=0), "columns=0"),
        (lambda: plots.pooled_filters(FILTERS, np.eye(4)), r"pooling.shape=\(4, 4\)"),
        (lambda: plots.pooled_filters(FILTERS, -np.eye(5)), "non-negative"),
        (lambda: plots.score_boxes({}, ylabel="y"), "at least one entry"),
        (lambda: plots.probability_histograms([3], [0]), "apply a sigmoid"),
        (lambda: plots.similarity_histogram({"a": FILTERS[:1]}), "two or more"),
        (lambda: plots.learning_curves({"loss": [1]}, "acc"), r"\['loss'\].*metric='acc'"),
        (lambda: plots.image_rows({"a": []}), "images in every row"),
        (lambda: plots.image_rows({"a": FILTERS}, captions={"a": ["x"]}), "1 in captions"),
    ],
)
def test_bad_arguments(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()
