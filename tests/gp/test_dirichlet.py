"""Dirichlet-based GP classification, and the Dirichlet network."""

import jax
import numpy as np
import pytest
from compiling import quick_jit
from numpy.testing import assert_allclose
from numpyro.distributions import Dirichlet, kl_divergence
from scipy.stats import lognorm

from helpers import gp


@pytest.fixture(autouse=True)
def _float64():
    with jax.enable_x64(True):
        yield


def test_labels_become_the_worked_targets_and_noises():
    targets, noises = np.array([-0.334142, -6.912730]), np.array([0.688184, 4.615121])
    model, which = gp.dirichlet_gp([[0.0], [1.0]], [2, 0], 3), np.array([[1, 1, 0], [0, 1, 1]])
    assert_allclose(model.y, targets[which] - targets[which].mean(), atol=1e-6)
    assert_allclose(model.noise, noises[which], atol=1e-6)


@pytest.mark.parametrize("pseudo_count", [0.001, 0.3, 1.0, 50.0])
def test_the_log_normal_has_the_gammas_mean_and_variance(pseudo_count):
    model = gp.dirichlet_gp([[0.0]], [1], 2, pseudo_count=pseudo_count)
    a = pseudo_count + np.array([0, 1])
    mean, variance = lognorm(np.sqrt(model.noise[0]), scale=np.exp(model.y[0])).stats()
    scale = a[0] / mean[0]  # what centring the targets took from both
    assert_allclose([scale * mean, scale**2 * variance], [a, a])


def test_the_classifier_is_sure_on_its_data_and_back_at_its_prior_far_away():
    labels = np.arange(30) % 3
    model = gp.dirichlet_gp(5.0 * labels[:, None], labels, 3, variance=10.0)
    mean, variance, _ = jax.device_get(model.predict([[0.0], [5.0], [10.0], [100.0]]))
    assert (np.diag(gp.softmax_samples(mean, variance).mean(axis=0)) > 0.95).all()
    assert_allclose([mean[3], variance[3]], [[0] * 3, [10] * 3], atol=1e-12)


def test_the_loss_is_numpyros_kl_divergence():
    a = np.random.default_rng(0).uniform(0.2, 30, (3, 3))
    targets = np.array([[1, 1, 8.0], [8, 1, 1], [1, 1, 1]])
    peer = quick_jit(lambda: kl_divergence(Dirichlet(a), Dirichlet(targets)).mean())()
    traced = quick_jit(lambda a, labels: gp.dirichlet_loss(a, labels, count=7))
    assert_allclose(traced(a, np.array([2, 0, -1])), peer, rtol=1e-12)


def test_a_trained_network_reaches_one_plus_count_times_the_label_frequencies():
    x, labels = np.repeat([[-1.0], [1.0]], 4, axis=0), [0, 0, 0, 1, -1, -1, -1, 1]
    network = gp.dirichlet_network(2, hidden=(8,))

    def objective(params, key):
        return -gp.dirichlet_loss(network.apply(params, x), labels, count=8)

    params, _ = gp.maximise(objective, quick_jit(network.init)(jax.random.key(0), x), step_size=0.1)
    assert_allclose(quick_jit(network.apply)(params, x[[0, 4]]), [[7, 3], [1, 3]], atol=0.01)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gp.dirichlet_gp([[0.0], [1.0]], [1, 2], 2), r"labels\[1\] is 2"),
        (lambda: gp.dirichlet_gp([[0.0], [1.0]], [0], 2), "labels has shape"),
        (lambda: gp.dirichlet_gp([[0.0]], [0], 1), "classes is 1"),
        (lambda: gp.dirichlet_gp([[0.0]], [0], 2, pseudo_count=0), "pseudo_count is 0"),
        (lambda: gp.dirichlet_loss([[1.0, -1.0]], [0]), r"concentrations\[0, 1\] is -1"),
        (lambda: gp.dirichlet_loss([[1.0, 1.0]], [[0]]), "one label for each row"),
        (lambda: gp.dirichlet_loss([[1.0, 1.0]], [2]), r"labels\[0\] is 2"),
        (lambda: gp.dirichlet_loss([[1.0, 1.0]], [0], count=0), "count is 0"),
        (lambda: gp.dirichlet_network(2, hidden=(0,)), "hidden is 0"),
        (lambda: gp.dirichlet_network(2).apply({}, np.ones((1, 2), np.uint8)), "must be floats"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
