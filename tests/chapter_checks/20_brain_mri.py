# %% after="run = brain.load()"
# The template is its own mirror image.
assert np.array_equal(train.labels, train.labels[..., ::-1])

# %% after="painted = brain.simulate("
assert np.isclose(dice, metrics.dice(ours, true))
assert dice > 0.85
assert (tissues[lesion] == 2).mean() > 0.5
aurocs = [metrics.auroc(score[labels >= 0], score[lesion]) for score in scores.values()]
assert max(aurocs[1:]) > max(0.9, aurocs[0])

# %% after="def paired("
assert settings["seeds"] == len(by_seed) == 3
assert len(settings["slices"]["test"]) == 12
assert round(stats.t.ppf(0.975, 2), 1) == 4.3
a, b = by_seed["unet", "CSF"], by_seed["distgp", "CSF"]
assert np.allclose(list(paired(a, b).values())[1:], stats.ttest_rel(a, b).confidence_interval())
assert tissue["CSF"]["unet"] == f"{a.mean():.3f} ± {a.std():.3f}"
gaps = pd.DataFrame(tissue_gaps).T
assert (gaps["low"] > 0).all()
assert gaps["difference"]["unet − distgp"].between(0.01, 0.02).all()
assert gaps["difference"]["distgp − intensity"].between(0.05, 0.10).all()

# %% after="def flag("
# What the prose reads from the figure. All four lesions are in the same place.
hit = pd.DataFrame({name: its[:, lesion].mean(axis=1) for name, its in flagged.items()}, KINDS)
assert hit["layer 2"]["bright"] > hit["layer 1"]["bright"] > 0.1
assert hit["layer 3"].max() < 0.05
assert hit["distgp entropy"]["dark"] > 0.1
assert hit["autoencoder"]["speckled"] > 0.4

# %% after="rates = with_spread("
ratios = found.assign(ratio=found["false_positive_rate"] / found["target_rate"])
ratio = ratios.pivot_table("ratio", "score", "target_rate").to_numpy()
assert round(ratio.min(), 1) == 0.5
assert 2 < ratio.max() < 2.5
assert (ratios[ratios["score"].str.endswith("entropy")]["ratio"] > 1).all()

# %% after="kind_gaps = {"
assert at_one["bright"].nlargest(3).index.tolist() == ["intensity", "layer 2", "layer 1"]
assert set(at_one["striped"].nlargest(2).index) == {"distgp entropy", "unet entropy"}
assert at_one["dark"].max() < 0.15
assert at_one.loc["layer 3"].max() < 0.01
gaps = pd.DataFrame(kind_gaps).T
assert gaps["low"].iloc[0] < 0 < gaps["difference"].iloc[0]
assert (gaps["low"].iloc[1:] > 0).all()
for name in set(ORDER) - {"autoencoder"}:
    assert paired(by_kind["speckled", "autoencoder"], by_kind["speckled", name])["low"] > 0


# %% after="averages = run.detection"
def verdict(a, b, window, alpha):
    """Return 1 if a is ahead, -1 if b is, and 0 if it is undecided."""
    gap = paired(*(averages.loc[window, alpha][name] for name in (a, b)))
    return int(gap["low"] > 0) - int(gap["high"] < 0)


means = averages.groupby(["window", "target_rate"]).mean()
assert (means.idxmin(axis=1) == "layer 3").all()
assert averages.query("target_rate <= 0.01")["layer 3"].max() < 0.005
for name in "layer 1", "layer 2":
    assert at_one.loc[name, "bright"] > 0.8 * at_one.loc[name].sum()
    for window in 1, 5:
        assert verdict(name, "layer 3", window, 0.01) == 1
        assert round((means[name] - means["layer 3"])[window, 0.01], 1) == 0.2
        assert verdict(name, "layer 3", window, 0.05) == 0
assert [verdict("layer 1", "distgp entropy", window, 0.01) for window in (1, 5)] == [1, 0]
for name, expected in ("layer 2", [-1, 1]), ("intensity", [-1, 1]), ("layer 1", [0, 0]):
    assert [verdict("autoencoder", name, window, 0.01) for window in (1, 5)] == expected
assert (averages["layer 1"].unstack().idxmax(axis=1) == 0).all()

# The alt text.
ahead = [sum(verdict(a, b, *panel) for a, b in PAIRS[:6]) for panel in panels]
assert min(ahead[:2]) >= 5
assert ahead[2] == verdict("autoencoder", "layer 3", 5, 0.05) == 1

# %% after="def is_rim("
from helpers import conformal

table = pd.DataFrame(why).T
rise = table["median score, bright lesion"] / table["median score, healthy"]
assert rise.iloc[:2].min() > 5
assert rise["layer 3"] < 2
assert (table["false positives at the rim"].iloc[:2] > 0.8).all()
assert table["false positives in CSF"]["layer 3"] > 0.8

# Exercise 1.
noisy = brain.simulate("validation", noise=0.1).images[1::3]
on_noisy = run.predict(noisy).smoothed(5).scores
rate = {name: (on_noisy[name][noisy > 0] > tau[name]).mean() for name in tau}
assert rate["autoencoder"] > 0.1
assert rate["layer 1"] > 0.03

# Exercise 2.
slices = calibration.images[1::3]
score = run.predict(slices).smoothed(5).scores["layer 1"]
new = conformal.threshold(score[~is_rim(slices)], 0.01)
speckled = maps["layer 1"][3][lesion]
assert (speckled > new).mean() > (speckled > tau["layer 1"]).mean() + 0.3
