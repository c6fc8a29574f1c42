# %% after="# over the corruptions"
# The prose describes our run, so the checks that read `run` stand aside for a reader's own.
if not RUN_FOLDER:
    at = means.loc[0.05]
    cover, size = at["coverage"].unstack(), at["size"].unstack()
    gap = cover.eval("thr - cred").unstack()
    assert (100 * gap.loc[5, ["sgd", "mfv", "sghmc"]]).round().tolist() == [19, -5, -13]
    assert gap["sgd"].is_monotonic_increasing
    assert gap["sghmc"].is_monotonic_decreasing
    assert np.allclose(cover.loc[0]["thr"], 0.95, atol=0.005)
    assert (cover.loc[5] < 0.95).all(axis=None)
    assert at.loc[5]["empty_rate"].max() < 0.01
    assert cover.loc[5].stack().idxmax() == size.loc[5].stack().idxmax() == ("sghmc", "cred")
    assert round(cover.loc[5].max(axis=None), 2) == 0.91
    assert cover.loc[5].eval("aps > thr").all()
    assert size.loc[5].eval("aps > thr").all()
    accuracy = at["accuracy"].xs("cred", level="set").unstack()
    assert accuracy.loc[0].round(2).between(0.74, 0.8).all()
    assert accuracy.loc[5].round(2).between(0.44, 0.58).all()
    assert (accuracy.idxmax(axis=1) == "ens").all()
    assert accuracy.loc[5].idxmin() == "sghmc"
    seeds = at.loc[5]["train_seeds"].xs("cred", level="set")
    assert (seeds.drop("ens") == 5).all()

# %% after="target = 1 - clean.index"
if not RUN_FOLDER:
    thr, aps = (rows["difference"][surplus.index] for rows in (by_thr, by_aps))
    measured = diagnosis.xs("ours", axis=1, level=1)
    assert round(surplus[0.05, "sgd"], 2) == -0.1
    assert measured["cred covers"][0.05][["sgd", "sghmc"]].round(2).tolist() == [0.86, 0.99]
    assert (abs(measured["cred covers"] - clean["coverage"]) < 0.02).all()
    growth = measured.eval("`thr size` / `cred size`")[0.05]
    assert round(growth["sgd"], 1) == 1.7
    assert growth["sghmc"] < 1
    assert surplus[0.05, "sghmc"] > 0.03 > surplus[0.05, "mfv"] > 0.01
    assert abs(surplus[0.05, "ens"]) < 0.01 < -surplus[0.01, "ens"]
    assert abs(surplus[0.01, "mfv"]) < 0.002
    assert (surplus.xs("laplace", level="method").abs().round(3) <= 0.005).all()
    assert diagnosis["cred size", "paper"].unstack().idxmax(axis=1).eq("laplace").all()
    assert thr[0.05, "ens"] < 0 < aps[0.05, "ens"]
    is_clear = surplus.abs() > 0.01
    for change in thr, aps:
        assert ((change * surplus)[is_clear] < 0).all()
    assert round(surplus[0.01, "sghmc"], 3) == 0.009
    assert round(thr[0.01, "sghmc"], 2) == -0.06

# %% after="def against_a_temperature"
assert all(p.variant == "default" for p in saved.values())
assert (len(unscored), len(labels), len(saved["sgd", 0].labels)) == (8000, 2000, 10_000)
for name, T in tempered["T"].items():
    assert np.array_equal(saved[name, 5].index, saved["sgd", 5].index)
    assert abs(clean_size("sgd", T) - clean_size(name)) < 0.01
lead = 100 * tempered[["difference", "margin"]]
assert lead.loc["sghmc"].round(1).tolist() == [-1.8, 1.2]
assert round(lead["difference"]["ens"]) == 3
assert round(tempered["T"]["sghmc"], 1) == 3.2
assert lead.loc["ens", "difference"] > 1.5 * lead.loc["ens", "margin"]
assert lead.loc["mfv"].round(1).nunique() == 1
assert lead.eval("difference < -margin").tolist() == [False, False, True, True]
extra = tempered["control's size"] - tempered["size"]
assert abs(extra["sghmc"]) < 0.05
assert extra["laplace"] > 0.3
assert extra["ens"] > 0

# %% after="dial = [cred(sgd, T)"
above = tempered["covers"] - np.interp(tempered["size"], sizes, covers)
assert above["ens"] > 0.03
assert 0 < above["mfv"] < 0.02
assert abs(above["laplace"]) < 0.01
assert round(above["sghmc"], 2) == -0.02

# %% after="leads = leads.dropna("
lead, low, high = (100 * leads[c].unstack() for c in ("lead", "lead_low", "lead_high"))
assert not leads["one_seed"].any()
assert lead.loc["ens"].between(4, 5).all()
assert (low.loc["ens"] > 0).all()
assert (low.loc["mfv"] > 0).tolist() == [True, True, False, False, False]
assert lead.loc["mfv"].is_monotonic_decreasing
assert lead.loc["sghmc"].is_monotonic_decreasing
assert (high.loc["sghmc"] < 0).tolist() == [False, True, True, True, True]
assert [round(x, 1) for x in (lead[5]["sghmc"], (high - lead)[5]["sghmc"])] == [-3.6, 1.5]
assert (lead.loc["laplace"].abs() < 0.3).all()

# %% after="def against_thr"
assert np.allclose(equal_size["size"], equal_size["control's size"], atol=0.001)
assert (equal_size["difference"] <= 0).all()

# %% after="by_precision.insert("
at_5 = laplace[5].loc[fits.index]
gain = at_5.eval("thr - cred")
assert gain["tuned"] < 0
assert round(gain["precision=5"], 2) == 0.12
assert 0.5 < fits["prior_precision"]["tuned"] < 1
assert laplace[0, "cred"]["precision=5"] < 0.95 < laplace[0, "cred"]["tuned"]
assert at_5["cred"]["precision=5"] < at_5["cred"]["default"] - 0.05
assert np.ptp(at_5[["thr", "aps"]].to_numpy(), axis=0).max() < 0.02

# %% after="study = pd.read_csv("
by_network = study.set_index(["width", "epochs"])
base = by_network.loc[0.25, 14]
# The study trained its own network, so it agrees with the run only as one seed does with five.
assert abs(base[1] - laplace[0, "cred"]["default"]) < 0.01
assert printed.query("method == 'laplace' and alpha == 0.05")["coverage"].max() == 0.99
wider, longer, narrower = (
    by_network.loc[at] - base for at in [(0.5, 14), (0.25, 100), (0.125, 14)]
)
assert narrower["squared_norm"] < 0 < min(wider["squared_norm"], longer["squared_norm"])
assert 0.01 < wider[1] < 0.015 < longer[1] < 0.025
assert narrower[np.inf] > 0.04
assert by_network[1].max() < 0.98 < 0.99 < by_network[0.2].min()

# %% after="drawn = samples.query"
rms, heat = chains["weight_rms"] / 5**-0.5, chains["kinetic_temperature"]
assert rms.shape == (40, 5)
assert np.allclose(rms.loc[10], 1, atol=0.04)
assert rms.loc[40].round(2).between(1.18, 1.2).all()
assert round(heat.loc[:20].stack().median(), 1) == 1.2
assert np.allclose(heat.loc[38:], 1, atol=0.03)
by_samples = samples.set_index(["set", "severity", "method", "samples"])["coverage"].unstack()
assert drawn["coverage"][[1, 30]].round(2).tolist() == [0.95, 0.99]
assert (by_samples[30] - by_samples[20]).abs().max() < 0.01

# %% after="cycles = pd.read_csv("
run_accuracy = chains["validation_accuracy"].dropna()
assert run_accuracy.shape == (30, 5)
assert (run_accuracy > 0.53).all(axis=None)
assert (accuracy[6].diff().loc[[17, 23]] < 0).all(axis=None)
assert (accuracy[6, 1].diff().loc[[29, 35]] < 0).all()
assert (accuracy[6].loc[:22] > 0.55).all(axis=None)
assert (accuracy[6].loc[23:, [2, 3]] < 0.3).all(axis=None)
assert np.allclose(accuracy[6].loc[40, [2, 3]], 0.1, atol=0.02)
assert np.allclose(cycles["validation_nll"][6].loc[40, [2, 3]], np.log(10), atol=0.1)
assert (cycles["kinetic_temperature"][6].loc[23:].mean() < 1.2).all()
assert (accuracy[30] > 0.58).all(axis=None)
assert np.allclose(accuracy[30].loc[40], 0.7, atol=0.03)

# %% after="spread = {"
if not RUN_FOLDER:
    assert spread["times above cred, of 19"][["sgd", "mfv", "sghmc"]].tolist() == [19, 0, 0]
    assert (spread["highest"] > 0.92).all()
    assert each["thr", "contrast"].min() < 0.5

# %% after="plots.spread_over_shifts("
# What the solutions say.
rows = ours.coverage.query("severity == 5 and alpha == 0.05 and variant == '3-splits-midpoint'")
gain = rows.pivot_table("coverage", "method", "set").eval("thr - cred")
assert np.sign(gain[["sgd", "mfv", "sghmc"]]).tolist() == [1, -1, -1]
for name in methods:
    p, probs = saved[name, 0], saved[name, 5].probs
    known = p.probs[unscored]
    aps = conformal.calibrate(known, p.labels[unscored], 0.05, "aps")
    cut_off = np.sort(known, axis=None)[-aps.predict(known, seed=1).sum()]
    found = paired(aps.predict(probs, seed=1), probs >= cut_off)
    assert 0 < found["size"] - found["control's size"] < 0.22
    assert abs(found["difference"]) < found["margin"]
