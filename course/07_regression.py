# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Assignment 7: Intervals for regression
#
# An interval can miss in two ways, and Chapter 9's intervals control only their total. **What if the
# noise is skewed, or a miss above matters more than a miss below?** You will build one Bayesian interval,
# and two conformal ones that treat their ends differently. Then you will find an over-covering model
# that conformalising helps.
#
# *You need* Chapters 2, 4, 9 and 11.
# *It takes* three to four hours, with NumPy and SciPy and no download.

# %% tags=["data"]
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from helpers import conformal, plots
from scipy import optimize, stats

COHORT = 0  # your class's seed: leave it as it is
ALPHA = 0.1


def features(x):
    """Seventeen bumps, from -6 to 6: inputs (n,) give (n, 17)."""
    return np.exp(-((x[:, None] - np.linspace(-6, 6, 17)) ** 2))


def cohort_data():
    """Made-up pairs (x, y), by name."""
    rng = np.random.default_rng([COHORT, 7])

    def draw(n):
        x = rng.uniform(-3, 3, n)
        sd = np.interp(x, [-3, 3], [0.05, 0.6])
        return x, 2 * np.sin(1.5 * x) + rng.exponential(sd) - sd

    return {"train": draw(2000), "cal": draw(8000), "clean": draw(8000)}


def cohort_models():
    """Two Bayesian models' (noise_sd, precision), for Question 6."""
    rng = np.random.default_rng([COHORT, 8])
    a, b = rng.uniform([0.45, 0.98], [0.55, 1.01])
    return {"A": (0.36 * a, a**-2), "B": (0.36 * b, b**-2)}


# %% [markdown]
# The data are made up, with one input so that you can see everything. The noise is skewed, and grows
# from left to right. As for sets, an interval's *coverage* is the share of true values that it
# holds, ends included. Throughout, $\alpha = 0.1$.

# %%
data = cohort_data()
(x_train, y_train), (x_cal, y_cal) = data["train"], data["cal"]
figure, ax = plt.subplots(figsize=(6, 3), layout="constrained")
ax.scatter(x_train, y_train, s=6, color="0.4")
ax.set(xlabel="$x$", ylabel="$y$", title="Made-up training data")
plt.show()

# %% [markdown] question="code"
# ## The credible interval
#
# *Bayesian linear regression* says that $y = \phi^\top w + e$, for the features $\phi$ of an input,
# noise $e \sim N(0, \sigma^2)$, and the prior $w \sim N(0, I / \lambda)$. The log posterior is then
# quadratic in $w$, so the posterior is exactly Gaussian. With the training features in the rows of
# $\Phi$, it is $N(\bar w, H^{-1})$, where
#
# $$
# H = \frac{\Phi^\top \Phi}{\sigma^2} + \lambda I, \qquad
# \bar w = \frac{H^{-1} \Phi^\top y}{\sigma^2}.
# $$
#
# So Chapter 4's model average needs no sampling: a new $y$ is Gaussian too. Work out its mean and
# variance, and return the central interval that holds it with probability $1 - \alpha$.
# `stats.norm.ppf` gives the normal's quantiles.


# %%
def credible_interval(phi, y, new_phi, noise_sd, precision, alpha):
    """Shapes (N, P), (N,) and (m, P) give (low, high), each (m,)."""
    # BEGIN SOLUTION
    H = phi.T @ phi / noise_sd**2 + precision * np.eye(phi.shape[1])
    solved = np.linalg.solve(H, new_phi.T).T
    middle = solved @ (phi.T @ y) / noise_sd**2
    variance = np.sum(solved * new_phi, axis=1) + noise_sd**2
    reach = stats.norm.ppf(1 - alpha / 2) * np.sqrt(variance)
    return middle - reach, middle + reach
    # END SOLUTION


# %% tags=["public-tests"]
@check(points=1)
def one_weight_and_one_example(credible_interval):
    phi, y, new = np.array([[2.0]]), np.array([6.0]), np.array([[0], [8.0]])
    expect(
        credible_interval(phi, y, new, 2.0, 1.0, 0.05),
        [[-3.91993, 0.24022], [3.91993, 23.75978]],
        "The interval is for a new y, so its variance includes the noise, "
        "even where the features are 0. Each tail gets half of alpha.",
        within=1e-4,
    )


# %% tags=["hidden-tests"]
@check(points=2)
def against_conditioning_all_the_values_at_once(credible_interval):
    rng = np.random.default_rng(0)
    hint = (
        "Use all of H, and one variance for each row. noise_sd is a "
        "standard deviation, and precision is one over a variance."
    )
    for N, P in (12, 3), (4, 6):
        rows, y = rng.normal(1, 1, (N + 5, P)), rng.normal(size=N)
        joint = rows @ rows.T / 2.5 + 0.49 * np.eye(N + 5)
        gain = joint[N:, :N] @ np.linalg.inv(joint[:N, :N])
        left = np.diag(joint[N:, N:] - gain @ joint[:N, N:])
        expect(
            credible_interval(rows[:N], y, rows[N:], 0.7, 2.5, 0.2),
            stats.norm(gain @ y, left**0.5).interval(0.8),
            hint,
        )


# %% [markdown] question="code" variation="tailwise|signed residual"
# ## A budget for each tail
#
# Suppose that a value above the interval is a flood, and one below it a drought. You want a promise for
# each: a new $y$ falls below the interval with probability at most $\alpha_\text{low}$, and above it with
# probability at most $\alpha_\text{high}$. Call this a *tailwise* interval.
#
# You are given a prediction $\mu(x)$ and a positive *scale* $u(x)$, both fixed before calibration. Return
#
# $$
# \big[\mu(x) - \tau_\text{low}\, u(x),\; \mu(x) + \tau_\text{high}\, u(x)\big],
# $$
#
# with the smallest thresholds for which Chapter 2's argument gives both promises. Choosing the scores is
# your job. A threshold may be negative, or infinite. Don't let a rounding error make a rank one too
# high: each $\alpha$ has at most six decimal places.


# %%
def tailwise_interval(cal_y, cal_mean, cal_scale, mean, scale, alphas):
    """Three arrays (n,), two (m,) and (alpha_low, alpha_high) give ends."""
    # BEGIN SOLUTION
    over = (cal_y - cal_mean) / cal_scale
    taus = []
    for misses, budget in zip((-over, over), alphas, strict=True):
        rank = int(np.ceil((len(over) + 1) * (1 - budget) - 1e-9))
        taus.append(np.append(np.sort(misses), np.inf)[rank - 1])
    return mean - taus[0] * scale, mean + taus[1] * scale
    # END SOLUTION


# %% tags=["public-tests"]
@check(points=1)
def four_residuals(tailwise_interval):
    cal = np.array([[2, -7, 7, 3], [1, 1, 1, 1], [1, 2, 2, 1.0]])
    new = np.array([0, 10]), np.array([1, 3])
    expect(
        tailwise_interval(*cal, *new, (0.25, 0.25)),
        [[-4, -2], [3, 19]],
        "In units of their scales the errors are 1, -4, 3 and 2, and a "
        "rank counts the new example too. Keep the errors' signs, and "
        "multiply each threshold by each new input's scale.",
    )


# %% tags=["hidden-tests"]
@check(points=4)
def two_of_twenty_fall_below_and_five_above(tailwise_interval):
    rng = np.random.default_rng(0)
    y, mean = rng.normal(size=(2, 20))
    scale, sides = rng.uniform(1, 20, 20), []
    for new in np.eye(20, dtype=bool):
        cal = y[~new], mean[~new], scale[~new]
        ends = tailwise_interval(*cal, mean[new], scale[new], (0.12, 0.27))
        sides.append([y[new][0] < ends[0][0], y[new][0] > ends[1][0]])
    place = stats.rankdata((y - mean) / scale)
    expect(
        sides,
        np.transpose([place <= 2, place > 15]),
        "Each of 20 examples took a turn as the new one. Give each tail "
        "its own alpha, and divide each error by its own scale.",
    )


@check(points=2)
def at_the_edges(tailwise_interval):
    cal = 2 * np.arange(1.0, 10), np.zeros(9), np.full(9, 2.0)
    new = np.zeros(1), np.full(1, 5.0)
    hint = "Nine scores can't promise 95%: that end must be infinite."
    got = tailwise_interval(*cal, *new, (0.2, 0.05))
    expect(got[1], [np.inf], hint)
    hint = "Every value is above its prediction, and so is the lower end."
    expect(got[0], [10], hint)
    hint = "Here the upper rank is exactly 3. Suspect a rounding error."
    expect(tailwise_interval(*cal, *new, (0.1, 0.7)), [[5], [15]], hint)


# %% [markdown] question="derive" variation="interval score|Winkler"
# ## One number for an interval
#
# Chapter 9 reads coverage and width side by side. The *interval score* joins them. For ends $a \le b$
# it is the width, plus a charge for the distance by which $y$ is missed:
#
# $$
# W(a, b, y) = (b - a) + \frac{2}{\alpha} \max(a - y, 0) + \frac{2}{\alpha} \max(y - b, 0).
# $$
#
# **(a)** Let $Y$ have a positive density and a finite mean. Find the ends that minimise
# $\mathbb E\, W(a, b, Y)$.
#
# **(b)** Let $Y$ be exponential, with density $e^{-y}$ for $y \ge 0$, and $\alpha = 0.1$. Find the
# interval of part (a), and the *shortest* interval that covers 90%. Compare their widths, and their
# expected scores. What does the score reward that coverage and width do not see?

# %% [markdown] tags=["solution"]
# **Solution.** (a) With $F$ for the distribution function, the expected score has the derivative
# $-1 + 2 F(a) / \alpha$ in $a$, and $1 - 2 (1 - F(b)) / \alpha$ in $b$. Each rises through zero, so
# their roots are the minimum: $F(a) = \alpha / 2$ and $F(b) = 1 - \alpha / 2$.
#
# (b) Those ends are $-\log 0.95 = 0.051$ and $\log 20 = 2.996$, so the width is 2.94. The density falls,
# so the shortest interval runs from 0 to $\log 10 = 2.30$. The expected distances are $a - 1 + e^{-a}$
# below and $e^{-b}$ above, which give scores of 3.97 and 4.30. Both cover 90%, but the longer one scores
# better, because the score also counts how far outside the misses land.
#
# **Rubric.**
#
# - (2) Differentiates in each end, and finds the roots.
# - (1) Says why they are a minimum.
# - (2) One for both intervals, and one for both scores.
# - (1) The score counts the size of a miss.

# %% tags=["solution"]
for a, b, score in (-np.log(0.95), np.log(20), 3.97), (0, np.log(10), 4.3):
    below = stats.expon.expect(lambda y, a=a: a - y, ub=a)
    above = stats.expon.expect(lambda y, b=b: y - b, lb=b)
    assert round(b - a + 20 * (below + above), 2) == score

# %% [markdown] question="code" variation="lopsided"
# ## Stretching quantile curves
#
# Chapter 9's CQR moves both quantile curves by the same distance, at every input, so a correction that
# the noisy inputs need is forced on the quiet ones too. Let us multiply instead. You have three fitted
# curves: $a(x)$, $m(x)$ and $b(x)$, for the levels $\alpha / 2$, $1/2$ and $1 - \alpha / 2$. Their *arms*
# are $m - a$ and $b - m$. Fitted curves can cross, so raise any arm that is shorter than 0.01 to 0.01.
#
# The *lopsided* interval reaches $\tau$ times the lower arm below $m(x)$, and $\tau$ times the upper arm
# above it. Find the score that makes this the set $\{y : s(x, y) \le \tau\}$, calibrate one $\tau$ with
# the exact rank, and return the ends.


# %%
def lopsided_interval(cal_y, cal_curves, curves, alpha):
    """Shapes (n,), (3, n) and (3, m) give (low, high), each (m,)."""
    # BEGIN SOLUTION
    down, up = np.diff(cal_curves, axis=0).clip(0.01)
    error = cal_y - cal_curves[1]
    needed = np.maximum(-error / down, error / up)
    rank = int(np.ceil((len(needed) + 1) * (1 - alpha) - 1e-9))
    tau = np.append(np.sort(needed), np.inf)[rank - 1]
    reach = tau * np.maximum(np.diff(curves, axis=0), 0.01)
    return curves[1] - reach[0], curves[1] + reach[1]
    # END SOLUTION


# %% tags=["public-tests"]
@check(points=1)
def a_short_arm_and_a_long_one(lopsided_interval):
    cal = np.array([-3, 2, 8, 16.0]), np.outer([-1, 0, 4], np.ones(4))
    expect(
        lopsided_interval(*cal, np.array([[0, 5], [1, 7], [3, 8.0]]), 0.5),
        [[-2, 1], [7, 10]],
        "The four values need the arms stretched by 3, 0.5, 2 and 4: "
        "each is measured by the arm on its own side. The rank counts "
        "the new example too.",
    )


# %% tags=["hidden-tests"]
@check(points=4)
def against_the_least_stretch_that_covers(lopsided_interval):
    rng = np.random.default_rng(0)
    for n, alpha, k in (30, 0.1, 28), (99, 0.45, 55), (50, 0.3, 36):
        (y, m), (d, u) = rng.normal(size=(2, n)), rng.uniform(1, 4, (2, n))
        small, large = 0, 100
        for _ in range(50):
            t = (small + large) / 2
            enough = np.sum((m - t * d <= y) & (y <= m + t * u)) >= k
            small, large = (small, t) if enough else (t, large)
        curves = np.array([m - d, m, m + u])
        expect(
            lopsided_interval(y, curves, 2 * curves[:, :4], alpha),
            2 * np.array([m - t * d, m + t * u])[:, :4],
            "One factor stretches both arms, and a value can miss on "
            "either side. Use the exact rank, with no rounding error.",
        )


@check(points=2)
def crossed_curves_and_the_whole_line(lopsided_interval):
    cal = np.ones(9), np.outer([-1, 0, -0.5], np.ones(9))
    new = np.array([[3, 0], [2, 1], [4, 1.0]])
    hint = "No arm is shorter than 0.01, in calibration or afterwards."
    expect(lopsided_interval(*cal, new, 0.2), [[1, -99], [202, 2]], hint)
    hint = "Nine scores can't promise 95%: only the whole line can."
    got = lopsided_interval(*cal, new, 0.05)
    expect(got, np.outer([-np.inf, np.inf], np.ones(2)), hint)


# %% [markdown] question="read" variation="tailwise|signed residual"
# ## Four intervals on clean data
#
# The Bayesian model here has $\sigma = 0.36$, which is right on average, and $\lambda = 1$. *Scaled* is
# Chapter 9's interval, and *tailwise* gives each tail $\alpha / 2$. Both take the model's mean, and for
# $u(x)$ half the width of its credible interval. The lopsided interval's curves are polynomials. The
# table gives the share of values below and above each interval, the coverage in the quietest and the
# noisiest third of the inputs, the mean width, and the mean interval score.
#
# **(a)** Scaled and tailwise both cover about 90%. How do their misses differ, and why?
#
# **(b)** Tailwise is wider than scaled, yet has the better interval score. Explain.
#
# **(c)** Which fault does tailwise leave, and lopsided fix? Which of lopsided's good properties in the
# table are guaranteed?


# %%
def bayesian(kind, x, noise_sd, precision):
    """The ends of a "credible", "scaled" or "tailwise" interval at x."""

    def mean_and_scale(at):
        known = features(x_train), y_train, features(at)
        low, high = credible_interval(*known, noise_sd, precision, ALPHA)
        return np.add(high, low) / 2, np.subtract(high, low) / 2

    (m, u), (mean, scale) = mean_and_scale(x_cal), mean_and_scale(x)
    if kind == "tailwise":
        halves = ALPHA / 2, ALPHA / 2
        return np.array(tailwise_interval(y_cal, m, u, mean, scale, halves))
    if kind == "scaled":
        fitted = conformal.calibrate_intervals(m, y_cal, ALPHA, spread=u)
        return np.array(fitted.predict(mean, scale))
    return np.array([mean - scale, mean + scale])


def quantile_curve(t):
    """Minimise the pinball loss, through the dual linear programme."""
    basis = np.polynomial.legendre.legvander(x_train / 3, 7)
    dual = optimize.linprog(
        -y_train, A_eq=basis.T, b_eq=np.zeros(8), bounds=(t - 1, t)
    )
    return np.polynomial.Legendre(-dual.eqlin.marginals, domain=[-3, 3])


KINDS = "credible", "scaled", "tailwise"
x, y = (part[np.argsort(data["clean"][0])] for part in data["clean"])
fits = [quantile_curve(t) for t in (ALPHA / 2, 0.5, 1 - ALPHA / 2)]
old, new = (np.array([curve(at) for curve in fits]) for at in (x_cal, x))
intervals = {kind: bayesian(kind, x, 0.36, 1.0) for kind in KINDS}
intervals["lopsided"] = np.array(lopsided_interval(y_cal, old, new, ALPHA))

figure, axes = plt.subplots(
    2, 2, figsize=(7, 5), sharex=True, sharey=True, layout="constrained"
)
rows = {}
for ax, kind in zip(axes.flat, intervals, strict=True):
    low, high = intervals[kind]
    outside = abs(y - y.clip(low, high))
    rows[kind] = {
        "below": np.mean(y < low),
        "above": np.mean(y > high),
        "quiet": np.mean(outside[x < -1] == 0),
        "noisy": np.mean(outside[x > 1] == 0),
        "width": np.mean(high - low),
        "score": np.mean(high - low + 2 / ALPHA * outside),
    }
    ax.fill_between(x, low, high, color=plots.COLOURS["mfv"], alpha=0.4)
    ax.scatter(x[::16], y[::16], s=3, color="0.2")
    ax.set(title=kind, xlabel="$x$", ylabel="$y$")
    ax.label_outer()
figure.suptitle("Made-up data: intervals, and some clean test points")
plt.show()
on_clean = pd.DataFrame(rows).T
print("Made-up data", on_clean.round(3), sep="\n")

# %% [markdown] tags=["solution"]
# **Solution.** (a) The noise is skewed: it has a long tail upwards, and a short one downwards. Scaled is
# symmetric about the mean, so most of its misses are above. Tailwise has a threshold for each side, and
# misses about 5% on each.
#
# (b) A miss above tends to be by a long way, and one below by little. Tailwise moves both ends up, which
# trades large misses for small ones, and that saves more than the extra width costs. Question 3 says
# that equal tails are best.
#
# (c) Tailwise still has a nearly constant width, so it covers almost every quiet point and too few noisy
# ones. The lopsided arms follow the noise. But only its overall coverage is guaranteed. The balance of
# its tails, like its evenness over inputs, is only as good as the fitted curves.
#
# **Rubric.**
#
# - (2) One for the imbalance, and one for tracing it to the skew.
# - (2) The misses above are the large ones, and the score counts their size.
# - (2) One for the uneven coverage, and one for saying that not even the tails' balance is guaranteed.

# %% tags=["solution"]
assert (on_clean.below + on_clean.above)[1:].between(0.08, 0.12).all()
assert on_clean.above.scaled > 2 * on_clean.below.scaled
assert np.allclose(on_clean.loc["tailwise"][:2], 0.05, atol=0.015)
assert on_clean.width.tailwise > on_clean.width.scaled
assert on_clean.score.tailwise < on_clean.score.scaled
assert on_clean.quiet.tailwise > 0.98 > 0.85 > on_clean.noisy.tailwise
assert abs(on_clean.quiet.lopsided - on_clean.noisy.lopsided) < 0.1

# %% [markdown] question="number" variation="tailwise|signed residual"
# ## Two models, diagnosed
#
# Models A and B have the same mean as the last one, but other values of $\sigma$ and $\lambda$. For each,
# find $\tau_\text{low}$ and $\tau_\text{high}$ of its *tailwise* interval, to within 0.001. They are the
# factors by which calibration stretches the two halves of its credible interval.

# %%
models = cohort_models()
pd.DataFrame(models, index=["noise_sd", "precision"])

# %%
# A dictionary of (low, high), like {"A": (1.234, 5.678), "B": ...}.
# BEGIN SOLUTION: stretch
stretch = {}
for name, settings in models.items():
    before = bayesian("credible", x_cal[:1], *settings).ravel()
    after = bayesian("tailwise", x_cal[:1], *settings).ravel()
    stretch[name] = (after - before.mean()) / (before - before.mean())
print(stretch)
# END SOLUTION


# %% tags=["public-tests"]
@check(points=0)
def only_one_half_shrinks(stretch):
    given = dict(stretch)
    require(set(given) == {"A", "B"}, "Use the keys A and B.")
    factors = np.sort(np.ravel([given["A"], given["B"]]))
    require(
        len(factors) == 4 and 0 < factors[0] < 1 < factors[1],
        "All four are positive, and just one is below 1. The scale is "
        "half the credible interval's width, and not a standard deviation.",
    )


# %% tags=["hidden-tests"]
@check(points=3)
def the_thresholds_of_this_cohort(stretch):
    (x, y), (at, truth) = (cohort_data()[k] for k in ("train", "cal"))
    for name, (sd, precision) in cohort_models().items():
        # Least squares, with a made-up row for each weight's prior.
        tall = np.vstack([features(x) / sd, precision**0.5 * np.eye(17)])
        reply = features(at) @ np.linalg.pinv(tall)
        spread = np.hypot(sd, np.linalg.norm(reply, axis=1))
        z = np.sort((truth - reply[:, : len(y)] @ y / sd) / spread)
        wanted = np.array([-z[399], z[-400]]) / 1.644854
        hint = f"For {name}, rank the calibration examples' errors."
        expect(
            stretch[name], wanted, hint + " Low comes first.", within=1e-3
        )


# %% [markdown] question="read" variation="tailwise|signed residual"
# ## Your prediction
#
# **Answer this before you go on.** The marks are for the reasoning, and a wrong prediction loses none.
#
# On clean data, A's credible intervals cover less than 90%, and B's more. Two shifts are coming. The
# inputs stay as they were, but every $y$ is 0.5 higher (*up*), or 0.5 lower (*down*).
#
# For each model and each shift, will the scaled interval cover more or less than the credible one? Will
# the tailwise one? Use your four thresholds.

# %% [markdown] tags=["solution"]
# **Solution.** A under-covers and B over-covers, so with scaled intervals A gains and B loses
# under both shifts. Both of A's tailwise thresholds are above 1, so it gains there too. B's lower end
# moves in, but its upper end moves out. Under *down* the values cross the lower end, so B should lose.
# Under *up* they cross the upper end, so B should gain, although it over-covers.
#
# **Rubric.** Mark the argument, and not whether it came true.
#
# - (1) Applies the rule to the scaled intervals.
# - (1) Reads from the thresholds which way each end moves.
# - (2) Treats the two shifts separately, by the end that the values cross.

# %% [markdown] question="read" variation="tailwise|signed residual"
# ## The measurement
#
# **(a)** Hold your predictions against the tables. Where does Chapter 11's rule, that conformalising
# helps an under-covering model and hurts an over-covering one, fail? Why, when the widths change as the
# rule says?
#
# **(b)** The two shifts are of the same size. Why does every interval lose more under one of them?
#
# **(c)** Tailwise had the better interval score on clean data. Is it therefore safer than scaled under
# shift? What would you need to know of the shift, to choose $\alpha_\text{low}$ and $\alpha_\text{high}$?

# %%
rows = {}
for name, settings in models.items():
    for kind in KINDS:
        x, y = data["clean"]
        low, high = bayesian(kind, x, *settings)
        rows[name, kind] = row = {"width": np.mean(high - low)}
        for shift, drift in ("clean", 0), ("up", 0.5), ("down", -0.5):
            row[shift] = np.mean((low <= y + drift) & (y + drift <= high))
measured = pd.DataFrame(rows).T
print("Made-up data: width, and coverage", measured.round(3), sep="\n")

# %% [markdown] tags=["solution"]
# **Solution.** (a) It holds for scaled intervals, and for A's tailwise ones. It fails for B's tailwise
# intervals under *up*: B over-covers, and its intervals are a little narrower than the credible
# ones, yet it gains. They have also moved upwards, so they no longer lie inside the credible ones.
# Narrower means fewer values covered only for nested intervals.
#
# (b) The skewed noise puts most values a little below the mean. Moving down takes that bulk over the
# lower end, while moving up first takes it across the middle of the interval.
#
# (c) No. It covers more than scaled under *up*, and less under *down*. Its lower end is close under the
# bulk of the values, with no margin. You would need the shift's direction, and would then give the
# smaller $\alpha$ to that side. Clean data can't tell you it.
#
# **Rubric.**
#
# - (2) Finds the one failure, and explains it by the ends, not the width.
# - (2) Says where the bulk of the noise lies, and which end it is near.
# - (2) One each for the reversal between the shifts, and for the direction.

# %% tags=["solution"]
A, B = (measured.loc[k] - measured.loc[k, "credible"] for k in "AB")
assert measured.clean["A", "credible"] < 0.88
assert measured.clean["B", "credible"] > 0.91
assert stretch["B"][0] < 1 < min(stretch["B"][1], *stretch["A"])
assert (A[1:] > 0).all(axis=None)
assert (B.loc["scaled"] < 0).all()
assert B.up.tailwise > 0.01 > -0.05 > B.down.tailwise
assert B.width.tailwise < 0
assert (measured.up > measured.down).all()
assert A.up.tailwise > A.up.scaled
assert A.down.tailwise < A.down.scaled

# %% [markdown] question="derive" variation="tailwise|signed residual"
# ## What can be promised
#
# **(a)** Prove that the tailwise interval covers a new exchangeable example with probability at least
# $1 - \alpha_\text{low} - \alpha_\text{high}$. With $\alpha / 2$ for each tail and $\alpha = 0.1$, how many
# calibration examples make both ends finite? How many does the scaled interval need?
#
# **(b)** Let the credible interval be $\mu(x) \pm u(x)$. Show that the tailwise interval covers at least
# as often as it does under *every* shift if, and only if, both thresholds are at least 1.
#
# **(c)** A faulty model adds $c\, u(x)$ to every prediction, in calibration and afterwards. Show that the
# tailwise interval does not change. What happens to the scaled interval's width, and to its misses on
# each side, as $c$ grows large?

# %% [markdown] tags=["solution"]
# **Solution.** (a) Let $r = (y - \mu) / u$. A value is above the interval just when its score $r$ exceeds
# $\tau_\text{high}$, and below just when its score $-r$ exceeds $\tau_\text{low}$. Chapter 2 bounds each
# chance by its $\alpha$. The chance of either is at most their sum, although they share the calibration
# set. A finite threshold at level $\alpha'$ needs $n \ge 1 / \alpha' - 1$: so 19, against 9.
#
# (b) If both are at least 1, the tailwise interval contains the credible one at every input. If
# $\tau_\text{high} < 1$, take the shift that puts every $y$ at $\mu + u$: the credible interval always
# covers it, and the tailwise one never does. For $\tau_\text{low} < 1$, take $\mu - u$.
#
# (c) Every $r$ falls by $c$, and their order stays. So $\tau_\text{high}$ falls by $c$ and
# $\tau_\text{low}$ rises by $c$, which cancels the change in $\mu$ at both ends. For large $c$ the scaled
# score is $c - r$, so its threshold grows as $c$, and its width as $2 c u$. It still covers $1 - \alpha$,
# but every miss is below.
#
# **Rubric.**
#
# - (3) One each for the two scores, for adding the chances, and for the two sizes.
# - (2) One for the nesting, and one for a shift that shows the converse.
# - (3) Two for the cancellation, and one for the scaled interval.
