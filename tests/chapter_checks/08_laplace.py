# %% after="def draw_parabola("
# The example with one weight, and its marginal likelihood.
best = optimize.brentq(lambda w: -4 * special.expit(-w) + 0.25 * w, 0, 5)
p = special.expit(best)
curvature = 4 * p * (1 - p) + 0.25
assert round(p, 3) == 0.877
assert np.allclose([best, curvature, curvature**-0.5], [1.97, 0.68, 1.21], atol=0.005)
assert np.allclose([4 * 0.123, 0.25 * 1.97], 0.49, atol=0.005)
terms = 0.877**4, 0.25 * 1.97**2 / 2, np.log(0.68 / 0.25) / 2
assert np.allclose(terms, [0.59, 0.49, 0.50], atol=0.005)
assert round(0.59 * np.exp(-0.99), 2) == 0.22
assert round(stats.norm(0, 2).expect(lambda w: special.expit(w) ** 4), 2) == 0.23

# The two examples of the probit link, and Exercise 1.
divisor = np.sqrt(1 + np.pi * 7.6 / 8)
assert abs(divisor - 2) < 0.01
assert round(special.expit(2), 2) == 0.88
assert round(special.expit(2 / divisor), 2) == 0.73
assert round(stats.norm(2, 7.6**0.5).expect(special.expit), 2) == 0.73
assert round(special.softmax(np.array([2, 0]) / divisor)[0], 2) == 0.73
assert [np.argmax(each / np.sqrt([4, 1])) for each in np.array([[4, 3], [0, -1]])] == [1, 0]

# The variance of the logits for the example of Figure 8.6.
of_classes = np.array([[1, -1], [-1, 1]]) / 4
apart = np.array([1, -1]) / np.sqrt(2)
precision = np.kron(np.outer([1, 2], [1, 2]), of_classes) + np.eye(4)
from_bias = apart @ np.linalg.solve(of_classes + np.eye(2), apart)
for features, wanted in ([1, 2], 2.1), ([2, -1], 5.7):
    axis = np.kron(features, apart)
    assert round(axis @ np.linalg.solve(precision, axis) + from_bias, 1) == wanted

# The numbers that Kronecker factors save, in millions.
assert round((512 * 10) ** 2 / 1e6) == 26
assert round((512 * 1000) ** 2 / 1e6, -3) == 262_000
assert [round((512**2 + K**2) / 1e6, 2) for K in (10, 1000)] == [0.26, 1.26]

# %% after="def adam_step("
# Training reached the minimum, and the flat weights are laid out as the package's are.
assert np.abs(jax.jit(jax.grad(energy))(w_hat)).max() < 1e-3
by_haiku = hk.transform(problem.network).apply(unravel(w_hat), None, x)
assert np.allclose(by_haiku, toy.logits(w_hat, x), atol=1e-4)

# %% after="def gauss_newton("
from numpyro.infer import SVI, Trace_ELBO, autoguide, init_to_value

kept, dropped = np.linalg.eigvalsh(H), np.linalg.eigvalsh(exact_H - H)
assert kept[0] > lam - 1e-6
assert dropped[0] < -0.05
assert kept[-1] / 4 < dropped[-1] < kept[-1]

# NumPyro's Laplace approximation is the Gaussian with the exact Hessian.
start = init_to_value(values={"w": w_hat})
guide = autoguide.AutoLaplaceApproximation(toy.model, init_loc_fn=start)
svi = SVI(toy.model, guide, optax.sgd(1e-3), Trace_ELBO())
peak = svi.run(jax.random.key(0), 100, x, y, progress_bar=False).params
gaussian = jax.jit(guide.get_posterior)(peak)
assert np.allclose(gaussian.mean, w_hat, atol=1e-3)
assert np.allclose(gaussian.precision_matrix, exact_H, atol=0.02)

# %% after="def linearised("
rises, accuracies = {}, {}
for each in toy.logits, linearised:
    rises[each] = jax.vmap(energy, (0, None))(samples, each).mean() - energy(w_hat)
    accuracies[each] = (predict(each, samples, x).argmax(-1) == y).mean()
assert 80 < rises[toy.logits] < 130
assert 1.3 * 16.5 < rises[linearised] < rises[toy.logits] / 3
assert abs(accuracies[toy.logits] - 0.7) < 0.04
assert accuracies[toy.logits] < 0.8 < accuracies[linearised]

# The Gauss-Newton matrix is the linearised network's Hessian, and its parabola rises by 16.5.
hessian = np.array(jax.jit(jax.hessian(lambda w: energy(w, linearised)))(w_hat))
assert np.allclose(hessian, H, atol=0.01)
offsets = np.array(sample_gaussian(w_hat, H, 20_000) - w_hat) @ np.linalg.cholesky(hessian)
assert np.allclose(np.cov(offsets.T), np.eye(33), atol=0.05)
assert abs((offsets**2).sum(axis=1).mean() / 2 - 16.5) < 0.2

# %% after="def logit_variances("
# The last layer's exact Hessian is a sum of Kronecker products. Its weights come last in w.
products = [
    np.kron(np.outer(features, features), np.diag(p) - np.outer(p, p))
    for features, p in zip(train_phi, train_p, strict=True)
]
assert np.allclose(sum(products) + lam * np.eye(15), exact_H[18:, 18:], atol=1e-3)

# The derivation of the logits' variance, against the dense matrices.
J = np.kron(phi[0], np.eye(3))
dense = J @ np.linalg.solve(np.kron(A, B) + lam * np.eye(15), J.T)
assert np.allclose(dense + np.linalg.inv(B + lam * np.eye(3)), u * sigma2[0] @ u.T)

# %% after="def probit("
assert difference < 1e-4
narrower = posteriors.Laplace(prior_precision=10.0, link="probit")
narrow = posteriors.fit(narrower, problem.network, (x, y), start=trained, progress=False)
assert np.allclose(narrow.predict(problem.grid), probit(f, logit_variances(phi, 10.0)), atol=1e-4)

# %% after="without_first = sigma2.copy()"
assert abs(beta[0]) < 1e-9
assert np.allclose(u[:, 0] ** 2, 1 / 3)
assert np.allclose(sigma2[:, 0], ((phi**2).sum(axis=1) + 1) / lam)
sampled = by_sampling.mean(axis=0)
assert np.allclose(monte_carlo(f, without_first).mean(axis=0), sampled)
gap, gap_without = (np.abs(probit(f, s) - sampled).mean() for s in (sigma2, without_first))
assert gap_without < gap / 3
top, top_with, top_without = (
    p.max(axis=1).mean() for p in (sampled, by_probit, probit(f, without_first))
)
assert top_with < top - 0.04
assert 0 < top_without - top < (top - top_with) / 2

# Exercise 2.
s = logit_variances(phi, lam, 1e6 * beta * [0, 1, 1])
assert np.allclose(monte_carlo(f, s).mean(axis=0), special.softmax(f, axis=1), atol=0.01)
assert 0 < probit(f, s).max(axis=1).mean() - top_with < 0.02

# %% after="measured = toy.distances("
_, alone, original, linear, exact, by_draws, by_formula = comparison.iloc[:, 0]
assert min(original, linear, exact, by_formula) > alone
assert 0.7 * alone < by_draws < alone
assert np.allclose([original, exact], [0.24, 0.12], atol=0.02)
assert original > 1.5 * max(linear, exact)
for column in 2, 3:  # the mutual information, near the data and far from them
    nuts, _, *all_weights, last_layer, _ = measured.iloc[:, column]
    assert min(all_weights) > 1.3 * nuts
assert last_layer < 0.7 * nuts

# %% after="def log_marginal_likelihood("
by_package = posteriors.Laplace(prior_precision="evidence")
tuned = posteriors.fit(by_package, problem.network, (x, y), start=trained, progress=False)
assert np.isclose(chosen, tuned.history[0]["prior_precision"], rtol=0.02)
assert lam / 2 < chosen < 2 * lam

# %% after="network_confidence = "
assert confidences["probit"][0] < 0.5
assert np.ptp(confidences["Monte Carlo"]) < np.ptp(confidences["probit"]) / 4
for curve in confidences.values():
    assert abs(curve[-1] - network_confidence) < 0.005

# %% after="report = pd.DataFrame.from_dict("
assert (len(digits.train.labels), len(labels)) == (2500, 2000)
assert default.history[0]["prior_precision"] == 5
assert tuned_delta > 1
assert all(abs(metrics.accuracy(p, labels) - 0.92) < 0.01 for p in test_probs.values())
*_, by_draws, by_formula, by_tuned = report["Size of 95% credible sets"]
assert by_formula > 2 * by_draws
assert by_tuned - by_draws < (by_formula - by_draws) / 3
laplace_fits = dict(list(paired.items())[2:])
assert all(mean + margin > 0 for mean, margin in laplace_fits.values())
assert all(mean > 0 for mean, _ in laplace_fits.values())
assert all(mean < 1.2 * margin for name, (mean, margin) in paired.items() if "Monte" in name)
errors = {
    name: abs(p.max(axis=1).mean() - metrics.accuracy(p, labels)) for name, p in test_probs.items()
}
assert all("Monte" in name for name in sorted(errors, key=errors.get)[:2])
assert laplace_fits.pop("Probit, δ = 1")[0] > 0.1
assert all(abs(mean) < 0.015 for mean, _ in laplace_fits.values())
