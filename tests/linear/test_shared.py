"""What all the linear models promise."""

from sklearn.utils.estimator_checks import parametrize_with_checks

import latently as lt


@parametrize_with_checks(
    [
        lt.LinearRegression(),
        lt.Ridge(),
        lt.Ridge("loo"),
        lt.BayesianRidge(),
        lt.BayesianRidge(ard=True),
        lt.LogisticRegression(),
        lt.BayesianLogisticRegression(),
        lt.GaussianBasis(),
        lt.SigmoidBasis(),
        lt.FourierBasis(),
    ],
    expected_failed_checks=lambda _: {"check_fit1d": "A 1-D array is one column, as a series is."},
    xfail_strict=True,
)
def test_estimator_checks(estimator, check):
    check(estimator)
