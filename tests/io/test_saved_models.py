import dataclasses
import datetime
import enum
import functools
import pickle
import re
import uuid
import warnings
import zipfile
from collections.abc import Set
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import latently as lt
from latently.io.ltm import classes
from tests.io.saved_cases import CASES, FIXTURES, TABLE, drift, sensor


@pytest.fixture
def again(tmp_path):
    def again(model, **supplied):
        lt.save(model, tmp_path / "model.ltm")
        return lt.load(tmp_path / "model.ltm", **supplied)

    return again


@functools.cache
def _pickled(name):
    return pickle.dumps(CASES[name].fit())


def fitted(name):
    return pickle.loads(_pickled(name))


def public(model):
    named = {name: value for name, value in vars(model).items() if name[0] != "_"}
    if not hasattr(model, "get_params"):
        return named
    return model.get_params(deep=False) | {n: v for n, v in named.items() if n.endswith("_")}


def assert_same(left, right):
    """In type and in every bit."""
    assert type(left) is type(right)
    if isinstance(left, pd.DataFrame | pd.Series | pd.Index):
        assert left.equals(right)
    elif isinstance(left, np.ndarray):
        assert (left.dtype, left.shape) == (right.dtype, right.shape)
        assert_same(*(a.tolist() if a.dtype == object else a.tobytes() for a in (left, right)))
    elif isinstance(left, dict):
        assert left.keys() == right.keys()
        assert_same(list(left.values()), [right[key] for key in left])
    elif isinstance(left, list | tuple):
        for pair in zip(left, right, strict=True):
            assert_same(*pair)
    elif hasattr(left, "get_params") or dataclasses.is_dataclass(left):
        assert_same(public(left), public(right))
    else:
        assert repr(left) == repr(right) or (isinstance(left, Set) and left == right)


@pytest.mark.parametrize("name", CASES)
def test_a_loaded_model_is_the_same_in_every_bit(name, again):
    case, model = CASES[name], fitted(name)
    loaded = again(model, **case.supplied)
    assert_same(loaded, model)
    assert_same(case.answers(loaded), case.answers(model))
    if hasattr(model, "summary"):
        assert loaded.summary() == model.summary()
    if hasattr(model, "sample") and "controls" not in case.fit_args:
        assert_same(loaded.sample(5, random_state=1), model.sample(5, random_state=1))
    if hasattr(model, "impute") and "Multinomial" not in repr(model):  # which needs its totals
        data = case.data
        gappy = data.assign(**{n: data[n].mask(data.index == 3) for n in model._schema.names})
        assert_same(loaded.impute(gappy), model.impute(gappy))


@pytest.mark.parametrize("name", CASES)
def test_a_file_names_nothing_private_and_is_the_same_each_time(name, again, tmp_path):
    loaded, first = again(fitted(name), **CASES[name].supplied), tmp_path / "model.ltm"
    manifest = zipfile.ZipFile(first).read("model.json").decode()
    assert not re.search(r'"_|latently\.', manifest)
    lt.save(loaded, tmp_path / "second.ltm")
    assert first.read_bytes() == (tmp_path / "second.ltm").read_bytes()


def outline(value):
    """How a value is laid out, apart from its numbers and from lengths that they may decide."""
    if isinstance(value, dict):
        return {key: outline(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(outline, value))
    if isinstance(value, list):
        return list(map(outline, value[:1]))
    if hasattr(value, "get_params"):
        return type(value), outline({n: v for n, v in public(value).items() if n.endswith("_")})
    return np.ndim(value)


@pytest.mark.parametrize("name", CASES)
def test_a_file_of_version_1_gives_all_that_a_fit_does(name):
    """If an attribute is added, renamed or laid out anew, `load` must convert the older files."""
    old = lt.load(FIXTURES / f"{name}.ltm", **CASES[name].supplied)
    assert outline(old) == outline(fitted(name))


def _keeps_statistics(name):
    model = CASES[name].model()
    return hasattr(model, "partial_fit") and not hasattr(model, "shuffle")


@pytest.mark.parametrize("name", [name for name in CASES if _keeps_statistics(name)])
def test_the_statistics_of_version_1_mean_what_a_fit_means_by_them(name):
    case = CASES[name]
    both = [lt.load(FIXTURES / f"{name}.ltm"), fitted(name)]
    old, new = (case.answers(m.partial_fit(case.data[6:18], **case.fit_args)) for m in both)
    method = next(
        m for m in ("score_samples", "decision_function", "transform", "predict") if m in new
    )
    np.testing.assert_allclose(old[method], new[method], rtol=0.01, atol=0.01)


@pytest.mark.parametrize("name", [n for n in CASES if hasattr(CASES[n].model(), "warm_start")])
def test_a_warm_start_goes_on_from_a_loaded_model(name, again):
    case, model = CASES[name], fitted(name)
    both = [model, again(model, **case.supplied)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lt.ConvergenceWarning)
        for each in both:
            each.set_params(warm_start=True, max_iter=3).fit(case.data[2:], **case.fit_args)
    assert_same(*map(case.answers, both))


@pytest.mark.parametrize("name", [n for n in CASES if hasattr(CASES[n].model(), "partial_fit")])
def test_partial_fit_goes_on_from_a_loaded_model(name, again):
    case, model = CASES[name], CASES[name].model()
    takes_classes = {"classes": ["no", "yes"]} if case.fit_args.get("y") == "kind" else {}
    model.partial_fit(case.data[:30], **case.fit_args, **takes_classes)
    both = [model, again(model, **case.supplied)]
    assert_same(*(case.answers(m.partial_fit(case.data[30:], **case.fit_args)) for m in both))


@pytest.mark.parametrize("name", CASES)
def test_an_unfitted_model_keeps_its_settings(name, again):
    case = CASES[name]
    loaded = again(case.model(), **case.supplied)
    assert_same(loaded, case.model())
    with pytest.raises(NotFittedError):
        case.answers(loaded)


def test_every_public_estimator_has_a_case():
    everything = (getattr(lt, name) for name in lt.__all__)
    estimators = {k for k in everything if isinstance(k, type) and issubclass(k, BaseEstimator)}
    assert {type(case.model()) for case in CASES.values()} == estimators - {lt.Family}
    assert set(map(classes.class_named, classes.ESTIMATORS)) == estimators - {lt.Family}
    kernels = {f"kernels.{name}" for name in lt.kernels.__all__}
    assert kernels - {*classes.KERNELS} == {
        f"kernels.{n}" for n in ("Kernel", "Elementary", "Radial")
    }


READY = {
    "family": lambda: lt.Gaussian.from_params(means=[1], covariances=[[2]]),
    "kmeans": lambda: lt.KMeans.from_params(cluster_centers=[[0], [2]]),
    "mixture": lambda: lt.Mixture.from_params(
        weights=[0.4, 0.6], family=lt.Poisson(), rates=[1, 3]
    ),
    "hmm": lambda: lt.HiddenMarkovModel.from_params(
        startprob=[1, 0], transmat=[[0.5, 0.5], [0, 1]], means=[0, 2], covariances=[1, 1]
    ),
    "varying chain": lambda: lt.MarkovChain.from_params(transmat=np.full((3, 3, 3), 1 / 3)),
    "varying matrices": lambda: lt.StateSpaceModel.from_params(
        transition=1, observation=1, transition_cov=[1, 2, 3, 4], observation_cov=1
    ),
    "structural": lambda: lt.StructuralTimeSeries.from_params(
        variances={"observation": 1, "level": 2}
    ),
    "network": lambda: lt.BayesianNetwork.from_params(states={0: 3}, tables={0: [0.2, 0.3, 0.5]}),
}


@pytest.mark.parametrize("name", READY)
def test_a_model_from_parameters(name, again):
    model, X = READY[name](), np.array([[0.0], [2], [1], [1]])
    loaded = again(model)
    assert_same(loaded, model)
    assert loaded.score(X) == model.score(X)


@pytest.mark.parametrize(
    ("name", "attribute", "value"),
    [
        ("gaussian-mixture", "weights_", [0.1, 0.9]),
        ("hmm", "numeric__means_", [0, 1]),
        ("markov-chain", "transmat_", np.full((3, 3, 3), 1 / 3).tolist()),
        ("state-space", "observation_cov_", 3),
        ("structural", "variances_", {"observation": 1, "level": 2, "seasonal": 0}),
        ("nonlinear", "observation_cov_", 7),
    ],
)
def test_an_edit_is_saved(name, attribute, value, again):
    case, model = CASES[name], fitted(name)
    before = model.score(case.data)
    setattr(model, attribute, value)
    assert before != model.score(case.data) == again(model, **case.supplied).score(case.data)


def test_a_loaded_model_can_be_edited_in_place(again):
    loaded, data = again(fitted("gaussian-mixture")), CASES["gaussian-mixture"].data
    before = loaded.score(data)
    loaded.means_[0] += 1
    assert loaded.score(data) < before


def test_an_edit_that_spoils_the_model_is_not_saved(again):
    mixture, series = fitted("gaussian-mixture"), fitted("structural").set_params(seasonal=4)
    mixture.weights_[:] = 3
    with pytest.raises(ValueError, match="weights must be"):
        again(mixture)
    with pytest.raises(ValueError, match="changed since the fit"):
        again(series)


def test_settings_that_changed_after_the_fit_do_not_change_the_fit(again):
    model, data = fitted("gaussian").set_params(covariance_type="diag"), CASES["gaussian"].data
    assert again(model).score(data) == model.score(data)


def test_what_a_model_remembers_of_its_sequences(again):
    data = CASES["hmm"].data
    model = lt.HiddenMarkovModel(2, random_state=0).fit(data[["a"]], sequence_ids=data["who"])
    with pytest.raises(ValueError, match="fit was given sequence_ids"):
        again(model).score(data[["a"]])
    ahead = again(fitted("structural")).forecast(CASES["structural"].data[: 1 + 4], 1).to_frame()
    assert ahead["month"].tolist() == [pd.Timestamp("2020-06-30")]


class Colour(enum.Enum):
    RED, BLUE = range(2)


VALUES = [
    *(True, 1, 1.0, "1", "01", "", "é\ud800\n", 2**70, -0.0, np.nan, -np.inf, b"\xff", (1, "a")),
    *(np.int8(1), np.uint64(2**64 - 1), np.float32(0.1), np.float64(2), np.True_, np.str_("a")),
    *(np.datetime64("2024-01-31"), np.timedelta64(3, "ns"), Decimal("1.50"), Fraction(1, 3)),
    *(datetime.date(2024, 1, 31), datetime.datetime(2024, 1, 31, 5), datetime.time(5)),
    *(datetime.timedelta(1, 2, 3), pd.Timestamp("2024-01-31", tz="UTC"), pd.Timedelta("1h")),
    *(pd.Period("2024Q1"), pd.Interval(0, 2.5), uuid.UUID(int=5), {1, "a"}, frozenset([2])),
    *({1: 2, "1": {"class": 3, "array": 4}}, {"dict": []}, range(1, 9, 2), slice(1, None)),
    *(np.array(["a"]), np.array([(1, 2), None], object), np.empty((0, 2)), np.array(1.5)),
    *(pd.Index(["a", "b"]), pd.Series([0.5], ["a"]), pd.DataFrame(np.eye(2))),
    *(pd.MultiIndex.from_tuples([(1, "a")]), pd.NA, pd.NaT, 1 + 2j, np.complex64(1j)),
    *(pd.Timestamp("2024-07-31", tz="Europe/Berlin"), np.random.SeedSequence(5)),
    pd.Timestamp("2024-01-31", tz="Europe/Berlin").to_pydatetime(),
]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_a_value_keeps_its_type(value, again):
    assert_same(again(lt.KMeans(init=[value])).init, [value])


def test_labels_and_names_of_any_type_still_match(again):
    data = pd.DataFrame(
        {
            ("bin", 1): pd.cut(TABLE["a"], 3),
            7: TABLE["flag"].map({True: Colour.RED, False: Colour.BLUE}),
            "mixed": TABLE["stars"].map({1: 1, 2: "2", 3: 2.5}),
        }
    )
    model = lt.Categorical().fit(data)
    loaded = again(model, Colour=Colour)
    assert_same(loaded.categories_, model.categories_)
    assert_same(loaded.score_samples(data), model.score_samples(data))


def test_the_choice_of_set_output_is_kept(again):
    model = lt.PCA(1).set_output(transform="pandas").fit(TABLE[["a", "b"]])
    assert_same(again(model).transform(TABLE), model.transform(TABLE))


def test_labels_from_a_pandas_array_need_not_be_passed_back(again):
    names = pd.Series(["who", "who"], dtype="category").unique()
    assert again(lt.Mixture(ignore=names)).ignore.tolist() == ["who"]


def test_samples_come_in_the_frames_of_the_fit(again):
    model = lt.Gaussian().fit(pl.DataFrame({"a": [1.0, 2, 4]}))
    assert again(model).sample(2, 0).equals(model.sample(2, 0))


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_a_generator_goes_on_where_it_was(make, again):
    model = lt.GaussianMixture(2, random_state=make(0)).fit(TABLE[["a"]])
    loaded = again(model)
    assert_same(loaded.sample(3), model.sample(3))
    assert_same(loaded.fit(TABLE[["b"]]).means_, model.fit(TABLE[["b"]]).means_)


def test_functions_are_asked_for_by_their_settings(again):
    model = fitted("nonlinear")
    with pytest.raises(ValueError, match=r"g \(the function sensor\).*load\(path, f=..., g=...\)"):
        again(model, f=drift)
    with pytest.raises(ValueError, match="no use for h"):
        again(model, f=drift, g=sensor, h=sensor)
    with pytest.raises(ValueError, match=r"ltm: g must be a function"):
        again(model, f=drift, g=3)


@dataclasses.dataclass(frozen=True)
class Rates:
    rates: np.ndarray


class Gaussian(lt.Family):
    """A user's shifted exponential, whose name is also one of ours."""

    def __init__(self, margin=1.0):
        self.margin = margin

    def prepare(self, table):
        prepared = super().prepare(table)
        prepared.origin = table.read().min(initial=0) - self.margin
        return prepared

    def log_density(self, params, X):
        return np.log(params.rates) - params.rates * (X - self.origin)

    def statistics(self, X, weights, params):
        return np.array([weights.sum(axis=0), (X[:, 0] - self.origin) @ weights])

    def estimate(self, statistics, current, fixed):
        return Rates(statistics[0] / statistics[1])


def test_a_family_of_the_users_is_asked_for_by_its_class(again):
    family = lt.Independent({"own": (Gaussian(2.0), ["a"]), "ours": (lt.Gaussian(), ["b"])})
    model = lt.Mixture(2, family, random_state=0, tol=1e-3).fit(TABLE)
    with pytest.raises(ValueError, match=r"Gaussian \(a class\) and Rates \(a class\)"):
        again(model)
    with pytest.raises(ValueError, match="must be the class itself"):
        again(model, Gaussian=Gaussian(), Rates=Rates)
    for _ in range(2):
        loaded = again(model, Gaussian=Gaussian, Rates=Rates)
        assert_same(loaded.score_samples(TABLE), model.score_samples(TABLE))
        model = loaded


class Cauchy(lt.kernels.Radial):
    def profile(self, squares):
        return 1 / (1 + squares), 2 / (1 + squares) ** 2


def test_a_kernel_of_the_users_is_asked_for_by_its_class(again):
    model = lt.GaussianProcessRegressor(Cauchy() + 1.0).fit(TABLE[["a"]], TABLE["y"])
    with pytest.raises(ValueError, match="Cauchy"):
        again(model)
    assert_same(again(model, Cauchy=Cauchy).predict(TABLE, True), model.predict(TABLE, True))


def test_only_our_models_are_saved(again, tmp_path):
    for other in (make_pipeline(lt.KMeans()), {"a": 1}):
        with pytest.raises(TypeError, match="holds a model of latently's"):
            again(other)
    with pytest.raises(TypeError, match=r"Save it as \.ltm"):
        lt.save(lt.KMeans(), tmp_path / "model.bif")
    with pytest.raises(ValueError, match=r"must end in \.ltm"):
        lt.save(lt.KMeans(), tmp_path / "model.ltm.gz")
    assert not list(tmp_path.iterdir())
