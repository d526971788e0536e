"""The controls of the steps ahead reach the sequence and the time that they name."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import latently as lt

RNG = np.random.default_rng(0)
DAYS = pd.date_range("2024-01-01", periods=40)
WHOLE = pd.DataFrame({"shop": np.repeat(["north", "east"], 40), "day": DAYS.append(DAYS)})
WHOLE["ads"] = RNG.normal(size=80)
WHOLE["sales"] = 3 * WHOLE["ads"] + RNG.normal(size=80)
SEEN = WHOLE.drop(index=[*range(35, 40), *range(70, 80)])  # the shops end on different days
AHEAD = WHOLE.loc[[35, 36, 37, 70, 71, 72], ["shop", "day", "ads"]]
BY = {"sequence_ids": "shop", "times": "day", "controls": "ads"}
PARTS = [AHEAD[:3], AHEAD[3:]]


@pytest.fixture(scope="module")
def model():
    return lt.StateSpaceModel(1, random_state=0).fit(SEEN, **BY)


def means(model, future, X=SEEN, **layout):
    return model.forecast(X, 3, future_controls=future, **layout).mean


@pytest.mark.parametrize(
    "future",
    [
        AHEAD[::-1],
        AHEAD.sort_values("shop").drop(columns="day"),
        AHEAD.sample(frac=1, random_state=0).set_index(["shop", "day"]),
        AHEAD[::-1].astype({"day": str}),
        pl.from_pandas(AHEAD[::-1]),
        pd.concat([WHOLE, WHOLE[:3].assign(shop="west")]),
        AHEAD.drop(columns="shop"),
        PARTS[::-1],
        [part[::-1].drop(columns="shop") for part in PARTS],
    ],
)
def test_rows_are_matched_by_id_and_time(model, future):
    expected = means(model, list(AHEAD["ads"].to_numpy().reshape(2, 3, 1)))
    assert_allclose(means(model, future), expected)
    ready = lt.StateSpaceModel.from_params(**model.parameters_, columns=["sales"])
    assert_allclose(means(ready, future, **BY), expected)


def test_an_index_of_dates_is_followed_where_the_rows_had_times():
    north, ahead = (
        rows.set_index("day").rename_axis(None)[["ads", "sales"]]
        for rows in (WHOLE[:35], WHOLE[35:40])
    )
    model = lt.StateSpaceModel(1, random_state=0).fit(north, times=north.index, controls="ads")
    expected = means(model, ahead[["ads"]].to_numpy()[:3], north)
    assert_allclose(means(model, ahead[::-1], north, times=north.index), expected)


@pytest.mark.parametrize(
    ("future", "cause"),
    [
        (AHEAD.drop(index=71), "step 2 ahead of sequence 'east', at 2024-02-01"),
        (AHEAD[:3], "step 1 ahead of sequence 'east'"),
        (
            AHEAD.assign(day=AHEAD["day"] + pd.Timedelta(days=30)),
            "step 1 ahead of sequence 'north'",
        ),
        (
            AHEAD.assign(day=AHEAD["day"] + pd.Timedelta(hours=5)),
            "step 1 ahead of sequence 'north'",
        ),
        (AHEAD.assign(ads=[1, 1, None, 1, 1, 1]), "step 3 ahead of sequence 'north'"),
        (WHOLE.drop(columns="day"), "more than a row for each of 3 steps"),
        (WHOLE.drop(columns="shop"), "Several sequences need their ids"),
        (AHEAD.assign(shop=[1, 1, 1, 2, 2, 2]), "future_controls such as 1"),
    ],
)
def test_a_table_that_does_not_cover_the_steps_is_refused(model, future, cause):
    with pytest.raises(ValueError, match=cause):
        means(model, future)
