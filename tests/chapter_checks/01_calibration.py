# %% after="overall = pd.DataFrame("
# SGD and SGHMC are equally accurate, with mean confidences of 91% and 69%. ENS's numbers agree.
assert overall.loc["SGD"].between([0.905, 0.74], [0.91, 0.745]).all()
assert overall.loc["SGHMC"].between([0.685, 0.74], [0.69, 0.75]).all()
assert np.ptp(overall.loc["ENS"]) < 0.01
assert (probs["sgd"].max(axis=1) > 14 / 15).mean() > 0.5

# %% after="def ece("
for p in probs.values():
    assert np.isclose(ece(p, labels), metrics.ece(p, labels))
assert round(ece(probs["ens"], labels), 2) == 0.02
assert ece(probs["ens"], labels) < ece(probs["sghmc"], labels) < ece(probs["sgd"], labels)

# The ten predictions, worked by hand.
assert np.allclose(ten_confidences.reshape(2, 5).mean(axis=1), [0.6, 0.9])
assert ten_right.reshape(2, 5).sum(axis=1).tolist() == [4, 3]
assert np.isclose(ece(np.c_[1 - ten_confidences, ten_confidences], ten_right, bins=4), 0.25)

# Limitation 1: the model that ignores the image has no ECE, and a high NLL. Question 4 is alike.
ignorant = np.full((len(labels), 10), 0.1)
assert np.isclose(metrics.ece(ignorant, labels), 0)
assert all(metrics.nll(ignorant, labels) > metrics.nll(p, labels) for p in probs.values())
assert np.isclose(metrics.ece([[0.9, 0.1]] * 10, [0] * 9 + [1]), 0)

# Limitation 2: errors of 20 points cancel in one bin.
p = [[0.6, 0.4]] * 10 + [[0.9, 0.1]] * 10
y = [0] * 8 + [1] * 2 + [0] * 7 + [1] * 3
assert np.allclose([metrics.ece(p, y, bins=bins) for bins in (15, 1)], [0.2, 0])

# %% after="noise = {"
by_size = dict(zip(sizes, noise[15], strict=True))
assert 0.035 < by_size[500] < 0.05
assert 1.75 < by_size[500] / ece(probs["ens"], labels) < 2
assert 1.6 < by_size[500] / by_size[2000] < 2.4
assert (np.diff([noise[5], noise[15], noise[50]], axis=0) > 0).all()

# %% after="expected_loss = -0.7"
assert abs(stated[expected_loss.argmin()] - 0.7) < 0.005
assert [round(metrics.nll([[q, 1 - q]], [0]), 1) for q in (0.9, 0.01)] == [0.1, 4.6]

# %% after="report = pd.DataFrame("
assert np.allclose(temper(np.array([16, 4, 1]) / 21, 2), np.array([4, 2, 1]) / 7)
assert best_T["sghmc"] < 1 < best_T["ens"]
assert round(best_T["sgd"], 1) == 2.8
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
        assert temper(p, best_T["sgd"]).max(axis=1).mean() > metrics.accuracy(p, y) + 0.05
assert pd.Series(wanted).sort_index().is_monotonic_increasing
assert np.allclose([wanted[0], wanted[5]], [2.6, 3.6], atol=0.06)

# %% after="missed = {}"
five = np.array([list(example.values())])
assert credible_sets(five, 0.1).tolist() == [[True, True, True, False, False]]
assert np.allclose(five.cumsum() - five, [0, 0.5, 0.8, 0.95, 0.98])

each = [credible_sets(p, 0.05) for p in probs.values()]
for p, sets in zip(probs.values(), each, strict=True):
    assert np.array_equal(sets, conformal.credible_sets(p, 0.05))
assert [round(metrics.coverage(sets, labels), 3) for sets in each] == [0.865, 0.957, 0.988]
assert each[0].sum() < each[1].sum() < each[2].sum()
assert round((probs["ens"] * each[1]).sum(axis=1).mean(), 2) == 0.99


def miss_rate(p, y, alpha):
    return 1 - metrics.coverage(credible_sets(p, alpha), y)


assert miss_rate(probs["ens"][test], labels[test], 0.01) > 0.02
assert 0.02 < miss_rate(scaled["sgd"][test], labels[test], 0.05) < 0.03
for title in "SGD", "ENS":
    assert missed[title][0] > alphas[0]
    assert missed[title][-1] < alphas[-1]
assert (missed["SGHMC"] < alphas).all()

# Exercise 1, and Questions 2 and 3.
two_kinds = np.array([[0.97, 0.02, 0.01], [0.6, 0.3, 0.1]])
assert credible_sets(two_kinds, 0.05).sum(axis=1).tolist() == [1, 3]
assert (credible_sets(temper(probs["sgd"], 3), 0.05) >= each[0]).all()
assert credible_sets(np.array([[0.7, 0.22, 0.05, 0.03]]), 0.1).sum() == 2

# Exercise 3.
p = probs["ens"]
rows, rest = np.arange(len(p))[:, None], np.argsort(-p, axis=1)[:, 1:]
spoilt = p.copy()
spoilt[rows, rest] = p[rows, rest[:, ::-1]]
assert metrics.ece(spoilt, labels) == metrics.ece(p, labels)
assert miss_rate(spoilt, labels, 0.05) > 0.1
assert metrics.nll(spoilt, labels) > 2 * metrics.nll(p, labels)

# %% after="M = (p * sets)"
assert credible_sets(np.array([[0.9, 0.08, 0.02]]), 0.05).sum() == 2
assert abs(simulated_coverage - M.mean()) < 0.002
assert M.min() > 0.95
assert abs(real_coverage - simulated_coverage) < 0.005
assert round(simulated_coverage, 2) == 0.97

# %% after="claimed = pd.DataFrame("
above = claimed["Coverage"] - claimed["Mean of M"]
assert above["SGD"] < -0.1
assert above["ENS"] < -0.02
assert above["SGHMC"] > 0.005
