"""The commands and the figures."""

import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import latently as lt
from latently.cli import main
from tests.statespace.case import TRUTH, UNIT, data, model_of


@pytest.fixture
def fit(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda words, file: (main(["fit", *words.split(), str(file)]), *capsys.readouterr())


def test_the_nile_from_the_command_line(fit, data_folder):
    nile = data_folder / "tables" / "nile.csv"
    code, out, _ = fit("structural --time year --forecast 2 --json --output parts.csv", nile)
    result, parts = json.loads(out), pd.read_csv("parts.csv")
    assert (code, result["n_rows"], result["forecast"]["year"]) == (0, 100, [1971, 1972])
    assert_allclose(result["log_likelihood"], -633.464564, atol=1e-6)
    assert_allclose(parts["level"] + parts["residual"], parts["flow"])
    code, _, err = fit("structural", nile)
    assert (code, err.count("\n")) == (2, 1)
    assert "'year' rises in even steps" in err


def test_a_seasonal_fit_on_the_log_scale(fit, data_folder, tmp_path):
    words = "structural --time time --trend linear --seasonal 12 --log --forecast 3 --plot fit.png"
    code, out, _ = fit(words, data_folder / "tables" / "airpassengers.csv")
    assert code == 0
    assert all(text in out for text in ("logarithm", "seasonal", "1961"))
    assert (tmp_path / "fit.png").stat().st_size > 10_000


def test_sequences_dates_and_controls_from_the_command_line(fit):
    days = [*pd.date_range("2024-01-01", periods=40)] * 2
    table = pd.DataFrame(data(80, 0.1), columns=list("abc"))
    table = table.assign(run=np.repeat(["01", "1"], 40), day=days, push=np.sin(np.arange(80)))
    table.to_csv("runs.csv", index=False)
    common = "state-space --states 1 --sequence run --time day --columns a,b --json"
    code, out, _ = fit(f"{common} --controls push --output rows.csv --plot fit.svg", "runs.csv")
    layout = {"sequence_ids": "run", "times": "day", "controls": "push"}
    model = lt.StateSpaceModel(1, ignore=["c"], random_state=0).fit(table, **layout)
    assert code == 0
    assert_allclose(json.loads(out)["log_likelihood"], model.log_likelihood(table))
    assert_allclose(pd.read_csv("rows.csv")["a_filled"], model.impute(table)["a"], atol=1e-4)
    ahead = json.loads(fit(f"{common} --forecast 1 --plot fit.png", "runs.csv")[1])["forecast"]
    assert (ahead["run"], ahead["day"]) == (["01", "1"], ["2024-02-10"] * 2)


def axes():
    return Figure(layout="constrained").add_subplot()


def test_the_figure_shows_the_smoothed_series_and_the_forecast():
    model, parts = model_of(TRUTH, columns=list("abc")), [data(30, 0.1), data(20, 0.1, 1)]
    panels = lt.plot(model, parts, ax=axes(), columns=["c", "a"], sequence=1, steps=4).figure.axes
    assert [panel.get_ylabel() for panel in panels] == ["c", "a"]
    observed, smoothed, ahead = panels[0].lines
    assert_allclose(observed.get_ydata(), parts[1][:, 2])
    assert_allclose(smoothed.get_ydata(), model.predict(parts[1])[:, 2])
    assert_allclose(ahead.get_xydata().T, [range(20, 24), model.forecast(parts[1], 4).mean[:, 2]])
    assert len(panels[0].collections) == 2
    with pytest.raises(ValueError, match="no sequence 2"):
        lt.plot(model, parts, ax=axes(), sequence=2)


def test_figures_of_the_other_models():
    y = data(30, 0.1)[:, 0]
    model = lt.StructuralTimeSeries("linear", 4).fit(y)
    panels = lt.plot(model, y, ax=axes(), parts=True).figure.axes
    assert_allclose(panels[2].lines[0].get_ydata(), model.decompose(y)["seasonal"])
    noises = {"transition_cov": 1, "observation_cov": 1, "initial_mean": 0, "initial_cov": 1}
    curved = lt.NonlinearStateSpaceModel.from_params(np.sin, np.sinh, **noises)
    assert len(lt.plot(curved, y, ax=axes()).lines) == 3
    assert len(lt.plot(model_of(UNIT, transition=np.ones(30)), y, ax=axes()).lines) == 2


def test_logarithms_are_named_as_such(fit, data_folder, tmp_path):
    words = "structural --time year --log --output rows.csv --plot fit.svg"
    assert fit(words, data_folder / "tables" / "nile.csv")[0] == 0
    rows = pd.read_csv("rows.csv")
    assert_allclose(rows["log_flow_filled"], np.log(rows["flow"]))
    assert "log flow" in (tmp_path / "fit.svg").read_text()


def test_a_figure_says_when_it_leaves_columns_out():
    ax = lt.plot(model_of(UNIT, observation=np.ones((6, 1))), np.ones((9, 6)), ax=axes())
    assert ax.get_title("left") == "the first 4 of 6 columns"


def test_a_figures_bands_are_of_the_level_asked_for():
    model = lt.StructuralTimeSeries.from_params(variances={"observation": 1.0, "level": 0.1})
    y = model.sample(40, 0)[0]
    ax = lt.plot(model, y, ax=axes(), steps=5, level=0.5)
    heights = ax.collections[1].get_paths()[0].vertices[:, 1]
    lower, upper = model.forecast(y, 5).interval(0.5)
    assert (heights.min(), heights.max()) == pytest.approx((lower.min(), upper.max()))
    assert "50% of new rows" in [text.get_text() for text in ax.get_legend().get_texts()]


def test_a_skipped_day_that_lacks_its_controls_is_named():
    days = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=20), "y": np.arange(20.0) % 3})
    days = days.assign(promo=np.arange(20) % 2).drop(index=[10, 11])
    with pytest.raises(ValueError, match=r"step 10 \(at 2024-01-11.*has no row\) lacks them"):
        lt.StateSpaceModel(1).fit(days, times="day", controls="promo")
    model = lt.StateSpaceModel(1, n_init=1, tol=1).fit(days[:10], times="day", controls="promo")
    with pytest.raises(ValueError, match=r"step 10 \(at 2024-01-11"):
        model.filter(days[4:], past=days[:4])
    with pytest.raises(ValueError, match="step 10 lacks them"):
        model.filter(days[10:], past=days[:10])
