# %% after="size_rows = []"
# The settings that the prose and its tables give are those that the runs saved.
fits = {}
for name, run in runs.items():
    assert run.manifest["device"] == "cpu"
    assert run.manifest["scale"] == ("overnight" if name == "cifar10" else "laptop")
    for fit in run.manifest["settings"]["fits"]:
        if fit["variant"] == "default":
            fits[name, fit["method"]] = fit["settings"] | {"seeds": len(fit["seeds"])}
settings = cifar.manifest["settings"]
assert cifar.manifest["data"]["shift_origin"] == "regenerated"
assert [cifar.manifest["data"][n] for n in ("n_train", "n_validation")] == [47_500, 2500]
assert [settings[key] for key in ("width", "n_shifted", "n_cal")] == [0.25, 500, 1000]
assert settings["splits"][0] == {"count": 100, "rule": "exact"}
sgd, mfv, chain, gaussian = (fits["cifar10", m] for m in ("sgd", "mfv", "sghmc", "laplace"))
assert {fit["seeds"] for fit in (sgd, mfv, chain, gaussian)} == {5}
assert (sgd["epochs"], sgd["step_size"], sgd["prior_precision"]) == (14, 1.13e-6, 5)
assert (mfv["epochs"], mfv["draws"], mfv["scale_step_size"]) == (12, 30, None)
assert (chain["epochs"], chain["burn_in_epochs"], chain["cycle_epochs"]) == (40, 10, 30)
assert chain["keep_adapting"]
assert (gaussian["prior_precision"], gaussian["link"]) == (1, "probit")

# Step size times epochs is the paper's. The other runs have five cycles, and did not collapse.
for name in runs:
    is_medical = name in ("organamnist", "retinamnist")
    mfv_step, chain_step = (1e-4, 1e-5) if is_medical else (4e-4, 3e-6)
    mfv, chain = fits[name, "mfv"], fits[name, "sghmc"]
    assert np.isclose(mfv["step_size"] * mfv["epochs"], mfv_step * 100)
    assert np.isclose(chain["step_size"] * chain["burn_in_epochs"], chain_step * 1000)
    assert chain["burn_in_epochs"] == 10
    assert name == "cifar10" or chain["epochs"] == 10 + 5 * chain["cycle_epochs"]
    accuracy = select(name, "clean", "cred")["accuracy"]
    assert abs(accuracy["sghmc"] - accuracy["sgd"]) < 0.01
    if is_medical:
        total = fits[name, "sgd"]["step_size"] * runs[name].manifest["data"]["n_train"]
        assert np.isclose(total, 6e-6 * 13_000, rtol=0.01)
        ratio = 13_000 / runs[name].manifest["data"]["n_train"]
        assert np.isclose(mfv["scale_step_size"], ratio * mfv["step_size"], rtol=0.01)
        assert "2.2.4" in runs[name].manifest["data"]["origin"]
        assert [fits[name, m]["prior_precision"] for m in ("sgd", "mfv", "sghmc")] == [10, 10, 5]
assert fits["digits", "distgp"]["contrast"] == fits["fashion", "distgp"]["contrast"] == 0.5

trained = pd.read_csv(cifar.folder / "history.csv").query("method == 'sgd'")
best = trained.groupby("seed")["validation_accuracy"].max()
assert best.agg(["min", "max"]).round(3).tolist() == [0.737, 0.748]
trained = pd.read_csv(runs["organamnist"].folder / "history.csv").query("method == 'mfv'")
assert (trained.groupby("seed")["mean_sigma"].last().round(3) == 0.021).all()

# The paper's way of calibrating.
rows = cifar.coverage.query("severity == 5 and alpha == 0.05")
effect = rows.pivot_table("coverage", ["variant", "method"], "set").eval("thr - cred")
assert (effect["3-splits-midpoint"] - effect["default"])[METHODS].abs().max() < 0.01

# %% after="cycles = pd.read_csv("
restarted, steady = sample_accuracy[6], sample_accuracy[30]
assert (restarted.diff().loc[[17, 23]] < 0).all(axis=None)
assert (restarted[1].diff().loc[[29, 35]] < 0).all()
assert (restarted.loc[:22] > 0.55).all(axis=None)
assert (restarted.loc[23:, [2, 3]] < 0.3).all(axis=None)
assert np.allclose(restarted.loc[40, [2, 3]], 0.1, atol=0.02)
assert np.allclose(cycles["validation_nll"][6].loc[40, [2, 3]], np.log(10), atol=0.1)
assert cycles["kinetic_temperature"][6].loc[23:].mean().between(0.9, 1.2).all()
assert (steady > 0.58).all(axis=None)
assert np.allclose(steady.loc[40], 0.7, atol=0.03)

# %% after="sngp_rows = []"
assert sngp_auroc.shape == (6, 3)
assert sngp_auroc.stack().idxmax() == (6, 2, "variance")
assert sngp_accuracy[6, 2] > sngp_accuracy.max() - 0.01
assert (sngp_auroc.idxmin(axis=1) == "entropy").all()

# How the DistGP study chose its networks.
trials = results.distgp_table("candidates")
assert trials.groupby("data")["fold"].unique().map(list).to_dict() == {
    "clothes": [f"without classes {classes}" for classes in ("7, 8, 9", "1, 3, 5", "0, 2, 8")],
    "scans": [f"without patient {number}" for number in (7, 19, 26)],
}
ONE, TWO, CONTROL = "skip, reach 1", "skip, reach 2", "skip, without hidden layers"
by_fold = trials.query("data == 'scans'").pivot_table("average_precision", "candidate", "fold")
ranked = by_fold.mean(axis=1).sort_values(ascending=False)
assert ranked.index[:4].tolist() == ["FLAIR", CONTROL, TWO, ONE]
assert ranked[TWO] - ranked[ONE] < 0.01
assert by_fold["without patient 26"].drop(["FLAIR", CONTROL]).idxmax() == ONE
clothes = trials.query("data == 'clothes'").groupby("candidate").mean(numeric_only=True)
clothes = clothes.drop(CONTROL)
assert clothes["auroc"].idxmax() == ONE
assert clothes["auroc"][clothes["accuracy"] >= clothes["accuracy"].max() - 0.01].idxmax() == TWO
real = results.distgp_table("lesions").query("score == 'variance, skip'")
by_seed = real.pivot_table("average_precision", ["patient", "bright_only"], "seed")
assert by_seed.columns.tolist() == [0, 1, 2]
assert (by_seed.idxmax(axis=1) == 0).all()

# %% after="precision_rows = []"
at_5 = laplace[5].loc[precisions.index]
effect = at_5.eval("thr - cred")
assert effect["tuned"] < 0
assert round(effect["precision=5"], 2) == 0.12
assert 0.5 < precisions["tuned"] < 1
assert laplace[0, "cred"]["precision=5"] < 0.95 < laplace[0, "cred"]["tuned"]
assert round(laplace[0, "cred"]["default"], 2) == 0.95
assert at_5["cred"]["precision=5"] < at_5["cred"]["default"] - 0.05
assert np.ptp(at_5[["thr", "aps"]].to_numpy(), axis=0).max() < 0.02

# %% after="study_rows = []"
base = study.loc[0.25, 14]
# The study trained its own network, so it agrees with the run only as one seed does with five.
assert abs(base[1] - laplace[0, "cred"]["default"]) < 0.01
wider, longer, narrower = (study.loc[at] - base for at in [(0.5, 14), (0.25, 100), (0.125, 14)])
growth = squared_norms - squared_norms[0.25, 14]
assert growth[0.125, 14] < 0 < min(growth[0.5, 14], growth[0.25, 100])
assert 0.01 < wider[1] < 0.015 < longer[1] < 0.025
assert narrower[1] > 0
assert narrower[np.inf] > 0.04
assert study[1].max() < 0.98 < 0.99 < study[0.2].min()

# %% after="averaged = samples.query"
accuracy = chains["validation_accuracy"].dropna()
assert accuracy.shape == (30, 5)
assert (accuracy > 0.53).all(axis=None)
rms, heat = chains["weight_rms"] / 5**-0.5, chains["kinetic_temperature"]
assert rms.shape == (40, 5)
assert np.allclose(rms.loc[10], 1, atol=0.04)
assert rms.loc[40].round(2).between(1.18, 1.2).all()
assert round(heat.loc[:20].stack().median(), 1) == 1.2
assert np.allclose(heat.loc[38:], 1, atol=0.03)
by_samples = samples.set_index(["set", "severity", "method", "samples"])["coverage"].unstack()
assert averaged["coverage"][[1, 30]].round(2).tolist() == [0.95, 0.99]
assert (by_samples[30] - by_samples[20]).abs().max() < 0.01

# %% after="nuts_rows = []"
assert (nuts.loc["divergences"] == 0).all()
assert (nuts.loc["R-hat of E"] < 1.01).all()
assert nuts.loc["worst R-hat of a weight"].round(2).tolist() == [1.06, 1.03]
assert nuts.loc["least ESS of a weight"].between(100, 150).all()
assert (nuts.loc["distance between halves"].round(2) == 0.02).all()

# The table of the last layers' settings.
for run in last_layers.values():
    assert "at 112 pixels" in run.caption
    assert [run.manifest["data"][n] for n in ("n_train", "n_validation")] == [4000, 1000]
    fits = {f["method"]: f for f in run.manifest["settings"]["fits"] if f["variant"] == "default"}
    usual = ["sgd", "mfv", "sghmc", "laplace"]
    assert [len(fits[m]["seeds"]) for m in [*usual, "nuts"]] == [5, 1, 1, 1, 1]
    assert [fits[m]["settings"].get("epochs") for m in usual] == [200, 200, 1200, None]
    assert {fits[m]["settings"]["prior_precision"] for m in usual} == {5}

# %% after="def beside_the_papers("
ours, theirs = (
    table["coverage"].xs("cred", level="set").unstack("alpha") - pd.Series({0.01: 0.99, 0.05: 0.95})
    for table in (our_clean, papers_clean)
)
for excess, table in (ours, our_clean), (theirs, papers_clean):
    assert (excess.loc["sgd"] < -0.05).all()
    assert (excess.loc["sghmc"] > 0.005).all()
    assert abs(excess[0.05]["ens"]) < 0.01 < -excess[0.01]["ens"]
    size = table["size"].unstack()
    assert size.xs("sgd", level="method").eval("thr > cred and aps > cred").all()
    assert size.xs("sghmc", level="method").eval("thr < cred and aps < cred").all()
assert 0.01 < ours[0.05]["mfv"] < theirs[0.05]["mfv"] - 0.01
assert abs(ours[0.01]["mfv"]) < 0.002
assert (ours.loc["laplace"].abs() < 0.005).all()
assert papers_clean["coverage"][0.05, "laplace", "cred"] == 0.99
assert size["cred"].unstack().idxmax(axis=1).eq("laplace").all()

# %% after="full_clean = results"
settings = full.manifest["settings"]
assert [settings[key] for key in ("width", "n_shifted", "n_cal")] == [1, 2000, 1000]
assert settings["splits"][0] == {"count": 100, "rule": "exact"}
fits = {(fit["method"], fit["variant"]): fit for fit in settings["fits"]}
assert {len(fit["seeds"]) for fit in fits.values()} == {1}
sgd, gaussian = (fits[method, "default"]["settings"] for method in ("sgd", "laplace"))
assert (sgd["epochs"], sgd["step_size"], sgd["validate_every"]) == (100, 8e-7, 10)
assert (gaussian["prior_precision"], gaussian["link"]) == (1, "probit")
assert fits["laplace", "mc"]["settings"] == gaussian | {"link": "mc", "draws": 100}
trained = pd.read_csv(full.folder / "history.csv").query("method == 'sgd'").set_index("epoch")
assert trained["validation_accuracy"].idxmax() == 60

theirs = papers_clean.loc[full_clean.index]
assert len(theirs) == 12
assert ((full_clean["size"] / theirs["size"] - 1).abs() < 0.05).all()
covers, printed_covers = (each["coverage"].xs("cred", level="set") for each in (full_clean, theirs))
assert covers.round(2).tolist() == printed_covers.tolist()
assert covers[0.05][["sgd", "laplace"]].round(2).tolist() == [0.88, 0.99]

# %% after="def draw_beside("
excess, effect = {}, {}
for name, dataset in MAIN_SHIFT.items():
    excess[name] = select(name, "clean", "cred")["coverage"] - 0.95
    effect[name] = select(name, dataset, "thr")["difference"]
    assert (papers_effect[name][["mfv", "sghmc"]] < effect[name][["mfv", "sghmc"]]).all()
    for alpha in 0.05, 0.01:
        over = select(name, "clean", "cred", alpha)["coverage"] - (1 - alpha)
        for kind in "thr", "aps":
            change = select(name, dataset, kind, alpha)["difference"]
            assert ((over * change)[over.abs() > 0.01] < 0).all()
assert (100 * effect["cifar10"][["sgd", "sghmc"]]).round().tolist() == [19, -13]
assert (100 * effect["organamnist"].agg(["min", "max"])).round().tolist() == [-14, -9]
assert excess["cifar10"]["sgd"] < 0 < excess["cifar10"]["sghmc"]
assert (excess["organamnist"] > 0.01).all()
assert 0 < excess["cifar10"]["ens"] < 0.01
assert select("cifar10", CORRUPTED, "aps")["difference_low"]["ens"] > 0
assert round(select("organamnist", "other_scans", "cred")["coverage"]["sgd"], 2) == 0.94
assert round(shifted["cred"]["sgd"], 2) == 0.68

# The paper's own numbers for the organs.
assert papers_cred["medmnist"][["sgd", "ens"]].tolist() == [0.94, 0.96]
points = 100 * shifted
assert points["thr"].round().between(65, 70).all()
assert points.eval("cred - thr")[["mfv", "sghmc", "ens"]].round().tolist() == [26, 22, 12]
assert points.eval("aps > thr").all()
assert points.eval("aps - cred")["ens"] > 3
assert round(points.eval("aps - cred")["sgd"]) == 9
assert "laplace" not in points.index
clean = papers_organs.query("alpha == 0.05 and severity == 0").set_index(["set", "method"])
assert clean["coverage"]["cred", "sgd"] == 0.9498
assert clean["coverage"]["cred", "ens"] > 0.95
assert clean["size"]["aps", "ens"] > clean["size"]["cred", "ens"]

# The errata that arithmetic can settle.
theory = stats.beta(476, 25).std()  # k = ceil(501 * 0.95) = 476
spread = clean.query("set != 'cred'")["coverage_spread"]
assert round(theory, 2) == 0.01
assert (spread[spread > 0] / theory).between(1 / 3, 3).all()
training, evaluation = (2.6 + 5) * 5 + 300, (0.4 + 0.8 + 0.7 + 30) * 3
assert round((training + 2 * evaluation) / 60, 1) == 8.8

# %% after="training_rows = []"
on_clean = by_training.xs(("cred", 0), level=["set", "severity"])
of_thr = by_training.xs(("thr", 5), level=["set", "severity"])
main, long, wide = (on_clean.xs(name, level="run") for name in trainings)
assert long["train_seeds"].to_dict() == {"sgd": 3, "laplace": 3, "mfv": 1}
assert abs(long["accuracy"]["sgd"] - main["accuracy"]["sgd"]) < 0.005
assert long["coverage"]["sgd"] < main["coverage"]["sgd"] < 0.88
assert round(long["coverage"]["mfv"], 2) == 0.96
assert long["coverage"]["mfv"] < main["coverage"]["mfv"]
assert of_thr["difference"]["mfv", "Main run"] < of_thr["difference"]["mfv", "Long run"] < 0
assert amounts["paper"]["mfv"] == -0.1
assert long["coverage_low"]["laplace"] > 0.95
assert of_thr["difference_high"]["laplace", "Long run"] < 0
assert main["size"]["laplace"] < long["size"]["laplace"] < 4 < wide["size"]["laplace"]
assert main["coverage"]["laplace"] < long["coverage"]["laplace"] < wide["coverage"]["laplace"]
assert of_thr["difference"]["laplace"][list(trainings)].is_monotonic_decreasing
assert wide["accuracy"]["sgd"] > long["accuracy"]["sgd"] + 0.05
assert abs(wide["size"]["sgd"] - long["size"]["sgd"]) < 0.05
assert round(wide["coverage"]["sgd"], 2) == 0.88
assert round(study[np.inf][0.25, 100], 2) == 0.83
assert "mfv" not in wide.index

# %% after="mfv_rows = []"
fit_clean = by_fit.xs((0.05, "cred", 0), level=["alpha", "set", "severity"])
fit_effect = by_fit.xs((0.05, "thr", 5), level=["alpha", "set", "severity"])
points = 100 * fit_effect["difference"]
assert mfv_history.groupby("fit")["epoch"].max().to_dict() == {
    "long": 100,
    "narrow": 40,
    "wide": 40,
}
assert (mfv_history.groupby("fit")["validation_accuracy"].count() == 10).all()

# The long fit repeats the long run's MFV.
for figure_name in "accuracy", "coverage", "size":
    repeated = by_training[figure_name]["mfv", "Long run", "cred", 0]
    assert np.isclose(fit_clean[figure_name]["long"], repeated, rtol=0.002)

# The width.
papers_mfv = papers_clean.loc[0.05, "mfv", "cred"]
assert round(fit_clean["coverage"]["wide"], 2) == papers_mfv["coverage"] == 0.99
assert round(points["wide"]) == -16
assert round(points["wide"] / points["narrow"], 1) == 2
assert fit_effect["difference_high"]["wide - narrow"] < 0

# The schedule.
assert fit_clean["size_low"]["wide"] > papers_mfv["size"]
assert fit_effect["difference_high"]["wide"] < amounts["paper"]["mfv"]
assert checkpoints["mean_sigma"]["narrow"] > checkpoints["mean_sigma"]["long"]
assert fit_clean["size_low"]["narrow - long"] > 0
assert round(points["narrow - long"]) == -5
assert round(points["wide"] - points["narrow - long"]) == -10
last_loss = mfv_history.groupby("fit")["loss"].last().round(-3)
assert last_loss[["long", "narrow"]].tolist() == [229_000, 171_000]

# The stand-in over-covers at both targets, and all four of its effects are losses.
stand_in = by_fit.loc["wide"].reset_index()
assert stand_in.query("set == 'cred' and severity == 0").eval("coverage_low > 1 - alpha").all()
effects = stand_in.query("set != 'cred' and severity == 5")
assert (effects["difference_high"] < 0).tolist() == [True] * 4

# %% after="link_rows = []"
for name, by_link in links.items():
    assert abs(by_link["size"]["probit"] - by_training["size"]["laplace", name, "cred", 0]) < 1e-4
    assert 1.55 < by_link["size"]["probit"] / by_link["size"]["mc"] < 1.7
long, wide = links.values()
assert long["coverage_high"]["mc"] < 0.95 < long["coverage_low"]["probit"]
assert wide["coverage_low"]["mc"] > 0.95
assert 0.45 < wide["coverage"]["probit - mc"] / (wide["coverage"]["probit"] - 0.95) < 0.55

# %% after="target_rows = []"
assert [list(row.values())[1:] for row in target_rows] == [[20, 0, 0], [20, 0, 0], [17, 3, 0]]
cases = conformal_cases["OrganAMNIST, other scans"]
assert cases.eval("coverage < 1 - alpha").all()
undecided = cases.query("coverage_high >= 1 - alpha")[["method", "set", "alpha"]]
assert set(undecided.itertuples(index=False, name=None)) == {
    ("sghmc", "aps", 0.05),
    ("sghmc", "aps", 0.01),
    ("laplace", "aps", 0.01),
}

for kind in "thr", "aps":
    retina = select("retinamnist", CORRUPTED, kind)
    assert retina.eval("coverage > 0.93 and size > 3.5").all()

# The third piece of advice. The comparison at equal size is asserted with Chapter 12.
by_aps, by_thr = (select("cifar10", CORRUPTED, kind)["coverage"] for kind in ("aps", "thr"))
assert (by_aps > by_thr).all()
larger = verdicts[verdicts["claim"].str.contains("larger sets usually cover more")]
assert larger["verdict"].iloc[0] == "agrees"

# %% after="plots.accuracy_under_shift("
# The captions of the six folded figures.
accuracy = means.pivot_table("accuracy", "severity", "method")
assert (accuracy.diff().dropna() < 0).all(axis=None)
assert (accuracy.idxmax(axis=1) == "ens").all()
assert (accuracy["laplace"] - accuracy["sgd"]).abs().max() < 0.005
for kind in "thr", "aps":
    lax, strict = (select("cifar10", CORRUPTED, kind, alpha) for alpha in (0.05, 0.01))
    assert lax["difference_low"]["sgd"] > 0
    assert (lax["difference_high"][["mfv", "sghmc"]] < 0).all()
    assert strict.query("difference_high < 0").index.tolist() == ["sghmc"]
    assert (strict["difference_low"][["sgd", "ens", "laplace"]] > 0).all()
rows = each.query("alpha == 0.05 and severity > 0")
spread = rows.groupby(["method", "set", "severity"])["coverage"].std().unstack()
assert (spread[5] > 2 * spread[1]).all()
worst = rows.query("severity == 5 and set == 'thr'").groupby("method")["coverage"]
assert (worst.max() > 0.92).all()
assert (worst.min() < 0.75).all()
size = rows.pivot_table("size", ["method", "set", "dataset"], "severity")
assert (size[5] > size[1]).all()

# %% after="topic_rows = []"
assert len(cifar_claims) == 48
assert list(topic_rows[1].values())[1:] == [12, 2, 4]
others = cifar_claims.query("topic == 'effect' and verdict != 'agrees'")
others = set(others["claim"].str.split(":").str[0])
assert others == {"MFV, α = 0.01", "LAPLACE, α = 0.05", "LAPLACE, α = 0.01"}
by_claim = cifar_claims.set_index("claim")
for name in others:
    assert by_claim["ours"][f"{name}: cred over-covers"] < 1 - float(name[-4:])
remarks = by_claim.query("topic == 'remark' and verdict == 'disagrees'")
assert len(remarks) == 4
assert remarks.index.str.match("(MFV|SGHMC), α = 0.05: thr changes").sum() == 3
comparison = "α = 0.05: under shift MFV's cred sets cover more than SGHMC's"
assert round(100 * remarks["ours"][comparison]) == -5
effects = read_verdicts(full).query("section == '6.1' and topic == 'effect'")
effects = effects[effects["claim"].str.startswith("LAPLACE")]
assert len(effects) == 4
assert (effects["high"] < 0).all()

# The general argument, on the three runs.
found = {
    name: read_verdicts(runs[name]).query("section == '3'").reset_index()
    for name in ("cifar10", "organamnist", "retinamnist")
}
argument = found["cifar10"]
assert len(argument) == 7
assert argument["cases"][0] == 6 * 2 * 2  # the control is the sixth model
is_rule = argument["claim"].str.contains("conformalising tends")
assert argument["verdict"][is_rule].tolist() == ["agrees", "agrees"]
assert found["organamnist"]["verdict"][is_rule].tolist() == ["not run", "agrees"]
assert found["retinamnist"].query("verdict in ('agrees', 'disagrees')").index.tolist() == [0]
assert found["retinamnist"]["verdict"][0] == "agrees"
(failed,) = argument.query("verdict == 'disagrees'").itertuples()
assert "are the smaller" in failed.claim
assert round((1 - failed.ours) * failed.cases) == 1
cred, aps = (select("cifar10", "clean", kind).loc["ens"] for kind in ("cred", "aps"))
assert 0.95 < cred["coverage_low"] < cred["coverage"] < 0.96
assert aps["size"] > cred["size"]

# %% after="def draw_gain("
places = [*GAIN_PANELS, *((name, "clean") for name in runs)]
rows = pd.concat({place: select(*place, "cred").drop("sgd") for place in places}).sort_index()
gain, low, high = (100 * rows[column].unstack() for column in ("lead", "lead_low", "lead_high"))
assert gain.min(axis=None) > -6  # inside the axes
assert gain.max(axis=None) < 8
large = ["cifar10", "organamnist"]
assert (low.loc[large]["ens"] > 0).all()
under_shift = low.loc[large].drop("clean", level=1)
assert (under_shift > 0).all().to_dict() == {m: m == "ens" for m in METHODS[1:]}
assert (low.loc[large].xs(CORRUPTED, level=1).drop(columns="ens") < 0).all(axis=None)
assert gain["ens"]["cifar10"][["clean", CORRUPTED]].round().tolist() == [4, 5]
assert (gain.loc["organamnist"].abs() < 2).all(axis=None)
for name in "digits", "fashion":
    assert low["ens"][name, "rotation"] < 0 < high["ens"][name, "rotation"]
    assert rows["train_seeds"][name, "rotation", "sghmc"] == 1
    assert rows["severity"][name, "rotation", "sghmc"] * 15 == 75
assert gain["sghmc"].xs("rotation", level=1).round().tolist() == [-5, 7]
assert round(gain["sghmc"]["organamnist", "other_scans"]) == 1
assert low["sghmc"]["organamnist", "other_scans"] > 0
assert (high.loc[large].xs(CORRUPTED, level=1)["sghmc"] < 0).all()
accuracy = select("organamnist", "other_scans", "cred")["accuracy"]
assert (accuracy[["ens", "sghmc"]] > accuracy["sgd"] + 0.01).all()
assert round(gain["mfv"]["cifar10", "clean"]) == 2
assert abs(gain["mfv"]["cifar10", CORRUPTED]) < 0.5
assert (gain["laplace"].abs() < 1).all()

assert (gain.loc["retinamnist"].abs() < 2).all(axis=None)
assert (low.loc["retinamnist"] < 0).all(axis=None)
assert (high.loc["retinamnist"] > 0).all(axis=None)
assert runs["retinamnist"].manifest["data"]["n_train"] == 1080
for dataset in "clean", CORRUPTED:
    retina = select("retinamnist", dataset, "cred")
    assert retina["accuracy"].between(0.43, 0.55).all()
    assert (retina["size"] > 3.5).all()

# %% after="matched_rows = []"
gain, low = (
    first_seeds[column].unstack("severity").dropna()
    for column in ("gain_at_clean_size", "gain_at_clean_size_low")
)
assert low.index[low[5] > 0].tolist() == [("ens", "cred"), ("ens", "thr")]
assert (gain[5] < gain[0]).all()
assert (gain[0]["laplace"].abs() < 0.002).all()
assert gain[5]["laplace"].between(-0.04, -0.025).all()
sizes = first_seeds["size"].xs("thr", level="set").unstack()
assert abs(sizes[0]["laplace"] - sizes[0]["sgd"]) < 0.05
assert sizes[5]["laplace"] < sizes[5]["sgd"] - 0.4

# %% after="record = pd.read_csv("
right, wrong, undecided = (by_rule[c].unstack("rule") for c in ("right", "wrong", "undecided"))
assert len(right) == 5
assert (right["paper"] > 95).all()
assert (wrong[list(RULES)] < 3.5).all(axis=None)
assert (wrong["verdict"] < 1).all()
assert (undecided["verdict"] > 10).all()
assert (undecided["size"] < 0.2).all()
assert (undecided["paper"] > 0.5).all()
assert 0 < (wrong["size"] - wrong["paper"])["retinamnist", "synthetic"] < 0.5
assert right.loc["organamnist", "always down"].between(87, 90).all()

# %% after="certainty_rows = []"
assert (shares(audited.query("certain"), ["run", "shift"])["right"] == 100).all()
assert uncertain["paper"].agg(["min", "max"]).round().tolist() == [84, 95]
assert (uncertain["size"] > uncertain["paper"]).all()

# %% after="contest_rows = []"
assert (differences.count() == 5).all(axis=None)
is_above, is_below = advantage > margin, advantage < -margin
assert is_above["size"].drop("retinamnist").all()
assert not is_below["size"].any()
assert (advantage["size"]["organamnist"].round() == 1).all()
assert is_above.query("`hard half`").index.tolist() == [("digits", "synthetic")]
assert is_below.query("`hard half`").index.tolist() == [("retinamnist", "synthetic")]

# %% after="accuracy_rows = []"
behind = {name: a["sgd", "default"] - a["distgp", "default"] for name, a in test_accuracy.items()}
assert test_accuracy["digits"]["distgp", "default"] > 0.95
assert abs(behind["digits"]) < 0.01
assert test_accuracy["fashion"]["distgp", "default"] > 0.85
assert 0.025 < behind["fashion"] < 0.035

V, MI = "distributional_variance", "mutual_information"
on_digits, on_fashion = auroc["digits"], auroc["fashion"]
assert on_fashion["distgp", "default", V].round(2) == 0.96
assert on_fashion["distgp", "elbo-only", V].round(2) == 0.84
assert abs(on_fashion["distgp", "default", V] - on_fashion["ens", "default", MI]) < 0.01
assert on_digits["distgp", "default", V] < on_digits["ens", "default", "entropy"]
assert on_fashion["distgp", "elbo-only", V] < on_fashion.xs(MI, level="score").min()

# Chapter 20 repeats the two seeds without splices, and adds a better one.
fits = runs["fashion"].manifest["settings"]["fits"]
assert [fit["seeds"] for fit in fits if fit["variant"] == "elbo-only"] == [[1, 2]]
repeated = results.distgp_table("digits").query("model == 'paper' and score == 'variance'")
repeated = repeated.set_index("seed")["auroc"]
assert abs(repeated[[1, 2]].mean() - on_fashion["distgp", "elbo-only", V]) < 0.005
assert repeated.idxmax() == 0
assert 0 < repeated.mean() - on_fashion["distgp", "elbo-only", V] < 0.03

# %% after="rotation_rows = []"
gains = []
for name, table in rotated.items():
    covers, size = (table[column].unstack("set") for column in ("coverage", "size"))
    five = [(method, "default") for method in METHODS]
    best = covers["aps"][five].max()
    assert covers["aps"]["distgp", "elbo-only"] < best < covers["aps"]["distgp", "default"] - 0.1
    assert size["aps"][list(MODELS)].idxmax() == ("distgp", "default")
    assert covers["thr"].max() < 1 / 3
    with_flags = flagged[name]["coverage"].xs("thr", level="set")
    assert with_flags.max() < 0.95
    for method in METHODS:
        assert with_flags[method, "default", "entropy"] > covers["thr"][method, "default"] + 0.3
    restored = with_flags["distgp", "default", "distributional_variance"]
    assert restored > covers["thr"]["distgp", "default"] + 0.5
    own = summaries[name].query("method == 'distgp' and set == 'cred'")
    own = own.query("alpha == 0.05 and severity == 4").squeeze()
    assert own["train_seeds"] == 2
    gains.append(round(100 * own["lead"]))
assert gains == [1, 12]

# %% after="def after_scaling("
for run in last_layers.values():
    for score in "thr", "aps", "raps":
        T, before, after = after_scaling(run, score)
        change = after - before
        assert T > 1
        if score == "thr":
            assert abs(change.mean()) < 0.02
        else:
            assert change.mean() > 1.96 * stats.sem(change)
            assert 0.1 <= round(change.mean(), 1) <= 0.2
    rows = run.coverage.query("variant == 'default' and alpha == 0.05 and severity > 0")
    rows = rows.set_index(["severity", "method", "set"])
    for column in "coverage", "size":
        assert rows[column].unstack().eval("aps > thr").all()
rows = last_layers["CIFAR-10"].coverage
rows = rows.query("variant == 'default' and alpha == 0.05 and severity == 5 and set == 'aps'")
assert rows["coverage"].round(2).agg(["min", "max"]).tolist() == [0.83, 0.87]
