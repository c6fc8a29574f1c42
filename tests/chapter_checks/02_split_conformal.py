# %% after="tens = ["
assert np.allclose(shares, 0.1, atol=0.01)

# %% after="def threshold("
fitted = conformal.calibrate(probs[cal], labels[cal], alpha, score="thr")
assert tau == fitted.threshold
assert np.array_equal(sets, fitted.predict(probs[test]))
assert round(metrics.coverage(cred, labels[test]), 3) == 0.865
assert abs(metrics.coverage(sets, labels[test]) - 0.95) < 0.01
assert metrics.set_size(sets) > metrics.set_size(cred)
assert 1 - tau < 0.001

# Fewer than 19 examples give full sets; Question 1; Exercises 1 and 2.
assert threshold(np.zeros(18), 0.05) == np.inf > threshold(np.zeros(19), 0.05)
assert [rank(30, 0.1), rank(20, 0.05), rank(1000, 0.05)] == [28, 20, 951]

# %% after="def exact_coverage("
assert distinct == Fraction(rank(5, 0.4), 6) == Fraction(4, 6)
assert tied == 1

# %% after="rng.dirichlet("
for model, p in models.items():
    rows = []
    for a, b in splits:
        s = conformal.calibrate(p[a], labels[a], alpha, "thr").predict(p[b])
        rows.append([metrics.coverage(s, labels[b]), metrics.set_size(s)])
    coverage, mean_size = np.mean(rows, axis=0)
    assert np.allclose(coverage, 0.95, atol=0.003)
    assert (mean_size > 9) == (model == "noise")

# Exercise 3: every class is covered, with about three times the spread of one threshold.
per_class = []
for a, b in splits:
    taus = np.array([threshold(1 - p_true[a][labels[a] == c], alpha) for c in range(10)])
    hit = 1 - p_true[b] <= taus[labels[b]]
    per_class.append([hit[labels[b] == c].mean() for c in range(10)])
assert (np.mean(per_class, axis=0) > 0.945).all()
assert 2.5 < np.std(per_class, axis=0).mean() / math.sqrt(alpha * (1 - alpha) / n) < 3.5


# %% after="def coverages("
def beta_law(n):
    k = rank(n, alpha)
    return stats.beta(k, n + 1 - k)


for size, simulated in seen.items():
    assert stats.kstest(simulated, beta_law(size).cdf).statistic < 0.035
    assert round(simulated.mean(), 2) == 0.95
assert 0.08 < beta_law(39).cdf(0.9) < 0.1
assert np.round(beta_law(1000).interval(0.9), 3).tolist() == [0.938, 0.961]
assert 0.45 < beta_law(10_000).cdf(0.95) < 0.5

# The spread of the coverage that is measured on a finite test set.
own = np.random.default_rng(0)
draws = (own.choice(population, 2000, replace=False) for _ in range(2000))
measured = [np.mean(s[1000:] <= threshold(s[:1000], alpha)) for s in draws]
expected = math.sqrt(alpha * (1 - alpha) * (1 / 1000 + 1 / 1000))
assert round(expected, 2) == 0.01
assert abs(np.mean(measured) - rank(n, alpha) / 1001) < 0.0007
assert abs(np.std(measured) / expected - 1) < 0.1

# Exercise 1: the plain quantile of 20 scores covers a little over 19/21.
taus = np.quantile(own.choice(population, (5000, 20)), 0.95, axis=1)
assert 19 / 21 < np.searchsorted(population, taus, "right").mean() / len(population) < 0.92

# %% after="by_class = covered"
assert by_class.mean()["deer"] < 0.94 < 0.97 < by_class.mean().max()
assert by_outcome.mean()["right"] == 1
assert 0.8 < by_outcome.mean()["wrong"] < 0.85

# %% after="unseen = np.isin("
assert 0.17 < shares[-1] < 0.23
assert metrics.coverage(1 - p <= tau, y) < 0.9
