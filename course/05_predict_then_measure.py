# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Assignment 5: Predict, then measure, what conformalising does under shift
#
# You are given three models, and clean data alone. **Can you say which will gain from conformalising
# when the images are corrupted, and which will lose?** You will commit to a prediction, test it, find
# out where the coverage went, and then buy some of it back with a proof.
#
# *You need* Chapters 2, 3, 11 and 12. *It takes* about three hours, with no download and no training.

# %% tags=["data"]
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from helpers import conformal, metrics, plots, results
from scipy.special import softmax

COHORT = 0  # your class's seed: leave it as it is
ALPHA = 0.1


def cohort_data(severities=(0,)):
    """Three models' probabilities, the labels, and each row's clean image.

    Each model is one of the book's, with its confidence secretly changed.
    """
    low, high = [0.25, 0.5, 3.6], [0.35, 0.6, 4.2]
    heats = np.random.default_rng([COHORT, 5]).uniform(low, high)
    run, models = results.shipped("cifar10"), {}
    for method, T in zip(["sghmc", "ens", "sgd"], heats, strict=True):
        saved = [
            (p.probs, p.labels, p.index)
            for p in run.predictions(method)
            if p.severity in severities
        ]
        p, labels, index = map(np.concatenate, zip(*saved, strict=True))
        models[method] = softmax(np.log(p) / T, axis=1)
    return models, labels, index


def cohort_split():
    """The clean rows that calibrate, and those that test."""
    rows = np.random.default_rng(COHORT).permutation(10_000)
    return rows[:2000], rows[2000:]


# %% [markdown]
# The models come from the book's overnight-scale run on CIFAR-10. Each has been given a temperature,
# so what Chapter 12 found for its method may not hold for it. Throughout, $\alpha = 0.1$.

# %%
models, labels, _ = cohort_data()
cal, test = cohort_split()

# %% [markdown] question="code"
# ## Keep the test honest
#
# Each shifted image is a corrupted copy of a clean one. `index[i]` is the clean row that shifted row
# `i` came from, or $-1$ if it has none. Copies of calibration images must not be used for testing.
# Return a mask of the shifted rows that may be. A clean image may have several copies.


# %%
def usable_rows(index, cal):
    """Clean rows' numbers (m,) and (n,) give a boolean array (m,)."""
    # BEGIN SOLUTION
    is_a_copy = np.isin(index, cal)
    return np.logical_not(is_a_copy)
    # END SOLUTION


# %% tags=["public-tests"]
@check(points=1)
def one_copy_of_each(usable_rows):
    got = usable_rows(np.array([3, 2, 1, 0]), np.array([2, 0]))
    hint = (
        "True means that the row may be used. Row 0 is a copy of image 3."
    )
    expect(got, [1, 0, 1, 0], hint)


# %% tags=["hidden-tests"]
@check(points=3)
def copies_in_any_order(usable_rows):
    expect(
        usable_rows(np.array([7, 2, -1, 7, 0, 3]), np.array([7, 1, 3])),
        [0, 1, 1, 0, 1, 0],
        "Go by the image that a row came from, and not by its position. "
        "A row marked -1 is a copy of nothing, so keep it.",
    )


# %% [markdown] question="number"
# ## Over-covering or under-covering?
#
# Chapter 11 fixes the credible sets' level, and measures their coverage. Turn that round. For each
# model, find the smallest *level* (the number that stands for $1 - \alpha$) at which its credible sets
# cover 90% of the calibration rows, to within 0.002. You may use the package.

# %%
# A dictionary, like {"sghmc": 0.123, "ens": ..., "sgd": ...}.
# BEGIN SOLUTION: level_needed
level_needed = {}
for method, p in models.items():
    own = p[cal, labels[cal], None]
    passed_over = np.sum(p[cal] * (p[cal] > own), axis=1)
    level_needed[method] = np.sort(passed_over)[1800 - 1]
print(level_needed)
# END SOLUTION


# %% tags=["public-tests"]
from helpers.conformal import credible_sets


def covered_at(level, p, y):
    alpha = np.clip(1 - level, 1e-12, 1 - 1e-12)
    return credible_sets(p, alpha)[np.arange(len(y)), y].mean()


@check(points=0)
def the_level_of_one_model(level_needed, models, labels, cal):
    given = dict(level_needed)
    require(set(given) == {"sghmc", "ens", "sgd"}, "Use the models' names.")
    got = covered_at(given["sgd"], models["sgd"][cal], labels[cal])
    hint = (
        "That is what sgd covers at your level. A label is kept once the "
        "level reaches the mass above it, which leaves out its own."
    )
    expect(got, 0.9, hint, within=0.005)


# %% tags=["hidden-tests"]
@check(points=3)
def the_levels_of_this_cohort(level_needed):
    (models, labels, _), (cal, _) = cohort_data(), cohort_split()
    for method, p in models.items():
        under, over = (
            covered_at(level_needed[method] + step, p[cal], labels[cal])
            for step in (-0.002, 0.002)
        )
        hint = f"For {method}, cover 90% of the calibration rows alone."
        require(under < 0.9 <= over, hint)


# %% [markdown] question="read"
# ## Your prediction
#
# **Answer this before you go on.** The marks are for the reasoning, and a wrong prediction loses none.
#
# For each model, will thr sets cover more or less than credible sets on heavily corrupted images?
# Give the steps of your argument. Which prediction are you least sure of, and why? Will any of the
# thr sets keep 90%?

# %% [markdown] tags=["solution"]
# **Solution.** The sharpened SGHMC needs a level well above 0.9, so it under-covers. Calibration
# must enlarge its sets, and that should gain coverage under shift. The flattened SGD needs one well
# below, so calibration shrinks its sets, and should lose. The method's name is no guide. ENS is nearest
# to the target. Even a perfect model over-covers by several points, and thr and cred respond
# differently to flat rows, so that prediction is the least safe. Nothing promises 90% to any of them,
# as the scores are no longer exchangeable.
#
# **Rubric.** Mark the argument, and not whether it came true.
#
# - (2) Goes from the level needed to the change in size, and from there to coverage under shift.
# - (1) Names a least certain case, with a reason.
# - (1) Expects the guarantee to be lost.

# %% [markdown] question="code"
# ## A difference, with its error
#
# Two kinds of set are tested on the same $m$ shifted rows. Let $d_i$ be $+1$ if only the second covers
# row $i$, $-1$ if only the first does, and otherwise 0. Return their mean $\bar d$, and its standard
# error.
#
# Chapter 12 takes the $d_i$ to be independent, but copies of one clean image are not. So let $D_g$ be
# the *sum* of $d_i - \bar d$ over the copies of image $g$. With $G$ images, the standard error is
#
# $$
# \frac1m \sqrt{\frac{G}{G - 1} \sum_g D_g^2}.
# $$
#
# `index` is as in Question 1, so each row marked $-1$ counts as an image of its own.


# %%
def paired_change(first, second, labels, index):
    """Boolean (m, K) twice, and (m,) twice, give (change, its error)."""
    # BEGIN SOLUTION
    truth = np.arange(len(labels)), labels
    d = second[truth].astype(float) - first[truth]
    source = np.where(index < 0, -1 - np.arange(len(d)), index)
    totals = pd.Series(d - d.mean()).groupby(source).sum()
    spread = np.sum(totals**2) * len(totals) / (len(totals) - 1)
    return d.mean(), np.sqrt(spread) / len(d)
    # END SOLUTION


# %% tags=["public-tests"]
@check(points=1)
def both_copies_of_one_image_are_gained(paired_change):
    first, y = np.eye(4, dtype=bool), np.array([0, 1, 0, 0])
    full, index = np.ones((4, 4), bool), np.array([5, 5, 8, 8])
    hint = "A gain is positive. These four rows are only two images."
    expect(paired_change(first, full, y, index), [0.5, 0.5], hint)


# %% tags=["hidden-tests"]
@check(points=2)
def copying_every_row_adds_no_evidence(paired_change):
    counts = [50, 30, 5, 15]
    first = np.repeat([True, False, False, True], counts)[:, None]
    second = np.repeat([True, False, True, False], counts)[:, None]
    index = np.random.default_rng(0).permutation(300) % 100
    expect(
        paired_change(first[index], second[index], 0 * index, 7 * index),
        [-0.1, (0.19 / 99) ** 0.5],
        "Subtract row by row, as numbers. Three exact copies of every "
        "image, in any order, should give the error of one copy.",
    )


@check(points=2)
def unequal_copies_and_rows_with_no_source(paired_change):
    first = np.array([[0], [0], [0], [1], [1]], bool)
    second = np.array([[1], [1], [1], [0], [1]], bool)
    index = np.array([0, 0, 0, -1, -1])
    expect(
        paired_change(first, second, np.zeros(5, int), index),
        [0.4, (1.5 * 5.36) ** 0.5 / 5],
        "Sum within an image. Rows marked -1 are not copies of each other.",
    )


# %% [markdown]
# Now measure. Each shifted row has one of 19 corruptions. An image has two copies, at severities 4
# and 5.

# %%
shifted, shifted_labels, index = cohort_data(severities=(4, 5))
keep = np.asarray(usable_rows(index, cal), bool)
new_labels, fitted, rows = shifted_labels[keep], {}, {}
for method, p in models.items():
    fitted[method] = conformal.calibrate(p[cal], labels[cal], ALPHA, "thr")
    cred = conformal.credible_sets(shifted[method][keep], ALPHA)
    thr = fitted[method].predict(shifted[method][keep])
    change, error = paired_change(cred, thr, new_labels, index[keep])
    rows[method] = {
        "cred": metrics.coverage(cred, new_labels),
        "thr": metrics.coverage(thr, new_labels),
        "change": change,
        "error": error,
        "cred size": metrics.set_size(cred),
        "thr size": metrics.set_size(thr),
    }
measured = pd.DataFrame(rows).T
print(f"Regenerated CIFAR-10-C, overnight scale\n{measured.round(3)}")

# %% [markdown] question="code" variation="Kitagawa|Oaxaca|mix_and_within"
# ## Where did the coverage go?
#
# Sort the images into groups. Group $g$ has a share $\pi_g$ of the clean images and covers $c_g$ of
# them; under shift these become $\pi'_g$ and $c'_g$. The change in coverage is the sum of two parts:
#
# $$
# \begin{aligned}
# \text{mix} &= \sum_g (\pi'_g - \pi_g)\, c_g, \\
# \text{within} &= \sum_g \pi'_g\, (c'_g - c_g).
# \end{aligned}
# $$
#
# The first says that hard images became more common, and the second that images of the same kind
# became harder. Compute both. Groups are named by any integers, and may be missing on either side. For
# one with no clean image, take $c_g$ to be the overall clean coverage.


# %%
def mix_and_within(groups, covered, new_groups, new_covered):
    """Integers and booleans, (n,) and then (m,), give (mix, within)."""
    # BEGIN SOLUTION
    before = covered.mean()
    usual = pd.Series(covered).groupby(groups).mean()
    forecast = usual.reindex(new_groups).fillna(before).mean()
    return forecast - before, new_covered.mean() - forecast
    # END SOLUTION


# %% tags=["public-tests"]
@check(points=1)
def two_groups(mix_and_within):
    clean = np.array([0, 0, 1, 1]), np.array([1, 1, 1, 0], bool)
    shifted = np.array([0, 1, 1, 1]), np.array([1, 0, 0, 0], bool)
    expect(
        mix_and_within(*clean, *shifted),
        [-0.125, -0.375],
        "The mix uses clean coverages with shifted shares. The two parts "
        "add up to the shifted coverage minus the clean one.",
    )


# %% tags=["hidden-tests"]
@check(points=4)
def against_the_two_sums(mix_and_within):
    rng, names = np.random.default_rng(0), [-3, 2, 40]
    g = rng.choice(names, 300, p=[0.6, 0.3, 0.1])
    h = rng.choice(names, 170, p=[0.2, 0.2, 0.6])
    a, b = rng.random(300) > g / 90 + 0.1, rng.random(170) > h / 70 + 0.2
    mix = within = 0
    for k in names:
        mix += (np.mean(h == k) - np.mean(g == k)) * a[g == k].mean()
        within += np.mean(h == k) * (b[h == k].mean() - a[g == k].mean())
    hint = "Weight by shares. The two sides may have different lengths."
    expect(mix_and_within(g, a, h, b), [mix, within], hint)


@check(points=3)
def groups_that_come_and_go(mix_and_within):
    clean = np.array([0, 0, 1, 1]), np.array([1, 1, 1, 0], bool)
    shifted = np.array([1, 2]), np.array([0, 0], bool)
    expect(
        mix_and_within(*clean, *shifted),
        [-0.125, -0.625],
        "A group that is new takes the overall clean coverage. "
        "One that has gone has a shifted share of 0.",
    )


# %% [markdown] question="read"
# ## Reading the results
#
# The cell splits the change in thr's coverage in two ways: by ten bins of the top probability, which
# needs no labels, and by whether the top label is right, which does.
#
# **(a)** Hold your predictions against the table under Question 4, using the errors. What source of
# error do they leave out? What did the best coverage under shift cost?
#
# **(b)** A colleague will monitor a deployed model without labels. They will forecast its coverage as
# the clean coverage plus the *mix* by confidence. How would that have done? What does it assume?
#
# **(c)** By right and wrong, what does each part mean in plain words, and how do they compare?

# %%
rows = {}
for method, p in models.items():
    sides = (p[test], labels[test]), (shifted[method][keep], new_labels)
    edges = np.quantile(p[cal].max(axis=1), np.arange(1, 10) / 10)
    by_confidence, by_outcome = [], []
    for q, y in sides:
        hit = fitted[method].predict(q)[np.arange(len(y)), y]
        by_confidence += [np.searchsorted(edges, q.max(axis=1)), hit]
        by_outcome += [(q.argmax(axis=1) == y).astype(int), hit]
    rows["confidence", method] = tuple(mix_and_within(*by_confidence))
    rows["outcome", method] = tuple(mix_and_within(*by_outcome))
parts = pd.DataFrame(rows, index=["mix", "within"]).T.sort_index()
print("Regenerated CIFAR-10-C, overnight scale", parts.round(3), sep="\n")

# %% [markdown] tags=["solution"]
# **Solution.** (a) The sharpened SGHMC gains and the flattened SGD loses, each by many standard
# errors. ENS changes least. The errors cover the sampling of test images, but not the choice of
# calibration images, nor another training run. The best coverage is that of SGD's credible sets,
# which are more than twice the size of its thr sets.
#
# (b) Badly: the mix by confidence is well under half of the loss. It assumes that an image of a given
# confidence is as likely to be covered under shift as before. But the models are confidently wrong
# more often, and no count of confidences can show that.
#
# (c) The mix is the loss from making more mistakes. The within part is the loss from worse mistakes,
# where the true label has fallen further. Both matter: the fall in accuracy explains only
# about a half to three quarters of the loss.
#
# **Rubric.**
#
# - (2) Checks each prediction against its error, and is honest about any that failed.
# - (1) Names the calibration split or the training seed.
# - (1) Reads coverage together with size.
# - (2) The forecast is far too hopeful, and why.
# - (2) More mistakes against worse mistakes, and that both matter here.

# %% tags=["solution"]
z = measured.change / measured.error
assert z["sgd"] < -5 < 5 < z["sghmc"]
assert measured.change.abs().idxmin() == "ens"
assert measured.cred["sgd"] == measured[["cred", "thr"]].max(axis=None)
assert measured["cred size"]["sgd"] > 2 * measured["thr size"]["sgd"]
assert measured.thr.max() < 0.8
share = parts["mix"] / parts.sum(axis=1)
assert share["confidence"].max() < 0.4
assert share["outcome"].between(0.4, 0.8).all()
assert level_needed["sgd"] < 0.75 < level_needed["ens"] < 0.93
assert level_needed["sghmc"] > 0.93

# %% [markdown] question="derive" variation="robust_threshold|Huber|contamination model"
# ## A guarantee for a little shift
#
# Nothing can be promised under any shift at all. But suppose that the shift is *rare*. With
# probability $1 - \rho$, whatever the $n$ calibration examples are, a new example is clean, and so
# exchangeable with them. Otherwise it may be anything. Take the $k$-th smallest score as the
# threshold.
#
# **(a)** Give the best lower bound on the coverage, and describe a shift that attains it. For which
# $k$ is it at least $1 - \alpha$?
#
# **(b)** How large can $\rho$ be before only full sets will do?
#
# **(c)** Now the calibration data are spoilt too. You know that $r$ of the $n$ scores are arbitrary,
# but not which. The other $n - r$ are exchangeable with a clean new example, and a new example is
# still clean with probability $1 - \rho$. What is the lowest rank that is safe now?

# %% [markdown] tags=["solution"]
# **Solution.** (a) A clean example is covered with probability at least $k / (n + 1)$, and any other
# with probability at least 0. So the bound is $(1 - \rho)\, k / (n + 1)$. It is attained when there are
# no ties and every shifted score exceeds every clean one. So we need
# $k \ge (n + 1)(1 - \alpha) / (1 - \rho)$.
#
# (b) We need $k \le n$, which is $\rho \le 1 - (1 - \alpha)(n + 1) / n$, a little under $\alpha$.
#
# (c) Among the good scores alone, the rank would be
# $j = \lceil (n - r + 1)(1 - \alpha) / (1 - \rho) \rceil$. At most $r$ of the lowest $j + r$ scores are
# spoilt, so at least $j$ are good, and the $(j + r)$-th smallest is no lower than the $j$-th good one.
# So take $k = j + r$. No less will do, since the spoilt scores might all be the lowest.
#
# **Rubric.**
#
# - (2) The bound and the rank, by conditioning on whether the example is clean.
# - (1) A shift that attains it.
# - (1) The limit on the share. Accept "about alpha" with a reason.
# - (3) One each for using the count of good scores, for adding the spoilt ones, and for the argument.

# %% [markdown] question="code" variation="robust_threshold|Huber|contamination model"
# ## The robust threshold
#
# Return the smallest threshold that Question 7(c) shows to be safe, or infinity. With $\rho = 0$ and
# $r = 0$ it is the usual one. As ever, don't let a rounding error make the rank one too high.


# %%
def robust_threshold(scores, alpha, rho, spoilt):
    """Scores (n,), alpha, rho below 1, and r give one number."""
    # BEGIN SOLUTION
    good = len(scores) - spoilt
    needed = (good + 1) * (1 - alpha) / (1 - rho)
    k = int(np.ceil(needed - 1e-9)) + spoilt
    return np.inf if k > len(scores) else np.sort(scores)[k - 1]
    # END SOLUTION


# %% tags=["public-tests"]
@check(points=1)
def a_little_of_both(robust_threshold):
    expect(
        robust_threshold(np.arange(100.0, 0, -1), 0.2, 0.1, 10),
        91,
        "The clean examples alone must supply all of the coverage. "
        "Spoilt scores do not count as evidence, and may be the lowest.",
    )


# %% tags=["hidden-tests"]
from fractions import Fraction


@check(points=4)
def the_least_that_survives_the_worst_case(robust_threshold):
    for n, a, rho, r in (200, 30, 20, 0), (60, 25, 0, 9), (500, 20, 12, 40):
        clean_share, target = 1 - Fraction(rho, 100), 1 - Fraction(a, 100)
        wanted = next(
            k
            for k in range(1, n + 1)
            if clean_share * Fraction(k - r, n - r + 1) >= target
        )
        scores = np.random.default_rng(n).permutation(n) + 1.0
        hint = "Divide by 1 - rho: taking rho from alpha is safe, but wasteful."
        expect(
            robust_threshold(scores, a / 100, rho / 100, r), wanted, hint
        )


@check(points=2)
def at_the_edges(robust_threshold):
    scores = np.arange(9.0) + 1
    hint = "With rho as large as alpha, no finite threshold is safe."
    expect(robust_threshold(scores, 0.3, 0.3, 0), np.inf, hint)
    hint = (
        "Here the rank is exactly 6. Round away the floating-point error."
    )
    expect(robust_threshold(scores, 0.7, 0.5, 0), 6, hint)


# %% [markdown] question="read" variation="robust_threshold|Huber|contamination model"
# ## The price
#
# The figure shows ENS, with a growing share of corrupted images. The robust sets allow for
# $\rho = 0.05$ and no spoilt scores.
#
# **(a)** Up to what share do the robust sets really keep 90%? Why is that so much more than 0.05?
#
# **(b)** What do they cost on clean images? What would this method need, to *guarantee* 90% when
# a quarter of the images may be corrupted?

# %%
p, q = models["ens"], shifted["ens"][keep]
cal_scores = 1 - p[cal, labels[cal]]
figure, ax = plt.subplots(figsize=(6, 3.5), layout="constrained")
ends = {}
for rho, line in (0, "--"), (0.05, "-"):
    cut = robust_threshold(cal_scores, ALPHA, rho, 0)
    ends[rho] = [
        metrics.coverage(1 - p[test] <= cut, labels[test]),
        metrics.coverage(1 - q <= cut, new_labels),
        metrics.set_size(1 - p[test] <= cut),
    ]
    label = f"ρ = {rho}: clean size {ends[rho][2]:.2f}"
    ax.plot(ends[rho][:2], line, color=plots.COLOURS["ens"], label=label)
ax.axhline(1 - ALPHA, color="black", linewidth=0.7)
ax.set(xlabel="Share of corrupted images", ylabel="Coverage of thr sets")
ax.set_title("ENS on regenerated CIFAR-10-C, overnight scale", fontsize=11)
ax.legend(frameon=False)
plt.show()

# %% [markdown] tags=["solution"]
# **Solution.** (a) Up to about 0.4, though anywhere from 0.2 to 0.65 with the
# cohort's calibration images. The proof assumes that
# every corrupted image is missed, but most are still covered.
#
# (b) The sets are about a third larger on clean images. For a share of a quarter, Question 7(b) allows
# only full sets, which are useless. One would need labelled corrupted images to calibrate on, or an
# assumption about how bad the corruption can be.
#
# **Rubric.**
#
# - (2) Reads the crossing from their figure, and explains it by the worst case.
# - (2) Quotes the sizes, and sees that the method gives up once the share nears alpha.

# %% tags=["solution"]
on_clean, on_shifted, size = ends[0.05]
assert 0.2 < (on_clean - 0.9) / (on_clean - on_shifted) < 0.65
assert on_shifted > 0.5
assert 1.2 < size / ends[0][2] < 1.55
