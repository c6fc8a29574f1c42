# %% after="models = five_posteriors("
at = np.array([[-1.75], [0], [1.75]])
spreads = {name: model.predict(at).spread for name, model in models.items()}
assert np.ptp(spreads["sgd"]) < 1e-9
for name in "ens", "laplace":
    assert np.allclose(spreads[name], spreads["sgd"], rtol=0.2)
assert (spreads["mfv"] > 1.5 * spreads["sgd"]).all()
assert [name for name, d in spreads.items() if d[1] > 2 * d[0]] == ["sghmc"]
assert all(d[0] > 0.9 * d[2] for d in spreads.values())
# The law of total variance, and a noise that is nearly the root mean squared residual.
means, noises = models["sghmc"].predict_samples(at)
assert np.allclose(spreads["sghmc"] ** 2, (noises**2).mean(axis=0) + means.var(axis=0))
fitted_mean, noise = models["sgd"].predict(train[0])
assert np.allclose(noise, np.mean((train[1] - fitted_mean) ** 2) ** 0.5, rtol=0.03)

# %% after="Z = stats.norm.ppf("
assert round(Z, 3) == 1.645
# Exercise 1.
low, high = credible(*models["sghmc"].predict([[2.0]]))
samples = stats.norm(*models["sghmc"].predict_samples([[2.0]]))
assert abs((samples.cdf(high) - samples.cdf(low)).mean() - 0.9) < 0.005

# %% after="tau = conformal.threshold("
assert tau == scaled.threshold

# %% after="toy = pd.DataFrame()"
assert np.allclose(toy["clean"].drop("cred"), 0.9, atol=0.025)
level = toy.loc[["absolute", "scaled"]]
assert level["left side"].min() > 0.98 > 0.85 > level["right side"].max()
uneven = (toy["left side"] - toy["right side"]).abs()
assert uneven["CQR"] < 0.7 * uneven[level.index].min()
assert toy["gap"]["scaled"] > 0.88 > 0.8 > toy["gap"][["absolute", "CQR"]].max()

# %% after="columns, mpg = autompg_data()"
assert (len(mpg), len(early), len(later)) == (392, 242, 150)
assert (year.min(), year.max()) == (1970, 1982)

# %% after="records = []"
assert all(len(held) == 142 for _, held, _, _ in runs)
cred = summary.xs("cred", level="kind")
assert cred["clean"]["mfv"] > 0.93
assert cred["clean"].drop("mfv").max() < 0.88
assert summary["clean"]["quantiles", "as fitted"] < 0.88
calibrated = summary.query("kind in ['absolute', 'scaled', 'CQR']")
assert np.allclose(calibrated["clean"], 0.9, atol=0.015)
assert summary["later"].max() < 0.82
assert summary["later"]["quantiles", "CQR"] > summary["later"]["quantiles", "as fitted"]
control = summary.xs("control", level="kind")
assert np.allclose(control["clean width"], cred["clean width"], rtol=0.02)
# Why the absolute score breaks the rule.
growth = cred["later width"] / cred["clean width"]
assert growth["sghmc"] > 1.5 > growth["laplace"] > 1.2
wider = summary.loc["sghmc", "absolute"] - summary.loc["sghmc", "cred"]
assert wider["clean width"] > 0 > wider["later width"]
assert cred["later"].idxmax() == "mfv"
# The theorem: 72 is the conformal rank of 79.
for _, held, predicted, _ in runs:
    for mean, spread in predicted.values():
        cal = held[:79]
        inside = np.sum(abs(mpg - mean)[cal] <= Z * spread[cal])
        fitted = conformal.calibrate_intervals(mean[cal], mpg[cal], ALPHA, spread[cal])
        assert (fitted.threshold > Z) == (inside < 72)
# Exercise 2.
residual = pd.Series(mpg - predicted["ens"][0])[later]
by_year = residual.groupby(year[later]).mean()
assert by_year.loc[1980:].min() > max(by_year.loc[:1979].max(), 0)
far = residual[residual.abs() > Z * predicted["ens"][1][later]]
assert (far > 0).mean() > 0.7

# %% after="before = each.loc["
surplus = before["clean"] - (1 - ALPHA)
change = each.loc["scaled"]["later"] - before["later"]
assert (surplus * change < 0)[surplus.abs() > 0.02].all()
assert surplus.between(-0.3, 0.15).all()
assert change.abs().max() < 0.4

# %% after="def paired("
for name in models:
    difference, margin = paired((name, "scaled"), (name, "cred"))
    assert (-difference if name == "mfv" else difference) > 2 * margin
difference, margin = paired(("sghmc", "absolute"), ("sghmc", "cred"))
assert -0.1 < difference < -0.04 < -margin
difference, margin = paired(("laplace", "absolute"), ("laplace", "cred"))
assert abs(difference) < margin
lead = {name: paired((name, "cred"), (name, "control")) for name in models}
assert 0.07 < lead["laplace"][0] < 0.15
for name in "ens", "sghmc":
    assert lead[name][1] < lead[name][0] < 0.07
assert lead["mfv"][0] < lead["mfv"][1]
