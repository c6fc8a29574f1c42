# %% after="def summarise("
# The split of the entropy, by hand. Exercise 1: the summed KL is S times the mutual information.
from scipy.special import entr

pair = np.array([[[0.9, 0.1]], [[0.1, 0.9]]])
total, aleatoric = entr(pair.mean(axis=0)).sum(axis=-1), entr(pair).sum(axis=-1).mean(axis=0)
assert np.allclose(metrics.uncertainty(pair), [total, aleatoric, total - aleatoric])
assert np.allclose(metrics.disagreement(pair), len(pair) * (total - aleatoric))

# More data remove most of I, and bring the aleatoric part up to the truth.
noise, with_few, with_many = metrics.entropy(truth).mean(), summarise(few), summarise(many)
assert abs(with_many["aleatoric, familiar"] - noise) < 0.04
assert with_few["aleatoric, familiar"] < 0.8 * noise
assert with_few["mean I, familiar"] > 5 * with_many["mean I, familiar"]

# Distance separates the outliers from the familiar points, and I does not.
assert cdist(familiar, x[:FEW]).min(axis=1).max() < cdist(outliers, x[:FEW]).min()
assert min(with_few["largest I, familiar"], with_few["largest I, outliers"]) > 0.15
assert all(row["share of outliers with I < 0.01"] > 0.6 for row in (with_few, with_many))

# %% after="is_wrong = "
curves = pd.Series(auroc).unstack()
assert "overnight" in run.caption
assert len(mi["ens", 5]) == 2000
assert (curves[1] > 0.5).all()
assert (curves.diff(axis=1).iloc[:, 1:] > 0).all(axis=None)
assert curves[5].between(0.6, 0.7).all()
assert round(metrics.auroc(right, wrong), 2) == 0.84
assert round(curves.loc["ens", 5], 2) == 0.63
assert wrong.mean() > mi["ens", 5].mean()

# Exercise 3.
by_shift = pd.Series(mi["ens", 5]).groupby(saved["ens", 5].shift)
noticed = by_shift.apply(lambda v: metrics.auroc(mi["ens", 0], v))
assert noticed.idxmax() == "impulse_noise"
assert round(noticed["contrast"], 1) == 0.6

# %% after="digamma(a_0 + 1)"
# The closed form agrees with the package, and with sampling.
assert np.allclose(metrics.dirichlet_uncertainty(a)[:3], split.T)
draw = np.random.default_rng(0).dirichlet
for row, exact in zip(a, split["aleatoric"], strict=True):
    h = metrics.entropy(draw(row, 20_000))
    assert abs(h.mean() - exact) < 4 * h.std() / len(h) ** 0.5
assert split["distributional"].idxmax() == "Flat"
assert split["aleatoric"]["Flat"] > split["distributional"]["Flat"]

# %% after="concentrations = train("
untaught, (left, unseen) = detection.to_numpy()
assert untaught.max() < 0.3
assert left > 0.99
assert unseen < 0.7
precision = concentrations[0].sum(axis=1)
assert abs(np.median(precision[INSIDE]) - 23) < 2
assert np.median(precision[OUTSIDE]) > 23
