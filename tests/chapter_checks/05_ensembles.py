# %% after="def train_one("
# The page's network has the layout of the stored draws, and every member fits the spirals.
assert np.allclose(predict(problem.nuts[:20]), toy.predict(problem.nuts[:20]), atol=1e-4)
assert (toy.predict(members, x).argmax(axis=-1) == y).mean() > 0.95

# %% after="def draw_jensen("
# The worked example of Jensen's inequality, and Q1.
from scipy.special import softmax

pair = np.array([0.9, 0.1])
assert np.allclose(-np.log(pair), [0.105, 2.303], atol=0.0005)
assert round(-np.log(pair).mean(), 3) == 1.204
assert round(-np.log(pair.mean()), 3) == 0.693
five = np.array([[10, 0]] * 4 + [[0, 10]])
assert round(softmax(five, axis=1).mean(axis=0)[1], 2) == 0.2
assert round(softmax(five.mean(axis=0))[1], 3) == 0.002

# %% after="posteriors.ensemble(trained)"
# The package gives our answer.
assert difference < 2e-5

# %% after="along = "
# A high barrier lies between the members of each pair.
tips = along[:, [0, -1]].max(axis=1)
assert (tips < 25).all()
assert (along.max(axis=1) > tips + 10).all()

# %% after="toy.compare("
# Far from the data, twenty members have under half of NUTS's mutual information.
far = toy.distances({"ENS": p})["disagreement, far"]
assert far["ENS"] < far["NUTS"] / 2

# Exercise 1: noise of 0.3 is best, and 1 is worse than none.
copies = np.repeat(members, 10, axis=0)
xi = np.random.default_rng(0).normal(size=copies.shape)
blurred = {str(s): predict(copies + s * xi) for s in (0, 0.1, 0.3, 1)}
far = toy.distances(blurred)["distance, far"]
assert far["0.3"] < far["0.1"] < far["0"] < far["1"]

# %% after="pools ="
# One member beats one draw; five bring most of the gain; then only the draws keep improving.
of_members, of_draws = (curves[name] for name in curves)
assert of_members[1] < of_draws[1]
assert of_members[20] > of_draws[20]
assert of_members[10] - of_members[20] < (of_draws[10] - of_draws[20]) / 2
assert of_members[1] - of_members[5] > 2 * (of_members[5] - of_members[20])

# %% after="def drop_rows("
# Masking the rows is dropout on the inputs, and it keeps the mean.
random = np.random.default_rng(0)
W, h = random.normal(size=(5000, 3)), random.normal(size=5000)
masked = drop_rows(W, 0.2, random)
kept = masked.any(axis=1)
assert abs(kept.mean() - 0.8) < 0.02
assert np.allclose(h @ masked, (kept * h / 0.8) @ W)

# %% after="def draw_iterates("
# The variance of SGD's iterates, by simulating many chains.
random = np.random.default_rng(0)
a, eta, nu, w = 2.0, 0.1, 9.0, np.zeros(50_000)
for _ in range(60):
    w = w - eta * (a * w + nu**0.5 * random.normal(size=w.shape))
assert np.isclose(w.var(), eta * nu / (a * (2 - eta * a)), rtol=0.03)

# %% after="def swag_draws("
# The worked example, and the covariance formula for other snapshots.
assert np.allclose(np.cov(three.T), 1)
assert np.allclose(many.mean(axis=0), [1, 2], atol=0.005)
assert np.allclose(np.cov(many.T), [[1, 0.5], [0.5, 1]], atol=0.005)
random = np.random.default_rng(1)
other = random.normal(size=(4, 6))
full = np.cov(other.T)
assert np.linalg.matrix_rank(full) == 3
drawn = swag_draws(other, 200_000, random)
assert np.allclose(np.cov(drawn.T), (full + np.diag(np.diag(full))) / 2, atol=0.03)

# %% after="experiments.compare("
# The sizes and the defaults in the prose.
parts = digits.train, digits.validation, digits.test
assert [len(part.labels) for part in parts] == [2500, 500, 2000]
assert (sgd.prior_precision, sgd.momentum, sgd._batch_size) == (5, 0.9, 80)

# ENS is the mean of the five SGD networks, and its mutual information is Chapter 4's.
from scipy.special import entr

each = np.array([one.probs for one in run.predictions("sgd")])
(together,) = run.predictions("ens")
assert len(each) == 5
assert np.allclose(together.probs, each.mean(axis=0))
information = entr(together.probs).sum(-1) - entr(each).sum(-1).mean(axis=0)
assert np.allclose(together.mutual_information, information)

# Exercise 3: the mean of the snapshots beats the start, and the draws beat that mean.
start = posteriors.fit(sgd, digit_network, digits.train, progress=False)
params, _ = start.weights()
_, unflatten = flatten_util.ravel_pytree(params)
saved = take_snapshots(digit_network, digits.train, params, np.random.default_rng(0))
assert len(saved) == 10
at_mean = posteriors.from_weights(digit_network, unflatten(saved.mean(axis=0)))
around = swag(digit_network, digits.train, seed=0, start=start)
nlls = [
    metrics.nll(fitted.predict(digits.test.images), digits.test.labels)
    for fitted in (start, at_mean, around)
]
assert nlls[0] > nlls[1] > nlls[2]

# %% after="scores = "
# All that the prose reads from the table.
accuracy, nll = scores["Accuracy"], scores["NLL"]
over = scores["Mean confidence"] - accuracy
gain = nll["SGD"] - nll
assert np.isclose(nll["ENS"], metrics.nll(probs["ENS"][0], labels))
assert accuracy.max() - accuracy.min() < 0.015
assert over["SGD"] > 0.015
assert abs(over["ENS"]) < over["SGD"]
assert 0 < gain["SGD, trained longer"] < gain["ENS"] / 2 < gain["SWAG"]
assert interval(losses["ENS"] - losses["SGD"])[1] < 0
assert interval(losses["SWAG"] - losses["SGD, trained longer"])[1] < 0
assert -0.125 < over["MC dropout"] < -0.075
assert interval(losses["MC dropout"] - losses["SGD"])[0] > 0

# %% after="by_size = {}"
# The second member helps most, and each further member helps less.
gains = -np.diff(mean_nll)
assert (gains > 0).all()
assert (np.diff(gains) < 0).all()
