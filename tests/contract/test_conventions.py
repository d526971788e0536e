"""Names, arguments and errors agree across the estimators."""

import inspect
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import latently as lt
from tests.contract.test_every_estimator import answers, fitted
from tests.io.saved_cases import CASES

pytestmark = pytest.mark.filterwarnings("ignore::latently.ConvergenceWarning")
ONE_OF_EACH = {type(case.model()): name for name, case in reversed(CASES.items())}
SAMPLING = {"n_draws", "n_chains", "n_warmup", "thin", "random_state"}

# By method, the arguments that may be given by position, in the only order that they come in.
BY_POSITION = {
    "fit": "X y sample_weight",
    "score": "X y sample_weight",
    "score_samples": "X y",
    "log_likelihood": "X y sample_weight",
    "aic": "X y sample_weight",
    "bic": "X y sample_weight",
    "impute": "X return_std",
    "sample": "n_samples random_state",
    "sample_states": "X n_draws random_state",
    "sample_posterior": "X y sample_weight",
    "forecast": "X steps",
    "filter": "X",
    "transform": "X",
    "tracker": "past",
}
USUAL_DEFAULTS = {
    **dict.fromkeys(("categorical", "numeric", "ignore", "n_jobs")),
    "handle_unknown": "error",
    "verbose": False,
    "warm_start": False,
    "accelerate": True,
    "n_init": "auto",
    "fixed": (),
    "fit_intercept": True,
}
BAD_SETTINGS = {
    "max_iter": (0, 2.5),
    "tol": (-1, "small"),
    "n_init": (0, "many"),
    "n_components": (0, 2.5),
    "ignore": (["nowhere"],),
    "handle_unknown": ("skip",),
    "warm_start": ("no",),
    "fit_intercept": ("no",),
}


def each(applies=lambda model: True):
    names = [name for name in ONE_OF_EACH.values() if applies(CASES[name].model())]
    return pytest.mark.parametrize("name", names)


def having(setting):
    return each(lambda model: setting in model.get_params())


def arguments(method):
    return inspect.signature(method).parameters


def refit(name, data=None, **settings):
    case = CASES[name]
    model = clone(fitted(name)).set_params(**settings)
    return model.fit(case.data if data is None else data, **case.fit_args)


@each()
def test_a_shared_name_has_one_signature_and_one_default(name):
    model = CASES[name].model()
    for method in (method for method in BY_POSITION if hasattr(model, method)):
        own, usual = arguments(getattr(model, method)), BY_POSITION[method].split()
        by_position = [n for n, p in own.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
        assert by_position == [n for n in usual if n in own], method
    if hasattr(model, "sample_posterior"):
        assert arguments(model.sample_posterior).keys() >= SAMPLING
    settings = arguments(type(model))
    for setting in settings.keys() & USUAL_DEFAULTS:
        assert settings[setting].default == USUAL_DEFAULTS[setting], setting
        assert settings[setting].kind is inspect.Parameter.KEYWORD_ONLY, setting


@each(lambda model: hasattr(model, "impute"))
def test_a_generative_model_has_every_method_of_one(name):
    model = fitted(name)
    promised = ["log_likelihood", "score_samples", "score", "sample"]
    if not isinstance(model, lt.DirichletProcessMixture):
        promised += ["aic", "bic", "n_parameters_", "parameters_", "from_params"]
    assert [method for method in promised if not hasattr(model, method)] == []


@each()
def test_every_question_needs_a_fit(name):
    model, data = clone(fitted(name)), CASES[name].data
    questions = {"sample": (), "summary": (), "tracker": ()} | dict.fromkeys(
        ("log_likelihood", "aic", "impute", "forecast", "filter", "transform"), (data,)
    )
    for method in (method for method in questions if hasattr(model, method)):
        with pytest.raises(NotFittedError):
            getattr(model, method)(*questions[method])
    with pytest.raises(NotFittedError):
        lt.plot(model, data)


@each(lambda model: BAD_SETTINGS.keys() & model.get_params())
def test_a_bad_setting_is_named_even_if_this_fit_would_not_use_it(name):
    for setting in BAD_SETTINGS.keys() & fitted(name).get_params():
        for value in BAD_SETTINGS[setting]:
            with pytest.raises(ValueError, match=f"^{setting} (must|names)"):
                refit(name, **{setting: value})


@each(lambda model: hasattr(model, "sample"))
def test_a_bad_count_or_seed_is_named(name):
    model = fitted(name)
    controls = {"controls": np.ones((2, 1))} if "controls" in CASES[name].fit_args else {}
    with pytest.raises(ValueError, match=r"^n_samples must be a whole number of at least 1; got 0"):
        model.sample(0)
    with pytest.raises(ValueError, match=r"^random_state must"):
        model.sample(2, "lucky", **controls)


@having("fixed")
def test_an_unknown_parameter_is_named(name):
    with pytest.raises(ValueError, match=r"^init names the unknown parameter 'colour'"):
        refit(name, init={"colour": 1.0}, fixed=())


@each(lambda model: "sample_weight" in arguments(model.fit))
def test_bad_weights_are_named(name):
    case, ones = CASES[name], np.ones(len(CASES[name].data))
    for weights in (-ones, 0 * ones, ones[1:], np.nan * ones):
        with pytest.raises(ValueError, match=r"^sample_weight "):
            clone(fitted(name)).fit(case.data, sample_weight=weights, **case.fit_args)


@each(lambda model: not isinstance(model, lt.Categorical | lt.MarkovChain))  # which take any text
def test_an_error_advises_only_what_would_help(name):
    case, model = CASES[name], fitted(name)
    column = next(n for n, kind in model.column_types_.items() if kind != "ignored")
    words = case.data.assign(**{column: [f"{row / 7:.2f}" for row in range(len(case.data))]})
    words.iloc[0, words.columns.get_loc(column)] = "many"
    with pytest.raises(lt.ColumnError) as in_fit:
        refit(name, words)
    assert {*in_fit.value.settings} <= {*model.get_params()}
    with pytest.raises(lt.ColumnError) as in_use:
        answers(model, words)
    assert not in_use.value.settings


@each(lambda model: "ignore" in model.get_params() and not isinstance(model, lt.MarkovChain))
def test_an_id_is_not_modelled(name):
    data = CASES[name].data
    with pytest.raises(lt.ColumnError, match="'id'"):
        refit(name, data.assign(id=3 * np.arange(len(data))))


@pytest.mark.parametrize("name", [n for n in ONE_OF_EACH.values() if "y" in CASES[n].fit_args])
def test_a_target_that_is_left_among_the_columns_is_no_feature(name):
    data, target = CASES[name].data, CASES[name].fit_args["y"]
    model = clone(fitted(name)).fit(data, data[target])
    assert model.column_types_ == fitted(name).column_types_


@each()
def test_values_under_the_same_index_in_another_order_are_not_paired_by_position(name):
    case, model = CASES[name], clone(fitted(name))
    places = pd.Series(np.arange(len(case.data)), case.data.index)
    by_row = {"sample_weight": 1.0 + places % 2, "labels": places % 2, "times": places}
    by_row |= {"y": case.data[case.fit_args["y"]]} if "y" in case.fit_args else {}
    for argument in by_row.keys() & arguments(model.fit):
        rows = case.data.drop(columns=case.fit_args["y"]) if argument == "y" else case.data
        with pytest.raises(ValueError, match=f"^{argument} has the index of X in another order"):
            model.fit(rows, **case.fit_args | {argument: by_row[argument][::-1]})


@having("max_iter")
def test_a_fit_that_is_cut_short_says_so_at_the_callers_line(name):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        model = refit(name, max_iter=1)
    messages = [str(w.message) for w in seen if w.category is lt.ConvergenceWarning]
    assert any(re.search("had not converged after max_iter=1 ", m) for m in messages) == (
        not model.converged_
    )
    assert {w.filename for w in seen} <= {__file__}


@each()
def test_a_figure_names_an_option_that_it_lacks(name):
    with pytest.raises(TypeError, match="has no option 'colour'"):
        lt.plot(fitted(name), CASES[name].data, colour="red")
