"""PCA and the factor models beside scikit-learn's, in each of its solvers that may be fastest."""

from functools import cache, partial

import numpy as np
import sklearn.decomposition as peer

import latently as lt
from benchmarks.corners.corner import AS_GIVEN, Corner, calling, fitting
from benchmarks.data import size, with_gaps
from benchmarks.decomposition import factors
from benchmarks.harness import at_least, close

FITTED_ROWS = 2000  # that give the parameters of a model whose use is timed
ROW_WISE = ["transform", "inverse_transform", "score_samples"]
TOTALS = ["score", "log_likelihood", "aic", "bic"]
WITHOUT_DATA = ["get_covariance", "get_precision", "summary"]
FACTOR_MODELS = ["ProbabilisticPCA", "FactorAnalysis"]


def describe(X, count):
    return f"{size(X)}, q={count or 'all'}" + ", float32" * (X.dtype == np.float32)


def pca_fits(X, count, solvers, methods=("fit",)):
    check = close(2e-3 if X.dtype == np.float32 else 1e-6, 1e-9)

    def setup(method, make):
        def variances(X):
            getattr(model := make(count), method)(X)
            return model.explained_variance_

        return lambda X: partial(variances, X)

    for method in methods:
        makers = {solver: partial(peer.PCA, svd_solver=solver) for solver in solvers}
        makers = {"incremental": peer.IncrementalPCA} if method == "partial_fit" else makers
        peers = {f"scikit-learn {name}": setup(method, make) for name, make in makers.items()}
        yield Corner("PCA", method, describe(X, count), X, setup(method, lt.PCA), peers, check)


def pca_batches(X, count, length):
    """The peer keeps only `count` axes between batches, so its variances come out a little low."""

    def setup(make):
        def variances(X):
            model = make(count)
            for start in range(0, len(X), length):
                model.partial_fit(X[start : start + length])
            return model.explained_variance_

        return lambda X: partial(variances, X)

    peers = {"scikit-learn incremental": setup(peer.IncrementalPCA)}
    shape = f"{describe(X, count)}, {length} rows a batch"
    return Corner("PCA", "partial_fit", shape, X, setup(lt.PCA), peers, close(1e-2))


def likelihood_of(model, X):
    """Either side's, by a route that is linear in the columns."""
    components, noise = model.components_, model.noise_variance_
    if isinstance(model, peer.PCA):
        components = components * np.sqrt(model.explained_variance_ - noise)[:, None]
    values = {"components": components, "mean": model.mean_, "noise_variance": noise}
    return lt.FactorAnalysis.from_params(**values).score(X[:50_000])


def factor_fit(name, X, count, makers, note=""):
    """Each side's defaults. Ours must end at least as high."""

    def check(ours, theirs):
        at_least(1e-6)(likelihood_of(ours, X), likelihood_of(theirs, X))

    ours = fitting(partial(getattr(lt, name), count))
    peers = {f"scikit-learn {how}": fitting(partial(make, count)) for how, make in makers.items()}
    return Corner(name, "fit", describe(X, count) + note, X, ours, peers, check)


def analysis_fit(X, count, note=""):
    solvers = ["randomized", "lapack"] if X.size < 10**5 else ["randomized"]
    makers = {solver: partial(peer.FactorAnalysis, svd_method=solver) for solver in solvers}
    return factor_fit("FactorAnalysis", X, count, makers, note)


def too_many_factors(X, count, true_count):
    """The peer's default stops short of an optimum. Only its exact solver can be made to go on."""
    yield analysis_fit(X, count, f" of {true_count}, peer's default stop")
    tight = {"lapack": partial(peer.FactorAnalysis, svd_method="lapack", tol=1e-4)}
    yield factor_fit("FactorAnalysis", X, count, tight, f" of {true_count}, peer to 1e-4")


def ppca_fit(X, count, solver):
    makers = {f"PCA, {solver}": partial(peer.PCA, svd_solver=solver)}
    return factor_fit("ProbabilisticPCA", X, count, makers)


def uses(name, X, count, methods):
    """A fitted model's methods, with the peer's parameters if there is a peer."""
    kind, rival = getattr(lt, name), getattr(peer, name, None)
    tolerance = 1e-2 if X.dtype == np.float32 else 1e-6
    theirs = cache(lambda: rival(count).fit(X[:FITTED_ROWS]))

    @cache
    def ours():
        if rival is None:
            return kind(count).fit(X[:FITTED_ROWS])
        names = ["components", "mean", "noise_variance", *["explained_variance"] * (name == "PCA")]
        return kind.from_params(**{n: getattr(theirs(), f"{n}_") for n in names})

    def setup(fitted, method):
        if method in WITHOUT_DATA:
            return lambda _: getattr(fitted(), method)
        return calling(lambda _: fitted(), method)

    for method in methods:
        given = X[:, :count].copy() if method == "inverse_transform" else X
        peers = {"scikit-learn": setup(theirs, method)} if hasattr(rival, method) else {}
        sides = setup(ours, method), peers, close(tolerance, tolerance)
        layout = {"interfaces": AS_GIVEN} if method in WITHOUT_DATA else {}
        yield Corner(name, method, describe(X, count), given, *sides, **layout)


def without_peers(name, X, count):
    kind, gappy = getattr(lt, name), with_gaps(X, 0.1)
    fitted = cache(lambda: kind(count).fit(X[:FITTED_ROWS]))

    def corner(method, given, setup, **layout):
        shape = describe(X, count) + ", 10% missing" * (given is gappy)
        return Corner(name, method, shape, given, setup, **layout)

    yield corner("fit", gappy, fitting(partial(kind, count)))
    yield corner("partial_fit", X, lambda X: lambda: kind(count).partial_fit(X))
    for method in ("transform", "score_samples", "latent_posterior", "impute"):
        yield corner(method, gappy, calling(lambda _: fitted(), method))
    yield corner("sample", X, lambda X: partial(fitted().sample, len(X)), interfaces=AS_GIVEN)
    posterior = calling(lambda _: kind(count), "sample_posterior", n_draws=50, n_chains=2)
    yield corner("sample_posterior", X, posterior)


def small():
    narrow, wide = factors(200, 12, 3), factors(200, 1500, 4)
    fits = ["fit", "fit_transform", "partial_fit"]
    yield from pca_fits(narrow, 3, ["covariance_eigh", "full"], fits)
    yield from pca_fits(factors(200, 60, 5), None, ["covariance_eigh", "full"])
    yield from pca_fits(wide, 4, ["arpack", "randomized"])
    yield from pca_fits(wide, None, ["full"])
    yield ppca_fit(narrow, 3, "covariance_eigh")
    yield ppca_fit(wide, 4, "arpack")
    yield analysis_fit(narrow, 3)
    yield analysis_fit(wide, 4)
    yield from too_many_factors(narrow, 6, 3)
    yield from too_many_factors(factors(200, 40, 3), 8, 3)
    yield from too_many_factors(factors(200, 300, 3), 8, 3)
    for name in ("PCA", *FACTOR_MODELS):
        yield from uses(name, narrow, 3, ROW_WISE + TOTALS + WITHOUT_DATA)
    yield from uses("PCA", wide, 4, ROW_WISE)
    for name in FACTOR_MODELS:
        yield from without_peers(name, narrow, 3)


def middle():
    narrow, wide = factors(6000, 30, 4), factors(3000, 400, 6)
    yield from pca_fits(narrow, 4, ["covariance_eigh"], ["fit", "fit_transform", "partial_fit"])
    yield from pca_fits(wide, 6, ["covariance_eigh", "arpack", "randomized"])
    yield pca_batches(wide, 6, 50)
    for dtype in (np.float64, np.float32):
        yield from pca_fits(factors(16_000, 700, 40).astype(dtype), 40, ["covariance_eigh"])
    yield ppca_fit(narrow, 4, "covariance_eigh")
    yield analysis_fit(narrow, 4)
    for name in ("PCA", "FactorAnalysis"):
        yield from uses(name, narrow, 4, [*ROW_WISE, "score"])
    yield from uses("PCA", wide, 6, ROW_WISE)


def large():
    tall = factors(5_000_000, 64, 8)
    yield from pca_fits(tall, 8, ["covariance_eigh"], ["fit", "fit_transform"])
    yield ppca_fit(tall, 8, "covariance_eigh")
    yield from uses("PCA", tall[:, :32].copy(), 8, ROW_WISE)
    yield from uses("FactorAnalysis", tall[:1_000_000], 8, ["transform", "score_samples"])
    yield from pca_fits(tall, 8, [], ["partial_fit"])
    yield analysis_fit(tall[:1_000_000], 8)
    yield analysis_fit(tall[:20_000], 14, " of 8, peer's default stop")
    yield from without_peers("FactorAnalysis", tall[:1_000_000, :32], 8)
    tall = tall.astype(np.float32)
    yield from pca_fits(tall, 8, ["covariance_eigh"])
    yield from uses("PCA", tall, 8, ["transform"])
    yield from pca_fits(factors(12_000, 3000, 6), 6, ["arpack", "randomized"])
    yield from pca_fits(factors(600, 40_000, 12), 12, ["arpack", "randomized"])
