"""Sequences in each arrangement, as a model exposes them."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.model_selection import GroupKFold, cross_val_score

import latently as lt

VALUES = {
    "startprob": [0.9, 0.1],
    "transmat": [[0.7, 0.3], [0.1, 0.9]],
    "means": [0, 2],
    "covariances": [1, 1],
}
MODEL = lt.HiddenMarkovModel.from_params(columns=["x"], **VALUES)
RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(6, 1)), RNG.normal(size=(4, 1)) + 2
A[2] = np.nan
# Interleaved, out of order, and without the row of A's gap.
ORDER = [9, 0, 6, 4, 1, 8, 3, 7, 5]
TABLE = pd.DataFrame(
    {"who": list("aaaaaabbbb"), "t": [*range(6), *range(40, 44)], "x": np.vstack([A, B])[:, 0]}
).iloc[ORDER]
BY = {"sequence_ids": "who", "times": "t"}


def expected(method):
    return np.concatenate([getattr(MODEL, method)(part) for part in (A, B)])


@pytest.mark.parametrize("method", ["filter", "predict_proba", "predict", "score_samples"])
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_results_keep_the_inputs_arrangement(method, frame):
    call = getattr(MODEL, method)
    assert_allclose(call(frame(TABLE), **BY), expected(method)[ORDER])
    assert_allclose(
        call(TABLE.x.to_numpy(), sequence_ids=TABLE.who, times=TABLE.t.tolist()),
        expected(method)[ORDER],
    )
    parts = call([frame(pd.DataFrame(part, columns=["x"])) for part in (A, B)])
    assert [len(part) for part in parts] == [6, 4]
    assert_allclose(np.concatenate(parts), expected(method))


def test_ids_may_interleave_without_times():
    order = [6, 0, 1, 7, 2, 8, 3, 4, 9, 5]
    table = np.column_stack([np.vstack([A, B]), np.arange(10) > 5])[order]
    assert_allclose(MODEL.filter(table, sequence_ids=1), expected("filter")[order])


def test_impute_returns_each_container_with_its_rows():
    table = TABLE.assign(x=TABLE.x.mask(TABLE.t == 41))
    filled = MODEL.impute(table, **BY)
    parts, spreads = MODEL.impute([A, np.where([[0], [1], [0], [0]], np.nan, B)], return_std=True)
    assert filled[["who", "t"]].equals(table[["who", "t"]])
    assert_allclose(filled.x, np.vstack(parts)[ORDER, 0])
    assert [np.count_nonzero(part) for part in spreads] == [1, 1]


@pytest.mark.parametrize("method", ["filter", "predict_proba", "predict", "score_samples"])
def test_past_continues_each_sequence(method):
    call, whole = getattr(MODEL, method), expected(method)
    assert_allclose(call(A[3:], past=A[:3]), whole[3:6])
    assert_allclose(call([A[3:], B[1:]], past=[A[:3], B[:1]])[1], whole[7:])
    # A's past ends two steps before its rows, B has none, and nobody asks about C.
    is_past = TABLE.t < 2
    past = pd.concat([TABLE[is_past], TABLE[:1].assign(who="c")])
    assert_allclose(call(TABLE[~is_past], past=past, **BY), whole[ORDER][~is_past])


def test_named_columns_are_remembered_and_not_modelled():
    model = lt.HiddenMarkovModel(1).fit(TABLE, **BY)
    assert model.column_types_ == {"who": "ignored", "t": "ignored", "x": "numeric"}
    assert len(model.forecast(TABLE).mean) == 2
    assert model.forecast(TABLE[["x"]]).mean.shape == (1, 1)


def test_ids_that_reach_fit_cannot_silently_miss_score():
    X, ids = RNG.normal(size=(40, 1)), np.arange(40) // 10
    search = {"cv": GroupKFold(2), "error_score": "raise"}
    with pytest.raises(ValueError, match="score was given none"):
        cross_val_score(
            lt.HiddenMarkovModel(), X, groups=ids, params={"sequence_ids": ids}, **search
        )
    with sklearn.config_context(enable_metadata_routing=True):
        model = (
            lt.HiddenMarkovModel()
            .set_fit_request(sequence_ids=True)
            .set_score_request(sequence_ids=True)
        )
        assert np.isfinite(
            cross_val_score(model, X, params={"sequence_ids": ids, "groups": ids}, **search)
        ).all()


KEPT = [0, 1, 3, 4, 5]
DAYS = pd.date_range("2024-03-28", periods=7)
MONTHS = pd.date_range("2023-09-01", periods=7, freq="MS")
CLOCKS = {
    "tens": np.arange(7) * 10,
    "fractions of a year": (1949 + np.arange(7) / 12).round(3),
    "days": DAYS,
    "dates": DAYS.date,
    "days across summer time": DAYS.tz_localize("Europe/Berlin"),
    "hours across summer time": pd.date_range(
        "2024-03-31", periods=7, freq="h", tz="Europe/Berlin"
    ),
    "month starts": pd.date_range("2024-01-01", periods=7, freq="MS"),
    "month ends": pd.date_range("2024-01-31", periods=7, freq="ME"),
    "quarters": pd.period_range("2024Q1", periods=7, freq="Q"),
    "the 28th": pd.DatetimeIndex(
        [f"2022-{m:02}-28" for m in range(9, 13)] + [f"2023-0{m}-28" for m in (1, 2, 3)]
    ),
    "the 30th": pd.DatetimeIndex(
        [pd.Timestamp("2022-09-30") + pd.DateOffset(months=m) for m in range(7)]
    ),
    "working month ends": list(pd.date_range("2024-01-01", periods=7, freq="BME").strftime("%F")),
    "30 a second": list(pd.to_datetime(np.arange(7) / 30, unit="s")),
    "compact days": DAYS.strftime("%Y%m%d").astype(int).tolist(),
    "compact months": [202310, 202311, 202312, 202401, 202402, 202403, 202404],
    "quarters as text": pd.period_range("2024Q1", periods=7, freq="Q").astype(str),
    "text across summer time": DAYS.tz_localize("Europe/Berlin").astype(str),
    "ISO text": DAYS.strftime("%Y-%m-%d"),
    "day first": DAYS.strftime("%d.%m.%Y"),
    "month first": DAYS.strftime("%m/%d/%Y"),
    "dotted months": MONTHS.shift(4).strftime("%d.%m.%Y"),
    "months, day first": MONTHS.strftime("%d/%m/%Y"),
    "months, month first": MONTHS.strftime("%m/%d/%Y"),
    "months and years": MONTHS.strftime("%m/%Y"),
    "numbered months": MONTHS.strftime("%YM%m"),
}


@pytest.mark.parametrize("name", CLOCKS)
def test_a_skipped_step_is_a_gap_on_any_clock(name):
    times = CLOCKS[name]
    table = pd.DataFrame({"x": A[KEPT, 0], "t": pd.Series(times)[KEPT].tolist()})
    assert_allclose(MODEL.filter(table, times="t"), MODEL.filter(A)[KEPT])
    following = MODEL.forecast(table, times="t").to_frame().time[0]
    if isinstance(times, pd.DatetimeIndex):
        assert following == times[6]
    elif "months" in name and isinstance(times[0], str):
        assert following in (MONTHS[6], MONTHS.shift(4)[6])
    elif isinstance(times, np.ndarray) and times.dtype.kind in "if":
        assert_allclose(following, times[6], atol=2e-3)


def test_the_step_of_the_fit_holds_for_later_data():
    model = lt.HiddenMarkovModel(2, init=VALUES, fixed=tuple(VALUES)).fit(B, times=range(4))
    assert_allclose(model.filter(A[[1, 3]], times=[7, 9]), model.filter(A[1:4])[[0, 2]])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"times": [1, 2, 2, 3]}, "row 2, holds 2, as another row"),
        ({"times": [0, 1, 2.5, 4]}, "Gaussian process"),
        ({"times": [0, 1, 500_000, 10**12]}, "Gaussian process"),
        ({"times": [0, None, 2, 3]}, "row 1, has no time"),
        ({"times": ["1/2/2024", "1/3/2024", "1/4/2024", "1/5/2024"]}, "day or month first"),
        ({"times": ["soon", "later", "then", "never"]}, "must hold numbers, or dates"),
        ({"times": [1, 2]}, "one value for each of 4 rows"),
        ({"sequence_ids": ["a", None, "a", "b"]}, "row 1, has no sequence id"),
        ({"sequence_ids": pl.Series(["a", "b", None, "b"])}, "row 2, has no sequence id"),
        ({"sequence_ids": pa.chunked_array([["a"], ["b"]])}, "one value for each of 4 rows"),
        ({"sequence_ids": "who"}, "unknown column 'who'"),
        ({"past": [A, B]}, "the same sequences"),
    ],
)
def test_a_bad_arrangement_is_named(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        MODEL.filter(B, **arguments)


def test_an_error_in_a_list_names_the_sequence_and_its_step():
    with pytest.raises(ValueError, match="step 3 of sequence 1, holds infinity"):
        MODEL.filter([A, np.vstack([B[:3], [np.inf]])])
    with pytest.raises(ValueError, match="Sequence 1 is empty"):
        MODEL.filter([A, B[:0]])


def test_ids_and_times_are_found_in_an_index_and_missed_when_lost():
    model = lt.HiddenMarkovModel(2, init=VALUES, fixed=tuple(VALUES)).fit(TABLE, **BY)
    assert model.score(TABLE.set_index(["who", "t"])) == model.score(TABLE)
    for lost in ("who", "t"):
        with pytest.raises(ValueError, match="score was given none"):
            model.score(TABLE.drop(columns=lost))
    # In lists, the remembered ids pair each sequence with its own past.
    a, b = (TABLE[TABLE.who == who].sort_values("t") for who in "ab")
    assert_allclose(model.filter([b[2:], a[2:]], past=[a[:2], b[:2]])[0], model.filter(b)[2:])


def test_past_and_x_share_the_finer_of_their_steps():
    table = pd.DataFrame({"x": B[:, 0], "t": [7, 8, 9, 11]})
    assert_allclose(
        MODEL.filter(table[2:], times="t", past=table[:2]), MODEL.filter(table, times="t")[2:]
    )
    assert_allclose(MODEL.filter(B, past=B[:0]), MODEL.filter(B))


def test_a_list_that_could_be_rows_or_sequences_is_refused():
    with pytest.raises(ValueError, match="could be rows, or sequences"):
        lt.HiddenMarkovModel().fit(list(RNG.normal(size=(50, 2))))


def test_a_column_of_dates_is_pointed_to_times():
    with pytest.raises(ValueError, match="Use times='day'"):
        lt.HiddenMarkovModel().fit(pd.DataFrame({"x": A[:, 0], "day": DAYS[:6]}))


TEN_DAYS = pd.date_range("2024-01-01", periods=10)


@pytest.mark.parametrize(
    "index",
    [
        *(
            TEN_DAYS,
            TEN_DAYS.to_period(),
            TEN_DAYS.tz_localize("Europe/Paris"),
            pd.Index(TEN_DAYS.date),
        ),
        *(
            TEN_DAYS.strftime("%Y-%m-%d"),
            TEN_DAYS.strftime("%d.%m.%Y"),
            TEN_DAYS.astype("timestamp[s][pyarrow]"),
        ),
    ],
)
def test_an_index_that_goes_back_in_time_is_not_taken_as_it_stands(index):
    rows = pd.DataFrame({"x": np.vstack([A, B])[:, 0]}, index)
    newest_first = rows[::-1]
    for given in (newest_first, newest_first.x, [rows, newest_first], rows.iloc[ORDER]):
        with pytest.raises(ValueError, match="index goes back in time"):
            MODEL.filter(given)
    assert_allclose(MODEL.filter(newest_first, times=index[::-1])[::-1], MODEL.filter(rows))
    assert_allclose(MODEL.filter(rows), MODEL.filter(rows.to_numpy()))


def test_each_sequence_has_dates_of_its_own():
    index = pd.MultiIndex.from_product([["a", "b"], TEN_DAYS[:5]], names=["who", "day"])
    rows = pd.DataFrame({"x": RNG.normal(size=10)}, index)
    total = MODEL.log_likelihood([rows.loc["a"], rows.loc["b"]])
    for given in (rows, rows.sort_index(level="day")):
        assert MODEL.log_likelihood(given, sequence_ids="who") == pytest.approx(total)
    with pytest.raises(ValueError, match=r"times='day'.*Several series need sequence_ids"):
        MODEL.log_likelihood(rows)


def seasonal(period, index):
    variances = {"observation": 1.0, "level": 0.1, "seasonal": 0.1}
    model = lt.StructuralTimeSeries.from_params(variances=variances, seasonal=period)
    return model, pd.Series(model.sample(len(index), 0)[0][:, 0], index)


@pytest.mark.parametrize("place", [2, 20])
@pytest.mark.parametrize("make", [pd.date_range, pd.period_range])
def test_a_dropped_row_does_not_shift_the_season(make, place):
    months = make("2020-01", periods=48, freq="M" if make is pd.period_range else "MS")
    model, whole = seasonal(12, months)
    short = whole.drop(months[place])
    for call in (model.forecast, model.fit):
        with pytest.raises(ValueError, match="skips or repeats a step"):
            call(short)
    with_gap = whole.where(months != months[place])
    assert_allclose(model.forecast(short, times=short.index).mean, model.forecast(with_gap).mean)


def test_working_days_are_even_steps():
    days = pd.DatetimeIndex(pd.bdate_range("2024-01-03", periods=40).tolist())
    model, series = seasonal(5, days)
    both = model.log_likelihood([series, series[2:]])
    assert both == pytest.approx(model.log_likelihood([series.to_numpy(), series.to_numpy()[2:]]))


def without_freq(index):
    return pd.DatetimeIndex(index.tolist())


YEAR = pd.date_range("2024-01-01", periods=140)
HOURS = pd.date_range("2024-03-18", periods=24 * 28, freq="h", tz="Europe/Berlin")
OFFICE = HOURS[(HOURS.day_of_week < 5) & (HOURS.hour >= 9) & (HOURS.hour < 17)]
IN_UTC = YEAR.tz_localize("Europe/Berlin").tz_convert("UTC")


@pytest.mark.parametrize(
    ("period", "index"),
    [
        (7, YEAR.delete(range(70, 77))),
        (7, IN_UTC),
        (24, HOURS),
        (8, OFFICE),
        (40, OFFICE),
        (21, pd.bdate_range("2024", periods=100)),
        (24, YEAR[:9].repeat(24)),
        (12, pd.date_range("2020", periods=40, freq="MS") + pd.Timedelta(days=14)),
    ],
)
def test_steps_that_keep_the_season_are_taken_as_they_stand(period, index):
    model, series = seasonal(period, without_freq(index))
    assert model.log_likelihood(series) == model.log_likelihood(series.to_numpy())


@pytest.mark.parametrize(
    "index", [IN_UTC.delete(range(130, 133)), YEAR.repeat(2), YEAR.insert(130, YEAR[130])]
)
def test_steps_that_shift_the_season_are_refused(index):
    model, series = seasonal(7, index)
    with pytest.raises(ValueError, match="skips or repeats a step"):
        model.forecast(series)


def test_the_past_must_lead_up_to_the_rows_by_its_index():
    model, series = seasonal(7, YEAR)
    whole = model.score_samples(series)
    assert_allclose(model.score_samples(series[100:], past=series[:100]), whole[100:])
    with pytest.raises(ValueError, match="skips or repeats a step"):
        model.score_samples(series[103:], past=series[:100])
    with pytest.raises(ValueError, match="goes back in time"):
        model.score_samples(series[103:], past=series)


def test_controls_and_labels_in_another_order_are_refused():
    rows = pd.DataFrame({"x": RNG.normal(size=10)}, TEN_DAYS)
    turned, unit = rows[::-1], dict.fromkeys(["transition", "observation", "control"], 1)
    model = lt.StateSpaceModel.from_params(**unit, transition_cov=1, observation_cov=1)
    with pytest.raises(ValueError, match="controls has the index of X in another order"):
        model.filter([rows, rows], controls=[rows, turned])
    with pytest.raises(ValueError, match="labels has the index of X in another order"):
        lt.HiddenMarkovModel(2).fit([rows, rows], labels=[None, 1 * (turned.x > 0)])
    with pytest.raises(ValueError, match="future_controls goes back in time"):
        model.forecast(rows, 10, controls=rows, future_controls=turned)


def test_an_index_of_one_level_or_with_repeats_is_compared_too():
    rows = pd.DataFrame({"k": [1, 2, 2, 3, 3, 3], "x": [0.0, 1, 2, 3, 5, 7]})
    means = rows.groupby("k").mean()
    lt.Gaussian().fit(means, sample_weight=rows.value_counts(["k"], sort=False))
    repeated = rows.set_index("k")
    for X, weights in [(means, rows.value_counts(["k"])), (repeated, repeated.x[::-1])]:
        with pytest.raises(ValueError, match="sample_weight has the index of X in another order"):
            lt.Gaussian().fit(X, sample_weight=weights)


def test_an_index_is_judged_in_partitions_as_in_memory():
    model, series = seasonal(7, YEAR)
    good = series.to_frame("x").assign(who="a")
    for bad, cause in [(good.drop(YEAR[20]), "skips or repeats a step"), (good[::-1], "goes back")]:
        with pytest.raises(ValueError, match=cause):
            model.fit(lt.Chunks(lambda bad=bad: [good, bad.assign(who="b")]), sequence_ids="who")


def year_and_period(count, spelling):
    return [spelling(2021 + k // count, 1 + k % count) for k in range(2 * count + 1)]


@pytest.mark.parametrize(
    "times",
    [
        year_and_period(52, lambda year, week: 100 * year + week),
        year_and_period(12, lambda year, month: year + month / 100),
        year_and_period(4, lambda year, quarter: f"{year}.{quarter}"),
        year_and_period(2, lambda year, half: 10 * year + half),
        year_and_period(365, lambda year, day: 1000 * year + day),
        year_and_period(12, lambda year, month: year % 100 * 100 + month),
        np.float32(year_and_period(12, lambda year, month: year + month / 100)),
        [2024_01_00_00 + 100 * day + hour for day in (1, 2) for hour in range(1, 25)],
        pd.date_range("2024-01-20 09:00", periods=90, freq="min").strftime("%H%M").astype(int),
        pd.date_range("2024-01-20", periods=50).strftime("%y%m%d").astype(int),
    ],
)
def test_numbers_that_jump_at_each_new_year_are_refused(times):
    with pytest.raises(ValueError, match="as a year and its period would"):
        MODEL.score(pd.DataFrame({"x": np.zeros(len(times))}), times=times)


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2020-11-02", periods=30, freq="7D").strftime("%G-W%V"),
        pd.date_range("2023-12-31 09:00", periods=30, freq="h").strftime("%Y%m%d%H").astype(int),
        pd.date_range("2023-12-31 23:00", periods=30, freq="5min").strftime("%Y%m%d%H%M%S"),
        2021 + np.arange(30) / 4,
        2021 + np.arange(30) / 10,
        202_140 + np.arange(30),
        100_000 + 50 * np.arange(30),
    ],
)
def test_other_spellings_skip_only_the_step_that_is_left_out(times):
    rows, is_kept = pd.DataFrame({"x": np.sin(np.arange(30))}), np.arange(30) != 7
    found = MODEL.log_likelihood(rows[is_kept], times=np.asarray(times)[is_kept])
    assert_allclose(found, MODEL.log_likelihood(rows[["x"]].assign(x=rows["x"].where(is_kept))))


def test_the_past_may_be_in_another_time_zone():
    rows = pd.DataFrame({"t": pd.date_range("2024-01-01", periods=10, tz="Europe/Oslo"), "x": 1.0})
    in_utc = rows[5:].assign(t=rows["t"].dt.tz_convert("UTC"))
    found, expected = (MODEL.score(X, times="t", past=rows[:5]) for X in (in_utc, rows[5:]))
    assert found == expected


@pytest.mark.parametrize(
    "times",
    [
        1_700_000_000 + np.r_[0:300, 1000:1200],
        [round(year + month / 12, 3) for year in range(2000, 2010) for month in range(4)],
        np.r_[0:60, 100:160],
    ],
)
def test_real_outages_are_not_taken_for_new_years(times):
    assert np.isfinite(MODEL.score(pd.DataFrame({"x": np.zeros(len(times))}), times=times))
