# %% after="marginal_likelihood = np.sum("
from helpers import conformal

# The three networks, by hand, and their two credible sets.
assert np.allclose(likelihood, [0.72, 0.36, 0.12])
assert np.allclose(likelihood * prior, [0.24, 0.12, 0.04])
assert np.isclose(marginal_likelihood, 0.4)
assert np.allclose(posterior, [0.6, 0.3, 0.1])
assert np.isclose(predictive, 0.212)
sets = conformal.credible_sets([[1 - dog[0], dog[0]], [1 - predictive, predictive]], 0.05)
assert sets.tolist() == [[True, False], [True, True]]
# Q4.
assert np.isclose(np.average([0.2, 0.6], weights=[0.03, 0.01]), 0.3)

# %% after="by_average = mass @"
# About a thousand times the probability at x = 5, and the same class wherever x > 0.
assert 700 < by_average[-1] / by_mode[-1] < 1400
assert (by_average[1:] < 0.5).all()
assert (by_mode[1:] < 0.5).all()

# %% after="from_prior = predict("
# The page's network and prior are the stored draws', with the same layout of w.
assert (N, P, lam, len(problem.nuts)) == (90, 33, problem.prior_precision, 1000)
assert np.allclose(predict(problem.nuts[::100]), toy.predict(problem.nuts[::100]), atol=1e-4)

# %% after="def descend("
# Training has reached a local minimum. Then the paper's settings on a mean loss, and Q2.
assert abs(jax.grad(energy)(w_map)).max() < 0.05
assert round(5 / 47_500, 4) == 0.0001
assert np.isclose(8e-7 * 47_500, 0.038)
assert np.isclose(1 / (10_000 * 0.0004), 0.25)

# The package's SGD is the same algorithm: from the same start it reaches the same weights.
method = posteriors.SGD(epochs=500, step_size=0.01, prior_precision=lam, batch_size=N)
same = posteriors.from_weights(network, params)
by_fit = posteriors.fit(method, network, (x, y), start=same, progress=False)
assert np.allclose(flatten_util.ravel_pytree(by_fit.weights()[0])[0], w_map, atol=0.01)

# %% after="def model(x, y):"
from numpyro.infer.util import log_density

# The model's log density is the package's, and is -E up to the prior's constant.
constant = P / 2 * np.log(lam / (2 * np.pi))
for each in model, toy.model:
    log_p, _ = log_density(each, (x, y), {}, {"w": w_map})
    assert np.isclose(log_p, constant - energy(w_map), atol=1e-3)

# The three draws that are shown classify most of the training points correctly.
shown = toy.predict(draws[100::100], x)
assert (shown.argmax(axis=-1) == y).mean(axis=1).min() > 0.8

# %% after="information = total - aleatoric"
# Our split is the package's, and the worked examples and Q1 are right.
assert np.allclose(metrics.uncertainty(samples), [total, aleatoric, information], atol=1e-4)
for said, nats in (
    (np.full((2, 2), 0.5), [0.693, 0.693, 0]),
    (np.array([[0.9, 0.1], [0.1, 0.9]]), [0.693, 0.325, 0.368]),
    (np.eye(3), [1.099, 0, 1.099]),
):
    assert np.allclose(np.ravel(metrics.uncertainty(said[:, None])), nats, atol=0.0005)

# Near the data most of the uncertainty is aleatoric. The mutual information is largest far away.
to_data = np.linalg.norm(problem.grid[:, None] - x, axis=2).min(axis=1)
assert aleatoric[to_data < 0.5].mean() > 1.5 * information[to_data < 0.5].mean()
assert to_data[information.argmax()] > 1

# %% after="table = toy.distances(predictions)"
ours, peak = table.loc["Our short run"], table.loc["SGD"]
assert ours["distance, near"] < 0.015
assert ours["distance, far"] < 0.025
assert peak["distance, far"] > 3 * ours["distance, far"]
assert peak["top probability"] > ours["top probability"] + 0.03
assert ours["disagreement, far"] > ours["disagreement, near"]
assert abs(peak["disagreement, far"]) < 1e-6

# The table holds our mutual information, and the total variation distance as the page defines it.
to_data = np.linalg.norm(problem.grid[:, None] - x, axis=2).min(axis=1)
assert np.isclose(information[to_data >= 0.5].mean(), ours["disagreement, far"])
reference = toy.predict(problem.nuts).mean(axis=0)
variation = abs(average - reference).sum(axis=1) / 2
assert np.isclose(variation[to_data >= 0.5].mean(), ours["distance, far"], atol=1e-5)
assert np.isclose(abs(np.subtract([0.7, 0.2, 0.1], [0.5, 0.3, 0.2])).sum() / 2, 0.2)

# Far from every point there are top probabilities over 0.9, and low mutual information (Q3).
assert reference[to_data > 2].max() > 0.9
assert information[to_data > 2].min() < 0.05

# Exercise 1: the mean weights are far worse than SGD.
mean = toy.distances({"mean": toy.predict(problem.nuts.mean(axis=0))}).loc["mean"]
assert mean["distance, far"] > 3 * peak["distance, far"]

# Exercise 2: the distance falls roughly like 1 / sqrt(S), and one draw is usually worse than SGD.
few = toy.distances({str(S): samples[:: 400 // S][:S] for S in (1, 5, 30)})["distance, far"]
assert few["1"] > few["5"] > few["30"]
assert 0.5 < few["1"] / few["30"] / 30**0.5 < 2
single = toy.distances({str(s): samples[s] for s in range(0, 400, 10)})["distance, far"]
assert (single.drop("NUTS") > peak["distance, far"]).mean() > 0.5

# Exercise 3: no draw has the mode's energy, and the mean excess is near P / 2.
excess = jax.vmap(energy)(problem.nuts) - energy(w_map)
assert excess.min() > 0
assert 0.3 * P < excess.mean() < 0.7 * P

# %% after="changes = {}"
assert (len(y_train), len(y_test)) == (100, 2000)
assert flatten_util.ravel_pytree(sgd.weights()[0])[0].size == 500

# The average wins under the widest prior, gains nothing under the others, and at its best is
# about as good as the best single network.
assert changes[0.01][1] < -0.05
for narrow in 1.0, 0.1:
    assert 0 < np.mean(changes[narrow]) < 0.1
best = min(metrics.nll(p, y_test) for p in by_sgd.values())
assert abs(min(metrics.nll(p, y_test) for p in by_nuts.values()) - best) < 0.04
assert metrics.nll(by_sgd[0.1], y_test) == best
assert abs(metrics.nll(by_nuts[0.01], y_test) - best) < 0.04

# SGD is overconfident only under the widest prior, and averaging always lowers the confidence.
for each, p in by_sgd.items():
    over = p.max(axis=1).mean() - metrics.accuracy(p, y_test)
    assert over > 0.05 if each == 0.01 else over < -0.03
    assert by_nuts[each].max(axis=1).mean() < p.max(axis=1).mean()

# %% after="gradients = int("
# All the draws cost as much as dozens of runs of training.
assert 24 < gradients / 500 < 100
