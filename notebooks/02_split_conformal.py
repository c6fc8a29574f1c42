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
# # Split conformal prediction
#
# In Chapter 1 we asked a network for sets that hold the true label 95% of the time, and got 86.5%.
# **Can we get the coverage that we ask for from any model at all, with a proof?** We can, and the
# proof is a few lines of counting. The harder part is to see exactly what it promises.
#
# *You will be able to*
#
# - turn any classifier's probabilities into sets with guaranteed coverage, and prove the guarantee;
# - choose how many examples to hold out, from the spread of the coverage;
# - say what the guarantee leaves out, and recognise the two ways to lose it.
#
# *You need* Chapter 1, for coverage and credible sets, and the binomial distribution. *It runs* in
# about 15 seconds, with no download and no training.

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
import itertools
import math
from fractions import Fraction

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from helpers import conformal, metrics, plots, results
from scipy import stats

pd.set_option("display.float_format", "{:.3f}".format)
plt.rcParams["figure.dpi"] = 140
plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})
plt.rcParams["figure.constrained_layout.use"] = True
CAPTION = "SGD on CIFAR-10 test images, overnight scale"
COLOUR = plots.COLOURS["sgd"]

# %% [markdown]
# ## The idea: a new image is nothing special
#
# We keep the overconfident SGD network of Chapter 1. Give it an image whose label we know, and note
# the probability that it puts on that *true* label. Usually it is high. Now and then the network is
# badly wrong, and it is tiny.
#
# Do that for nine images that the network has never seen, and put the nine numbers in order. They
# cut the line into ten gaps. A tenth image arrives, from the same source. In which gap will its
# number fall? It is just one of ten images, and as likely as any other to be the best, the second
# best, or the worst. So each gap should have a chance of one in ten. Let us try it many times, with
# a fresh ten each time.

# %%
run = results.shipped("cifar10")
clean = {p.method: p for p in run.predictions() if p.severity == 0}
probs, labels = clean["sgd"].probs, clean["sgd"].labels
p_true = probs[np.arange(len(labels)), labels]

rng = np.random.default_rng(0)
tens = [rng.choice(p_true, 10, replace=False) for _ in range(20_000)]
place = np.array([(ten >= ten[-1]).sum() for ten in tens])  # 1 is the best
shares = np.bincount(place)[1:] / len(place)

# %% tags=["hide-input"] mystnb={"image": {"alt": "Left: a histogram of the probability given to the true label, piled up near 1 with a smaller pile near 0. Right: the place of a new image among ten, a flat histogram with a tenth of the trials in each place."}}
figure, (left, ax) = plt.subplots(1, 2, figsize=(8, 3.2))
left.hist(p_true, 20, color=COLOUR, rwidth=0.9)
left.set(xlabel="Probability given to the true label", ylabel="Images")
ax.bar(range(1, 11), shares, color=[COLOUR] * 9 + ["0.6"])
ax.axhline(0.1, color="black", linewidth=0.7)
ax.set(xlabel="The new image's place (1 = best)", xticks=range(1, 11))
ax.set_ylabel("Share of 20,000 trials")
figure.suptitle(CAPTION, fontsize=11)
plt.show()

# %% [markdown]
# The numbers themselves, on the left, have a distribution that depends on everything about the
# network. Their *ranks*, on the right, are uniform, and barring ties would be for any network.
#
# That gives us a set. The new image does worse than all nine only one time in ten (the grey bar).
# So take the lowest of the nine probabilities as a cut-off, and keep every label of the new image
# that reaches it. We don't know which label is the true one, but we know that it makes the cut nine
# times in ten. We have 90% coverage, and we never trusted a probability. We only compared them.
#
# ## The method
#
# In general we need a **score** $s(x, y)$: any number that is large when label $y$ looks wrong for
# image $x$. In this chapter it is $s(x, y) = 1 - p_y(x)$, which is called *thr*. We also need $n$
# labelled **calibration** examples, split off from the data before training, which is the "split"
# in the method's name. (The word is overworked. Nothing here calibrates the probabilities in the
# sense of Chapter 1.)
#
# 1. Score each calibration example's true label: $s_i = s(X_i, Y_i)$.
# 2. Let the **threshold** $\tau$ be the $k$-th smallest of those scores, where
#    $k = \lceil (n + 1)(1 - \alpha) \rceil$. If $k > n$, let $\tau = \infty$.
# 3. For a new image, score every label, and keep those that do not exceed the threshold:
#
# $$
# C(x) = \{\, y : s(x, y) \le \tau \,\}.
# $$
#
# The brackets $\lceil\ \rceil$ round up, and in this chapter $k$ is a rank, not a label. Above we
# had $n = 9$ and $\alpha = 0.1$, so $k = 9$: the largest score, which is the lowest probability.


# %%
def rank(n, alpha):
    # In exact fractions: a rounding error could tip the ceiling over.
    return math.ceil((n + 1) * (1 - Fraction(str(alpha))))


def threshold(scores, alpha):
    k = rank(len(scores), alpha)
    return np.sort(scores)[k - 1] if k <= len(scores) else np.inf


alpha, n = 0.05, 1000
cal, test = conformal.calibration_split(len(labels), n, seed=1)
tau = threshold(1 - probs[cal, labels[cal]], alpha)
sets = 1 - probs[test] <= tau

cred = conformal.credible_sets(probs[test], alpha)
print(f"k = {rank(n, alpha)}: keep labels of probability ≥ {1 - tau:.5f}")
for name, s in ("credible", cred), ("conformal", sets):
    covered, size = metrics.coverage(s, labels[test]), metrics.set_size(s)
    print(f"{name:>9} sets: coverage {covered:.3f}, mean size {size:.2f}")

# %% [markdown]
# The same network now covers about 95%, with larger sets. Look at the cut-off: this network's
# probabilities are so extreme that labels with less than one in a thousand must be kept. In the
# package, these steps are `conformal.calibrate` and its result's `predict`.
#
# ## The guarantee, and its proof
#
# We said that the new image is "nothing special". The exact word is **exchangeable**. Random
# variables are exchangeable if their joint distribution stays the same when you reorder them, so
# that their order tells you nothing. Independent draws from one distribution are exchangeable. So
# are cards dealt from a shuffled pack, although they are not independent, and that is why a random
# split of a fixed test set will do.
#
# **Theorem** (Vovk et al., 2005; Lei et al., 2018). Suppose that the $n$ calibration examples and a
# new one, $(X_{n+1}, Y_{n+1})$, are exchangeable, and that the score function was fixed without
# looking at any of them. Then
#
# $$
# \Pr\big(Y_{n+1} \in C(X_{n+1})\big) \ge 1 - \alpha.
# $$
#
# If also no two scores are ever equal, then
#
# $$
# \Pr\big(Y_{n+1} \in C(X_{n+1})\big) < 1 - \alpha + \frac1{n + 1}.
# $$
#
# **Proof.** Let $s_{n+1}$ be the score of the new example's true label. We never see it, but we can
# reason about it. Applying one fixed function to exchangeable examples gives exchangeable scores,
# $s_1, \dots, s_{n+1}$. Call an example *low* if fewer than $k$ of the other $n$ scores are
# strictly smaller than its own.
#
# *Step 1: the set covers exactly when the new example is low.* By definition the set covers when
# $s_{n+1} \le \tau$. If that holds, only the $k - 1$ calibration scores before $\tau$ can be
# strictly smaller than $s_{n+1}$, so it is low. If it fails, the first $k$ are all strictly
# smaller, so it is not. (When $k = n + 1$, every example is low and every set is full, so they
# still agree.)
#
# *Step 2: every example has the same chance of being low.* The definition of "low" treats all
# $n + 1$ examples alike, and by exchangeability so does their distribution. Let $L$ be the number
# of low examples. Its mean is the sum of those $n + 1$ equal chances, so
#
# $$
# \Pr(\text{the new example is low}) = \frac{\mathbb E[L]}{n + 1}.
# $$
#
# *Step 3: count.* Sort all $n + 1$ scores. Each of the first $k$ has at most $k - 1$ before it, so
# it is low. Hence $L \ge k$, whatever the scores are, and
#
# $$
# \text{coverage} \ge \frac{k}{n + 1} \ge 1 - \alpha.
# $$
#
# That is the lower bound, or *floor*. Now for the upper bound, or *ceiling*. If there are no ties,
# each of the later scores has at least $k$ strictly below it, and is not low. Then $L = k$ exactly.
# Rounding up adds less than one, so $k < (n + 1)(1 - \alpha) + 1$, and
#
# $$
# \text{coverage} = \frac{k}{n + 1} < 1 - \alpha + \frac1{n + 1}. \qquad \blacksquare
# $$
#
# The proof is about orderings, so for a small $n$ we can try them all. Deal six scores in each of
# the 720 possible orders, calibrate on the first five and test on the last.


# %%
def exact_coverage(scores, alpha):
    orders = itertools.permutations(scores)
    hits = [new <= threshold(others, alpha) for *others, new in orders]
    return Fraction(int(sum(hits)), len(hits))


distinct = exact_coverage([0.1, 0.2, 0.3, 0.5, 0.8, 0.9], alpha=0.4)
tied = exact_coverage([0.1, 0.2, 0.3, 0.8, 0.8, 0.8], alpha=0.4)
print(f"k = {rank(5, 0.4)}. Coverage: {distinct}; with ties: {tied}")

# %% [markdown]
# We asked for 0.6. With distinct scores the coverage is $k / (n + 1) = 4/6$, between the bounds of
# 0.6 and 0.77. With ties the floor holds but the ceiling does not.
#
# Three things in the proof deserve a second look.
#
# - **The $n + 1$.** The new example is one of the crowd that we rank. The plain $1 - \alpha$
#   quantile of the $n$ scores leaves it out, and can cover too little. And $k \le n$ needs
#   $n \ge 1 / \alpha - 1$: with fewer than 19 examples, a 95% set holds every label.
# - **The ceiling.** At $n = 1{,}000$ the coverage is pinned between 0.950 and 0.951. So the method
#   enlarges sets that cover too little, and just as readily *shrinks* sets that cover more than you
#   asked. Chapter 11 turns on this.
# - **The model never appears.** So the theorem must hold even for a model that outputs noise.

# %%
models = {name: clean[name].probs for name in ("sgd", "ens", "sghmc")}
models["noise"] = rng.dirichlet(np.ones(10), size=len(labels))

splits = [conformal.calibration_split(10_000, n, i) for i in range(150)]
for name, p in models.items():
    rows = []
    for a, b in splits:  # calibrate on a, and test on b
        s = conformal.calibrate(p[a], labels[a], alpha, "thr").predict(p[b])
        rows.append([metrics.coverage(s, labels[b]), metrics.set_size(s)])
    covered, size = np.mean(rows, axis=0)
    print(f"{name:>5}: coverage {covered:.3f}, mean size {size:.2f}")

# %% [markdown]
# And so it does. Noise reaches 95% by keeping more than nine labels in ten. Once sets are
# conformal, their coverage says nothing about the model. Compare models by the size of their sets.
#
# ## The spread of the coverage
#
# The probability in the theorem is over the calibration examples *and* the new one. But you will
# calibrate once, and then use that one threshold for every image to come. If your calibration
# images happened to be easy, your threshold is too low, for good. What coverage will *you* get?
#
# To find out, we treat our 10,000 images as the whole population. We draw a calibration set from
# it, with replacement so that the draws are independent, and find the exact coverage of that
# threshold on the population. Then we do it again, 4,000 times.

# %%
population = np.sort(1 - p_true)


def coverages(n, trials=4000):
    draws = rng.choice(population, size=(trials, n))
    taus = [threshold(scores, alpha) for scores in draws]
    return np.searchsorted(population, taus, "right") / len(population)


seen = {size: coverages(size) for size in (39, 199, 999)}

# %% tags=["hide-input"] mystnb={"image": {"alt": "Histograms of the coverage given by 4,000 calibration sets, for 39, 199 and 999 calibration images. They narrow round 0.95 as the number grows, and a Beta density fits each closely."}}
figure, axes = plt.subplots(1, 3, figsize=(8, 3), sharex=True)
grid = np.linspace(0.82, 1, 400)
for ax, size in zip(axes, seen, strict=True):
    law = stats.beta(rank(size, alpha), size + 1 - rank(size, alpha))
    ax.hist(seen[size], 30, density=True, color=COLOUR, label="Simulated")
    ax.plot(grid, law.pdf(grid), color="black", label="Beta law")
    ax.axvline(0.95, color="black", linewidth=0.7)
    ax.set(title=f"n = {size}", xlabel="Coverage", xlim=(0.82, 1))
axes[0].set_ylabel("Density")
axes[2].legend(frameon=False, loc="upper left", handlelength=1)
figure.suptitle(CAPTION, fontsize=11)
plt.show()

# %% [markdown]
# All three histograms have the mean 0.95, as the theorem says. But with 39 calibration images,
# nearly one user in ten gets less than 90%. The black curves were not fitted to the histograms:
# they depend only on $n$ and $\alpha$. We can derive them.
#
# Suppose that the scores are independent, with a continuous distribution function
# $F(t) = \Pr(s \le t)$. The coverage of a fixed threshold is then $F(\tau)$.
#
# *First, get rid of $F$.* The number $U_i = F(s_i)$ says what fraction of the population scores
# below $s_i$. A random example is in the lowest 30% with probability 0.3, and so on, so $U_i$ is
# uniform on $[0, 1]$, whatever $F$ is. And $F$ keeps the scores in order. So the coverage $F(\tau)$
# is the $k$-th smallest of $n$ independent uniform numbers.
#
# *Then find its density.* For the $k$-th smallest to fall in a tiny interval from $c$ to $c + dc$,
# one of the $n$ numbers must fall there, $k - 1$ of the others below it, and the remaining $n - k$
# above. The chance of that is
#
# $$
# n \, dc \cdot \binom{n - 1}{k - 1} \, c^{k-1} (1 - c)^{n-k}.
# $$
#
# A density proportional to $c^{a-1}(1 - c)^{b-1}$ is called $\text{Beta}(a, b)$. So we have the
# **Beta law** (Vovk, 2012):
#
# $$
# \text{coverage} \sim \text{Beta}(k,\; n + 1 - k).
# $$
#
# Its mean is $k / (n + 1)$, which is the theorem again. Its standard deviation is close to
# $\sqrt{\alpha (1 - \alpha) / (n + 2)}$, so halving the spread takes four times the data. Since the
# law holds for every model, you can choose $n$ before you have one.

# %%
print("Nine calibration sets in ten give a coverage in this range:")
for size in 100, 500, 1000, 10_000:
    k = rank(size, alpha)
    low, high = stats.beta(k, size + 1 - k).interval(0.9)
    print(f"n = {size:>5}: {low:.3f} to {high:.3f}")

# %% [markdown]
# With 1,000 calibration images, expect to be within about a point of 95%. More data narrow the
# range, but they do not move it: however large $n$ is, about half of all calibration sets fall a
# little short. Exercise 2 shows how to add a margin.

# %% [markdown]
# <!-- interactive: coverage -->

# %% [markdown]
# When you *measure* coverage there is a second source of spread, because the test set is finite
# too. On $n'$ test images the two variances add, and the standard deviation is about
#
# $$
# \sqrt{\alpha (1 - \alpha) \left( \frac1n + \frac1{n'} \right)}.
# $$
#
# With $\alpha = 0.05$ and 1,000 images of each kind, that is one point. So one such run that covers
# 93.5% is no cause for alarm. A *mean* of 94.5% over many splits is a bug.
#
# ## Marginal is not conditional
#
# The guarantee is **marginal**: it is an average over all the images that might come. It would be
# met by a method that always covers 95% of the images and never covers the other 5%. What a patient
# wants to hear is **conditional** coverage, that the set covers 95% of cases *like theirs*.
#
# Let us split the test images into groups, first by their true class, and then by whether the
# network's top label was right.

# %%
y = labels[test]
covered = pd.Series(sets[np.arange(len(y)), y])
is_right = probs[test].argmax(axis=1) == y
names = "plane car bird cat deer dog frog horse ship truck"
by_class = covered.groupby(np.array(names.split())[y])
by_outcome = covered.groupby(np.where(is_right, "right", "wrong"))

# %% tags=["hide-input"] mystnb={"image": {"alt": "Coverage within groups of images. By class it ranges from about 0.94 for deer to about 0.98 for cars. Images that the network gets right are always covered, and those that it gets wrong only about 83% of the time."}}
shape = {"sharey": True, "width_ratios": [4, 1]}
figure, axes = plt.subplots(1, 2, figsize=(8, 3.3), **shape)
for ax, groups in zip(axes, (by_class, by_outcome), strict=True):
    g = groups.agg(["mean", "sem"]).sort_values("mean")
    ax.errorbar(g.index, g["mean"], 2 * g["sem"], fmt="o", color=COLOUR)
    ax.axhline(0.95, color="black", linewidth=0.7)
axes[0].set(xlabel="True class", ylabel="Coverage (± 2 standard errors)")
axes[1].set(xlabel="Top label", xlim=(-0.6, 1.6))
figure.suptitle(f"{CAPTION}, α = {alpha}", fontsize=11)
plt.show()

# %% [markdown]
# Deer are covered less than 94% of the time, and the easiest class more than 97%. The right-hand
# panel is starker. Every miss falls on an image that the network got wrong, so on the images where
# you need the set, it covers less than 85%. (Even a perfect model would show such a gap, as these
# two groups are formed after seeing the answer.) Nothing here breaks the theorem, which speaks
# only of the average over all groups.
#
# Could a cleverer method promise $1 - \alpha$ for every single $x$? Not usefully. With continuous
# inputs you never see the same $x$ twice, and without assumptions its neighbours tell you nothing
# about it. A method that makes that promise for every distribution has to return uninformative sets
# (Vovk, 2012; Barber et al., 2021). But for a few groups named in advance, such as the classes, you
# can calibrate each separately, as in Exercise 3. And you can choose a score that spreads the
# misses more evenly, which is the subject of Chapters 3 and 14.
#
# ## How to lose the guarantee
#
# The theorem has two conditions, and the code runs happily without either.
#
# *The score must be fixed beforehand.* If the network was trained on the calibration images, their
# scores are lower than a new image's. Choosing a training epoch or a temperature on them is a
# milder form of the same mistake. Keep three separate sets: to train, to tune, and to calibrate.
#
# *The new example must be exchangeable with the old.* Here is the chapter's first experiment again,
# but now the tenth image is corrupted by noise, blur, bad weather or the like, at the highest of
# five *severities*. (These are the corruptions of the CIFAR-10-C benchmark, regenerated by our own
# code.)

# %%
shifted = next(p for p in run.predictions("sgd") if p.severity == 5)
unseen = np.isin(shifted.index, test)  # no copies of calibration images
p, y = shifted.probs[unseen], shifted.labels[unseen]

new = rng.choice(p[np.arange(len(y)), y], (20_000, 1))
place = 1 + (rng.choice(p_true[cal], (20_000, 9)) > new).sum(axis=1)
shares = np.bincount(place)[1:] / len(place)
print(f"Our 95% sets now cover {metrics.coverage(1 - p <= tau, y):.1%}.")

# %% tags=["hide-input"] mystnb={"image": {"alt": "The place of a corrupted image among nine clean ones. The histogram is no longer flat: it rises towards the worst place, which has about twice its share."}}
figure, ax = plt.subplots(figsize=(6, 3.2))
ax.bar(range(1, 11), shares, color=[COLOUR] * 9 + ["0.6"])
ax.axhline(0.1, color="black", linewidth=0.7)
ax.set(xlabel="The corrupted image's place (1 = best)", xticks=range(1, 11))
ax.set_ylabel("Share of 20,000 trials")
ax.set_title(f"{CAPTION}\nRegenerated corruptions, severity 5", size=11)
plt.show()

# %% [markdown]
# The new image *is* special now. It comes last about twice as often as it should, step 2 of the
# proof fails, and the coverage falls. Nothing in the method warns you. What conformal
# prediction does to a model's sets under such a **distribution shift** is the question of this
# book. Chapter 11 takes it up, and Chapter 15 tries the remedies.
#
# ## What to remember
#
# - Score the true labels of $n$ held-out examples, take the $\lceil (n + 1)(1 - \alpha) \rceil$-th
#   smallest score, and keep every label that scores no more.
# - Under exchangeability the coverage is at least $1 - \alpha$, for any model. Without ties it is
#   also less than $1 - \alpha + 1 / (n + 1)$: a ceiling as well as a floor.
# - A poor model gives larger sets, not lower coverage.
# - The coverage from *your* calibration set follows a Beta law, whose standard deviation is about
#   $\sqrt{\alpha (1 - \alpha) / n}$.
# - The promise is an average. It says nothing of one class, one image, or shifted data.
#
# ## Check yourself
#
# **Q1.** You have 30 calibration scores, and want 90% coverage. Which is the threshold?
#
# <details><summary>A. The 27th smallest</summary>
#
# **No.** That is $0.9\,n$, which leaves the new example out. It covers $27/31$, or 87%.
#
# </details>
# <details><summary>B. The 3rd smallest</summary>
#
# **No.** A *low* score marks a plausible label, so the threshold must be near the top.
#
# </details>
# <details><summary>C. The 28th smallest</summary>
#
# **Right.** $\lceil 31 \times 0.9 \rceil = 28$, and $28/31$ is just over 90%.
#
# </details>
#
# **Q2.** By mistake you calibrate an overfitted network on its training images. On new images, its
# sets will be:
#
# <details><summary>A. Too small, and cover less than you asked</summary>
#
# **Right.** Training lowered those images' scores, so the threshold is too low for new ones.
#
# </details>
# <details><summary>B. Too large, and cover more than you asked</summary>
#
# **No.** Easy calibration images have low scores, and a lower threshold keeps fewer labels.
#
# </details>
# <details><summary>C. Just right, since the theorem holds for any model</summary>
#
# **No.** It holds for any model that was fixed *without looking at* the calibration examples.
#
# </details>
#
# **Q3.** With $n = 5{,}000$, your 95% sets cover 95% of many new patients, but only 80% of the
# children. One patient in ten is a child, as in the calibration set. What does that show?
#
# <details><summary>A. The new patients are not exchangeable with the earlier ones</summary>
#
# **No.** Exchangeability allows some kinds of patient to be harder than others.
#
# </details>
# <details><summary>B. One threshold does not suit every kind of patient</summary>
#
# **Right.** The guarantee is marginal: 80% of the children and 96.7% of the rest make 95%.
#
# </details>
# <details><summary>C. The calibration set is too small</summary>
#
# **No.** A larger $n$ steadies the one threshold. It does not share the misses out evenly.
#
# </details>
#
# ## Exercises
#
# **1.** A colleague uses `np.quantile(scores, 0.95)` as the threshold, with $n = 20$. What coverage
# should they expect? Work it out, and then simulate it.
#
# <details><summary>Hint</summary>
#
# NumPy interpolates at position $1 + 0.95\,(n - 1)$ in the sorted scores. The $j$-th smallest score
# covers $j / (n + 1)$.
#
# </details>
# <details><summary>Solution</summary>
#
# The position is 19.05, just above the 19th score. So the coverage is a little over
# $19 / 21 = 0.905$: they miss nearly twice as often as they meant to. The right rank is 20.
#
# ```python
# taus = np.quantile(rng.choice(population, (5000, 20)), 0.95, axis=1)
# print(np.searchsorted(population, taus, "right").mean() / len(population))
# ```
#
# </details>
#
# **2.** You will calibrate once, on 1,000 examples, and want a 99% chance that *your* threshold
# covers at least 95%. Which rank should you use in place of 951?
#
# <details><summary>Hint</summary>
#
# The Beta law holds for any $k$. Find the smallest $k$ that puts at most 1% of it below 0.95.
#
# </details>
# <details><summary>Solution</summary>
#
# ```python
# ks = np.arange(951, 1001)
# k = ks[stats.beta.cdf(0.95, ks, 1001 - ks) <= 0.01][0]
# print(f"Rank {k}, with mean coverage {k / 1001:.3f}")
# ```
#
# With this margin you usually cover more than you need, with larger sets.
#
# </details>
#
# **3.** Give every class its own 95% guarantee, although you don't know the class of a new image.
# Why does it work, and what does it cost?
#
# <details><summary>Hint</summary>
#
# Find a threshold $\tau_y$ from the calibration examples of class $y$ alone. When you consider
# label $y$ for a new image, which threshold should it face?
#
# </details>
# <details><summary>Solution</summary>
#
# Keep $y$ when $s(x, y) \le \tau_y$. Only the true label's test matters for coverage. Given that
# the new image is a cat, it is exchangeable with the calibration cats, and the theorem applies to
# them alone. These are called class-conditional, or Mondrian, sets.
#
# ```python
# per_class = []
# for a, b in splits:
#     s = 1 - p_true[a]
#     taus = np.array([threshold(s[labels[a] == c], alpha) for c in range(10)])
#     hit = 1 - p_true[b] <= taus[labels[b]]
#     per_class.append([hit[labels[b] == c].mean() for c in range(10)])
# print("mean", np.mean(per_class, axis=0).round(3))
# print("s.d.", np.std(per_class, axis=0).round(3))
# ```
#
# Each threshold now rests on about 100 examples, so its coverage has about three times the standard
# deviation. A class with fewer than 19 would be in every set.
#
# </details>
#
# ## References
#
# - Angelopoulos and Bates (2023). [A gentle introduction to conformal prediction and
#   distribution-free uncertainty quantification](https://arxiv.org/abs/2107.07511). *Foundations
#   and Trends in Machine Learning*.
# - Barber, Candès, Ramdas and Tibshirani (2021). [The limits of distribution-free conditional
#   predictive inference](https://arxiv.org/abs/1903.04684). *Information and Inference*.
# - Lei, G'Sell, Rinaldo, Tibshirani and Wasserman (2018). [Distribution-free predictive inference
#   for regression](https://arxiv.org/abs/1604.04173). *Journal of the American Statistical
#   Association*.
# - Vovk (2012). [Conditional validity of inductive conformal
#   predictors](https://arxiv.org/abs/1209.2673). *ACML*.
# - Vovk, Gammerman and Shafer (2005). Algorithmic learning in a random world. *Springer*.
