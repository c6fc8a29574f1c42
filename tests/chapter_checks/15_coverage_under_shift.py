# %% after="def weighted_threshold("
from helpers.conformal import weighted

# The hand example, on the page and in the package.
assert np.isclose((3 / 2) / (2 / 4), 3)
assert weighted_threshold(scores, np.ones(6), 1, 0.3) == conformal.threshold(scores, 0.3) == 0.6
assert [weighted_threshold(scores, weights, own, 0.3) for own in (1, 5)] == [0.8, np.inf]
theirs = weighted.weighted_thresholds(scores, weights, np.array([1, 5]), 0.3)
assert theirs.tolist() == [0.8, np.inf]
assert np.isclose(conformal.effective_sample_size(weights), 10**2 / 22)

# The theorem: with true weights the sets cover, and without them they do not.
rng, hits = np.random.default_rng(0), []
for _ in range(3000):
    is_old = rng.random(21) < [1 / 3] * 20 + [3 / 5]
    s, w = rng.random(21) + 0.5 * is_old, 1 + 2 * is_old
    hits.append([s[-1] <= weighted_threshold(s[:-1], v[:-1], v[-1], 0.3) for v in (w, w**0)])
with_weights, without = np.mean(hits, axis=0)
assert without < 0.65 < 0.7 < with_weights

# The label-shift example: right for 90% of each class, and now "ill" for 74%.
said = np.eye(2)[np.repeat([0, 1, 0, 1], [45, 5, 5, 45])]
now = np.eye(2)[np.repeat([0, 1], [26, 74])]
assert np.allclose(conformal.label_shift_weights(said, np.repeat([0, 1], 50), now), [0.4, 1.6])

# An input with d(x) = 0.75 gets the weight 3.
weight = conformal.covariate_shift_weights([0, 0, 0, 1], [0, 1, 1, 1], prior_precision=1e-6)
assert np.isclose(weight([1])[0], 3, atol=0.01)

# %% after="def random_split("
assert all(np.array_equal(p.index, saved["mfv", 5].index) for p in saved.values() if p.severity)
for shift in "label shift", "covariate shift", "corruption":
    images = [set(part.images) for part in random_split("mfv", shift, 0)]
    assert len(set.union(*images)) == sum(map(len, images))

# Exercise 1.
found = {19: [], 100: [], 500: []}
for seed in range(200):
    _, _, from_q, test = random_split("mfv", "corruption", seed)
    for n, coverages in found.items():
        fitted = conformal.calibrate(from_q.probs[:n], from_q.labels[:n], 0.05, "thr")
        coverages.append(metrics.coverage(fitted.predict(test.probs), test.labels))
found = pd.DataFrame(found)
assert np.allclose(found.mean(), 0.95, atol=0.01)
assert 0.04 < found[19].std() < 0.05
assert 0.015 < found[100].std() < 0.025

# Exercise 2.
whole, hits = saved["mfv", 5], []
for seed in range(20):
    a, b = conformal.calibration_split(2000, 1000, seed)
    s = conformal.calibrate(whole.probs[a], whole.labels[a], 0.05, "thr").predict(whole.probs[b])
    hits.append(pd.Series(s[np.arange(1000), whole.labels[b]], whole.shift[b]))
each = pd.concat(hits).groupby(level=0).mean()
assert len(each) == 19
assert each.min() < 0.85
assert each.median() > 0.95

# %% after="under = pd.DataFrame()"
label, covariate, corruption = (under[shift] for shift in under)
assert (under.loc["Plain thr"] < 94).all()
assert np.allclose(label[["Class-conditional", "Label-shift weights"]], 95, atol=0.7)
assert abs(covariate["Covariate-shift weights"] - 95) < 0.7
assert corruption.max() < 88
assert 95 - label["Covariate-shift weights"] < (95 - label["Plain thr"]) / 2

# %% after="n_eff = conformal"
w_cal = w(cal.features)
assert np.isclose(n_eff, w_cal.sum() ** 2 / (w_cal**2).sum())
assert n_eff > 500

# The page's threshold gives the package's sets.
s = 1 - cal.probs[np.arange(1000), cal.labels]
taus = np.array([weighted_threshold(s, w_cal, own, alpha) for own in w(test.features)])
theirs = sets_without_labels(cal, from_p, from_q, test)["Covariate-shift weights"]
assert np.array_equal(1 - test.probs <= taus[:, None], theirs)

# %% after="CLASSES.split()"
assert (curves["Corrupted"] < curves["Clean"]).all()
assert curves["Clean"][5] - curves["Corrupted"][5] > 0.1
assert w_y[3] > 2
assert round(w_y[5], 1) == 0.1
said_before, said_after = (np.bincount(part.probs.argmax(axis=1)) for part in (from_p, from_q))
assert said_after[3] > said_before[3]
assert said_after[5] < said_before[5]

# %% after="def adaptive_sets("
# The hand example: a hit, a hit and a miss.
_, by_hand = adaptive_sets(np.full(99, 0.5), np.tile([0.9, 0.1], (4, 1)), [0, 0, 1, 0], 0.1, 0.05)
assert np.allclose(by_hand, [0.1, 0.105, 0.11, 0.065])
assert round((1 + 2 * 0.005) / (0.005 * 4000), 2) == 0.05

# The bound holds for a model that is always wrong, and for one that is always right.
for label in 0, 1:
    p, y = np.tile([0.9, 0.1], (2000, 1)), np.full(2000, label)
    made, used = adaptive_sets(np.full(99, 0.5), p, y, 0.1, 0.05)
    assert -0.05 <= used.min() <= used.max() <= 1.05
    assert abs(1 - metrics.coverage(made, y) - 0.1) <= 1.1 / (0.05 * 2000)

# %% after="stream_probs = np.concatenate("
their_sets, their_levels = conformal.online(thr).replay(stream_probs, stream_labels)
assert np.array_equal(stream_sets, their_sets)
assert np.allclose(levels, their_levels)
assert len(set(np.concatenate([part.images for part in [cal, *stream]]))) == 5000
missed, during = ~stream_sets[np.arange(4000), stream_labels], slice(1000, 3000)
assert abs(missed[during].mean() - alpha) < 0.01
assert metrics.set_size(stream_sets[during]) > 2 * metrics.set_size(stream_sets[:1000])
assert np.median(levels[during]) < 0.02
fixed_size = metrics.set_size(thr.predict(stream_probs[during]))
assert metrics.set_size(stream_sets[during]) > 1.5 * fixed_size
assert levels[-200:].mean() > 0.03

# %% after="def p_values("
assert p_values(np.array(spots), np.array([3.2])) == 0.2
assert np.array_equal(pi_clean, conformal.p_values(cal_entropy, metrics.entropy(from_p.probs)))
assert np.array_equal(p_values(np.ones(3), np.ones(1)), conformal.p_values(np.ones(3), [1]))
assert np.mean(pi_clean <= beta) < beta
alarms = []
for seed in range(100):
    a, b = (metrics.entropy(part.probs) for part in random_split("mfv", "corruption", seed)[:2])
    alarms.append(np.mean(p_values(a, b) <= beta))
assert abs(np.mean(alarms) - beta) < 0.003
assert np.mean(pi_corrupted <= beta) < 0.1
assert passed_coverage < 0.9

# Exercise 3.
assert conformal.benjamini_hochberg([0.03, 0.04, 0.5, 0.9], 0.1).tolist() == [1, 1, 0, 0]
assert not conformal.benjamini_hochberg(np.concatenate([pi_clean, pi_corrupted]), 0.1).any()

# %% after="def all_sets("
union = thr.predict(test.probs) | conformal.credible_sets(test.probs, alpha)
assert np.array_equal(union, all_sets(cal, from_p, from_q, test)["Union with cred"])

coverage = pd.DataFrame({model: rows["coverage"] for model, rows in outcome.items()})
size = pd.DataFrame({model: rows["size"] for model, rows in outcome.items()})
assert 2 < size.min(axis=None) < size.max(axis=None) < 7  # every marker is inside the axes
assert 0.76 < coverage.min(axis=None) < coverage.max(axis=None) < 0.98
with_labels = ["Recalibration (100 labels)", "Adaptive conformal inference"]
assert np.allclose(coverage.loc[with_labels], 0.95, atol=0.011)
assert (coverage.drop(with_labels).min(axis=1) < 0.93).all()
assert size.loc[with_labels].round().isin([5, 6]).all(axis=None)

gain = (coverage - coverage.loc["Plain thr"]).loc[["Union with cred", "Entropy scaling"]]
assert (gain["sghmc"] > 0.13).all()
assert (gain["sgd"] < 0.02).all()
assert coverage.loc["Plain thr"].idxmax() == size.loc["Plain thr"].idxmax() == "sgd"
assert np.ptp(coverage["sgd"].drop(with_labels)) < 0.02
h = np.quantile(metrics.entropy(from_q.probs), 1 - alpha)
by_formula = test.probs >= (1 - thr.threshold) / max(1, h) ** 2
assert np.array_equal(by_formula, conformal.entropy_scaled(thr, from_q.probs).predict(test.probs))
p, y = saved["sgd", 5].probs, saved["sgd", 5].labels
assert p[p.argmax(axis=1) != y].max(axis=1).mean() > 0.75

for model in outcome:
    assert (coverage[model] - np.interp(size[model], *thr_curve(model)) < 0.005).all()
