# %% after="k_u = kernel(z, inputs)"
as_gaussians = [gp.Gaussians(a[:, :1], a[:, 1:] ** 2) for a in (z, inputs)]
assert np.allclose(k_u, jax.jit(gp.wasserstein_kernel)(*as_gaussians), atol=1e-5)

# Exercise 1.
pair = gp.Gaussians([[0.0], [2.0]], [[1.0], [9.0]])
middles = gp.Gaussians([[1.0], [1.0]], [[4.0], [5.0]])
assert np.allclose((np.array(gp.wasserstein(pair, middles)) ** 2).sum(axis=0), [4, 4.11], atol=2e-3)

# %% after="maps, scores = {}, {}"
assert accuracy > 0.93
first, last, entropy = (auroc[name] for name in auroc)
assert first["Noise"] > 0.99
assert last["Noise"] > 0.99
assert first.drop("Noise").max() < 0.6 < last.min()
assert first["Rotated by 60°"] < 0.5
assert (entropy > last).drop("Noise").all()
assert (last < entropy + 0.01).all()

# %% after="def read(file)"
assert right["Digits"]["DISTGP"] > 0.95
assert abs(right["Digits"]["DISTGP"] - right["Digits"]["SGD"]) < 0.01
assert right["Fashion"]["DISTGP"] > 0.85
assert 0.02 < right["Fashion"]["SGD"] - right["Fashion"]["DISTGP"] < 0.04

# %% after="other = pivot("
ours, plain = other.loc["DISTGP", V], other.loc["DISTGP, ELBO only", V]
assert ours["Fashion"].round(2) == 0.96
assert plain["Fashion"].round(2) == 0.84
assert abs(ours["Fashion"] - other["Fashion"]["ENS", MI]) < 0.01
assert ours["Digits"] < other["Digits"]["ENS", "entropy"]
assert plain["Fashion"] < other["Fashion"].xs(MI, level=1).min()

# %% after="def draw(ax"
at = turned.pivot_table("auroc", ["trained on", "model", "score"], "severity")
assert at[2]["Digits", "DISTGP", V] < at[2]["Digits", "SGD", "entropy"]
assert (at.loc["Digits", "DISTGP", V] < at.loc["Digits", "ENS", "entropy"]).all()
others = at.loc["Fashion"].drop(["DISTGP", "DISTGP, ELBO only"])
assert (others[5] < others[3] - 0.05).all()
assert at[5]["Fashion", "DISTGP", V] > others[5].max() + 0.04

# %% after="live = {}"
assert live[0]["flagged"] < 0.09 < live[60]["flagged"]
assert live[60]["thr covers"] + 0.1 < live[60]["with flags"] < 0.9
assert live[60]["thr empty"] > 0.3

# Exercise 2.
r = live[60]["flagged"]
assert (live[60]["with flags"] - r) / (1 - r) < 0.5

# %% after="covers, size = "
five = ["SGD", "ENS", "MFV", "SGHMC", "LAPLACE"]
clean = flags.query("severity == 0 and model == 'DISTGP'").set_index(["trained on", "sets"])
for name in runs:
    mine, theirs = covers.loc[name, "DISTGP"], covers.loc[name].loc[five]
    assert mine["aps"] > theirs["aps"].max() + 0.1
    assert size["aps"][name, "DISTGP"] > size["aps"][name][five].max()
    assert mine["thr"] < 0.25
    assert mine["aps"] < mine["cred"]
    assert covers["thr, flagged"][name, "DISTGP"] > mine["thr"] + 0.5
    assert covers["aps"][name, "DISTGP, ELBO only"] < theirs["aps"].max()
    assert clean["coverage"][name, "cred"] > 0.95
assert covers["cred"].idxmax() == ("Digits", "LAPLACE")
assert size["cred"]["Digits", "LAPLACE"] > 8
assert covers["cred"]["Fashion"].idxmax() == "DISTGP"
assert empty.xs("DISTGP", level="model").tolist() == ["75%", "9%"]
assert at_60["empty_rate"].xs("aps", level="sets").max() < 0.01
sizes = plain.query("severity == 0 and set == 'cred'").set_index(["model", "trained on"])["size"]
assert np.allclose(sizes["TEMPERED"], sizes["SGHMC"], atol=0.1)

# Exercise 3.
assert round(clean["size"]["Fashion", "thr"], 1) == 1.3

# %% after="every = pivot("
best = every.loc[["SGD", "ENS", "MFV", "SGHMC", "LAPLACE"]].max()
assert every.max(axis=None) < 0.95
assert (every.loc["DISTGP", V] < best).all()
assert (every.loc["DISTGP", MI] > best).all()

# %% after="def points("
assert len(gaps) == 2 * 6 * 3
aps, thr = (gaps.xs(kind, level="set") for kind in ("aps", "thr"))
aps = aps.drop("TEMPERED", level="method")
assert ((aps["coverage_high"] < 0) == (aps.index.get_level_values("method") != "MFV")).all()
assert thr.eval("coverage_low < 0 < coverage_high").all()
seeds = at_60["train_seeds"].xs("cred", level="sets").drop("ENS", level="model")
assert (seeds.xs("DISTGP", level="model") == 2).all()
once = {(name, model) for name in runs for model in ("SGHMC", "LAPLACE")} | {("Fashion", "MFV")}
assert set(seeds.index[seeds == 1]) == once

# %% after="change = points("
cred, thr, aps = (own.xs(kind, level="set") for kind in ("cred", "thr", "aps"))
assert (100 * cred["lead"].xs(60, level="angle")).round().tolist() == [1, 12]
decided = cred.query("angle > 0 and not lead_low < 0 < lead_high")
assert decided.index.tolist() == [("Fashion", 75)]
assert (decided["lead_low"] > 0).all()
assert (thr["difference"].xs(60, level="angle") < -0.6).all()
assert (thr["difference_high"] < 0).all()
assert aps["difference"].xs(60, level="angle").between(-0.055, -0.035).all()
assert (aps.query("angle <= 45")["difference_high"] < 0).all()
assert (aps.query("angle == 60")["difference_high"] > 0).all()
