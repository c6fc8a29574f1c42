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
# # Scores: thr and aps
#
# Chapter 2 proved that *any* score gives the coverage that we ask for. If we ask for 90%, one set
# in ten will miss, whatever we do. But we can still choose which ones. **On which images should the
# misses fall, and what does that choice do to the size of the sets?** The book's two main scores
# are the two natural answers. Given good probabilities, one makes the sets as small as they can be,
# and the other gives every image the same coverage.
#
# *You will be able to*
#
# - compute thr and aps sets, by hand and in code;
# - choose between them, from their size and their coverage of hard images;
# - explain why aps needs a random number, and what an empty set means.
#
# *You need* Chapters 1 and 2. *It runs* in about 15 seconds, with no download.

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
import textwrap

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from helpers import conformal, data, metrics, plots, results
from scipy.special import softmax

pd.set_option("display.float_format", "{:.3f}".format)
plt.rcParams["figure.dpi"] = 140
plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})
plt.rcParams["figure.constrained_layout.use"] = True
CAPTION = "CIFAR-10 test images, overnight scale"
BLUE, GREY = plots.COLOURS["mfv"], "#BBBBBB"

# %% [markdown]
# ## Two ways to draw a line
#
# Here are a model's probabilities for three made-up images, with three labels. On A one label has
# nearly all of the probability, on B two share it, and on C it is spread over all three. Both
# methods draw a line and keep the labels on one side of it, but they draw it on different pictures.

# %%
ANIMALS = np.array(["cat", "dog", "deer"])
new = np.array([[0.95, 0.04, 0.01], [0.48, 0.42, 0.1], [0.46, 0.28, 0.26]])
new_u = np.array([[0.5], [0.5], [0.2]])  # a random number for each, for aps

# %% tags=["hide-input"] mystnb={"image": {"alt": "Three made-up images' probabilities. Top row, thr: bars side by side, kept if they reach 0.3, which keeps one, two and one labels. Bottom row, aps: the bars stacked as a staircase with a dot in each, kept if the dot is under 0.81, which keeps one, two and three labels."}}
figure, axes = plt.subplots(2, 3, figsize=(7.5, 4.8), sharey=True)
for i, (top, bottom) in enumerate(axes.T):
    name, p, u = "ABC"[i], new[i], new_u[i]
    top.bar(ANIMALS, p, color=np.where(p >= 0.3, BLUE, GREY))
    top.axhline(0.3, color="black", linewidth=0.9)
    top.set_title(f"Image {name}")
    start = p.cumsum() - p
    dots = start + u * p
    shades = np.where(dots <= 0.81, BLUE, GREY)
    bottom.bar(ANIMALS, p, bottom=start, color=shades)
    bottom.plot(ANIMALS, dots, "o", color="white", markeredgecolor="black")
    bottom.axhline(0.81, color="black", linewidth=0.9)
    bottom.set(xlabel="Label", ylim=(0, 1.05))
axes[0, 0].set_ylabel("thr\nProbability")
axes[1, 0].set_ylabel("aps\nRunning total")
figure.suptitle("Made-up probabilities. Blue labels are kept.", fontsize=11)
plt.show()

# %% [markdown]
# In the top row, **thr** (for *threshold*) judges each label alone, and keeps it if its probability
# is high enough. In the bottom row, **aps** (*adaptive prediction sets*) stacks the labels, the
# most probable first, as a credible set does. It marks a point a random fraction $U$ of the way up
# each bar, and keeps the label if that point is under the line.
#
# They agree on A and B. On C aps keeps everything, while thr keeps *fewer* labels than it did on B:
# the probability is spread so thinly that only one label reaches the line. Remember image C: it
# will explain why the two scores behave differently under shift.
#
# As scores, with $m(x, y)$ for the mass above $y$, the total probability of the labels ranked
# before it:
#
# $$
# \begin{aligned}
# s_\text{thr}(x, y) &= 1 - p_y(x), \\
# s_\text{aps}(x, y) &= m(x, y) + U \, p_y(x).
# \end{aligned}
# $$
#
# Each image gets its own $U$, uniform between 0 and 1, and all of its labels share it. Count $U$ as
# part of the example: the examples are still exchangeable, so Chapter 2's theorem applies. The
# first score is from Sadinle et al. (2019), and the second from Romano et al. (2020).
#
# ## One example, by hand
#
# Where did the lines at 0.3 and 0.81 come from? From these nine calibration images, with
# $\alpha = 0.2$. The true label's probability is in bold. Cover the last two columns, and try a few
# rows yourself.
#
# | Image | cat | dog | deer | $U$ | thr | aps |
# |---|---|---|---|---|---|---|
# | 1 | **0.90** | 0.07 | 0.03 | 0.5 | 0.10 | 0.45 |
# | 2 | 0.15 | **0.80** | 0.05 | 0.9 | 0.20 | 0.72 |
# | 3 | 0.60 | **0.30** | 0.10 | 0.7 | 0.70 | 0.81 |
# | 4 | 0.02 | 0.03 | **0.95** | 0.2 | 0.05 | 0.19 |
# | 5 | **0.70** | 0.20 | 0.10 | 0.8 | 0.30 | 0.56 |
# | 6 | **0.50** | 0.40 | 0.10 | 0.6 | 0.50 | 0.30 |
# | 7 | 0.85 | 0.05 | **0.10** | 0.9 | 0.90 | 0.94 |
# | 8 | 0.25 | **0.60** | 0.15 | 0.1 | 0.40 | 0.06 |
# | 9 | 0.20 | 0.35 | **0.45** | 0.8 | 0.55 | 0.36 |
#
# **Score.** Image 3 is a dog. Its thr score is $1 - 0.30 = 0.70$. Only "cat" is ranked above "dog",
# so its aps score is $0.60 + 0.7 \times 0.30 = 0.81$. In image 1 the true label comes first and has
# nothing above it, so the aps score is $0 + 0.5 \times 0.90 = 0.45$.
#
# **Calibrate.** The rank is $k = \lceil 10 \times 0.8 \rceil = 8$, so we want the second largest of
# each column. For thr that is $\tau = 0.70$, which means "keep probabilities of 0.30 or more". For
# aps it is $\tau = 0.81$.
#
# **Predict.** Image C has the probabilities $(0.46, 0.28, 0.26)$, and drew $U = 0.2$. Its thr
# scores are 0.54, 0.72 and 0.74, so the set is {cat}. Its aps scores are
#
# $$
# \begin{aligned}
# \text{cat:} &\quad 0 + 0.2 \times 0.46 = 0.092, \\
# \text{dog:} &\quad 0.46 + 0.2 \times 0.28 = 0.516, \\
# \text{deer:} &\quad 0.74 + 0.2 \times 0.26 = 0.792,
# \end{aligned}
# $$
#
# all under 0.81, so the set is {cat, dog, deer}. Now the same in code. Each function scores every
# label of every image.


# %%
def thr_scores(p, u):
    return 1 - p


def aps_scores(p, u):
    order = np.argsort(-p, axis=1, kind="stable")
    q = np.take_along_axis(p, order, axis=1)  # the largest first
    above = np.take_along_axis(q.cumsum(axis=1) - q, order.argsort(1), 1)
    return above + u * p


def of_true_labels(table, y):
    return table[np.arange(len(y)), y]


SCORES = {"thr": thr_scores, "aps": aps_scores}

hand = np.array(
    [  # cat, dog, deer, U
        [0.90, 0.07, 0.03, 0.5],
        [0.15, 0.80, 0.05, 0.9],
        [0.60, 0.30, 0.10, 0.7],
        [0.02, 0.03, 0.95, 0.2],
        [0.70, 0.20, 0.10, 0.8],
        [0.50, 0.40, 0.10, 0.6],
        [0.85, 0.05, 0.10, 0.9],
        [0.25, 0.60, 0.15, 0.1],
        [0.20, 0.35, 0.45, 0.8],
    ]
)
truth = [0, 1, 1, 2, 0, 0, 2, 1, 2]

for kind, score in SCORES.items():
    scores = of_true_labels(score(hand[:, :3], hand[:, 3:]), truth)
    tau = conformal.threshold(scores, alpha=0.2)
    sets = score(new, new_u) <= tau
    shown = ("{" + ", ".join(ANIMALS[s]) + "}" for s in sets)
    print(f"{kind}: τ = {tau:.2f}. Sets for A, B and C:", *shown)

# %% [markdown]
# ## On real predictions
#
# We return to CIFAR-10, with a model called MFV. Chapter 6 explains it; all that matters here is
# that its expected calibration error (ECE) is small. We ask for 90% coverage, which makes the
# differences easier to see than at 95%.

# %%
run = results.shipped("cifar10")
clean = {p.method: p for p in run.predictions() if p.severity == 0}
probs, labels = clean["mfv"].probs, clean["mfv"].labels

alpha = 0.1
cal, test = conformal.calibration_split(len(labels), 1000, seed=1)
u = np.random.default_rng(0).random((len(labels), 1))
u_cal, u_test = u[: len(cal)], u[len(cal) :]


def conformal_sets(score, u_cal, u_test):
    scores = of_true_labels(score(probs[cal], u_cal), labels[cal])
    return score(probs[test], u_test) <= conformal.threshold(scores, alpha)


def summary(named_sets):
    rows = {
        name: {
            "coverage": metrics.coverage(s, labels[test]),
            "mean size": metrics.set_size(s),
            "empty": metrics.empty_rate(s),
        }
        for name, s in named_sets.items()
    }
    return pd.DataFrame(rows).T


sets = {k: conformal_sets(s, u_cal, u_test) for k, s in SCORES.items()}
summary(sets)

# %% [markdown]
# Both cover 90%, to within Chapter 2's spread, and thr does it with clearly smaller sets. A few of
# the aps sets are empty, which we shall come back to. From here on we mostly let
# `conformal.calibrate` do these steps, with `score="thr"` or `"aps"`. Why would anyone choose aps?
#
# ## thr gives the smallest sets
#
# Suppose that the probabilities are exactly right. Putting label $y$ in the set of image $x$ always
# adds one to that set's size, and adds $p_y(x)$ to its chance of covering. We need a certain total
# coverage, from as few labels as possible. So we add the labels of highest probability first,
# *whichever images they belong to*, and stop when we have enough.
#
# We then hold every label whose probability is above some cut-off, and that is thr. No other sets
# do better: if they leave out a label above the cut-off, they must make up its coverage from labels
# below it, and that takes more of them (Sadinle et al., 2019).
#
# The catch is in the words "whichever images they belong to". On an *easy* image, one of high
# confidence, a single label adds 0.99. On a *hard* one, every label adds little. So thr covers easy
# images more often than we asked, and hard ones less. To see that, we sort the test images into
# five equal groups by confidence, and average over 20 calibration sets.


# %%
def by_confidence(p, y, kind):
    fifth = pd.qcut(p.max(axis=1), 5, labels=False) + 1
    tables = []
    for seed in range(20):
        a, b = conformal.calibration_split(len(y), 1000, seed)
        calibrated = conformal.calibrate(p[a], y[a], alpha, kind, seed)
        s = calibrated.predict(p[b], seed)
        rows = {"coverage": of_true_labels(s, y[b]), "size": s.sum(axis=1)}
        tables.append(pd.DataFrame(rows, fifth[b]))
    return pd.concat(tables).groupby(level=0).mean()


groups = {
    (name, kind): by_confidence(clean[name].probs, labels, kind)
    for name in ("mfv", "sgd")
    for kind in SCORES
}

# %% tags=["hide-input"] mystnb={"image": {"alt": "Three plots against fifths of the images, from least to most confident. For MFV, thr's coverage rises from about 0.8 to nearly 1 while that of aps stays at 0.9, and aps has larger sets on the least confident images. For SGD neither coverage is flat."}}
panels = [("mfv", "coverage"), ("mfv", "size"), ("sgd", "coverage")]
figure, axes = plt.subplots(1, 3, figsize=(8, 3.3))
for ax, (name, shown) in zip(axes, panels, strict=True):
    ax.plot(groups[name, "thr"][shown], "s--", c=plots.COLOURS[name])
    ax.plot(groups[name, "aps"][shown], "^:", c="black", mfc="white")
    ax.set(title=name.upper(), xticks=range(1, 6), ylabel="Mean set size")
    ax.set_xlabel("Confidence (5 = top fifth)")
    if shown == "coverage":
        ax.axhline(1 - alpha, color="black", linewidth=0.7)
        ax.set(ylabel="Coverage", ylim=(0.78, 1.01))
axes[1].legend(["thr", "aps"], frameon=False, handlelength=3)
figure.suptitle(f"{CAPTION}, α = {alpha}", fontsize=11)
plt.show()

# %% [markdown]
# On the left, thr covers more than 99% of the easiest images and less than 83% of the hardest. Its
# average is right, but it misses most where a set is most needed. aps is within a point or so of
# 90% in every group. The middle panel shows how: its sets on the hard images are larger.
#
# The right-hand panel is a warning. For the overconfident SGD network of Chapter 1, aps is no more
# even than thr. To see why it works for one model and not for the other, we need to understand $U$.
#
# ## Why aps needs its random number
#
# Look again at the staircase. Its bars cover the interval from 0 to 1 with no gaps, and each is as
# long as its label's probability. Now suppose that the model is right, and draw the true
# label. That picks a bar, with a chance equal to its length. Then $U$ picks a point uniformly
# within that bar. Together the two steps pick a point *uniformly between 0 and 1*, and that point
# is the score. So, for any $t$ between 0 and 1,
#
# $$
# \Pr\big(s_\text{aps}(X, Y) \le t \mid X = x\big) = t
# $$
#
# for every image $x$, easy or hard. As all images have the same distribution of scores, one
# threshold suits them all: $\tau$ comes out near $1 - \alpha$, and every image is covered with that
# probability. This is the conditional coverage that Chapter 2 said could not be promised. It still
# can't, because we assumed that the model is right. But aps comes as near as the model allows, and
# keeps the marginal guarantee when the model is wrong.
#
# Without $U$ the argument breaks. Suppose that we always took the top of the bar, $U = 1$. Here are
# the scores of the true labels, both ways, for the hardest and the easiest fifth of the images.

# %%
order = probs.max(axis=1).argsort()
fifths = {"Hardest fifth": order[:2000], "Easiest fifth": order[-2000:]}
true_scores = {
    "Random U": of_true_labels(aps_scores(probs, u), labels),
    "U = 1": of_true_labels(aps_scores(probs, 1), labels),
}

# %% tags=["hide-input"] mystnb={"image": {"alt": "Cumulative distributions of the aps score for easy and hard images. With a random U both follow the diagonal. With U fixed at 1, the hard images' scores are spread out and the easy images' are all next to 1."}}
figure, axes = plt.subplots(1, 2, figsize=(7.5, 3.4), sharey=True)
for ax, (title, scores) in zip(axes, true_scores.items(), strict=True):
    ax.plot([0, 1], [0, 1], color="black", linewidth=0.7, label="Uniform")
    for name, style in zip(fifths, ("-", "--"), strict=True):
        ax.ecdf(scores[fifths[name]], color=BLUE, ls=style, label=name)
    ax.set(title=title, xlabel="aps score of the true label, t")
axes[0].set_ylabel("Fraction of scores up to t")
axes[0].legend(frameon=False)
figure.suptitle(f"MFV on {CAPTION}", fontsize=11)
plt.show()

# %% [markdown]
# With a random $U$, both groups follow the diagonal: their scores are uniform, as we derived. With
# $U = 1$, a confident and *correct* prediction of 0.999 gets the score 0.999, nearly the worst
# there is. The easiest images now have the highest scores, and they raise the threshold towards 1.
#
# Taking the bottom of the bar, $U = 0$, is the other way to avoid chance. And a tempting recipe
# mixes the two: it calibrates on the tops of the bars, and then keeps every label whose bar
# *starts* under the line. Let us try them all.


# %%
variants = {
    "random U": sets["aps"],
    "U = 1": conformal_sets(aps_scores, 1, 1),
    "U = 0": conformal_sets(aps_scores, 0, 0),
    "U = 1, then U = 0": conformal_sets(aps_scores, 1, 0),
}
tried = summary(variants)
easy = np.isin(test, fifths["Easiest fifth"])
tried["coverage, easiest fifth"] = [
    metrics.coverage(s[easy], labels[test][easy]) for s in variants.values()
]
tried

# %% [markdown]
# The first three rows are all conformal, and all cover about 90%. The guarantee never needed $U$.
# But $U = 1$ gets there absurdly, with sets more than twice as large that miss on the *easiest*
# images. $U = 0$ is sensible, and simply a credible set with its level adjusted, but like thr it
# over-covers the easy images and leaves the misses to the others. Only the random $U$ is even.
#
# The last row uses one score to calibrate and another to predict, so the theorem's ceiling no
# longer applies. If you ever ask for 90% and get more than 99%, look for this.
#
# $U$ has a second job. If many images get the same probabilities, their scores tie, and ties break
# the ceiling too. A continuous random number separates them.
#
# The drawback is that the same image can get different sets on different days. In the package,
# `predict` draws fresh numbers unless you give it a seed. If someone will have to explain each
# answer, that may be reason enough to use thr, or $U = 0$.
#
# ## Empty sets
#
# An empty set is certain to miss, and looks like a bug. It is not one. Suppose that the model says
# 0.96 for its top label, and is right to. Always returning that label covers 96%. To cover such
# images only 90% of the time, aps now and then returns nothing: when even the first bar's point is
# above the line. With $p_\text{max}$ for the confidence, that is $U p_\text{max} > \tau$, which has
# the probability
#
# $$
# \max\big(0,\; 1 - \tau / p_\text{max}\big).
# $$
#
# thr gives an empty set when no label reaches its cut-off. That tends to happen when we ask for
# less coverage than the model's accuracy, so we try $\alpha = 0.25$.

# %%
loose, empty = {}, {}
for kind in SCORES:
    loose[kind] = conformal.calibrate(probs[cal], labels[cal], 0.25, kind)
    empty[kind] = ~loose[kind].predict(probs[test], seed=1).any(axis=1)

# %% tags=["hide-input"] mystnb={"image": {"alt": "The fraction of empty sets against the model's confidence. thr's sets are all empty below a confidence of about 0.45 and never above. Those of aps are empty only above about 0.75, rising to a quarter at full confidence, as the formula predicts."}}
rows = pd.DataFrame(empty).assign(x=probs[test].max(axis=1))
bin_of = pd.cut(rows["x"], np.linspace(0.2, 1, 21))
rates = rows.groupby(bin_of, observed=True).mean().set_index("x")
formula = np.maximum(0, 1 - loose["aps"].threshold / rates.index)
figure, ax = plt.subplots(figsize=(6, 3.4))
ax.plot(rates["thr"], "s--", color=BLUE, label="thr")
ax.plot(rates["aps"], "^", color="black", mfc="white", label="aps")
ax.plot(rates.index, formula, c="black", lw=0.7, label="formula for aps")
ax.set(xlabel="Confidence", ylabel="Fraction of sets that are empty")
ax.set_title(f"MFV on {CAPTION}, α = 0.25", fontsize=11)
ax.legend(frameon=False)
plt.show()

# %% [markdown]
# The two kinds of empty set mean opposite things. From thr it means that the confidence is *low*.
# From aps it means that the confidence is *high*, and that this image drew a large $U$. So never
# use an empty aps set as an alarm for strange inputs.
#
# If empty answers are of no use to you, put the top label back. Adding labels can't lower coverage,
# so the floor survives, and you give up only the ceiling. Here is aps at $\alpha = 0.1$ again,
# with new draws of $U$.

# %%
fitted = conformal.calibrate(probs[cal], labels[cal], alpha, "aps")
either = {
    "as they are": fitted.predict(probs[test], seed=1),
    "filled": fitted.predict(probs[test], seed=1, allow_empty=False),
}
summary(either)

# %% [markdown]
# The coverage rises by nearly the whole share of empty sets, since the top label of a confident
# image is nearly always right. Elsewhere in this book we leave empty sets alone, and count each as
# a miss of size 0.
#
# ## A gallery
#
# Averages hide what sets are like to use, so let us look at some. Handwritten MNIST digits (LeCun
# et al., 1998) come with the package, and a linear classifier learns them in a second or two. It
# makes plenty of mistakes, which suits us.

# %%
digits = data.load_digits()


def features(images):
    pixels = images.reshape(len(images), -1) / 255
    return np.column_stack([pixels, np.ones(len(images))])


x, y = features(digits.train.images), np.eye(10)[digits.train.labels]
w = np.zeros((x.shape[1], 10))
for _ in range(150):  # gradient descent on the NLL
    w -= 0.5 / len(x) * (x.T @ (softmax(x @ w, axis=1) - y))
digit_probs = softmax(features(digits.test.images) @ w, axis=1)
print(f"Accuracy: {metrics.accuracy(digit_probs, digits.test.labels):.3f}")

# %% [markdown]
# We calibrate on 500 test digits at $\alpha = 0.05$. The eight shown are not picked by eye: they
# sit at fixed places in the order of confidence, from high to low.


# %% tags=["hide-input"] mystnb={"image": {"alt": "Eight handwritten digits, from high confidence to low, each with its cred, thr and aps sets. The sets grow as the confidence falls, and those of thr grow least."}}
def gallery(examples, p, names, n_cal, title):
    """Draw eight test images with their sets, and return the sets."""
    images, y = examples
    a, b = conformal.calibration_split(len(y), n_cal, seed=1)
    sets = {"cred": conformal.credible_sets(p, 0.05)}
    for kind in SCORES:
        calibrated = conformal.calibrate(p[a], y[a], 0.05, score=kind)
        sets[kind] = calibrated.predict(p, seed=1)
    places = np.array([0.1, 0.4, 0.6, 0.75, 0.85, 0.92, 0.97, 0.995])
    shown = b[np.argsort(-p[b].max(axis=1))][(places * len(b)).astype(int)]

    ratios = [1, 2.3] * 2
    figure, axes = plt.subplots(4, 4, figsize=(8, 6), width_ratios=ratios)
    for (picture, text), i in zip(axes.reshape(8, 2), shown, strict=True):
        picture.imshow(images[i], cmap="gray_r")
        picture.set_axis_off()
        text.set_axis_off()
        heading = f"True label {names[y[i]]}; confidence {p[i].max():.2f}"
        lines = []
        for kind, s in sets.items():
            kept = ", ".join(names[k] for k in np.argsort(-p[i]) if s[i, k])
            line = f"{kind:<4} {{{kept}}}" + ("" if s[i, y[i]] else " MISS")
            lines.append(textwrap.fill(line, 32, subsequent_indent=" " * 6))
        style = {"fontsize": 9, "va": "top", "in_layout": False}
        text.text(0.02, 1, heading, weight="bold", **style)
        text.text(0.02, 0.83, "\n".join(lines), family="monospace", **style)
    figure.suptitle(f"{title}, α = 0.05", fontsize=11)
    plt.show()
    return {kind: s[shown].sum(axis=1) for kind, s in sets.items()}


title = "A linear classifier on MNIST digits (2,500 for training)"
sizes = gallery(digits.test, digit_probs, "0123456789", 500, title)

# %% [markdown]
# Each set lists its most probable label first. All three kinds take labels in that same order, and
# differ only in where they stop. On clear digits there is little to choose between them. On the
# hardest, aps lists more candidates than thr.
#
# Don't count the misses here: the gallery shows far more than its share of hard images.
#
# Photographs are harder. The next cell draws the same gallery for MFV if CIFAR-10's files are on
# your machine. To fetch them, call `data.load_cifar10()` once; the download is 170 MB.

# %% tags=["hide-input"] mystnb={"image": {"alt": "Eight CIFAR-10 photographs, from high confidence to low, each with its cred, thr and aps sets."}}
if data.is_present("cifar10"):
    names = "plane car bird cat deer dog frog horse ship truck"
    photographs = data.load_cifar10().test
    gallery(photographs, probs, names.split(), 1000, f"MFV on {CAPTION}")
else:
    print("CIFAR-10's images are not on this machine, so none are drawn.")

# %% [markdown]
# If you have the pictures, look at *which* labels share a set. A set such as {cat, dog} is a useful
# answer although it names no single class, for it has ruled out eight.
#
# ## What to remember
#
# - Every score gives the same marginal coverage. The score decides the size of the sets, and which
#   images bear the misses.
# - thr keeps labels above one cut-off. With a good model its sets are the smallest possible, and it
#   under-covers hard images. Flatter probabilities can even make its sets *smaller*.
# - aps keeps labels up to a total mass. With a good model it covers easy and hard images alike.
# - The random $U$ is what makes the aps score uniform for every image. Treat it the same way when
#   you calibrate and when you predict.
# - Exact coverage sometimes needs empty sets. Filling them keeps the floor and loses the ceiling.
#
# So far a model has been a table of probabilities. In Chapters 4 to 8 you will build the networks
# behind those tables, and make them Bayesian. They are written in JAX, so go on to the JAX primer,
# which teaches as much of it as you need.
#
# ## Check yourself
#
# **Q1.** An image has the probabilities $(0.5, 0.3, 0.2)$ and draws $U = 0.5$. The aps threshold is
# $\tau = 0.6$. Which labels are kept?
#
# <details><summary>A. The first two</summary>
#
# **No.** The second bar *starts* under the line, but its point is at $0.5 + 0.5 \times 0.3 = 0.65$.
#
# </details>
# <details><summary>B. Only the first</summary>
#
# **Right.** The scores are 0.25, 0.65 and 0.9, and only the first is at most 0.6.
#
# </details>
# <details><summary>C. None of them</summary>
#
# **No.** $\tau$ is an upper limit on the score, and not a probability that a label must reach.
#
# </details>
#
# **Q2.** thr keeps probabilities of 0.15 or more, and aps has $\tau = 0.9$. A strange image gets
# 0.1 for each of ten labels. What are its sets?
#
# <details><summary>A. Both hold nearly every label</summary>
#
# **No.** thr judges each label alone, so its set does not grow to make up a total.
#
# </details>
# <details><summary>B. Both are empty</summary>
#
# **No.** An aps set is empty only if the confidence exceeds $\tau$, and here it is 0.1.
#
# </details>
# <details><summary>C. thr's is empty, and aps holds nine labels</summary>
#
# **Right.** No label reaches 0.15, and nine bars of 0.1 fit under the line at 0.9.
#
# </details>
#
# **Q3.** You write aps yourself, with $\alpha = 0.1$ and $n = 1{,}000$. No scores tie, yet on clean
# data it covers 98%, averaged over many splits. What is the likely cause?
#
# <details><summary>A. Calibration and prediction use different scores</summary>
#
# **Right.** With one score the ceiling is 90.1%. See that $U$ is treated alike in both.
#
# </details>
# <details><summary>B. The model is underconfident</summary>
#
# **No.** That would raise the coverage of *credible* sets. The threshold adjusts to any model.
#
# </details>
# <details><summary>C. The calibration images happened to be hard</summary>
#
# **No.** That moves one split's coverage by about a point, and averages out over many.
#
# </details>
#
# ## Exercises
#
# **1.** Go back to the example by hand, where aps had $\tau = 0.81$. Before $U$ is drawn, which
# sets can images A and C get, and how likely is each? If the model is right about them, what is the
# coverage of each under aps, and under thr?
#
# <details><summary>Hint</summary>
#
# Only the bar that the line passes through depends on $U$. What fraction of it lies under the line?
#
# </details>
# <details><summary>Solution</summary>
#
# For A the line cuts the first bar. The set is {cat} with probability $0.81 / 0.95 = 0.853$, and
# otherwise empty. For C it cuts the third, which runs from 0.74 to 1. The set is all three labels
# with probability $0.07 / 0.26 = 0.269$, and otherwise {cat, dog}.
#
# The coverage is $0.853 \times 0.95 = 0.81$ for A, and $0.74 + 0.269 \times 0.26 = 0.81$ for C. thr
# gives {cat} for both, which covers 0.95 for A and only 0.46 for C.
#
# </details>
#
# **2.** aps can fill a set with labels of tiny probability. The *raps* score (Angelopoulos et al.,
# 2021) adds a fixed penalty for each step down the ranking. Try `score="raps"` with several values
# of `penalty`. What do you gain, and what do you lose?
#
# <details><summary>Hint</summary>
#
# Watch the mean size, and the coverage of the hardest fifth of the images.
#
# </details>
# <details><summary>Solution</summary>
#
# ```python
# hard = np.isin(test, fifths["Hardest fifth"])
# for penalty in 0, 0.01, 0.1, 1:
#     raps = conformal.calibrate(
#         probs[cal], labels[cal], alpha, "raps", penalty=penalty
#     )
#     s = raps.predict(probs[test], seed=1)
#     covered = metrics.coverage(s[hard], labels[test][hard])
#     print(f"{penalty}: size {metrics.set_size(s):.2f}, hard {covered:.3f}")
# ```
#
# A moderate penalty makes the sets smaller, and lowers the coverage of hard images. A very large
# one gives every image nearly the same number of labels. To choose a penalty in earnest, use images
# other than the calibration set, or the score is no longer fixed beforehand.
#
# </details>
#
# **3.** SGD's aps sets were uneven because its probabilities are wrong. Mend that, without losing
# the guarantee.
#
# <details><summary>Hint</summary>
#
# Chapter 1 mended it with a temperature. Which images may you use to choose that number?
#
# </details>
# <details><summary>Solution</summary>
#
# Set 1,000 images aside to choose the temperature. Calibrate and test on the others.
#
# ```python
# tune, rest = conformal.calibration_split(len(labels), 1000, seed=1)
# logits = np.log(clean["sgd"].probs)
# T = min(
#     np.linspace(1, 5, 41),
#     key=lambda T: metrics.nll(softmax(logits[tune] / T, 1), labels[tune]),
# )
# scaled = by_confidence(softmax(logits[rest] / T, 1), labels[rest], "aps")
# print(pd.concat({"SGD": groups["sgd", "aps"], "scaled": scaled}, axis=1))
# ```
#
# The coverage is now much more even, and the sets of the hard images are larger. The two kinds of
# calibration do different jobs, and work well together.
#
# </details>
#
# ## References
#
# - Angelopoulos, Bates, Malik and Jordan (2021). [Uncertainty sets for image classifiers using
#   conformal prediction](https://arxiv.org/abs/2009.14193). *ICLR*.
# - LeCun, Bottou, Bengio and Haffner (1998). Gradient-based learning applied to document
#   recognition. *Proceedings of the IEEE*.
# - Romano, Sesia and Candès (2020). [Classification with valid and adaptive
#   coverage](https://arxiv.org/abs/2006.02544). *NeurIPS*.
# - Sadinle, Lei and Wasserman (2019). [Least ambiguous set-valued classifiers with bounded error
#   levels](https://arxiv.org/abs/1609.00451). *Journal of the American Statistical Association*.
