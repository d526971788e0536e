"""Long names stay readable, and a table of labels has a figure."""

from itertools import combinations, pairwise

import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure

import latently as lt
from latently._core.text import text_table

ANSWERS = [f"Somewhat more often than I did a year ago ({number})" for number in range(3)]
SURVEY = pd.DataFrame({"answer": np.tile(ANSWERS, 10), "cost in $ or $": np.arange(30.0) ** 0.5})


def drawn(model, X, **options):
    ax = lt.plot(model, X, ax=Figure((8, 5), layout="constrained").add_subplot(), **options)
    ax.figure.draw_without_rendering()
    return ax


@pytest.mark.parametrize(
    ("model", "y"),
    [(lt.MarkovChain(ignore=["cost in $ or $"]), None), (lt.Ridge(), "cost in $ or $")],
)
def test_long_labels_keep_apart_and_keep_their_ends(model, y):
    labels = drawn(model.fit(SURVEY, y), SURVEY).get_xticklabels()
    assert [label.get_text()[-3:] for label in labels] == ["(0)", "(1)", "(2)"]
    boxes = [label.get_window_extent() for label in labels]
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))


@pytest.mark.parametrize("model", [lt.GenerativeClassifier(), lt.LeastSquaresClassifier()])
def test_a_classifier_of_labels_shows_its_confusion(model):
    table = pd.DataFrame({"sky": list("sssscccc"), "rain": list("nnnyyyyy")})
    model.fit(table, "rain")
    np.testing.assert_allclose(drawn(model, table).images[0].get_array(), [[1, 0], [0.2, 0.8]])
    np.testing.assert_allclose(drawn(model, table[["sky"]]).images[0].get_array(), [[0.5, 0.5]])


def test_many_labels_keep_apart_and_what_is_left_out_is_said():
    words = pd.DataFrame({"word": [f"word {n}" for n in range(60)] * 3, "y": np.arange(180) % 7.5})
    chain = drawn(lt.MarkovChain().fit(words.word), None)
    assert chain.get_title("left") == "the first 40 of 60 rows; the first 40 of 60 columns"
    fit = drawn(lt.Ridge().fit(words, "y"), words)
    for labels in (chain.get_xticklabels(), chain.get_yticklabels(), fit.get_xticklabels()):
        boxes = [label.get_window_extent().padded(-1) for label in labels]
        assert not any(one.overlaps(other) for one, other in pairwise(boxes))


@pytest.mark.parametrize("layout", [None, "constrained", "tight"])
def test_a_legend_stays_in_the_figure_and_off_the_next_axes(layout):
    ax, other = (figure := Figure((8, 4), layout=layout)).subplots(1, 2)
    lt.plot(lt.LinearRegression().fit(SURVEY, "cost in $ or $"), SURVEY, ax=ax)
    figure.draw_without_rendering()
    assert 0 < ax.get_legend().get_window_extent().x1 < other.get_window_extent().x0


def test_arguments_in_the_wrong_place_are_named():
    model = lt.Categorical().fit(SURVEY.answer)
    with pytest.raises(TypeError, match=r"DataFrame\. It takes a model"):
        lt.plot(SURVEY, model)
    with pytest.raises(TypeError, match="ax must be one Matplotlib Axes; got ndarray"):
        lt.plot(model, SURVEY, ax=Figure().subplots(2))
    with pytest.raises(TypeError, match="has no option 'y'"):
        lt.plot(model, SURVEY, "answer")


def test_a_summary_lines_up_whatever_the_script():
    lines = text_table([["体重", "1"], ["e\u0301te\u0301", "2"], ["mass", "3"]]).splitlines()
    assert lines == ["体重  1", "e\u0301te\u0301   2", "mass  3"]


@pytest.mark.parametrize(
    ("kind", "n_dots"),
    [(lt.Ridge, 20), (lt.GaussianProcessRegressor, 20), (lt.LogisticRegression, 30)],
)
def test_unseen_labels_are_allowed_where_the_model_allows_them(kind, n_dots):
    y, new = np.arange(30) % 2, SURVEY.replace(ANSWERS[0], "Never")
    ax = drawn(kind(handle_unknown="missing").fit(SURVEY, y), new, y=y)
    dots = [c for c in ax.collections if isinstance(c, PathCollection)]
    assert sum(len(some.get_offsets()) for some in dots) == n_dots
    with pytest.raises(lt.ColumnError, match="unseen label 'Never'"):
        drawn(kind().fit(SURVEY, y), new, y=y)
