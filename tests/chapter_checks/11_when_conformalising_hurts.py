# %% after="score_grid = "
# The two diagrams, and the example with 100 images.
for bars, sizes in zip(sketches.values(), [(3, 2), (4, 3)], strict=True):
    p = np.array([list(bars.values())])
    assert np.isclose(p.sum(), 1)
    assert (conformal.credible_sets(p, 0.05).sum(), (p >= 0.1).sum()) == sizes
assert np.diff(stats.norm.cdf([narrow, wide], centre)).round(2).item() == 0.14
assert np.cumsum([75, 15, 5, 4, 1])[1:].tolist() == [90, 95, 99, 100]
assert np.cumsum([45, 20, 15, 14, 6])[1:].tolist() == [65, 80, 94, 100]

# %% after="meanings = pd.DataFrame("
confidence, accuracy, points = (meanings[column] for column in meanings)
assert (confidence > accuracy).tolist() == [True, False, True]
assert (points > 0).tolist() == [False, True, True]
assert [round(x.iloc[2], 2) for x in (confidence, accuracy)] == [0.99, 0.97]
assert abs(accuracy.iloc[0] - accuracy.iloc[1]) < 0.005

# A perfectly calibrated model over-covers.
truth = np.repeat([0, 1, 2], [90, 8, 2])
assert np.isclose(excess_coverage([[0.9, 0.08, 0.02]] * 100, truth, 0.05), 0.03)

# %% after="def added_and_removed("
assert (added, removed) == (0, 0.5)
for row, bars in zip(two_images, sketches.values(), strict=True):
    assert row.tolist() == [bars[animal] for animal in sketches["Clean image"]]

# Equation (11.4) is the difference of the package's coverages.
rng = np.random.default_rng(0)
first, second, y = rng.random((50, 4)) < 0.5, rng.random((50, 4)) < 0.5, rng.integers(4, size=50)
gained, lost = added_and_removed(first, second, y)
assert np.isclose(gained - lost, metrics.coverage(first, y) - metrics.coverage(second, y))

# The examples of "When the rule fails".
hard = np.array([[0.5, 0.3, 0.16, 0.04]])
assert conformal.credible_sets(hard, 0.05).sum() == 3
assert conformal.credible_sets([[1.0, 0, 0, 0]], 0.05).sum() == 1
assert np.isclose(conformal.scores.aps(hard, np.array([[0.5]]))[0, 3], 0.98)
for p, sizes in ([0.96, 0.04], (1, 2)), ([0.52, 0.32, *[0.02] * 8], (8, 2)):
    assert (conformal.credible_sets([p], 0.05).sum(), (np.array(p) >= 0.03).sum()) == sizes

# %% after="pair = measure("
change = (pair.xs("thr", level="set") - pair.xs("cred", level="set"))[["coverage", "size"]]
assert (change.loc["sgd"] > 0).all(axis=None)
assert (change.loc["sghmc"] < 0).all(axis=None)
assert (change.xs(5, level=1).abs() > change.xs(0, level=1).abs()).all(axis=None)
covers = pair["coverage"].unstack()
assert np.allclose(covers["thr"].xs(0, level=1), 0.95, atol=0.005)
assert change["coverage"]["sghmc"].abs().round(2).tolist() == [0.04, 0.13]
assert covers.xs(5, level=1).idxmax()[["cred", "thr"]].tolist() == ["sghmc", "sgd"]
assert [len(cifar["sgd", s].labels) for s in (0, 5)] == [10_000, 2000]

# %% after="heated = pd.concat("
shifted = on_shifted["coverage"]
for kind in "thr", "aps":
    loss = shifted["cred"] - shifted[kind]
    assert loss.is_monotonic_increasing
    assert abs(np.interp(0, loss, loss.index) - balance) < 0.3
    assert np.ptp(shifted[kind]) < 0.03
assert np.interp(0, loss, loss.index) > balance
assert 2 < balance < 2.5
assert np.ptp(shifted["cred"]) > 0.25
assert np.ptp(on_clean["size", "aps"]) > 0.5
assert shifted.loc[4, "cred"] > 0.95
assert on_clean.loc[4, ("size", "cred")] > 4.5
assert on_clean.loc[4, ("size", "thr")] < 2.6

# Exercise 3: thr at alpha = 0.01 matches the credible sets at T = 4.
alone = results.coverage_table([cifar["sgd", 0], cifar["sgd", 5]], n_cal=1000, alphas=[0.01])
matched = alone.query("set == 'thr'").set_index("severity")
assert abs(matched.loc[0, "size"] - on_clean.loc[4, ("size", "cred")]) < 0.5
assert abs(matched.loc[5, "coverage"] - shifted.loc[4, "cred"]) < 0.01

# %% after="members = [fit("
assert len(labels) == 2000
for p in digit_probs.values():
    upright, turned = (metrics.accuracy(p[s], labels) for s in (0, 5))
    assert turned < 0.25 < 0.8 < upright
    assert 2 * turned < p[5].max(axis=1).mean() < p[0].max(axis=1).mean()

# %% after="predictions = ["
upright, turned = (coverage.xs(s, level="severity") for s in (0, 5))
for alpha in 0.05, 0.01:
    assert np.allclose(upright.loc[alpha, ["thr", "aps"]], 1 - alpha, atol=0.005)
assert (turned < upright - 0.05)[["thr", "aps"]].all(axis=None)

# The figure: SGD's conformal curves lie above cred, and LAPLACE's below.
assert upright.loc[(0.01, "sgd"), "cred"] < 0.99 < upright.loc[(0.01, "laplace"), "cred"]
for shown in coverage, size:
    change = shown[["thr", "aps"]].sub(shown["cred"], axis=0).sort_index()
    assert (change.loc[0.01, "sgd"] > 0).all(axis=None)
    assert (change.loc[0.01, "laplace"] < 0).all(axis=None)
assert size.loc[(0.01, "laplace", 0), "cred"] > 8

# %% after="breaks_rule = "
turned = coverage.xs(3, level="severity")
for name in "sgd", "ens", "mfv":
    assert excess[0.01, name] < 0 < excess[0.05, name]
    assert (effects.loc[(0.01, name)] > 0).all()
assert (breaks_rule.sum() < 5).all()

# The package agrees. For aps it keeps one draw of the random numbers for all the splits.
packaged = turned[["thr", "aps"]].sub(turned["cred"], axis=0)
assert np.allclose(effects["thr"], packaged["thr"])
assert np.allclose(effects["aps"], packaged["aps"], atol=0.02)
assert (breaks_rule["aps"].loc[0.01] == 0).all()

# Where the rule fails, it is for aps, with a small positive excess coverage.
assert not breaks_rule["thr"].any()
assert breaks_rule["aps"][0.05, "sgd"]
assert excess[breaks_rule["aps"]].between(0, 0.02).all()

# Question 3.
assert (excess.between(0.005, 0.015) & (effects["thr"] < -0.05)).any()

# %% after="two_terms = pd.DataFrame("
net = two_terms["True label added"] - two_terms["True label removed"]
assert net.iloc[0] < 0 < net.iloc[1]
assert abs(net.iloc[0] + excess[0.05, "sgd"]) < 0.005
assert np.isclose(net.iloc[1], effects["aps"][0.05, "sgd"])

# %% after="def forecast("
for name, verdict in ("sgd", "help"), ("sghmc", "hurt"), ("laplace", "too close"):
    assert verdict in forecast(cifar[name, 0].probs, cifar[name, 0].labels, 0.05)

# Questions 1, 3 and 4: every set is {0}, and 96% of the labels are 0.
for n, alpha, verdict in (5000, 0.01, "help"), (400, 0.05, "too close"), (5000, 0.1, "hurt"):
    assert verdict in forecast([[0.995, 0.005]] * n, (np.arange(n) % 25 == 0).astype(int), alpha)
assert round(np.sqrt(0.05 * 0.95 / 400), 3) == 0.011
