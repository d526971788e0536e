"""What `latently query` prints."""

import math
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import latently as lt
from latently._core.errors import listing
from latently._core.text import printable, text_table
from latently.bayesnet.network import Network
from latently.bayesnet.queries import NetworkQueries


class Answer(NamedTuple):
    """A result for JSON, and as text."""

    figures: dict[str, Any]
    text: str


class Question:
    """Evidence and interventions on a network, gathered from the command line."""

    def __init__(self, network: Network, method: Mapping[str, Any]) -> None:
        self._network, self._model = network, NetworkQueries(network)
        self._method, self._vocabulary = method, network.vocabulary
        self._given: dict[Hashable, Any] = {}
        self._do: dict[Hashable, Any] = {}
        self.spellings = set(map(str, network.vocabulary.names))

    def observe(self, name: Any, label: Any) -> None:
        self._set(self._given, name, label)

    def intervene(self, name: str, label: str) -> None:
        self._set(self._do, name, label)

    def observe_by_number(self, variable: int, state: int) -> None:
        names, labels = self._vocabulary.names, self._vocabulary.labels
        if variable >= len(names) or state >= len(labels[variable]):
            raise ValueError(f"The network has no state {state} of variable {variable}.")
        self.observe(names[variable], labels[variable][state])

    def _set(self, settings: dict[Hashable, Any], name: Any, label: Any) -> None:
        variable = self._vocabulary.variable(name)
        name, labels = self._vocabulary.names[variable], self._vocabulary.labels[variable]
        if label not in labels:  # a shell has no booleans, so their spellings stand for them
            label = {"true": True, "false": False}.get(str(label).lower(), label)
        label = labels[self._vocabulary.state(variable, label)]
        if settings.setdefault(name, label) != label:
            raise ValueError(f"{name!r} is given two states: {listing([settings[name], label])}.")

    def marginals(self, targets: list[str]) -> Answer:
        """The posterior of each target; by default of every variable."""
        vocabulary = self._vocabulary
        names = [vocabulary.names[v] for v in vocabulary.variables(targets)] or vocabulary.names
        found: dict[str, list[Any]]
        errors: list[Any]
        if targets:
            each = [self._model.query([name], self._given, **self._options) for name in names]
            found = {"marginals": [joint.values for joint in each]}
            errors = [joint.standard_error for joint in each]
        else:
            every = self._model.marginals(self._given, **self._options)
            found = {"marginals": [every[name].values() for name in names]}
            errors = [by_label.values() for by_label in (every.standard_error or {}).values()]
        if self._is_sampled:
            found["standard_error"] = errors
        states = self._network.states()
        figures = {
            key: {n: dict(zip(states[n], p, strict=True)) for n, p in zip(names, some, strict=True)}
            for key, some in found.items()
        }
        rows = [["variable", "state", "probability", *["standard_error"] * self._is_sampled]]
        for name in names:
            for place, label in enumerate(states[name]):
                numbers = (f"{by_name[name][label]:.6g}" for by_name in figures.values())
                rows.append(["" if place else str(name), str(label), *numbers])
        return self._answer(figures, text_table(rows, left=2))

    def joint(self, targets: list[str]) -> Answer:
        """The targets' joint posterior."""
        joint = self._model.query(targets, self._given, **self._options)
        errors = {"standard_error": joint.standard_error} if self._is_sampled else {}
        figures = {"joint": {"states": joint.states, "values": joint.values, **errors}}
        return self._answer(figures, joint.to_text())

    def most_probable(self, targets: list[str]) -> Answer:
        """The jointly likeliest states of the targets; by default of all unobserved variables."""
        best = self._model.most_probable(self._given, targets or None, do=self._do or None)
        rows = [["variable", "likeliest state"], *([str(n), str(s)] for n, s in best.items())]
        return self._answer({"most_probable": best}, text_table(rows, left=2))

    def draw(self, ax: Any) -> None:
        model = lt.BayesianNetwork.from_params(**self._network.parameters())
        lt.plot(model, ax=ax, evidence=self._given, **self._options)

    @property
    def _options(self) -> dict[str, Any]:
        return {"do": self._do or None, **self._method}

    @property
    def _is_sampled(self) -> bool:
        return self._method["method"] != "exact"

    def _answer(self, figures: dict[str, Any], table: str) -> Answer:
        setting = {"method": self._method["method"], "given": self._given, "do": self._do}
        notes = [
            f"{title} {printable(', '.join(f'{name}={label}' for name, label in some.items()))}"
            for title, some in (("Given", self._given), ("Setting", self._do))
            if some
        ]
        if self._given and not self._is_sampled:
            log_p = self._model.log_probability(self._given, do=self._do or None)
            setting["log_probability"] = log_p
            shown = f"{math.exp(log_p):.6g}" if log_p > -700 else f"exp({log_p:.6g})"
            notes[0] += f", which has probability {shown}"
        return Answer(setting | figures, "\n".join([*notes, *[""] * bool(notes), table]))
