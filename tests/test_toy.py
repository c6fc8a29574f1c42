import haiku as hk
import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
from compiling import quick_jit
from jax.flatten_util import ravel_pytree
from numpyro.infer.util import log_density
from scipy.stats import norm

from helpers import toy
from helpers._core.files import read_arrays
from studies import sample_toy

PROBLEM = toy.load()
M = len(PROBLEM.grid)


def log_joint(w):
    return log_density(toy.model, (PROBLEM.x, PROBLEM.y), {}, {"w": w})[0]


def certain(k):
    return np.tile(np.eye(3)[k], (M, 1))


def test_logits_are_the_haiku_networks():
    network = hk.without_apply_rng(hk.transform(PROBLEM.network))
    _, unravel = ravel_pytree(quick_jit(network.init)(jax.random.key(0), PROBLEM.x))
    expected = quick_jit(jax.vmap(lambda w: network.apply(unravel(w), PROBLEM.x)))(PROBLEM.nuts[:2])
    np.testing.assert_allclose(toy.logits(PROBLEM.nuts[:2], PROBLEM.x), expected, atol=1e-4)


def test_the_model_is_a_gaussian_prior_and_a_softmax():
    w = PROBLEM.nuts[0]
    likelihood = np.log(toy.predict(w, PROBLEM.x)[np.arange(90), PROBLEM.y]).sum()
    prior = norm.logpdf(w, scale=PROBLEM.prior_precision**-0.5).sum()
    assert quick_jit(log_joint)(w) == pytest.approx(likelihood + prior, abs=1e-3)


def test_the_stored_draws_are_from_this_posterior():
    # Integrating by parts, E[w_j d(-log p)/dw_j] = 1. Other data, or another prior, would break it.
    gradients = np.asarray(quick_jit(jax.vmap(jax.grad(log_joint)))(PROBLEM.nuts))
    temperatures = -(PROBLEM.nuts * gradients).mean(axis=1)
    assert temperatures.mean() == pytest.approx(1, abs=0.06)


def test_the_stored_chains_agree_and_the_check_can_fail():
    chains = read_arrays(toy.DRAWS)["w"]
    rhat, ess = sample_toy.diagnose(chains)
    assert rhat < 1.02
    assert ess > 500
    chains[0] = chains[0, 0] + 0.01 * chains[0]  # stuck
    assert sample_toy.diagnose(chains)[0] > 1.1


def test_the_stored_draws_are_small():
    assert toy.DRAWS.stat().st_size < 200_000


def test_distances():
    table = toy.distances({"camps": [certain(0), certain(1)], **{k: certain(k) for k in range(3)}})
    assert table.loc["camps", "disagreement, far"] == pytest.approx(np.log(2))
    assert table.loc["camps", "top probability"] == 0.5
    # From any p, the distances to the three corners are 1 - p_k, which add up to 2.
    np.testing.assert_allclose(table.loc[[0, 1, 2], ["distance, near", "distance, far"]].sum(), 2)
    assert np.isnan(table.loc[0, "disagreement, near"])


def test_the_maps_put_each_prediction_where_it_belongs():
    x1, x2 = PROBLEM.grid.T
    probs = np.where(((x1 > 0) & (x2 < 0))[:, None], certain(0), 1 / 3)
    figure = toy.compare({"corner": probs})
    assert [ax.get_title() for ax in figure.axes[:2]] == ["NUTS", "corner"]
    (image,) = figure.axes[1].images
    is_coloured = image.get_array().min(axis=2) < 0.9
    assert image.origin == "lower"
    assert is_coloured[:25, 26:].all()
    assert is_coloured.sum() == 25 * 25
    plt.close(figure)

    figure = toy.draw({"data": None, "corner": probs})
    assert [len(ax.images) for ax in figure.axes] == [0, 1]
    plt.close(figure)


def test_a_title_is_text_and_not_maths():
    figure = toy.draw({r"$\no_such$ method": None})
    figure.canvas.draw()
    assert figure.axes[0].get_title() == r"$\no_such$ method"
    plt.close(figure)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: toy.logits(np.zeros(32), PROBLEM.x), "w has shape"),
        (lambda: toy.predict(np.zeros(33), [0.0, 1.0]), "For one point"),
        (lambda: toy.model(PROBLEM.x, PROBLEM.y[:, None]), "one label for each"),
        (lambda: toy.distances({"a": toy.predict(np.zeros(33), PROBLEM.x)}), "on the grid"),
        (lambda: toy.distances({"a": 5 * certain(0)}), "logits"),
        (lambda: toy.distances({"NUTS": certain(0)}), "the reference's"),
        (lambda: toy.compare(certain(0)), "dictionary"),
        (lambda: toy.draw({}), "dictionary"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
