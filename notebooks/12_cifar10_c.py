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
# # The paper's experiment: corrupted CIFAR-10
#
# Scemama and Kapusta (2024) made their case on photographs under 19 kinds of damage, in about 130
# hours on a GPU. **Does their finding survive a run on two CPU cores?** It does. Under the
# strongest damage, at $\alpha = 0.05$, conformal thr sets cover 19 percentage points *more* than
# credible sets for an overconfident network (SGD), and 13 points *less* for an underconfident
# posterior (SGHMC), over five trainings of each. SGHMC's credible sets cover most, but only by
# being large: tempered to the same size, SGD's cover 4 points more. At that damage, only an
# ensemble beats such a control.
#
# *You will be able to*
#
# - read a coverage experiment: diagnosis first, then the effect, then the set sizes;
# - build a control that separates better sets from larger ones;
# - put a paired interval on a difference in coverage, and say what it leaves out.
#
# *You need* Chapter 11, on when conformalising helps and hurts. *It runs* in half a minute, with
# no download and no training: our run comes with the package.

# %% cellView="form" jupyter={"source_hidden": true} tags=["set-up", "remove-cell"]
# @title Set-up: on Colab, this installs the book's package
ADDRESS = ""  # fmt: skip
REVISION = "main"  # fmt: skip
ALSO = {"scikit-image": "scikit-image"}  # fmt: skip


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
import os

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from helpers import conformal, data, metrics, plots, results
from scipy.optimize import brentq
from scipy.special import softmax
from skimage.data import chelsea
from skimage.transform import resize

pd.set_option("display.float_format", "{:.3f}".format)
plt.rcParams["figure.dpi"] = 140
plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})

# %%
# Name the folder of your own `bayes-conformal run cifar10` to draw that.
# The prose, the controls and the settings still describe our run.
RUN_FOLDER = None
# On a Colab GPU, True runs the paper's network, saved to your Drive. If
# Colab stops, run this cell again to resume. The download can take an
# hour. We estimate two for the run, but have not tried it on a GPU.
LAUNCH_ON_COLAB = False

if LAUNCH_ON_COLAB:
    from google.colab import drive
    from helpers import experiments

    drive.mount("/content/drive")
    folder = "/content/drive/MyDrive/bayes-conformal"
    os.environ["BAYES_CONFORMAL_DATA"] = f"{folder}/data"
    RUN_FOLDER = f"{folder}/cifar10-colab"
    experiments.run(experiments.settings("cifar10", "colab"), RUN_FOLDER)

ours = results.shipped("cifar10")
run = results.load(RUN_FOLDER) if RUN_FOLDER else ours
table = run.coverage.query("variant == 'default' and method != 'tempered'")
means = results.summary_table(run)  # over the corruptions
means = means[means["method"].isin(table["method"])]
means = means.set_index(["alpha", "severity", "method", "set"]).sort_index()

# %% tags=["hide-input"] mystnb={"image": {"alt": "Coverage against severity in two panels. For SGD, thr lies above cred, by 19 points at severity 5. For SGHMC it lies below, by 13 points. In both, thr starts on the target and falls."}}
figure = plt.figure(figsize=(7.5, 3.9), layout="constrained")
axes = figure.subplots(1, 2, sharex=True, sharey=True)
titles = {"sgd": "Overconfident: SGD", "sghmc": "Underconfident: SGHMC"}
for ax, (method, title) in zip(axes, titles.items(), strict=True):
    ends, colour = [], plots.COLOURS[method]
    for kind, c, style in ("cred", "0.45", "o-"), ("thr", colour, "s--"):
        curve = means.loc[0.05, :, method, kind]
        band = curve["coverage_low"], curve["coverage_high"]
        ax.fill_between(curve.index, *band, color=c, alpha=0.15, lw=0)
        ax.plot(curve["coverage"], style, color=c, linewidth=2)
        ends.append(curve["coverage"][5])
        ax.text(5.2, ends[-1], kind, color=c, va="center", weight="bold")
    arrow = {"arrowstyle": "->"}
    ax.annotate("", (5, ends[1]), (5, ends[0]), arrowprops=arrow)
    gap = f"{100 * (ends[1] - ends[0]):+.0f}\npoints".replace("-", "−")
    ax.text(5.2, np.mean(ends), gap, va="center")
    ax.axhline(0.95, color="black", linewidth=0.7)
    ax.set(title=title, xlabel="Severity (0 = clean)", xticks=range(6))
axes[0].set(ylabel="Coverage, with 95% interval", xlim=(-0.2, 6.2))
note = "Mean over the corruptions. The black line is the target: α = 0.05."
figure.suptitle(f"{run.caption}\n{note}", fontsize=10)
plt.show()

# %% [markdown]
# On clean images thr meets its target for both models, as it must. To get there it enlarges SGD's
# sets and shrinks SGHMC's, and the gap that this opens widens as the damage grows. The rest of the
# chapter shows how the figure was made, and what it does and does not prove.

# %% [markdown]
# <!-- interactive: explorer -->

# %% [markdown]
# ## The experiment
#
# CIFAR-10 (Krizhevsky, 2009) has ten classes of photograph, 32 pixels a side. CIFAR-10-C
# (Hendrycks and Dietterich, 2019) damages each test image by 19 *corruptions*, at five strengths
# called *severities*. The labels stay the same. Every model is trained and calibrated on clean
# images alone.

# %% tags=["hide-input"] mystnb={"image": {"alt": "A tiny photograph of a cat, clean and then under each of 19 corruptions at severity 4: noises, blurs, weather and digital damage."}}
if data.is_present("cifar10"):
    cat, source = data.load_cifar10().test.images[:1], "a CIFAR-10 image"
else:
    cat = resize(chelsea()[:, 75:375], (32, 32), preserve_range=True)
    cat = cat.round().astype(np.uint8)[None]
    source = "a sample photograph from scikit-image"
figure, axes = plt.subplots(4, 5, figsize=(7.5, 6.9), layout="constrained")
for ax, name in zip(axes.flat, ["clean", *data.CORRUPTIONS], strict=True):
    image = cat if name == "clean" else data.corrupt(cat, name, 4)
    ax.imshow(image[0])
    ax.set_title(name.replace("_", " "), fontsize=10)
    ax.axis("off")
figure.suptitle(f"Regenerated corruptions at severity 4, on {source}")
plt.show()

# %% [markdown]
# Our run is a shortened one, which the captions call *overnight scale*. A *seed* is one training,
# from its own random start.
#
# | | The paper | Our run |
# |---|---|---|
# | Network, on 47,500 images | AlexNet, 1,488,202 weights | A quarter of its channels, 172,634 weights |
# | SGD and ENS | 5 seeds, 100 epochs, step 8e-7 | 5 seeds, 14 epochs, step 1.13e-6 |
# | MFV, 30 draws | 5 seeds, 100 epochs, step 4e-4 | 5 seeds, 12 epochs from SGD, step 3.3e-3 |
# | SGHMC | 1 chain of 1,000 + 9,000 epochs, step 3e-6, 900 samples | 5 chains of 10 + 30 epochs from SGD, step 3e-4, 30 samples each |
# | LAPLACE | Prior precision not stated | 5 seeds; precision 1, the default of the paper's library |
# | Shifted sets | The official files, 10,000 images each | Regenerated by our code, 500 images each |
# | Calibration on 1,000 images | 3 splits | 100 splits |
#
# With the paper's steps, so short a run would hardly leave the SGD network that it starts from. So
# MFV's steps add up to the same total as the paper's, and so do those of SGHMC's burn-in. SGD's
# step had the best validation accuracy of three. No coverage had a say in these choices.
#
# The methods themselves are the paper's, and differ from the package's defaults (Chapters 6 to 8).
# MFV has one step size for its means and its standard deviations. SGHMC's masses keep adapting.
# LAPLACE has the probit link, and a prior precision of 1 where SGD was trained with 5.
#
# ## First, the diagnosis
#
# The paper's rule needs one number from clean data: how often the *credible* sets cover. Below
# $1 - \alpha$, the model is overconfident, and above it, underconfident. Here are the tables of its
# Figure 2, with ours for each method's first seed. Both are measured on the calibration images.

# %% tags=["hide-input"]
printed = results.papers_table("calibration")
printed = printed.query("experiment == 'cifar10'")
both = {"ours": results.calibration_table(run), "paper": printed}
both = pd.concat(both, names=["from"]).reset_index()
both = both.pivot(index=["alpha", "method"], columns=["set", "from"])
diagnosis = {"cred covers": both["coverage"]["cred"]}
diagnosis |= {f"{k} size": both["size"][k] for k in ("cred", "thr", "aps")}
diagnosis = pd.concat(diagnosis, axis=1).reindex([0.05, 0.01], level=0)
diagnosis = diagnosis.reindex(table["method"].unique(), level=1)
diagnosis.style.format("{:.2f}", na_rep="").format_index(str, level=0)

# %% [markdown]
# Both extremes match the paper. Asked for 95%, SGD's credible sets cover about 86%, and thr makes
# them 70% larger. SGHMC's cover 99%, and thr shrinks them. ENS is close to the target at
# $\alpha = 0.05$ and overconfident at 0.01, also as in the paper. Two methods differ. Our MFV is
# only mildly underconfident, and at $\alpha = 0.01$ not at all. Our LAPLACE is close to the target,
# where the paper's has the largest credible sets.
#
# ## Then, the effect
#
# The first column below is Chapter 11's *surplus*: the credible sets' clean coverage, minus the
# target. The other two are what conformalising does under shift, and by the rule they should have
# the opposite sign to the first. All are in points (hundredths). After each ± is the *margin*: half
# the width of a 95% interval, which allows for the images, the calibration splits and the seeds.


# %%
def points(rows, column, zero=0):
    """Write a column in points, with its margin."""
    margin = (rows[f"{column}_high"] - rows[f"{column}_low"]) / 2
    value = (100 * (rows[column] - zero)).map("{:+.1f} ± ".format)
    return value + (100 * margin).map("{:.1f}".format)


clean, by_thr, by_aps = (
    means.xs(at, level=["severity", "set"])
    for at in [(0, "cred"), (5, "thr"), (5, "aps")]
)
target = 1 - clean.index.get_level_values("alpha")
rule = {
    "cred minus target, clean": points(clean, "coverage", target),
    "thr minus cred, severity 5": points(by_thr, "difference"),
    "aps minus cred, severity 5": points(by_aps, "difference"),
}
surplus = (clean["coverage"] - target).sort_values()
pd.DataFrame(rule).loc[surplus.index].style.format_index(str)

# %% [markdown]
# They do, wherever the first column is more than a point from zero. At $\alpha = 0.05$, thr loses
# 5 points for MFV and 13 for SGHMC; the paper reports about 10 and 20. Nearer to zero the rule can
# fail: for ENS at that $\alpha$, thr loses coverage and aps gains it. Nor does a small first
# column promise a small effect: at $\alpha = 0.01$, SGHMC is under a point over target, and loses
# 6.
#
# None of these sets keeps 95% at severity 5 and $\alpha = 0.05$. Fewer than 1% of them are empty
# there, so they miss by holding the wrong labels. Accuracy has fallen from between 74% and 80% to
# between 44% and 58%, with ENS the highest and SGHMC the lowest.
#
# ## Last, the sizes: two controls
#
# At severity 5 and $\alpha = 0.05$, SGHMC's credible sets cover most of all, 91%, although it is
# the least accurate model. It is tempting to conclude that the posterior detects the shift. But its
# sets are also the largest, and any model covers more with larger sets. We need a *control*: a
# model with sets of the same size, and no posterior.
#
# ### Does a posterior beat a temperature?
#
# Divide the SGD network's logits by a temperature $T$ (Chapter 1), chosen so that its credible
# sets on clean images are as large as the posterior's. The package has each method's first seed on
# all 10,000 clean test images, and on 2,000 of them under one corruption each. We work the
# comparison by hand on those, and choose $T$ on the other 8,000, which are never scored.
#
# Both models are scored on the same $n$ images, so we compare them image by image. Let $d_i$ be 1
# if only the first covers image $i$, $-1$ if only the control does, and 0 otherwise. The mean of
# $d$ is the difference in coverage. Its 95% *paired interval* reaches
# $1.96\,\mathrm{sd}(d)/\sqrt n$ to either side.

# %%
default = (p for p in ours.predictions() if p.variant == "default")
saved = {(p.method, p.severity): p for p in default}
labels, sgd = saved["sgd", 5].labels, saved["sgd", 5].probs
unscored = np.setdiff1d(np.arange(10_000), saved["sgd", 5].index)


def cred(probs, T=1):
    return conformal.credible_sets(softmax(np.log(probs) / T, axis=1), 0.05)


def clean_size(method, T=1):
    return metrics.set_size(cred(saved[method, 0].probs[unscored], T))


def paired(sets, control):
    """Compare two kinds of set on the same shifted images."""
    a, b = (s[np.arange(len(labels)), labels] for s in (sets, control))
    d = a.astype(float) - b
    return {
        "size": metrics.set_size(sets),
        "control's size": metrics.set_size(control),
        "covers": a.mean(),
        "control covers": b.mean(),
        "difference": d.mean(),
        "margin": 1.96 * d.std(ddof=1) / np.sqrt(len(d)),
    }


def against_a_temperature(method):
    wanted = clean_size(method)
    T = brentq(lambda T: clean_size("sgd", T) - wanted, 1, 10, xtol=1e-3)
    return {"T": T} | paired(cred(saved[method, 5].probs), cred(sgd, T))


posteriors = ["ens", "mfv", "sghmc", "laplace"]
tempered = pd.DataFrame(map(against_a_temperature, posteriors), posteriors)
tempered

# %% tags=["hide-input"] mystnb={"image": {"alt": "Coverage against mean set size at severity 5. A curve shows the SGD network as its temperature rises. ENS lies above the curve, MFV slightly above, LAPLACE on it, and SGHMC below it."}}
dial = [cred(sgd, T) for T in np.linspace(1, 3.75, 12)]
sizes = [metrics.set_size(sets) for sets in dial]
covers = [metrics.coverage(sets, labels) for sets in dial]
figure, ax = plt.subplots(figsize=(7.5, 4.2), layout="constrained")
colour = plots.COLOURS["sgd"]
ax.plot(sizes, covers, color=colour, label="SGD, from T = 1 to 3.75")
controls = tempered["control's size"], tempered["control covers"]
ax.plot(*controls, "o", color=colour, mfc="white", label="The controls")
for method, row in tempered.iterrows():
    point, colour = (row["size"], row["covers"]), plots.COLOURS[method]
    control = row["control's size"], row["control covers"]
    ax.plot(*np.transpose([point, control]), ":", color=colour)
    ax.plot(*point, "D", color=colour)
    offset = (-30, 5) if row["difference"] > 0 else (6, -12)
    ax.annotate(method.upper(), point, offset, textcoords="offset points")
ax.set(xlabel="Mean set size (labels)", ylabel="Coverage of credible sets")
ax.legend(frameon=False, loc="lower right")
ax.set_title(
    "CIFAR-10, overnight scale, first seed, α = 0.05.\n"
    "2,000 images, each under one regenerated corruption at severity 5.",
    fontsize=10,
)
plt.show()

# %% [markdown]
# A posterior beats a temperature if it is clearly above the curve. SGHMC lies below it. At
# $T = 3.2$ the SGD network's shifted sets are as large as SGHMC's, and cover 1.8 ± 1.2 points
# more. So the size of SGHMC's sets is enough to explain their coverage. LAPLACE trails its control
# only because its sets grow less: it lies on the curve. MFV's lead is about equal to its margin.
# Only ENS, the most accurate model, is clearly ahead, by 3 points with smaller sets.
#
# This is **one seed** of each method. Its intervals allow for the choice of images, and not for
# another training. So the run repeats the comparison with all five seeds, on 500 images under all
# 19 corruptions. A method's *lead* is its height above the curve: its coverage, minus that of SGD
# tempered to the same size on the same shifted images. Here it is in points, at each severity.

# %%
leads = results.summary_table(ours).query("alpha == 0.05 and severity > 0")
leads = leads.dropna(subset="lead").set_index(["method", "severity"])
points(leads, "lead").unstack().loc[posteriors]

# %% [markdown]
# Five seeds bear the first one out. ENS leads by 4 to 5 points at every severity, and LAPLACE by
# nothing. MFV has a small lead under mild damage, and loses it. SGHMC falls further behind as the
# damage grows, to 3.6 ± 1.5 points at severity 5. Izmailov et al. (2021) found that even a far
# more exact sampler does worse than SGD under these corruptions. Chapter 13 gives their
# explanation, and makes the same comparison on other data.
#
# ### Is aps better than thr under shift?
#
# At severity 5 and $\alpha = 0.05$, aps covers more than thr for all five methods, and its sets are
# larger for all five. So the control is thr with its cut-off lowered until it holds as many labels
# as aps. That uses the shifted images, though not their labels: it is a comparison, and not a way
# to calibrate.


# %%
def against_thr(method):
    p, probs = saved[method, 0], saved[method, 5].probs
    calibration = p.probs[unscored], p.labels[unscored]
    aps = conformal.calibrate(*calibration, 0.05, "aps")
    sets = aps.predict(probs, seed=1)
    cut_off = np.sort(probs, axis=None)[-sets.sum()]
    return paired(sets, probs >= cut_off)


methods = ["sgd", *posteriors]
equal_size = pd.DataFrame(map(against_thr, methods), methods)
equal_size

# %% [markdown]
# At equal size thr covers as much or more, for every method, in the first seed. So the lead of aps
# came from its larger sets, and not from a better choice of labels.
#
# ## Settings that change the answer
#
# "Underconfident" describes one fitted model, with all of its settings, and never a method. The
# paper does not give LAPLACE's prior precision, so we ran three: 1, the 5 that the network was
# trained with, and the one with the best validation likelihood. Here is coverage at
# $\alpha = 0.05$, as a mean of five seeds.

# %% tags=["hide-input"]
history = pd.read_csv(ours.folder / "history.csv")
fits = history.query("method == 'laplace'").groupby("variant")
fits = fits[["prior_precision"]].mean()
laplace = ours.coverage.query("method == 'laplace' and alpha == 0.05")
laplace = laplace.pivot_table("coverage", "variant", ["severity", "set"])
by_precision = laplace[5][["cred", "thr", "aps"]].add_suffix(", severity 5")
by_precision.insert(0, "cred, clean", laplace[0, "cred"])
by_precision.loc[fits.index].set_index(fits["prior_precision"]).sort_index()

# %% [markdown]
# One network and one formula give an overconfident model or an underconfident one. At precision 5,
# thr gains 12 points under shift; at the tuned value, a little below 1, it loses. The conformal
# columns move by less than two points, because calibration undoes most of what the setting did.
#
# So why do our LAPLACE's credible sets cover 95%, where the paper's cover 99%? Chapter 8's probit
# formula gives every logit a variance of at least $\lVert\phi\rVert^2 / (K \delta)$, where $\phi$
# is the last layer's input, $K$ the number of classes and $\delta$ the precision. The paper's
# network is wider and trained for longer, and either might enlarge $\phi$. We trained four more
# networks, with one seed each, changing one thing at a time.

# %% tags=["hide-input"]
study = pd.read_csv(ours.folder / "laplace.csv")
index = ["width", "epochs", "squared_norm"]
study = study.pivot(index=index, columns="prior_precision")["coverage"]
study = study[[0.2, 0.5, 1, 5, np.inf]].reset_index()
names = ["width", "epochs", "mean ‖φ‖²", "δ = 0.2", "0.5", "1", "5", "SGD"]
shown = study.set_axis(names, axis=1).style.hide().format(precision=3)
shown = shown.format(precision=0, subset="mean ‖φ‖²")
shown.set_caption("Coverage of cred on 10,000 clean test images, α = 0.05")

# %% [markdown]
# Both do. From our settings (width 0.25, 14 epochs), twice the width raises coverage at
# $\delta = 1$ by over a point, and the paper's 100 epochs by two. Neither alone reaches 99%. (The
# narrowest network has a small $\phi$, but its SGD is far less overconfident to begin with.) The
# prior alone does: at $\delta = 0.2$ all four cover over 99%. So the paper needs no unusual prior
# if width and training add up, as is plausible. We have not run its network, with four times our
# width and 100 epochs, so we can't tell those two explanations apart.
#
# For SGHMC, the settings to question are the chain's length and its number of samples.

# %% tags=["hide-input"] mystnb={"image": {"alt": "Left: SGHMC's root-mean-square weight rises to the prior's standard deviation within the burn-in, and goes on rising, alike in five chains. Middle: the kinetic temperature is mostly between 1.1 and 1.3 at first, with spikes, and falls to 1. Right: the coverage of its credible sets on clean images rises with the first samples, and levels off above the target."}}
chains = history.query("method == 'sghmc'")
chains = chains.pivot(index="epoch", columns="seed")
samples = pd.read_csv(ours.folder / "samples.csv").query("alpha == 0.05")
drawn = samples.query("method == 'sghmc' and set == 'cred'")
drawn = drawn.query("severity == 0").set_index("samples")
panels = {
    "RMS weight (line: the prior's)": (chains["weight_rms"], 5**-0.5),
    "Kinetic temperature": (chains["kinetic_temperature"], 1),
    "Clean coverage of cred": (drawn["coverage"], 0.95),
}
figure, axes = plt.subplots(1, 3, figsize=(7.5, 3), layout="constrained")
for ax, (name, (curve, line)) in zip(axes, panels.items(), strict=True):
    ax.plot(curve, color=plots.COLOURS["sghmc"], linewidth=1)
    ax.axhline(line, color="black", linewidth=0.7)
    ax.set(xlabel=curve.index.name.capitalize(), ylabel=name)
for ax in axes[:2]:
    ax.axvspan(0, 10, color="0.92", zorder=0)
figure.suptitle(
    "SGHMC on CIFAR-10, overnight scale; burn-in is shaded.\n"
    "Five chains, and on the right the first.",
    fontsize=10,
)
plt.show()

# %% [markdown]
# The weights' root mean square (RMS) reaches the prior's by the end of the burn-in, as it should
# when the data constrain only a few directions. It then rises by a further fifth, so the chains
# have not settled, although all five agree. The kinetic temperature (Chapter 7) measures the
# momentum's variance, and would be 1 for an exact sampler. Ours is typically near 1.2 while the
# steps are long, and falls to 1 as they shorten. So these chains probably spread wider than the
# posterior. One sample's credible sets cover about 95%: it is averaging that makes the model
# underconfident. From 20 samples to 30, coverage moves by less than a point. So 30 are enough for
# this chain, which does not show that the chain is long enough.
#
# ### One healthy chain proves little
#
# The paper's step size falls and then jumps back up, in cycles (Chapter 7). Ours falls just once.
# To see why, here is the validation accuracy of each sample, for three seeds and both schedules.

# %% tags=["hide-input"] mystnb={"image": {"alt": "Validation accuracy of SGHMC's samples against the epoch, for three seeds. Left, with a restart every six epochs: all dip at each restart, and two fall to 10% and stay there. Right, with one long cycle: all three rise slowly, to about 70%."}}
cycles = pd.read_csv(ours.folder / "cycles.csv").dropna()
cycles = cycles.pivot(index="epoch", columns=["cycle_epochs", "seed"])
accuracy = cycles["validation_accuracy"]
figure = plt.figure(figsize=(7.5, 3.3), layout="constrained")
axes = figure.subplots(1, 2, sharey=True)
titles = {6: "Five cycles", 30: "One cycle (our run)"}
for ax, (length, title) in zip(axes, titles.items(), strict=True):
    for restart in range(11 + length, 41, length):
        ax.axvline(restart, color="0.85")
    for seed, style in (1, "-"), (2, "--"), (3, ":"):
        curve, colour = accuracy[length, seed], plots.COLOURS["sghmc"]
        ax.plot(curve, style, color=colour, label=f"Seed {seed}")
    ax.set(title=title, xlabel="Epoch", ylim=(0, 0.8))
axes[0].set_ylabel("Accuracy of each sample")
axes[1].legend(frameon=False, loc="lower right")
figure.suptitle(
    "SGHMC on CIFAR-10 at a quarter width, on 2,500 validation images.\n"
    "A grey line is the first epoch after a restart.",
    fontsize=10,
)
plt.show()

# %% [markdown]
# Each restart costs accuracy, and after the second, seeds 2 and 3 *collapse*: they end at 10%, the
# accuracy of a guess. Nothing becomes NaN, and the kinetic temperature still averages under 1.2.
# Such samples give every label about the same probability, so averaging them in makes credible
# sets large, and the model looks underconfident. Seed 1 alone would have hidden the fault.
#
# Our step is 100 times the paper's, which is too long to jump back to. With the same burn-in and
# then one long cycle, none of the three collapses. Nor does any of our run's five chains, which
# were trained afterwards. So run several chains, and look at each one's accuracy. The package
# does that as a chain runs, and stops with an error if it collapses.
#
# ## Corruption by corruption
#
# An average over 19 corruptions hides a wide range. This is thr at severity 5 and $\alpha = 0.05$.

# %% tags=["hide-input"]
each = table.query("severity == 5 and alpha == 0.05")
each = each.pivot_table("coverage", "method", ["set", "dataset"])
spread = {
    "lowest coverage": each["thr"].min(axis=1),
    "under": each["thr"].idxmin(axis=1),
    "highest": each["thr"].max(axis=1),
    "times above cred, of 19": (each["thr"] > each["cred"]).sum(axis=1),
}
pd.DataFrame(spread).loc[table["method"].unique()]

# %% [markdown]
# Every method keeps over 92% under some corruption, and under low contrast thr can fall below a
# half. But the *direction* of the effect holds throughout: thr covers more than cred under all 19
# for SGD, and under none for MFV or SGHMC.
#
# For reference, here are our versions of the paper's Figures 2 to 4 and 12 to 21, with every
# method and corruption. On the website they are folded. In the last three, try 0.01 for 0.05.

# %% tags=["hide-output"] mystnb={"image": {"alt": "Accuracy against severity for five methods. All fall steadily."}}
plots.accuracy_under_shift(table, caption=run.caption)
plt.show()

# %% tags=["hide-output"] mystnb={"image": {"alt": "Coverage, its difference from cred, and set size against severity, for five methods at alpha 0.05. The conformal sets cover more than cred for SGD, and less for MFV and SGHMC."}}
plots.coverage_under_shift(table, 0.05, caption=run.caption)
plt.show()

# %% tags=["hide-output"] mystnb={"image": {"alt": "The same grid at alpha 0.01. The conformal sets cover more than cred for SGD and ENS, and less for SGHMC."}}
plots.coverage_under_shift(table, 0.01, caption=run.caption)
plt.show()

# %% tags=["hide-output"] mystnb={"image": {"alt": "Box plots of coverage and set size over the 19 corruptions, at alpha 0.05. The boxes widen as the severity grows."}}
plots.spread_over_shifts(table, 0.05, caption=run.caption)
plt.show()

# %% tags=["hide-output"] mystnb={"image": {"alt": "Coverage against severity at alpha 0.05, with a row for each of 19 corruptions and a column for each method."}}
plots.each_shift(table, 0.05, caption=run.caption)
plt.show()

# %% tags=["hide-output"] mystnb={"image": {"alt": "The same rows and columns, for set size."}}
plots.each_shift(table, 0.05, show="size", caption=run.caption)
plt.show()

# %% [markdown]
# ## What to remember
#
# - The paper's finding survives a short run: conformalising raises a clearly overconfident model's
#   coverage under shift, and lowers a clearly underconfident one's.
# - The diagnosis belongs to a fitted model and an $\alpha$. Measure it on clean data.
# - Compare coverage at equal set size. There, a temperature beat SGHMC, ENS beat a temperature,
#   and aps had no lead over thr.
# - A paired interval over images says nothing about another training run. With restarts, two of
#   three SGHMC chains collapsed, at settings that the first had survived.
#
# ## Check yourself
#
# **Q1.** A new posterior's credible sets cover 93% under shift with 6 labels. SGD's cover 70% with
# 2. What should you do before you credit the posterior?
#
# <details><summary>A. Repeat the comparison on more shifted images</summary>
#
# **No.** That narrows the interval, but still compares 6 labels with 2.
#
# </details>
# <details><summary>B. Choose the temperature that gives SGD its best shifted coverage</summary>
#
# **No.** That tunes on the test data, and the winner would be a set of every label.
#
# </details>
# <details><summary>C. Temper SGD to the same clean set size, and compare again</summary>
#
# **Right.** If it covers as much, with shifted sets no larger, size alone explains the 93%.
#
# </details>
#
# **Q2.** On 2,000 images, two models differ on 200: each alone covers 100 of them. What is the
# margin of the paired interval for their difference in coverage?
#
# <details><summary>A. About 1.4 points</summary>
#
# **Right.** $d$ has mean 0 and variance $200 / 2000$, and $1.96\sqrt{0.1 / 2000} = 0.014$.
#
# </details>
# <details><summary>B. Zero, since their coverages are equal</summary>
#
# **No.** The *mean* of $d$ is zero. On other images the 200 might not split evenly.
#
# </details>
# <details><summary>C. It depends on how many images both of them cover</summary>
#
# **No.** $d$ is 0 whether both cover an image or both miss it. That is why pairing helps.
#
# </details>
#
# **Q3.** You raise LAPLACE's prior precision from 1 to 5, and calibrate thr again. What happens to
# coverage under shift?
#
# <details><summary>A. It falls sharply for both cred and thr</summary>
#
# **No.** thr's threshold is chosen afresh, and makes up for the sharper probabilities.
#
# </details>
# <details><summary>B. It falls for cred, and hardly moves for thr</summary>
#
# **Right.** The logits' variance shrinks, and the credible sets with it. Calibration undoes that.
#
# </details>
# <details><summary>C. It rises for cred, and hardly moves for thr</summary>
#
# **No.** A higher precision means a *narrower* posterior, and so smaller credible sets.
#
# </details>
#
# ## Exercises
#
# **1.** The paper averaged three calibration splits, and its library takes each threshold halfway
# between two scores. Does that protocol change our result?
#
# <details><summary>Hint</summary>
#
# `ours.coverage` has those rows already, as the variant `3-splits-midpoint`.
#
# </details>
# <details><summary>Solution</summary>
#
# ```python
# rows = ours.coverage.query("severity == 5 and alpha == 0.05")
# rows = rows.pivot_table("coverage", ["variant", "method"], "set")
# print(rows.eval("thr - cred")[["default", "3-splits-midpoint"]].unstack())
# ```
#
# No: SGD still gains, and MFV and SGHMC still lose. Three splits just leave more noise.
#
# </details>
#
# **2.** In use, you can match sizes only on clean images. Give thr the same *clean* size as aps,
# and compare them under shift again. What does aps offer?
#
# <details><summary>Hint</summary>
#
# Change `against_thr` to find its cut-off on the unscored clean rows.
#
# </details>
# <details><summary>Solution</summary>
#
# ```python
# for method in methods:
#     p, probs = saved[method, 0], saved[method, 5].probs
#     known = p.probs[unscored]
#     aps = conformal.calibrate(known, p.labels[unscored], 0.05, "aps")
#     cut_off = np.sort(known, axis=None)[-aps.predict(known, seed=1).sum()]
#     found = paired(aps.predict(probs, seed=1), probs >= cut_off)
#     print(method, pd.Series(found).round(3).to_dict())
# ```
#
# Little, here. Its sets grow a little more under shift than thr's do, by up to about 0.2 labels,
# but no difference in coverage is larger than its margin.
#
# </details>
#
# ## References
#
# - Scemama and Kapusta (2024). [On the out-of-distribution coverage of combining split conformal
#   prediction and Bayesian deep learning](https://arxiv.org/abs/2311.12688). *TMLR*.
# - Krizhevsky (2009). Learning multiple layers of features from tiny images. *Technical report*.
# - Hendrycks and Dietterich (2019). [Benchmarking neural network robustness to common corruptions
#   and perturbations](https://openreview.net/forum?id=HJz6tiCqYm). *ICLR*.
# - Izmailov, Vikram, Hoffman and Wilson (2021). [What are Bayesian neural network posteriors really
#   like?](https://arxiv.org/abs/2104.14421) *ICML*.
