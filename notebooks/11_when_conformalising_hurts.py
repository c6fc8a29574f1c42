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
# # When conformalising helps, and when it hurts
#
# Conformal prediction guarantees coverage, but only on data like the calibration data. A Bayesian
# model guarantees nothing, but its confidence tends to fall on data unlike its training data. It
# seems obvious to use both. **What does conformalising do to a model's sets when the data then
# shift?** Scemama and Kapusta (2024) found that it can raise their coverage or lower it, and that
# clean data can tell you which.
#
# *You will be able to*
#
# - explain why conformalising helps an overconfident model under shift, and hurts an underconfident
#   one;
# - predict, from clean data and in a few lines, which it will do to a network of your own;
# - say when that prediction is not to be trusted.
#
# *You need* Chapters 1 to 3. Chapters 4 to 8 explain the posteriors, but you can take them on
# trust. *It runs* in about a minute on two CPU cores, with no download.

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
from dataclasses import replace
from tempfile import mkdtemp

import haiku as hk
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from helpers import (
    conformal,
    data,
    experiments,
    metrics,
    networks,
    plots,
    posteriors,
    results,
)
from scipy.special import softmax

pd.set_option("display.float_format", "{:.3f}".format)
plt.rcParams["figure.dpi"] = 140
plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})
plt.rcParams["figure.constrained_layout.use"] = True

# %% [markdown]
# ## The paper's argument
#
# You have a trained model, and some of its future inputs will be shifted in ways that you can't
# foresee. You can use its credible sets (cred) as they are, or *conformalise* it: use thr or aps
# sets, calibrated on the clean data that you have. (In this chapter "calibration" means choosing
# the conformal threshold, as in Chapter 2.)
#
# Think of two travellers, one who leaves too little time to reach the station and one who leaves
# too much. You study ordinary days, and tell each to leave just enough to catch 95% of trains. Then
# comes a day of snow. Your advice has helped the first, and has taken away the second's margin. The
# paper makes the same case for sets, in three steps.
#
# 1. **Calibration moves clean coverage to $1 - \alpha$ from either side.** Chapter 2 proved a
#    ceiling as well as a floor.
# 2. **It does so by resizing the sets.** If the credible sets cover too little on clean data, the
#    model is *overconfident*, and its sets must grow. If they cover too much it is
#    *underconfident*, and they must shrink.
# 3. **The resizing carries over to shifted data,** because the threshold stays the same. Larger
#    sets there hold more true labels, and smaller sets fewer.
#
# So conformalising should raise an overconfident model's coverage under shift, and lower an
# underconfident one's. The paper's Figure 1 sketches this. We can measure it, with Chapter 1's two
# equally accurate CIFAR-10 models. The shift is Chapter 2's: 2,000 images, each under one of our
# regenerated corruptions, such as noise or blur, at the highest of five *severities*.

# %%
run = results.shipped("cifar10")
saved = [p for p in run.predictions() if p.severity in (0, 5)]


def measure(predictions):
    """Return coverage and size, averaged over 100 calibration sets."""
    table = results.coverage_table(predictions, n_cal=1000, alphas=[0.05])
    table = table.set_index(["method", "severity", "set"])
    return table[["coverage", "size"]].unstack()


pair = measure(p for p in saved if p.method in ("sgd", "sghmc"))

# %% tags=["hide-input"] mystnb={"image": {"alt": "Arrows from the credible set to the thr set, for coverage and for size, on clean and shifted images. For the overconfident SGD model all four arrows point up. For the underconfident SGHMC model all four point down. On clean images both coverage arrows end at 0.95."}}
SOURCE = "CIFAR-10, overnight scale, α = 0.05. Regenerated corruptions."
figure, axes = plt.subplots(2, 2, figsize=(7.5, 5.6), sharey="row")
titles = {"sgd": "Overconfident: SGD", "sghmc": "Underconfident: SGHMC"}
for (top, bottom), name in zip(axes.T, titles, strict=True):
    colour = plots.COLOURS[name]
    arrow = {"arrowstyle": "-|>", "color": colour, "shrinkB": 3}
    for ax, shown in (top, "coverage"), (bottom, "size"):
        cred, thr = (pair.loc[name][shown, k] for k in ("cred", "thr"))
        ax.plot(["Clean", "Shifted"], cred, "o", color="0.3", label="cred")
        ax.plot([0, 1], thr, "s", color=colour, label="conformalised (thr)")
        for x, (a, b) in enumerate(zip(cred, thr, strict=True)):
            ax.annotate("", (x, b), (x, a), arrowprops=arrow)
            ax.text(x + 0.07, (a + b) / 2, f"{b - a:+.2f}", va="center")
    top.axhline(0.95, color="black", linewidth=0.7, label="target")
    top.set(title=titles[name], xlim=(-0.5, 1.6), ylim=(0.68, 1))
    top.legend(frameon=False, loc="lower left", fontsize=9)
    bottom.set(xlabel="Test images", xlim=(-0.5, 1.6), ylim=(1, 5.8))
axes[0, 0].set_ylabel("Coverage")
axes[1, 0].set_ylabel("Mean set size (labels)")
figure.suptitle(SOURCE, fontsize=11)
plt.show()

# %% [markdown]
# Each arrow is what conformalising did. Follow the three steps: the "Clean" arrows in the top row
# both end on the target, the arrows below them show the sets being resized, and the "Shifted"
# arrows point the same way.
#
# Note their lengths. SGHMC loses 4 points of clean coverage, which nobody had asked for, and 13
# under shift. On clean images the true label is seldom far down the list, so cutting the list
# short loses little. Under shift it is often there. Conformalising has even reversed the ranking:
# under shift, SGHMC covers more than SGD with credible sets, and less with thr. (Chapter 12
# averages five trainings and all the corruptions, so its figures differ a little.) Almost none of
# these thr sets is empty.
#
# ## One model, one dial
#
# Two models differ in many ways, so that figure can't show that confidence is the *cause*. For that
# we need to change the confidence and nothing else, as Chapter 1's temperature $T$ does. Dividing
# the logits by $T$ leaves the order of the labels alone, on every image, clean or shifted. The
# accuracy can't move. Let us turn the SGD network from overconfident to underconfident, and
# calibrate afresh at each step.

# %%
temperatures = [1, 1.5, 2, 2.25, 2.5, 3, 4, 5]
dial = measure(
    replace(p, method=str(T), probs=softmax(np.log(p.probs) / T, axis=1))
    for T in temperatures
    for p in saved
    if p.method == "sgd"
)
dial = dial.rename(index=float, level="method").sort_index()
clean, shifted = (dial["coverage"].xs(s, level="severity") for s in (0, 5))
balance = np.interp(0.95, clean["cred"], clean.index)
print(f"Clean credible sets reach the target at T = {balance:.1f}")


# %% tags=["hide-input"] mystnb={"image": {"alt": "Coverage against temperature, on clean and on shifted images. The credible sets' coverage climbs steeply in both panels while that of thr and aps stays nearly flat. The curves cross at a temperature a little above 2 in both."}}
def draw(ax, curves, method):
    ax.plot(curves["cred"], "o-", color="0.5", label="cred")
    ax.plot(curves["thr"], "s--", color=plots.COLOURS[method], label="thr")
    ax.plot(curves["aps"], "^:", color="black", mfc="white", label="aps")


figure, axes = plt.subplots(1, 2, figsize=(8, 3.7), sharey=True)
for ax, curves in zip(axes, (clean, shifted), strict=True):
    draw(ax, curves, "sgd")
    ax.axvspan(0.8, balance, color="0.93")
    ax.axhline(0.95, color="black", linewidth=0.7)
    ax.text(balance - 0.06, 1.005, "overconfident", ha="right", fontsize=9)
    ax.text(balance + 0.06, 1.005, "underconfident", fontsize=9)
    ax.set(xlabel="Temperature T", xlim=(0.8, 5.2), ylim=(0.7, 1.025))
axes[0].set(title="SGD, clean", ylabel="Coverage")
axes[1].set(title="SGD, shifted")
axes[0].legend(frameon=False, loc="lower right", handlelength=3)
figure.suptitle(SOURCE, fontsize=11)
plt.show()

# %% [markdown]
# The left panel uses only clean data, and the shading comes from it. The right panel is the future,
# which you would not get to see. Conformalising helps in the shaded part and hurts outside it, and
# the curves cross close to the shading's edge.
#
# The flat lines explain why. From $T = 1$ to 5, the credible sets' coverage under shift moves by
# more than 25 points, and that of the conformal sets by less than 3. *Calibration all but undoes
# the temperature.* Flatten the probabilities, and the threshold moves so that nearly the same
# labels are kept. So lowering the confidence *everywhere* gains almost nothing once you
# conformalise. What calibration can't undo is a fall in confidence that happens only on shifted
# inputs.
#
# At $T = 4$ the credible sets keep 95% even under this shift, but only by being large. On clean
# images they hold nearly five of the ten labels, where thr needs about half as many.
#
# ## Five posteriors on rotated digits
#
# Lower confidence far from the training data is just what a Bayesian model average should provide.
# So let us train all five posteriors, on a problem small enough to watch. The shift is a rotation
# of MNIST digits (LeCun et al., 1998), by 15° for each step of severity.

# %%
digits = data.load_digits()
images, labels = digits.test
rotated = [data.rotate(images, 15 * severity) for severity in range(6)]

# %% tags=["hide-input"] mystnb={"image": {"alt": "A handwritten 2, shown upright and then turned anticlockwise by 15, 30, 45, 60 and 75 degrees."}}
figure, axes = plt.subplots(1, 6, figsize=(7.5, 1.8))
for severity, ax in enumerate(axes):
    ax.imshow(rotated[severity][labels == 2][0], cmap="gray_r")
    ax.set(title=f"{15 * severity}°", xticks=[], yticks=[], frame_on=False)
figure.suptitle("An MNIST test digit, at severities 0 to 5", fontsize=11)
plt.show()

# %% [markdown]
# Each method averages the predictions of several settings of the weights, chosen in its own way:
#
# | Method | Averages over | Chapter |
# |---|---|---|
# | SGD | One peak of the posterior: ordinary training | 4 |
# | ENS | Five peaks, from five random starts | 5 |
# | MFV | Draws from a Gaussian with independent weights | 6 |
# | SGHMC | Draws from a Markov chain that runs on minibatches | 7 |
# | LAPLACE | A Gaussian on the last layer, round one peak | 8 |
#
# All share one network, with 64 hidden units. We want to see both regimes, so we give it room to
# overfit: only 500 training images, and a weak prior, of precision $\lambda = 1$. Each step size
# gave the best log likelihood on 500 validation images, out of three or four. No test or rotated
# image was used.
#
# This is the paper's experiment, so three settings are the paper's and not the package's defaults.
# MFV has a single step size (Chapter 6), SGHMC's masses keep adapting (Chapter 7), and LAPLACE uses
# the probit link (Chapter 8).

# %%
network = networks.mlp(digits.classes, hidden=[64])
train = digits.train.take(slice(500))
shared = {"prior_precision": 1, "batch_size": 100}
sgd = posteriors.SGD(epochs=60, step_size=1e-3, **shared)
mfv = posteriors.MFV(
    epochs=60, step_size=1e-2, scale_step_size=None, draws=15, **shared
)
cycles = {"burn_in_epochs": 30, "cycle_epochs": 15, "sample_every": 5}
sghmc = posteriors.SGHMC(
    epochs=120, step_size=1e-2, keep_adapting=True, **cycles, **shared
)
laplace = posteriors.Laplace(link="probit")


def fit(method, **options):
    return posteriors.fit(method, network, train, progress=False, **options)


peaks = [fit(sgd, seed=seed) for seed in range(1, 6)]
models = {
    "sgd": peaks[0],
    "ens": posteriors.ensemble(peaks),
    "mfv": fit(mfv, seed=1, start=peaks[0]),
    "sghmc": fit(sghmc, seed=1, start=peaks[0]),
    "laplace": fit(laplace, seed=1, start=peaks[0]),
}

probs = {m: [models[m].predict(x) for x in rotated] for m in models}
for name, p in probs.items():
    upright, turned = (metrics.accuracy(p[s], labels) for s in (0, 5))
    before, after = (p[s].max(axis=1).mean() for s in (0, 5))
    print(f"{name:>7}: accuracy {upright:.2f} → {turned:.2f},", end=" ")
    print(f"mean confidence {before:.2f} → {after:.2f} (0° → 75°)")

# %% [markdown]
# All five get more than four in five upright digits right, and fewer than one in four at 75°. Their
# confidence falls too, but not nearly enough: at 75° it is more than twice their accuracy.
#
# Now the sets. We calibrate on 500 of the 2,000 upright test digits, and average over 100 such
# choices. Each time, those images also leave the rotated sets, so that no copy of them is tested.

# %%
predictions = [
    results.Predictions(
        method=m,
        dataset="rotation" if s else "clean",
        severity=s,
        probs=probs[m][s],
        labels=labels,
    )
    for m in models
    for s in range(6)
]
table = results.coverage_table(predictions, n_cal=500, alphas=[0.05, 0.01])
cells = table.set_index(["alpha", "method", "severity", "set"])
coverage, size = cells["coverage"].unstack(), cells["size"].unstack()

# %% tags=["hide-input"] mystnb={"image": {"alt": "Coverage and set size against the angle of rotation, for SGD and LAPLACE at alpha 0.01. For SGD the conformal sets are larger than the credible sets and cover more. For LAPLACE they are smaller and cover less."}}
figure, axes = plt.subplots(2, 2, figsize=(7.5, 5.4), sharey="row")
for (top, bottom), name in zip(axes.T, ("sgd", "laplace"), strict=True):
    for ax, shown in (top, coverage), (bottom, size):
        draw(ax, shown.loc[0.01, name], name)
        ax.set_xticks(range(6), [f"{15 * s}°" for s in range(6)])
    top.axhline(0.99, color="black", linewidth=0.7, label="target")
    top.set_title(name.upper())
    bottom.set(xlabel="Rotation", ylim=(0, 10))
axes[0, 0].set_ylabel("Coverage")
axes[1, 0].set_ylabel("Mean set size (labels)")
axes[0, 0].legend(frameon=False, handlelength=3)
figure.suptitle("MNIST, 500 training digits, α = 0.01", fontsize=11)
plt.show()

# %% [markdown]
# Here are two of the models, at $\alpha = 0.01$. On upright digits thr and aps sit on the target,
# and under rotation they fall, because no guarantee survives the shift. But SGD is overconfident,
# so its conformal curves lie *above* cred. LAPLACE is underconfident, so its curves lie *below*.
# The same procedure helps one model and harms the other. Before you admire LAPLACE's credible sets,
# look at their size: they hold nearly every label. Empty sets do not explain the fall: for every
# model, angle and $\alpha$, under 3% of the sets are empty.
#
# ## How far to trust the rule
#
# Call the clean coverage of the credible sets, minus $1 - \alpha$, the **surplus**. The paper's
# rule is that *under shift, conformalising changes the coverage with the opposite sign to the
# surplus*. Let us score it at 45°, on all ten pairs of a method and an $\alpha$.

# %%
clean, shifted = (coverage.xs(s, level="severity") for s in (0, 3))
surplus = clean["cred"] - (1 - clean.index.get_level_values("alpha"))
rule = pd.DataFrame({"surplus": surplus})
for kind in "thr", "aps":
    rule[f"{kind} - cred"] = change = shifted[kind] - shifted["cred"]
    print(f"{kind}: right sign in {(surplus * change < 0).sum()} of 10")
rule.sort_values("surplus")

# %% [markdown]
# Mostly the signs are as the rule says. SGD, ENS and MFV, among others, have a positive surplus at
# $\alpha = 0.05$ but a negative one at 0.01. So MFV, which is underconfident in the paper, is
# overconfident here at 0.01. The two words describe a fitted model at one $\alpha$, never a method.
#
# The rule can fail because, of the paper's three steps, only the first is a theorem.
#
# *Step 2 can fail: lower coverage need not mean smaller sets.* A credible set always rounds up, so
# even a perfect model shows a small surplus (Chapter 1). aps can remove that surplus by giving a
# few easy images an empty set, and still give hard images *more* labels than cred did. Shift makes
# hard images more common. So a model with a small surplus can gain from aps, as the table shows.
#
# *Step 3 can fail: sets that are larger on clean data need not be larger under shift.* When a model
# spreads its probability over many labels, cred and aps need more of them to reach their total,
# whereas fewer may clear thr's fixed cut-off. That was image C in Chapter 3. At $\alpha = 0.05$,
# the thr sets of all five models grow less under rotation than their credible sets do.
#
# These are short runs of a small network, trained once each and averaged over calibration sets.
# Another run, or a single calibration set, could change the sign of a small difference.
#
# ## Your own network
#
# The rule needs only probabilities and labels, for clean examples that the model was not trained or
# tuned on. A coverage near the target, measured on $n$ of them, has a standard error of about
# $\sqrt{\alpha (1 - \alpha) / n}$, so we give no forecast unless the surplus is at least twice
# that, in either direction. A credible set always holds the top label, so a model whose accuracy is
# above $1 - \alpha$ has a positive surplus whatever its confidence, and thr will give it some empty
# sets. For such a model, try a smaller $\alpha$ too.


# %%
def forecast(p, y, alpha):
    """Predict, from clean data, what conformalising does under shift."""
    covered = metrics.coverage(conformal.credible_sets(p, alpha), y)
    surplus = covered - (1 - alpha)
    if abs(surplus) < 2 * np.sqrt(alpha * (1 - alpha) / len(y)):
        return f"surplus {surplus:+.3f}, too close to call"
    return f"surplus {surplus:+.3f}, {'hurts' if surplus > 0 else 'helps'}"


# %% [markdown]
# Now a new network, and a new shift: the digits move three pixels to the right. As in Chapter 5,
# `experiments.compare` trains the posteriors and measures their sets. Put in your own network
# and data, and read the forecasts *before* you look at the shifted results.


# %%
def my_network(x):
    return hk.nets.MLP([128, 10])(hk.Flatten()(x))


fits = [
    experiments.Fit(posteriors.SGD(epochs=20)),
    experiments.Fit(posteriors.Laplace(), from_sgd=True),
]
moved = {("moved", 1): (np.roll(images, 3, axis=2), labels)}
mine = experiments.compare(
    my_network,
    digits.train,
    digits.test,
    moved,
    mkdtemp(),  # a new folder, so that nothing is resumed
    fits=fits,
    progress=False,
)
for p in mine.predictions():
    if p.severity == 0:
        for a in 0.01, 0.05:
            print(f"{p.method}, α = {a}:", forecast(p.probs, p.labels, a))

# %% [markdown]
# Now look. Here are each kind of set's coverage and share of empty sets, on the moved MNIST digits.

# %%
after = mine.coverage.query("severity == 1")
after.pivot_table(["coverage", "empty_rate"], ["method", "alpha"], "set")

# %% [markdown]
# In our run, wherever the forecast said "hurts", thr and aps both cover less than cred. It gives
# the sign of the effect, and not how large it is: here thr loses far more than aps. At
# $\alpha = 0.05$ some of its sets are empty, but most of its misses are sets of wrong labels. The
# exceptions above remain, so distrust "hurts" for aps when the surplus is small. Exercise 1 finds a
# case in which the direction is certain, under any shift at all.
#
# Chapters 12 and 13 turn to the paper's own experiments, and Chapter 22 builds this forecast into a
# full audit.
#
# ## What to remember
#
# - A conformal guarantee is about data like the calibration data. Under shift there is none.
# - Calibration is a ceiling as well as a floor. It usually shrinks an underconfident model's sets
#   and lowers their coverage under shift, and does the opposite for an overconfident model.
# - To see which you have, measure the surplus of credible sets on clean data, at your own $\alpha$.
#   A small positive surplus is the least reliable guide, above all for aps.
# - Calibration all but undoes a change of confidence that applies everywhere, such as a
#   temperature.
# - Larger sets tend to cover more under shift, so always read coverage and size together.
#
# ## Check yourself
#
# **Q1.** At $\alpha = 0.01$, your credible sets cover 96% of 5,000 clean images. What will
# conformalising probably do to their coverage under shift?
#
# <details><summary>A. Lower it, since 96% is already high</summary>
#
# **No.** Compare it with your own target, which is 99%. The surplus is $-0.03$.
#
# </details>
# <details><summary>B. Raise it, since the sets must grow</summary>
#
# **Right.** The model is overconfident, so its sets grow. But nothing is guaranteed under shift.
#
# </details>
# <details><summary>C. Bring it to 99%, since that is guaranteed</summary>
#
# **No.** That is the guarantee, and it holds only for data like the calibration data.
#
# </details>
#
# **Q2.** To prepare for shift, you double a network's temperature and calibrate thr again. What
# happens to thr's coverage under shift?
#
# <details><summary>A. It rises a lot, since the probabilities are flatter</summary>
#
# **No.** That is true of *credible* sets, whose cut-off is fixed.
#
# </details>
# <details><summary>B. It falls a lot, since the model is now underconfident</summary>
#
# **No.** It falls *relative to cred*, but that is because cred's coverage rises.
#
# </details>
# <details><summary>C. It hardly changes</summary>
#
# **Right.** The threshold moves to compensate, and nearly the same labels are kept.
#
# </details>
#
# **Q3.** At $\alpha = 0.05$, your credible sets cover 96% of 400 clean images. Which forecast do
# these data support?
#
# <details><summary>A. None, since the true surplus could have either sign</summary>
#
# **Right.** The standard error is $\sqrt{0.05 \times 0.95 / 400} = 0.011$, more than the surplus.
#
# </details>
# <details><summary>B. Conformalising will hurt, since the surplus is positive</summary>
#
# **No.** The *measured* surplus is positive, but it is only four images in 400.
#
# </details>
# <details><summary>C. Conformalising will change little, since the surplus is small</summary>
#
# **No.** Shift magnifies small differences. In our table, with a surplus near 0.01, thr lost over
# 5 points.
#
# </details>
#
# ## Exercises
#
# **1.** Suppose that calibrating aps gives $\tau \le 1 - \alpha$. Show that it can't cover more
# than cred, whatever the shift. Does $\tau > 1 - \alpha$ prove the opposite?
#
# <details><summary>Hint</summary>
#
# A label is in the credible set when the mass above it, $m$, is at most $1 - \alpha$.
#
# </details>
# <details><summary>Solution</summary>
#
# If aps keeps label $y$, then $m \le m + U p_y \le \tau \le 1 - \alpha$, so cred keeps it too. Each
# aps set lies inside the credible set of the same image, on any data.
#
# The opposite does not follow. With $\alpha = 0.05$ and $\tau = 0.96$, a top label of probability
# 0.99 is always in cred, but aps drops it whenever $U > 0.96 / 0.99$.
#
# </details>
#
# **2.** Invent a set that keeps the conformal guarantee and never covers less than cred. Measure
# its coverage and size for SGHMC, upright and at 45°.
#
# <details><summary>Hint</summary>
#
# Adding labels to a set can't lower its coverage.
#
# </details>
# <details><summary>Solution</summary>
#
# Take the union. It keeps the floor, but not the ceiling. Chapter 15 sets it beside the other
# remedies.
#
# ```python
# cal, test = conformal.calibration_split(len(labels), 500, seed=1)
# fitted = conformal.calibrate(probs["sghmc"][0][cal], labels[cal], 0.05, "thr")
# for severity in 0, 3:
#     p = probs["sghmc"][severity][test]
#     union = fitted.predict(p) | conformal.credible_sets(p, 0.05)
#     print(metrics.coverage(union, labels[test]), metrics.set_size(union))
# ```
#
# </details>
#
# **3.** At $T = 4$ the CIFAR-10 network's credible sets kept 95% under shift, by being large. Can
# thr do the same? Find an $\alpha$ at which its sets are about as large on clean images,
# and compare the coverage under shift.
#
# <details><summary>Hint</summary>
#
# `results.coverage_table` takes a list of `alphas`. Look in `dial` for the size to match.
#
# </details>
# <details><summary>Solution</summary>
#
# ```python
# network_alone = [p for p in saved if p.method == "sgd"]
# t = results.coverage_table(network_alone, n_cal=1000, alphas=[0.02, 0.01, 0.005])
# t = t.query("set == 'thr'")
# print(t.pivot(index="alpha", columns="severity", values=["coverage", "size"]))
# print(dial.loc[4].xs("cred", axis=1, level="set"))
# ```
#
# At $\alpha = 0.01$ the sizes nearly match, and so does the coverage under shift. So conformal sets
# do not choose their labels badly: they give what you asked for, and no more. If you want a margin
# for shift, ask for a smaller $\alpha$, although clean data can't tell you how much smaller.
#
# </details>
#
# ## References
#
# - LeCun, Bottou, Bengio and Haffner (1998). Gradient-based learning applied to document
#   recognition. *Proceedings of the IEEE*.
# - Scemama and Kapusta (2024). [On the out-of-distribution coverage of combining split conformal
#   prediction and Bayesian deep learning](https://arxiv.org/abs/2311.12688). *TMLR*.
