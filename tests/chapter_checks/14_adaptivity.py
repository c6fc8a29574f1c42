# %% after="point = from_counts(0.01)"
assert np.allclose(point[seen == 1].max(axis=1), 0.96, atol=0.005)

# %% after="def conditional_coverage("
for name, sets in toy_sets.items():
    measured = metrics.coverage(sets, y_test)
    assert abs(exact[name].mean() - measured) < 0.004
    assert abs(measured - (1 - alpha)) < 0.01

by_seen = exact.groupby(level=0).mean()
assert by_seen.loc[[1, 3], "Point estimate"].between(0.75, 0.85).all()
assert by_seen.loc[100, "Point estimate"] > 0.97
assert np.ptp(by_seen["Tempered"]) > 0.1
assert np.allclose(by_seen["Posterior"], 1 - alpha, atol=0.025)
assert exact.loc[1, "Posterior"].min() < 0.5
assert np.ptp(exact["Truth"]) < 1e-9

# Exercise 1, with ties broken by a generator of its own.
worst, taus = {}, {}
for wrong in 0.03, 3:
    p = counts + wrong + 1e-9 * np.random.default_rng(0).random(counts.shape)
    p /= p.sum(axis=1, keepdims=True)
    taus[wrong] = conformal.calibrate(p[toy_x], toy_y, alpha, "aps").threshold
    c = pd.Series(conditional_coverage(p, taus[wrong])).groupby(seen).mean()
    worst[wrong] = c.idxmin()
assert worst[0.03] <= 3
assert worst[3] == 100
assert c[1] < 1 - alpha
assert taus[3] < 1 - alpha

# %% after="def in_fifths("
# The chapter's gap agrees with the package's coverage of each group.
sets = toy_sets["Posterior"]
for name, groups in (
    ("class", metrics.class_coverage(sets, y_test)),
    ("size", metrics.size_stratified_coverage(sets, y_test)),
):
    errors = np.abs(groups.coverage - metrics.coverage(sets, y_test))
    assert np.isclose(known.loc["Posterior", name], 100 * np.average(errors, weights=groups.counts))

assert pd.Series(information).corr(pd.Series(seen), method="spearman") < -0.9
assert known.loc["Point estimate", "class"] < 1
assert known.loc["Point estimate", "information"] > 5
assert known.loc["Posterior", "information"] < 1
assert known.loc["Posterior", "true gap"] > 4
assert (known.loc[["Truth", "Lottery"], "size"] > 1).all()

# Questions 1 and 3.
assert np.isclose(gap(np.repeat([1, 0, 1, 0], [76, 4, 14, 6]), np.repeat([0, 1], [80, 20])), 8)
draws = np.random.default_rng(0).random((1000, 500)) < 0.9
assert 2 < np.mean([gap(hits, np.arange(500) % 5) for hits in draws]) < 2.4

# %% after="SPLITS = range(30)"
for (score, _), splits in runs.items():
    sets, test = map(np.concatenate, zip(*splits, strict=True))
    covered = sets[np.arange(len(test)), y[test]]
    assert abs(covered.mean() - (1 - alpha)) < 0.006
    for fifth in fifths.values():
        curve = np.bincount(fifth[test], covered) / np.bincount(fifth[test])
        assert score == "aps" or (curve[0] > 0.98 and curve[-1] < 0.87)

# %% after="def if_right("
# Each fifth is compared with the mean of all five, which leaves 4/5 of its variance.
MI, chance = list(fifths), 100 * np.sqrt(2 / np.pi * 4 / 5 * alpha * (1 - alpha) / 1600)
assert np.allclose(floor[MI], chance, atol=0.11)  # three standard errors of 30 splits

above = found - margins(boot) > floor
assert above.loc[["SGD", "LAPLACE"], ["class", *MI]].all(axis=None)
assert set(found["class"].nlargest(2).index) == {"SGD", "LAPLACE"}
assert (found.loc["SGD", MI] > found.loc["LAPLACE", MI]).all()
assert (found.loc[["SGHMC", "MFV", "ENS"], MI] < found.loc["SGD", MI] / 2).all(axis=None)
assert (found.loc["SGD+T", MI] / found.loc["SGD", MI]).between(0.4, 0.55).all()
assert not above.loc["MFV", "MFV's MI"]
assert above["ENS's MI"].all()
assert found["size"].idxmin() == floor["size"].idxmax() == "SGD"

# Empty sets make up about half of MFV's gap by size.
empty = {name: metrics.empty_rate(runs["aps", name][0][0]) for name in ("SGD", "MFV")}
assert empty["MFV"] > 2 * empty["SGD"]
assert 0.4 < 100 * (1 - alpha) * empty["MFV"] / measure(*runs["aps", "MFV"][0], y)["size"] < 0.6

# Exercise 3.
p, each = probs["MFV"], []
for seed in range(40):
    cal, test = conformal.calibration_split(len(y), 1000, seed)
    fitted = conformal.calibrate(p[cal], y[cal], alpha, "aps", seed)
    sets = conformal.by_class(fitted).predict(p[test], seed)
    each.append(metrics.class_coverage(sets, y[test]).coverage)
errors = 100 * (np.array(each) - (1 - alpha))
assert np.abs(errors.mean(axis=0)).mean() < 1
assert np.abs(errors).mean() > found.loc["MFV", "class"]

# %% after="lead_margin = margins("
MI, wins, losses = list(fifths), lead < -lead_margin, lead > lead_margin
assert wins.loc["MFV", MI].all()
assert losses.loc["LAPLACE", MI].all()
assert wins.loc[["ENS", "SGHMC"], MI].to_numpy().tolist() == 2 * [[True, False, False]]
assert not wins["class"].any()
assert lead.loc["MFV", MI].round().between(-2, -1).all()
assert wins.loc[["MFV", "ENS"], "mean size"].all()
assert not losses.loc[["MFV", "ENS"], ["class", *MI]].any(axis=None)

# %% after="def pooled_gap("
assert abs(pooled["gap"]["SGD"] - pooled["floor"]["SGD"]) < 0.1
assert pooled["gap"].idxmax() == "SGHMC"

# %% after="is_spoilt = rng"
mi_gap, size = control["gap by MI, mean of three"], control["mean size"]
assert np.ptp(accuracy[["SGD", "SGD+T", "LAPLACE", "SGHMC"]]) < 1
assert abs(control.loc["ENS, less accurate", "accuracy"] - accuracy["SGD"]) < 1
assert 3 < mi_gap["SGD"] / mi_gap["SGHMC"] < 4
assert abs(mi_gap["ENS, less accurate"] - mi_gap["ENS"]) < 0.5
assert mi_gap["ENS, overconfident"] > 2 * mi_gap["ENS"]
for name, limit in ("SGD", 0.85), ("ENS, overconfident", 1 - alpha):
    assert metrics.coverage(conformal.credible_sets(every[name], alpha), y) < limit
gain = mi_gap["SGD"] - mi_gap
assert gain["SGD+T"] > 0.6 * gain.max()
assert size["ENS, less accurate"] > size["SGD+T"] > size["ENS"]

# Exercise 2.
options = {"aps": {}, "raps": {"penalty": 0.1}, "saps": {}, "thr": {}}
trade = pd.DataFrame({s: average(probs["MFV"], s, **o) for s, o in options.items()}).T
assert trade[["mean size", "MFV's MI"]].idxmax().tolist() == ["aps", "thr"]
assert trade[["mean size", "MFV's MI"]].idxmin().tolist() == ["thr", "aps"]
highest = {}
for score, more in options.items():
    splits = [split_sets(probs["MFV"], y, score, seed, **more) for seed in range(10)]
    sets, test = map(np.concatenate, zip(*splits, strict=True))
    top = fifths["MFV's MI"][test] == 4
    highest[score] = metrics.coverage(sets[top], y[test][top])
assert max(highest["raps"], highest["saps"]) < highest["aps"]

# %% after="y_copied, rows ="
assert np.allclose(shifted["overall"], 90, atol=0.5)
assert shifted["fall"].round().between(6, 10).all()
assert (means(extra) > margins(extra)).drop(["SGD", "SGD+T"]).all()
assert shifted["fall"].idxmin() == "SGD+T"
assert shifted["mean size"].idxmin() == "ENS"
assert shifted["fall"].idxmax() == "LAPLACE"
