# %% after="nine_probs = np.array("
# The last two columns of the table, the thresholds, and the sets of A, B and C.
by_hand = {
    "thr": ([0.10, 0.20, 0.70, 0.05, 0.30, 0.50, 0.90, 0.40, 0.55], 0.70, [1, 2, 1]),
    "aps": ([0.45, 0.72, 0.81, 0.19, 0.56, 0.30, 0.94, 0.06, 0.36], 0.81, [1, 2, 3]),
}
for kind, (column, line, sizes) in by_hand.items():
    scores = of_true_labels(SCORES[kind](nine_probs, nine_u), nine_labels)
    tau = conformal.threshold(scores, alpha=0.2)
    assert np.allclose([*scores, tau], [*column, line])
    assert (SCORES[kind](new_probs, new_u) <= tau).sum(axis=1).tolist() == sizes
assert np.allclose(aps_scores(new_probs, new_u)[2], [0.046, 0.488, 0.766])
assert np.array_equal(np.c_[sketch, sketch_u], np.c_[new_probs, new_u])

# The table that adds the labels of A and C in order.
added = np.sort(new_probs[[0, 2]].ravel())[::-1]
assert np.allclose(added.cumsum() / 2, [0.475, 0.705, 0.845, 0.975, 0.995, 1])

# Exercise 1, and the easy image's empty sets, on a fine grid of U.
grid = np.linspace(0, 1, 10_001)[:, None]
for p, shares in (new_probs[0], [0.853, 0, 0]), (new_probs[2], [1, 1, 0.269]):
    kept = (aps_scores(p[None], grid) <= 0.81).mean(axis=0)
    assert np.allclose([*kept, kept @ p], [*shares, 0.81], atol=0.001)
assert round((aps_scores(np.array([[0.96, 0.04]]), grid) > 0.9).all(axis=1).mean(), 2) == 0.06

# The tops and the bottoms of the bars.
for u, ends in (1, [0.5, 0.8, 1]), (0, [0, 0.5, 0.8]):
    assert np.allclose(aps_scores(np.array([[0.5, 0.3, 0.2]]), u), ends)

# Questions 1 and 2.
assert np.allclose(aps_scores(np.array([[0.5, 0.3, 0.2]]), 0.5), [0.25, 0.65, 0.9])
assert all((aps_scores(np.full((1, 10), 0.1), u) <= 0.9).sum() == 9 for u in (0.01, 0.99))

# %% after="def summary("
assert metrics.ece(probs, labels) < 0.02
assert round(metrics.accuracy(probs, labels), 2) == 0.77
assert np.allclose(both["Coverage"], 0.9, atol=0.02)
assert both.loc["thr", "Mean size"] < 0.85 * both.loc["aps", "Mean size"]
assert both.loc["aps", "Empty sets"] > 0

# Given the same random numbers, the package makes the same sets.
for kind, sets in ("thr", thr_sets), ("aps", aps_sets):
    own = np.random.default_rng(0)
    fitted = conformal.calibrate(probs[cal], labels[cal], alpha, score=kind, seed=own)
    scores = of_true_labels(SCORES[kind](probs[cal], u_cal), labels[cal])
    assert np.isclose(conformal.threshold(scores, alpha), fitted.threshold)
    assert np.array_equal(sets, fitted.predict(probs[test], own))

# %% after="def draw_groups("
covered = {key: pair[0] for key, pair in groups.items()}
sizes = {key: pair[1] for key, pair in groups.items()}
assert 0.78 < covered["mfv", "thr"][0] < 0.83
assert covered["mfv", "thr"][4] > 0.99
assert np.allclose(covered["mfv", "aps"], 0.9, atol=0.015)
assert sizes["mfv", "aps"][0] > sizes["mfv", "thr"][0] + 1
assert np.ptp(covered["sgd", "aps"]) > 0.1
assert np.allclose(covered["sgd", "thr"], covered["sgd", "aps"], atol=0.02)
assert np.max(list(sizes.values())) < 4  # the top of the axis

# SGD's middle group is confident, often wrong, and mostly given one label.
p = clean["sgd"].probs
middle = np.argsort(p.max(axis=1))[4000:6000]
assert round(p[middle].max(axis=1).mean(), 2) == 0.99
assert metrics.accuracy(p[middle], labels[middle]) < 0.8
for kind in SCORES:
    assert covered["sgd", kind].argmin() == 2
    assert sizes["sgd", kind][2] < 1.5
    assert sizes["sgd", kind][0] > 3

# Exercise 3: with a temperature, SGD's aps sets are more even, and larger on hard images.
tune, rest = conformal.calibration_split(len(labels), 1000, seed=1)
logits = np.log(p)
grid = np.linspace(1, 5, 41)
best = min(grid, key=lambda t: metrics.nll(special.softmax(logits[tune] / t, 1), labels[tune]))
coverage, size = by_confidence(special.softmax(logits[rest] / best, 1), labels[rest], "aps")
assert np.ptp(coverage) < min(0.05, np.ptp(covered["sgd", "aps"]) / 3)
assert size[0] > sizes["sgd", "aps"][0]

# %% after="hardest = hardest_first["
from scipy import stats

for rows in hardest, easiest:
    assert len(rows) == len(test) / 5
    assert stats.kstest(random_scores[rows], "uniform").statistic < 0.05
    assert stats.kstest(top_scores[rows], "uniform").statistic > 0.25

# Exercise 2: what a moderate penalty does, and a very large one.
none, moderate, large = (
    conformal.calibrate(probs[cal], labels[cal], alpha, "raps", penalty=penalty).predict(
        probs[test], seed=1
    )
    for penalty in (0, 0.1, 1)
)
assert moderate.sum() < none.sum()
assert abs(metrics.coverage(none[hardest], labels[test][hardest]) - 0.9) < 0.02
assert metrics.coverage(moderate[hardest], labels[test][hardest]) < 0.85
assert np.ptp(large.sum(axis=1)) <= 1

# %% after="tried = summary("
easy = tried["Coverage of the easiest images"]
assert np.allclose(tried["Coverage"].iloc[:3], 0.9, atol=0.02)
assert abs(easy["Random U"] - 0.9) < 0.02
assert easy["U = 1"] < 0.6
assert metrics.empty_rate(variants["U = 1"][easiest]) > 0.99 * (1 - easy["U = 1"])
assert easy["U = 0"] > 0.99
assert tried.loc["U = 0", "Empty sets"] == 0
assert tried.loc["Mixed", "Coverage"] > 0.99
assert (tried["Mean size"].iloc[[1, 3]] > 2 * tried["Mean size"].iloc[0]).all()

# %% after="formula = np.maximum("
assert np.allclose(rates["aps"], formula, atol=0.05)
confidence = empty["confidence"]
assert round(confidence[empty["thr"]].max(), 2) == round(confidence[~empty["thr"]].min(), 2) == 0.37
assert confidence[empty["aps"]].min() > at_75["aps"].threshold
assert round(at_75["aps"].threshold, 2) == 0.77

# %% after="filling = summary("
assert round(filling["Empty sets"].iloc[0], 3) == 0.035
assert round(filling["Coverage"].diff().iloc[1], 3) == 0.034
assert filling["Empty sets"].iloc[1] == 0 < filling["Empty sets"].iloc[0]
assert filling["Coverage"].diff().iloc[1] > max(0.015, 0.9 * filling["Empty sets"].iloc[0])
own = np.random.default_rng(0)
fitted = conformal.calibrate(probs[cal], labels[cal], alpha, score="aps", seed=own)
assert np.array_equal(filled_sets, fitted.predict(probs[test], own, allow_empty=False))

# %% after="def gallery("
assert len(digits.train.labels) == 2500
sizes = {kind: sets[digit_rows].sum(axis=1) for kind, sets in digit_sets.items()}
assert all(size[0] == 1 < size[-1] for size in sizes.values())
assert sizes["thr"][-1] < min(sizes["aps"][-1], sizes["cred"][-1])
hit = {kind: sets[digit_rows, digit_labels[digit_rows]] for kind, sets in digit_sets.items()}
assert (~hit["thr"]).sum() == 4
assert sizes["thr"].max() == 2
assert (hit["aps"] & ~hit["thr"])[3:].all()

# %% after="organ_names = ["
assert round(metrics.accuracy(organs.probs, organs.labels), 2) == 0.97
assert len(pictures) == len(pictured) == 33
assert all(sets[organ_rows].sum(axis=1).max() <= 3 for sets in organ_sets.values())
(lung,) = organ_rows[organs.labels[organ_rows] == organ_names.index("right lung")]
assert organs.probs[lung].max() > 0.9
assert organ_sets["thr"][lung].sum() == 1
for sets in organ_sets.values():
    missed = [organ_names[organs.labels[i]] for i in organ_rows if not sets[i, organs.labels[i]]]
    assert missed == ["right lung", "heart"]
