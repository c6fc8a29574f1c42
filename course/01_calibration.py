# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Assignment 1: Calibration and credible sets
#
# A model gives a label probability 0.9. **How would you find out whether it is calibrated, and
# whether it is useful?** You will adapt the usual tools, and then write two sharper ones that
# the book does not have.
#
# *You need* Chapter 1, and the mean and variance of a sum. *It takes* about three hours, with no
# download and no training.

# %% tags=["data"]
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from helpers import metrics, plots, results
from scipy import optimize, special

COHORT = 0  # your class's seed: leave it as it is


def cohort_data(method):
    """A model's (probabilities, labels): 1,000 rows to tune, 8,000 to test."""
    saved = next(results.shipped("cifar10").predictions(method))
    rows = np.random.default_rng([COHORT, 1]).permutation(10_000)
    parts = rows[:1000], rows[1000:9000]
    return [(saved.probs[part], saved.labels[part]) for part in parts]


# %% [markdown]
# The data are probabilities for CIFAR-10's test images, from the book's overnight-scale run.

# %%
(tune_probs, tune_labels), (probs, labels) = cohort_data("sgd")

# %% [markdown] question="code"
# ## A calibration error with equal counts
#
# An example's *confidence* is its top probability. Chapter 1's bins have equal widths, so most of
# SGD's images share the last one. Give the bins equal *counts* instead. Sort the examples by rising
# confidence, breaking ties as you like, and cut them into consecutive bins. If they don't divide
# evenly, the lowest bins take one more each. Return
#
# $$
# \sum_b \frac{n_b}{n} \, \big| \text{accuracy}_b - \text{confidence}_b \big|,
# $$
#
# where bin $b$ holds $n_b$ examples, and both terms are means over them. There may be more bins than
# examples.


# %%
def calibration_error(probs, labels, bins):
    """Shapes (n, K) and (n,), and the number of bins, give one number."""
    # BEGIN SOLUTION
    sure = probs.max(axis=1)
    surplus = (probs.argmax(axis=1) == labels) - sure
    pieces = np.array_split(surplus[np.argsort(sure)], bins)
    per_bin = np.array([piece.sum() for piece in pieces])
    return np.abs(per_bin).sum() / len(labels)
    # END SOLUTION


# %% tags=["public-tests"]
@check(points=1)
def two_bins_of_two(calibration_error):
    p = np.array([[0.9, 0.1], [0.4, 0.6], [0.2, 0.8], [0.7, 0.3]])
    expect(
        calibration_error(p, np.array([0, 1, 0, 0]), 2),
        0.35,
        "One bin has the confidences 0.6 and 0.7, and the other 0.8 and "
        "0.9. Their gaps must not cancel: take each one's absolute value.",
    )


# %% tags=["hidden-tests"]
@check(points=2)
def on_a_real_model(calibration_error):
    p, y = cohort_data("ens")[0]
    rows = pd.DataFrame({"sure": p.max(1), "right": p.argmax(1) == y})
    hint = "Sort by confidence, and average within each bin first."
    for bins in 8, 50:
        means = rows.groupby(pd.qcut(rows.sure, bins, labels=False)).mean()
        wanted = (means.right - means.sure).abs().mean()
        expect(calibration_error(p, y, bins), wanted, hint)


@check(points=2)
def bins_of_unequal_counts(calibration_error):
    sure = np.array([0.6, 0.7, 0.8, 0.9, 1.0])
    p, y = np.column_stack([sure, 1 - sure]), np.array([0, 0, 0, 1, 0])
    hint = "The lower bin takes three. Weight each bin by its share."
    expect(calibration_error(p, y, 2), 0.36, hint)
    hint = "An empty bin adds nothing."
    expect(calibration_error(p, y, 7), 0.36, hint)


# %% [markdown] question="code"
# ## Credible sets
#
# For each row, add labels, the most probable first, until their total *exceeds* $1 - \alpha$. If
# rounding keeps the total from ever getting there, keep every label. Break ties as you like.


# %%
def credible(probs, alpha):
    """Probabilities (n, K) give a boolean array (n, K)."""
    # BEGIN SOLUTION
    order = np.argsort(-probs, axis=1)
    falling = np.take_along_axis(probs, order, axis=1)
    still_short = falling.cumsum(axis=1) - falling <= 1 - alpha
    return np.take_along_axis(still_short, order.argsort(axis=1), axis=1)
    # END SOLUTION


# %% tags=["public-tests"]
@check(points=1)
def one_row(credible):
    expect(
        credible(np.array([[0.1, 0.7, 0.2]]), 0.2),
        [[0, 1, 1]],
        "The label that takes the total past 1 - alpha is in the set.",
    )


# %% tags=["hidden-tests"]
from helpers import conformal


@check(points=2)
def many_rows(credible):
    p = np.random.default_rng(0).dirichlet(np.ones(6), size=200)
    hint = "After sorting, put each label back in its own column."
    expect(credible(p, 0.3), conformal.credible_sets(p, 0.3), hint)


@check(points=1)
def a_total_that_only_reaches(credible):
    expect(
        credible(np.array([[0.5, 0.25, 0.1875, 0.0625]]), 0.25),
        [[1, 1, 1, 0]],
        "Two labels reach 0.75, but do not exceed it. Check < against <=.",
    )


@check(points=1)
def certain_rows_and_flat_ones(credible):
    hint = "A certain prediction needs one label."
    expect(credible(np.array([[0.0, 1, 0]]), 0.05), [[0, 1, 0]], hint)
    flat = np.full((1, 100), 0.01, np.float32)
    hint = "In 32 bits this total never gets to 1 - alpha. Keep them all."
    expect(credible(flat, 1e-7), np.ones((1, 100)), hint)


# %% [markdown] question="number"
# ## A temperature
#
# `tempered` divides a model's logits by $T$. Chapter 1 chose $T$ by the negative log likelihood. Find
# instead the $T$ at which the mean confidence equals the accuracy, both on the *tuning* rows, to
# within 0.002. `scipy.optimize` may help.


# %%
def tempered(probs, T):
    return special.softmax(np.log(probs) / T, axis=1)


# BEGIN SOLUTION: temperature
def overconfidence(T):
    p, y = tempered(tune_probs, T), tune_labels
    return p.max(axis=1).mean() - metrics.accuracy(p, y)


temperature = optimize.brentq(overconfidence, 0.5, 10)
# END SOLUTION


# %% tags=["public-tests"]
@check(points=0)
def the_two_means_meet(temperature, tune_probs, tune_labels):
    require(np.size(temperature) == 1, "Give one number.")
    require(temperature > 0, "A temperature is positive.")
    powers = tune_probs ** (1 / temperature)
    expect(
        np.mean(powers.max(axis=1) / powers.sum(axis=1)),
        np.mean(tune_probs.argmax(axis=1) == tune_labels),
        "That is the mean confidence at your T. Use only the tuning rows.",
        within=3e-4,
    )


# %% tags=["hidden-tests"]
@check(points=4)
def the_temperature_of_this_cohort(temperature):
    p, y = cohort_data("sgd")[0]
    odds = p / p.max(axis=1, keepdims=True)
    right = np.sum(p.argmax(axis=1) == y)
    wanted = optimize.bisect(
        lambda T: np.sum(1 / np.sum(odds ** (1 / T), axis=1)) - right, 1, 20
    )
    hint = "Match the two means on the tuning rows. Don't minimise a loss."
    expect(np.squeeze(temperature), wanted, hint, within=0.002)


# %% [markdown] question="derive" variation="Murphy.s? (decomp|partition)|\\(Murphy, 1973"
# ## Calibrated, or useful?
#
# Take $n$ forecasts $f_i \in [0, 1]$ of outcomes $o_i \in \{0, 1\}$. The forecasts take only a few
# values. Group $g$ holds the $n_g$ examples whose forecast is $f_g$, and their mean outcome is
# $\bar o_g$. The mean of all the outcomes is $\bar o$. Define
#
# $$
# \begin{aligned}
# \text{reliability} &= \sum_g \frac{n_g}{n} (f_g - \bar o_g)^2, \\
# \text{resolution} &= \sum_g \frac{n_g}{n} (\bar o_g - \bar o)^2, \\
# \text{uncertainty} &= \bar o \, (1 - \bar o).
# \end{aligned}
# $$
#
# **(a)** Prove Murphy's decomposition of the Brier score: the mean of $(f_i - o_i)^2$ is
# reliability $-$ resolution $+$ uncertainty.
#
# **(b)** Describe a forecaster who is perfectly calibrated and useless. What are their three parts?
#
# **(c)** You recalibrate by passing every forecast through a strictly increasing function. Which
# parts can change?

# %% [markdown] tags=["solution"]
# **Solution.** (a) Within a group, write $f_g - o_i = (f_g - \bar o_g) + (\bar o_g - o_i)$ and
# square. The first bracket is constant and the second sums to zero, so the cross term vanishes. The
# score is therefore the reliability plus the variance of the outcomes within groups. By the same
# step, their whole variance is that within groups plus that between them, which is the resolution.
# And the whole variance of outcomes that are 0 or 1 is $\bar o (1 - \bar o)$. Substitute.
#
# (b) One who always says $\bar o$. There is one group, so reliability and resolution are both zero,
# and the score is the uncertainty.
#
# (c) Only the reliability. The groups keep their members, and the other two parts depend on nothing
# but the groups' outcomes.
#
# **Rubric.**
#
# - (2) Splits the error at the group's mean, and says why the cross term vanishes.
# - (2) Splits the outcomes' variance into within and between, and uses that they are binary.
# - (1) The constant forecaster, with all three parts.
# - (2) Only reliability changes. Give 1 if it doesn't say that the groups stay the same.

# %% [markdown] question="code" variation="Murphy.s? (decomp|partition)|\\(Murphy, 1973"
# ## The three parts
#
# Compute them. Each distinct forecast makes one group, however close it is to another.


# %%
def brier_parts(forecasts, outcomes):
    """Shapes (n,) and (n,) give (reliability, resolution, uncertainty)."""
    # BEGIN SOLUTION
    _, group = np.unique(forecasts, return_inverse=True)
    observed = (np.bincount(group, outcomes) / np.bincount(group))[group]
    base_rate = np.mean(outcomes)
    return (
        np.mean((forecasts - observed) ** 2),
        np.mean((observed - base_rate) ** 2),
        base_rate * (1 - base_rate),
    )
    # END SOLUTION


# %% tags=["public-tests"]
@check(points=1)
def two_groups(brier_parts):
    f = np.array([0.9, 0.3, 0.3, 0.3, 0.3])
    expect(
        brier_parts(f, np.array([1, 0, 1, 1, 0])),
        [0.034, 0.04, 0.24],
        "The groups' mean outcomes are 1 and 0.5, and their shares 0.2 and "
        "0.8. Only the reliability uses the forecasts' values.",
    )


# %% tags=["hidden-tests"]
@check(points=4)
def groups_of_unequal_size(brier_parts):
    f = np.repeat([0.2, 0.5, 0.8], [10, 2, 8])
    o = np.repeat([1, 0, 1, 1, 0], [1, 9, 2, 4, 4])
    rows = np.random.default_rng(0).permutation(20)
    expect(
        brier_parts(f[rows], o[rows]),
        [0.066, 0.0825, 0.2275],
        "Weight each group by its share of the examples. The overall "
        "mean is over examples too, and not over groups.",
    )


@check(points=3)
def the_parts_add_up(brier_parts):
    rng = np.random.default_rng(1)
    f = rng.choice([0.0, 0.61, 0.62, 0.64, 1.0], size=300)
    o = rng.integers(2, size=300)
    reliability, resolution, uncertainty = brier_parts(f, o)
    expect(
        reliability - resolution + uncertainty,
        np.mean((f - o) ** 2),
        "Your parts should add up to the Brier score exactly. "
        "They won't if you put different forecasts in one bin.",
    )


# %% [markdown] question="derive" variation="Poisson.binomial|promise_z"
# ## What a set promises
#
# A credible set $C_i$ holds more mass than you asked for. Call that mass its *promise*,
# $q_i = \sum_{y \in C_i} p_y(x_i)$. Suppose that the model is right: given the inputs, each label is
# drawn independently from the model's own probabilities. Let $X$ count the sets that cover.
#
# **(a)** Find the mean and variance of $X$ given the inputs. Show that the variance is at most
# $n \bar q (1 - \bar q)$, where $\bar q$ is the mean promise.
#
# **(b)** A colleague says that a model's probabilities are wrong whenever $X$ is significantly above
# $n (1 - \alpha)$. What happens to a *perfect* model under that test as $n$ grows? Use a model that
# always says $(0.8, 0.19, 0.01)$, with $\alpha = 0.1$.

# %% [markdown] tags=["solution"]
# **Solution.** (a) Set $i$ covers with probability $q_i$, independently of the others. So the mean
# is $\sum_i q_i$ and the variance is $\sum_i q_i (1 - q_i)$. That equals
# $n \bar q (1 - \bar q) - \sum_i (q_i - \bar q)^2$, which gives the bound. (So does concavity.)
#
# (b) Its set always has the first two labels, and promises 0.99. The excess over $0.9 n$ grows as
# $0.09 n$, but the noise only as $\sqrt n$. So the perfect model is condemned with a probability that
# tends to one. The colleague learns that the sets over-cover, which is true, but not that the
# probabilities are wrong.
#
# **Rubric.**
#
# - (2) The mean and the variance, from independent indicators with unequal chances.
# - (1) The bound, by either route.
# - (1) Finds the promise of 0.99.
# - (2) Compares the growth of the excess with that of the noise, and concludes.

# %% [markdown] question="code" variation="Poisson.binomial|promise_z"
# ## A test of the promise
#
# Turn Question 6 into a test. Return $z = (X - \text{mean}) / \sqrt{\text{variance}}$, with the
# exact mean and variance. It must work for any sets, credible or not, including empty ones. If the
# variance is zero, return 0 when $X$ equals its mean, and $\pm\infty$ when it does not.


# %%
def promise_z(probs, sets, labels):
    """Shapes (n, K), boolean (n, K) and (n,) give one number."""
    # BEGIN SOLUTION
    promised = (probs * sets).sum(axis=1)
    # Not 1 - promised, which rounding can make negative for a full set.
    rest = (probs * ~sets).sum(axis=1)
    hit = sets[np.arange(len(labels)), labels]
    excess = np.where(hit, rest, -promised).sum()
    spread = np.sum(promised * rest)
    if spread <= 0:
        return np.copysign(np.inf, excess) if excess else 0.0
    return excess / np.sqrt(spread)
    # END SOLUTION


# %% tags=["public-tests"]
@check(points=1)
def two_kinds_of_promise(promise_z):
    p = np.array([[0.8, 0.2], [0.8, 0.2], [0.4, 0.6], [0.4, 0.6]])
    sets = np.tile([True, False], (4, 1))
    expect(
        promise_z(p, sets, np.array([0, 1, 1, 1])),
        -1.4 / 0.8**0.5,
        "One set covers, and 2.4 were promised, which gives a negative z. "
        "Add the four variances, and divide by the standard deviation.",
    )


# %% tags=["hidden-tests"]
@check(points=5)
def unequal_promises(promise_z):
    p = np.array([[5, 3, 2], [1, 6, 3], [2, 2, 6], [7, 2, 1]]) / 10
    sets = np.array([[1, 0, 0], [0, 1, 1], [0, 0, 0], [0, 1, 1]], bool)
    expect(
        promise_z(p, sets, np.array([0, 2, 2, 1])),
        1.3 / 0.55**0.5,
        "Each set has its own promise, and so its own variance. "
        "Add those up, in place of using the mean promise.",
    )


@check(points=2)
def promises_with_no_variance(promise_z):
    p, sets = np.eye(2), np.eye(2, dtype=bool)
    got = [promise_z(p, sets, np.array([0, y])) for y in (1, 0)]
    expect(got, [0, -np.inf], "One miss refutes a model that was certain.")


# %% [markdown] question="read"
# ## Four models
#
# The table compares four models on the test rows, at $\alpha = 0.1$. "Perfect" has SGD's
# probabilities, and labels drawn from them. "Flat" has the tempered network's top label, but always
# gives it the same probability, its accuracy on the tuning rows, and shares the rest out evenly. The
# Brier parts are for the forecast "my top label is right", rounded to two places. In the figure, the
# lowest bins hold only a few images.
#
# **(a)** Flat has a far lower ECE than SGD, and the same accuracy. Would you use it? Which columns
# show what the ECE misses?
#
# **(b)** Perfect covers well over 90%, and SGD under 90%. Use $z$ to say whose probabilities are
# wrong, and explain why the coverage alone could have misled you.
#
# **(c)** Which Brier part did the temperature improve, and which did it leave? Question 4(c) does not
# apply exactly. Give one reason.

# %%
top = probs.argmax(axis=1)
tune_accuracy = metrics.accuracy(tune_probs, tune_labels)
flat = np.where(np.eye(10)[top], tune_accuracy, (1 - tune_accuracy) / 9)
dice = np.random.default_rng(COHORT).random((len(probs), 1))
models = {
    "SGD": (probs, labels),
    "Tempered": (tempered(probs, temperature), labels),
    "Flat": (flat, labels),
    "Perfect": (probs, (probs.cumsum(axis=1) < dice).sum(axis=1)),
}
columns = {}
for name, (p, y) in models.items():
    sets = credible(p, 0.1)
    parts = brier_parts(p.max(axis=1).round(2), 1.0 * (top == y))
    columns[name] = {
        "accuracy": metrics.accuracy(p, y),
        "ECE": calibration_error(p, y, 15),
        "reliability": parts[0],
        "resolution": parts[1],
        "coverage": metrics.coverage(sets, y),
        "size": metrics.set_size(sets),
        "z": promise_z(p, sets, y),
    }
table = pd.DataFrame(columns).T
print("CIFAR-10, overnight scale", table.round(3).to_string(), sep="\n")

figure, ax = plt.subplots(figsize=(4.5, 4), layout="constrained")
colours = list(plots.COLOURS.values())
for colour, (name, (p, y)) in zip(colours, models.items(), strict=False):
    curve = metrics.reliability_curve(p, y, bins=10)
    ax.plot(*curve[:2], "o-", color=colour, label=name)
ax.axline((0, 0), slope=1, color="black", linewidth=0.7)
ax.set(xlabel="Confidence", ylabel="Accuracy", xlim=(0, 1), ylim=(0, 1))
ax.set_title("CIFAR-10, overnight scale", fontsize=11)
ax.legend(frameon=False)
plt.show()

# %% [markdown] tags=["solution"]
# **Solution.** (a) No. Flat is the calibrated and useless forecaster of Question 4(b). Its resolution is
# zero, so it can't tell easy images from hard ones, and its sets are more than twice the size of the
# tempered network's. The ECE, like the reliability, measures calibration alone.
#
# (b) Perfect's $z$ is within a few units of zero, so its sets cover what they promise. They promise
# more than 90% because a set holds whole labels. SGD has the very same sets and promises, so its $z$ is
# hugely negative. Against the target of 90%, SGD looks only a few points short, and the perfect
# model looks further off than SGD does.
#
# (c) The reliability fell by most of its value, and the resolution hardly moved. It can move a
# little, because rounding regroups the images. Also, with more than two classes, the tempered top
# probability depends on all the logits, and so is not a function of the old top probability.
#
# **Rubric.**
#
# - (2) Rejects Flat, citing its resolution and the size of its sets.
# - (2) Reads both values of z correctly.
# - (1) Explains the perfect model's excess coverage by the promises.
# - (1) Reliability mended, resolution left.
# - (1) Either reason why the resolution can move.

# %% tags=["solution"]
sgd, warm, dull, perfect = (table.loc[name] for name in models)
assert dull.ECE < sgd.ECE / 2
assert dull.resolution < 1e-12
assert dull["size"] > 2 * warm["size"]
assert sgd.z < -20 < -4 < perfect.z < 4
assert 0 < 0.9 - sgd.coverage < perfect.coverage - 0.9
assert warm.reliability < sgd.reliability / 4
assert abs(warm.resolution - sgd.resolution) < sgd.resolution / 5
