"""Results for each row come back lazily."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import latently as lt
from tests.partitioned.cases import as_chunks, as_dask, clusters, gathered, mixed_frame, visits

either = pytest.mark.parametrize("spread", [as_chunks, as_dask])


@either
@pytest.mark.parametrize("method", ["predict", "predict_proba", "score_samples"])
def test_rows_keep_their_order(spread, method):
    frame = mixed_frame(600)
    ask = getattr(lt.Mixture(2, random_state=0).fit(frame), method)
    np.testing.assert_allclose(gathered(ask(spread(frame))), ask(frame), atol=1e-12)


@either
def test_imputation_gives_frames(spread):
    frame = mixed_frame(600)
    model = lt.Mixture(2, random_state=0).fit(frame)
    lazy = model.impute(spread(frame), return_std=True)
    for ours, expected in zip(lazy, model.impute(frame, return_std=True), strict=True):
        pd.testing.assert_frame_equal(gathered(ours), expected, check_dtype=False)


def test_only_the_first_partition_is_read_until_the_result_is_asked_for():
    X, read = clusters(600), []
    model = lt.GaussianMixture(3, random_state=0).fit(X)

    def note(block, block_id=None):
        read.append(block_id[0])
        return block

    result = model.predict_proba(da.from_array(X, (100, 3)).map_blocks(note, meta=X[:0]))
    assert (read, result.shape) == ([0], (600, 3))
    expected = model.predict_proba(X)
    model.set_params(n_components=2).fit(X)
    np.testing.assert_allclose(result.compute(), expected, atol=1e-12)


@either
def test_a_path_is_decoded_over_whole_sequences(spread):
    frame = visits()[["who", "x"]]
    model = lt.HiddenMarkovModel(2, random_state=0).fit(frame, sequence_ids="who")
    np.testing.assert_array_equal(gathered(model.predict(spread(frame))), model.predict(frame))


@either
def test_what_needs_all_the_rows_says_so(spread):
    frame = visits()[["who", "walk"]]
    model = lt.StructuralTimeSeries().fit(frame, sequence_ids="who")
    for method in (model.forecast, model.filter):
        with pytest.raises(TypeError, match="needs its data in memory"):
            method(spread(frame))
