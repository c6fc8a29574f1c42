# %% after="summary = results.summary_table(run)"
sizes = {each["dataset"]: each["n"] for each in run.manifest["datasets"]}
assert [sizes[name] for name in ("clean", "other_scans", "fog")] == [6491, 17_778, 500]
assert [run.manifest["data"][n] for n in ("n_train", "n_validation")] == [32_061, 2500]
assert clean["train_seeds"].tolist() == [5, 1, 3, 3, 3]
assert not summary["one_seed"].any()
assert np.allclose(clean["accuracy"], 0.97, atol=0.01)
assert np.allclose(other["accuracy"], 0.9, atol=0.015)
assert (clean["coverage"] > 0.98).all()
assert (clean["coverage_low"] > 0.95).all()
assert (other["coverage"] > 0.94).all()
assert at("other_scans", "thr")["coverage"].round(2).between(0.84, 0.86).all()
assert round(other["size"]["laplace"] / 11, 1) == 0.5
assert other["coverage"].idxmax() == "laplace"
assert round(other["coverage"]["sghmc"] - other["coverage"]["sgd"], 2) == 0.04
assert (other["accuracy"][["ens", "sghmc"]] > other["accuracy"]["sgd"] + 0.01).all()
epochs = {fit["method"]: fit["settings"].get("epochs") for fit in run.manifest["settings"]["fits"]}
assert (epochs["sgd"], epochs["mfv"], epochs["sghmc"]) == (14, 12, 40)

# %% after="def effect(kind"
assert (effects.xs("to", axis=1, level=1) < 0).all(axis=None)
assert effects["thr", "minus cred"].round().agg(["min", "max"]).tolist() == [-14, -9]
assert effects["aps", "minus cred"].round().agg(["min", "max"]).tolist() == [-6, -3]
assert effects["thr", "% empty"].round().agg(["min", "max"]).tolist() == [8, 14]
lax = at("other_scans", "thr")
assert (lax["empty_rate"] > (1 - lax["coverage"]) / 2).all()
assert (at("other_scans", "aps")["size"] > lax["size"]).all()
strict, before_shift = effect("thr", 0.01), at("clean", "cred", 0.01)
assert (strict["% empty"] < 0.2).all()
assert strict["from"]["sgd"] < 0 < strict["to"]["sgd"]
assert before_shift["coverage_low"]["sgd"] < 0.99 < before_shift["coverage_high"]["sgd"]
assert (before_shift["coverage_low"].drop("sgd") > 0.99).all()
assert (strict["to"].drop("sgd") < 0).all()
assert strict["minus cred"].drop("sgd").round().between(-3, -2).all()

# %% after="def by_organ("
assert len(shifted.labels) == 4000
assert new_shares[[4, 5]].sum() > shares[[4, 5]].sum()
assert new_shares[[7, 8]].sum() < shares[[7, 8]].sum()
assert new_shares @ before >= shares @ before > new_shares @ after + 0.1

# %% after="gaps = results.difference_table("
assert (gaps[["coverage", "size_high"]] < 0).all(axis=None)
history = pd.read_csv(run.folder / "history.csv").query("method == 'sgd'")
assert history.groupby("seed")["validation_accuracy"].max().min() > 0.99
tempered = summary.query("method == 'tempered' and dataset == 'other_scans'")
assert tempered.query("set == 'cred' and alpha == 0.05")["size"].round(1).item() == 2.3
assert round(other["size"]["sghmc"], 1) == 1.7

# %% after="leads = pd.concat("
points = 100 * leads[["lead", "lead_low", "lead_high"]]
points["margin"] = points.eval("(lead_high - lead_low) / 2")
on_organs = points.loc["OrganAMNIST"]
assert (on_organs["lead"].abs() < 2).all()
assert (on_organs.xs("ens", level="method")["lead_low"] > 0).all()
chains = on_organs.xs("sghmc", level="method")[["lead", "margin"]]
assert chains.round(1).to_numpy().tolist() == [[1.3, 0.3], [-1.0, 0.9]]
on_cifar = points.loc["CIFAR-10"].droplevel("dataset")
assert round(on_cifar["lead"]["ens"]) == 5
assert on_cifar["lead_high"]["sghmc"] < 0 < on_cifar["lead_low"]["ens"]
assert on_cifar["lead"]["sghmc"] < chains["lead"].min()
assert on_cifar.abs().max(axis=None) < 7  # inside the axes
for method in "mfv", "laplace":
    assert (points.xs(method, level="method")["lead_low"] < 0).all()
rotated = leads.xs(("rotation", "sghmc"), level=["dataset", "method"])
assert rotated["lead"].round(2).tolist() == [-0.05, 0.07]
assert rotated["one_seed"].all()
assert leads["train_seeds"]["Digits", "rotation", "mfv"] == 2

# %% after="drawn = theirs.assign("
printed = results.papers_table("calibration").query("experiment == 'medmnist' and alpha == 0.05")
assert printed.query("method == 'ens' and set == 'cred'")["coverage"].item() == 0.96
out = 100 * theirs.pivot(index=["alpha", "severity", "method"], columns="set")["coverage"]
out = out.loc[0.05, 1]
assert out["thr"].round().between(65, 70).all()
assert out.eval("cred - thr")[["mfv", "sghmc", "ens"]].round().tolist() == [26, 22, 12]
assert out.eval("aps > thr").all()
assert out.eval("aps - cred")["ens"] > 3

# Exercise 2.
retina = results.shipped("retinamnist")
sets = results.summary_table(retina).query("alpha == 0.05 and set != 'cred'")
assert retina.manifest["data"]["n_train"] == 1080
assert (sets["coverage"] > 0.93).all()
commonest = np.sort(np.bincount(next(retina.predictions()).labels))[::-1] / 400
assert np.isclose(np.interp(0.95, np.cumsum(commonest), np.arange(1, 6)), 4)
assert 3.5 < sets["size"].min() < 4
