"""The Gaussian likelihood, against the closed form of Bayesian linear regression."""

from dataclasses import replace
from functools import cache

import haiku as hk
import jax
import numpy as np
import pytest
from interrupting import interrupted
from scipy import optimize, stats

from helpers import gp, networks, posteriors
from helpers.posteriors import MFV, SGD, SGHMC, DistGP, Laplace, ensemble, from_weights

N, PRECISION = 60, 5.0
_rng = np.random.default_rng(0)
# Not centred, so that the weights are correlated with the bias.
X = _rng.normal([0.8, -0.5], size=(N, 2)).astype(np.float32)
Y = X @ [0.7, -0.4] - 0.5 + 0.3 * _rng.normal(size=N)
NEW = np.array([[0.8, -0.5], [-4, 4], [6, 5], [0, 0]], np.float32)
PHI, NEW_PHI = (np.c_[x, np.ones(len(x))] for x in (X, NEW))
TO_THE_MODE = SGD(epochs=300)


def line(x):
    return hk.Linear(1)(x)


def fit(method, network=line, train=(X, Y), **options):
    return posteriors.fit(method, network, train, likelihood="gaussian", progress=False, **options)


@cache
def mode():
    return fit(TO_THE_MODE)


def unpacked(posterior, index=0):
    params = posterior.weights(index)[0]
    w = np.append(params["linear"]["w"], params["linear"]["b"])
    return w, float(np.exp(params["likelihood"]["log_noise"]))


def packed(w, sigma):
    return {"linear": {"w": w[:2, None], "b": w[2:]}, "likelihood": {"log_noise": np.log(sigma)}}


def closed_form(sigma, precision=PRECISION, phi=PHI, y=Y):
    """Return the weights' posterior mean and covariance."""
    covariance = np.linalg.inv(phi.T @ phi / sigma**2 + precision * np.eye(phi.shape[1]))
    return covariance @ phi.T @ y / sigma**2, covariance


def variances(covariance, phi=NEW_PHI):
    return np.diag(phi @ covariance @ phi.T)


def log_evidence(sigma, precision=PRECISION):
    return stats.multivariate_normal(cov=PHI @ PHI.T / precision + sigma**2 * np.eye(N)).logpdf(Y)


def noise_posterior():
    """Return the mean and the standard deviation of log sigma, with the weights integrated out."""
    grid = np.linspace(-2, -0.5, 60)
    p = np.exp([log_evidence(np.exp(s)) - PRECISION * s**2 / 2 for s in grid])
    mean = np.average(grid, weights=p)
    return mean, np.average((grid - mean) ** 2, weights=p) ** 0.5


def exact_mode(y):
    def energy(s):
        w = closed_form(np.exp(s), y=y)[0]
        return -stats.norm(PHI @ w, np.exp(s)).logpdf(y).sum() + PRECISION * (w @ w + s**2) / 2

    sigma = np.exp(optimize.minimize_scalar(energy, bounds=(-8, 2)).x)
    return closed_form(sigma, y=y)[0], sigma


@pytest.mark.parametrize("noise", [0.01, 0.3, 3])
def test_sgd_finds_the_mode_with_its_default_step_whatever_the_noise(noise):
    y = X @ [0.7, -0.4] + noise * np.random.default_rng(1).normal(size=N)
    (w, sigma), sgd = exact_mode(y), fit(TO_THE_MODE, train=(X, y[:, None]))
    mean, spread = sgd.predict(NEW)
    np.testing.assert_allclose(mean, NEW_PHI @ w, atol=0.02 * noise)
    np.testing.assert_allclose(spread, sigma, rtol=0.01)
    log_p = stats.norm(PHI @ w, sigma).logpdf(y).sum()
    energy = -log_p + PRECISION * (w @ w + np.log(sigma) ** 2) / 2
    assert sgd.history[-1]["loss"] == pytest.approx(energy, abs=0.02)


def test_an_ensembles_members_all_find_that_one_mode(path):
    members = posteriors.fit_many(
        TO_THE_MODE, line, (X, Y), seeds=[1, 2], likelihood="gaussian", progress=False
    )
    (w, sigma), (mean, spread) = exact_mode(Y), ensemble(members).predict(NEW)
    np.testing.assert_allclose(mean, NEW_PHI @ w, atol=2e-3)
    np.testing.assert_allclose(spread, sigma, rtol=2e-3)


def test_averaging_weights_with_the_posteriors_moments_gives_its_prediction():
    w, covariance = closed_form(0.3)
    steps = 3**0.5 * np.linalg.cholesky(covariance).T
    halves = [
        from_weights(line, [packed(each, sigma) for each in points], likelihood="gaussian")
        for points, sigma in ((w + steps, 0.02**0.5), (w - steps, 0.4))  # sigma^2 averages 0.09
    ]
    mean, spread = ensemble(halves).predict(NEW)
    np.testing.assert_allclose(mean, NEW_PHI @ w, atol=1e-5)
    np.testing.assert_allclose(spread**2, 0.09 + variances(covariance), rtol=1e-5)
    samples = halves[1].predict_samples(NEW)
    np.testing.assert_allclose(samples.mean, (w - steps) @ NEW_PHI.T, atol=1e-5)
    np.testing.assert_allclose(samples.spread, np.full((3, 4), 0.4), rtol=1e-6)


def test_mfv_finds_the_mean_and_the_mean_field_variances():
    mfv = fit(MFV(epochs=1500, step_size=0.01, initial_sigma=0.05, draws=400), start=mode())
    w, sigma = map(np.array, zip(*(unpacked(mfv, s) for s in range(400)), strict=True))
    (centre, width), log_sigma = noise_posterior(), np.log(sigma)
    mean, covariance = closed_form(np.exp(centre))
    np.testing.assert_allclose(w.mean(axis=0), mean, atol=0.015)
    np.testing.assert_allclose(w.std(axis=0), np.diag(np.linalg.inv(covariance)) ** -0.5, rtol=0.15)
    assert log_sigma.mean() == pytest.approx(centre, abs=0.03)
    assert log_sigma.std() == pytest.approx(width, rel=0.15)


def test_sghmc_samples_the_posterior():
    steps = {"step_size": 2e-4, "friction": 0.3, "precondition": False}
    chain = fit(SGHMC(epochs=2400, sample_every=8, **steps), start=mode())
    (centre, width), samples = noise_posterior(), chain.predict_samples(NEW)
    w, covariance = closed_form(np.exp(centre))
    epistemic = variances(covariance) ** 0.5
    assert (abs(samples.mean.mean(axis=0) - NEW_PHI @ w) < 0.25 * epistemic).all()
    np.testing.assert_allclose(samples.mean.std(axis=0), epistemic, rtol=0.15)
    assert np.log(samples.spread).mean() == pytest.approx(centre, abs=0.03)
    assert np.log(samples.spread).std() == pytest.approx(width, rel=0.15)


def test_laplace_is_exact():
    laplace = fit(Laplace(prior_precision=PRECISION, draws=4000), start=mode())
    sigma, (mean, spread) = unpacked(mode())[1], laplace.predict(NEW)
    w, covariance = closed_form(sigma)
    np.testing.assert_allclose(mean, NEW_PHI @ w, atol=2e-3)
    np.testing.assert_allclose(spread**2 - sigma**2, variances(covariance), rtol=1e-4)
    samples = laplace.predict_samples(NEW)
    np.testing.assert_allclose(samples.mean.var(axis=0), variances(covariance), rtol=0.1)
    np.testing.assert_allclose(samples.spread, sigma, rtol=1e-5)


def test_laplace_regresses_on_a_hidden_layer_with_no_bias_and_a_flat_output():
    def network(x):
        return hk.Linear(1, with_bias=False, name="last")(jax.nn.tanh(hk.Linear(4)(x)))[:, 0]

    params = hk.transform(network).init(jax.random.key(0), X)
    noise = {"likelihood": {"log_noise": np.log(0.5)}}
    start = from_weights(network, params | noise, likelihood="gaussian")
    phi, new = (np.tanh(x @ np.array(params["linear"]["w"])) for x in (X, NEW))
    spread = fit(Laplace(prior_precision=1.0), network, start=start).predict(NEW).spread
    wanted = 0.25 + variances(closed_form(0.5, 1.0, phi)[1], new)
    np.testing.assert_allclose(spread**2, wanted, rtol=1e-5)


def test_laplace_chooses_its_prior():
    best = optimize.minimize_scalar(lambda d: -log_evidence(0.3, d), bounds=(0.1, 50)).x
    start = from_weights(line, packed(closed_form(0.3, best)[0], 0.3), likelihood="gaussian")
    chosen = fit(Laplace(prior_precision="evidence"), start=start).history[0]
    assert chosen["prior_precision"] == pytest.approx(best, rel=1e-3)
    # Labels that are exactly the means want the least variance, and distant ones the most.
    for error, wanted in (0, 1e4), (3, 1e-4):
        validation = NEW, start.predict(NEW).mean + error
        tuned = fit(Laplace(prior_precision="validation"), start=start, validation=validation)
        assert tuned.history[0]["prior_precision"] == pytest.approx(wanted)


def test_validation_keeps_the_epoch_with_the_lowest_nll():
    sgd = fit(TO_THE_MODE, validation=(X, y := Y + 1))  # so the noise should not fall far
    best = min(sgd.history, key=lambda row: row["validation_nll"])
    assert best["validation_nll"] < sgd.history[-1]["validation_nll"] - 1
    mean, spread = sgd.predict(X)
    assert best["validation_nll"] == pytest.approx(-stats.norm(mean, spread).logpdf(y).mean())
    assert best["validation_rmse"] == pytest.approx(np.mean((y - mean) ** 2) ** 0.5)


@pytest.mark.parametrize(
    "method", [SGD(epochs=4), MFV(epochs=4, draws=3), SGHMC(epochs=4), Laplace(draws=3)], ids=repr
)
def test_resuming_and_loading_give_the_same_bits(method, tmp_path):
    wanted, options = fit(method, start=mode()), {"start": mode(), "folder": tmp_path / "fit"}
    if not isinstance(method, Laplace):
        with interrupted("checkpoint.npz", 2):
            fit(method, **options)
        assert (tmp_path / "fit" / "checkpoint.npz").exists()
    resumed, reopened = fit(method, **options), fit(method, **options)
    resumed.save(tmp_path / "saved")
    for each in resumed, reopened, posteriors.load(tmp_path / "saved", line):
        np.testing.assert_array_equal(each.predict(NEW), wanted.predict(NEW))
        np.testing.assert_array_equal(each.predict_samples(NEW), wanted.predict_samples(NEW))
    with pytest.raises(ValueError, match="other settings or data"):
        fit(method, train=(X, Y + 0.01), **options)


def bare():
    return from_weights(line, *mode().weights(), likelihood="gaussian")


def classifier():
    return from_weights(networks.mlp(2, hidden=()), {"linear": {"w": np.eye(2), "b": [0.0, 0]}})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: posteriors.fit(TO_THE_MODE, line, (X, Y)), 'likelihood="gaussian"'),
        (
            lambda: posteriors.fit(TO_THE_MODE, networks.mlp(2, hidden=()), (X, Y)),
            'whole number.*likelihood="gaussian"',
        ),
        (lambda: posteriors.fit(TO_THE_MODE, line, (X, Y), likelihood="normal"), "one of"),
        (lambda: fit(TO_THE_MODE, networks.mlp(2, hidden=())), r"\(2, 2\).*one mean"),
        (lambda: fit(TO_THE_MODE, train=(X, Y[1:])), "59 numbers, but there are 60"),
        (lambda: fit(TO_THE_MODE, train=(X, X)), r"train labels must have shape \(n,\)"),
        (lambda: fit(TO_THE_MODE, validation=(NEW, [0, np.nan, 0, 0])), r"labels\[1\] is NaN"),
        (lambda: fit(DistGP(epochs=1), gp.classifier(2)), "only classifies"),
        (
            lambda: fit(Laplace(), lambda x: 2 * line(x), start=bare()),
            "output of an hk.Linear",
        ),
        (lambda: from_weights(line, classifier().weights()[0], likelihood="gaussian"), "no noise"),
        (lambda: from_weights(line, mode().weights()[0]), 'Pass likelihood="gaussian"'),
        (lambda: ensemble([mode(), classifier()]), "one likelihood"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_step_that_is_far_too_long_is_reported():
    with pytest.raises(FloatingPointError, match="diverged"):
        fit(replace(TO_THE_MODE, step_size=10.0))
