# %% after="claims = {"
# Equally accurate, with a mean confidence of nine in ten and of under seven in ten.
assert pd.Series(claims["sgd"]).between([0.9, 0.74], [0.91, 0.75]).all()
assert pd.Series(claims["sghmc"]).between([0.68, 0.74], [0.69, 0.75]).all()
assert (probs["sgd"].max(axis=1) > 14 / 15).mean() > 0.5

# %% after="def ece("
for p in probs.values():
    assert np.isclose(ece(p, labels), metrics.ece(p, labels))
assert round(ece(probs["ens"], labels), 2) == 0.02

# Trap 1: the model that ignores the image has no ECE, and a high NLL.
ignorant = np.full((len(labels), 10), 0.1)
assert np.isclose(metrics.ece(ignorant, labels), 0)
assert all(metrics.nll(ignorant, labels) > metrics.nll(p, labels) for p in probs.values())

# Trap 2: errors of 20 points cancel in one bin.
p = [[0.6, 0.4]] * 10 + [[0.9, 0.1]] * 10
y = [0] * 8 + [1] * 2 + [0] * 7 + [1] * 3
assert np.allclose([metrics.ece(p, y, bins=bins) for bins in (15, 1)], [0.2, 0])

# %% after="def noise("
by_size = dict(zip(sizes, floor[15], strict=True))
assert 0.035 < by_size[500] < 0.05
assert 1.75 < by_size[500] / ece(probs["ens"], labels) < 2
assert 1.6 < by_size[500] / by_size[2000] < 2.4

# %% after="def temper("
assert best["sghmc"] < 1
assert 2.5 < best["sgd"] < 3
assert report.loc["sgd", "ECE after"] < 0.02
assert report.loc["sghmc", "ECE after"] < report.loc["sghmc", "ECE before"] / 2
assert (report["NLL after"] < report["NLL before"]).all()
assert report.loc["ens", "ECE after"] > 2 * report.loc["ens", "ECE before"]

# Exercise 2: the temperature that SGD needs rises with the severity.
wanted = {}
for shifted in run.predictions("sgd"):
    rows = np.flatnonzero(np.isin(shifted.index, test))[:1500]
    p, y = shifted.probs[rows], shifted.labels[rows]
    wanted[shifted.severity] = fit_temperature(p, y)
    if shifted.severity == 5:
        assert temper(p, best["sgd"]).max(axis=1).mean() > metrics.accuracy(p, y) + 0.05
assert pd.Series(wanted).sort_index().is_monotonic_increasing

# %% after="def credible_sets("
each = [credible_sets(p, 0.05) for p in probs.values()]
for p, sets in zip(probs.values(), each, strict=True):
    assert np.array_equal(sets, conformal.credible_sets(p, 0.05))
assert [round(metrics.coverage(sets, labels), 3) for sets in each] == [0.865, 0.957, 0.988]
assert each[0].sum() < each[1].sum() < each[2].sum()


def miss_rate(p, y, alpha):
    return 1 - metrics.coverage(credible_sets(p, alpha), y)


assert miss_rate(probs["ens"][test], labels[test], 0.01) > 0.02
assert 0.02 < miss_rate(tempered["sgd"][test], labels[test], 0.05) < 0.03

# Questions 2 and 3.
assert (credible_sets(temper(probs["sgd"], 3), 0.05) >= each[0]).all()
assert credible_sets(np.array([[0.7, 0.22, 0.05, 0.03]]), 0.1).sum() == 2

# Exercise 3.
p = probs["ens"]
rows, rest = np.arange(len(p))[:, None], np.argsort(-p, axis=1)[:, 1:]
spoilt = p.copy()
spoilt[rows, rest] = p[rows, rest[:, ::-1]]
assert metrics.ece(spoilt, labels) == metrics.ece(p, labels)
assert miss_rate(spoilt, labels, 0.05) > 0.1
assert metrics.nll(spoilt, labels) > metrics.nll(p, labels)

# %% after="mass = (p * sets)"
assert abs(drawn - mass.mean()) < 0.002
assert mass.min() > 0.95
assert abs(real - drawn) < 0.005
assert round(drawn, 2) == 0.97
