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
# # Should I conformalise? Audit your own model
#
# Chapter 11 showed that conformalising, or replacing credible sets by conformal ones, can raise a
# model's coverage under shift or lower it. It forecast which from clean data, by a rule that can
# fail. In practice you have a trained classifier, some held-out examples, and a decision to make
# today. **Will conformalising raise your model's coverage under shift, or lower it?**
#
# Scemama and Kapusta (2024) end their paper by asking for such a diagnostic. We build one round
# their rule, prove the part that can be proved, and measure the rest. It needs only predicted
# probabilities, so the model need not be Bayesian, or even a neural network.
#
# *You will be able to*
#
# - judge whether a model is over- or underconfident, and how many rows that verdict takes;
# - read from a threshold when the direction of the change in coverage is certain;
# - say what a test for shift can and can't show without labels;
# - audit your own classifier, and make the sets that the audit recommends.
#
# *You need* Chapters 2, 3 and 11. *It runs* in about half a minute, with no download.

# %% cellView="form" jupyter={"source_hidden": true} tags=["set-up", "remove-cell"]
# @title Set-up: on Colab, this installs the book's package
ADDRESS = ""  # fmt: skip
REVISION = "main"  # fmt: skip
ALSO = {"scikit-learn": "scikit-learn"}  # fmt: skip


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
import contextlib
import tempfile
import textwrap

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from helpers import audit, conformal, data, plots
from scipy import stats
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

pd.set_option("display.float_format", "{:.3f}".format)
plt.rcParams["figure.dpi"] = 140
plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})

# %% [markdown]
# ## Two everyday classifiers
#
# We train two scikit-learn models on 2,500 MNIST digits (LeCun et al., 1998), and choose them to
# err in opposite ways. Logistic regression with almost no penalty separates its training set, and
# gives top probabilities near 1. A random forest averages trees that disagree, and so leaves some
# probability on most classes.
#
# Neither model sees the 2,000 test digits. Half of those are our calibration *rows*: a row is one
# example's probabilities and label. The other half stand for the future. We shall rotate them, but
# only once the audit has made its forecast.

# %%
ALPHA = 0.05
digits = data.load_digits()
cal, future = conformal.calibration_split(len(digits.test.labels), 1000)
labels, future_labels = digits.test.labels[cal], digits.test.labels[future]


def pixels(images):
    return images.reshape(len(images), -1) / 255


models = {
    "logistic": LogisticRegression(C=100, max_iter=1000),
    "forest": RandomForestClassifier(min_samples_leaf=3, random_state=0),
}
probs = {}
for name, model in models.items():
    model.fit(pixels(digits.train.images), digits.train.labels)
    probs[name] = model.predict_proba(pixels(digits.test.images[cal]))

# %% [markdown]
# The audit is one call. Here is its whole report on the forest. Read the verdict and the
# recommendation now, and skim the rest: the chapter explains each part in turn.

# %%
found = {
    name: audit.from_arrays(p, labels, alpha=ALPHA)
    for name, p in probs.items()
}
found["forest"]

# %% [markdown]
# ## The verdict, and when to withhold it
#
# The paper calls a model *overconfident* if its credible sets (cred) cover less than $1 - \alpha$
# of the calibration rows, and *underconfident* if they cover more. But a count is noisy. Toss a
# fair coin 100 times, and you will seldom see exactly 50 heads. You would not call it biased for
# that.
#
# A credible set uses nothing from the calibration data, so each independent row is such a toss: it
# is covered with some unknown probability $c$. Of $n$ rows, the number covered is
# $k \sim \text{Binomial}(n, c)$.
#
# Which values of $c$ could have given our $k$? Rule out those so low that $k$ or more successes
# have a probability under 2.5%, and those so high that $k$ or fewer do. What is left is the
# interval of Clopper and Pearson (1934). It is called *exact* because it uses the binomial law
# itself. The usual normal approximation is poor just where we work, with $c$ near 1 and few misses.
#
# The audit gives a verdict only when the whole interval is on one side of the target.


# %%
def interval(k, n):
    return stats.binomtest(k, n).proportion_ci(0.95, method="exact")


def verdict(k, n):
    low, high = interval(k, n)
    if low <= 1 - ALPHA <= high:
        return "undecided"
    return "overconfident" if high < 1 - ALPHA else "underconfident"


covered = {}
for name, p in probs.items():
    cred = conformal.credible_sets(p, ALPHA)
    covered[name] = cred[np.arange(len(labels)), labels]
    k, n = covered[name].sum(), len(labels)
    low, high = interval(k, n)
    print(f"{name}: {k} of {n}, {low:.3f} to {high:.3f}, {verdict(k, n)}")

# %% [markdown]
# How many rows does that take? Imagine that the calibration rows arrive one at a time.

# %% tags=["hide-input"] mystnb={"image": {"alt": "Running coverage of credible sets against the number of calibration rows. A grey funnel round 0.95 narrows as rows are added. The forest's curve, near 1, leaves it early. The logistic model's curve, near 0.93, wanders in and out along its lower edge for several hundred rows."}}
COLOURS = {"logistic": plots.COLOURS["sgd"], "forest": plots.COLOURS["mfv"]}
sizes = np.arange(20, 1001)
funnel = stats.binom.interval(0.95, sizes, 1 - ALPHA) / sizes
arrival = np.random.default_rng(0).permutation(len(labels))

figure, ax = plt.subplots(figsize=(7, 3.6), layout="constrained")
ax.fill_between(sizes, *funnel, color="0.9", label="undecided")
ax.axhline(1 - ALPHA, color="black", linewidth=0.7, label="target")
for (name, hits), line in zip(covered.items(), ("-", "--"), strict=True):
    running = hits[arrival].cumsum()[sizes - 1] / sizes
    ax.plot(sizes, running, line, color=COLOURS[name], label=name)
ax.set(xlabel="Calibration rows, n", ylabel="Coverage of cred so far")
ax.set(xlim=(20, 1000), ylim=(0.85, 1.005))
ax.legend(frameon=False, loc="lower right", ncols=2)
ax.set_title("MNIST, 2,500 training digits, α = 0.05", fontsize=10)
plt.show()

# %% [markdown]
# At any one $n$, a model whose true coverage is exactly on target lands in the grey funnel at least
# 95% of the time. The forest is far from the target, and leaves the funnel early. The logistic
# model is closer, and its curve stays near the funnel's edge, where a few rows can change the
# verdict. On 500 rows, both 94% and 96% are undecided.
#
# The report gives the least $n$ at which the observed coverage would lie outside the funnel, as
# `rows_to_decide`. The funnel's half-width is about two standard errors,
# $2\sqrt{\alpha(1 - \alpha)/n}$, so for a gap $g$ from the target (Chapter 11's surplus),
#
# $$
# n \approx \frac{4\alpha(1 - \alpha)}{g^2}.
# $$
#
# Halve the gap, and you need four times the rows. Choose $n$ first and look once: if you stop
# whenever the curve leaves the funnel, you will often stop on noise.
#
# ## When the direction is certain
#
# The verdict is about clean data, which are like the calibration rows. What we want is the
# *direction*: on shifted data that we have never seen, will a conformal set $C$ cover more than
# cred ("up") or less ("down")? That sounds hopeless, but there is one way to know. If every $C(x)$
# lies *inside* the credible set of the same input, then whenever $C$ covers, so does cred, on any
# data.
#
# Write $m_y$ for the total probability of the labels ranked above $y$. From Chapters 1 and 3, the
# three sets keep $y$ when
#
# $$
# \begin{aligned}
# \text{cred:} &\quad m_y \le 1 - \alpha, \\
# \text{aps:} &\quad m_y + U p_y \le \tau, \\
# \text{thr:} &\quad 1 - p_y \le \tau,
# \end{aligned}
# $$
#
# where $U$ is uniform on $[0, 1]$. The left-hand sides for aps and thr are their scores $s(x, y)$,
# and each has its own threshold $\tau$. There are $K$ classes.
#
# **Claim 1.** If $\tau \le 1 - \alpha$, every aps set lies inside the credible set. The same holds
# for thr.
#
# *Proof.* Both scores are at least $m_y$. For aps that is because $U p_y \ge 0$. For thr, $1 - p_y$
# is the probability of all the other labels, and those ranked above $y$ are among them. So if the
# conformal set keeps $y$, then
#
# $$
# m_y \le s(x, y) \le \tau \le 1 - \alpha,
# $$
#
# and cred keeps it too. ∎
#
# So conformalising can't raise this model's coverage, under any shift. There is a mirror image for
# thr, which keeps the labels whose probability reaches its cut-off, or *cut*, $1 - \tau$.
#
# **Claim 2.** If the cut is at most $\alpha / (K - 1)$, and at most $1/K$, every thr set contains
# the credible set.
#
# *Proof.* Take a label $y$ that cred keeps. If it is ranked first, then $p_y \ge 1/K$. If not, it
# and the labels below it hold $1 - m_y \ge \alpha$ between them. There are at most $K - 1$ of them,
# and $y$ is the most probable, so $p_y \ge \alpha / (K - 1)$. Either way $p_y$ reaches the cut. ∎
#
# aps has no such mirror. Unless $\tau \ge 1$, a large $U$ makes it drop a top label whose
# probability is above $\tau$, and cred never drops the top label.
#
# The proofs hold for any probabilities, so let us try the audit's directions on 50,000 random
# predictions that have nothing to do with digits.

# %%
noise = np.random.default_rng(0).dirichlet([0.2] * 10, size=50_000)
cred = conformal.credible_sets(noise, ALPHA)
rows = {}
for name, p in probs.items():
    for score in "thr", "aps":
        fitted = conformal.calibrate(p, labels, ALPHA, score)
        sets, said = fitted.predict(noise, seed=1), found[name].sets[score]
        rows[name, score] = {
            "threshold": f"{fitted.threshold:.4f}",
            "audit says": said["direction"],
            "certain": said["certain"],
            "always inside cred": (sets <= cred).all(),
            "always contains cred": (sets >= cred).all(),
        }
pd.DataFrame.from_dict(rows, orient="index")

# %% [markdown]
# Three of the four directions are certain. "Certain" rules out the opposite direction, and says
# nothing of how far coverage will move. It may not move at all.
#
# ## When it is only a tendency
#
# Where neither claim applies, neither set need contain the other, and a shift can send coverage
# either way (Exercise 1). The audit then gives **the paper's rule: up if cred covers less than
# $1 - \alpha$ of the calibration rows, and down if more.** Conformalising moves clean coverage to
# the target, and the rule assumes that shift keeps the sign of that move.
#
# Can the rule contradict a claim? A threshold covers at least $\lceil (n + 1)(1 - \alpha) \rceil$
# of its $n$ rows, which is a share above $1 - \alpha$. Under Claim 1 cred covers those rows too, so
# the rule agrees. Under Claim 2 cred's coverage can lie between $1 - \alpha$ and thr's, and the rule
# then says down. That gap is under two rows, unless scores tie, and the audit follows the proof.
#
# The forecasts are made: up for the logistic model, and down for the forest. Now we rotate the
# other 1,000 digits. `shifted` takes any number of named data sets, with labels or without.

# %%
angles = [0, 5, 10, 15, 30, 45]
turned = [
    pixels(data.rotate(digits.test.images[future], a)) for a in angles
]
later = {}
for name, model in models.items():
    shifted = {
        f"{angle}°": (model.predict_proba(x), future_labels)
        for angle, x in zip(angles, turned, strict=True)
    }
    later[name] = audit.from_arrays(probs[name], labels, shifted=shifted)


# %% tags=["hide-input"] mystnb={"image": {"alt": "Coverage, set size and the share of empty sets against rotation, for each model. For the logistic model, thr and aps cover a little more than cred, and all three fall steeply. For the forest, cred stays near 1 with large sets, aps falls slowly, and thr falls steeply, as more of its sets are empty. Crosses mark the angles at which the audit warns of shift."}}
def curve(name, kind, figure):
    return np.array([s["sets"][kind][figure] for s in later[name].shifted])


LINES = {
    "cred": {"color": "0.55", "marker": "o"},
    "thr": {"color": "#785EF0", "marker": "s", "ls": "--"},
    "aps": {"color": "black", "marker": "^", "ls": ":"},
}
figure, axes = plt.subplots(
    3,
    2,
    figsize=(7, 6),
    height_ratios=(5, 3, 2),
    sharex=True,
    sharey="row",
    layout="constrained",
)
for (top, middle, bottom), name in zip(axes.T, models, strict=True):
    for kind, line in LINES.items():
        top.plot(angles, curve(name, kind, "coverage"), label=kind, **line)
        middle.plot(angles, curve(name, kind, "size"), **line)
        bottom.plot(angles, curve(name, kind, "empty"), **line)
    warned = np.compress(
        [s["warning"] for s in later[name].shifted], angles
    )
    top.plot(warned, 0.27 + 0 * warned, "kx", label="warning of shift")
    top.axhline(1 - ALPHA, color="black", linewidth=0.7)
    top.set_title(f"{name}: {found[name].verdict}")
    top.legend(frameon=False, loc=(0.02, 0.12), fontsize=9, handlelength=3)
    middle.set_ylim(0, 10)
    bottom.set_xlabel("Rotation (degrees)")
axes[0, 0].set_ylabel("Coverage")
axes[1, 0].set_ylabel("Mean size (labels)")
axes[2, 0].set_ylabel("Share empty")
figure.suptitle("MNIST, 1,000 rotated digits, α = 0.05", fontsize=10)
plt.show()

# %% [markdown]
# From 10° on, all four forecasts hold. At 30° the forest's thr sets cover over 20 points less than
# its credible sets. About 5% of them are empty, so most of the misses are sets of wrong labels.
#
# Notice two more things. *Up is not enough:* conformalised, the logistic model still covers under
# half of the digits at 45°. And *the forest's high coverage takes large sets:* even on upright
# digits cred holds more than five of the ten labels, and thr little more than one.
#
# ## The recommendation
#
# That is why the audit gives the mean size of the sets that it recommends. For an overconfident
# model they are thr. Otherwise, if the data may shift, they are the *union* of thr and
# cred. The union contains the conformal set, so it keeps the guarantee on clean data. It contains
# the credible set, so it never covers less than cred on any data. Whether its sets are small enough
# to be useful is for you to judge. For the forest, Claim 1 makes the union simply cred, and the
# mean size of aps lies between cred's and thr's. Chapter 15 compares other remedies.
#
# The recommendation is a list of steps, most with a line of code that carries them out. Shifted
# data add a step if the recommended sets clearly miss the target there. Here are the logistic
# model's steps, given the digits at 30°.

# %%
at_30 = models["logistic"].predict_proba(turned[angles.index(30)])
shifted = {"30°": (at_30, future_labels)}
advised = audit.from_arrays(probs["logistic"], labels, shifted=shifted)
for step in advised.recommendation["steps"]:
    print(textwrap.fill(step["text"], 76), f"  {step['code']}\n", sep="\n")

# %% [markdown]
# In those lines, `probs` is the array that you audited, and `new_probs` the predictions that need
# sets. Recalibrating restores the coverage at 30°, but with sets about three times as large.
#
# ## A warning without labels
#
# Once a model is in use, inputs are plentiful and labels are not. Coverage can't be measured
# without labels, but the model's outputs can be compared with those on the calibration rows. If
# nothing has changed, the two have the same distribution. Rabanser et al. (2019) found that testing
# a classifier's outputs in this way was the best of the shift detectors that they tried.
#
# The audit makes two tests. One compares the predictions' entropies, $-\sum_k p_k \log p_k$, by
# Kolmogorov and Smirnov's statistic: the largest gap between two cumulative distributions. The
# other, a chi-squared test, compares how often each class is ranked first. Each gives a p-value:
# the chance of so large a difference if nothing has changed. The audit warns when either is at most
# 0.005, so at most about one unshifted data set in 100 gets a warning.
#
# Those warnings are the crosses in the figure above. A warning does not mean that coverage is low:
# at 10° the forest's credible sets still cover over 98%. Nor does the lack of one mean that
# coverage has held. Suppose that the images stay as they are, but the labels 1 and 7 change places.

# %%
upright = models["logistic"].predict_proba(turned[0])
swapped = np.array([0, 7, 2, 3, 4, 5, 6, 1, 8, 9])[future_labels]
blind = audit.from_arrays(
    probs["logistic"], labels, shifted={"1 and 7": (upright, swapped)}
).shifted[0]
print("Shift detected:", blind["warning"])
print("Coverage of thr:", blind["sets"]["thr"]["coverage"])
print("Share of its sets that are empty:", blind["sets"]["thr"]["empty"])

# %% [markdown]
# The model's outputs are exactly what they were, so no test of them could notice. Only new labels
# can show that coverage has fallen.
#
# ## Coverage by class and by size
#
# The guarantee is an average over all rows, so the report also gives the coverage of each class and
# of each size of set. On the rows that set it, a threshold covers $1 - \alpha$ by construction, so
# measuring it there proves nothing. The audit splits the rows into five parts, and tests each part
# with a threshold from the other four.
#
# Read the intervals before the coverages. With about 100 rows in a class, a few points either way
# is noise, and the worst of ten classes will usually look bad. The recommendation advises a
# threshold for each class only if a shortfall is clear after allowing for that. Chapter 14 takes up
# the subject.
#
# ## How often is the forecast right?
#
# Four out of four is an anecdote. To measure the rule we took the book's saved models of the five
# posteriors, at nine temperatures from 0.25 to 4 and three values of $\alpha$, each with 20
# calibration sets of its own, for thr and aps under each shift. One such combination is a *case*.
# A rule sees only the calibration rows, and is right if it names the direction on shifted images
# that are not copies of those rows. One shift is natural: OrganAMNIST's images from other CT scans
# (Chapter 13). The rest are rotations and corruptions.
#
# Could another rule do better? We compare the paper's with three:
#
# - **The same, with a verdict:** undecided while the interval includes $1 - \alpha$.
# - **By size,** which the paper also suggests: up if the conformal sets are larger on clean data.
# - **The hard half:** the claims where they apply, and otherwise by size on the half of the rows
#   with the lowest top probability, which should be the most like shifted ones. It is undecided
#   within two standard errors. It was the best of eight rules that we tried on rotated digits, so
#   only the other data can test it.
#
# The counts come with the package, from the script `tools/measure_audit.py`. The *quick*,
# *laptop* and *overnight* scales have smaller networks and less training than the paper's.

# %%
record = audit.track_record(by_method=True)
OUTCOMES = ["right", "undecided", "wrong"]


def shares(rows, by):
    counts = rows.groupby(by, sort=False)[OUTCOMES].sum()
    return 100 * counts.div(counts.sum(axis=1), axis=0)


by_rule = shares(record, ["run", "shift", "rule"])

# %% tags=["hide-input"] mystnb={"image": {"alt": "Bars of the share of cases in which each of four rules is wrong or undecided, on digits, CIFAR-10, RetinaMNIST, and OrganAMNIST's corruptions and other scans. Every rule is wrong in only a few per cent. Waiting for a verdict is almost never wrong, but is far more often undecided."}}
RULES = {
    "paper": "The paper's rule",
    "verdict": "With a verdict",
    "size": "By size",
    "hard half": "The hard half",
}
SHIFTS = {
    ("digits", "synthetic"): "Digits,\nrotated",
    ("cifar10", "synthetic"): "CIFAR-10,\ncorrupted",
    ("retinamnist", "synthetic"): "RetinaMNIST,\ncorrupted",
    ("organamnist", "synthetic"): "OrganAMNIST,\ncorrupted",
    ("organamnist", "natural"): "OrganAMNIST,\nother scans",
}
figure, axes = plt.subplots(
    1, 5, figsize=(7, 2.9), sharex=True, sharey=True, layout="constrained"
)
for ax, (shift, title) in zip(axes, SHIFTS.items(), strict=True):
    bars = by_rule.xs(shift, level=(0, 1)).loc[list(RULES)]
    names, wrong = list(RULES.values()), bars["wrong"]
    ax.barh(names, wrong, color=plots.COLOURS["sgd"], label="wrong")
    rest = bars["undecided"]
    ax.barh(names, rest, left=wrong, fc="0.8", label="undecided")
    ax.set_title(title, fontsize=9)
axes[0].invert_yaxis()
axes[2].set_xlabel("Share of cases (%)")
key = ax.get_legend_handles_labels()
figure.legend(*key, frameon=False, loc="outside lower center", ncols=2)
scales = "Digits at quick scale, CIFAR-10 at overnight, the rest at laptop"
figure.suptitle(scales, fontsize=10)
plt.show()

# %% [markdown]
# Shorter bars are better. Cases in which the coverage did not change have no sign, and are left
# out. The paper's rule is undecided only when cred covers exactly $1 - \alpha$.
#
# **The paper's rule is good.** It is right more than nine times in ten in every panel, the natural
# shift included. Waiting for a verdict is wrong in under 1% of cases, but often gives no direction.
#
# Are the small differences real? Give each rule a mark: its share of right calls, with an undecided
# call as half right, like a coin's. Cases that share a model are far from independent, so we take
# one difference in marks for each of the five posteriors, and Student's 95% interval on their mean.
# A rule is *better* if that interval is above zero for one of OrganAMNIST's two kinds of shift, and
# below zero for neither.

# %%
each = shares(record, ["run", "shift", "method", "rule"])
marks = (each["right"] + each["undecided"] / 2).unstack()
gains = marks[["hard half", "size"]].sub(marks["paper"], axis=0)
gains = gains.groupby(["run", "shift"])
mean, margin = gains.mean(), gains.sem() * stats.t.ppf(0.975, df=4)
print("Points above the paper's rule")
mean.map("{:+.1f}".format) + margin.map(" ± {:.1f}".format)

# %% [markdown]
# **The hard half is not shown to be better,** so the audit keeps to the paper's rule. On the
# organs it leads by under a point, and both intervals include zero. The rule by size does pass, by
# about a point, and leads by less on CIFAR-10. The report gives each set's size less cred's: trust
# a tendency less if that has the other sign.
#
# The intervals leave out that the five posteriors share their images and their shifts, and that
# the other four start from, or include, SGD's network. They must not share calibration sets too:
# scored on the same three for every model, the hard half seemed to pass, by the luck of those sets.
#
# **What the audit adds is to say which directions are certain.** Here are the two kinds apart, in
# per cent.

# %%
ours = record.query("rule == 'audit'")
by_kind = shares(ours, ["certain", "run", "shift"])
by_kind.sort_index().round(1).astype(str)

# %% [markdown]
# The certain directions were never wrong, as the proofs require. All the errors are among the
# tendencies.
#
# Don't read these shares as the odds for your own model. The cases come from a few networks, and
# from just one natural shift. Extreme temperatures make many of them easy: on OrganAMNIST, always
# saying "down" is right nearly nine times in ten.
#
# ## Your own model
#
# Save its probabilities on examples that it was neither trained nor tuned on, with their labels.
# From scikit-learn, a table with a column for each class will do. The audit looks for a column
# called `label`, and works out which others are probabilities. Or you can name the columns.

# %%
table = pd.DataFrame(probs["forest"], columns=models["forest"].classes_)
table = table.add_prefix("p_").assign(digit=labels)
with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    table.to_csv("cal.csv", index=False)
    mine = audit.from_files(
        "cal.csv", label_column="digit", class_columns="p_*"
    )
print(mine.recommendation["steps"][0]["code"])

# %% [markdown]
# For a file, each step's line is a command for the terminal. In place of `NEW`, name a file of
# predictions for new rows, which need no labels: `sets` writes each row's set, as CSV. The audit is
# a command too, with the same flags for columns:
#
# ```text
# bayes-conformal audit cal.csv --label-column digit --shifted last_week.csv --html audit.html
# ```
#
# From PyTorch, switch off dropout and batch-norm updates with `eval`, save the logits, and add
# `--logits`. (The book installs neither PyTorch nor Keras, so these two snippets have not been
# run.)
#
# ```python
# model.eval()
# with torch.no_grad():
#     batches = [(model(x.to(device)).float().cpu(), y) for x, y in loader]
# logits, labels = (torch.cat(part).numpy() for part in zip(*batches))
# np.savez("calibration.npz", logits=logits, labels=labels)
# ```
#
# From Keras, if the last layer is a softmax and the labels are integers:
#
# ```python
# np.savez("calibration.npz", probs=model.predict(x_cal), labels=y_cal)
# ```
#
# For an ensemble or a posterior, save the average of the *probabilities*. And apply the softmax
# once only. A second one flattens the probabilities, so that the model looks underconfident.
#
# ## What to remember
#
# - The verdict is a statement about a count, so it needs an interval, and may be "undecided". The
#   rows that it takes grow as the inverse square of the gap.
# - A threshold of at most $1 - \alpha$ puts every aps or thr set inside the credible set.
#   Conformalising then can't raise coverage, under any shift.
# - Otherwise the audit gives the paper's rule: up if cred covers less than $1 - \alpha$, and down if
#   more. It is usually right, and never a promise.
# - The union of the conformal and credible sets keeps the guarantee, and never covers less than
#   cred. Its sets can be much larger than thr's.
# - A test without labels can show that the data have changed. It can't show that coverage has
#   fallen, or that it has not.
#
# ## Check yourself
#
# **Q1.** One model's credible sets are 2 points from the target, and a verdict takes about 500
# rows. Another's are half a point from it. About how many rows will that verdict take?
#
# <details><summary>A. 500</summary>
#
# **No.** The interval must be narrower than the gap, so a smaller gap takes more rows.
#
# </details>
# <details><summary>B. 2,000</summary>
#
# **No.** Four times the rows only halve the interval's width.
#
# </details>
# <details><summary>C. 8,000</summary>
#
# **Right.** A quarter of the gap takes $4^2 = 16$ times the rows.
#
# </details>
#
# **Q2.** At $\alpha = 0.1$, your model's aps threshold is 0.84. Next year's data will be shifted in
# some unknown way. What can you say of aps on them?
#
# <details><summary>A. It will cover no more than cred, whatever the shift</summary>
#
# **Right.** Since $0.84 \le 1 - \alpha$, every aps set lies inside the credible set (Claim 1).
#
# </details>
# <details><summary>B. It will tend to cover less than cred, but may cover more</summary>
#
# **No.** That would need an aps set with a label that cred lacks, and this threshold allows none.
#
# </details>
# <details><summary>C. It will cover at least 84%, whatever the shift</summary>
#
# **No.** A threshold is a bound on scores. Under shift, coverage can fall to any level.
#
# </details>
#
# **Q3.** The audit warns of shift on last week's inputs, which have no labels. What should you do?
#
# <details><summary>A. Lower α, since coverage must have fallen</summary>
#
# **No.** The outputs have changed, but coverage may not have, as for the forest's cred at 10°.
#
# </details>
# <details><summary>B. Label some of them, and measure the coverage</summary>
#
# **Right.** Only labels can measure it. If it is too low, you can recalibrate on those rows.
#
# </details>
# <details><summary>C. Recalibrate on them, with the top label as the truth</summary>
#
# **No.** The model is then never wrong, so the threshold allows for none of its errors.
#
# </details>
#
# ## Exercises
#
# **1.** Let $K = 10$, $\alpha = 0.1$, and let thr's cut be 0.08, so that neither claim applies.
# Invent one shift under which thr covers everything and cred nothing, and another that does the
# reverse.
#
# <details><summary>Hint</summary>
#
# A shift may put all its weight on one input and one label. Find a prediction for which thr keeps a
# label that cred drops. Then spread the probability thinly.
#
# </details>
# <details><summary>Solution</summary>
#
# For $(0.91, 0.09, 0, \dots)$, cred stops after one label, and thr keeps two. For 0.37 followed by
# nine of 0.07, thr keeps one label, and cred needs nine. Let the second label always be the true
# one, and give the model only the first kind of input, or only the second.
#
# </details>
#
# **2.** Audit the logistic model on its *training* digits. What is the verdict? What coverage does
# the resulting thr threshold give on the upright digits of the future?
#
# <details><summary>Hint</summary>
#
# Pass `upright` and `future_labels` as a shifted set.
#
# </details>
# <details><summary>Solution</summary>
#
# ```python
# seen = models["logistic"].predict_proba(pixels(digits.train.images))
# new = {"upright": (upright, future_labels)}
# fooled = audit.from_arrays(seen, digits.train.labels, shifted=new)
# obtained = fooled.shifted[0]["sets"]["thr"]["coverage"]
# print(fooled.verdict, fooled.accuracy, obtained)
# print("Shift detected:", fooled.shifted[0]["warning"])
# ```
#
# The model gets its training digits right, so the verdict is reversed, and thr covers under 90% of
# new digits. Holding out rows can't mend this, for the *model* has seen them all. The audit does
# warn of shift. If it ever does so on data that should not be shifted, look for such a leak.
#
# </details>
#
# **3.** Your credible sets cover 94% of 500 rows. The audit is undecided, and names the number of
# rows that would decide. If the true coverage is 94% and you collect that many afresh, how likely
# is a verdict? What if you collect twice as many?
#
# <details><summary>Hint</summary>
#
# Add up the binomial probabilities of the counts $k$ that give "overconfident". They are those with
# `stats.binom.cdf(k, n, 0.95) < 0.025`.
#
# </details>
# <details><summary>Solution</summary>
#
# ```python
# close = audit.from_arrays([[0.99, 0.01]] * 500, [0] * 470 + [1] * 30)
# for n in close.rows_to_decide, 2 * close.rows_to_decide:
#     k = np.arange(n + 1)
#     decides = stats.binom.cdf(k, n, 0.95) < 0.025
#     print(n, stats.binom.pmf(k, n, 0.94)[decides].sum())
# ```
#
# About a half, since the new count is as likely to fall inside the funnel's edge as outside it.
# Twice as many rows raise that to nearly four in five.
#
# </details>
#
# ## References
#
# - Clopper and Pearson (1934). The use of confidence or fiducial limits illustrated in the case of
#   the binomial. *Biometrika*.
# - LeCun, Bottou, Bengio and Haffner (1998). Gradient-based learning applied to document
#   recognition. *Proceedings of the IEEE*.
# - Rabanser, Günnemann and Lipton (2019). [Failing loudly: an empirical study of methods for
#   detecting dataset shift](https://arxiv.org/abs/1810.11953). *NeurIPS*.
# - Scemama and Kapusta (2024). [On the out-of-distribution coverage of combining split conformal
#   prediction and Bayesian deep learning](https://arxiv.org/abs/2311.12688). *TMLR*.
