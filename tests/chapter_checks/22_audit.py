# %% after="audit.from_arrays(p, labels, alpha=ALPHA)"
assert found["logistic"].verdict == "overconfident"
assert found["forest"].verdict == "underconfident"
assert np.median(probs["logistic"].max(axis=1)) > 0.99
assert np.median((probs["forest"] > 0).sum(axis=1)) > 5

# With about 100 rows in a class, a few points either way is noise.
for audited in found.values():
    by_class = pd.DataFrame(audited.sets["thr"]["by_class"])
    assert by_class["count"].sum() == len(labels)
    assert (by_class.eval("coverage_high - coverage_low") > 0.03).all()

# %% after="def verdict(k, n):"
# The chapter's interval and verdict are the audit's.
for name, hits in covered.items():
    assert verdict(hits.sum(), len(hits)) == found[name].verdict
    assert np.isclose(interval(hits.sum(), len(hits)).low, found[name].sets["cred"]["coverage_low"])
assert found["logistic"].rows_to_decide > 2 * found["forest"].rows_to_decide
assert verdict(470, 500) == verdict(480, 500) == "undecided"

# Question 1.
for misses, about in (70, 500), (55, 8000):
    made_up = audit.from_arrays([[0.99, 0.01]] * 1000, [0] * (1000 - misses) + [1] * misses)
    assert np.isclose(made_up.rows_to_decide, about, rtol=0.15)

# Exercise 3.
close, chances = audit.from_arrays([[0.99, 0.01]] * 500, [0] * 470 + [1] * 30), []
for n in close.rows_to_decide, 2 * close.rows_to_decide:
    k = np.arange(n + 1)
    chances.append(stats.binom.pmf(k, n, 0.94)[stats.binom.cdf(k, n, 0.95) < 0.025].sum())
assert np.allclose(chances, [0.5, 0.78], atol=0.05)

# %% after="noise = np.random"
for name, score in rows:
    fitted = conformal.calibrate(probs[name], labels, ALPHA, score)
    assert found[name].sets[score]["threshold"] == fitted.threshold
nesting = pd.DataFrame.from_dict(rows, orient="index")
assert nesting["audit says"].tolist() == ["up", "up", "down", "down"]
assert nesting["certain"].tolist() == [True, False, True, True]
assert nesting.loc["forest", "always inside cred"].all()
assert nesting.loc[("logistic", "thr"), "always contains cred"]

# Exercise 1.
two = [[0.91, 0.09] + [0] * 8, [0.37] + [0.07] * 9]
by_thr, by_cred = np.array(two) >= 0.08, conformal.credible_sets(two, 0.1)
assert by_thr[:, 1].tolist() == [True, False]
assert by_cred[:, 1].tolist() == [False, True]
assert by_thr.sum(axis=1).tolist() == [2, 1]
assert by_cred.sum(axis=1).tolist() == [1, 9]

# %% after="def curve(name, kind, figure):"
# From 10° on, all four forecasts hold.
for score in "thr", "aps":
    for name, sign in ("logistic", 1), ("forest", -1):
        change = curve(name, score, "coverage") - curve(name, "cred", "coverage")
        assert (sign * change[angles.index(10) :] > 0).all()
    assert curve("logistic", score, "coverage")[-1] < 0.5
at_30 = later["forest"].shifted[angles.index(30)]["sets"]
assert at_30["cred"]["coverage"] - at_30["thr"]["coverage"] > 0.2
assert at_30["thr"]["coverage"] < at_30["aps"]["coverage"] - 0.15
assert at_30["thr"]["size"] < at_30["aps"]["size"] < at_30["cred"]["size"] == at_30["union"]["size"]
assert round(at_30["thr"]["empty"], 2) == 0.05
assert at_30["thr"]["empty"] < (1 - at_30["thr"]["coverage"]) / 2
assert found["forest"].sets["cred"]["size"] > 5
assert found["forest"].sets["thr"]["size"] < 1.5

for name in models:
    warned = [each["warning"] for each in later[name].shifted]
    assert not warned[0]
    assert all(warned[2:])
assert curve("forest", "cred", "coverage")[angles.index(10)] > 0.98

# %% after="textwrap.fill("
assert [found[name].recommendation["set"] for name in models] == ["thr", "union"]
assert step["text"].startswith("Recalibrate on 30°")
there = advised.shifted[0]
assert round(there["recalibrated_size"] / there["sets"]["thr"]["size"]) == 3
names = {"conformal": conformal, "shifted": shifted, "new_probs": at_30}
assert eval(step["code"], names)[np.arange(len(at_30)), future_labels].mean() >= 1 - ALPHA

# %% after="swapped = np.array("
assert not blind["warning"]
assert blind["sets"]["thr"]["coverage"] < 0.8

# Exercise 2.
seen = models["logistic"].predict_proba(pixels(digits.train.images))
fooled = audit.from_arrays(seen, digits.train.labels, shifted={"new": (upright, future_labels)})
assert (fooled.verdict, fooled.accuracy) == ("underconfident", 1)
assert fooled.shifted[0]["sets"]["thr"]["coverage"] < 0.9
assert fooled.shifted[0]["warning"]

# %% after="record = audit.track_record("
right, wrong, undecided = (by_rule[c].unstack() for c in ("right", "wrong", "undecided"))
assert len(right) == 5
assert (right["paper"] > 90).all()
assert (wrong[["paper", "size", "hard half"]] < 5).all(axis=None)
assert (wrong["verdict"] < 1).all()
assert (undecided["verdict"] > 10).all()
assert right.loc["organamnist", "always down"].between(87, 90).all()

# %% after="gains = gains.groupby("
assert (gains.count() == 5).all(axis=None)
lead, error = mean.loc["organamnist"], margin.loc["organamnist"]
assert lead["hard half"].between(0, 1).all()
assert (lead["hard half"] < error["hard half"]).all()
assert (lead["size"] > error["size"]).all()
assert (lead["size"].round() == 1).all()
assert mean.loc["cifar10", "size"].between(0, lead["size"].min()).all()

# %% after="by_kind = shares("
assert (by_kind["right"].xs(True, level="certain") == 100).all()

# %% after="tempfile.TemporaryDirectory() as folder, contextlib"
# The file gives the arrays' audit, and both commands run as printed.
import io
import shlex

from helpers import cli

for kind, figures in found["forest"].sets.items():
    assert all(mine.sets[kind][key] == figures[key] for key in figures.keys() - {"by_class"})
    rates = ([row["coverage"] for row in each["by_class"]] for each in (mine.sets[kind], figures))
    assert next(rates) == next(rates)
command = shlex.split(mine.recommendation["steps"][0]["code"])
with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    table.to_csv("cal.csv", index=False)
    for file in "NEW", "last_week.csv":
        table.drop(columns="digit").to_csv(file, index=False)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        cli.app([*command[1:], "--out", "sets.csv"], standalone_mode=False)
        line = "audit cal.csv --label-column digit --shifted last_week.csv --html audit.html"
        cli.app(line.split(), standalone_mode=False)
    assert np.isclose(pd.read_csv("sets.csv")["size"].mean(), mine.recommendation["size"])

# A second softmax makes even the overconfident model look underconfident.
again = np.exp(probs["logistic"]) / np.exp(probs["logistic"]).sum(axis=1, keepdims=True)
assert audit.from_arrays(again, labels).verdict == "underconfident"
