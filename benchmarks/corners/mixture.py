"""Families and mixtures beside scikit-learn, SciPy and pomegranate."""

from functools import partial

import numpy as np
import pandas as pd
import scipy.stats
import sklearn.covariance
import sklearn.mixture
import torch
from pomegranate import distributions as their
from pomegranate.gmm import GeneralMixtureModel

import latently as lt
from benchmarks.corners.corner import AS_GIVEN, FRAMES, Corner, calling, fitting
from benchmarks.data import blobs, size, with_gaps
from benchmarks.harness import at_least, close
from benchmarks.mixture import settings

HEAD = 2000  # rows on which a model is fitted, where the fit is not timed


def drawing(fitted, n_samples, answer=lambda drawn: drawn):
    def setup(X):
        model = fitted(X)
        return lambda: answer(model.sample(n_samples))

    return setup


def final_score(model):
    return model.lower_bound_


def default_fit(X, count, form, note="", **as_ours):
    """Beside the peer's defaults or, given settings, beside the peer with those."""
    ours = partial(lt.GaussianMixture, count, form, random_state=0)
    peer = partial(
        sklearn.mixture.GaussianMixture, count, covariance_type=form, random_state=0, **as_ours
    )
    return Corner(
        "GaussianMixture",
        "fit, peer set to climb nearly as high" if as_ours else "fit",
        f"{size(X)}, K={count}, {form}{note}",
        X,
        fitting(ours, answer=final_score),
        {"scikit-learn": fitting(peer, answer=final_score)},
        at_least(1e-3),
    )


def gaussian_mixture(X, count, form, steps):
    given = settings(X, count, form) | {"max_iter": steps}
    ours = partial(lt.GaussianMixture, accelerate=False, **given)
    peer = partial(sklearn.mixture.GaussianMixture, init_params="random_from_data", **given)

    def corner(method, setup, check, **options):
        shape, peers = f"{size(X)}, K={count}, {form}", {"scikit-learn": setup(peer)}
        return Corner("GaussianMixture", method, shape, X, setup(ours), peers, check, **options)

    def fitted(make):
        return lambda X: make().fit(X[:HEAD])

    yield corner(f"fit, {steps} steps", partial(fitting, answer=lambda m: m.means_), close(0, 1e-6))
    for method in ("predict", "predict_proba", "score_samples", "score", "bic"):
        yield corner(method, lambda make, m=method: calling(fitted(make), m), close(1e-6, 1e-7))
    yield corner(
        "sample",
        lambda make: drawing(fitted(make), len(X), lambda drawn: drawn[0].shape),
        close(0),
        interfaces=AS_GIVEN,
    )


def other_mixture(X, count, family, peer_of, steps):
    """From one start. pomegranate takes tensors, and is given the array alone."""
    start = lt.Mixture(count, family, n_init=1, max_iter=1, random_state=0).fit(X[:HEAD])
    ours = partial(
        lt.Mixture, count, family, init=start.parameters_, max_iter=steps, tol=0, accelerate=False
    )

    def peer(**options):
        parts = [peer_of(start, k) for k in range(count)]
        return GeneralMixtureModel(parts, torch.tensor(start.weights_), tol=-np.inf, **options)

    def their_fit(X):
        rows = torch.tensor(X)
        return lambda: peer(max_iter=steps).fit(rows).priors.numpy()

    def theirs(method):
        return lambda X: partial(getattr(peer(), method), torch.tensor(X))

    def at_start(X):
        return lt.Mixture(count, family, n_init=1, max_iter=1, random_state=0).fit(X[:HEAD])

    shape = f"{size(X)}, K={count}, {type(family).__name__}"
    for method, own, other in [
        (f"fit, {steps} steps", fitting(ours, answer=lambda model: model.weights_), their_fit),
        ("predict_proba", calling(at_start, "predict_proba"), theirs("predict_proba")),
        ("score_samples", calling(at_start, "score_samples"), theirs("log_probability")),
    ]:
        peers = {"pomegranate": other}
        yield Corner(
            "Mixture", method, shape, X, own, peers, close(1e-3, 1e-4), peers_take_frames=False
        )


def other_mixtures(n_rows, n_columns, count, steps):
    X = blobs(n_rows, n_columns, count, spread=1.0)
    counts = np.random.default_rng(0).poisson(np.exp(X / 2 + 1))
    labels = np.digitize(X, [-1, 0, 1])
    for rows, family, peer_of in [
        (counts, lt.Poisson(), lambda m, k: their.Poisson(torch.tensor(m.rates_[k]))),
        (1 * (X > 0), lt.Bernoulli(), lambda m, k: their.Bernoulli(torch.tensor(m.probs_[k]))),
        (
            np.exp(X),
            lt.Exponential(),
            lambda m, k: their.Exponential(torch.tensor(1 / m.rates_[k])),
        ),
        (
            labels,
            lt.Categorical(),
            lambda m, k: their.Categorical(torch.tensor(np.array(m.probs_)[:, k])),
        ),
    ]:
        yield from other_mixture(rows, count, family, peer_of, steps)


def mixed_table(n_rows, count, **options):
    """Numbers with gaps, and text. No peer takes these."""
    X = blobs(n_rows, 6, count)
    frame = pd.DataFrame(with_gaps(X[:, :4], 0.1), columns=list("abcd"))
    frame["kind"] = pd.Categorical.from_codes(np.digitize(X[:, 4], [-1, 1]), ["low", "mid", "top"])
    frame["flag"] = X[:, 5] > 0
    make = partial(lt.Mixture, count, random_state=0, **options)

    def fitted(X):
        return make().fit(X[:HEAD])

    def corner(method, setup):
        shape = f"{size(frame)}, K={count}, mixed with gaps"
        return Corner("Mixture", method, shape, frame, setup, interfaces=FRAMES)

    yield corner("fit", fitting(make))
    for method in ("partial_fit", "predict", "score_samples", "impute"):
        yield corner(method, calling(fitted, method))
    yield corner("sample", drawing(fitted, n_rows))
    yield corner("summary", lambda X: fitted(X).summary)


def families(X):
    def corner(family, method, rows, ours, **peers):
        name, check = type(family).__name__, close(1e-6, 1e-9)
        return Corner(name, method, size(rows), rows, ours, peers, check, peers_take_frames=False)

    def fitted(X):
        return lt.Gaussian().fit(X[:HEAD])

    def scipy_scores(X):
        frozen = scipy.stats.multivariate_normal(X[:HEAD].mean(axis=0), np.cov(X[:HEAD].T, ddof=0))
        return partial(frozen.logpdf, X)

    def scipy_shapes(X):
        return lambda: [scipy.stats.gamma.fit(column, floc=0)[0] for column in X.T]

    normal, positive = lt.Gaussian(), np.exp(X / 3)
    covariance = fitting(lt.Gaussian, answer=lambda model: model.covariances_[0])
    theirs = fitting(sklearn.covariance.EmpiricalCovariance, answer=lambda model: model.covariance_)
    yield corner(normal, "fit", X, covariance, **{"scikit-learn": theirs})
    yield corner(normal, "score_samples", X, calling(fitted, "score_samples"), SciPy=scipy_scores)
    yield corner(normal, "impute", with_gaps(X, 0.1), calling(fitted, "impute"))
    for method in ("posterior", "posterior_predictive", "log_marginal_likelihood"):
        yield corner(normal, method, X, calling(lambda X: normal, method))
    shapes = fitting(lt.Gamma, answer=lambda model: model.shapes_[0])
    yield corner(lt.Gamma(), "fit", positive, shapes, SciPy=scipy_shapes)
    yield corner(lt.Multinomial(), "fit", np.round(positive), fitting(lt.Multinomial))
    yield corner(lt.StudentT(), "fit", X, fitting(lt.StudentT))


def samplers(X, count, n_draws):
    """Their peers are in `benchmarks.gibbs`, which matches the effective draws."""
    shape, sizes = f"{size(X)}, {n_draws} draws", {"n_draws": n_draws, "n_warmup": n_draws}
    process = partial(lt.DirichletProcessMixture, n_chains=2, random_state=0, **sizes)
    model = lt.GaussianMixture(count, random_state=0)
    posterior = calling(lambda X: model, "sample_posterior", n_chains=2, **sizes)
    yield Corner("GaussianMixture", "sample_posterior", shape, X, posterior, interfaces=AS_GIVEN)
    yield Corner("DirichletProcessMixture", "fit", shape, X, fitting(process), interfaces=AS_GIVEN)
    fitted = process().fit(X[:HEAD])
    for method in ("predict", "score_samples", "impute", "co_clustering"):
        rows = X[:HEAD] if method == "co_clustering" else with_gaps(X, 0.1 * (method == "impute"))
        setup = calling(lambda X: fitted, method)
        yield Corner(
            "DirichletProcessMixture", method, size(rows), rows, setup, interfaces=AS_GIVEN
        )


def selection(X, counts):
    def ours(X):
        return lambda: (
            lt.select_components(lt.GaussianMixture(random_state=0), X, counts).n_components
        )

    def peer(X):
        def bic(count):
            return sklearn.mixture.GaussianMixture(count, random_state=0).fit(X).bic(X)

        return lambda: min(counts, key=bic)

    shape = f"{size(X)}, K={counts[0]} to {counts[-1]}"
    return Corner(
        "select_components", "bic", shape, X, ours, {"scikit-learn": peer}, close(0), AS_GIVEN
    )


def small():
    apart, overlapping = blobs(200, 6, 3, spread=4), blobs(200, 3, 3, spread=1.5, seed=1)
    yield default_fit(apart, 3, "full")
    yield default_fit(blobs(200, 40, 4), 4, "diag")
    yield default_fit(blobs(200, 9, 2), 2, "tied")
    yield default_fit(overlapping, 3, "full", ", overlapping")
    yield default_fit(overlapping, 3, "full", ", overlapping", n_init=10, tol=1e-6, max_iter=2000)
    yield selection(apart, range(1, 6))
    yield from gaussian_mixture(apart, 3, "full", 5)
    yield from gaussian_mixture(blobs(200, 300, 3), 3, "diag", 5)
    yield from other_mixtures(200, 8, 3, 5)
    yield from mixed_table(200, 3)
    yield from families(apart)
    yield from samplers(apart[:, :2], 3, 50)


def middle():
    apart = blobs(4000, 7, 4, spread=4)
    yield default_fit(apart, 4, "full")
    yield default_fit(blobs(3000, 40, 4), 4, "diag")
    yield default_fit(blobs(20_000, 9, 2), 2, "tied")
    yield from gaussian_mixture(apart, 4, "full", 5)
    yield from gaussian_mixture(blobs(15_000, 30, 5), 5, "diag", 5)
    yield from gaussian_mixture(blobs(8000, 48, 12, spread=0.5), 12, "tied", 5)
    yield from other_mixtures(6000, 8, 3, 5)
    yield from mixed_table(6000, 3)
    yield from families(apart)


def large():
    yield from gaussian_mixture(blobs(2_000_000, 10, 4), 4, "full", 1)
    yield from gaussian_mixture(blobs(500_000, 100, 8), 8, "diag", 1)
    yield from gaussian_mixture(blobs(30_000, 784, 16, spread=0.2), 16, "diag", 3)
    yield default_fit(blobs(2_000_000, 5, 4, spread=4), 4, "diag")
    surplus = partial(default_fit, blobs(30_000, 6, 3), 6, "full", ", 3 clusters")
    yield surplus()
    yield surplus(tol=1e-5, max_iter=2000)
    yield from other_mixtures(2_000_000, 12, 5, 2)
    yield from mixed_table(2_000_000, 4)
    yield from families(blobs(2_000_000, 8, 1))
    yield from samplers(blobs(50_000, 2, 3, spread=6), 3, 10)
