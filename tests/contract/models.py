"""Every model that the contract suite covers. A new model joins with one line in `MODELS`."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp
from sklearn.base import clone

import latently as lt
from tests.bayesnet import case as network
from tests.contract.families import COLUMN_SCALE, FAMILIES, SCALE, SHIFT
from tests.decomposition.oracles import log_likelihood as factor_log_likelihood
from tests.markov.oracles import forward_backward
from tests.statespace import case as state_space


@dataclass(frozen=True)
class ModelCase:
    model: object
    data: Callable  # (n_rows, missing, seed) -> rows
    invariances: tuple[str, ...] = ()
    log_likelihood: Callable | None = None  # an oracle: (parameters by name, rows) -> total
    independent_rows: bool = True
    tied: tuple[str, ...] = ()  # parameters that the fit moves only together

    def has(self, setting):
        return setting in self.model.get_params()

    def make(self, **settings):
        """The model, with those of the settings that it has."""
        settings = {"random_state": 0} | settings
        return clone(self.model).set_params(**{k: v for k, v in settings.items() if self.has(k)})

    def fit(self, X, sample_weight=None, **settings):
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        with warnings.catch_warnings():
            if "max_iter" in settings:
                warnings.simplefilter("ignore", lt.ConvergenceWarning)
            return self.make(**settings).fit(X, **weights)

    def plain_steps(self, X, count=4):
        """Settings for a few plain steps from one start, under which equalities are exact."""
        start = parameters(self.fit(X[:100], max_iter=1, n_init=1))
        init = start.get("cluster_centers", start)
        return {"init": init, "max_iter": count, "tol": 0, "accelerate": False}


def parameters(model):
    if isinstance(model, lt.KMeans):
        return {"cluster_centers": model.cluster_centers_}
    return model.parameters_


def flat(value):
    """The numbers in any nest of dicts and lists. A network's names and labels are not numbers."""
    if isinstance(value, dict):
        value = [part for name, part in value.items() if name not in ("states", "parents")]
    return np.concatenate([[], *map(flat, value)]) if isinstance(value, list) else np.ravel(value)


def mixing(model, case):
    def log_likelihood(p, X):
        weights = p.get("weights", [1.0])
        by_row = ([case.log_density(p, k, row) for k in range(len(weights))] for row in X)
        return sum(logsumexp(parts, b=weights) for parts in by_row)

    return ModelCase(model, case.data, case.invariances, log_likelihood)


def hidden(case):
    def log_likelihood(p, X):
        emissions = [[case.log_density(p, k, row) for k in range(2)] for row in X]
        return forward_backward(p["startprob"], p["transmat"], np.array(emissions))[0].sum()

    model = lt.HiddenMarkovModel(2, case.family)
    return ModelCase(model, case.data, case.invariances, log_likelihood, independent_rows=False)


def labels(n_rows, missing, seed):
    return FAMILIES["categorical"].data(n_rows, missing, seed)[:, :1]


def chain_log_likelihood(p, X):
    emissions = np.where(np.isnan(X) | (np.arange(3) == X), 0.0, -np.inf)
    return forward_backward(p["startprob"], p["transmat"], emissions)[0].sum()


_GAUSSIAN = FAMILIES["gaussian-full"]
MODELS = {
    **{name: mixing(case.family, case) for name, case in FAMILIES.items()},
    **{f"mixture-{n}": mixing(lt.Mixture(2, case.family), case) for n, case in FAMILIES.items()},
    "gaussian-mixture": mixing(lt.GaussianMixture(2), _GAUSSIAN),
    "hmm": hidden(FAMILIES["gaussian-full"]),
    "hmm-independent": hidden(FAMILIES["independent"]),
    "hmm-mixture-of": hidden(FAMILIES["mixture-of"]),
    "hmm-categorical": hidden(FAMILIES["categorical"]),
    "markov-chain": ModelCase(lt.MarkovChain(), labels, (), chain_log_likelihood, False),
    "network": ModelCase(lt.BayesianNetwork(prior=None), network.data, (), network.log_likelihood),
    "state-space": ModelCase(
        lt.StateSpaceModel(2),
        state_space.data,
        (SHIFT, SCALE, COLUMN_SCALE),
        state_space.log_likelihood,
        independent_rows=False,
        tied=("transition_cov", "initial_cov"),
    ),
    "ppca": ModelCase(
        lt.ProbabilisticPCA(1), _GAUSSIAN.data, (SHIFT, SCALE), factor_log_likelihood
    ),
    "factor-analysis": ModelCase(
        lt.FactorAnalysis(1), _GAUSSIAN.data, (SHIFT, SCALE, COLUMN_SCALE), factor_log_likelihood
    ),
    "kmeans": ModelCase(lt.KMeans(3), _GAUSSIAN.data, (SHIFT, SCALE)),
}
