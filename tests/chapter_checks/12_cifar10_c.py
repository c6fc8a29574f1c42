# %% after="summary = results.summary_table(run)"
assert (run.manifest["data"]["n_train"], run.manifest["settings"]["n_cal"]) == (47_500, 1000)
images = {each["dataset"]: each["n"] for each in run.manifest["datasets"]}
assert (images["clean"], images["fog"], len(data.CORRUPTIONS)) == (10_000, 500, 19)
assert run.manifest["settings"]["splits"][0]["count"] == 100
at = summary.loc[0.05].query("method != 'tempered'")
assert (at.loc["cred", 5]["train_seeds"].drop("ens") == 5).all()

cover, size = (at[column].unstack("set") for column in ("coverage", "size"))
clean = cover.loc[0]["cred"]
assert (clean.idxmin(), clean.idxmax()) == ("sgd", "sghmc")
assert clean["sgd"] < 0.9 < 0.98 < clean["sghmc"]
effect = cover.eval("thr - cred").unstack()
assert (100 * effect.loc[5, ["sgd", "sghmc"]]).round().tolist() == [19, -13]
assert effect["sgd"].is_monotonic_increasing
assert effect["sghmc"].is_monotonic_decreasing
assert np.allclose(cover.loc[0]["thr"], 0.95, atol=0.005)
assert (cover.loc[5] < 0.95).all(axis=None)
assert cover.loc[5].eval("aps > thr").all()
assert size.loc[5].eval("aps > thr").all()
assert (at.loc["cred"]["accuracy"].unstack().idxmax(axis=1) == "ens").all()

# %% after="shapes = {"
rows = summary.query("method != 'tempered'")
excess = rows.xs(("cred", 0), level=["set", "severity"])["coverage"]
excess = excess - (1 - excess.index.get_level_values("alpha"))
effect = rows.xs(5, level="severity")["difference"].unstack("set")[["thr", "aps"]]
is_broken = effect.mul(excess, axis=0) > 0
assert not is_broken[excess.abs() > 0.01].any(axis=None)
assert is_broken.to_numpy().sum() == 1
assert is_broken["aps"][0.05, "ens"]
assert 0 < excess[0.05, "ens"] < 0.01
assert 0 < excess[0.01, "sghmc"] < 0.01
assert round(effect["thr"][0.01, "sghmc"], 2) == -0.06

# %% after="row_names = "
assert (each["sgd", "thr"] > each["sgd", "cred"]).sum() == 19
assert (each["sghmc", "thr"] < each["sghmc", "cred"]).sum() == 19
assert each["sghmc", "thr"]["brightness"] > 90
assert 45 < each["sghmc", "thr"]["contrast"] == each["sghmc", "thr"].min() < 55

# %% after="strongest = "
assert strongest["accuracy"].idxmin() == "sghmc"
assert (strongest[["coverage", "size"]].idxmax() == "sghmc").all()

# %% after="sketch_rows = "
assert [conformal.credible_sets([p], 0.05).sum() for p, _ in sketch_rows.values()] == [2, 4, 4]

# %% after="def temperature_control("
assert (len(labels), len(saved["sgd", 0].labels)) == (2000, 10_000)
for name, sets in own_sets.items():
    size = metrics.set_size(sets)
    assert np.array_equal(saved[name, 5].index, saved["sgd", 5].index)
    assert abs(metrics.set_size(control_sets[name]) - size) < 0.01
    packaged = results.control.matching_temperature(sgd_probs, size, 0.05)
    assert abs(temperature_control(sgd_probs, size)[1] - packaged) < 0.01

# %% after="ladder = ["
own = pd.Series({name: 100 * metrics.coverage(sets, labels) for name, sets in own_sets.items()})
above = own - np.interp([metrics.set_size(sets) for sets in own_sets.values()], sizes, covers)
assert own.idxmax() == "sghmc"
assert 3 < above["ens"] < 5
assert 0 < above["mfv"] < 2
assert abs(above["laplace"]) < 1
assert round(above["sghmc"]) == -2

# %% after="def paired_interval("
from scipy import stats

assert (a, b) == (ten_a.tolist(), ten_b.tolist())
assert (sum(a), sum(b)) == (8, 6)
assert np.allclose([gain, margin], [0.2, 1.96 * 0.2])
assert np.isclose(margin, 1.96 * stats.sem(ten_a - ten_b))
assert np.isclose((3 * 0.8**2 + 1.2**2 + 6 * 0.2**2) / 9, 0.4)

# Question 2, and Exercise 1.
first, second = np.repeat([[1, 0, 1], [0, 1, 1]], [100, 100, 1800], axis=1)
assert np.round(paired_interval(first, second), 3).tolist() == [0, 0.014]
assert [round(1.96**2 * v / 0.01**2, -2) for v in (0.1, 0.32)] == [3800, 12_300]

# %% after="def covered("
ratio = {}
for name, sets in own_sets.items():
    a, b = covered(sets, labels), covered(control_sets[name], labels)
    gain, margin = paired_interval(a, b)
    assert a.mean() == metrics.coverage(sets, labels)
    assert margin < 1.96 * np.sqrt((a.var() + b.var()) / len(a))
    ratio[name] = gain / margin
assert ratio["ens"] > 1.5
assert ratio["sghmc"] < -1.5
assert 0.8 < ratio["mfv"] < 1.2
assert abs(ratio["laplace"]) < 1

# %% after="margins = (gains"
gain, low, high = (gains[c].unstack("severity") for c in ("lead", "lead_low", "lead_high"))
assert not summary["one_seed"].any()
assert (low.loc["ens"] > 0).all()
assert gain.loc["ens", [0, 5]].round().tolist() == [4, 5]
assert gain.loc["ens", 0] > 0.75 * gain.loc["ens", 5]
assert round(gain.loc["mfv", 0]) == 2
assert (low.loc["mfv"] > 0).tolist() == [True, True, True, False, False, False]
assert gain.loc["mfv"].is_monotonic_decreasing
assert 0 < low.loc["sghmc", 0] < high.loc["sghmc", 0] < 1
assert gain.loc["sghmc", 5] < -3
assert high.loc["sghmc", 5] < 0
assert (low.loc["laplace"] * high.loc["laplace"] < 0).all()
assert (low[5] > 0).sum() == 1

# %% after="long_gains = pd.DataFrame()"
assert (equal_training[["lead_low", "gain_at_clean_size_low"]] > 0).all(axis=None)
assert (100 * equal_training["gain_at_clean_size"][[0, 5]]).round().tolist() == [4, 4]
clean_accuracy = summary.loc[0.05, "cred", 0]["accuracy"]
assert clean_accuracy["sgd"] < equal_training["accuracy"][0] < 0.75
assert round(clean_accuracy["ens"], 2) == 0.8

# %% after="def thr_of_equal_size("
assert len(cal) == 8000
for sets in three_sets.values():
    size = {kind: metrics.set_size(s) for kind, s in sets.items()}
    covers = {kind: metrics.coverage(s, labels) for kind, s in sets.items()}
    assert size["aps"] > size["thr"]
    assert abs(size["aps"] - size["thr of equal size"]) < 0.001
    assert covers["thr"] < covers["aps"] <= covers["thr of equal size"]

for name in "ens", "mfv":
    kinds = "aps", "thr of equal size"
    assert sum(paired_interval(*(covered(three_sets[name][k], labels) for k in kinds))) < 0

# Exercise 2.
wanted = metrics.set_size(conformal.credible_sets(saved["laplace", 0].probs[cal], 0.05))
rival = sets_at_temperature(sgd_probs, temperature_control(saved["sgd", 0].probs[cal], wanted)[1])
ahead = metrics.coverage(rival, labels) - metrics.coverage(own_sets["laplace"], labels)
assert round(ahead, 2) == 0.03
assert metrics.set_size(rival) > metrics.set_size(own_sets["laplace"]) + 0.3
