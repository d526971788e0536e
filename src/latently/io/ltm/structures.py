"""What some models know beyond their attributes, in public terms, and their insides built anew.

A model that keeps all its fit in public attributes needs nothing here. The subjects are imported
late, so that loading one model does not import all the others.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from latently._core.checks import one_of
from latently._core.clock import Clock
from latently._core.table import Table
from latently._core.timing import Timing
from latently.io.ltm.archive import Refusal
from latently.io.ltm.classes import is_ours, lineage

Facts = Mapping[str, Any]


class Structure:
    """One aspect of a fitted model."""

    def parameters(self, model: Any) -> Facts:
        """The checked values of attributes that a caller may have edited."""
        return {}

    def describe(self, model: Any) -> Facts:
        """This aspect's entries in the file's `structure`."""
        return {}

    def restore(self, model: Any, facts: Facts) -> None:
        """Complete a model that has its settings, columns and attributes."""
        raise NotImplementedError


class _Sequences(Structure):
    def describe(self, model: Any) -> Facts:
        timing, clock = model._timing, model._timing.clock
        step = clock and {"unit": clock.unit, "length": float(clock.step), "day": int(clock.day)}
        return {
            "sequence_ids": timing.id_column,
            "times": timing.time_column,
            "step": step,
            "several_sequences": bool(timing.had_ids),
            "arranged_by_time": bool(timing.had_times),
        }

    def restore(self, model: Any, facts: Facts) -> None:
        step, units = facts["step"], ("number", "instant", "wall clock", "month")
        unit: Any = step and one_of("unit", step["unit"], units)
        model._timing = Timing(
            facts["sequence_ids"],
            facts["times"],
            step and Clock(unit, step["length"], step["day"]),
            facts["several_sequences"],
            facts["arranged_by_time"],
        )


class _Controls(Structure):
    def describe(self, model: Any) -> Facts:
        return {"controls": list(model._control_columns)}

    def restore(self, model: Any, facts: Facts) -> None:
        model._control_columns = tuple(facts["controls"])


class _Components(Structure):
    """K components of a family, mixed by weights."""

    def parameters(self, model: Any) -> Facts:
        mixing, mixed = model._current()
        return {name: v for name, v in mixing.export(mixed).items() if f"{name}_" in vars(model)}

    def describe(self, model: Any) -> Facts:
        mixing, mixed = model._current()
        return {
            "family": mixing.family,
            "parameters": list(self.parameters(model)),
            "shares": mixed.weights,
            "prepared": [_prepared(*leaf) for leaf in _leaves(mixing.family, mixed.components)],
        }

    def restore(self, model: Any, facts: Facts) -> None:
        family = facts["family"].prepare(Table.empty(model._schema))
        for (leaf, _), prepared in zip(_leaves(family, None), facts["prepared"], strict=True):
            if "median_total" in prepared:
                leaf._usual_total = prepared["median_total"]
            if not is_ours(type(leaf)):
                vars(leaf).update(prepared["own"])
        mixing = self._mixing(family, len(facts["shares"]))
        values = {name: vars(model)[f"{name}_"] for name in facts["parameters"]}
        mixing.checked(values, "The file")
        # The checked copies may be laid out otherwise in memory, and then round otherwise.
        mixed = mixing.assemble(dict.fromkeys(mixing.own_domains, facts["shares"]) | values)
        model._mixing, model._mixed = mixing, replace(mixed, weights=facts["shares"])
        vars(model).update({f"{n}_": v for n, v in model._public_values(mixing, mixed).items()})

    def _mixing(self, family: Any, count: int) -> Any:
        from latently.distributions.mixing import Mixing

        return Mixing(family, count)


class _HiddenStates(_Components):
    def _mixing(self, family: Any, count: int) -> Any:
        from latently.markov.hidden_chain import Chaining

        return Chaining(family, count)


def _leaves(family: Any, params: Any) -> Iterator[tuple[Any, Any]]:
    """The innermost parts of a prepared family, with their parameters if there are any."""
    if "Independent" in lineage(type(family)):
        for part in family.parts:
            yield from _leaves(part.family, params and params[part.name])
    elif "MixtureOf" in lineage(type(family)):
        yield from _leaves(family.family, params and params.components)
    else:
        yield family, params


def _prepared(family: Any, params: Any) -> dict[str, Any]:
    """What `prepare` took from the rows, as far as anything but a fit depends on it."""
    facts = {"median_total": family._usual_total} if hasattr(family, "_usual_total") else {}
    if is_ours(type(family)):
        return facts
    known = {"n_columns", *family.get_params(deep=False)}
    own = {n: v for n, v in vars(family).items() if n not in known and not is_ours(type(v))}
    if family.parameter_type is None and not family.parameter_names():
        own["parameter_type"] = type(params)
    return facts | {"own": own}


class _ClassRows(Structure):
    """The row counts on which shrinkage rests. In a file without them, the weights stand in."""

    def describe(self, model: Any) -> Facts:
        is_known = model.moments_ is not None and "_n_rows" in vars(model)
        return {"class_rows": model._n_rows} if is_known else {}

    def restore(self, model: Any, facts: Facts) -> None:
        if "class_rows" in facts:
            model._n_rows = np.array(facts["class_rows"], np.float64).reshape(len(model.classes_))


class _Chain(Structure):
    def parameters(self, model: Any) -> Facts:
        model._tables()
        return model.parameters_

    def describe(self, model: Any) -> Facts:
        return {"order": model._layout.order, "n_matrices": model._layout.n_matrices}

    def restore(self, model: Any, facts: Facts) -> None:
        from latently.markov.layout import Layout

        model._layout = Layout.of(model._schema, facts["order"], facts["n_matrices"])
        model._tables()


class _Matrices(Structure):
    def parameters(self, model: Any) -> Facts:
        return model._current().values

    def describe(self, model: Any) -> Facts:
        return {"start_was_guessed": model._guessed_start}

    def restore(self, model: Any, facts: Facts) -> None:
        from latently.statespace import given
        from latently.statespace.parameters import Parameters

        fitted = {name: v for name, v in vars(model).items() if name.endswith("_")}
        values = {name: fitted.pop(f"{name}_") for name in given.NAMES}
        given.complete(values, None, len(model._schema.names), "The file")
        params = Parameters(**given.named_values(values, given.NAMES, "The file"))
        model._install(model._schema, params, fitted)
        model._guessed_start = facts["start_was_guessed"]


class _Seasons(Structure):
    def parameters(self, model: Any) -> Facts:
        fitted = model._structure
        settled = self._structure(model, fitted.n_waves)
        if settled.names != fitted.names or not np.array_equal(settled[0], fitted[0]):
            raise ValueError(
                "trend, seasonal or harmonics has changed since the fit. Fit again before saving."
            )
        model._current()
        return {}

    def describe(self, model: Any) -> Facts:
        return {"waves": list(model._structure.n_waves)}

    def restore(self, model: Any, facts: Facts) -> None:
        model._structure = self._structure(model, facts.get("waves", ()))
        model._n_states = model._current().n_states

    def _structure(self, model: Any, n_waves: Any) -> Any:
        from latently.statespace.structure import Structure

        return Structure.of(model.trend, model.seasonal, model.harmonics, n_waves)


class _Noises(Structure):
    def parameters(self, model: Any) -> Facts:
        return model._current()._asdict()

    def restore(self, model: Any, facts: Facts) -> None:
        noises = model._current()
        try:
            model._functions(noises)
        except ValueError as error:  # the caller's fault, and not the file's
            raise Refusal(str(error)) from None
        model._n_states = len(noises.initial_mean)


class _Tables(Structure):
    def parameters(self, model: Any) -> Facts:
        return model.parameters_

    def restore(self, model: Any, facts: Facts) -> None:
        from latently.bayesnet.network import Network

        fitted = {name: value for name, value in vars(model).items() if name.endswith("_")}
        states, parents, tables = (fitted.pop(f"{n}_") for n in ("states", "parents", "tables"))
        if not all(isinstance(labels, list) for labels in states.values()):
            raise ValueError("states must be lists of labels")
        network = Network.from_params(states, parents, tables)
        cells = np.concatenate([np.ravel(tables[name]) for name in states], dtype=np.float64)
        model._install(model._schema, replace(network, cells=cells), fitted)  # not renormalised


_STRUCTURES: dict[str, tuple[Structure, ...]] = {
    "Family": (_Components(),),
    "Mixture": (_Components(),),
    "GenerativeClassifier": (_Components(),),
    "LinearDiscriminantAnalysis": (_ClassRows(),),
    "QuadraticDiscriminantAnalysis": (_ClassRows(),),
    "HiddenMarkovModel": (_HiddenStates(), _Sequences()),
    "MarkovChain": (_Chain(), _Sequences()),
    "StateSpaceModel": (_Matrices(), _Sequences(), _Controls()),
    "StructuralTimeSeries": (_Seasons(), _Sequences()),
    "NonlinearStateSpaceModel": (_Noises(), _Sequences(), _Controls()),
    "BayesianNetwork": (_Tables(),),
}


def structures_of(kind: type) -> tuple[Structure, ...]:
    """The aspects of a class, which are those of its nearest base that has any."""
    return next((_STRUCTURES[name] for name in lineage(kind) if name in _STRUCTURES), ())
