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
# # Calibration and credible sets
#
# A network looks at a photograph and says "cat, 0.9". Training makes such numbers large for the
# right label, but does not make them match how often it is right. **When a classifier says 90%, is
# it right nine times in ten? And if it is, can we turn its probabilities into a short list of
# labels that holds the truth as often as we ask?**
#
# *You will be able to*
#
# - draw a reliability diagram, and compute a calibration error without being misled by it;
# - correct a network's probabilities with one fitted number, its temperature;
# - turn probabilities into sets of labels, and measure how often they hold the true one.
#
# *You need* basic probability, NumPy, and to know what a softmax is. *It runs* in about 15 seconds,
# with no download and no training.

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

pd.set_option("display.float_format", "{:.3f}".format)
plt.rcParams["figure.dpi"] = 140
plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})
plt.rcParams["figure.constrained_layout.use"] = True
CAPTION = "CIFAR-10 test images, overnight scale"

# %% [markdown]
# ## Three models, and what they claim
#
# CIFAR-10 has 10,000 test photographs in $K = 10$ classes. For an image $x$, a model gives each
# label $k$ a probability $p_k(x)$, and the $K$ probabilities sum to one. The book's package comes
# with these numbers for several small convolutional networks, trained on two CPU cores (its
# *overnight scale*). We use three:
#
# - **SGD** is one network, trained in the ordinary way, by stochastic gradient descent.
# - **ENS**, an ensemble, averages the probabilities of five such networks.
# - **SGHMC** averages over 30 networks, drawn by a Bayesian sampling method.
#
# Chapters 4 to 8 explain how they are made. Until then a model is just a table, with a row for each
# image and a column for each label. The largest entry in a row is the model's **confidence**, and
# its column is the model's prediction.

# %%
run = results.shipped("cifar10")
clean = {p.method: p for p in run.predictions() if p.severity == 0}
probs = {name: clean[name].probs for name in ("sgd", "ens", "sghmc")}
labels = clean["sgd"].labels

claims = {
    name: [p.max(axis=1).mean(), metrics.accuracy(p, labels)]
    for name, p in probs.items()
}
pd.DataFrame(claims, index=["mean confidence", "accuracy"])

# %% [markdown]
# SGD and SGHMC are both right about three times in four. Yet SGD's mean confidence is nine in ten,
# and SGHMC's under seven in ten. If you passed the images of low confidence to a person, the first
# model would send you too few and the second too many.
#
# ## The reliability diagram
#
# One prediction can't be checked. If the forecast gives rain a chance of 70% and the day stays dry,
# the forecast was not wrong. But we can collect *all* the days on which it said 70%, and count how
# many were wet.
#
# So sort the images into bins by confidence, and in each bin compare the mean confidence with the
# fraction of predictions that were right. Plotting one against the other gives a **reliability
# diagram**.

# %% tags=["hide-input"] mystnb={"image": {"alt": "Reliability diagrams for three models, with the number of images in each bin below. SGD's curve lies under the diagonal, ENS's on it and SGHMC's above it. Most of SGD's images fall in the last bin."}}
shape = {"sharex": True, "sharey": "row", "height_ratios": [3, 1.1]}
figure, axes = plt.subplots(2, 3, figsize=(8, 4.4), **shape)
for (top, bottom), (name, p) in zip(axes.T, probs.items(), strict=True):
    x, right, counts = metrics.reliability_curve(p, labels)
    colour, error = plots.COLOURS[name], 2 * np.sqrt(x * (1 - x) / counts)
    top.fill_between(x, x - error, x + error, color="0.88", linewidth=0)
    top.plot([0, 1], [0, 1], color="black", linewidth=0.7)
    top.plot(x, right, "o-", color=colour, markersize=4)
    top.set(title=name.upper(), xlim=(0, 1.02), ylim=(0, 1.02))
    edges = np.linspace(0, 1, 16)
    bottom.hist(p.max(axis=1), edges, color=colour, rwidth=0.85)
    bottom.set_xlabel("Confidence")
axes[0, 0].set_ylabel("Accuracy in the bin")
axes[1, 0].set_ylabel("Images")
figure.suptitle(CAPTION, fontsize=11)
plt.show()

# %% [markdown]
# If confidence matches accuracy, the curve follows the diagonal, to within the grey band of
# sampling noise (two standard errors). SGD lies below it: its confidence exceeds its accuracy, and
# it is **overconfident**. SGHMC lies above, and is **underconfident**. Always read the histogram
# too. The points on the left rest on a handful of images, and SGD's last on more than half of them.
#
# We can now say what we are asking for. Draw an image $X$ and its label $Y$ at random. A model is
# **calibrated** if, for every vector of probabilities $q$ that it ever gives,
#
# $$
# \Pr\big(Y = k \mid p(X) = q\big) = q_k \quad \text{for every label } k.
# $$
#
# In words: among the images that get the answer "cat 0.7, dog 0.2, deer 0.1", seven in ten are
# cats, two are dogs and one is a deer. With ten classes no two images get quite the same answer, so
# we can test only consequences of this. The reliability diagram tests one, for the *top* label.
#
# ## One number: the expected calibration error
#
# To summarise the diagram, take each bin's distance from the diagonal and weight it by the bin's
# share of the images. That is the **expected calibration error** (Naeini et al., 2015):
#
# $$
# \text{ECE} = \sum_{\text{bins } b} \text{share}_b \,
# \big|\, \text{accuracy}_b - \text{confidence}_b \,\big|.
# $$


# %%
def ece(p, y, bins=15):
    confidence, right = p.max(axis=1), p.argmax(axis=1) == y
    bin_of = np.ceil(confidence * bins)
    total = 0.0
    for b in np.unique(bin_of):
        rows = bin_of == b
        gap = right[rows].mean() - confidence[rows].mean()
        total += rows.mean() * abs(gap)
    return total


for name, p in probs.items():
    print(f"{name:>5}: ECE = {ece(p, labels):.3f}")

# %% [markdown]
# An ECE of 0.1 means that the confidence is typically ten *points* (hundredths) from the accuracy,
# in either direction. It is widely quoted, and it has four traps.
#
# **Trap 1: a useless model can score perfectly.** Ignore the image, and give every label the
# probability 0.1. That model is right one time in ten, so its ECE is 0. A calibrated model need not
# be an accurate one.
#
# **Trap 2: wide bins hide errors.** Suppose a model says 0.6 on half of the images and gets 80% of
# those right, and says 0.9 on the others and gets 70% right. Every claim is 20 points out. Put them
# all in one bin, and both confidence and accuracy are 0.75. Errors of opposite sign cancel within a
# bin, so with plenty of data binning can only understate the truth (Kumar et al., 2019).
#
# **Trap 3: narrow bins invent errors.** A bin's accuracy is a noisy estimate, and the absolute
# value turns noise of either sign into error. To see how much, we need a model that is exactly
# calibrated. There is a simple way to get one, which we shall use again: keep a real model's
# probabilities, and *draw each label from them*. Any ECE that we then measure is noise.

# %%
rng = np.random.default_rng(0)


def draw_labels(p):
    return rng.multinomial(1, p).argmax(axis=1)


def noise(images, bins):
    p = probs["ens"][:images]
    return np.mean([ece(p, draw_labels(p), bins) for _ in range(20)])


sizes = [100, 200, 500, 1000, 2000, 5000, 10_000]
floor = {bins: [noise(m, bins) for m in sizes] for bins in (50, 15, 5)}

# %% tags=["hide-input"] mystnb={"image": {"alt": "Measured ECE of a perfectly calibrated model against the number of images, on logarithmic axes, for 5, 15 and 50 bins. It falls as the images increase and is higher with more bins."}}
figure, ax = plt.subplots(figsize=(6, 3.4))
colour, ticks = plots.COLOURS["ens"], [0.005, 0.01, 0.02, 0.05, 0.1]
for bins, style in zip(floor, ("^:", "o-", "s--"), strict=True):
    ax.loglog(sizes, floor[bins], style, color=colour, label=f"{bins} bins")
ax.set_yticks(ticks, map(str, ticks))
ax.set(xlabel="Images", ylabel="Measured ECE (the truth is 0)")
ax.set_title("ENS on CIFAR-10, overnight scale; simulated labels", size=11)
ax.legend(frameon=False)
plt.show()

# %% [markdown]
# On 500 images, with the usual 15 bins, a *perfect* model scores about 0.04. That is nearly twice
# what the real ENS scored on 10,000. The noise halves only when the images are multiplied by four.
# So never compare ECEs from different numbers of images or bins.
#
# **Trap 4: it sees only the top label.** The other nine probabilities could be nonsense.
#
# A measure that avoids all four traps is the training loss itself, the **negative log likelihood**
# (NLL), also called the log loss or cross-entropy: the mean of $-\log p_Y(X)$. It has no bins, it
# sees the true label however low that is ranked, and it is high for the model that ignores the
# image. If an image's label follows the *true* probabilities $q$, and the model says $p$, the
# expected loss is
#
# $$
# \begin{aligned}
# -\sum_k q_k \log p_k = &-\sum_k q_k \log q_k \\
# &+ \sum_k q_k \log \frac{q_k}{p_k}.
# \end{aligned}
# $$
#
# The first term does not depend on the model. The second is the Kullback–Leibler (KL) divergence,
# which is zero when $p = q$ and positive otherwise. So the true probabilities have the least
# expected loss, and a loss with that property is called **proper**.
#
# Why, then, is a network trained on the NLL not calibrated? Because it minimises the NLL of its
# *training* images. Once it gets nearly all of those right, the way to lower the loss further is to
# raise its confidence towards 1. That matches its accuracy on them, but not on new images.
#
# ## Temperature scaling
#
# If the confidence is too high everywhere, we can lower it everywhere. Take the network's
# **logits** $z$, the outputs that go into the softmax, and divide them by a **temperature** $T$. As
# $p_k \propto e^{z_k}$, we need not even have the logits:
#
# $$
# p^{(T)}_k = \frac{e^{z_k / T}}{\sum_j e^{z_j / T}} = \frac{p_k^{1/T}}{\sum_j p_j^{1/T}}.
# $$
#
# A temperature above 1 flattens the probabilities, and one below 1 sharpens them. Neither changes
# the order of the labels, so the accuracy stays as it was. Following Guo et al. (2017), we choose
# the $T$ with the lowest NLL on 1,000 images that were not used in training, and judge it on the
# other 9,000.


# %%
def temper(p, T):
    return softmax(np.log(p) / T, axis=-1)


def fit_temperature(p, y):
    def loss(T):
        return metrics.nll(temper(p, T), y)

    return minimize_scalar(loss, bounds=(0.2, 10)).x


tune, test = conformal.calibration_split(len(labels), 1000, seed=1)
best = {m: fit_temperature(p[tune], labels[tune]) for m, p in probs.items()}
tempered = {name: temper(p, best[name]) for name, p in probs.items()}

report = pd.DataFrame({"T": best})
for measure in metrics.ece, metrics.nll:
    for when, models in ("before", probs), ("after", tempered):
        report[f"{measure.__name__.upper()} {when}"] = {
            name: measure(p[test], labels[test])
            for name, p in models.items()
        }
report

# %% tags=["hide-input"] mystnb={"image": {"alt": "Left: SGD's negative log likelihood against temperature, with its minimum a little below 3. Right: its reliability curve, far below the diagonal at temperature 1 and on the diagonal at the fitted temperature."}}
p, colour = probs["sgd"], plots.COLOURS["sgd"]
figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3.5))
grid = np.linspace(1, 8, 50)
losses = [metrics.nll(temper(p[tune], T), labels[tune]) for T in grid]
left.plot(grid, losses, color=colour)
left.axvline(best["sgd"], color="black", linewidth=0.7)
left.set(xlabel="Temperature T", ylabel="NLL on the 1,000 tuning images")
right.plot([0, 1], [0, 1], color="black", linewidth=0.7)
for T, style, shade in (1, "s--", "0.5"), (best["sgd"], "o-", colour):
    curve = metrics.reliability_curve(temper(p[test], T), labels[test])
    line = {"color": shade, "markersize": 4, "label": f"T = {T:.2g}"}
    right.plot(curve.confidence, curve.accuracy, style, **line)
right.set(xlabel="Confidence", ylabel="Accuracy on the other 9,000")
right.legend(frameon=False)
figure.suptitle(f"SGD on {CAPTION}", fontsize=11)
plt.show()

# %% [markdown]
# One number, at the bottom of the curve on the left, puts SGD's whole reliability curve on the
# diagonal. A temperature below 1 more than halves SGHMC's ECE.
#
# But look at ENS in the table. Scaling improves its NLL and makes its ECE much *worse*. The ECE
# measures the top probability, which was already about right. The NLL also depends on the smaller
# ones, and one temperature can't correct those without disturbing the top. Sets will show what is
# wrong with them.

# %% [markdown]
# <!-- interactive: temperature -->

# %% [markdown]
# ## Credible sets
#
# Often the useful answer is not one label but a short list: the diagnoses that a doctor should not
# yet rule out. Choose an error tolerance $\alpha$, say 0.05. We want a **prediction set** $C(x)$
# that holds the true label a fraction $1 - \alpha$ of the time. We judge sets by two numbers: their
# **coverage**, the fraction that hold the true label, and their mean **size**. Either is easy
# alone. The set of all ten labels always covers, and tells you nothing.
#
# If we believe the model, the recipe is plain. Take labels, the most probable first, until their
# total probability exceeds $1 - \alpha$. That is the **credible set**, or *cred* for short.

# %% tags=["hide-input"] mystnb={"image": {"alt": "For an easy, a middling and a hard image, bars of probability stacked like a staircase, the most probable label first. Bars are coloured until the staircase passes 0.95, which takes more labels for the harder images."}}
names = "plane car bird cat deer dog frog horse ship truck"
p, classes = probs["ens"], np.array(names.split())
set_sizes = conformal.credible_sets(p, 0.05).sum(axis=1)
figure, axes = plt.subplots(1, 3, figsize=(8, 3.3), sharey=True)
for ax, size in zip(axes, (1, 3, 5), strict=True):
    row = np.argmax(set_sizes == size)  # the first image with such a set
    order = np.argsort(-p[row])[:7]
    q, kept = p[row, order], conformal.credible_sets(p[[row]], 0.05)[0]
    shades = np.where(kept[order], plots.COLOURS["ens"], "#BBBBBB")
    ax.bar(classes[order], q, 0.8, q.cumsum() - q, color=shades, ec=shades)
    ax.axhline(0.95, color="black", linewidth=0.7)
    ax.tick_params(axis="x", rotation=60)
    title = f"Image {row}: {kept.sum()} kept, mass {p[row] @ kept:.3f}"
    ax.set(xlabel="Label", ylim=(0, 1.03))
    ax.set_title(title, fontsize=10)
axes[0].set_ylabel("Running total of probability")
figure.suptitle(f"ENS on {CAPTION}. The line is at 0.95.", fontsize=11)
plt.show()

# %% [markdown]
# Each bar starts where the last one ended, and the set is complete once the staircase crosses the
# line. The more evenly the probability is spread, the more labels that takes.
#
# A label is kept exactly when its bar *starts* at or below the line. Write $m(x, y)$ for that
# starting height, the **mass above** $y$: the total probability of the labels ranked before it.
# Then
#
# $$
# C_\text{cred}(x) = \{\, y : m(x, y) \le 1 - \alpha \,\}.
# $$
#
# In code, a batch of sets is a table of true and false, of the same shape as the probabilities.


# %%
def credible_sets(p, alpha):
    order = np.argsort(-p, axis=1, kind="stable")
    q = np.take_along_axis(p, order, axis=1)  # the largest first
    kept = q.cumsum(axis=1) - q <= 1 - alpha
    return np.take_along_axis(kept, order.argsort(axis=1), axis=1)


for name, p in probs.items():
    sets = credible_sets(p, 0.05)
    covered, size = metrics.coverage(sets, labels), metrics.set_size(sets)
    print(f"{name:>5}: coverage {covered:.3f}, mean size {size:.2f}")

# %% [markdown]
# We asked all three for 95%. SGD's sets are the smallest, and cover only 86.5%. SGHMC's are the
# largest, and cover 99%. ENS comes close. Now let us vary $\alpha$, and count the sets that miss.

# %% tags=["hide-input"] mystnb={"image": {"alt": "The fraction of credible sets that miss, against alpha, on logarithmic axes. SGD lies above the diagonal for most alphas and SGHMC below it. ENS crosses it, and misses too often at small alpha. SGD after temperature scaling lies below it."}}
alphas, ticks = np.geomspace(0.003, 0.3, 15), [0.003, 0.01, 0.05, 0.1, 0.3]
curves = probs | {"sgd, scaled": tempered["sgd"]}
figure, ax = plt.subplots(figsize=(6, 4))
ax.loglog(alphas, alphas, color="black", linewidth=0.7, label="As asked")
for name, style in zip(curves, ("o-", "s-", "^-", "x--"), strict=True):
    each = (credible_sets(curves[name][test], a) for a in alphas)
    missed = [1 - metrics.coverage(sets, labels[test]) for sets in each]
    colour = plots.COLOURS[name.split(",")[0]]
    ax.plot(alphas, missed, style, color=colour, ms=4, label=name.upper())
ax.set_xticks(ticks, map(str, ticks))
ax.set_yticks([0.001, 0.01, 0.1], ["0.001", "0.01", "0.1"])
ax.set(xlabel="Error tolerance α", ylabel="Fraction of sets that miss")
ax.set_title(f"Credible sets on {CAPTION}", fontsize=11)
ax.legend(frameon=False)
plt.show()

# %% [markdown]
# Above the diagonal, sets miss more often than we allowed. Follow ENS from right to left. Asked to
# miss one image in a hundred, it misses more than two, despite its excellent ECE. This is the
# fourth trap: the probabilities that ENS gives to its low-ranked labels are too small.
#
# From here on we follow Scemama and Kapusta (2024), the paper behind this book, and use the two
# words "overconfident" and "underconfident" for *sets*. A model is **overconfident** at a given
# $\alpha$ if its credible sets cover less than $1 - \alpha$, and **underconfident** if they cover
# more. One model can be both, at different $\alpha$.
#
# There is a puzzle left in the figure. SGD after scaling looked perfectly calibrated, yet at
# $\alpha = 0.05$ it misses only about half as often as we allowed. Did we overdo the temperature?
#
# ## Why a perfect model over-covers
#
# Take the probabilities $(0.90, 0.08, 0.02)$, and suppose that they are exactly right. One label
# gives 0.90, which is not enough. Two give 0.98. No set gives 0.95, because labels come whole, and
# the recipe always rounds up.
#
# In general, write $M(x)$ for the total probability in the credible set of $x$. The set depends on
# the image only through $p(x)$. So if the model is calibrated, the chance that the set covers,
# given $p(x)$, is the sum of its labels' probabilities, which is $M(x)$. Average over images:
#
# $$
# \Pr\big(Y \in C_\text{cred}(X)\big) = \mathbb E\big[M(X)\big] > 1 - \alpha,
# $$
#
# since *every* $M(x)$ exceeds $1 - \alpha$. Let us try it, with labels drawn from the model.

# %%
p = tempered["sgd"][test]
sets = credible_sets(p, 0.05)
mass = (p * sets).sum(axis=1)
drawn = np.mean([metrics.coverage(sets, draw_labels(p)) for _ in range(20)])
real = metrics.coverage(sets, labels[test])
print(f"Mean mass of the sets: {mass.mean():.3f}")
print(f"Coverage of drawn labels: {drawn:.3f}; of real labels: {real:.3f}")

# %% tags=["hide-input"] mystnb={"image": {"alt": "A histogram of the total probability in each credible set. It is spread between 0.95 and 1, with nothing below the target of 0.95 and a mean near 0.97."}}
figure, ax = plt.subplots(figsize=(6, 3.2))
ax.hist(mass, np.linspace(0.93, 1, 36), color=plots.COLOURS["sgd"])
ax.axvline(0.95, color="black", linewidth=0.7, label="Asked for")
ax.axvline(mass.mean(), color="black", linestyle="--", label="Mean")
ax.set(xlabel="Total probability in the set, M(x)", ylabel="Images")
ax.set_title(f"Scaled SGD on {CAPTION}", fontsize=11)
ax.legend(frameon=False, loc="upper left")
plt.show()

# %% [markdown]
# Every set overshoots the solid line, by anything up to five points. A perfectly calibrated model
# with these probabilities would cover 97%, and the real labels give nearly the same. The
# temperature was not to blame.
#
# So by the paper's definition a perfect model is "underconfident", and a little over-coverage is no
# evidence against a model. To ask whether the *probabilities* are too flat, compare the coverage
# with the mean mass of the sets, not with $1 - \alpha$.
#
# Credible sets, then, cover too little when the model is overconfident, and too much even when it
# is perfect. Chapter 2 mends both with one idea: count the misses on held-out data.
#
# ## What to remember
#
# - A model is calibrated when its probabilities match frequencies. It need not be accurate.
# - The ECE depends on the bins and the number of images, and sees only the top label. Read it
#   beside the accuracy and a proper loss such as the NLL.
# - Temperature scaling mends much with one number, and leaves the predictions as they were.
# - A credible set takes labels until their mass exceeds $1 - \alpha$. Whether it covers too little
#   or too much depends on $\alpha$ as well as on the model.
# - Even a perfect model's credible sets over-cover, because labels come whole.
#
# ## Check yourself
#
# **Q1.** With 15 bins, your model has an ECE of 0.04 on 500 images, and a rival has 0.02 on 10,000.
# Which is better calibrated?
#
# <details><summary>A. The rival, since its ECE is half as large</summary>
#
# **No.** A measured ECE includes sampling noise, and there is more of it on fewer images.
#
# </details>
# <details><summary>B. Yours, since it got so close with so few images</summary>
#
# **No.** Your 0.04 might be all noise, but it might also be mostly real error.
#
# </details>
# <details><summary>C. These two numbers can't tell us</summary>
#
# **Right.** A perfect model can score 0.04 on 500 images. Measure both on the same images.
#
# </details>
#
# **Q2.** You divide a network's logits by $T = 3$. What happens to its accuracy and credible sets?
#
# <details><summary>A. The accuracy stays the same, and the sets grow</summary>
#
# **Right.** The labels keep their order, but it takes more of them to pass $1 - \alpha$.
#
# </details>
# <details><summary>B. The accuracy falls, and the sets grow</summary>
#
# **No.** That confuses confidence with accuracy. The largest logit is still the largest.
#
# </details>
# <details><summary>C. Neither changes, since the labels keep their order</summary>
#
# **No.** The order fixes which label comes next, but the probabilities fix where the set stops.
#
# </details>
#
# **Q3.** A calibrated model says $(0.70, 0.22, 0.05, 0.03)$. At $\alpha = 0.1$, how often does the
# credible set of such an image hold the true label?
#
# <details><summary>A. 90% of the time</summary>
#
# **No.** Calibration makes the coverage equal the set's mass, which is more than we asked for.
#
# </details>
# <details><summary>B. 92% of the time</summary>
#
# **Right.** The second label takes the total past 0.90, to 0.92, and the set stops there.
#
# </details>
# <details><summary>C. 70% of the time</summary>
#
# **No.** That stops short of the line. The label that crosses it is kept.
#
# </details>
#
# ## Exercises
#
# **1.** A calibrated model gives half of its images $(0.97, 0.02, 0.01)$, and the other half
# $(0.60, 0.30, 0.10)$. Find the coverage and mean size of its credible sets at $\alpha = 0.05$.
# Then make the coverage exactly 0.95 *for each kind of image*. You may toss a coin.
#
# <details><summary>Hint</summary>
#
# The label that crosses the line brings more probability than you need. Keep it only sometimes.
#
# </details>
# <details><summary>Solution</summary>
#
# The sets have one label and three, with masses 0.97 and 1: coverage 0.985, and mean size 2.
#
# For the second kind of image, two labels give 0.90, and we need half of the last label's 0.10.
# Keep it with probability one half. For the first kind, keep the top label with probability
# $0.95 / 0.97$, and otherwise return an empty set. You have invented the aps sets of Chapter 3.
#
# </details>
#
# **2.** We fitted SGD's temperature on clean images. Does it still serve when they are blurred,
# noisy or foggy? `run.predictions("sgd")` also yields corrupted images, at five severities.
#
# <details><summary>Hint</summary>
#
# Each item has `.probs`, `.labels`, `.severity` and `.index`, the clean image that each row is a
# copy of. Leave out copies of the tuning images, and mind the third trap.
#
# </details>
# <details><summary>Solution</summary>
#
# ```python
# for shifted in run.predictions("sgd"):
#     rows = np.flatnonzero(np.isin(shifted.index, test))[:1500]
#     p, y = shifted.probs[rows], shifted.labels[rows]
#     error = metrics.ece(temper(p, best["sgd"]), y)
#     wanted = fit_temperature(p, y)
#     print(f"{shifted.severity}: ECE {error:.3f}, best T {wanted:.1f}")
# ```
#
# Under strong corruption the model is overconfident again, and the temperature that it would need
# rises with the severity. Calibration belongs to a model *and* a distribution of data. Chapter 11
# returns to this.
#
# </details>
#
# **3.** Spoil ENS so that its accuracy and its ECE stay exactly as they are, but its credible sets
# cover less than 90% at $\alpha = 0.05$.
#
# <details><summary>Hint</summary>
#
# Leave each row's largest entry alone. What can you do with the other nine?
#
# </details>
# <details><summary>Solution</summary>
#
# Hand the same nine numbers to the wrong labels, by reversing their order.
#
# ```python
# p = probs["ens"]
# rows, rest = np.arange(len(p))[:, None], np.argsort(-p, axis=1)[:, 1:]
# spoilt = p.copy()
# spoilt[rows, rest] = p[rows, rest[:, ::-1]]
# for q in p, spoilt:
#     covered = metrics.coverage(credible_sets(q, 0.05), labels)
#     print(ece(q, labels), covered, metrics.nll(q, labels))
# ```
#
# The ECE is unchanged, but the NLL rises.
#
# </details>
#
# ## References
#
# - Guo, Pleiss, Sun and Weinberger (2017). [On calibration of modern neural
#   networks](https://arxiv.org/abs/1706.04599). *ICML*.
# - Kumar, Liang and Ma (2019). [Verified uncertainty
#   calibration](https://arxiv.org/abs/1909.10155). *NeurIPS*.
# - Naeini, Cooper and Hauskrecht (2015). [Obtaining well calibrated probabilities using Bayesian
#   binning](https://ojs.aaai.org/index.php/AAAI/article/view/9602). *AAAI*.
# - Scemama and Kapusta (2024). [On the out-of-distribution coverage of combining split conformal
#   prediction and Bayesian deep learning](https://arxiv.org/abs/2311.12688). *TMLR*.
