# %% after="def elbo(q):"
# The three networks, by hand, and the identity for each q.
assert np.allclose(prior * likelihood / 0.4, posterior)
assert round(kl([1, 0, 0], posterior), 3) == 0.511
assert kl(posterior, [1, 0, 0]) == np.inf
assert round(elbo([1, 0, 0]), 3) == -1.427
assert round(np.log(0.4), 3) == -0.916
for each in [1, 0, 0], [0.5, 0.5, 0], posterior:
    assert np.isclose(elbo(each) + kl(each, posterior), np.log(0.4))

# %% after="def draw_reparameterisation("
# For the loss w^2, the trick's gradient in sigma has the mean 2 sigma.
xi = np.random.default_rng(0).normal(size=200_000)
assert np.isclose(np.mean(2 * (1.0 + 0.7 * xi) * xi), 2 * 0.7, atol=0.03)

# %% after="def train_q("
# The page's network has the layout of the stored draws.
assert (N, P) == (90, 33)
assert np.allclose(logits(problem.nuts[0], x), toy.logits(problem.nuts[0], x), atol=1e-4)
# With no weight on the data, the loss is the Gaussian KL, as NumPyro computes it.
ours = dist.Normal(q["mu"], jax.nn.softplus(q["rho"]))
to_prior = dist.kl_divergence(ours, dist.Normal(0, lam**-0.5)).sum()
assert np.isclose(negative_elbo(q, key, x, y, 0), to_prior, rtol=1e-4)

# %% after="def guide("
# Our loss, NumPyro's and the package's are one number, if sigma is too small for xi to matter.
# NumPyro gets three batches, whose losses average to it only if the plate scales them by N / b.
tiny = 1e-4
still = {"mu": w_sgd, "rho": jnp.full_like(w_sgd, np.log(np.expm1(tiny)))}
by_hand = negative_elbo(still, key, x, y, N)


@jax.jit
def numpyro_loss(rows):
    on_rows = numpyro.handlers.substitute(model, {"data": rows})
    return infer.TraceMeanField_ELBO().loss(key, still, on_rows, guide)


by_numpyro = np.mean([numpyro_loss(rows) for rows in np.arange(N).reshape(-1, b)])
standing = posteriors.MFV(
    epochs=1, step_size=1e-9, prior_precision=lam, batch_size=N, initial_sigma=tiny
)
stood = posteriors.fit(standing, network, (x, y), start=sgd, progress=False)
assert np.allclose([by_numpyro, stood.history[0]["loss"]], by_hand, atol=0.02)

# %% after="table = toy.distances("
# The three fits agree. Each beats SGD far away, and has its mutual information in the wrong place.
nuts, point, three = table.loc["NUTS"], table.loc["SGD"], table.drop(["NUTS", "SGD"])
assert len(three) == 3
assert (three.max() - three.min()).max() < 0.02
assert three["distance, far"].between(0.025, point["distance, far"]).all()
assert (three["disagreement, near"] > 1.1 * nuts["disagreement, near"]).all()
assert (three["disagreement, far"] < 0.9 * nuts["disagreement, far"]).all()
assert (three["disagreement, far"] < three["disagreement, near"]).all()
assert nuts["disagreement, far"] > nuts["disagreement, near"]
# Exercise 2.
bug = toy.distances({"bug": predict(train_q(key, 4000, b))}).loc["bug"]
assert bug["top probability"] < nuts["top probability"] - 0.03
assert bug["distance, near"] > 3 * table["distance, near"]["MFV"]
assert 590 < 47_500 / 80 < 600

# %% after="def draw_too_narrow_too_wide("
# Minimising the KL gives 1 / Lambda_jj, or 0.31, and the circle is wider than the short axis.
covariance = np.array([[1, 0.95], [0.95, 1]])
precision = np.linalg.inv(covariance)


def divergence(log_sigma):
    ratio = precision * np.exp(2 * log_sigma)
    return np.trace(ratio) - np.log(np.linalg.det(ratio))


sigma = np.exp(optimize.minimize(divergence, [0, 0]).x)
assert np.allclose(sigma**2, 1 / np.diag(precision), atol=1e-4)
assert np.allclose(sigma, 0.31, atol=0.005)
assert sigma.min() ** 2 > np.linalg.eigvalsh(covariance)[0]
# Exercise 1.
assert round(2 * sigma.min() ** 2, 3) == 0.195
assert np.isclose(3.9 / 0.195, 20)

# %% after="reached = "
# Short runs are at the upper bound, and long runs settle well below it.
share = reached / (0.01 * np.exp(0.005 * lengths))
assert (share < 1.05).all()
assert (share[[30, 100, 200, 400]] > 0.9).all()
assert share[1000] < 0.5
assert reached[1000] > 15 * reached[100]
assert abs(reached[4000] / reached[2000] - 1) < 0.2

# A very short run predicts what SGD does, and a long run is less confident.
runs = {str(steps): predict(train_q(key, steps, N)) for steps in (100, 1000)}
top = toy.distances(runs)["top probability"]
assert abs(top["100"] - table["top probability"]["SGD"]) < 0.01
assert top["1000"] < top["100"] - 0.02

# The worked example, Q2, and the sums of the paper's step sizes.
assert round(0.01 * np.exp(0.5), 3) == 0.016
assert round(0.01 * np.exp(0.1), 3) == 0.011
assert round(0.0004 * 59_300 / 2) == 12
assert np.isclose(0.0001 * 16_200 / 2, 0.81)
assert round(0.01 * np.exp(0.81), 2) == 0.02

# %% after="margin = "
defaults = posteriors.MFV(epochs=1)
assert (defaults.scale_step_size, defaults.prior_precision) == (0.05, 5)
assert (len(digits.train.labels), len(labels)) == (2500, 2000)

# The slow fit stays near its start. The default fit has a higher ELBO, and is underconfident.
point, slow, default = (scores.loc[name] for name in fits)
assert slow["Mean σ"] < 0.015
assert abs(slow["Mean confidence"] - point["Mean confidence"]) < 0.02
assert 0.37 < default["Mean σ"] < 0.44
assert fits["MFV, slow"].history[-1]["loss"] > 10 * fits["MFV, default"].history[-1]["loss"] > 0
assert abs(default["Accuracy"] - point["Accuracy"]) < 0.02
assert default["Mean confidence"] < default["Accuracy"] - 0.1
assert change.mean() > margin

# %% after="by_pixel = "
# Blank pixels are at the prior, and the centre is lower, but still large.
assert abs(by_pixel[ink == 0].mean() - 5**-0.5) < 0.01
assert 0.28 < by_pixel[ink > 0.3].mean() < 0.4
assert 26_000 < flatten_util.ravel_pytree(start.weights()[0])[0].size < 27_000
# Halving the prior's standard deviation costs 0.3 a weight, and in all more than the whole loss.
cost = 0.5**2 / 2 - np.log(0.5) - 0.5
assert round(cost, 1) == 0.3
assert 26_000 * cost > 8000 > fits["MFV, default"].history[-1]["loss"]
assert scores["NLL"].idxmin() == "MFV, slow"
