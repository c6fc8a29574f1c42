# %% after="def at(dataset"
sizes = {each["dataset"]: each["n"] for each in run.manifest["datasets"]}
assert [sizes[name] for name in ("clean", "other_scans", "fog")] == [6491, 17_778, 500]
assert sum(run.manifest["data"][n] for n in ("n_train", "n_validation")) == 34_561
assert run.manifest["settings"]["n_cal"] == 500
clean, other = at("clean", "cred"), at("other_scans", "cred")
assert clean["train_seeds"].tolist() == [5, 1, 3, 3, 3]
assert not summary["one_seed"].any()
assert np.allclose(clean["accuracy"], 0.97, atol=0.01)
assert np.allclose(other["accuracy"], 0.9, atol=0.015)
assert (clean["coverage"] > 0.98).all()
assert (clean["coverage_low"] > 0.95).all()
assert (other["coverage"] > 0.94).all()
assert at("other_scans", "thr")["coverage"].round(2).between(0.84, 0.86).all()
assert at("other_scans", "aps")["coverage"].between(0.91, 0.95).all()
assert round(other["coverage"]["sghmc"] - other["coverage"]["sgd"], 2) == 0.04
assert (other["accuracy"][["ens", "sghmc"]] > other["accuracy"]["sgd"] + 0.01).all()
epochs = {fit["method"]: fit["settings"].get("epochs") for fit in run.manifest["settings"]["fits"]}
assert (epochs["sgd"], epochs["sghmc"]) == (14, 40)

# %% after="def with_margin("
for rows in by_thr, by_aps:
    assert (rows["difference_high"] < 0).all()
assert (100 * by_thr["difference"]).round().agg(["min", "max"]).tolist() == [-14, -9]
assert (by_thr["difference"] < 2 * by_aps["difference"]).all()
assert (by_thr["difference"] < 3 * (by_thr["difference_low"] - by_thr["difference"])).all()
assert (by_thr["size"] < 1).all()
assert (by_aps["size"] > by_thr["size"]).all()
assert by_thr.loc["laplace", ["difference", "empty_rate"]].astype(float).round(2).tolist() == [
    -0.14,
    0.08,
]
other = at("other_scans", "cred")
assert other["coverage"].idxmax() == "laplace"
assert round(other["size"]["laplace"] / 11, 1) == 0.5

# Exercise 1.
strict, clean = at("other_scans", "thr", 0.01), at("clean", "cred", 0.01)
assert (clean["accuracy"] < 0.99).all()
assert (strict["empty_rate"] < 0.002).all()
assert strict["difference_low"]["sgd"] < 0 < strict["difference_high"]["sgd"]
assert clean["coverage_low"]["sgd"] < 0.99 < clean["coverage_high"]["sgd"]
assert (clean["coverage_low"].drop("sgd") > 0.99).all()
assert (strict["difference_high"].drop("sgd") < 0).all()
assert (100 * strict["difference"].drop("sgd")).round().between(-3, -2).all()

# %% after="kinds_of_image = "
# The example with 100 clean and 100 shifted images, through the package.
p, y = (np.array(part) for part in zip(*kinds_of_image.values(), strict=True))
for counts, wanted in ([95, 2, 1, 2], [0.98, 0.95, 0.97]), ([85, 4, 5, 6], [0.94, 0.85, 0.89]):
    probs, labels = np.repeat(p, counts, axis=0), np.repeat(y, counts)
    kept = probs >= 0.9
    filled = kept | (probs == probs.max(axis=1, keepdims=True))
    found = conformal.credible_sets(probs, 0.05), kept, filled
    assert np.allclose([metrics.coverage(sets, labels) for sets in found], wanted)

# %% after="other_sets = {"
assert len(other.labels) == 4000
assert 0.85 < 1 - thr.threshold < 0.95
filled = metrics.coverage(other_sets["thr, filled"], other.labels)
assert filled == metrics.accuracy(other.probs, other.labels)

# %% after="recovered = "
# The mean number of labels beyond the first bounds the fraction of sets that have two or more.
assert (by_thr["size"] - (1 - by_thr["empty_rate"]) < 0.01).all()
share = recovered / loss
assert (share.idxmin(), share.idxmax()) == ("laplace", "ens")
assert round(share.min(), 2) == 0.25
assert 0.5 < share.max() < 0.55

# Really filling the sets gives the accuracy, for the first training of every method.
kept = [p for p in run.predictions() if p.dataset in ("clean", "other_scans")]
table = results.coverage_table(kept, n_cal=500, alphas=[0.05], scores=["thr"], allow_empty=False)
table = table.query("set == 'thr'")
assert np.allclose(table["coverage"], table["accuracy"], atol=0.001)

# %% after="def by_class("
assert np.allclose(np.array([[0.8, 0.2], [0.5, 0.5]]) @ [0.99, 0.79], [0.95, 0.89])
assert np.isclose(pi_other @ c_other, metrics.coverage(other_sets["thr"], other.labels))
assert pi_other @ c_clean >= pi_clean @ c_clean > pi_other @ c_other + 0.1
assert (pi_other > pi_clean)[[4, 5]].all()
assert (pi_other < pi_clean)[[7, 8]].all()
assert (c_other < c_clean).sum() >= 9
assert ORGANS[np.argmax(c_clean - c_other)] == ORGANS[4] == "left kidney"
assert c_other[4] < 0.7 < 0.95 < c_clean[4]

# Exercise 2.
for sets, labels, wanted in (
    (clean_sets, clean.labels[test], [0.03, 0.98]),
    (other_sets["thr"], other.labels, [0.12, 0.95]),
):
    answered = sets.any(axis=1)
    found = 1 - answered.mean(), metrics.coverage(sets[answered], labels[answered])
    assert np.round(found, 2).tolist() == wanted

# %% after="def design_effect("
assert round(6491 / 16, -2) == 400
assert design_effect(50, 1) == 50
assert round(np.sqrt(design_effect(400, 0.02)), 1) == 3
assert [round(16 * r / design_effect(r, 0.02), -1) for r in (400, 800)] == [710, 750]

# Equation (13.3), by simulation. Coverages drawn from Beta(a, b) give rho = 1 / (a + b + 1).
rng = np.random.default_rng(0)
measured = rng.binomial(400, rng.beta(0.9 * 49, 0.1 * 49, (20_000, 16))).sum(axis=1) / 6400
assert np.isclose(measured.var(), 0.09 / 6400 * design_effect(400, 0.02), rtol=0.05)

# %% after="panels = titles"
gain, low, high = (
    pd.DataFrame({dataset: rows[column] for dataset, rows in gains.items()})
    for column in ("lead", "lead_low", "lead_high")
)
corrupted = "mean of 19 shifts"
assert (at(corrupted, "cred")["severity"] == 5).all()
assert (gain.abs() < 2).all(axis=None)
assert (gain["clean"] < 1).all()
assert (low.loc["ens"] > 0).all()
assert 1 < gain["other_scans"]["sghmc"] < 1.5 < gain["other_scans"]["ens"]
assert high[corrupted]["sghmc"] < 0 < low["other_scans"]["sghmc"]
assert round(gain[corrupted]["sghmc"]) == -1
assert (low.loc[["mfv", "laplace"]] < 0).all(axis=None)
