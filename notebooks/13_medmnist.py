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
# # A natural shift: medical images
#
# The shifts of Chapter 12 were made by a program. Here is one that nobody designed: a network
# learns to name organs in CT scans, and then meets the scans of other patients. **Does
# conformalising help or hurt when the shift is real?** It hurts. All five of our methods are
# underconfident at $\alpha = 0.05$, and on the other scans their credible sets still cover 94% or
# more. Conformal thr sets cover 84% to 86%, a loss of 9 to 14 points, mostly through empty sets.
# At equal set size, ENS and SGHMC cover 1 to 2 points more there than a tempered SGD network. Under
# corruptions, only ENS keeps its lead.
#
# *You will be able to*
#
# - keep training, checkpoints, calibration and testing apart on real medical data;
# - trace a loss of coverage to empty sets, and rule out a change in the classes' shares;
# - judge a posterior against a temperature, at equal set size and over several seeds.
#
# *You need* Chapters 11 and 12. *It runs* in about 15 seconds, with no download and no training: our
# run comes with the package.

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
import os
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from helpers import conformal, data, experiments, plots, results

pd.set_option("display.float_format", "{:.3f}".format)
plt.rcParams["figure.dpi"] = 140
plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})

# %% [markdown]
# ## Eleven organs, and other scans
#
# OrganAMNIST (Yang et al., 2023) cuts 11 organs out of CT scans, in *axial* slices, which run
# across the body. Each picture is shrunk to 28 pixels a side. They are for research and teaching,
# and not for clinical use.

# %%
run = results.shipped("organamnist")
ORGANS = "bladder,left femur,right femur,heart,left kidney,right kidney"
ORGANS = f"{ORGANS},liver,left lung,right lung,pancreas,spleen".split(",")

# %% tags=["hide-input"] mystnb={"image": {"alt": "Small grey CT pictures of 11 organs, three of each from the clean set and three from other scans. The two groups look much alike."}}
pictures = np.load(run.folder / "pictures.npz")
titles = {"clean": "Clean: for calibration", "other_scans": "Other scans"}
figure = plt.figure(figsize=(7.5, 5.6), layout="constrained")
for part, name in zip(figure.subfigures(2), titles, strict=True):
    part.suptitle(titles[name], weight="bold", fontsize=10)
    axes = part.subplots(3, 11)
    for ax, image in zip(axes.T.flat, pictures[name], strict=True):
        ax.imshow(image, cmap="gray", vmin=0, vmax=255)
        ax.axis("off")
    for ax, organ in zip(axes[0], ORGANS, strict=True):
        ax.set_title(organ.replace(" ", "\n"), fontsize=9)
credit = "OrganAMNIST (Yang et al., 2023; CC BY 4.0)"
figure.suptitle(f"{credit}: the first three of each organ", fontsize=10)
plt.show()

# %% [markdown]
# The two groups look alike, though a few of the lower pictures show little of their organ. The data
# set's makers split it by scan, and that is all that we use to make a shift:
#
# | The official split | Scans | Images | We use it to |
# |---|--:|--:|---|
# | Training | 115 | 32,061 | train |
# | The rest of it | the same | 2,500 | choose checkpoints and temperatures |
# | Validation | 16 | 6,491 | calibrate on 500, and test on the rest: the *clean* set |
# | Test | 70 | 17,778 | test under shift: the *other scans* |
#
# No choice is made on the clean set, so the conformal guarantee holds there. For comparison we
# also give 500 clean images the corruptions of Chapter 12. The network is the paper's ResNet18 with
# a quarter of its channels, trained for as many epochs as in Chapter 12. SGD has five seeds, which
# also make ENS. MFV, SGHMC and LAPLACE have three each. This command repeats the run:
#
# ```text
# bayes-conformal run organamnist --scale laptop --out runs/organs
# ```
#
# Two limits apply to all that follows. **This is not the shift of Scemama and Kapusta (2024)**, who
# trained on one view of the body and tested on another; we come to theirs at the end. And **slices
# of one scan are not independent**. Our intervals treat them as if they were, because the file does
# not say which scan an image is from. So they are too narrow as statements about new patients: the
# clean set holds just 16 scans.
#
# ## Diagnosis, effect, size
#
# We read the run in the order of Chapter 12. `summary_table` averages over the seeds, 100
# calibration splits and, for the corruptions, all 19. Its 95% intervals allow for all three of
# images, splits and seeds. ENS is a single ensemble, so its error of training comes from a
# *jackknife*: how much its figure moves when each member is left out in turn.

# %%
summary = results.summary_table(run)
METHODS = ["sgd", "ens", "mfv", "sghmc", "laplace"]


def at(dataset, kind, alpha=0.05):
    """Pick each method's row, at the data set's highest severity."""
    rows = summary[summary["dataset"] == dataset]
    rows = rows[(rows["set"] == kind) & (rows["alpha"] == alpha)]
    return rows.groupby("method").last().loc[METHODS]


clean, other = at("clean", "cred"), at("other_scans", "cred")
diagnosis = {
    "accuracy, clean": clean["accuracy"],
    "other scans": other["accuracy"],
    "cred covers, clean": clean["coverage"],
    "from": clean["coverage_low"],
    "to": clean["coverage_high"],
}
pd.DataFrame(diagnosis)

# %% [markdown]
# The shift is real: accuracy falls from about 97% to about 90%. And the diagnosis is clear. Asked
# for 95%, every method's credible sets cover over 98% of the clean images. Even SGD is
# underconfident, and it could not be otherwise: a credible set always holds the top label, so it
# covers at least as often as the model is right. The paper's rule therefore predicts that
# conformalising will lower every method's coverage under shift.

# %% tags=["hide-input"] mystnb={"image": {"alt": "Coverage and set size on OrganAMNIST at alpha 0.05: clean, on other scans, and under corruptions. On other scans thr covers about 85% for every method, aps 91% to 95%, and cred 94% or more. Under corruptions all are lower, in the same order. LAPLACE's credible sets hold five or six labels, and most others one or two."}}
shown = summary[summary["method"].isin(METHODS)]
shown = shown.replace({"other_scans": "other scans"})
shown = shown.replace({"mean of 19 shifts": "corruptions"})
figure = plots.in_and_out(shown, 0.05, caption=run.caption)
figure.set_size_inches(8.5, 6)
for ax in figure.axes:
    ax.tick_params(axis="x", labelrotation=40)
plt.show()

# %% [markdown]
# It does. Here is the effect on the other scans, in points, with its paired interval, and the share
# of the conformal sets that are empty.


# %%
def effect(kind, alpha=0.05):
    rows = at("other_scans", kind, alpha)
    columns = ["difference", "difference_low", "difference_high"]
    found = 100 * rows[[*columns, "empty_rate"]].round(3)
    return found.set_axis(["minus cred", "from", "to", "% empty"], axis=1)


effects = pd.concat({k: effect(k) for k in ("thr", "aps")}, axis=1)
effects.style.format("{:.1f}")

# %% [markdown]
# All ten intervals are below zero. The last column of thr says how. A model that is right 97% of
# the time can cover as little as 95% only by giving some images *no* label. So thr keeps a label
# only if its probability is high. On the other scans more predictions fall short of that, and 8% to
# 14% of the sets are empty: half or more of thr's misses. An empty set is at least a visible
# failure, which could be sent to a person. `allow_empty=False` would fill it with the top label.
#
# aps loses less, 3 to 6 points, with larger sets. At $\alpha = 0.01$ the target is above the
# accuracy, and almost no thr set is empty. SGD is then on target, and thr makes no clear change.
# The other four are still underconfident, and still lose, by 2 to 3 points. No model here is
# clearly overconfident, so this run tests only half of the rule.
#
# ### Is it only a change in the organs' shares?
#
# The other scans have more kidneys and fewer lungs. If a hard class becomes more common, coverage
# falls even when no image looks new. To check, take each organ's *clean* coverage, and weight it by
# its share of the *other* scans. The package has the first seed's probabilities on all the clean
# images, and on 4,000 of the others.

# %%
saved = {p.dataset: p for p in run.predictions("sgd")}
p, y = saved["clean"].probs, saved["clean"].labels
rows, rest = conformal.calibration_split(len(y), 500, seed=1)
thr = conformal.calibrate(p[rows], y[rows], 0.05, "thr")


def by_organ(probs, labels):
    covered = thr.predict(probs)[np.arange(len(labels)), labels]
    counts = np.bincount(labels)
    return counts / len(labels), np.bincount(labels, covered) / counts


shares, before = by_organ(p[rest], y[rest])
shifted = saved["other_scans"]
new_shares, after = by_organ(shifted.probs, shifted.labels)
print(f"SGD's thr, clean: {shares @ before:.1%}")
print(f"With only the shares changed: {new_shares @ before:.1%}")
print(f"On the other scans: {new_shares @ after:.1%}")
print("The largest fall:", ORGANS[np.argmax(before - after)])

# %% [markdown]
# The shares explain none of the loss. It is the pictures of each organ that have changed, and
# Chapter 15's sets for a *label shift* would not mend that.
#
# ## Does any posterior beat a temperature?
#
# LAPLACE's credible sets cover most, but they hold half of the labels. The paper leaves this
# question open: at equal set size, does a posterior cover more under shift than one network with a
# temperature?
#
# Every run has such a control, the method `tempered`. It is SGD, at the temperature that gives it
# SGHMC's set size on the held-out training images. `difference_table` compares the two.

# %%
gaps = results.difference_table(run, against="tempered")
gaps = gaps.query("method == 'sghmc' and set == 'cred' and alpha == 0.05")
gaps = gaps.groupby("dataset", sort=False).last()
gaps[["coverage", "coverage_low", "coverage_high", "size"]]

# %% [markdown]
# SGHMC never covers more than this control, but its sets are smaller. The match did not carry over,
# because the held-out images come from the training scans, and are easier than any others. So we
# match again, on each set of test images. That needs no labels. A method's *lead* is its credible
# sets' coverage, minus that of the SGD networks that it was built from, tempered to the same mean
# size on the same images.

# %%
runs = {"OrganAMNIST": run, "CIFAR-10": results.shipped("cifar10")}
runs |= {"Digits": results.shipped("digits")}
runs |= {"Fashion-MNIST": results.shipped("fashion")}
leads = pd.concat(map(results.summary_table, runs.values()), keys=runs)
leads = leads.query("alpha == 0.05 and set == 'cred' and severity > 0")
leads = leads.rename_axis(["run", None]).dropna(subset="lead")
leads = leads.groupby(["run", "dataset", "method"], sort=False).last()

# %% tags=["hide-input"] mystnb={"image": {"alt": "Each posterior's coverage minus that of tempered SGD with sets of the same size, in five panels. On the organs' other scans ENS and SGHMC are 1 to 2 points ahead. Under corruptions, of the organs or of CIFAR-10, ENS is ahead and SGHMC behind. On rotated images one SGHMC chain is 5 points behind on digits, and another 7 ahead on Fashion-MNIST; the other intervals include zero."}}
names = {"other_scans": "other scans", "rotation": "rotated by 75°"}
figure = plt.figure(figsize=(7.5, 4.8), layout="constrained")
axes = figure.subplots(2, 3, sharey=True)
axes[1, 2].remove()
panels = leads.groupby(["run", "dataset"], sort=False)
for ax, ((name, dataset), own) in zip(figure.axes, panels, strict=True):
    for y_place, method in enumerate(METHODS[1:]):
        row, colour = own.loc[name, dataset, method], plots.COLOURS[method]
        ends = 100 * row["lead_low"], 100 * row["lead_high"]
        ax.hlines(y_place, *ends, color=colour)
        fill = "white" if row["one_seed"] else colour
        ax.plot(100 * row["lead"], y_place, "o", color=colour, mfc=fill)
    reach = 12 if dataset == "rotation" else 7
    ax.axvline(0, color="black", linewidth=0.7)
    shift = names.get(dataset, "corruptions, severity 5")
    ax.set_title(f"{name}:\n{shift}", fontsize=10)
    ax.set(xlim=(-reach, reach), ylim=(3.6, -0.6))
    ax.set_yticks(range(4), [method.upper() for method in METHODS[1:]])
figure.supxlabel("Lead over tempered SGD (points of coverage)", fontsize=10)
figure.suptitle(
    "Credible sets of equal size, α = 0.05, 95% intervals. An open marker is one seed, and its\n"
    "interval leaves out the training. CIFAR-10 is at overnight scale, and the rest at laptop.",
    fontsize=10,
)
plt.show()

# %% [markdown]
# **An ensemble usually does, and the others seldom.** On the organs ENS leads by under 2 points,
# under both shifts, and on CIFAR-10 by 5. SGHMC leads by 1.3 ± 0.3 on the other scans. Under
# corruptions it trails: by 1.0 ± 0.9 on the organs, and by more on CIFAR-10. MFV and LAPLACE have
# no clear lead in any panel. Compare that with the 4 points by which SGHMC's credible sets beat
# plain SGD's on the other scans: most of it was size.
#
# The two lower panels, from the runs of Chapter 19, warn against a single seed. One SGHMC chain is
# 5 points behind, and another is 7 ahead, while two seeds of MFV show how wide an honest interval
# can be. Nor does a lead show that *sampling* helped. ENS had five times SGD's training and SGHMC
# nearly four times, and on the other scans both are simply more accurate.
#
# Other work points the same way. Dabah and Tirer (2025) and Xi et al. (2025) show that a
# temperature alone changes the size of adaptive conformal sets such as aps, and that the one which
# calibrates a network tends to enlarge them. So a method that flattens the probabilities must be
# compared with one that does nothing else.
#
# Izmailov et al. (2021) give a reason why a sampler can fall behind under corruptions. Some
# combinations of weights make no difference on any training image. SGD shrinks them to zero, but a
# posterior leaves them as spread out as the prior, and on corrupted images they do make a
# difference. Our results fit that account, but we have not tested it.
#
# ## The paper's shift: another view
#
# A CT scan is a solid block of measurements, with three natural ways to slice it. The paper trained
# on 13,000 *coronal* slices, and tested on *sagittal* slices of the same organs.

# %% tags=["hide-input"] mystnb={"image": {"alt": "A schematic figure of a person, drawn three times with a plane through it. The coronal plane parts front from back, the sagittal plane left from right, and the axial plane top from bottom."}}
u, v = np.mgrid[0 : 2 * np.pi : 21j, 0 : np.pi : 13j]
ball = np.dstack([np.cos(u) * np.sin(v), np.sin(u) * np.sin(v), np.cos(v)])
body = [((0, 0, 0), (0.4, 0.25, 0.7)), ((0, 0, 0.92), (0.22, 0.22, 0.24))]
for side in -1, 1:
    body.append(((0.52 * side, 0, 0), (0.1, 0.1, 0.55)))
    body.append(((0.2 * side, 0, -1.1), (0.14, 0.14, 0.6)))
a, b = np.mgrid[-0.9:0.9:2j, -0.9:0.9:2j]
planes = {
    "Coronal: OrganC\nthe paper trains here": (a, 0 * a, 1.5 * b - 0.2),
    "Sagittal: OrganS\nand tests here": (0 * a, a, 1.5 * b - 0.2),
    "Axial: OrganA\nour run": (a, b, 0 * a),
}
figure = plt.figure(figsize=(7.5, 3.4))
for i, (title, plane) in enumerate(planes.items(), start=1):
    ax = figure.add_subplot(1, 3, i, projection="3d", computed_zorder=False)
    for centre, radii in body:
        ax.plot_surface(*(centre + radii * ball).T, color="0.85", lw=0)
    ax.plot_surface(*plane, color=plots.COLOURS["mfv"], alpha=0.35)
    ax.set_title(title, fontsize=10)
    ax.set(xlim=(-1, 1), ylim=(-1, 1), zlim=(-1.8, 1.4))
    ax.set_box_aspect((1, 1, 1.6), zoom=1.3)
    ax.view_init(elev=18, azim=-55)
    ax.set_axis_off()
plt.show()

# %% tags=["hide-input"] mystnb={"image": {"alt": "The paper's coverage and set size on coronal and on sagittal images at alpha 0.05. On coronal images all conformal sets are near 95%. On sagittal images thr falls to between 65% and 70% for every method, while the credible sets of MFV and SGHMC keep 92% and 86%."}}
theirs = results.papers_table("organs")
drawn = theirs.assign(variant="default", accuracy=np.nan)
drawn["coverage_low"] = drawn["coverage_high"] = drawn["coverage"]
drawn = drawn.replace({"organsmnist": "sagittal"})
caption = "The paper's numbers, from its Tables 6 and 7. Clean is coronal."
plots.in_and_out(drawn, 0.05, caption=caption)
plt.show()

# %% [markdown]
# These numbers are the paper's. Its shift is far stronger than ours, but the pattern is the same:
# thr covers about as much *whichever method it is given*, here 65% to 70%, and aps lies above it.
# It costs MFV 26 points, and SGHMC 22. ENS was only a point over target on the calibration images,
# and still loses 12, so a mild diagnosis does not mean a mild effect. And one marker breaks the
# paper's own rule: aps *raises* that underconfident ENS's coverage, by more than 3 points.
#
# We have not run this experiment, but it is one command:
#
# ```text
# bayes-conformal run medmnist --scale laptop --out runs/views
# ```
#
# Or set `DOWNLOAD = True` below, which fetches the two views, trains all five methods and draws the
# result. On a CPU it uses *quick* scale, which is too short to count as a reproduction. On a GPU it
# uses the paper's network, which we have not tried. On Colab everything is saved to your Drive, and
# running the cell again resumes.

# %%
DOWNLOAD = False
RUN_FOLDER = None  # or the folder of your `bayes-conformal run medmnist`

views, sagittal = ["organcmnist", "sagittalmnist"], None
if RUN_FOLDER:
    sagittal = results.load(RUN_FOLDER)
elif DOWNLOAD or all(map(data.is_present, views)):
    import jax

    folder = "runs"
    if "google.colab" in sys.modules:
        from google.colab import drive

        drive.mount("/content/drive")
        folder = "/content/drive/MyDrive/bayes-conformal"
        if DOWNLOAD:  # otherwise the images are already here
            os.environ["BAYES_CONFORMAL_DATA"] = f"{folder}/data"
    scale = "quick" if jax.default_backend() == "cpu" else "colab"
    settings = experiments.settings("medmnist", scale)
    sagittal = experiments.run(settings, f"{folder}/organs-{scale}")
elif "medmnist" in results.SHIPPED_RUNS:
    sagittal = results.shipped("medmnist")
print(
    sagittal.caption if sagittal else "These views have not been run here."
)

# %% tags=["hide-input"] mystnb={"image": {"alt": "Coverage and set size on coronal and on sagittal images at alpha 0.05, for each method and kind of set, from your run."}}
if sagittal:
    plots.in_and_out(sagittal.coverage, 0.05, caption=sagittal.caption)
    plt.show()

# %% [markdown]
# ## What to remember
#
# - On other scans of the same organs, thr lowered every method's coverage by 9 to 14 points, as the
#   paper's rule predicts for underconfident models.
# - When the accuracy is above $1 - \alpha$, thr must leave some sets empty, and a shift empties
#   more. Report that share beside the coverage.
# - At equal set size, a posterior's lead over a temperature was a point or two at most on the
#   organs. Only ENS had one under both shifts.
# - Slices of one scan are not independent, so intervals that count slices are too narrow.
#
# ## Check yourself
#
# **Q1.** A model is right on 98% of clean images. You calibrate thr at $\alpha = 0.05$. About how
# many of its clean sets will be empty?
#
# <details><summary>A. None, since the model is accurate</summary>
#
# **No.** If every set held the top label, they would cover at least 98%, and thr aims at 95%.
#
# </details>
# <details><summary>B. At least 3%</summary>
#
# **Right.** Sets that are not empty miss at most the 2% of images whose top label is wrong.
#
# </details>
# <details><summary>C. At least 5%</summary>
#
# **No.** 5% are misses, but some of those can be sets that hold one wrong label.
#
# </details>
#
# **Q2.** Under shift, a posterior's credible sets cover as much as a tempered network's, with 1.7
# labels against 2.3. What can you conclude?
#
# <details><summary>A. The posterior adds nothing, since the coverage is the same</summary>
#
# **No.** The sizes differ. Cooled to 1.7 labels, the network would cover less.
#
# </details>
# <details><summary>B. The temperature was fitted wrongly, so nothing can be said</summary>
#
# **No.** Sizes that match on some images need not match on others, and can be matched again.
#
# </details>
# <details><summary>C. The posterior is probably ahead at equal size</summary>
#
# **Right.** This is SGHMC on the other scans. Match the sizes, and pair the interval, to be sure.
#
# </details>
#
# **Q3.** Your 500 calibration slices come from 10 patients. For 500 independent images, a
# coverage near 95% has a margin of 2 points. How good is that margin here?
#
# <details><summary>A. Still right, since it depends only on the 500</summary>
#
# **No.** The formula counts 500 *independent* images.
#
# </details>
# <details><summary>B. Too narrow, since one patient's slices fail together</summary>
#
# **Right.** If each patient's slices were identical, you would have 10 examples.
#
# </details>
# <details><summary>C. Too wide, since similar slices vary less</summary>
#
# **No.** They vary less within a patient, so each one adds less about the next patient.
#
# </details>
#
# ## Exercises
#
# **1.** How many calibration images would you need to tell a coverage of 94% from a target of 95%?
#
# <details><summary>Hint</summary>
#
# Ask for the 95% margin of a proportion to be below one point.
#
# </details>
# <details><summary>Solution</summary>
#
# We need $1.96\sqrt{0.95 \times 0.05 / n} < 0.01$, so $n > 1{,}824$. Even then a true 94% would be
# noticed only about half of the time. The paper's diagnosis of SGD rests on 500.
#
# </details>
#
# **2.** `results.shipped("retinamnist")` grades photographs of the eye, in five classes. Under the
# corruptions its conformal sets keep almost all their coverage. Is that good news?
#
# <details><summary>Hint</summary>
#
# Look at the sizes. How many grades would a model need that never sees the image? It can take the
# commonest until their shares add up to 95%, the last of them part of the time.
#
# </details>
# <details><summary>Solution</summary>
#
# ```python
# retina = results.shipped("retinamnist")
# sets = results.summary_table(retina).query("alpha == 0.05 and set == 'thr'")
# print(sets.pivot(index="method", columns="severity")[["coverage", "size"]])
# grades = next(retina.predictions()).labels
# commonest = np.sort(np.bincount(grades))[::-1] / len(grades)
# print(np.interp(0.95, np.cumsum(commonest), np.arange(1, 6)))
# ```
#
# No. Ignoring the image takes 4 of the 5 grades, and no corruption can hurt that. With 1,080
# training images, the networks save less than half a grade over it. Coverage that survives a shift
# is no achievement unless the sets are small.
#
# </details>
#
# ## References
#
# - Scemama and Kapusta (2024). [On the out-of-distribution coverage of combining split conformal
#   prediction and Bayesian deep learning](https://arxiv.org/abs/2311.12688). *TMLR*.
# - Yang, Shi, Wei, Liu, Zhao, Ke, Pfister and Ni (2023). [MedMNIST v2: a large-scale lightweight
#   benchmark for 2D and 3D biomedical image
#   classification](https://www.nature.com/articles/s41597-022-01721-8). *Scientific Data*.
# - Dabah and Tirer (2025). [On temperature scaling and conformal prediction of deep
#   classifiers](https://proceedings.mlr.press/v267/dabah25a.html). *ICML*.
# - Xi, Huang, Liu, Feng and Wei (2025). [Does confidence calibration improve conformal
#   prediction?](https://arxiv.org/abs/2402.04344) *TMLR*.
# - Izmailov, Nicholson, Lotfi and Wilson (2021). [Dangers of Bayesian model averaging under
#   covariate shift](https://arxiv.org/abs/2106.11905). *NeurIPS*.
