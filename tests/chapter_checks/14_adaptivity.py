# %% after="def conditional_coverage("
# The two methods by hand. Method B is the package's aps with a threshold of 0.9.
from dataclasses import replace

assert np.allclose(conditional_coverage(easy_and_hard, easy_and_hard, 0.9), 0.9)
assert np.isclose(np.dot([0.8, 0.2], easy_and_hard[:, 0]), 0.9)
aps = replace(conformal.calibrate(easy_and_hard, [0, 0], 0.5, "aps"), threshold=0.9)
for row, kept in zip(easy_and_hard, ([18 / 19, 0], [1, 2 / 3]), strict=True):
    assert np.allclose(aps.predict(np.tile(row, (50_000, 1)), 0).mean(axis=0), kept, atol=0.01)
assert round(0.8 * 18 / 19 + 0.2 * 5 / 3, 2) == 1.09

# Equation (14.3) holds with tied labels too.
tied = np.array([[0.52, 0.12, 0.12, 0.12, 0.12]])
assert np.allclose(conditional_coverage(tied, tied, 0.9), 0.9)

# %% after="starts = np.cumsum("
assert np.allclose(np.clip((0.9 - starts) / lengths, 0, 1), [1, 1, 2 / 3, 0])

# %% after="def simulated_coverage("
# Equation (14.2) agrees with the package's sets, and Equation (14.3) holds.
generator = np.random.default_rng(1)
x = generator.integers(len(theta), size=100_000)
y = generator.multinomial(1, theta[x]).argmax(axis=1)
for name, a, top in ("Point estimate", 0.01, 0.96), ("Posterior", 0.3, 0.52):
    p = counts + a + tie_breaker
    p /= p.sum(axis=1, keepdims=True)
    assert np.allclose(p[times_seen == 1].max(axis=1), top, atol=0.005)
    assert np.allclose(conditional_coverage(p, p, 0.8), 0.8)
    sets = conformal.calibrate(p[toy_inputs], toy_labels, alpha, "aps").predict(p[x], 0)
    assert abs(simulated[name].mean() - metrics.coverage(sets, y)) < 0.004
    assert abs(simulated[name].mean() - (1 - alpha)) < 0.01
assert np.mean(np.sort(theta)[:, -2:].sum(axis=1) > 0.5) > 0.9

assert by_times_seen.loc[[1, 3], "Point estimate"].between(0.75, 0.85).all()
assert by_times_seen.loc[100, "Point estimate"] > 0.97
assert np.allclose(by_times_seen["Posterior"], 1 - alpha, atol=0.025)
assert simulated.loc[1, "Posterior"].min() < 0.5

# Exercise 1.
wrong = pd.Series(simulated_coverage(3)).groupby(times_seen).mean()
assert np.allclose([wrong.min(), wrong.mean(), wrong.max()], [0.85, 0.9, 0.95], atol=0.01)

# %% after="def coverage_gap("
assert np.isclose(coverage_gap(covered_by_a, difficulty), 8)
assert np.isclose(coverage_gap(np.repeat([1, 0, 1, 0], [72, 8, 18, 2]), difficulty), 0)
# Question 1.
hits = np.repeat([1, 0, 1, 0], [282, 18, 78, 22])
assert np.isclose(coverage_gap(hits, np.repeat([0, 1], [300, 100])), 6)

# %% after="toy_gaps = pd.DataFrame("
five, every = toy_gaps.to_numpy()
assert (five <= every).all()
assert five[1] < 1
assert every[1] > 5

# %% after="def gap_from_chance("
# Each fifth is compared with the mean of all five, which leaves 4/5 of its variance.
for n, stated in (500, 2.1), (8000, 0.5):
    formula = 100 * np.sqrt(2 / np.pi * 4 / 5 * 0.09 / (n / 5))
    assert round(formula, 1) == stated
    assert np.isclose(gap_from_chance(np.arange(n) < 0.9 * n, np.arange(n) % 5), formula, rtol=0.07)
assert round(chance, 1) == 0.5

# %% after="size_fractions = ["
assert np.round(size_fractions, 3).tolist() == [0.042, 0.825, 0.133]
assert round(size_coverages[1], 2) == 0.93
assert np.isclose(size_coverages[1] * size_fractions[1], 0.8 * 0.9 + 0.2 / 3 * 0.7)
parts = 100 * np.array(size_fractions) * np.abs(np.array(size_coverages) - 0.9)
assert round(parts.sum(), 1) == 7.6
assert np.isclose(parts[0], parts.sum() / 2)

# %% after="def trials("
assert probs["SGD"].max(axis=1).mean() > metrics.accuracy(probs["SGD"], labels) + 0.1
for (score, _), curve in curves.items():
    assert abs(curve.mean() - (1 - alpha)) < 0.006
    assert score == "aps" or (curve[0] > 0.98 and curve[-1] < 0.8)

# The chapter's gap agrees with the package's coverage of each group.
sets = conformal.credible_sets(probs["MFV"], alpha)
hits = sets[np.arange(len(labels)), labels]
for ours, theirs in (
    (labels, metrics.class_coverage(sets, labels)),
    (sets.sum(axis=1), metrics.size_stratified_coverage(sets, labels)),
):
    gap = 100 * np.average(np.abs(theirs.coverage - hits.mean()), weights=theirs.counts)
    assert np.isclose(coverage_gap(hits, ours), gap)

# Exercise 3.
p, shared, separate, each = probs["MFV"], [], [], []
for seed, (test, hits, _) in enumerate(outcomes["aps", "MFV"]):
    cal, _ = conformal.calibration_split(len(p), 1000, seed)
    fitted = conformal.calibrate(p[cal], labels[cal], alpha, "aps", seed)
    sets = conformal.by_class(fitted).predict(p[test], seed)
    shared.append(coverage_gap(hits, labels[test]))
    separate.append(coverage_gap(sets[np.arange(len(test)), labels[test]], labels[test]))
    each.append(100 * metrics.class_coverage(sets, labels[test]).coverage)
assert np.mean(separate) > np.mean(shared)
assert np.abs(np.mean(each, axis=0) - 90).mean() < 1
assert round(np.std(each, axis=0).mean()) == 3

# %% after="def summarise("
gap, by_size, empties, size = (summary[column] for column in summary)
assert (gap > 1.5 * chance).all()
assert gap.nlargest(2).index.tolist() == ["SGD", "LAPLACE"]
assert (gap[["ENS", "MFV", "SGHMC"]] < gap["SGD"] / 2).all()
assert 0.4 < gap["SGD+T"] / gap["SGD"] < 0.55
assert gap["SGD"] - gap["SGD+T"] > 0.6 * (gap["SGD"] - gap.min())
assert [round(x) for x in (gap["SGD"], gap["SGD+T"], gap.min())] == [8, 4, 1]
assert by_size.idxmin() == empties.idxmin() == "SGD"
assert size.idxmax() == "SGD+T"
assert (gap[["ENS", "MFV"]] < gap["SGD+T"]).all()
assert conformal.calibrate(probs["SGD"], labels, alpha, "aps").threshold > 0.98
assert empties["SGD"] < 0.5

# Exercise 2.
raps = list(trials("MFV", "raps", penalty=0.1))
rows = summary.loc["MFV"], summarise(raps), summarise(outcomes["thr", "MFV"])
assert rows[0].iloc[0] < rows[1].iloc[0] < rows[2].iloc[0]
assert rows[0].iloc[3] > rows[1].iloc[3] > rows[2].iloc[3]
test, hits, _ = np.hstack(raps)
assert hits[groups_by["ENS"][test] == 4].mean() < curves["aps", "MFV"][4]

# %% after="def gaps_of("
wins, losses = extra < -margin, extra > margin
assert wins.loc["MFV"].all()
assert losses.loc["LAPLACE"].all()
assert wins.loc[["ENS", "SGHMC"]].to_numpy().tolist() == 2 * [[True, False, False]]
assert extra.loc["MFV"].round().between(-2, -1).all()
