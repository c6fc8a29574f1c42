# %% after="pair = measure("
change = pair.xs("thr", axis=1, level=1) - pair.xs("cred", axis=1, level=1)
assert (change.loc["sgd"] > 0).all(axis=None)
assert (change.loc["sghmc"] < 0).all(axis=None)
assert np.allclose(pair["coverage", "thr"].xs(0, level=1), 0.95, atol=0.005)
assert change["coverage"]["sghmc"].abs().round(2).tolist() == [0.04, 0.13]
shifted = pair["coverage"].xs(5, level="severity")
assert shifted.idxmax()[["cred", "thr"]].tolist() == ["sghmc", "sgd"]
right = {(p.method, p.severity): metrics.accuracy(p.probs, p.labels) for p in saved}
assert np.allclose([right["sgd", 0], right["sghmc", 0]], 0.75, atol=0.01)
assert all(len(p.labels) == 2000 for p in saved if p.severity == 5)
two = [p for p in saved if p.method in ("sgd", "sghmc")]
two = results.coverage_table(two, n_cal=1000, alphas=[0.05])
assert two.query("set == 'thr'")["empty_rate"].max() < 0.005

# %% after="dial = measure("
for kind in "thr", "aps":
    loss = shifted["cred"] - shifted[kind]
    assert loss.is_monotonic_increasing
    assert abs(np.interp(0, loss, loss.index) - balance) < 0.3
    assert np.ptp(shifted[kind]) < 0.03
assert np.ptp(shifted["cred"]) > 0.25
assert shifted.loc[4, "cred"] > 0.95
assert dial.loc[(4, 0), ("size", "cred")] > 4.5
assert dial.loc[(4, 0), ("size", "thr")] < 2.6

# Exercise 3: thr at alpha = 0.01 matches the credible sets at T = 4.
alone = results.coverage_table([p for p in saved if p.method == "sgd"], n_cal=1000, alphas=[0.01])
matched = alone.query("set == 'thr'").set_index("severity")
assert abs(matched.loc[0, "size"] - dial.loc[(4, 0), ("size", "cred")]) < 0.5
assert abs(matched.loc[5, "coverage"] - dial.loc[(4, 5), ("coverage", "cred")]) < 0.01

# %% after="peaks = [fit("
for p in probs.values():
    upright, turned = (metrics.accuracy(p[s], labels) for s in (0, 5))
    assert turned < 0.25 < 0.8 < upright
    assert 2 * turned < p[5].max(axis=1).mean() < p[0].max(axis=1).mean()

# %% after="predictions = ["
upright, turned = (coverage.xs(s, level="severity") for s in (0, 5))
for alpha in 0.05, 0.01:
    assert np.allclose(upright.loc[alpha, ["thr", "aps"]], 1 - alpha, atol=0.005)
assert (turned < upright - 0.05)[["thr", "aps"]].all(axis=None)
assert table["empty_rate"].max() < 0.03

# The figure: SGD's conformal curves lie above cred, and LAPLACE's below.
assert upright.loc[(0.01, "sgd"), "cred"] < 0.99 < upright.loc[(0.01, "laplace"), "cred"]
for shown in coverage, size:
    change = shown[["thr", "aps"]].sub(shown["cred"], axis=0).sort_index()
    assert (change.loc[0.01, "sgd"] > 0).all(axis=None)
    assert (change.loc[0.01, "laplace"] < 0).all(axis=None)
assert size.loc[(0.01, "laplace", 0), "cred"] > 8

# %% after="rule = pd.DataFrame("
thr_change, aps_change = rule["thr - cred"], rule["aps - cred"]
for name in "sgd", "ens", "mfv":
    assert np.sign(rule.loc[(0.01, name)]).tolist() == [-1, 1, 1]
    assert surplus[0.05, name] > 0
assert np.sign(rule.loc[(0.01, "laplace")]).tolist() == [1, -1, -1]
for change in thr_change, aps_change:
    assert (surplus * change < 0).sum() > 5

# Step 2: where the rule fails, it is for aps with a small surplus, whose clean sets are larger.
failed = surplus * aps_change > 0
larger = size.xs(0, level="severity").eval("aps > cred")
assert (failed & larger).any()
assert surplus[failed].between(0, 0.02).all()
assert (surplus * thr_change > 0).sum() < failed.sum()

# Step 3: thr sets grow less than credible sets.
growth = (size.xs(3, level="severity") - size.xs(0, level="severity")).loc[0.05]
assert (growth["cred"] > growth["thr"]).all()

# Question 3.
assert (surplus.between(0.005, 0.015) & (thr_change < -0.05)).any()

# %% after="def forecast("
# Questions 1 and 3: every set is {0}, and 96% of the labels are 0.
for n, alpha, verdict in (5000, 0.01, "helps"), (400, 0.05, "too close"), (5000, 0.05, "hurts"):
    assert verdict in forecast([[1.0, 0.0]] * n, (np.arange(n) % 25 == 0).astype(int), alpha)

# %% after="after = mine.coverage"
measured = after.pivot(index=["method", "alpha"], columns="set", values="coverage")
said = {
    (p.method, alpha): forecast(p.probs, p.labels, alpha)
    for p in mine.predictions()
    if p.severity == 0
    for alpha in (0.01, 0.05)
}
assert not any("helps" in words for words in said.values())
hurt = measured.loc[[key for key, words in said.items() if "hurts" in words]]
assert len(hurt) >= 3
assert hurt.eval("thr < aps < cred").all()
assert hurt.eval("cred - thr > 1.5 * (cred - aps)").all()
thr = after.query("set == 'thr' and alpha == 0.05")
assert thr.eval("0.01 < empty_rate < (1 - coverage) / 2").all()
