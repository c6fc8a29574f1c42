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
# # A fair test on corrupted CIFAR-10
#
# Chapter 11 argued that conformalising helps some models under shift and hurts others. We tested
# that argument with one training of each model. That is enough to show an idea, but it is not
# enough to trust a result. Another training or another shift might have given a different answer.
# And a method can seem to be the best only because its sets are the largest.
#
# **How do we test a claim about coverage under shift, and how do we compare two methods fairly?**
# We answer with the main experiment of Scemama and Kapusta (2024), whose work we call "the paper".
# On the way we build two tools that you can use in any such experiment. The first is a way to
# compare two methods whose sets have different sizes. The second is an interval for the difference
# between two coverages.
#
# *You will be able to*
#
# - design an experiment that tests the paper's rule on a benchmark;
# - build a control that separates better sets from larger sets;
# - compute a paired interval for a difference in coverage, and say what it leaves out.
#
# *You need* Chapter 11, and the variance of a mean. *The notebook runs* in about 15 seconds, with no download
# and no training, because our results come with the book's package.

# %% cellView="form" jupyter={"source_hidden": true} tags=["set-up", "remove-cell"]
# @title Set-up: this installs the book's package
# @markdown First download the package's wheel (a `.whl` file) from the
# @markdown book's website: see *Install* in the *Guide for users*. Put it
# @markdown in this notebook's folder. On Colab, upload it to *Files*.
ADDRESS = ""  # fmt: skip
REVISION = "main"  # fmt: skip
WHEEL = "bayes_conformal_book-0.1.0-py3-none-any.whl"  # fmt: skip
ALSO = {"scikit-image": "scikit-image"}  # fmt: skip


def set_up():
    """Install what is missing, or else say how to install it."""
    import importlib.metadata
    import importlib.util
    import os
    import re
    import shutil
    import subprocess
    import sys
    import tempfile
    import zipfile
    from pathlib import Path

    def pip(*arguments):
        command = [sys.executable, "-m", "pip", *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            reason = "\n".join(done.stdout.splitlines()[-25:])
            raise RuntimeError(f"pip failed:\n{reason}\n{done.stderr}")
        return done.stdout

    def copy_of(wheel, folder):
        if not zipfile.is_zipfile(wheel):
            raise RuntimeError(
                f"{wheel} is not complete. Wait until its upload ends, "
                "or download it again. Then run this cell again."
            )
        # A browser adds "(1)" to a second copy, and pip refuses that name.
        name = re.sub(r"-any.*", "-any.whl", wheel.name)
        return str(shutil.copy(wheel, Path(folder, name)))

    found = getattr(importlib.util.find_spec("helpers"), "origin", None)
    if found and not Path(found).with_name("conformal").is_dir():
        raise ImportError(
            f"{found} hides the book's package, which is also called "
            "helpers. Rename or remove it, and restart the kernel."
        )
    missing = [
        requirement
        for name, requirement in ALSO.items()
        if not list(importlib.metadata.distributions(name=name))
    ]
    if found and not missing:
        return

    wheels = list(Path().glob("bayes_conformal_book-*.whl"))
    colab = "google.colab" in sys.modules or os.getenv("COLAB_RELEASE_TAG")
    if not (found or wheels or (colab and ADDRESS)):
        raise ImportError(
            "The book's package is not installed.\n"
            "1. On the book's website, open the Guide for users. Under "
            f"Install, download {WHEEL}.\n"
            f"2. Put that file in the folder {Path.cwd()}. On Colab, "
            "open Files at the left edge, and upload it there.\n"
            "3. Run this cell again, and it will install the file."
        )
    if not (colab or wheels):
        quoted = [f'"{requirement}"' for requirement in missing]
        print("This notebook also needs: %pip install", *quoted)
        return

    print("Installing, which can take a few minutes...")
    with tempfile.TemporaryDirectory() as folder:
        if not found and wheels:
            newest = max(wheels, key=os.path.getmtime)
            missing.append(copy_of(newest, folder))
        elif not found:
            missing.append(f"git+{ADDRESS}@{REVISION}")
        # Hold all that is here at its version: no restart is needed.
        held = Path(folder, "held.txt")
        held.write_text(pip("list", "--format=freeze"))
        pip("install", "--constraint", held, *missing)
    importlib.invalidate_caches()


set_up()

# %% tags=["hide-input"]
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from helpers import conformal, data, diagrams, metrics, plots, results
from scipy import optimize, special
from skimage.data import chelsea
from skimage.transform import resize

plots.use_book_style()

# %% [markdown]
# ## The experiment
#
# A test of coverage under shift must imitate real use, in which we build the sets first and meet
# the shift later. So no shifted image may take part in training or in calibration. Figure 12.1
# shows how the images are divided.

# %% label="experiment" tags=["hide-input"] mystnb={"image": {"alt": "Diagram of the experiment. Training images are used to train a model. The test images are split at random into calibration images, which set the threshold, and the remaining images. The model alone gives the cred sets. The model and the threshold give the thr and aps sets. We measure these sets on the remaining images, both clean and corrupted."}}
ax = diagrams.canvas(height=4.5)
grey, green, orange = diagrams.GREY, diagrams.GREEN, diagrams.ORANGE
training_box = diagrams.box(ax, 0.7, 4.05, "Training\nimages")
test_box = diagrams.box(ax, 3.0, 4.05, "Test images,\nsplit at random")
calibration_box = diagrams.box(ax, 2.1, 2.95, "Calibration\nimages")
other_box = diagrams.box(ax, 3.75, 2.95, "Remaining\nimages")
model_box = diagrams.box(ax, 0.7, 1.8, "Model", grey)
threshold_box = diagrams.box(ax, 2.1, 1.8, "Threshold", grey)
corrupted_box = diagrams.box(ax, 4.35, 1.8, "Corrupted\ncopies", orange)
cred_box = diagrams.box(ax, 0.7, 0.25, "cred sets", grey)
sets_box = diagrams.box(ax, 1.85, 0.9, "thr and\naps sets", grey)
result_box = diagrams.box(
    ax, 3.7, 0.5, "Measure coverage\nand set size", green
)
for start, end in [
    (training_box, model_box),
    (test_box, calibration_box),
    (test_box, other_box),
    (calibration_box, threshold_box),
    (model_box, threshold_box),
    (model_box, cred_box),
    (cred_box, result_box),
    (model_box, sets_box),
    (threshold_box, sets_box),
    (other_box, corrupted_box),
    (sets_box, result_box),
    (corrupted_box, result_box),
]:
    diagrams.arrow(ax, start, end)
diagrams.arrow(ax, (3.45, 2.69), (3.45, 0.76))
ax.text(3.38, 1.25, "clean", ha="right", color=grey)
plt.show()

# %% [markdown]
# **Figure 12.1.** The corrupted images appear only in the last step, when we measure the sets. The
# blue boxes are clean images. We never test on a calibration image, or on a corrupted copy of one.
#
# The images come from CIFAR-10 (Krizhevsky, 2009), which has ten classes of small photograph. We
# train on 47,500 of its training images, and keep the other 2,500 for validation. Of its 10,000
# test images, we choose 1,000 at random for calibration.
#
# The shifts come from the benchmark CIFAR-10-C (Hendrycks and Dietterich, 2019). It defines 19
# **corruptions**, which are programs that make an image worse and leave its label unchanged. Each
# corruption has five strengths, called **severities**. We write severity 0 for a clean image. We
# apply the corruptions with our own code, and Figure 12.2 shows all of them.

# %% label="corruptions" tags=["hide-input"] mystnb={"image": {"alt": "A tiny photograph of a cat, clean and then under each of 19 corruptions at severity 4: noises, blurs, weather and digital changes."}}
cat = resize(chelsea()[:, 75:375], (32, 32), preserve_range=True)
cat = cat.round().astype(np.uint8)[None]
figure, axes = plt.subplots(4, 5, figsize=(7.5, 6.6))
for ax, name in zip(axes.flat, ["clean", *data.CORRUPTIONS], strict=True):
    image = cat if name == "clean" else data.corrupt(cat, name, 4)
    ax.imshow(image[0])
    ax.set_title(name.replace("_", " "), fontsize=10)
    ax.axis("off")
plt.show()

# %% [markdown]
# **Figure 12.2.** The 19 corruptions include noise, blur, bad weather and digital changes. They are
# shown at severity 4. The cat is a sample photograph from scikit-image, reduced to the 32 × 32
# pixels of a CIFAR-10 image.
#
# We train the same convolutional network by each of the book's five methods:
#
# - SGD is one network, trained in the ordinary way (Chapter 4).
# - ENS is an ensemble of five SGD networks (Chapter 5).
# - MFV is mean-field variational inference (Chapter 6).
# - SGHMC samples the weights with a Markov chain (Chapter 7).
# - LAPLACE puts a Gaussian on the last layer of an SGD network (Chapter 8).
#
# For each trained model, we build three kinds of set. The credible sets, *cred*, trust the model's
# probabilities. The conformal sets, *thr* and *aps*, use a threshold from the calibration images
# (Chapter 3).
#
# Three things in this experiment are random, and each of them could change a result. So we average
# over each of them.
#
# | What is random | What we average over |
# |---|---|
# | The training | We train each method five times, with different random **seeds**. ENS is a single ensemble, made of the five SGD networks. |
# | The calibration images | We average over 100 random splits of the test images. |
# | The test images | Each split leaves 9,000 clean images for testing. We also average over corrupted copies of 500 test images, which are the same for every corruption and severity. A split leaves out the copies of its calibration images. |
#
# Our run uses a narrower network and less training than the paper, so that two CPU cores can finish
# it overnight. The captions refer to these settings as the *overnight scale*. The replication
# report gives our settings, shows how they affect the results, and puts our numbers beside the
# paper's numbers.
#
# ## Testing the rule
#
# Recall three terms from Chapter 11. The *excess coverage* is the clean coverage of the credible
# sets, minus the target $1 - \alpha$. The *effect of conformalising* is the coverage of the
# conformal sets, minus the coverage of the credible sets. The *paper's rule* says that under shift,
# the effect tends to have the opposite sign to the excess coverage. We give both quantities in
# percentage points, or "points" for short.
#
# The function `results.summary_table` averages our results over the seeds, the random splits and
# the 19 corruptions. It also gives a 95% interval for each average. Each interval includes the
# variation from the three sources in the table above: the training, the calibration images and the
# test images.

# %%
run = results.shipped("cifar10")
summary = results.summary_table(run)
summary = summary.set_index(["alpha", "set", "severity", "method"])
summary = summary.sort_index()

METHODS = ["sgd", "ens", "mfv", "sghmc", "laplace"]
for method in METHODS:
    clean_coverage = summary.loc[(0.05, "cred", 0, method), "coverage"]
    excess = clean_coverage - 0.95
    print(
        f"{method.upper():>7}: excess coverage {100 * excess:+.1f} points"
    )

# %% [markdown]
# At $\alpha = 0.05$, SGD clearly under-covers, and SGHMC over-covers the most. (These numbers
# average five trainings, so they differ a little from those of Chapter 11.) So the rule predicts
# that conformalising will help SGD and hurt SGHMC. Figure 12.3 follows these two methods through
# the five severities.

# %% label="severity" tags=["hide-input"] mystnb={"image": {"alt": "Coverage against severity in two panels. For SGD, thr lies above cred, by 19 points at severity 5. For SGHMC it lies below, by 13 points. In both, thr starts on the target and falls."}}
figure, axes = plt.subplots(
    1, 2, figsize=(7.5, 3.7), sharex=True, sharey=True
)
titles = {"sgd": "SGD under-covers", "sghmc": "SGHMC over-covers"}
for ax, (method, title) in zip(axes, titles.items(), strict=True):
    ends = []
    colour = plots.COLOURS[method]
    for kind, c, style in ("cred", "0.45", "o-"), ("thr", colour, "s--"):
        curve = 100 * summary.loc[0.05, kind, :, method].filter(
            like="coverage"
        )
        band = curve["coverage_low"], curve["coverage_high"]
        ax.fill_between(curve.index, *band, color=c, alpha=0.15, lw=0)
        ax.plot(curve["coverage"], style, color=c, linewidth=2)
        ends.append(curve["coverage"][5])
        ax.text(5.2, ends[-1], kind, color=c, va="center", weight="bold")
    ax.annotate(
        "", (5, ends[1]), (5, ends[0]), arrowprops={"arrowstyle": "->"}
    )
    words = f"{ends[1] - ends[0]:+.0f}\npoints".replace("-", "−")
    ax.text(5.2, np.mean(ends), words, va="center")
    ax.axhline(95, color="black", linewidth=0.7)
    ax.text(6.2, 95.4, "target", ha="right")
    ax.set(title=title, xlabel="Severity (0 = clean)", xticks=range(6))
axes[0].set(ylabel="Coverage (%)", xlim=(-0.2, 6.2))
plt.show()

# %% [markdown]
# **Figure 12.3.** Conformalising helps SGD and hurts SGHMC, and both effects grow with the
# severity. The curves are averages over five seeds and 19 corruptions, and the bands are 95%
# intervals. The data are CIFAR-10 at overnight scale, with $\alpha = 0.05$.
#
# On clean images, thr meets the target for both methods, as Chapter 2 guarantees. Now look at
# severity 5. For SGD, thr covers 19 points *more* than the credible sets. For SGHMC, thr covers 13
# points *less* than the credible sets. Both predictions were right.
#
# Notice that all four curves end below the target. The rule tells us which kind of set will cover
# more. It does not promise that either kind will keep 95%.
#
# ### All five methods
#
# We chose the two clearest cases for Figure 12.3. A proper test must include every case.
# Figure 12.4 plots the effect against the excess coverage, for all five methods and for two values
# of $\alpha$. If the rule is right, every marker lies in one of the two shaded quadrants.

# %% label="rule" tags=["hide-input"] mystnb={"image": {"alt": "The effect of conformalising at severity 5 against the excess coverage, for five methods and two values of alpha, with one panel for thr and one for aps. The markers run from the upper left, where SGD gains about 20 points, to the lower right, where SGHMC loses. Only ENS with aps at alpha 0.05 lies outside the two shaded quadrants."}}
shapes = {0.05: "o", 0.01: "^"}
figure, axes = plt.subplots(
    1, 2, figsize=(7.5, 4.3), sharex=True, sharey=True
)
for ax, kind in zip(axes, ("thr", "aps"), strict=True):
    ax.fill_between([-12, 0], 0, 25, color="0.93", lw=0)
    ax.fill_between([0, 6], -17, 0, color="0.93", lw=0)
    for alpha, shape in shapes.items():
        for method in METHODS:
            covers = summary.loc[(alpha, "cred", 0, method), "coverage"]
            row = summary.loc[alpha, kind, 5, method]
            effect, low, high = 100 * row.filter(like="difference")
            x = 100 * (covers - (1 - alpha))
            ax.vlines(x, low, high, color=plots.COLOURS[method])
            ax.plot(x, effect, shape, color=plots.COLOURS[method], ms=6)
            if x * effect > 0:
                ax.text(x, high + 0.7, method.upper(), ha="center", size=10)
    ax.axhline(0, color="black", linewidth=0.7)
    ax.axvline(0, color="black", linewidth=0.7)
    ax.text(-0.1, 12, "under-covers,\nand is helped", ha="right", size=10)
    ax.set(title=kind, xlabel="Excess coverage (points)")
    ax.set_xscale("symlog", linthresh=1, linscale=0.8)
    ax.set_xticks(
        [-10, -3, -1, 0, 1, 3], ["−10", "−3", "−1", "0", "1", "3"]
    )
    ax.set(xlim=(-12, 6), ylim=(-17, 25))
axes[1].text(0.1, -15.5, "over-covers,\nand is hurt", size=10)
for method in METHODS:
    axes[0].plot([], "s", color=plots.COLOURS[method], label=method.upper())
for alpha, shape in shapes.items():
    axes[1].plot([], shape, color="0.3", label=f"α = {alpha}")
for ax in axes:
    ax.legend(loc="lower left", fontsize=10, handletextpad=0.2)
axes[0].set_ylabel("Effect at severity 5 (points)")
plt.show()

# %% [markdown]
# **Figure 12.4.** The effect under shift nearly always has the opposite sign to the excess
# coverage. Each marker is one method at one $\alpha$, and its vertical line is a 95% interval for
# the effect. The horizontal axis is stretched near zero, to separate the markers there. The results
# come from the same run as Figure 12.3.
#
# In this experiment, the rule is right for every marker whose excess coverage is more than 1 point
# from zero. Closer to zero, the rule can fail. Also, where an interval crosses zero, we do not know
# the sign of the effect, so that marker does not support the rule or contradict it. The only marker
# outside the shaded quadrants is the labelled circle in the aps panel, which is ENS at
# $\alpha = 0.05$. ENS over-covers slightly, but aps *raises* its coverage under shift. This is the
# exception for aps that Chapter 11 explained. On the digits of that chapter, the exception also
# occurred at an excess coverage of more than 1 point.
#
# A small excess coverage does not always mean a small effect. Find the green triangle in the left
# panel, which is SGHMC at $\alpha = 0.01$. Its excess coverage is less than 1 point, and thr loses
# about 6 points.
#
# ### All 19 corruptions
#
# An average can hide large differences. Figure 12.5 therefore shows each corruption separately.

# %% label="each_corruption" tags=["hide-input"] mystnb={"image": {"alt": "For each of 19 corruptions at severity 5, a line joins the coverage of the credible sets to that of thr. For SGD thr is higher in every row, and for SGHMC it is lower in every row. Coverage is highest under mild changes such as brightness, and lowest under low contrast."}}
each = run.coverage.query(
    "variant == 'default' and alpha == 0.05 and severity == 5"
)
each = (
    100 * each.pivot(index="dataset", columns=["method", "set"])["coverage"]
)
each = each.sort_values(("sghmc", "thr"))
row_names = each.index.str.replace("_", " ")
figure, axes = plt.subplots(
    1, 2, figsize=(7.5, 5.2), sharex=True, sharey=True
)
for ax, (method, title) in zip(axes, titles.items(), strict=True):
    colour = plots.COLOURS[method]
    ax.hlines(row_names, each[method, "cred"], each[method, "thr"], "0.8")
    ax.plot(
        each[method, "cred"], row_names, "o", color="0.45", label="cred"
    )
    ax.plot(each[method, "thr"], row_names, "s", color=colour, label="thr")
    ax.axvline(95, color="black", linewidth=0.7, label="target")
    ax.set(title=title, xlabel="Coverage (%)")
    ax.legend(loc="upper left", fontsize=10, frameon=True)
plt.show()

# %% [markdown]
# **Figure 12.5.** The coverage depends strongly on the corruption, but the sign of the effect does
# not. The data are those of Figure 12.3, at severity 5.
#
# The thr sets of SGHMC cover more than 90% of the images after a change of brightness, but only
# about half of the images at low contrast. So a coverage that was measured under one shift says
# little about the coverage under another shift. The sign of the effect is much more stable. Under
# all 19 corruptions, thr helps SGD and hurts SGHMC.
#
# ## Comparing methods at equal set size
#
# So far we have compared two kinds of set for the *same* model. We now ask a different question:
# which *method* gives the best sets under shift? The next table shows the credible sets of all five
# methods, at severity 5 and $\alpha = 0.05$.

# %% tags=["hide-input"]
columns = {
    "accuracy": "Accuracy",
    "coverage": "Coverage",
    "size": "Mean set size",
}
strongest = summary.loc[0.05, "cred", 5].loc[METHODS, list(columns)]
shown = strongest.rename(index=str.upper, columns=columns).rename_axis(None)
shown.style.format("{:.0%}").format("{:.1f}", "Mean set size")

# %% [markdown]
# SGHMC has the highest coverage, although it has the lowest accuracy. It is tempting to conclude
# that the posterior of SGHMC helps it to choose the right labels. But SGHMC also has the largest
# sets, and any model covers more if its sets are larger. A set of all ten labels would cover every
# image.
#
# So we need a **control**: a simple model whose sets are equally large, but which has no posterior.
# If the control covers as much as SGHMC does, then the size of the sets is enough to explain the
# coverage.
#
# ### The temperature control
#
# We build the control from the SGD network. Dividing its logits by a temperature $T > 1$ makes its
# probabilities flatter, so its credible sets become larger. The order of its labels does not
# change. The network has learnt nothing new, and it simply lists more labels.
#
# To test a method, we first measure the mean size of its credible sets. We then raise the
# temperature of the SGD network until its credible sets have that same mean size. We call the
# resulting model the method's **temperature control**. We use one temperature for all the images.
# Figure 12.6 shows the idea on a single image.

# %% label="control" tags=["hide-input"] mystnb={"image": {"alt": "Diagram of the temperature control, as three bar charts of probabilities over six labels. The SGD network has sharp probabilities and a credible set of two labels. Raising its temperature flattens the bars, keeps their order, and gives a set of four labels. The method under test also has a set of four labels, so it can be compared fairly with this control."}}
sketch_logits = np.array([4.0, 2.0, 0.5, -0.5, -2.0, -3.0])
sketch_rows = {
    "SGD network\n(T = 1)": (special.softmax(sketch_logits), "sgd"),
    "Temperature\ncontrol (T = 2)": (
        special.softmax(sketch_logits / 2),
        "tempered",
    ),
    "Method that\nwe are testing": (
        [0.3, 0.42, 0.02, 0.14, 0.11, 0.01],
        "sghmc",
    ),
}
ax = diagrams.canvas(height=4.3)
places = 1.85 + 0.36 * np.arange(6)
for base, (title, (heights, key)) in zip(
    (3.15, 1.75, 0.35), sketch_rows.items(), strict=True
):
    in_set = conformal.credible_sets([heights], 0.05)[0]
    fills = np.where(in_set, plots.COLOURS[key], "0.75")
    ax.bar(places, 1.25 * np.array(heights), 0.3, bottom=base, color=fills)
    ax.hlines(base, 1.65, 3.85, color="black", linewidth=0.5)
    for place, letter in zip(places, "ABCDEF", strict=True):
        ax.text(place, base - 0.2, letter, ha="center", size=10)
    ax.text(0.75, base + 0.2, title, ha="center", va="center")
    words = f"{in_set.sum()} labels"
    ax.text(
        4.45, base + 0.2, words, ha="center", va="center", weight="bold"
    )
diagrams.arrow(ax, (0.75, 3.1), (0.75, 2.2))
ax.text(0.82, 2.65, "raise T", va="center", color=diagrams.GREY)
diagrams.arrow(ax, (4.45, 1.3), (4.45, 1.8))
diagrams.arrow(ax, (4.45, 1.3), (4.45, 0.7))
ax.text(4.38, 1.25, "equal size", ha="right", va="top", color=diagrams.GREY)
plt.show()

# %% [markdown]
# **Figure 12.6.** We raise the temperature of the SGD network until its sets are as large as the
# sets of the method that we are testing. The bars are the probabilities of six labels, A to F, and
# the coloured bars form the 95% credible set. The two lower sets have the same size, but they hold
# different labels. In practice we match only the *mean* size, so the two sizes can differ for a
# single image.
#
# Once the sizes are equal, a method can cover more only by making better choices. It can choose
# better labels, or it can give its large sets to the images that need them. We call its advantage
# the **gain at equal size**:
#
# $$
# \begin{aligned}
# \text{gain} ={}& \text{coverage of the method} \\
# &- \text{coverage of its control}.
# \end{aligned} \tag{12.1}
# $$
#
# We match the sizes on the same shifted images on which we measure the coverage. This might seem
# unfair, but we choose the temperature without looking at any true label. We do need the shifted
# images, which we would not have in advance in real use. So a control is a tool for comparing
# methods, and not a way to build sets.
#
# The gain deliberately leaves out one useful ability. A method's sets may grow by themselves when
# the data shift, as we hoped in Chapter 11. But we choose the control's temperature again at every
# severity, so the control's sets grow just as much. This growth therefore adds nothing to the gain.
# Exercise 2 makes a comparison that includes this growth.
#
# Let us build the controls. The package includes the probabilities from the first training of each
# method, for all the clean test images and for 2,000 corrupted images. Each of those 2,000 images
# has one corruption, at severity 5. The earlier results averaged five trainings and used other
# corrupted images, so the numbers here can differ from them by a few points.
#
# The mean set size grows with $T$. So we can find the temperature that we need with a root finder,
# which searches for the $T$ at which the difference in size is zero.

# %%
saved = {}
for p in run.predictions():
    if p.variant == "default":
        saved[p.method, p.severity] = p


def sets_at_temperature(probs, T):
    """Return the 95% credible sets (n, K) after dividing the logits by T."""
    flatter = special.softmax(np.log(probs) / T, axis=1)
    return conformal.credible_sets(flatter, 0.05)


def temperature_control(sgd_probs, size):
    """Return SGD's sets (n, K) at the T that gives this mean size, and T."""

    def size_error(T):
        return metrics.set_size(sets_at_temperature(sgd_probs, T)) - size

    T = optimize.brentq(size_error, 1, 10, xtol=1e-3)
    return sets_at_temperature(sgd_probs, T), T


labels = saved["sgd", 5].labels
sgd_probs = saved["sgd", 5].probs

own_sets = {}
control_sets = {}
for method in ["ens", "mfv", "sghmc", "laplace"]:
    own_sets[method] = conformal.credible_sets(saved[method, 5].probs, 0.05)
    size = metrics.set_size(own_sets[method])
    control_sets[method], T = temperature_control(sgd_probs, size)
    print(f"{method.upper():>7}: {size:.1f} labels, matched at T = {T:.1f}")

# %% [markdown]
# As the temperature rises, the SGD network moves along a curve of set size against coverage. Every
# control lies on this curve. Figure 12.7 shows the curve, together with the other four methods.

# %% label="size_and_coverage" tags=["hide-input"] mystnb={"image": {"alt": "Coverage against mean set size at severity 5. A curve shows the SGD network as its temperature rises. ENS lies above the curve, MFV slightly above, LAPLACE on it, and SGHMC below it."}}
ladder = [
    sets_at_temperature(sgd_probs, T) for T in np.linspace(1, 3.75, 34)
]
sizes = [metrics.set_size(sets) for sets in ladder]
covers = [100 * metrics.coverage(sets, labels) for sets in ladder]
figure, ax = plt.subplots(figsize=(7, 4.2))
colour = plots.COLOURS["sgd"]
ax.plot(sizes, covers, color=colour, label="SGD, as its temperature rises")
ax.plot(sizes[0], covers[0], "D", color=colour)
ax.annotate(
    "SGD (T = 1)",
    (sizes[0], covers[0]),
    (8, -3),
    textcoords="offset points",
)
offsets = {
    "ens": (-32, 3),
    "mfv": (-32, 5),
    "sghmc": (7, -10),
    "laplace": (7, -12),
}
for method, offset in offsets.items():
    x = metrics.set_size(own_sets[method])
    y = 100 * metrics.coverage(own_sets[method], labels)
    y_control = 100 * metrics.coverage(control_sets[method], labels)
    ax.vlines(x, y, y_control, color=plots.COLOURS[method], linewidth=2)
    ax.plot(x, y, "D", color=plots.COLOURS[method])
    ax.annotate(method.upper(), (x, y), offset, textcoords="offset points")
ax.set(
    xlabel="Mean set size (labels)", ylabel="Coverage of credible sets (%)"
)
ax.legend(loc="lower right")
plt.show()

# %% [markdown]
# **Figure 12.7.** SGHMC has the highest coverage of the five methods, but it lies below the curve
# of a single network with a temperature. The vertical line from a marker to the curve is that
# method's gain at equal size. The data are 2,000 CIFAR-10 images at severity 5, with
# $\alpha = 0.05$ and one training of each method, at overnight scale.
#
# All the markers are near the curve. So most of the differences in coverage between the methods
# come from the size of their sets. ENS and MFV lie above the curve, LAPLACE lies almost on it, and
# SGHMC lies below it. But these gains are only a few points, and we measured them on 2,000 images.
# Could they be due to chance?
#
# ## A paired interval
#
# ### An example with ten images
#
# A method and its control are tested on the same images, so we can compare them one image at a
# time. Let $a_i$ be 1 if the method covers image $i$, and 0 if it misses. Let $b_i$ be the same for
# the control. The difference for image $i$ is
#
# $$
# d_i = a_i - b_i. \tag{12.2}
# $$
#
# Figure 12.8 shows these numbers for ten images.

# %% label="ten_images" tags=["hide-input"] mystnb={"image": {"alt": "Diagram of ten images as ten columns. The method covers eight of them, and the control covers six. The difference is 0 for the five images that both cover and for the one that both miss. It is plus 1 for the three images that only the method covers, and minus 1 for the one that only the control covers."}}
ten_a = np.array([1, 1, 1, 1, 1, 1, 1, 1, 0, 0])
ten_b = np.array([1, 1, 1, 1, 1, 0, 0, 0, 1, 0])
ax = diagrams.canvas(height=2.2)
places = 1.5 + 0.365 * np.arange(10)
row_titles = {
    1.95: "Image i",
    1.45: "Method, a",
    0.95: "Control, b",
    0.35: "Difference, d",
}
for y, title in row_titles.items():
    ax.text(1.2, y, title, ha="right", va="center")
centred = {"ha": "center", "va": "center_baseline"}
for i, x in enumerate(places):
    ax.text(x, 1.95, i + 1, color=diagrams.GREY, **centred)
    for y, hit in (1.45, ten_a[i]), (0.95, ten_b[i]):
        fill = diagrams.BLUE if hit else "white"
        ax.plot(x, y, "o", ms=21, color=diagrams.BLUE, mfc=fill)
        ax.text(x, y, hit, color="white" if hit else "black", **centred)
    words, colour, weight = {
        1: ("+1", diagrams.GREEN, "bold"),
        0: ("0", diagrams.GREY, "normal"),
        -1: ("−1", diagrams.ORANGE, "bold"),
    }[ten_a[i] - ten_b[i]]
    ax.text(x, 0.35, words, color=colour, weight=weight, **centred)
ax.hlines(0.62, 0.1, 4.95, color="black", linewidth=0.7)
plt.show()

# %% [markdown]
# **Figure 12.8.** The difference is zero whenever the method and its control agree, so only their
# disagreements count. A filled circle means that the set covers the image.
#
# The method covers 8 images and the control covers 6, so the gain is $0.8 - 0.6 = 0.2$. We get the
# same number from the last row, whose mean is $(3 - 1)/10 = 0.2$. So the gain is simply the mean of
# $n$ numbers, one for each test image. We know how to put an interval on a mean, and it takes four
# steps.
#
# **Step 1. Take the mean of the differences.** This is our estimate of the gain:
#
# $$
# \bar d = \frac1n \sum_{i=1}^n d_i. \tag{12.3}
# $$
#
# **Step 2. Estimate the variance of one difference.** We use the sample variance, which we call
# $v$:
#
# $$
# v = \frac{1}{n - 1} \sum_{i=1}^n (d_i - \bar d\,)^2. \tag{12.4}
# $$
#
# In the example, three differences are $+1$, one is $-1$, and six are 0. With $\bar d = 0.2$, we
# get
#
# $$
# \begin{aligned}
# v &= \frac{3\,(0.8)^2 + (-1.2)^2 + 6\,(-0.2)^2}{9} \\
# &= \frac{3.6}{9} = 0.4.
# \end{aligned}
# $$
#
# **Step 3. Find the standard error of the mean.** If the images are independent, then the variances
# of the $d_i$ add up:
#
# $$
# \begin{aligned}
# \operatorname{Var}(\bar d\,) &= \frac{1}{n^2} \sum_{i=1}^n \operatorname{Var}(d_i) \\
# &\approx \frac{n v}{n^2} = \frac vn.
# \end{aligned}
# $$
#
# The standard error is the square root of this variance. In the example, it is
# $\sqrt{0.4 / 10} = 0.2$.
#
# **Step 4. Go 1.96 standard errors to each side.** By the central limit theorem, the mean of many
# differences has nearly a normal distribution. A normal variable is within 1.96 standard deviations
# of its mean 95% of the time. This gives the 95% **paired interval**:
#
# $$
# \bar d \pm 1.96 \sqrt{\frac vn}. \tag{12.5}
# $$
#
# We call the term after the $\pm$ sign the **margin**. In the example, the interval is
# $0.2 \pm 0.39$. It includes zero, so these ten images do not show that the method is better than
# its control. (Ten images are also too few for the normal approximation to be accurate. Use the
# formula with hundreds of images or more.)


# %%
def paired_interval(a, b):
    """Return the mean and the margin of Equation (12.5).

    a and b have shape (n,). They say which images two kinds of set cover.
    """
    d = np.asarray(a, float) - np.asarray(b, float)
    v = d.var(ddof=1)
    return d.mean(), 1.96 * np.sqrt(v / len(d))


a = [1, 1, 1, 1, 1, 1, 1, 1, 0, 0]
b = [1, 1, 1, 1, 1, 0, 0, 0, 1, 0]
gain, margin = paired_interval(a, b)
print(f"{gain:.2f} ± {margin:.2f}")

# %% [markdown]
# ### Why we pair
#
# We could instead compute one interval for each coverage, and then combine the two as if they were
# independent. That would waste information. The variance of a difference is
#
# $$
# \begin{aligned}
# \operatorname{Var}(a_i - b_i) ={}& \operatorname{Var}(a_i) + \operatorname{Var}(b_i) \\
# &- 2 \operatorname{Cov}(a_i, b_i).
# \end{aligned} \tag{12.6}
# $$
#
# An image that is hard for one model is usually hard for the other model too, so the covariance is
# positive. An unpaired interval leaves out the last term of Equation (12.6), and so it is wider
# than it needs to be. Pairing removes the variation that the two models share.
#
# ### The gains on CIFAR-10
#
# We can now put an interval on each gain in Figure 12.7. For comparison, we also print the margin
# that we would get without pairing. All the numbers are in points.


# %%
def covered(sets, labels):
    """Say which of the sets (n, K) hold their true label. Return (n,)."""
    return sets[np.arange(len(labels)), labels]


for method in own_sets:
    a = covered(own_sets[method], labels)
    b = covered(control_sets[method], labels)
    gain, margin = paired_interval(a, b)
    unpaired = 1.96 * np.sqrt((a.var() + b.var()) / len(labels))
    print(
        f"{method.upper():>7}: gain {100 * gain:+.1f} ± {100 * margin:.1f}"
        f"  (unpaired: ± {100 * unpaired:.1f})"
    )

# %% [markdown]
# If an interval excludes zero, then the choice of test images is unlikely to explain the result.
# The intervals of ENS and MFV lie above zero, although the interval of MFV is only just above it.
# The interval of SGHMC lies below zero, and the interval of LAPLACE includes zero. Every paired
# margin is smaller than the unpaired margin beside it.
#
# ### What the interval leaves out
#
# Equation (12.5) describes what would happen with other test images. It treats the two trained
# models as fixed, so it says nothing about another *training*. To make a claim about a method, and
# not about one trained model, we must repeat the training.
#
# So we return to the full experiment, with five seeds and 19 corruptions. Each seed gives its own
# gain. The more these five gains differ, the less certain their mean is, and
# `results.summary_table` widens the margin to include this uncertainty.
#
# We have only one ensemble. To estimate its variation between trainings, we compute its gain five
# times, and leave out a different network each time. This method is called the *jackknife*.
#
# The next table gives the mean gains in points, on clean images and at three severities.

# %% tags=["hide-input"]
gains = 100 * summary.loc[0.05, "cred"].filter(like="lead").dropna()
margins = (gains["lead_high"] - gains["lead_low"]) / 2
shown = gains["lead"].map("{:+.1f} ± ".format) + margins.map(
    "{:.1f}".format
)
shown = shown.unstack("severity").loc[METHODS[1:], [0, 1, 3, 5]]
shown.columns = ["Clean", "Severity 1", "Severity 3", "Severity 5"]
shown.rename(index=str.upper).rename_axis(None)

# %% [markdown]
# Read each row from left to right.
#
# - **ENS** covers more than its control at every severity. But it is already about 4 points ahead
#   on clean images, and it is only about 5 points ahead at severity 5. So most of its gain is
#   present without any shift. ENS is the most accurate model at severity 5, which may explain its
#   gain.
# - **MFV** is about 2 points ahead on clean images. It loses this gain as the severity grows. At
#   severity 5, the five trainings do not confirm the small gain that we saw for the first training.
# - **SGHMC** is slightly ahead on clean images. At severity 5, it is more than 3 points *behind*
#   its control.
# - **LAPLACE** has no clear gain or loss. Its sets are about as good as the sets of the SGD network
#   with a temperature.
#
# So the high coverage of SGHMC under shift came from the size of its sets. A single network with
# equally large sets covers more. A likely reason is that SGHMC is less accurate than SGD on these
# images. Izmailov et al. (2021) also found that sampled networks are less accurate than SGD under
# strong corruptions, although they ran very long chains. Chapter 13 explains how that can happen.
#
# ### Does the ensemble gain only because it is trained more?
#
# Our control has sets as large as those of ENS, but the comparison is still unequal in one way. ENS
# consists of five networks, and each was trained for 14 epochs. So ENS had 70 epochs of training in
# total, and its control had only 14.
#
# To remove this difference, we trained a single network for 70 epochs, and kept the weights with
# the best validation accuracy. We did this three times, with new seeds. These networks are the
# control in the next table, whose first row gives the gain at equal size.
#
# The second row answers another objection. So far we have matched the sizes on the *shifted*
# images. That gives a method no credit if its sets grow under shift, although we want them to grow.
# So in the second row we match the sizes on *clean* images, and keep that temperature under shift.

# %% tags=["hide-input"]
equal_training = pd.read_csv(run.folder / "equal_compute.csv")
equal_training = equal_training.query("alpha == 0.05").set_index("severity")
MATCHED_ON = {
    "lead": "Equal size",
    "gain_at_clean_size": "Equal clean size",
}
COLUMNS = {0: "Clean", 1: "Severity 1", 3: "Severity 3", 5: "Severity 5"}

long_gains = pd.DataFrame()
for name, description in MATCHED_ON.items():
    for severity, column in COLUMNS.items():
        points = 100 * equal_training.loc[severity]
        margin = (points[f"{name}_high"] - points[f"{name}_low"]) / 2
        entry = f"{points[name]:+.1f} ± {margin:.1f}"
        long_gains.loc[description, column] = entry
long_gains

# %% [markdown]
# The entries are the gains of ENS in points, for credible sets at $\alpha = 0.05$. Every interval
# lies above zero, so the amount of training does not explain the gain. The longer training hardly
# helps the single network. Its accuracy on clean images stays below 75%, whereas ENS reaches 80%.
# (We kept its step size and its prior. Other settings might make better use of 70 epochs.)
#
# In the second row, the gain is about 4 points on clean images and about 4 points at severity 5. So
# this comparison also shows that ENS is a better model, and not that it handles the shift better.
#
# ## Is aps better than thr under shift?
#
# The same two tools can compare two scores. At severity 5, aps covers more than thr for all five
# methods. But its sets are also larger for all five methods, so again we need a control.
#
# A thr set keeps the labels whose probability is high enough. We can therefore lower the required
# probability until thr keeps as many labels in total as aps does. Like the temperature control,
# this control needs the shifted images, so it is only a tool for comparison.


# %%
def thr_of_equal_size(probs, sets):
    """Return thr sets (n, K) with as many labels in total as `sets` has."""
    from_largest = np.sort(probs, axis=None)[::-1]
    lowest_kept = from_largest[sets.sum() - 1]
    return probs >= lowest_kept


# Calibrate on the 8,000 clean images that have no copy among the 2,000.
cal = np.setdiff1d(np.arange(10_000), saved["sgd", 5].index)

three_sets = {}
for method in METHODS:
    cal_probs = saved[method, 0].probs[cal]
    cal_labels = saved[method, 0].labels[cal]
    aps = conformal.calibrate(cal_probs, cal_labels, 0.05, "aps")
    thr = conformal.calibrate(cal_probs, cal_labels, 0.05, "thr")

    probs = saved[method, 5].probs
    aps_sets = aps.predict(probs, seed=1)
    three_sets[method] = {
        "aps": aps_sets,
        "thr": thr.predict(probs),
        "thr of equal size": thr_of_equal_size(probs, aps_sets),
    }

# %% [markdown]
# The next table gives the mean sizes of the sets. It also gives the coverage of aps minus the
# coverage of thr, in points, with paired intervals. The column "aps minus thr" uses thr as it was
# calibrated, and the column "At equal size" uses the control. The images and the models are those
# of Figure 12.7.


# %% tags=["hide-input"]
def aps_minus(sets, other):
    """Write the paired interval of aps against another kind of set."""
    both = covered(sets["aps"], labels), covered(sets[other], labels)
    gain, margin = paired_interval(*both)
    return f"{100 * gain:+.1f} ± {100 * margin:.1f}"


scores_table = {
    method.upper(): {
        "Size of aps": f"{metrics.set_size(sets['aps']):.1f}",
        "Size of thr": f"{metrics.set_size(sets['thr']):.1f}",
        "aps minus thr": aps_minus(sets, "thr"),
        "At equal size": aps_minus(sets, "thr of equal size"),
    }
    for method, sets in three_sets.items()
}
pd.DataFrame(scores_table).T

# %% [markdown]
# At equal size, the advantage of aps disappears for every method. For ENS, MFV and LAPLACE, the
# interval lies below zero, so thr even covers slightly more. So aps covered more because its sets
# were larger, and not because it chose better labels. There can be other reasons to prefer aps, and
# Chapter 14 examines them.
#
# ## What this experiment cannot show
#
# All our results come from one small network and one data set. A larger network or a longer Markov
# chain could change which methods over-cover, and which methods have a gain.
#
# The corruptions are also artificial. They were designed by people and applied by a program, and
# real shifts may behave differently. Chapter 13 studies a shift that nobody designed.
#
# ## Run the experiment yourself
#
# The next cell does nothing until you change one of its two switches.
#
# - If you have run the command `bayes-conformal run cifar10`, set `RUN_FOLDER` to the folder that
#   it wrote. The cell then draws your results.
# - On Colab, choose a GPU runtime and set `LAUNCH_ON_COLAB = True`. The cell then downloads the
#   data, trains the paper's full-width network by all five methods, and draws the results. We
#   estimate that this takes a few hours. Everything is saved to your Google Drive, so if Colab
#   disconnects, run the cell again to continue.

# %% mystnb={"image": {"alt": "Coverage, the effect of conformalising, and set size against severity, for each method of your own run at alpha 0.05."}}
RUN_FOLDER = None
LAUNCH_ON_COLAB = False

if LAUNCH_ON_COLAB:
    import os

    import jax
    from helpers import experiments

    if jax.default_backend() != "gpu":
        raise RuntimeError(
            "JAX sees no GPU, and on a CPU this run would take a day or "
            "more. In Colab, choose Runtime > Change runtime type, select "
            "a GPU, and run the notebook again."
        )

    from google.colab import drive

    drive.mount("/content/drive")
    folder = "/content/drive/MyDrive/bayes-conformal"
    os.environ["BAYES_CONFORMAL_DATA"] = f"{folder}/data"
    RUN_FOLDER = f"{folder}/cifar10-colab"
    experiments.run(experiments.settings("cifar10", "colab"), RUN_FOLDER)

if RUN_FOLDER:
    own_run = results.load(RUN_FOLDER)
    plots.coverage_under_shift(
        own_run.coverage, 0.05, caption=own_run.caption
    )
    plt.show()

# %% [markdown]
# ## What to remember
#
# - In a test under shift, the shifted images take no part in training or calibration. Repeat the
#   training, the calibration split and the shift, and report every case.
# - On corrupted CIFAR-10, only one measured effect had the opposite sign to the paper's prediction.
#   That case was aps, for a model that over-covers slightly. A few other effects were too small for
#   us to know their sign.
# - Larger sets cover more, so compare methods at equal set size. The temperature control is a
#   single network whose sets are as large as the method's sets.
# - When two kinds of set are tested on the same images, take the difference for each image. The
#   paired interval is the usual interval for the mean of these differences.
# - A paired interval over images says nothing about another training.
# - At equal size and at severity 5, only the ensemble covered clearly more than its control. It had
#   most of that gain on clean images too. It kept its gain when the control had equally long
#   training.
#
# ## Check yourself
#
# **Q1.** Under shift, the credible sets of a new method cover 93% with 6 labels on average. The
# credible sets of SGD cover 70% with 2 labels. What should you do before you conclude that the new
# method is better?
#
# <details><summary>A. Repeat the comparison on more shifted images</summary>
#
# **No.** More images give a narrower interval, but you would still be comparing 6 labels with 2
# labels.
#
# </details>
# <details><summary>B. Choose the temperature that gives SGD its highest coverage under shift</summary>
#
# **No.** The highest coverage comes from sets that hold every label, so this comparison is not fair
# either.
#
# </details>
# <details><summary>C. Raise the temperature of SGD until its sets hold 6 labels, and compare again</summary>
#
# **Right.** This is the temperature control. If it also covers 93%, then the size of the sets
# explains the whole difference.
#
# </details>
#
# **Q2.** You test two models on the same 2,000 images. There are 100 images that the first model
# covers and the second model misses. There are another 100 images that the second model covers and
# the first model misses. What is the margin of the paired interval for their difference in
# coverage?
#
# <details><summary>A. About 1.4 points</summary>
#
# **Right.** The differences have mean 0 and a variance of about $200 / 2000 = 0.1$. So the margin
# is $1.96\sqrt{0.1 / 2000} = 0.014$.
#
# </details>
# <details><summary>B. Zero, because the two coverages are equal</summary>
#
# **No.** The *mean* of the differences is zero, but their variance is not. On other images, the
# disagreements might not divide equally.
#
# </details>
# <details><summary>C. It depends on how many images both models cover</summary>
#
# **No.** The difference is 0 when both models cover an image, and it is also 0 when both miss it.
# So it does not matter how the other 1,800 images divide between those two cases.
#
# </details>
#
# **Q3.** A method's gain at equal size is 4 points on clean images, and 4 points on shifted images.
# Both margins are small. What does this show?
#
# <details><summary>A. The method's advantage comes from how it responds to the shift</summary>
#
# **No.** The whole gain was there before the shift, so we do not need the shift to explain it.
#
# </details>
# <details><summary>B. The method gives better sets, and it keeps that advantage under this shift</summary>
#
# **Right.** The gain is real in both cases. But these results do not show a special ability to
# handle shifts.
#
# </details>
# <details><summary>C. The method only has larger sets than its control</summary>
#
# **No.** The control's temperature was chosen to make the sizes equal.
#
# </details>
#
# **Q4.** You train two methods once each, and test them on a million images. The paired interval
# for their difference in coverage is 0.5 ± 0.05 points. Have you shown that the first method is
# better?
#
# <details><summary>A. Yes, because the interval is far from zero</summary>
#
# **No.** The interval shows that this *trained model* is better. It does not include the variation
# between trainings.
#
# </details>
# <details><summary>B. Not yet, because another training could change the result</summary>
#
# **Right.** More test images cannot reduce the variation between trainings. You need several seeds,
# and you also need to compare the set sizes.
#
# </details>
# <details><summary>C. Not yet, because you should use an unpaired interval</summary>
#
# **No.** Pairing is correct when both models see the same images. An unpaired interval would also
# leave out the variation between trainings.
#
# </details>
#
# ## Exercises
#
# **1.** You expect two kinds of set to have nearly equal coverage, and to disagree on 10% of the
# images. How many test images do you need for a paired margin of 1 point? How many would you need
# without pairing, if both coverages are near 80%?
#
# <details><summary>Hint</summary>
#
# When the mean difference is near zero, $v$ is about the mean of $d_i^2$. A variable that is 1 with
# probability $c$, and 0 otherwise, has variance $c\,(1 - c)$.
#
# </details>
# <details><summary>Solution</summary>
#
# The square $d_i^2$ is 1 when the sets disagree, and 0 when they agree, so $v \approx 0.1$. Setting
# the margin of Equation (12.5) to 0.01 gives
#
# $$
# n = \frac{1.96^2 \times 0.1}{0.01^2} \approx 3{,}800.
# $$
#
# Without pairing, we would use $0.8 \times 0.2 + 0.8 \times 0.2 = 0.32$ in place of $v$. We would
# need about 12,300 images, which is more than three times as many.
#
# </details>
#
# **2.** We matched the sizes on the shifted images. In real use, you could choose a temperature
# only on clean images. Match the size of LAPLACE's credible sets on the clean calibration images,
# and then compare the two models at severity 5. Why is the result different from the gain at equal
# size?
#
# <details><summary>Hint</summary>
#
# `temperature_control` returns the temperature as its second result. Print the sizes under shift as
# well as the coverages.
#
# </details>
# <details><summary>Solution</summary>
#
# ```python
# clean_sets = conformal.credible_sets(saved["laplace", 0].probs[cal], 0.05)
# clean_size = metrics.set_size(clean_sets)
# _, T = temperature_control(saved["sgd", 0].probs[cal], clean_size)
#
# rivals = {"LAPLACE": own_sets["laplace"], "SGD": sets_at_temperature(sgd_probs, T)}
# for name, sets in rivals.items():
#     print(name, metrics.coverage(sets, labels), metrics.set_size(sets))
# ```
#
# The SGD network with this temperature covers about 3 points more than LAPLACE. The two models have
# the same mean size on clean images, but the sets of the SGD network grow more under shift. So this
# comparison favours the model whose mean size grows more. The gain at equal size does not favour
# that model, because it makes the mean sizes equal on the shifted images.
#
# </details>
#
# ## References
#
# - Hendrycks and Dietterich (2019). [Benchmarking neural network robustness to common corruptions
#   and perturbations](https://openreview.net/forum?id=HJz6tiCqYm). *ICLR*.
# - Izmailov, Vikram, Hoffman and Wilson (2021). [What are Bayesian neural network posteriors really
#   like?](https://arxiv.org/abs/2104.14421) *ICML*.
# - Krizhevsky (2009). Learning multiple layers of features from tiny images. *Technical report*.
# - Scemama and Kapusta (2024). [On the out-of-distribution coverage of combining split conformal
#   prediction and Bayesian deep learning](https://arxiv.org/abs/2311.12688). *TMLR*.
