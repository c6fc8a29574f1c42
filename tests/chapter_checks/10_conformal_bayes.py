# %% after="def conformal_rank("
assert (kept.min(), kept.max(), len(kept)) == (-1, 14, 61)
assert np.abs(labels - means)[candidates == -1].tolist() == [[3, 1, 2, 6, 6]]
for tried, wanted in (9, [5, 1, 0, 4, 2]), (14, [6, 2, 1, 3, 6]), (19, [7, 3, 2, 2, 10]):
    assert np.abs(labels - means)[candidates == tried].tolist() == [wanted]
assert [conformal_rank(n, ALPHA) for n in (8, 9, 19, 39)] == [9, 9, 18, 36]
assert conformal_rank(4, 0.2) == 4
assert round(0.8**9, 2) == 0.13
# Equation (10.1) is the package's threshold test, with ties too.
tied = np.random.default_rng(0).integers(0, 12, (300, 20))
for alpha in 0.1, 0.25, 0.7:
    wanted = [row[-1] <= conformal.threshold(row[:-1], alpha) for row in tied]
    assert keep(tied, alpha).tolist() == wanted
# Exercise 1.
unfitted = add_one([2, 6, 7, 11], candidates)
assert candidates[keep(np.abs(unfitted - 6.5), 0.2)][[0, -1]].tolist() == [2, 11]
five = np.random.default_rng(1).normal(size=(100_000, 5))
for count, wanted in (5, 0.8), (4, 0.67):
    scores = np.abs(five - five[:, :count].mean(axis=1, keepdims=True))
    assert abs(keep(scores, 0.2).mean() - wanted) < 0.006, keep(scores, 0.2).mean()

# %% after="bands = {}"
assert round(Z, 3) == 1.645
# Equations (10.2) to (10.4), against Bayes' rule on a fine grid of weights.
ws = np.linspace(-4, 4, 4001)
for model in right_model, narrow_prior, Model(3, 2):
    xs, ys = np.append(x, 3.0), np.append(y, -1.0)
    likelihoods = stats.norm.pdf(ys[:, None], xs[:, None] * ws, model.noise)
    mass = stats.norm.pdf(ws, 0, model.precision**-0.5) * likelihoods.prod(axis=0)
    wanted = -np.log(likelihoods @ mass / mass.sum())
    assert np.allclose(refit_scores(model, x, y, xs[-1:], ys[-1:]), wanted)
    # The theorem: when each example takes a turn as the new one, exactly k are covered.
    turns = [refit_scores(model, xs[~i], ys[~i], xs[i], ys[i]) for i in np.eye(20, dtype=bool)]
    assert keep(np.vstack(turns)).sum() == 18
# Figure 10.3.
assert np.std(y - x) < 0.8
widths = {model: np.diff(ends).mean() for model, ends in bands.items()}
credible = {model: 2 * Z * predictive(model, x, y, inputs)[1].mean() for model in bands}
assert widths[right_model] < 0.8 * credible[right_model]
assert widths[narrow_prior] > 1.5 * widths[right_model]
assert np.isclose(credible[narrow_prior], credible[right_model], rtol=0.03)

# %% after="def effective_sample_size("
three = np.log([[0.05, 0.15, 0.30]])
assert np.allclose(np.exp(-reweighted_scores(np.log([[1.0, 2, 3]]), three)), [2.5, 0.23])
assert round(np.exp(three).mean(), 2) == 0.17
assert effective_sample_size(three).round(1) == 2.2
assert np.isclose(effective_sample_size(three), conformal.effective_sample_size(np.exp(three[0])))
assert np.isclose(effective_sample_size(np.array([[-1.6, -1.6, -np.inf, -np.inf]])), 2)
# Exercise 3.
true_probs = np.log([[0.7]] * 15 + [[0.2]] * 4)
classes = np.log([[0.6], [0.35], [0.05], [0.201], [0.199]])
assert keep(reweighted_scores(true_probs, classes)).tolist() == [True, True, False, True, False]

# %% after="agreement = pd.DataFrame("
# Importance weights agree with exact refits: in the scores, and in the sets.
for at in 1.5, 6:
    exact, reweighted, ess = both_ways(at)
    inside = keep(exact)
    assert np.abs(exact - reweighted)[inside].max() < 0.05
    assert np.sum(inside != keep(reweighted)) <= 1
    assert ess[inside].min() > 300
exact, reweighted, ess = both_ways(12)
assert not keep(exact)[[0, -1]].any()
assert keep(reweighted).sum() < 0.5 * keep(exact).sum()
assert round(ess[keep(reweighted)].min()) == 2
assert (keep(exact) == keep(reweighted))[ess > 100].all()
assert keep(exact).sum() > 3 * keep(reweighted).sum()
assert count_below(exact).min() > 19 / 2
assert np.sum(x**2) + 1 < 12**2 / 2
# With more draws, the scores converge to the exact ones.
many = np.random.default_rng(1).normal(w_bar, h**-0.5, 200_000)
ends = np.array([4.0, 8.0])
estimate = reweighted_scores(
    log_gaussian(y[:, None], x[:, None] * many, 1), log_gaussian(ends[:, None], 6 * many, 1)
)
assert np.allclose(estimate, refit_scores(right_model, x, y, np.full(2, 6.0), ends), atol=0.005)
# Exercise 2.
moved = abs(posterior(right_model, np.append(x, 12), np.append(y, 0))[0] - w_bar) * h**0.5
assert 4.8 < moved < 5.2
assert stats.norm.sf(moved) < 1e-6

# %% after="covered = []"
from mapie.regression import CrossConformalRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import PredefinedSplit

assert abs(np.mean(covered) - 0.9) < 0.02
assert round(1 - 2 * ALPHA - (2 / 20) ** 0.5, 2) == 0.48
# CV+ by hand.
four = np.array([[2, 7], [6, 11]])
centres = four.mean(axis=1, keepdims=True)[::-1]
assert (centres - abs(four - centres)).ravel().tolist() == [2, 7, 3, -2]
assert (centres + abs(four - centres)).ravel().tolist() == [15, 10, 6, 11]
generator = np.random.default_rng(2)
for model, n, count in (right_model, 20, 5), (Model(30, 2), 48, 4), (narrow_prior, 19, 19):
    xs, at = generator.uniform(-2, 2, n), generator.uniform(-6, 6, 30)
    ys = xs + generator.normal(size=n)
    folds = generator.permutation(n) % count
    low, high = cv_plus(model, xs, ys, folds, at)
    # The posterior mean is ridge regression's estimate.
    ridge = Ridge(model.precision * model.noise**2, fit_intercept=False)
    peer = CrossConformalRegressor(ridge, 1 - ALPHA, method="plus", cv=PredefinedSplit(folds))
    theirs = peer.fit_conformalize(xs[:, None], ys).predict_interval(at[:, None])[1]
    assert np.allclose([low, high], theirs[..., 0].T)
    # CV+ contains the cross-conformal set.
    slopes = np.concatenate([posterior(model, xs[folds != i], ys[folds != i])[0] for i in folds])
    below = abs(ys - slopes * xs) < abs(grid[:, None] - slopes * at[0])
    inside = grid[below.sum(axis=1) < conformal_rank(n, ALPHA)]
    assert low[0] <= inside.min() < inside.max() <= high[0]

# %% after="def split_interval("
from mapie.conformity_scores import ResidualNormalisedScore
from mapie.regression import SplitConformalRegressor
from sklearn.linear_model import LinearRegression, Ridge


class Spread(LinearRegression):
    def predict(self, inputs):
        return predictive(self.assumed, x[:10], y[:10], np.ravel(inputs))[1]


xs, ys = np.r_[x, -x[:10]], np.r_[y, 0.5 - y[:10]]
at = np.linspace(-6, 6, 25)
for model in right_model, narrow_prior, Model(1, 2):
    ridge = Ridge(model.precision * model.noise**2, fit_intercept=False).fit(x[:10, None], y[:10])
    spread = Spread().fit(x[:10, None], y[:10])
    spread.assumed = model
    score = ResidualNormalisedScore(residual_estimator=spread, prefit=True)
    peer = SplitConformalRegressor(ridge, 1 - ALPHA, score).conformalize(xs[10:, None], ys[10:])
    theirs = peer.predict_interval(at[:, None])[1]
    assert np.allclose(split_interval(model, xs, ys, at), theirs[..., 0].T)

# %% after="effect = 100 * (coverage"
# The axes are model (right, narrow prior, wide likelihood), test (clean, far, noisy) and method.
covers, sizes = coverage.mean(axis=0), size.mean(axis=0)
assert stats.sem(coverage).max() < 0.01
assert np.allclose(covers[:, 0, 1:], 0.9, atol=0.006)
assert np.allclose(covers[:, 0, 0], [0.9, 0.79, 1], atol=0.006)
assert size.max() < 40  # no set comes near to filling the grid
for model in range(3):
    difference, margin = paired(size[:, model, 0, 2] - size[:, model, 0, 1])
    assert difference < -3 * margin
    assert 0.045 < -difference / sizes[model, 0, 1] < 0.075
assert 1.2 < sizes[1, 0, 2] / sizes[0, 0, 2] < 1.3
assert covers[:, 2, 1:].max() < 0.7
assert effect[:, 1, 1:, 1:].mean(axis=0).min() > 9
assert effect[:, 2, 1, 1:].mean(axis=0).max() < -10
assert effect[:, 2, 2, 1:].mean(axis=0).max() < -25
assert 1.96 * stats.sem(effect[..., 1:]).max() < 1
assert (sizes[1, :, 1:] > sizes[1, :, :1]).all()
assert (sizes[2, :, 1:] < sizes[2, :, :1]).all()
assert abs(covers[0, 1, 0] - 0.9) < 0.005
assert 0.935 < covers[0, 1, 2] < 0.945
assert effect[:, 0, 2, 1:].mean(axis=0).min() > 0
assert effect[:, 0, 2, 1:].mean(axis=0).max() < 5
assert (sizes[0, 0, 1:] > sizes[0, 0, 0]).all()
assert sizes[0, 1].argmax() == 2
assert covers[1:, 1, 2].max() < 0.88

# %% after="new_car = shuffled["
assert (len(early), len(later), cars.shape[1]) == (242, 150, 9)
assert smallest > 500
# Reweighting agrees with running NUTS again, for a candidate at the upper end.
end = np.flatnonzero(is_kept)[-1]
xs, ys = cars[shuffled[:40]], np.append(economy[train], tries[end])
again = run_nuts(1, xs, ys)
densities = np.exp(
    log_gaussian(ys[:, None], xs @ np.asarray(again["w"]).T, np.asarray(again["sigma"]))
)
gaps = reweighted_scores(known_cars, new[[end]])[0] + np.log(densities.mean(axis=1))
assert np.abs(gaps).max() < 0.15, gaps

# %% after="def one_repeat("
# The axes are cars (early, later) and method (credible, split conformal, conformal Bayes).
covers, sizes = car_coverage.mean(axis=0), car_size.mean(axis=0)
assert np.allclose(covers[0], 0.9, atol=0.015)
difference, margin = paired(car_size[:, 0, 2] - car_size[:, 0, 1])
assert -2.6 < difference < -1.6 < -margin
assert 1 < sizes[0, 2] / sizes[0, 0] < 1.05
assert covers[1].max() < 0.8
difference, margin = paired(car_coverage[:, 1, 2] - car_coverage[:, 1, 1])
assert abs(difference) < margin
for method in 1, 2:
    difference, margin = paired(car_coverage[:, 1, method] - car_coverage[:, 1, 0])
    assert margin < difference < 0.08
    assert sizes[1, method] > sizes[1, 0]
assert 0 < np.mean(car_ess < 100) < 0.05
