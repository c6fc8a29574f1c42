# %% after="class Hand(NamedTuple):"
assert all(np.array_equal(p.index, copied) for p in saved.values() if p.severity)

# Under shift the right cut is several times lower.
assert 1 - thr.threshold > 3 * np.quantile(1 - true_scores(hand("mfv", 5, slice(None))), alpha)

union = thr.predict(test.probs) | conformal.credible_sets(test.probs, alpha)
assert np.array_equal(union, thr.predict(test.probs, include_credible=True))

# Exercise 1.
rows = {}
for seed in range(200):
    _, _, new, tested = deal("mfv", 5, seed)
    for n in 19, 50, 100, 500:
        fitted = conformal.calibrate(new.probs[:n], new.labels[:n], alpha, "thr")
        rows[n, seed] = metrics.coverage(fitted.predict(tested.probs), tested.labels)
few = pd.Series(rows).groupby(level=0).agg(["mean", "std"])
assert (few["mean"] > 0.94).all()
assert few.loc[19, "std"] > 0.035
assert 0.015 < few.loc[100, "std"] < 0.025

# Exercise 2.
mixed, hits = saved["mfv", 5], []
for seed in range(20):
    a, b = conformal.calibration_split(2000, 1000, seed)
    s = conformal.calibrate(mixed.probs[a], mixed.labels[a], alpha, "thr").predict(mixed.probs[b])
    hits.append(pd.Series(s[np.arange(1000), mixed.labels[b]], mixed.shift[b]))
each = pd.concat(hits).groupby(level=0).mean()
assert len(each) == 19
assert each.min() < 0.85
assert each.median() > 0.95

# %% after="def weighted_threshold("
theirs = conformal.for_covariate_shift(thr, w_cal).predict(test.probs, weights=w_test)
assert np.array_equal(weighted, theirs)
assert np.isclose(size, conformal.effective_sample_size(w_cal))
assert size > 500
assert metrics.coverage(weighted, test.labels) < 0.9

# %% after="def redrawn("
label, covariate, corruption = (home[shift] for shift in shifts)
assert max(label["thr"], covariate["thr"]) < 0.94
assert np.allclose(label[["by class", "label weights"]], 0.95, atol=0.007)
assert abs(covariate["covariate weights"] - 0.95) < 0.007
assert corruption.max() < 0.88
assert home.columns[-1] == "corruption"

# %% after="CLASSES.split()"
assert (curves[5] < curves[0]).all()
assert curves[0][5] - curves[5][5] > 0.1
assert w_y[3] > 2
assert round(w_y[5], 1) == 0.1
before, after = (np.bincount(h.probs.argmax(axis=1)) for h in (clean, spare))
assert after[3] > before[3]
assert after[5] < before[5]

# The formula for entropy scaling is the package's.
h = np.quantile(metrics.entropy(spare.probs), 1 - alpha)
scaled = test.probs >= (1 - thr.threshold) / max(1, h) ** 2
assert np.array_equal(scaled, conformal.entropy_scaled(thr, spare.probs).predict(test.probs))

# %% after="def class_factors("
from scipy import optimize, special

# If every row is the same, the factors must be the shares over that row.
row, shares = np.array([0.7, 0.2, 0.1]), np.array([0.2, 0.3, 0.5])
assert np.allclose(class_factors(np.tile(row, (5, 1)), shares), shares / row)

# Their logarithms minimise a convex function, and 100 rounds reach its minimum.
for m in "sgd", "mfv":
    p = deal(m, 5, 0)[2].probs
    best = optimize.minimize(
        lambda b, p=p: special.logsumexp(b, b=p, axis=1).mean() - b.mean(), np.zeros(10), tol=1e-9
    )
    ours = rescaled(p, class_factors(p, 0.1))
    assert np.allclose(ours, rescaled(p, np.exp(best.x)), atol=2e-3)
    assert np.allclose(ours.mean(axis=0), 0.1, atol=1e-4)

# %% after="def thr_at_size("
# No image is in two hands of a deal.
for severity in 0, 5:
    assert len(set(np.concatenate([h.images for h in deal("mfv", severity, 0)]))) == 4000

# With one image in each deal, the two variances are each the usual one.
d = np.array([1, 0, 0, -1, 1, 1, 0, 0])
index = pd.MultiIndex.from_arrays([range(8), range(8)], names=["deal", "image"])
assert np.allclose(paired(pd.Series(d, index)), [25, 196 * np.sqrt(2 * d.var() / 8)])

sets = rebalance(cal, spare.probs, test.probs)
assert 0 <= thr_at_size(sets, test.probs).sum() - sets.sum() <= 2
assert np.isclose(true_shares.sum(), 1)

for m in MODELS:
    lead, margin = balanced[m.upper()]["at equal size"]
    assert 0.5 < lead < 1.6
    assert (lead > margin) == (m not in ("sghmc", "laplace"))
    assert balanced[m.upper()]["remedy"][0] < 0.92
gain = {name: row["gain"] for name, row in balanced.items()}
assert abs(gain["MFV, no shift"][0]) < 0.5
assert sum(gain["MFV, 20 inputs"]) < 0
assert gain["MFV, wrong shares"][0] < -15
assert max(gain, key=gain.get) == "MFV, told the shares"

# %% after="def size_for_95("
saving = {m: (before - after, margin) for m, (before, after, margin) in needed.items()}
assert all(0.2 <= round(less, 1) <= 0.4 for less, _ in saving.values())
assert [m for m, (less, margin) in saving.items() if less > margin] == ["MFV", "LAPLACE"]

# %% after="def learn_weights("
from scipy import stats

# The area between two curves is the Wasserstein-1 distance.
a, b, ones = true_scores(cal), true_scores(test), np.ones(1000)
area = np.abs(cdf(a, w_cal) - cdf(b, ones)).sum() * GRID[1]
assert np.isclose(area, stats.wasserstein_distance(a, b, w_cal), atol=0.002)

# Uniform scores, moved up by 0.2, with a band of no width: the mean error is 0.2 - 0.2^2 / 2.
t = (np.arange(1000) + 0.5) / 1000
after = np.maximum(t - 0.2, 0)
assert np.isclose(gap_bound(ones / 1000, t, after, after), 0.18, atol=1e-4)

# The band's edges are the curves of labels drawn uniformly, and from the model.
rng, p = np.random.default_rng(0), np.tile(spare.probs, (20, 1))
drawn = rng.integers(10, size=len(p)), (p.cumsum(axis=1) > rng.random((len(p), 1))).argmax(axis=1)
for edge, y in zip(band(spare.probs), drawn, strict=True):
    assert np.allclose(edge, stats.ecdf(1 - p[np.arange(len(p)), y]).cdf.evaluate(GRID), atol=0.015)


def reference(scores, p, points=201, rate=0.01, steps=100):
    """Lower the paper's three-term form of the bound, with the gradient and Adam written out."""
    t = np.linspace(0, 1, points)[:, None]
    under = (1 - p).ravel() <= t
    low, high = under.mean(axis=1), under @ p.ravel() / len(p)
    width = 0.1 * stats.gaussian_kde(scores).factor * scores.std()
    bumps = sum(stats.norm.pdf(t, c, width) for c in (scores, -scores, 2 - scores))
    bumps = np.where(bumps > 1e-30, bumps, 0)
    bumps, below = bumps / bumps.sum(axis=0), 1.0 * (scores <= t)
    logits, first, second = np.zeros((3, len(scores)))
    for i in range(1, steps + 1):
        w = np.exp(logits) / np.exp(logits).sum()
        F, mass = below @ w, bumps @ w
        terms = (abs(F - low) + abs(F - high) + high - low) / 2
        g = terms @ bumps + (mass * (np.sign(F - low) + np.sign(F - high)) / 2) @ below
        g = w * (g - w @ g)
        first, second = 0.9 * first + 0.1 * g, 0.999 * second + 0.001 * g**2
        logits -= rate * first / (1 - 0.9**i) / (np.sqrt(second / (1 - 0.999**i)) + 1e-8)
    assert np.isclose(mass @ terms, gap_bound(mass, F, low, high), atol=1e-5)
    return len(scores) * np.exp(logits) / np.exp(logits).sum(), mass @ terms


def size_with(w, scores, p):
    return metrics.set_size(1 - p <= weighted_threshold(scores, w, 1))


for m in MODELS:
    old, _, new, h = deal(m, 5, 0)
    s = true_scores(old)
    w = np.array(learn_weights(s, *band(new.probs), 100), float)
    theirs, bound = reference(s, new.probs)
    assert np.abs(cdf(s, w) - cdf(s, theirs)).max() < 0.01
    # The bound is above 0.25, and above the true mean error, which the weights lower.
    F_Q = stats.ecdf(true_scores(h)).cdf.evaluate(np.sort(s))
    error = [v @ abs(v.cumsum() - F_Q) for v in (w[np.argsort(s)] / 1000, ones / 1000)]
    assert bound > max(0.25, error[0]), (m, bound)
    assert error[0] < error[1]
    size = size_with(w, s, h.probs)
    if m == "sgd":  # a finer grid
        assert 0.7 < size - size_with(reference(s, new.probs, 1001)[0], s, h.probs) < 1.4
    if m == "mfv":  # the paper's rate and steps; and 500 of ours
        slow = reference(s, new.probs, rate=0.001, steps=1000)[0]
        assert np.isclose(size_with(slow, s, h.probs), size, rtol=0.1)
        long = np.array(learn_weights(s, *band(new.probs), 500), float)
        assert weighted_threshold(s, long, 1) >= np.sort(s)[-3]


# %% after="def relabelled("
def outside(h):
    low, high = band(h.probs)
    F = cdf(true_scores(h), np.ones(len(h.labels)))
    return (low - F).max(), (F - high).max()


# The band holds at severity 5. It fails for SGHMC on clean images, and when the labels change.
assert all(max(outside(hand(m, 5, slice(None)))) < 0.01 for m in MODELS)
assert outside(hand("sghmc", 0, slice(None)))[1] > 0.05
assert outside(relabelled(spare, test, None)[1])[0] > 0.03

gain = {name: row["gain"][0] for name, row in moved.items()}
assert all(7 <= round(gain[m.upper()]) <= 13 for m in MODELS)
assert all(abs(row["at equal size"][0]) < 0.01 for row in moved.values())
coverage = {name: row["remedy"][0] for name, row in moved.items()}
assert abs(coverage["SGD"] - 0.95) < 0.005
assert abs(coverage["MFV, 20 inputs"] - coverage["MFV"]) < 0.01
assert abs(coverage["MFV, new shares"] - coverage["MFV"]) < 0.01
assert gain["MFV, shown clean"] >= gain["MFV"]
for name in "MFV, no shift", "SGHMC, no shift":
    assert 1.4 < moved[name]["remedy"][1] / moved[name]["thr"][1] < 1.7
assert round(moved["MFV, 500 steps"]["remedy"][1]) == 8
assert moved["MFV, labels changed"]["remedy"][1] == moved["MFV"]["remedy"][1]
assert coverage["MFV, labels changed"] < 0.5

# %% after="batch = metrics.entropy("
assert np.array_equal(pi, conformal.p_values(known, batch))
assert flagged[:1000].mean() < 0.08
assert flagged[1000:].mean() < 0.2
assert found.sum() < 20
assert rest < 0.9

# %% after="undealt = np.random"
their_sets, their_levels = conformal.online(thr, step_size=gamma).replay(p, y)
assert np.array_equal(sets, their_sets)
assert np.allclose(levels, their_levels)
missed = ~sets[np.arange(len(y)), y]
assert np.cumsum(missed - alpha).max() <= (alpha + gamma) / gamma
assert abs(missed[during].mean() - alpha) < 0.01
assert metrics.set_size(sets[during]) > 2 * metrics.set_size(sets[:1000])
assert np.median(levels[during]) < 0.02

# %% after="NEEDS = {"
c = outcome.loc[5, "coverage"].unstack(0)
gain = c - c.loc["thr"]
assert np.allclose(c.loc[NEEDS["labels"]], 0.95, atol=0.011)
assert c.drop([*NEEDS["labels"], "thr at 0.01", "transport"]).max(axis=None) < 0.95
assert (c.drop(NEEDS["labels"]).sub(0.95).abs().max(axis=1) > 0.02).all()
assert c.loc["transport"].round(2).between(0.92, 0.95).all()
assert c.loc["transport"].min() < 0.93
assert gain.loc["entropy-scaled"].idxmax() == "sghmc"
assert gain.loc["entropy-scaled", "sghmc"] > 0.13
assert gain.loc["entropy-scaled", "sgd"] < 0.02
assert gain.loc["union", "sghmc"] > 0.13
assert gain.loc["union", "sgd"] < 0.002
assert c.loc["thr at 0.01", ["sghmc", "sgd"]].round(2).tolist() == [0.94, 0.98]

# SGD has the lowest entropy, and the smallest credible sets.
h = {m: np.quantile(metrics.entropy(saved[m, 5].probs), 1 - alpha) for m in MODELS}
assert min(h, key=h.get) == outcome.loc[5, "size"].unstack(0).loc["cred"].idxmin() == "sgd"

extra = outcome.loc[0, "size"].unstack(0)
extra = extra / extra.loc["thr"]
assert (extra.loc["thr at 0.01"] > 1.5).all()
assert (extra.loc["transport"] > 1.2).all()
assert (extra.loc[["label weights", "covariate weights", "adaptive"]] < 1.05).all(axis=None)

lead = outcome.loc[5, "lead"].unstack(0)
assert (lead.loc["rebalanced"] > 0.5).all()
assert (lead.drop("rebalanced") < 0.5).all(axis=None)
