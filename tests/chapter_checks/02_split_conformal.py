# %% after="shares = np.bincount(ranks)"
assert np.allclose(shares, 0.1, atol=0.01)

# %% after="tau = threshold(true_scores[cal], alpha)"
fitted = conformal.calibrate(probs[cal], labels[cal], alpha, score="thr")
assert tau == fitted.threshold
assert np.array_equal(sets, fitted.predict(probs[test]))
assert round(metrics.coverage(credible, labels[test]), 3) == 0.865
assert abs(metrics.coverage(sets, labels[test]) - 0.95) < 0.01
assert metrics.set_size(sets) > metrics.set_size(credible)
assert 1 - tau < 0.001

# The example with nine images, and the reason for exact fractions.
assert rank(9, 0.2) == 8
assert threshold(nine, 0.2) == conformal.threshold(nine, 0.2) == 0.75
assert (1 - np.array([0.6, 0.3, 0.1]) <= 0.75).tolist() == [True, True, False]
assert [math.ceil(10 * (1 - 0.7)), rank(9, 0.7)] == [4, 3]

# Fewer than 19 examples give full sets; Question 1; Exercises 1 and 2.
assert threshold(np.zeros(18), 0.05) == np.inf > threshold(np.zeros(19), 0.05)
assert [rank(30, 0.1), rank(20, 0.05), rank(1000, 0.05)] == [28, 20, 951]

# %% after="def exact_coverage("
assert distinct == Fraction(rank(5, 0.4), 6) == Fraction(4, 6)
assert tied == 1
passes = [own <= threshold(np.delete(six, i), 0.4) for i, own in enumerate(six)]
assert passes == [True] * 4 + [False] * 2

# %% after="averages = pd.DataFrame("
assert np.allclose(averages["Coverage"], 0.95, atol=0.003)
assert (averages["Mean set size"] > 9).tolist() == [False, False, False, True]
assert 0 < metrics.set_size(sets) - averages.loc["SGD", "Mean set size"] < 0.3
assert round(averages.loc["SGHMC", "Mean set size"], 1) == 2.3
wide = conformal.credible_sets(clean["sghmc"].probs, alpha)
assert round(metrics.set_size(wide), 1) == 3.8
assert round(metrics.coverage(wide, labels), 2) == 0.99

# Exercise 3: every class is covered, with about three times the spread of one threshold.
per_class = []
for a, b in splits:
    taus = np.array([threshold(true_scores[a][labels[a] == c], alpha) for c in range(10)])
    hit = true_scores[b] <= taus[labels[b]]
    per_class.append([hit[labels[b] == c].mean() for c in range(10)])
assert (np.mean(per_class, axis=0) > 0.945).all()
assert 2.5 < np.std(per_class, axis=0).mean() / math.sqrt(alpha * (1 - alpha) / n) < 3.5


# %% after="law.interval(0.9)"
def beta_law(n):
    k = rank(n, alpha)
    return stats.beta(k, n + 1 - k)


for size, coverages in simulated.items():
    assert stats.kstest(coverages, beta_law(size).cdf).statistic < 0.035
    assert round(coverages.mean(), 2) == 0.95
    assert np.isclose(beta_law(size).std(), math.sqrt(alpha * (1 - alpha) / (size + 2)))
assert 0.08 < beta_law(39).cdf(0.9) < 0.1
assert np.round(beta_law(1000).interval(0.9), 3).tolist() == [0.938, 0.961]
assert 0.45 < beta_law(10_000).cdf(0.95) < 0.5

# The spread of the coverage that is measured on a finite test set.
population = np.sort(true_scores)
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

# Exercise 2.
assert stats.beta(966, 35).cdf(0.95) <= 0.01 < stats.beta(965, 36).cdf(0.95)

# %% after="by_class = is_covered"
assert round(is_covered.mean(), 3) == 0.95
assert by_class.mean()["bird"] < 0.93 < 0.97 < by_class.mean()["car"]
assert by_class.mean()["bird"] + 2 * by_class.sem()["bird"] < 0.95
assert by_outcome.mean()["right"] == 1
assert (1 - probs.max(axis=1) <= threshold(true_scores, alpha)).all()
assert 0.8 < by_outcome.mean()["wrong"] < 0.81
assert abs(is_right.mean() - 0.75) < 0.01

# %% after="shifted_shares = np.bincount("
assert 0.17 < shifted_shares[-1] < 0.23
assert round(shifted_coverage, 2) == 0.89
