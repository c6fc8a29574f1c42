# ---
# jupyter:
#   jupytext:
#     formats: ipynb,py:percent
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Adaptivity
#
# Once sets are conformal, every model covers 90% of clean images if you ask for 90%. That is its
# *marginal* coverage, the average over all inputs. So what was the posterior for? One hope is that
# it enlarges the sets just where the training data were scarce, and so gives hard inputs the same
# 90% as easy ones. Scemama and Kapusta (2024) leave this open. **At equal marginal coverage, do
# Bayesian posteriors cover different inputs more evenly?**
#
# *You will be able to*
#
# - say when aps sets from a posterior cover every input alike, and in what sense;
# - measure how coverage varies between groups, and what a faultless model would score;
# - explain why coverage by set size can rank models wrongly;
# - test a posterior against a single network with a temperature.
#
# *You need* Chapters 2 and 3, and Chapter 4 for mutual information. *It runs* in about half a
# minute, with no download and no training.

# %% cellView="form" jupyter={"source_hidden": true} tags=["set-up", "remove-cell"]
# @title Set-up: on Colab, this installs the book's package
ADDRESS = ""  # fmt: skip
REVISION = "main"  # fmt: skip
ALSO = {}  # fmt: skip


def set_up():
    """Install the package on Colab, and do nothing anywhere else."""
    import importlib.metadata
    import importlib.util
    import os
    import subprocess
    import sys
    import tempfile
    from pathlib import Path

    def pip(*arguments):
        command = [sys.executable, "-m", "pip", *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"pip failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    colab = "google.colab" in sys.modules or os.getenv("COLAB_RELEASE_TAG")
    ours = f"git+{ADDRESS}@{REVISION}"
    wanted = {"bayes-conformal-book": ours, **ALSO}
    missing = [
        requirement
        for name, requirement in wanted.items()
        if not list(importlib.metadata.distributions(name=name))
    ]
    if colab and missing:
        if ours in missing and not ADDRESS:
            raise RuntimeError(
                "This notebook does not know where the book's code is. "
                "Double-click this cell, set ADDRESS to the git URL of "
                "your copy of the book, and run the cell again. Or upload "
                "the book's wheel and %pip install that file."
            )
        print("Installing", *missing, "...")
        with tempfile.TemporaryDirectory() as folder:
            # Hold all that is here at its version: no restart is needed.
            held = Path(folder, "held.txt")
            held.write_text(pip("list", "--format=freeze"))
            pip("install", "--quiet", "--constraint", held, *missing)
        importlib.invalidate_caches()

    found = getattr(importlib.util.find_spec("helpers"), "origin", None)
    if found and not Path(found).with_name("conformal").is_dir():
        raise ImportError(
            f"{found} hides the book's package, which is also called "
            "helpers. Rename or remove it, and restart the kernel."
        )


set_up()

# %% tags=["hide-input"]
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from helpers import conformal, metrics, plots, results
from scipy.optimize import minimize_scalar
from scipy.special import softmax

pd.set_option("display.float_format", "{:.2f}".format)
plt.rcParams["figure.dpi"] = 140
plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})

# %% [markdown]
# ## A world where we know the answer
#
# Write $c(x)$ for the **conditional coverage** of an input: the chance that its set holds its
# label,
#
# $$
# c(x) = \Pr\big(Y \in C(X) \mid X = x\big).
# $$
#
# Conformal prediction fixes the average of $c(x)$. Sets are **adaptive** to the extent that $c(x)$
# is the same everywhere. On real data we can't measure it, as each image comes once, with one
# label. So we start with a world of our own.
#
# It has 2,000 different inputs, all equally common in use, and $K = 5$ labels. Each input has true
# label probabilities $\theta$, drawn from a *Dirichlet* prior: a distribution over probability
# vectors, whose small concentration, $a = 0.3$, favours those with one or two large entries. The
# training data are uneven: some inputs were seen once, and others 100 times. If an input was seen
# $N$ times, $N_k$ of them with label $k$, its exact posterior is again a Dirichlet, and the model
# average is
#
# $$
# p_k = \frac{N_k + a}{N + K a}.
# $$
#
# We compare it with a point estimate, $a = 0.01$, which is almost the frequency $N_k / N$. After
# one example, its top probability is 0.96. We also try it with a fitted temperature (Chapter 1).

# %%
rng, alpha = np.random.default_rng(0), 0.1
K, a, SEEN = 5, 0.3, [1, 3, 10, 30, 100]
seen = np.repeat(SEEN, 400)
theta = rng.dirichlet([a] * K, size=len(seen))
counts = rng.multinomial(seen, theta)


def draw_labels(p, rng):
    return (p.cumsum(axis=1)[:, :-1] < rng.random((len(p), 1))).sum(axis=1)


def draw_examples(n):
    x = rng.integers(len(seen), size=n)
    return x, draw_labels(theta[x], rng)


def tempered(p, T):
    return softmax(np.log(p) / T, axis=1)


def best_temperature(p, y):
    fit = minimize_scalar(
        lambda T: metrics.nll(tempered(p, T), y), bounds=(0.3, 5)
    )
    return fit.x


def from_counts(a):
    # The jitter breaks ties, which would otherwise go to the first class.
    c = counts + a + 1e-9 * rng.random(counts.shape)
    return c / c.sum(axis=1, keepdims=True)


point = from_counts(0.01)
x, y = draw_examples(5000)
toy = {
    "Point estimate": point,
    "Tempered": tempered(point, best_temperature(point[x], y)),
    "Posterior": from_counts(a),
    "Truth": theta,
}

# %% [markdown]
# Now we calibrate aps for each. It keeps label $y$ when $m + U p_y \le \tau$, where $m$ is the
# total probability of the labels ranked above $y$, and $U$ is uniform between 0 and 1. That happens
# with probability $(\tau - m) / p_y$, cut off at 0 and 1. Weight those chances by the true
# $\theta$, and we have $c(x)$ exactly.


# %%
def conditional_coverage(p, tau):
    order = np.argsort(-p, axis=1, kind="stable")
    q, truth = (np.take_along_axis(v, order, axis=1) for v in (p, theta))
    kept = np.clip((tau - (q.cumsum(axis=1) - q)) / q, 0, 1)
    return (kept * truth).sum(axis=1)


toy_x, toy_y = draw_examples(20_000)
x_test, y_test = draw_examples(100_000)
exact, toy_sets = pd.DataFrame(index=seen), {}
for name, p in toy.items():
    fitted = conformal.calibrate(p[toy_x], toy_y, alpha, "aps")
    exact[name] = conditional_coverage(p, fitted.threshold)
    toy_sets[name] = fitted.predict(p[x_test], seed=0)

# %% tags=["hide-input"] mystnb={"image": {"alt": "Exact conditional coverage of each input against the number of times it was seen, for four models. The point estimate's average rises from about 0.8 to nearly 1. The tempered model's also rises. The posterior's average is flat at 0.9, with a wide scatter for rare inputs. For the truth every input is at 0.9."}}
by_seen = exact.groupby(level=0).mean()
jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(seen))
place = np.searchsorted(SEEN, seen) + jitter
shades = [plots.COLOURS[name] for name in ("sgd", "sgd", "mfv")] + ["0.5"]
figure, axes = plt.subplots(
    1, 4, figsize=(7.5, 3.2), sharey=True, layout="constrained"
)
for ax, name, colour in zip(axes, toy, shades, strict=True):
    ax.scatter(place, exact[name], s=3, color=colour, alpha=0.3, lw=0)
    ax.axhline(1 - alpha, color="black", linewidth=0.7)
    ax.plot(by_seen[name].to_numpy(), "o-", color="black", markersize=4)
    ax.set_xticks(range(5), SEEN)
    ax.set(title=name, xlabel="Times seen, N", ylim=(0, 1.03))
axes[0].set_ylabel("Conditional coverage c(x)")
title = "Made-up data, aps, α = 0.1. A dot for each input; means in black."
figure.suptitle(title, fontsize=11)
plt.show()

# %% [markdown]
# All four cover 90% overall. The point estimate gets there by covering the familiar inputs almost
# always, and the rare ones about 80% of the time. A temperature can't level that: it is one number
# for all inputs, and the rare inputs' probabilities need more flattening than the familiar ones'.
# The posterior's means are level. That is no accident.
#
# **Proposition.** Suppose that the truth was drawn from the prior, that the likelihood is right,
# and that $p$ is the exact model average given training data $\mathcal D$. Then for every input
# $x$, and any fixed $\tau$ between 0 and 1, the aps set has
#
# $$
# \Pr\big(Y \in C(x) \mid X = x, \mathcal D\big) = \tau.
# $$
#
# **Proof.** Given $\mathcal D$, the truth is distributed as the posterior. Averaging over it, the
# label of $x$ has exactly the probabilities $p(x)$. Chapter 3 showed that when the label is drawn
# from $p(x)$, its aps score is uniform between 0 and 1. So it is at most $\tau$ with probability
# $\tau$. $\blacksquare$
#
# Note that this probability averages over the truths that the data leave possible. Under the one
# $\theta$ that we drew, some rare inputs had misleading examples, and are covered less than half of
# the time: see the third panel's scatter. What the proposition says is that *you can't tell which*.
# No group that you pick from the inputs and the training data is expected to do worse than another.
# And it needs aps, the right prior, and exact inference. For a neural network we have only the
# first, so we shall have to measure.
#
# ## Three measures, and what they miss
#
# Without $\theta$, all we can do is to sort the test examples into groups, and count the hits in
# each. If group $g$ has $n_g$ of the $n$ examples and coverage $c_g$, and the overall coverage is
# $\bar c$, we report the **gap**
#
# $$
# \sum_g \frac{n_g}{n} \, \lvert c_g - \bar c \rvert,
# $$
#
# in points, or hundredths. We measure from $\bar c$, and not from $1 - \alpha$, because one
# calibration set's threshold is a little too high or low for all groups. We use three groupings:
#
# - **By true class.** With classes of equal size this is the *class coverage gap* of Ding et al.
#   (2023), apart from its centre.
# - **By the size of the set**, which gives *size-stratified coverage* (Angelopoulos et al., 2021).
#   It asks whether small sets cover as often as large ones.
# - **By mutual information** (MI), in fifths from lowest to highest. MI is the entropy of the model
#   average less the mean entropy of the posterior's samples, so it is large where they disagree
#   (Chapter 4). In our world it mostly reflects how seldom an input was seen.
#
# Let us try them where we know the answer, on so many test examples that chance hardly matters. We
# add a fifth competitor, the *lottery*, which ignores the input and keeps each label with
# probability 0.9.


# %%
def gap(covered, group):
    n_g, hits = np.bincount(group), np.bincount(group, covered)
    return 100 * np.abs(hits - n_g * covered.mean()).sum() / len(group)


def gaps(sets, y, fifths):
    covered = sets[np.arange(len(y)), y]
    groups = {"class": y, "size": sets.sum(axis=1)} | fifths
    found = {name: gap(covered, group) for name, group in groups.items()}
    return found | {"mean size": metrics.set_size(sets)}


def in_fifths(values):
    return pd.qcut(values, 5, labels=False)


information = metrics.dirichlet_uncertainty(counts + a).mutual_information
toy_fifths = {"information": in_fifths(information.round(9))[x_test]}
toy_sets["Lottery"] = rng.random((len(y_test), K)) < 1 - alpha
exact["Lottery"] = 1 - alpha

known = pd.DataFrame(
    {name: gaps(s, y_test, toy_fifths) for name, s in toy_sets.items()}
).T
known.insert(0, "true gap", 100 * (exact - exact.mean()).abs().mean())
known

# %% [markdown]
# The first column is the gap with every input as its own group, which is what we would like to
# know. Compare the others with it.
#
# 1. **A grouping shows only differences between its groups.** By class, the point estimate looks
#    nearly perfect, because in this world all classes are alike. By MI its gap is large.
# 2. **A small gap proves little.** Within a group, errors of opposite sign cancel. The posterior
#    looks nearly perfect by MI, and is not. For groups that depend on $x$ alone, the triangle
#    inequality makes the gap, sampling noise apart, a *lower bound* on the true one.
# 3. **A gap by size need not be a fault.** The truth has one, and so has the lottery, although
#    $c(x)$ is constant for both. The size depends on the random number too: an empty set always
#    misses, and a full one always covers. So this gap is not even a lower bound. Nor is the gap by
#    class, which looks at the label: a class that is always improbable will be missed more often.
# 4. **Large sets can be perfectly adaptive, and useless.** The lottery covers every input alike,
#    and ignores them all. We must read the gap beside the size, and beside the accuracy.
#
# So even the true probabilities show a gap, which we call the *noise floor*, or floor for short.
# Part is chance. A group of $n_g$ examples has a standard error of
# $\sqrt{\alpha (1 - \alpha) / n_g}$, and its mean absolute error is $\sqrt{2 / \pi}$ times that:
# 0.6 points, for 1,600 examples. The rest is built in, as in point 3. One trick gives both parts on
# any data: *draw new labels from the model's own probabilities*. On those labels the model is the
# truth.
#
# ## Five posteriors on CIFAR-10
#
# We take Chapter 12's saved predictions, from one training run of each method at *overnight scale*:
# a narrower network and less training than the paper's. They are one network (SGD), a Gaussian over
# its last layer (LAPLACE), a Markov chain (SGHMC), mean-field inference (MFV) and an ensemble
# (ENS).
#
# SGD is badly overconfident, and anything that flattens its probabilities will help. So as a
# control we add **SGD+T**, the same network with a temperature, which a posterior should have to
# beat. Chapter 12 chose it to match a set size. Here we fit it by log loss, on 1,000 images that we
# then put aside.
#
# SGD has no mutual information, and groups must be the same for every model if we are to compare
# them. So we group the images three times: by the MI of ENS, of MFV and of SGHMC.

# %%
saved = {
    (p.method.upper(), p.severity): p
    for p in results.shipped("cifar10").predictions()
    if p.variant == "default"
}
labels, copied = saved["SGD", 0].labels, saved["SGD", 5].index
tuning = np.setdiff1d(np.arange(len(labels)), copied)[:1000]
rest = np.setdiff1d(np.arange(len(labels)), tuning)
T = best_temperature(saved["SGD", 0].probs[tuning], labels[tuning])

MODELS = ["SGD", "SGD+T", "LAPLACE", "SGHMC", "MFV", "ENS"]


def predictions(name, severity=0):
    if name == "SGD+T":
        return tempered(saved["SGD", severity].probs, T)
    return saved[name, severity].probs


probs, y = {name: predictions(name)[rest] for name in MODELS}, labels[rest]
fifths = {
    f"{name}'s MI": in_fifths(saved[name, 0].mutual_information[rest])
    for name in ("ENS", "MFV", "SGHMC")
}
accuracy = pd.Series(
    {m: 100 * metrics.accuracy(probs[m], y) for m in MODELS}
)
print(f"T = {T:.1f}")

# %% [markdown]
# First a picture. We calibrate on 1,000 images, test on the other 8,000, and average over 30 such
# splits. Every model gets the same splits.


# %%
def split_sets(p, y, score, seed, **options):
    cal, test = conformal.calibration_split(len(y), 1000, seed)
    fitted = conformal.calibrate(
        p[cal], y[cal], alpha, score, seed, **options
    )
    return fitted.predict(p[test], seed), test


SPLITS = range(30)
runs = {
    (score, name): [split_sets(probs[name], y, score, s) for s in SPLITS]
    for score in ("thr", "aps")
    for name in MODELS
}

# %% tags=["hide-input"] mystnb={"image": {"alt": "Coverage in fifths of the images by mutual information, for six models. With thr, in the top row, all fall from nearly 1 to between about 0.7 and 0.8. With aps, in the bottom row, SGD and LAPLACE still fall steeply, while SGD with a temperature, SGHMC, MFV and ENS stay nearer to 0.9."}}
CAPTION = "CIFAR-10, overnight scale, one training run each, α = 0.1"
colours = {m: plots.COLOURS[m.removesuffix("+T").lower()] for m in MODELS}
looks = {
    name: {"color": colours[name], "marker": marker, "label": name}
    for name, marker in zip(MODELS, "oov^Ds", strict=True)
}
looks["SGD+T"] |= {"linestyle": "--", "markerfacecolor": "white"}
figure, axes = plt.subplots(
    2, 3, figsize=(7.5, 5.2), sharex=True, sharey=True, layout="constrained"
)
for (score, name), splits in runs.items():
    sets, test = map(np.concatenate, zip(*splits, strict=True))
    covered = sets[np.arange(len(test)), y[test]]
    row = axes[int(score == "aps")]
    for ax, fifth in zip(row, fifths.values(), strict=True):
        curve = np.bincount(fifth[test], covered) / np.bincount(fifth[test])
        ax.plot(range(1, 6), curve, markersize=4, **looks[name])
    row[0].set_ylabel(f"Coverage of {score}")
for ax in axes.flat:
    ax.axhline(1 - alpha, color="black", linewidth=0.7)
for ax, by in zip(axes[1], fifths, strict=True):
    ax.set(xlabel=f"Fifth by {by}", xticks=range(1, 6))
lines = axes[0, 0].lines[:6]
figure.legend(handles=lines, loc="outside lower center", ncols=6)
figure.suptitle(CAPTION, fontsize=11)
plt.show()

# %% [markdown]
# In the top row the posterior makes little difference. thr covers nearly all the images of lowest
# MI (fifth 1), and far fewer of the highest, for all six models: it makes sets as small as it can
# on average, and not evenly (Chapter 3). In the bottom row, with aps, the models differ. **Better
# probabilities even out coverage only with a score that aims at even coverage.**
#
# Now the gaps, for aps, with their floors. For an interval we use the *bootstrap*: resample each
# split's test images with replacement, and take two standard deviations of the result. That allows
# for the choice of test images, and errs on the wide side by counting the variation between splits
# too. It does not allow for training again.


# %%
def measure(sets, test, y):
    return gaps(sets, y[test], {k: v[test] for k, v in fifths.items()})


def resampled(sets, test, seed):
    # The seed gives every model the same images, so differences are paired.
    rows = np.random.default_rng(seed).integers(len(test), size=len(test))
    return measure(sets[rows], test[rows], y)


def if_right(p, seed):
    own = draw_labels(p, np.random.default_rng(seed))
    return measure(*split_sets(p, own, "aps", seed), own)


def table(one_split):
    rows = {(m, s): one_split(m, s) for m in MODELS for s in SPLITS}
    return pd.DataFrame(rows).T


def means(rows):
    return rows.groupby(level=0, sort=False).mean()


def margins(rows):
    return 2 * rows.groupby(level=0, sort=False).std()


found = means(table(lambda m, s: measure(*runs["aps", m][s], y)))
floor = means(table(lambda m, s: if_right(probs[m], s)))
boot = table(lambda m, s: resampled(*runs["aps", m][s], s))
found.assign(accuracy=accuracy)

# %% tags=["hide-input"] mystnb={"image": {"alt": "Five panels of gaps in coverage, by class, by size and by three posteriors' mutual information, for six models, with intervals and grey bars for the floors. SGD and LAPLACE have the largest gaps by class and by mutual information. By size, the floors are large, and SGD has the smallest gap."}}
MI = list(fifths)
figure, axes = plt.subplots(
    1, 5, figsize=(7.8, 3), sharex=True, sharey=True, layout="constrained"
)
for ax, by in zip(axes, ["class", "size", *MI], strict=True):
    ax.barh(MODELS, floor[by], color="0.85")
    for row, name in enumerate(MODELS):
        margin = margins(boot).loc[name, by]
        ax.errorbar(found.loc[name, by], row, xerr=margin, **looks[name])
    ax.set_title(f"By {by}", fontsize=10)
    ax.set_xlabel("Gap (points)")
axes[0].set_xlim(left=0)
axes[0].invert_yaxis()
figure.suptitle(f"{CAPTION}, aps. Grey: the floor.", fontsize=10)
plt.show()

# %% [markdown]
# Read each point against its grey bar, and leave the second panel for later. By MI, SGHMC, MFV and
# ENS have less than half of SGD's gap. That would be a clear yes, if a temperature did not about
# halve it too. LAPLACE, as we ran it, gains much less than the temperature does.
#
# A model can look adaptive on its own groups only. MFV is at the floor by its own MI, but above it
# by that of ENS. No model is at the floor for all three.
#
# The models share their test images, so we take each difference on the same resampled images. Such
# a *paired* interval leaves out the noise that two models have in common. Here is each model's gap
# minus that of SGD+T, so a negative number favours the model.

# %%
lead = (found - found.loc["SGD+T"]).drop("SGD+T")
lead_margin = margins(boot.sub(boot.loc["SGD+T"], level=1)).drop("SGD+T")
lead.map("{:+.1f} ± ".format) + lead_margin.map("{:.1f}".format)

# %% [markdown]
# By class, no posterior beats the temperature. By MI, MFV does in all three groupings, by one or
# two points. ENS and SGHMC do only on ENS's groups, and LAPLACE does worse. The last column
# matters too: MFV and ENS are not measurably less even than SGD+T by class or MI, and their sets
# are smaller. (These are many comparisons, with no allowance for their number. Trust the pattern
# more than any one entry.)
#
# ## Why coverage by set size misleads
#
# By size, SGD, the least adaptive model, had the *smallest* gap, far below its floor. To see why,
# here is the coverage at each size.

# %% tags=["hide-input"] mystnb={"image": {"alt": "Coverage against set size for SGD and MFV. For both, empty sets cover nothing, and the other common sizes cover about 0.9. MFV has more empty sets than SGD."}}
figure, axes = plt.subplots(
    1, 2, figsize=(7.5, 3.1), sharey=True, layout="constrained"
)
for ax, name in zip(axes, ("SGD", "MFV"), strict=True):
    sets, test = runs["aps", name][0]
    sizes, c, n_g = metrics.size_stratified_coverage(sets, y[test])
    ax.bar(sizes, n_g / len(test), color="0.85", label="Share of images")
    ax.plot(sizes, c, **looks[name] | {"label": "Coverage"})
    ax.axhline(1 - alpha, color="black", linewidth=0.7)
    ax.set(title=name, xlabel="Set size (labels)", xticks=sizes)
    ax.legend(frameon=False, loc="center right")
axes[0].set_ylabel("Coverage, or share")
figure.suptitle(f"{CAPTION}, aps, one split", fontsize=11)
plt.show()

# %% [markdown]
# To cover an image only 90% of the time when its top label is almost always right, aps must
# sometimes return an empty set. Those sets are few, but their coverage is 0. They make up about
# half of MFV's gap, and the other half is the excess that the other sizes need to balance them.
# SGD misses mostly on images of high MI, so it has fewer empty sets, and a smaller gap.
#
# The usual remedy is to pool sizes. We put sizes 0 and 1 in one group, and 5 or more in another.


# %%
def pooled_gap(p, y, seed):
    sets, test = split_sets(p, y, "aps", seed)
    covered = sets[np.arange(len(test)), y[test]]
    return gap(covered, sets.sum(axis=1).clip(1, 5))


def with_floor(name, seed):
    p = probs[name]
    own = draw_labels(p, np.random.default_rng(seed))
    return {
        "gap": pooled_gap(p, y, seed),
        "floor": pooled_gap(p, own, seed),
    }


pooled = means(table(with_floor))
pooled.T

# %% [markdown]
# Now SGD's gap is at its floor, although we know that it is far from adaptive, and SGHMC's is the
# largest. Size-stratified coverage says whether small sets cover as often as large ones. That is
# worth knowing, but it is not conditional coverage, and it can't rank these models.
#
# ## Is it only accuracy?
#
# ENS and MFV are more accurate than SGD, and that is a rival explanation. With fewer errors to
# place, perhaps any model would place them more evenly. We can test that in two ways.
#
# The first is to compare like with like. SGD, SGD+T and LAPLACE are one network, and SGHMC is
# within a point of it in accuracy. The second is to experiment. We spoil ENS until it is no more
# accurate than SGD, by giving a random share of the images equal probabilities for all labels, in a
# random order. And we spoil it in another way, which leaves its accuracy alone: we sharpen its
# probabilities by the inverse of SGD's temperature.

# %%
rng = np.random.default_rng(1)
share = (accuracy["ENS"] - accuracy["SGD"]) / (accuracy["ENS"] - 10)
uniform = rng.dirichlet([1e4] * 10, size=len(y))
is_spoilt = rng.random((len(y), 1)) < share
spoilt = {
    "ENS, less accurate": np.where(is_spoilt, uniform, probs["ENS"]),
    "ENS, overconfident": tempered(probs["ENS"], 1 / T),
}


def average(p, score="aps", splits=10, **options):
    rows = [
        measure(*split_sets(p, y, score, seed, **options), y)
        for seed in range(splits)
    ]
    return pd.DataFrame(rows).mean()


both = pd.concat(
    [found, pd.DataFrame({m: average(p) for m, p in spoilt.items()}).T]
)
every = probs | spoilt
control = pd.DataFrame(
    {
        "accuracy": {m: 100 * metrics.accuracy(every[m], y) for m in every},
        "gap by class": both["class"],
        "gap by MI, mean of three": both[list(fifths)].mean(axis=1),
        "mean size": both["mean size"],
    }
)
control

# %% [markdown]
# Among the four equally accurate models, the gap by MI varies by a factor of more than three.
# Lowering ENS's accuracy leaves its gap where it was, and enlarges its sets. Making it
# overconfident more than doubles the gap. (The first experiment is the weaker: we spoilt every
# group alike, and with calibrated probabilities, so it could hardly have opened a gap.) So the
# evidence is that even coverage comes from calibrated probabilities, as the proposition suggests,
# and not from accuracy. Accuracy makes sets *small*, and may well be the whole reason why those of
# ENS and MFV are smaller than those of SGD+T.
#
# ## The hardest group: shifted images
#
# A posterior should help most on inputs unlike its training data, and clean test images have few
# of those. So let us make shift one of the groups. Take 2,000 images, each of which we have clean
# and at five severities of corruption. Calibrate on half of them, each at a random severity, and
# test on the other half at all six. The guarantee holds for this mixture, so marginal coverage is
# equal again. An adaptive model would cover each severity alike.

# %%
y_copied, rows = labels[copied], {}
for name in MODELS:
    p = [predictions(name)[copied]]
    p = np.stack(p + [predictions(name, s) for s in range(1, 6)])
    for seed in SPLITS:
        cal, test = conformal.calibration_split(len(copied), 1000, seed)
        rng = np.random.default_rng(seed)
        mixture = p[rng.integers(6, size=len(cal)), cal]
        fitted = conformal.calibrate(
            mixture, y_copied[cal], alpha, "aps", rng
        )
        sets = [fitted.predict(each[test], rng) for each in p]
        c = [100 * metrics.coverage(s, y_copied[test]) for s in sets]
        rows[name, seed] = {
            "overall": np.mean(c),
            "clean": c[0],
            "severity 5": c[5],
            "fall": c[0] - c[5],
            "mean size": metrics.set_size(np.concatenate(sets)),
            "accuracy at 5": 100 * metrics.accuracy(p[5], y_copied),
        }
rows = pd.DataFrame(rows).T
shifted = means(rows)
extra = rows["fall"].sub(rows.loc["SGD+T", "fall"], level=1)
shifted["fall − SGD+T's"], shifted["±"] = means(extra), margins(extra)
shifted

# %% [markdown]
# None of the six does. Coverage falls by 6 to 10 points from clean to severity 5, and it falls
# *least* for the single network with a temperature. (The margin is two standard deviations over
# the splits.) LAPLACE falls most, and ENS has the smallest sets. For no model do the sets grow
# enough with severity to make up for the fall in accuracy.
#
# That is a finding about one small network, trained once by each method on a CPU, and about the
# plain model average. Sets can also be built from the samples' spread itself (Javanmardi et al.,
# 2025), or from a Bayesian model of the score (Cabezas et al., 2025). We have not tried those.
#
# ## What to remember
#
# - With the right prior and exact inference, aps covers every input alike, on average over the
#   posterior. thr need not, even with the true probabilities.
# - On clean CIFAR-10, ENS, MFV and SGHMC were much more adaptive than SGD. A temperature gave most
#   of that gain. Only MFV beat it in all three groupings by MI, and our LAPLACE did worse.
# - Across severities of shift, no posterior was as even as the tempered network.
# - A gap means little without its floor, its groups and the sets' size. Size-stratified coverage
#   can put the least adaptive model first.
#
# ## Check yourself
#
# **Q1.** Sets cover 95% of the daytime images, which are four fifths of the data, and 70% of the
# night-time ones. What is the gap for this grouping?
#
# <details><summary>A. 0 points</summary>
#
# **No.** The overall coverage is 90%, but the gap adds absolute differences, which don't cancel.
#
# </details>
# <details><summary>B. 8 points</summary>
#
# **Right.** The overall coverage is 90%, so the gap is $0.8 \times 5 + 0.2 \times 20$.
#
# </details>
# <details><summary>C. 12.5 points</summary>
#
# **No.** That is the plain mean of 5 and 20. Each group counts in proportion to its size.
#
# </details>
#
# **Q2.** A model's probabilities are exactly true. Its thr sets cover 90% overall, by keeping
# labels of probability 0.15 or more. What is $c(x)$ at an input with $p = (0.6, 0.14, 0.13, 0.13)$?
#
# <details><summary>A. 0.6</summary>
#
# **Right.** The set holds only the first label, which is the true one with probability 0.6.
#
# </details>
# <details><summary>B. 0.85</summary>
#
# **No.** 0.15 bounds each dropped label's probability, and not their total.
#
# </details>
# <details><summary>C. 0.9</summary>
#
# **No.** True probabilities give every input 90% with aps. thr reaches it only on average.
#
# </details>
#
# **Q3.** On 500 test images, a model's gap by fifths of MI is 2.2 points, at $\alpha = 0.1$. What
# does that show?
#
# <details><summary>A. Its coverage varies with MI, by about two points</summary>
#
# **No.** First work out the floor, which is large for groups of 100.
#
# </details>
# <details><summary>B. Each input is covered within about two points of 90%</summary>
#
# **No.** Within a group, inputs that are covered too often and too seldom cancel.
#
# </details>
# <details><summary>C. Very little: a faultless model would score about that</summary>
#
# **Right.** Each group's standard error is 3 points, so chance alone gives a gap of over 2.
#
# </details>
#
# ## Exercises
#
# **1.** The proposition assumed the right prior. Give the made-up world's posterior a wrong one,
# $a = 0.03$ or $a = 3$. Which inputs lose coverage in each case?
#
# <details><summary>Hint</summary>
#
# The prior matters most where there are fewest data. Calibration then moves everyone else the other
# way.
#
# </details>
# <details><summary>Solution</summary>
#
# ```python
# for wrong in 0.03, 3:
#     p = from_counts(wrong)
#     tau = conformal.calibrate(p[toy_x], toy_y, alpha).threshold
#     c = pd.Series(conditional_coverage(p, tau)).groupby(seen).mean()
#     print(wrong, c.round(2).to_dict())
# ```
#
# With a small $a$, the first few labels decide the probabilities, and rare inputs are covered
# least. A large $a$ makes the probabilities too flat, so calibration lowers $\tau$ for all inputs.
# The most familiar ones, whose probabilities were nearly right, are then covered least, and the
# rarest fall short too.
#
# </details>
#
# **2.** Two variants of aps shorten its longest sets. Let $r$ be a label's rank, from 1, and
# $\lambda$ a penalty. *Regularised* aps, or **raps**, adds $\lambda (r - 1)$ to the aps score
# (Angelopoulos et al., 2021). *Sorted* aps, or **saps**, ignores every probability but the largest:
# it scores the top label $U p_\text{max}$, and the others $p_\text{max} + \lambda (r - 2 + U)$
# (Huang et al., 2024). What do they do to adaptivity? Try MFV.
#
# <details><summary>Hint</summary>
#
# Which images have long sets? `average` takes a score, and passes on a `penalty`.
#
# </details>
# <details><summary>Solution</summary>
#
# ```python
# trade = pd.DataFrame(
#     {
#         "aps": average(probs["MFV"]),
#         "raps": average(probs["MFV"], "raps", penalty=0.1),
#         "saps": average(probs["MFV"], "saps"),
#         "thr": average(probs["MFV"], "thr"),
#     }
# ).T[["mean size", "MFV's MI"]]
# print(trade)
# ```
#
# Both lie between aps and thr, in size and in gap. They cover the images of highest MI less often
# than aps does.
#
# </details>
#
# **3.** If the gap by class is what you care about, `conformal.by_class` gives each class its own
# threshold. Does that bring the gap down to its floor?
#
# <details><summary>Hint</summary>
#
# Each threshold now rests on about 100 images. How much does coverage vary then (Chapter 2)?
#
# </details>
# <details><summary>Solution</summary>
#
# ```python
# p, each = probs["MFV"], []
# for seed in range(40):
#     cal, test = conformal.calibration_split(len(y), 1000, seed)
#     fitted = conformal.calibrate(p[cal], y[cal], alpha, "aps", seed)
#     sets = conformal.by_class(fitted).predict(p[test], seed)
#     each.append(metrics.class_coverage(sets, y[test]).coverage)
# errors = 100 * (np.array(each) - (1 - alpha))
# one, many = np.abs(errors).mean(), np.abs(errors.mean(axis=0)).mean()
# print(f"One calibration set: {one:.1f}. Their average: {many:.1f}")
# ```
#
# On average over calibration sets every class is covered, as promised. But you have only one
# calibration set, and with it the gap is *larger* than it was with a shared threshold. We removed a
# small bias and added more noise. Ding et al. (2023) pool similar classes for this reason.
#
# </details>
#
# ## References
#
# - Angelopoulos, Bates, Malik and Jordan (2021). [Uncertainty sets for image classifiers using
#   conformal prediction](https://arxiv.org/abs/2009.14193). *ICLR*.
# - Cabezas, Santos, Ramos and Izbicki (2025). [Epistemic uncertainty in conformal scores: a unified
#   approach](https://arxiv.org/abs/2502.06995). *arXiv*.
# - Ding, Angelopoulos, Bates, Jordan and Tibshirani (2023). [Class-conditional conformal prediction
#   with many classes](https://arxiv.org/abs/2306.09335). *NeurIPS*.
# - Huang, Xi, Zhang, Yao, Qiu and Wei (2024). [Conformal prediction for deep classifier via label
#   ranking](https://arxiv.org/abs/2310.06430). *ICML*.
# - Javanmardi, Zargarbashi, Thies, Waegeman, Bojchevski and Hüllermeier (2025). [Optimal conformal
#   prediction under epistemic uncertainty](https://arxiv.org/abs/2505.19033). *arXiv*.
# - Scemama and Kapusta (2024). [On the out-of-distribution coverage of combining split conformal
#   prediction and Bayesian deep learning](https://arxiv.org/abs/2311.12688). *TMLR*.
