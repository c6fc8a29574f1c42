# %% after="def descend("
# Training reached the bottom, and the flat weights are laid out as NUTS's draws are.
assert np.abs(jax.jit(jax.grad(energy))(w_map)).max() < 1e-3
assert np.allclose(logits(problem.nuts[0], x), toy.logits(problem.nuts[0], x), atol=1e-4)

# %% after="def laplace_draws("
rises, accuracies = {}, {}
for each in logits, linearised:
    rises[each] = jax.vmap(energy, (0, None))(draws, each).mean() - energy(w_map)
    accuracies[each] = (jax.vmap(each, (0, None))(draws, x).argmax(-1) == y).mean()
assert 80 < rises[logits] < 130
assert 1.3 * 16.5 < rises[linearised] < rises[logits] / 3
assert accuracies[logits] < 0.8 < accuracies[linearised]

# The Gauss-Newton matrix is the linearised network's Hessian, and its parabola rises by 16.5.
H = np.array(jax.jit(jax.hessian(lambda w: energy(w, linearised)))(w_map))
offsets = np.array(laplace_draws(lam, 20_000) - w_map) @ np.linalg.cholesky(H)
assert np.allclose(np.cov(offsets.T), np.eye(33), atol=0.05)
assert abs((offsets**2).sum(axis=1).mean() / 2 - 16.5) < 0.2

# %% after="guide = AutoLaplaceApproximation("
assert np.allclose(gaussian.mean, w_map, atol=1e-3)
exact = jax.jit(jax.hessian(energy))(w_map)
assert np.allclose(gaussian.precision_matrix, exact, atol=0.02)

# %% after="def probit("
assert abs(difference).max() < 1e-4
narrower = Laplace(prior_precision=10.0, link="probit")
narrow = fit(narrower, network, (x, y), start=start, progress=False)
assert np.allclose(narrow.predict(problem.grid), probit(f, variances(phi, 10.0)), atol=1e-4)

# The derivation of the logits' variance, against the dense matrices.
A, B = V * a @ V.T, u * beta @ u.T
J = np.kron(phi[0], np.eye(3))
dense = J @ np.linalg.solve(np.kron(A, B) + lam * np.eye(15), J.T)
assert np.allclose(dense + np.linalg.inv(B + lam * np.eye(3)), u * sigma2[0] @ u.T)

table = toy.distances({"SGD": [softmax(f, axis=1)]} | predictions | links)
near, far = table["distance, near"], table["disagreement, far"]
assert near["Network"] > 1.5 * max(near["Linearised"], near["NumPyro"])
assert table["disagreement, near"]["Linearised"] > 1.3 * table["disagreement, near"]["NUTS"]
assert far[["Network", "Linearised", "NumPyro"]].min() > 1.3 * far["NUTS"]
assert far["Monte Carlo"] < 0.7 * far["NUTS"]
distance, top = table["distance, far"].drop("NUTS"), table["top probability"]
assert distance.min() > 0.7 * distance["SGD"]
assert top["Probit"] < top["Monte Carlo"] - 0.04

# The variance that should not count.
assert abs(beta[0]) < 1e-9
assert np.allclose(u[:, 0] ** 2, 1 / 3)
assert np.allclose(sigma2[:, 0], ((phi**2).sum(axis=1) + 1) / lam)
without, sampled = sigma2 * [0, 1, 1], links["Monte Carlo"].mean(axis=0)
assert np.allclose(monte_carlo(f, without).mean(axis=0), sampled)
gap, gap_without = (np.abs(probit(f, s) - sampled).mean() for s in (sigma2, without))
assert gap_without < gap / 3

# Exercise 2.
s = variances(phi, lam, 1e6 * beta * [0, 1, 1])
assert np.allclose(monte_carlo(f, s).mean(axis=0), softmax(f, axis=1), atol=0.01)
assert abs(probit(f, s).max(axis=1).mean() - top["Probit"]) < 0.02

# %% after="chosen = deltas["
tuned = fit(Laplace(prior_precision="evidence"), network, (x, y), start=start, progress=False)
assert np.isclose(chosen, tuned.history[0]["prior_precision"], rtol=0.02)
assert lam / 2 < chosen < 2 * lam

# %% after="tops, some = "
assert tops["Probit"][0] < 0.5
assert np.ptp(tops["Monte Carlo"]) < np.ptp(tops["Probit"]) / 4
for curve in tops.values():
    assert abs(curve[-1] - softmax(f, axis=1).max(axis=1).mean()) < 0.005

# %% after="sets = results.coverage_table("
summary = sets.pivot_table(["coverage", "size"], ["severity", "method"], "set")
clean, at_45 = summary.loc[0], summary.loc[1]["coverage"]
assert np.allclose(clean["coverage"][["thr", "aps"]], 0.95, atol=0.006)
size, cred, default = clean["size"]["cred"], at_45["cred"], "Probit, δ = 1"
assert size[default] > 1.3 * size.drop(default).max()
assert cred[default] > cred.drop(default).max() + 0.1
assert fits["Probit, evidence"].history[0]["prior_precision"] > 1
assert np.ptp(at_45["thr"]) < np.ptp(cred) / 2
