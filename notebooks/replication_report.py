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
# # Replication report
#
# This book grew out of a replication of the study by Scemama and Kapusta (2024), which we call
# *the paper*. This appendix says what we ran, how we chose the settings, and how far our numbers
# agree with the paper's. It is written for a researcher or a referee who wants to look something
# up. The chapters do not depend on it.
#
# The results on this page are computed from saved runs that come with the package, unless we say
# otherwise. The page runs in under a minute, with no download and no training. On the book's
# website, the code, the long tables and the large figures are folded.

# %% cellView="form" jupyter={"source_hidden": true} tags=["set-up", "remove-cell"]
# @title Set-up: this installs the book's package
# @markdown First download the package's wheel (a `.whl` file) from the
# @markdown book's website: see *Install* in the *Guide for users*. Put it
# @markdown in this notebook's folder. On Colab, upload it to *Files*.
ADDRESS = ""  # fmt: skip
REVISION = "main"  # fmt: skip
WHEEL = "bayes_conformal_book-0.1.0-py3-none-any.whl"  # fmt: skip
ALSO = {}  # fmt: skip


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
import os
import sys
from importlib import resources
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from helpers import conformal, diagrams, metrics, plots, results
from scipy import optimize, special, stats

plots.use_book_style()

METHODS = ["sgd", "ens", "mfv", "sghmc", "laplace"]
NAMES = {
    "cifar10": "CIFAR-10",
    "organamnist": "OrganAMNIST",
    "retinamnist": "RetinaMNIST",
    "digits": "MNIST digits",
    "fashion": "Fashion-MNIST",
}
runs = {name: results.shipped(name) for name in NAMES}
summaries = {name: results.summary_table(runs[name]) for name in NAMES}
cifar = runs["cifar10"]
full = results.shipped("cifar10-full")


def select(name, dataset, kind, alpha=0.05):
    """Return each method's row, at the data set's highest severity."""
    table = summaries[name]
    table = table[table["dataset"] == dataset]
    table = table[table["severity"] == table["severity"].max()]
    table = table[(table["set"] == kind) & (table["alpha"] == alpha)]
    return table.set_index("method").loc[METHODS]


def read_verdicts(run):
    """Return a shipped run's verdicts on the paper's claims."""
    table = pd.read_csv(run.folder / "verdicts.csv", dtype={"section": str})
    # In the file, text that begins with a sign has an apostrophe before it.
    return table.fillna({"Ours": ""}).replace("^'", "", regex=True)


def in_points(row, column):
    """Write a difference in coverage with its margin, in points."""
    margin = (row[f"{column}_high"] - row[f"{column}_low"]) / 2
    return f"{100 * row[column]:+.1f} ± {100 * margin:.1f}"


def in_labels(row):
    """Write a difference in set size with its margin."""
    margin = (row["size_high"] - row["size_low"]) / 2
    return f"{row['size']:+.2f} ± {margin:.2f}"


def as_table(rows):
    """Lay out rows of text, aligned on the left and with no index."""
    left = {"selector": "th, td", "props": "text-align: left"}
    return pd.DataFrame(rows).style.hide().set_table_styles([left])


# %% [markdown]
# ## Summary of the findings
#
# The paper's main claim is about *conformalising*, which means replacing a model's credible sets by
# conformal sets. The claim is that, under shift, conformalising raises the coverage of some models
# and lowers the coverage of others, and that clean data tell us which will happen. We test it on
# five methods: an ordinary network (SGD), a deep ensemble (ENS), mean-field variational inference
# (MFV), a sampler (SGHMC) and a Laplace approximation (LAPLACE). The numbers in this list are for
# the conformal sets called thr, with a target coverage of 95%.
#
# 1. **The main claim reproduced.** On severely corrupted CIFAR-10, conformalising raised the
#    coverage of SGD by 19 percentage points. It lowered the coverage of SGHMC by 13 points. On the
#    CT images of OrganAMNIST, we calibrated on one collection of scans and tested on another
#    collection, which we call the *other scans*. There conformalising lowered the coverage of all
#    five methods, by 9 to 14 points. Clean data predicted each of these directions.
# 2. **With the paper's own network, its numbers for SGD and LAPLACE reproduced closely.** On clean
#    CIFAR-10, their credible sets cover 88% and 99%, as in the paper. With the narrower network and
#    shorter training of our main run, LAPLACE covers only 95%. So these numbers describe one
#    network, and not a method. They also depend on LAPLACE's prior precision, and on the
#    approximation that it uses to predict.
# 3. **Our losses of coverage are smaller than the paper's** for MFV and for SGHMC. On the CT images
#    our shift is milder. On CIFAR-10, our narrow network is one reason for MFV. With the paper's
#    width and 40 of its 100 epochs, one MFV fit lost 16 points, where the paper's loses about 10.
#    We do not know the reason for SGHMC, which we have not run with the paper's own network.
# 4. **The paper's advice to prefer a posterior under shift is mostly advice to use larger sets.**
#    We added a control that has equally large sets and no posterior. Only ENS beat that control
#    under every shift of CIFAR-10 and the CT images.
# 5. **Set sizes forecast the direction slightly better than clean coverage does.** The forecast
#    from sizes is that the coverage will rise if the conformal sets are larger than the credible
#    sets on clean data.
# 6. **This is a small replication.** We trained the paper's own network once with SGD, and once
#    with a shortened MFV. Our other networks are narrower, and most are trained for less time. We
#    made the corruptions with our own code, and did not use the official CIFAR-10-C files. We have
#    not run the paper's own shift of the CT images. Our copy of the paper has its text, tables and
#    captions but no plots, so we compare only with its printed numbers.
#
# ## Terms, and the paper's words for them
#
# We ask every prediction set for a coverage of $1 - \alpha$, which we call the *target*. There are
# three kinds of set. A *credible set* (cred) takes the most probable labels until their total
# probability passes the target. The other two kinds are conformal, so each has a threshold that is
# chosen on calibration images. A thr set holds every label whose probability is high enough. An
# aps set takes the most probable labels until their total reaches the threshold (Chapter 3).
#
# The five methods keep the paper's names.
#
# | Name | Method | Taught in |
# |---|---|---|
# | SGD | One network, trained by stochastic gradient descent | Chapter 4 |
# | ENS | A deep ensemble: the average of five SGD networks | Chapter 5 |
# | MFV | Mean-field variational inference | Chapter 6 |
# | SGHMC | Stochastic-gradient Hamiltonian Monte Carlo | Chapter 7 |
# | LAPLACE | A Laplace approximation for the last layer | Chapter 8 |
#
# A model **over-covers** if its credible sets cover more than $1 - \alpha$ of the clean images. The
# paper calls such a model *underconfident*. A model **under-covers** if its credible sets cover
# less than $1 - \alpha$. The paper calls such a model *overconfident*. We avoid the paper's two
# words, because they usually compare a model's mean confidence with its accuracy. Even a perfectly
# calibrated model over-covers, since the last label of a credible set takes the total probability
# past the target (Chapter 1). The next table defines the other terms that this page uses.
#
# | Term | Meaning |
# |---|---|
# | **Excess coverage** | The coverage of credible sets on clean images, minus $1 - \alpha$ |
# | **Effect of conformalising** | The coverage of conformal sets minus the coverage of credible sets, on the same images |
# | **The paper's rule** | Under shift, the effect tends to have the opposite sign to the excess coverage (Chapter 11) |
# | **Temperature control** | An SGD network whose temperature is set so that its sets are as large as those of the method compared |
# | **Gain at equal size** | A method's coverage minus the coverage of its temperature control |
# | **Point** | A percentage point: the difference between coverages of 94% and 95% |
# | **Seed** | One training of a method, with its own random numbers |
#
# ## What was run
#
# **Everything in this book was run on CPUs. Nothing was run on a GPU, on Colab, or on the official
# files of CIFAR-10-C.** The package has settings for a GPU, including the paper's full settings.
# Its tests take only a few training steps with those settings, on made-up images. Our corrupted
# images come from our own implementation of the 19 corruptions of CIFAR-10-C (Hendrycks and
# Dietterich, 2019). Each corruption has five strengths, called *severities*.
#
# ### The shipped runs
#
# A *shipped run* is a run whose results come with the package. To repeat a run, install the library
# versions in `constraints.txt`. Then type `bayes-conformal run`, the arguments in the third column
# of this table, and `--out FOLDER`. The option `--scale` chooses a named group of settings.
#
# | Data | Shift | `bayes-conformal run` | CPU minutes |
# |---|---|---|--:|
# | CIFAR-10: photographs (Krizhevsky, 2009) | Corruptions | `cifar10 --scale overnight` | 240 |
# | OrganAMNIST: CT images of organs (Yang et al., 2023) | Other scans, and corruptions | `organamnist --scale laptop` | 100 |
# | RetinaMNIST: photographs of the eye (Yang et al., 2023) | Corruptions | `medmnist --dataset retinamnist --scale laptop` | 17 |
# | MNIST digits (LeCun et al., 1998) | Rotation | `digits --scale laptop --outliers` | 6 |
# | Fashion-MNIST: clothes (Xiao et al., 2017) | Rotation | `fashion --scale laptop --outliers` | 24 |
# | CIFAR-10, with the paper's own network | Corruptions | `cifar10 --scale full` | 240 |
#
# The first row is our *main run*, and the last row is the *full run*. The full run has one seed of
# SGD and of LAPLACE, with the paper's width and training. The section "The paper's own network"
# gives its settings and its results. Elsewhere, a result for CIFAR-10 is from the main run unless we
# say otherwise.
#
# Eight scripts make further shipped results. Each takes a folder to work in.
#
# | Results | Command | CPU minutes |
# |---|---|--:|
# | LAPLACE on networks of other sizes | `python -m studies.why_laplace FOLDER` | 70 |
# | Our CIFAR-10 network, trained for longer | `python -m studies.long_training FOLDER` | 75 |
# | MFV with other widths and schedules | `python -m studies.wide_mfv FOLDER` | 260 |
# | SGHMC with and without restarts | `python -m studies.why_one_cycle FOLDER` | 140 |
# | The remedies of Chapter 16 | `python -m studies.matching FOLDER` | 115 |
# | The DistGP study of Chapters 20 and 21 | `python -m studies.distgp FOLDER` | 70 |
# | The last layers of Chapter 22 | `python -m studies.ship_pretrained FOLDER` | 20 |
# | The text classifier of Chapter 23 | `python -m studies.ship_deployment FOLDER` | 6 |
#
# The times are approximate. They are for one core of an AMD EPYC processor, except that the
# main run used a slower Intel Xeon. Another processor rounds differently, and training
# magnifies those differences. So expect a repeat to differ from our run as much as another seed
# would.
#
# The DistGP study trains the networks that score real patients' scans. The package also has
# networks that learnt only a brain template, which `brain.load()` returns. Those networks come from
# `bayes-conformal brain --seeds 3 --out FOLDER`, which takes about 8 minutes.
#
# ### Our settings beside the paper's
#
# The paper's CIFAR-10 experiment took about 130 hours on a GPU. This table shows how we shortened
# it. The *burn-in* is the first part of a chain, from which no samples are kept.
#
# | On CIFAR-10 | The paper | Our main run |
# |---|---|---|
# | Training images | 47,500 | 47,500 |
# | Network | AlexNet, with 1,488,202 weights | A quarter of its channels, with 172,634 weights |
# | SGD and ENS | 5 seeds of 100 epochs; step size 8e-7 | 5 seeds of 14 epochs; step size 1.13e-6 |
# | MFV | 5 seeds of 100 epochs; step size 4e-4; 30 samples | 5 seeds of 12 epochs; step size 3.3e-3; 30 samples |
# | SGHMC | 1 chain; 1,000 epochs of burn-in and 9,000 of sampling; step size 3e-6; 900 samples | 5 chains; 10 epochs of burn-in and 30 of sampling; step size 3e-4; 30 samples from each |
# | LAPLACE | Prior precision not stated | 5 seeds; prior precision 1 |
# | Each corruption, at each severity | 10,000 images, from the official files | 500 images, corrupted by our code |
# | Calibration | 1,000 images; 3 random splits | 1,000 images; 100 random splits |
#
# The next table gives the sizes of the five shortened runs. The *width* is the share of the paper's
# channels that the network keeps. The folded table after it gives each method's number of seeds,
# epochs and step size. Both tables are read from the records that the runs saved.

# %% tags=["hide-input"]
NETWORKS = {"alexnet": "AlexNet", "resnet18": "ResNet18"}
size_rows = []
for name, run in runs.items():
    settings = run.manifest["settings"]
    counts = run.manifest["data"]
    network = NETWORKS[settings["network"]]
    size_rows.append(
        {
            "Data": NAMES[name],
            "Network": f"{network}, width {settings['width']}",
            "Training images": f"{counts['n_train']:,}",
            "Validation images": f"{counts['n_validation']:,}",
            "Calibration images": f"{settings['n_cal']:,}",
        }
    )
as_table(size_rows)

# %% tags=["hide-input", "hide-output"]
fit_rows = []
for name, run in runs.items():
    for fit in run.manifest["settings"]["fits"]:
        if fit["variant"] != "default":
            continue
        step = fit["settings"].get("step_size", 0)
        if step is None:  # SGD's default
            step = 0.038 / run.manifest["data"]["n_train"]
        fit_rows.append(
            {
                "Data": NAMES[name],
                "Method": fit["method"].upper(),
                "Seeds": len(fit["seeds"]),
                "Epochs": fit["settings"].get("epochs", ""),
                "Step size": f"{step:.2e}" if step else "",
            }
        )
as_table(fit_rows)

# %% [markdown]
# In these runs we implement each method as the paper does, even where the package's default is
# different (Chapters 6 to 8). MFV has one step size for its means and its standard deviations,
# except for an adjustment in the medical runs that the next section describes. SGHMC's
# preconditioner, which scales the step of each weight, keeps adapting while the chain samples.
# LAPLACE predicts with the probit approximation, and not by sampling.
#
# ### Every departure from the paper
#
# Besides the sizes above, our runs depart from the paper in these ways. "Its library" means the
# public code that the paper builds on. We found no code from the paper itself.
#
# | | The paper | Our runs |
# |---|---|---|
# | SGD's checkpoints | Validated every 10 epochs | Validated after each epoch, except in the full run |
# | SGHMC's step size | Falls and restarts, in cycles of 75 epochs | One cycle of 30 epochs on CIFAR-10, and five short cycles on the other data |
# | SGHMC's preconditioner | Starts at zero, in its library | Starts at the prior precision. From zero, a weight with no gradient jumps far on the first step. |
# | Batch normalisation, which only ResNet18 has | Samples use running statistics, in its library | Each sample estimates its own statistics |
# | ResNet18 | All 11 million weights | A quarter of the channels. On the smallest feature maps, some weights of a filter only ever multiply the zeros of the padding. We drop those weights, which cannot affect the output. |
# | Medical images | Trains on OrganCMNIST and tests on OrganSMNIST. Its numbers of images match version 2.2.3 of MedMNIST, and later versions have slightly different numbers. | OrganAMNIST and RetinaMNIST, from version 2.2.4 |
# | LAPLACE | On CIFAR-10 only, in PyTorch | On every data set, in JAX |
# | Conformal threshold | Midway between two neighbouring calibration scores, in its library | The calibration score at the exact rank (Chapter 2) |
#
# Our tables also hold the paper's way of calibrating, with three random splits and the midway
# threshold, as the variant `3-splits-midpoint`. On CIFAR-10 at severity 5 and $\alpha = 0.05$, that
# variant changes the effect of thr by less than a point for every method.
#
# The paper leaves some choices open. This table gives ours.
#
# | Not stated in the paper | Our choice |
# |---|---|
# | Where MFV and SGHMC start | From a trained SGD network |
# | LAPLACE's prior precision | 1, which is the default of the paper's Laplace library |
# | The network under LAPLACE | Each LAPLACE seed uses the SGD network with the same seed |
# | Which seeds are reported | The mean of all the seeds |
# | Which 2,500 CIFAR-10 images validate | One fixed random draw |
# | How MFV is validated | By the average prediction of its samples |
# | The last, incomplete batch of an epoch | It is dropped |
# | Empty sets | They are allowed, and count as misses of size 0 |
#
# ### What the intervals allow for
#
# Our intervals are 95% confidence intervals for a mean. Unless we say otherwise, they allow for
# three sources of random variation: the test images, the random split that picks the calibration
# images, and the seed. An interval for a difference is *paired*: it compares two methods, or two
# kinds of set, on the same images and splits. Each run has only one ensemble. So for ENS we
# estimate the variation between seeds by leaving out each of its five members in turn. The page
# "File formats" gives the formulas, under "The intervals".
#
# The intervals have three limits. First, one seed shows nothing about how trainings vary, and two
# seeds show very little. Second, the intervals treat images as independent. Slices of one CT scan
# are not independent, and our clean OrganAMNIST images come from only 16 scans. So our intervals
# for the organs are too narrow as statements about new patients. Third, each interval has a level
# of 95% by itself. We make no correction for the number of comparisons.
#
# ## How the settings were chosen
#
# ### Step sizes for short runs
#
# Shortening a run changes its posterior. With the paper's step sizes and our few epochs, MFV and
# SGHMC would hardly move from the SGD network at which they start. So we keep the product of the
# step size and the number of epochs equal to the paper's. For MFV on CIFAR-10, the paper has 100
# epochs at a step size of 4e-4, so our 12 epochs have a step size of 3.3e-3. For SGHMC we keep the
# same product for the burn-in. Our burn-in is 100 times shorter than the paper's, so our step size
# is 100 times larger. This rule is only approximate. The section "MFV's width and schedule" shows
# that two schedules with the same product can give different posteriors.
#
# SGD has a different rule. Its loss is a sum over the training images, so its gradient grows with
# the number of images. If the paper has $N$ training images and we have $N'$, then we multiply the
# paper's step size by $N / N'$. CIFAR-10 is the exception. There we tried three settings on the
# first seed: 8e-7 for 20 epochs, 1.13e-6 for 14 epochs, and 1.6e-6 for 14 epochs. We kept the
# setting with the best validation accuracy. With that setting, the five seeds reach validation
# accuracies of 73.7% to 74.8%. No coverage was used in any of these choices.
#
# The two medical runs start from the paper's settings for the organs. The digits and Fashion-MNIST
# start from its settings for CIFAR-10. We did not tune the five methods on any of those four data
# sets.
#
# The medical runs have one more adjustment. MFV learns a mean and a standard deviation for each
# weight. How far the standard deviations grow depends on the number of training steps, and so on
# the size of the training set. We therefore give the standard deviations their own step size, which
# we also multiply by $N / N'$. On OrganAMNIST, the mean standard deviation then reaches 0.021. For
# comparison, we calculate from the sum of the paper's step sizes that its standard deviations could
# reach about 0.022.
#
# The package has three more scales, whose results we do not compare with the paper's.
#
# | Scale | Step sizes | MFV starts from | SGHMC starts from |
# |---|---|---|---|
# | `quick` | Chosen from a short grid by validation loss, with `python -m studies.choose_steps cifar10 quick`. We exclude the largest step size that did not diverge, because it might diverge with another seed. The step sizes for the medical images were chosen on 13,000 Fashion-MNIST images. | SGD | SGD |
# | `colab` | SGD and MFV use the paper's step sizes. SGHMC keeps the paper's product of step size and burn-in length. These step sizes have not been checked on validation images. | Random weights | SGD |
# | `paper` | Those in the paper's Tables 1 to 4 | Random weights | Random weights |
#
# The `quick` scale only shows that the code works. Its three epochs on CIFAR-10 are too few to
# overfit, so its SGD network over-covers, whereas the paper's under-covers. The `paper` scale
# follows the paper's library for batch normalisation and for SGHMC's preconditioner. At that scale,
# SGHMC's samples take 5.4 GB of disk for CIFAR-10, and 17 GB for MedMNIST.
#
# ### Restarts can collapse a chain
#
# In the paper, SGHMC's step size falls during each cycle, and then jumps back to its first value.
# That jump is a *restart* (Chapter 7). Our first value is 100 times the paper's, so each of our
# restarts is a much larger jump. Figure A.1 compares two schedules with the same burn-in: five
# cycles of 6 epochs, and one cycle of 30 epochs.

# %% label="restarts" tags=["hide-input"] mystnb={"image": {"alt": "Validation accuracy of SGHMC's samples against the epoch, for three seeds. Left, with a restart every six epochs: accuracy dips at each restart, and two seeds fall to 10% and stay there. Right, with one long cycle: all three seeds rise slowly, to about 70%."}}
cycles = pd.read_csv(cifar.folder / "cycles.csv").dropna()
cycles = cycles.pivot(index="epoch", columns=["cycle_epochs", "seed"])
sample_accuracy = cycles["validation_accuracy"]

SCHEDULES = {6: "Five cycles", 30: "One cycle (our run)"}
SEED_LINES = {
    1: {"color": plots.COLOURS["sghmc"], "linestyle": "-"},
    2: {"color": "black", "linestyle": "--"},
    3: {"color": "#785EF0", "linestyle": ":"},
}
figure, axes = plt.subplots(1, 2, figsize=(7.5, 3), sharey=True)
for ax, length in zip(axes, SCHEDULES, strict=True):
    for restart in range(11 + length, 41, length):
        ax.axvline(restart, color="0.85")
    for seed, line in SEED_LINES.items():
        ax.plot(sample_accuracy[length, seed], label=f"Seed {seed}", **line)
    ax.set(title=SCHEDULES[length], xlabel="Epoch", ylim=(0, 0.8))
axes[0].set_ylabel("Accuracy of each sample")
axes[1].legend(loc="lower right")
plt.show()

# %% [markdown]
# **Figure A.1.** With restarts, two of three SGHMC chains fall to the accuracy of a guess. With one
# cycle, none does. Each grey line marks the first epoch after a restart. The network is our
# CIFAR-10 network, and the accuracy is measured on 2,500 validation images.
#
# After the second restart, seeds 2 and 3 fall below 30% accuracy. Both end near 10%, which is the
# accuracy of a guess. We say that these chains *collapse*. The usual numerical checks miss the
# fault: no number overflows, and the variance of the momentum stays near its correct value.
#
# A collapse matters for the paper's question. A collapsed sample gives every label about the same
# probability. Averaging such samples into the prediction makes the credible sets large, so the
# model over-covers for the wrong reason. Seed 1 alone would have hidden the fault.
#
# Our CIFAR-10 run therefore uses one cycle. We judged that choice on validation images, and did not
# compare it with other fixes. Every sample of the run's five chains has a validation accuracy above
# 53%. The runs on the other four data sets use five cycles, and none of their chains collapsed. The
# package watches the accuracy of every chain, and stops with an error if a chain collapses.
#
# ### The DistGP network and the spliced images
#
# The runs on digits and Fashion-MNIST also train DistGP, the network of Distributional Gaussian
# process layers (Popescu et al., 2022) from Chapter 20. We implement that method, but we do not
# replicate its published results. We had only the opening sections of its paper, so our layers
# follow the first author's public code. The classifier and the experiments are our own.
#
# DistGP's score for outliers is its *distributional variance*, which should be large for an input
# that is far from the training data. We measure a score by its AUROC: the probability that it ranks
# a random outlier above a random familiar image (Chapter 17).
#
# We made two choices: the size of the network, and whether to train it with *spliced images*. A
# spliced image joins halves of two training images, and an extra loss raises the distributional
# variance on it. Each candidate learnt the first seven classes of a data set. Validation images of
# the other three classes served as outliers. We compared four networks on Fashion-MNIST, and chose
# the highest AUROC among those within a point of the best accuracy. We then trained that network
# with and without spliced images on both data sets, and chose by the mean of the two AUROCs.
#
# This table records the output of `python -m studies.choose_distgp network` and
# `python -m studies.choose_distgp contrast`. It is not recomputed here. Each entry is from one seed,
# and the chosen candidate is in bold.
#
# | Features and inducing points | Spliced images | Fashion-MNIST: accuracy, AUROC | Digits: accuracy, AUROC |
# |---|---|---|---|
# | 24 and 64 | No | 0.846, 0.845 | |
# | 64 and 128 | No | 0.848, 0.912 | 0.986, 0.720 |
# | 64 and 128, without the Lipschitz bound of Chapter 20 | No | 0.854, 0.900 | |
# | 128 and 256 | No | 0.848, 0.908 | |
# | **64 and 128** | **Yes** | 0.849, 0.840 | 0.983, 0.911 |
#
# Spliced images raise the AUROC on digits, and lower it by a smaller amount on Fashion-MNIST. So
# they win on average. Three other fixes helped less in shorter trials: averaging two images,
# penalising the variance on training images, and fixing a short lengthscale. The shipped runs give
# the extra loss a weight of 0.5 (`contrast=0.5`), and train with Adam.
#
# **Our later results for DistGP on rotated digits may be optimistic, because test images influenced
# the design.** We decided to add a fix after a smaller network failed on *test* digits, both
# rotated digits and digits of unseen classes. The test in which Fashion-MNIST and the digits are
# each other's outliers does not have this problem. No model in these two runs saw the other data
# set until every setting was fixed.
#
# ### The DistGP study: data and training
#
# Chapters 20 and 21 ask why a DistGP network can miss outliers, and which change to the network
# helps. Their results stand in those chapters, and the package has the tables, as
# `results.distgp_table`. The study has two stages. The first stage compares candidate networks on
# substitutes for the real outliers. The second stage tests the chosen networks on the real
# outliers. No network in this study is trained with spliced images.
#
# There are two kinds of data: brain scans and clothes. Each kind has three *folds*, which are
# three ways to divide the data. The scans are of three people with multiple sclerosis (Lesjak et
# al., 2017), and each scan has two channels, called T1 and FLAIR.
#
# | Setting | Brain scans | Clothes (Fashion-MNIST) |
# |---|---|---|
# | A fold leaves out | Patient 7, 19 or 26 | Classes 7, 8 and 9; classes 1, 3 and 5; or classes 0, 2 and 8 |
# | Training data | The other two patients' healthy tissue | The training images of the other seven classes |
# | Outliers for choosing | Synthetic lesions, in held-out slices of those two patients | Validation images of the three held-out classes |
# | Training for choosing | 600 steps, with one seed for each fold | 1 epoch, with one seed for each fold |
# | Outliers for testing | The real lesions of the patient who was left out | 2,000 MNIST digits, against the 10,000 test clothes |
# | Training for testing | 600 steps, with seeds 0, 1 and 2 for each fold | 3 epochs on all ten classes, with seeds 0, 1 and 2 |
# | Batch | 8 squares of 32 × 32 labelled pixels | 64 images |
# | Adam's largest step size | 0.02 for DistGP; 0.005 for the U-Net and the autoencoder | 0.02 for DistGP; 0.003 for SNGP, a baseline that we describe below |
#
# **Healthy tissue.** We divide each channel by its median in the brain. In the training patients,
# we then set every marked lesion to zero, like the background. We do the same to every pixel within
# 2 mm of a lesion, because a lesion's faint edge lies outside its mask. So the training slices have
# empty patches where the lesions were. Of every 20 slices, 14 are for training and 2 are held out.
# The other 4 are gaps between those parts, because neighbouring slices are nearly alike. The
# held-out slices, without synthetic lesions, also set the threshold for each false-positive rate.
#
# **Tissue labels.** The labels come from a model, and not from people. In each fold, we fit a
# mixture of three Gaussians with one shared variance to the T1 intensities of the training slices.
# Each pixel gets the label of its most probable Gaussian. From dark to bright, we call these labels
# fluid, grey matter and white matter. So a label depends only on the T1 intensity of one pixel, and
# a network does not need FLAIR to predict it. Our networks therefore have little reason to keep the
# information in FLAIR. With labels that depend on both channels, they might keep more of it.
#
# **Synthetic lesions.** We draw four ellipses in each held-out slice that has enough white matter.
# Each ellipse has its centre in the white matter, radii of 2 to 7 mm, and a soft edge. It
# multiplies T1 by a random factor from 0.6 to 0.9, and FLAIR by a random factor from 1.25 to 1.7.
# These factors follow the usual description of a lesion, which is dark on T1 and bright on FLAIR.
# We did not fit them to real lesions.
#
# ### The DistGP study: how the networks were chosen
#
# Each candidate makes one change to the plain DistGP network, which has no skip connection.
# Chapter 20 explains the changes. The plain network is a candidate too.
#
# | Change | Setting |
# |---|---|
# | No Lipschitz bound | The linear layers may stretch distances by any amount |
# | More inducing points | The last layer has 128 in place of 32 for scans, and 256 in place of 128 for clothes |
# | Fixed lengthscales | Every layer's lengthscales keep their starting values |
# | Variance carried forward | The score is $1 - \prod_l (1 - a_l)$, where $a_l$ is layer $l$'s distributional variance, as a share of its prior variance |
# | A skip connection | The last layer also reads local means of the input. Its *reach* is 1, 2 or 4. |
#
# The reach is the lengthscale for those local means, divided by the median distance from an
# inducing point to its nearest neighbour. We also measure a control, which has a skip connection
# and no hidden layers. The control and the brightness of FLAIR are there for comparison, and cannot
# be chosen. On the synthetic lesions, both have a higher average precision than any candidate. We
# did not test the control on real lesions.
#
# Two rules make the choice, and both use means over the three folds.
#
# 1. **For scans,** we choose the highest average precision on the synthetic lesions, with every
#    score averaged over 3 × 3 pixels. We ignore the accuracy, because the tissue labels are only a
#    means of training the network.
# 2. **For clothes,** we choose the highest AUROC among the candidates that are within a point of
#    the best accuracy. The same rule chose the size of the network, as described above.
#
# Both rules chose the skip connection with a reach of 2, but a reach of 1 was close. On scans, its
# average precision was lower by less than 0.01. On clothes, it had the highest AUROC of all the
# candidates, and only the condition on accuracy excluded it. We added that condition to this study
# after we had seen the results on held-out classes, and before we scored any digit.
#
# Four more facts limit how independent the tests are.
#
# 1. **The skip connection had more tuning than the other changes.** We worked out its form in about
#    30 short trials. They used synthetic lesions in the healthy tissue of patients 7 and 19, and
#    held-out classes of clothes. Those trials chose the local means, which are over 3 × 3 pixels
#    for scans and over blocks of 2 × 2 pixels for clothes. They led us to keep the connection's
#    inducing points and lengthscale fixed in training. They also gave the "bright only" variant,
#    which sets a pixel's score to zero unless the pixel is brighter on FLAIR than the brain's
#    median. The command does not repeat these trials.
# 2. **Every patient's healthy tissue influenced the choice.** The rule averages over all three
#    folds, and each patient is a training patient in two of them. The fold without patient 26 would
#    by itself have chosen a reach of 1. No real lesion was scored for the choice, and no network
#    was trained on the patient on whom it is tested.
# 3. **We knew something about the tests beforehand.** We scored real lesions and digits with the
#    DistGP networks only after every setting for that test was fixed. (For SNGP, we corrected the
#    scale of the variance after a first test, and then repeated both the choice and the test.)
#    But we already knew that the brightness of FLAIR is a strong score for these lesions. We also
#    knew that the network without a skip connection detects digits poorly.
# 4. **The shipped weights are better than is typical.** `brain.lesion_maps` uses the networks of
#    the first seed, which is seed 0. On the real lesions of every patient, the variance of that
#    seed's skip network has the highest average precision of the three seeds. So judge the method
#    by the results for all three seeds, and not by the maps of one.
#
# ### The DistGP study: the SNGP baseline
#
# A spectral-normalised neural Gaussian process, or SNGP (Liu et al., 2020), is the baseline for
# clothes in Chapter 20. It is a residual network in which every weight matrix has a bound on its
# spectral norm, which is its largest singular value. The last layer approximates a Gaussian process
# with 1,024 random features. Ours is a small version of SNGP, and it does not replicate the
# authors' results. This table compares it with their public code for CIFAR-10.
#
# | Part | The authors' code | Ours |
# |---|---|---|
# | Network | A wide residual network of 28 layers, with batch normalisation | Six convolutions, with 16 or 32 channels and no batch normalisation |
# | Training | 250 epochs of SGD, with weight decay | 3 epochs of Adam, with no weight decay |
# | Spectral norm | Estimated by power iteration | Computed exactly, for each kernel reshaped into a matrix |
# | Input of the last layer | Projected to 128 dimensions, and layer-normalised | Not projected. It is centred and scaled to a length of 1. |
# | Random features | Orthogonal | Independent |
# | Precision matrix, which all classes share | Every image has the same weight | An image has the weight $p(1 - p)$, where $p$ is its largest probability |
# | Factor on the variance, when it shrinks the logits | Tuned | Fixed at $\pi / 8$ |
#
# SNGP gives three outlier scores: the variance of its logits, the entropy of its probabilities, and
# the Dempster-Shafer score, which is high when all the logits are low. The last two depend on the
# factor in the table, which we did not tune. The variance does not depend on it.
#
# We tried two bounds and three lengthscales, on the same three folds of clothes as for DistGP. The
# table gives the means over the folds. Its last three columns are AUROCs against the held-out
# classes.

# %% tags=["hide-input"]
sngp_trials = results.distgp_table("sngp")
GRID = ["bound", "lengthscale"]
sngp_accuracy = sngp_trials.groupby(GRID)["accuracy"].mean()
sngp_auroc = sngp_trials.pivot_table("auroc", GRID, "score")

sngp_rows = []
for (bound, lengthscale), aurocs in sngp_auroc.iterrows():
    sngp_rows.append(
        {
            "Bound": f"{bound:g}",
            "Lengthscale": f"{lengthscale:g}",
            "Accuracy": f"{sngp_accuracy[bound, lengthscale]:.1%}",
            "Variance": f"{aurocs['variance']:.3f}",
            "Entropy": f"{aurocs['entropy']:.3f}",
            "Dempster-Shafer": f"{aurocs['Dempster-Shafer']:.3f}",
        }
    )
as_table(sngp_rows)

# %% [markdown]
# We applied the rule for clothes to all 18 pairs of a row and a score. It chose a bound of 6 and a
# lengthscale of 2, by their variance. In every row, the entropy is the weakest of the three scores.
# The chosen settings are at the edge of the grid, so a wider grid might favour SNGP a little more.
#
# ### Matching and widening
#
# Chapter 16 trains its networks again, with the settings of the `overnight` scale. So its numbers
# for plain thr sets differ a little from those of Chapter 12, which also average over four more
# corruptions. The package has its tables, as `results.remedies_table`.
#
# | Setting | Value |
# |---|---|
# | Networks | AlexNet on CIFAR-10, with 5 seeds. ResNet18 on BloodMNIST and OrganAMNIST, with 3 seeds. All have a quarter of the paper's channels, and 14 epochs of SGD. |
# | SGHMC | From an SGD network: 10 epochs of burn-in, and one cycle of 8 epochs with 4 samples. Chapter 12's chains have a cycle of 30 epochs. There are 3 chains under each prior, and the remedies use the first isotropic chain. |
# | Calibration | 5 separate sets of clean test images: 1,000 each for CIFAR-10, 300 for BloodMNIST and 600 for OrganAMNIST |
# | Testing | As many other clean images as the 5 sets hold together; 500 of those under each corruption and severity; 6,000 images of the other scans |
# | The slope | Fitted for each model, on 1,200 validation images under the four validation corruptions |
# | Awkward batches | 30 of each kind, for the first 3 seeds. All use the thresholds of usual batches of 100. |
#
# We chose the form of the method with one CIFAR-10 network, on validation images that were clean or
# had a validation corruption. We compared matching one, two and five convolutions, several ridges,
# and leaving the means unmatched. We also compared three forms of the guard's first check, and for
# the last two we looked at one BloodMNIST network's validation images too. The weight of 0.25 in the
# factors for one image was not tuned here.
#
# The 15 test corruptions are not completely new to the method. An early trial, with two networks and
# 300 test images, saw them before we decided to match whole covariance matrices and not only
# variances. That trial matched all five convolutions, and had no guard. We changed no setting after
# we had seen the results in the chapter.
#
# The intervals treat the images of a batch as independent, except for the awkward batches, where
# each batch is one unit. They do not allow for the error in a control's threshold. The slices of one
# CT scan are alike, and the files do not say which scan a slice came from. So the intervals for the
# organs are too narrow.
#
# ### The last layers on pretrained features
#
# Chapter 22 fits a last layer to the frozen features of a pretrained network. It compares the five
# methods with NUTS (Hoffman and Gelman, 2014), a sampler that is exact if it runs for long enough.
# No setting was chosen by looking at a test result, whether clean or shifted.
#
# | Setting | Value | Reason |
# |---|---|---|
# | Image size | 112 pixels a side | It is a quarter of the work of the network's own 224 pixels |
# | Images | 4,000 to train, and 1,000 to choose checkpoints and the control's temperature | A small run |
# | Prior precision | 5, for every method | It is the paper's value for CIFAR-10, and one prior gives one posterior to compare with |
# | Epochs | 200 for SGD and MFV, and 1,200 for SGHMC | A step on a last layer is cheap |
# | Seeds | 5 for SGD, which also make ENS, and 1 for each other method | A small run |
# | NUTS | 4 chains, each with 100 warm-up draws and 300 kept draws. The predictions use 600 of these 1,200 draws. | Several chains allow a check of convergence |
# | Longest NUTS trajectory | 1,023 steps on CIFAR-10, and 63 on OrganAMNIST | Shorter trajectories save time. They can slow the mixing, but they do not change the distribution that is sampled. |
#
# ### The last layers on sentences
#
# Chapter 23 fits a last layer to the features of `all-MiniLM-L6-v2`, on CLINC150 (Larson et al.,
# 2019). We chose the settings by the NLL on the 3,000 validation requests, with one seed.
#
# | Setting | Value | Reason |
# |---|---|---|
# | Test requests | 4,498, of which 1,500 calibrate and 2,000 have mistyped copies | We removed two test sentences that are also training sentences |
# | SGD | 30 epochs, batches of 250, step size 0.00002, prior precision 5 | It was the best of four trials of 20 epochs, with precisions of 1, 5 and 25 and three step sizes |
# | MFV and SGHMC | 30 and 60 epochs from the SGD layer, with its prior, and the package's default step sizes | They were not tuned |
# | LAPLACE | Prior precision 5,000, and 30 samples | The precisions 5, 50, 500 and 5,000 gave NLLs of 1.55, 0.39, 0.19 and 0.18. The probit approximation, with 5 and with the precision of highest marginal likelihood, gave 2.01 and 0.99. |
# | The chapter's model | LAPLACE, first seed | Its NLL, 0.179, was below those of MFV (0.247) and SGHMC (0.323). The SGD layer's was 0.178. |
# | Seeds | 5 for every method | The five SGD layers also make ENS |
#
# The best precision for LAPLACE was the largest that we tried, and it makes LAPLACE almost equal to
# the SGD layer. The chapter's table of methods and its Figures 23.3 and 23.4 use unrounded
# predictions. Its other results use shipped logits, which are rounded to multiples of 1/8. Logits
# that are more than 10 below the largest are rounded to whole numbers.
#
# ## Checks on the fitted models
#
# Over-covering is a property of one fitted model, with all of its settings. It is not a property of
# a method. This section shows which settings change the answer, and how well our samplers
# converged.
#
# ### LAPLACE's prior precision
#
# The paper does not give the precision $\delta$ of LAPLACE's prior. So we ran three values on
# CIFAR-10. The first value is tuned, for each seed, to give the best validation likelihood. The
# second is our default of 1. The third is 5, the precision with which the network was trained. The
# table gives the coverage at $\alpha = 0.05$, as a mean over five seeds.

# %% tags=["hide-input"]
history = pd.read_csv(cifar.folder / "history.csv")
laplace_fits = history.query("method == 'laplace'").groupby("variant")
precisions = laplace_fits["prior_precision"].mean()
laplace = cifar.coverage.query("method == 'laplace' and alpha == 0.05")
laplace = laplace.pivot_table("coverage", "variant", ["severity", "set"])

precision_rows = []
for variant, precision in precisions.sort_values().items():
    row = {"Prior precision": f"{precision:.2g}"}
    if variant == "tuned":
        row["Prior precision"] += " (tuned; mean)"
    row["cred, clean"] = f"{laplace[0, 'cred'][variant]:.1%}"
    for kind in "cred", "thr", "aps":
        row[f"{kind}, severity 5"] = f"{laplace[5, kind][variant]:.1%}"
    precision_rows.append(row)
as_table(precision_rows)

# %% [markdown]
# The same networks over-cover or under-cover, depending on the precision. At a precision of 5,
# LAPLACE under-covers, and thr raises its coverage under shift by 12 points. At the tuned
# precision, LAPLACE over-covers, and thr lowers its coverage. Both directions follow the paper's
# rule. The two conformal columns move by less than two points, because calibration undoes most of
# what the precision changes.
#
# ### LAPLACE's width and training length
#
# At a precision of 1, our LAPLACE's credible sets cover about 95% of clean images. The paper's
# cover 99%. This section shows how a larger network can make that difference.
#
# Write $\phi$ for the input to the last layer, and $K$ for the number of classes. Adding the same
# vector to the weights of every class leaves the softmax unchanged. So the data do not constrain
# that direction, and it keeps the prior's variance $1 / \delta$. This direction alone gives every
# logit a variance of $\lVert\phi\rVert^2 / (K \delta)$, which enters the probit approximation of
# Chapter 8. A larger variance flattens the probabilities, and flatter probabilities give larger
# credible sets. The paper's network is wider than ours and is trained for longer, and either
# difference could enlarge $\phi$.
#
# To test that, we trained four networks with one seed each. One network has our settings, and each
# of the others changes one setting. The table gives the coverage of credible sets on the 10,000
# clean test images, at $\alpha = 0.05$.

# %% tags=["hide-input"]
study = pd.read_csv(cifar.folder / "laplace.csv")
squared_norms = study.groupby(["width", "epochs"])["squared_norm"].first()
study = study.pivot(
    index=["width", "epochs"], columns="prior_precision", values="coverage"
)
STUDIED = {
    (0.25, 14): "Ours: width 0.25, 14 epochs",
    (0.125, 14): "Half our width",
    (0.5, 14): "Twice our width",
    (0.25, 100): "100 epochs",
}
study_rows = []
for network, description in STUDIED.items():
    covers = study.loc[network]
    study_rows.append(
        {
            "Network": description,
            "Mean of ‖φ‖²": f"{squared_norms[network]:.0f}",
            "SGD": f"{covers[np.inf]:.1%}",
            "LAPLACE, δ = 1": f"{covers[1]:.1%}",
            "LAPLACE, δ = 0.2": f"{covers[0.2]:.1%}",
        }
    )
as_table(study_rows)

# %% [markdown]
# Both a wider network and longer training enlarge $\phi$. At $\delta = 1$, doubling the width
# raises the coverage by more than a point, and training for 100 epochs raises it by about two
# points. Neither change alone reaches 99%. The narrowest network also covers more than ours,
# despite its small $\phi$. That is because its SGD network already covers much more.
#
# A smaller precision does reach 99%: at $\delta = 0.2$, all four networks exceed it. But we need
# not suppose that the paper used such a precision. Its network has four times our width *and* 100
# epochs. The full run makes both changes, and there LAPLACE covers 99% at $\delta = 1$.
#
# ### SGHMC's chains
#
# Our chains are much shorter than the paper's, and give 30 samples in place of 900. Figure A.2
# shows three checks on them. The first is the root mean square of the weights. The training data
# constrain only a few directions in weight space, so the root mean square should settle near the
# prior's standard deviation. The second is the *kinetic temperature*, the variance of the momentum
# divided by its correct value (Chapter 7). It is 1 for an exact sampler. The third is whether more
# samples still change the coverage.

# %% label="chains" tags=["hide-input"] mystnb={"image": {"alt": "Left: the root mean square of SGHMC's weights rises to the prior's standard deviation during the burn-in, and goes on rising, alike in five chains. Middle: the kinetic temperature is mostly between 1.1 and 1.3 at first, with spikes, and falls to 1. Right: the coverage of credible sets on clean images rises with the first samples, and levels off near 99%."}}
chains = history.query("method == 'sghmc'")
chains = chains.pivot(index="epoch", columns="seed")
samples = pd.read_csv(cifar.folder / "samples.csv").query("alpha == 0.05")
averaged = samples.query("method == 'sghmc' and set == 'cred'")
averaged = averaged.query("severity == 0").set_index("samples")

panels = {
    "Root mean square weight": (chains["weight_rms"], 5**-0.5),
    "Kinetic temperature": (chains["kinetic_temperature"], 1),
    "Clean coverage of cred": (averaged["coverage"], 0.95),
}
figure, axes = plt.subplots(1, 3, figsize=(7.5, 2.8))
for ax, label in zip(axes, panels, strict=True):
    curves, reference = panels[label]
    ax.plot(curves, color=plots.COLOURS["sghmc"], linewidth=1)
    ax.axhline(reference, color="black", linewidth=0.7)
    ax.set(xlabel="Epoch", ylabel=label)
for ax in axes[:2]:
    ax.axvspan(0, 10, color="0.92", zorder=0)
axes[2].set_xlabel("Samples averaged")
plt.show()

# %% [markdown]
# **Figure A.2.** Our SGHMC chains agree with each other, but they have not settled. The left and
# middle panels show the five CIFAR-10 chains, with the burn-in shaded. The right panel shows the
# first chain, at $\alpha = 0.05$. From left to right, the black lines are the prior's standard
# deviation, a temperature of 1, and the target.
#
# The root mean square weight reaches the prior's standard deviation by the end of the burn-in. It
# then rises by a further fifth. The kinetic temperature is typically near 1.2 while the step size
# is large, and it falls to 1 as the step size falls. So these chains probably spread more widely
# than the posterior does.
#
# The credible sets of a single sample cover about 95%, and those of the average cover 99%. So it is
# the averaging that makes SGHMC over-cover. Between 20 samples and 30 samples, the coverage moves
# by less than a point. More samples from the same epochs would therefore change little. A longer
# chain could still give a different answer.
#
# ### NUTS on the last layers
#
# Chapter 22 uses NUTS as its reference, so NUTS needs checks too. The table uses three diagnostics.
# A *divergence* is a trajectory whose simulation broke down. The statistic $\hat R$ compares the
# chains with each other, and should be below 1.01 (Vehtari et al., 2021). The *effective sample
# size* is the number of independent draws that would be as informative as our 1,200 draws.

# %% tags=["hide-input"]
last_layers = {
    "CIFAR-10": results.shipped("pretrained-cifar10"),
    "OrganAMNIST": results.shipped("pretrained-organamnist"),
}
nuts = {}
for name, run in last_layers.items():
    nuts[name] = pd.read_csv(run.folder / "nuts.csv").iloc[0]
nuts = pd.DataFrame(nuts)

DIAGNOSTICS = {
    "divergences": ("Divergences", ".0f"),
    "R-hat of E": ("R-hat of the negative log posterior", ".3f"),
    "ESS of E": ("Its effective sample size", ".0f"),
    "worst R-hat of a weight": ("Largest R-hat of any weight", ".3f"),
    "least ESS of a weight": ("Smallest effective sample size", ".0f"),
    "distance between halves": ("Distance between the two halves", ".3f"),
}
nuts_rows = []
for key, (description, style) in DIAGNOSTICS.items():
    row = {"Diagnostic": description}
    for name in last_layers:
        row[name] = format(nuts[name][key], style)
    nuts_rows.append(row)
as_table(nuts_rows)

# %% [markdown]
# No trajectory diverged, and the chains agree on the negative log posterior. But the largest
# $\hat R$ of a single weight is above 1.01 on both data sets. So these chains are too short for
# statements about single weights.
#
# Chapter 22 needs only the average prediction. To measure its error, we split the four chains into
# two halves, and compared the average predictions of the halves on held-out images. The last row
# gives their mean *total variation distance*: the share of the probability that must move to turn
# one prediction into the other. It is about 0.02. The error of the average of all four chains is
# about half as large, so 0.02 is a cautious estimate. When a method's distance from NUTS is about
# 0.02 or less, that distance may be only sampling noise.
#
# ## Our numbers beside the paper's
#
# ### Coverage and set size on clean CIFAR-10
#
# The paper's Figure 2 includes two tables, which are measured on the calibration images. They give
# the coverage of credible sets, and the mean size of each kind of set. In the table below, each
# entry gives our number, and then the paper's number in brackets. Our numbers are from the main
# run. They are for the ensemble, and for the first seed of each other method.

# %% tags=["hide-input"]
KEYS = ["alpha", "method", "set"]
printed = results.papers_table("calibration")
papers_clean = printed.query("experiment == 'cifar10'").set_index(KEYS)
our_clean = results.calibration_table(cifar).set_index(KEYS)


def beside_the_papers(table, methods):
    """Show a calibration table, with the paper's numbers in brackets."""
    rows = []
    for alpha in 0.05, 0.01:
        for method in methods:
            ours = table["coverage"][alpha, method, "cred"]
            theirs = papers_clean["coverage"][alpha, method, "cred"]
            row = {"α": str(alpha), "Method": method.upper()}
            row["Coverage of cred"] = f"{ours:.1%} ({theirs:.0%})"
            for kind in "cred", "thr", "aps":
                ours = table["size"][alpha, method, kind]
                theirs = papers_clean["size"][alpha, method, kind]
                row[f"Size of {kind}"] = f"{ours:.2f} ({theirs:.2f})"
            rows.append(row)
    return as_table(rows)


beside_the_papers(our_clean, METHODS)

# %% [markdown]
# Three methods behave as in the paper. SGD under-covers, and conformalising enlarges its sets.
# SGHMC over-covers, and conformalising shrinks its sets. ENS is close to the target at
# $\alpha = 0.05$, and it under-covers at $\alpha = 0.01$.
#
# Two methods differ. Our MFV over-covers less than the paper's at $\alpha = 0.05$, and it is on
# target at $\alpha = 0.01$. Our LAPLACE is close to the target, whereas the paper's LAPLACE has the
# largest credible sets of all five methods.
#
# ### The paper's own network
#
# These differences could come from a fault in our code, or from our smaller network. The full run
# tells the two causes apart for SGD and LAPLACE. It runs our code with the network and the training
# that the paper's tables give.
#
# | Setting | The full run |
# |---|---|
# | Network | AlexNet at full width, with 1,488,202 weights |
# | SGD | One seed of 100 epochs, with step size 8e-7. We validate every 10 epochs and keep the most accurate checkpoint, which was that of epoch 60. |
# | LAPLACE | On that network, with the probit approximation and a prior precision of 1. We did not tune the precision. |
# | Each corruption, at each severity | 2,000 images, corrupted by our code |
# | Calibration | 1,000 images; 100 random splits |
#
# The next table gives the results on the calibration images. Again the paper's numbers are in
# brackets.

# %% tags=["hide-input"]
full_clean = results.calibration_table(full).set_index(KEYS)
beside_the_papers(full_clean, ["sgd", "laplace"])

# %% [markdown]
# **With the paper's network, we get the paper's numbers.** All four coverages round to the values
# that the paper prints. Each of the twelve set sizes is within 5% of the paper's. This is one
# training, so it does not show how much the numbers would vary with the seed.
#
# ### Excess coverage and the effect of conformalising
#
# Figure A.3 sets the two quantities of the paper's rule beside the paper's own values. The rule
# predicts that a method on one side of zero in the left panel is on the other side in the right
# panel.

# %% label="beside-the-paper" tags=["hide-input"] mystnb={"image": {"alt": "A row for each method, on CIFAR-10 and on the organs. Left: the excess coverage, ours and the paper's. Right: the effect of thr under shift. Wherever the left marker is clearly negative the right one is positive, and the reverse. Our losses are smaller than the paper's for MFV and SGHMC. On the organs the paper's SGD is near the target and ours is above it. On CIFAR-10 the paper's LAPLACE is far above the target and ours is on it."}}
verdicts = read_verdicts(cifar)
amounts = verdicts[verdicts["claim"].str.contains("by about .* points")]
amounts = amounts.query("section == '6.1'")
amounts.index = amounts["claim"].str.split(",").str[0].str.lower()

papers_organs = results.papers_table("organs")
shifted = papers_organs.query("alpha == 0.05 and severity == 1")
shifted = shifted.pivot(index="method", columns="set", values="coverage")
papers_cred = printed.query("alpha == 0.05 and set == 'cred'")
papers_cred = papers_cred.set_index(["experiment", "method"])["coverage"]

papers_excess = {
    "cifar10": papers_cred["cifar10"] - 0.95,
    "organamnist": papers_cred["medmnist"] - 0.95,
}
papers_effect = {
    "cifar10": amounts["paper"],
    "organamnist": shifted["thr"] - shifted["cred"],
}
CORRUPTED = "mean of 19 shifts"
MAIN_SHIFT = {"cifar10": CORRUPTED, "organamnist": "other_scans"}


def draw_beside(ax, ours, column, zero, theirs):
    """Draw our values with intervals, and the paper's as crosses."""
    columns = [column, f"{column}_low", f"{column}_high"]
    for place, method in enumerate(METHODS):
        value, low, high = 100 * (ours.loc[method, columns] - zero)
        ax.hlines(place, low, high, color=plots.COLOURS[method])
        ax.plot(value, place, "o", color=plots.COLOURS[method])
        ax.plot(100 * theirs.get(method, np.nan), place, "kx")
    ax.axvline(0, color="black", linewidth=0.7)
    ax.set_yticks(range(5), [method.upper() for method in METHODS])
    ax.set_ylim(4.6, -0.6)


figure, axes = plt.subplots(
    2, 2, figsize=(7.5, 4.6), sharex="col", sharey=True
)
for (left, right), name in zip(axes, MAIN_SHIFT, strict=True):
    clean = select(name, "clean", "cred")
    draw_beside(left, clean, "coverage", 0.95, papers_excess[name])
    by_thr = select(name, MAIN_SHIFT[name], "thr")
    draw_beside(right, by_thr, "difference", 0, papers_effect[name])
axes[0, 0].set_ylabel("CIFAR-10")
axes[1, 0].set_ylabel("Organs")
axes[1, 0].set_xlabel("Excess coverage (points)")
axes[1, 1].set_xlabel("Effect of thr under shift (points)")
keys = [
    plt.Line2D([], [], color="0.4", marker="o", label="Ours"),
    plt.Line2D([], [], color="k", marker="x", ls="", label="The paper's"),
]
figure.legend(handles=keys, loc="outside upper center", ncols=2)
plt.show()

# %% [markdown]
# **Figure A.3.** The paper's rule holds in our runs, but the amounts differ from the paper's. The
# circles are our means at $\alpha = 0.05$, with 95% intervals. The crosses are the paper's values,
# where it prints them, and most are rounded to a whole point. On CIFAR-10 our shift is the
# corruptions at severity 5. On the organs the two shifts are different: ours is to other scans, and
# the paper's is to another view of the body. The paper's excess coverages are measured on its
# calibration images.
#
# Wherever our excess coverage is more than a point from zero, the effect of thr has the opposite
# sign. Closer to zero, the rule can fail. On CIFAR-10, ENS over-covers by less than a point, and
# yet aps, which is not drawn here, raises its coverage.
#
# The same method can fall on either side. Our SGD under-covers on CIFAR-10, and over-covers on the
# organs.
#
# MFV and SGHMC lose less coverage in our runs than in the paper. On the organs, the likely reason
# is that our shift is milder. SGD's credible sets cover 94% under our shift, and 68% under the
# paper's. On CIFAR-10 we have not found the reason for SGHMC. For MFV, the next two sections show
# that the width and the training schedule both matter.
#
# ### What width and the length of training explain
#
# The main run has a quarter of the paper's width, and much shorter training. The full run removes
# both differences at once. To tell them apart, we also trained the narrow network for longer. In
# this *long run*, SGD has 70 epochs, and its step size times its epochs is about the paper's. MFV
# has the paper's own 100 epochs and step size, and it starts from random weights. The long run has
# the same images and calibration splits as the main run.
#
# The table is for $\alpha = 0.05$. Its coverages and sizes are those of credible sets on clean
# images. Ours are measured on the test images, so they differ a little from those on the
# calibration images above. The last column is the effect of thr at severity 5, in points, with a
# paired 95% interval. Where there is only one seed, the interval leaves out the variation between
# trainings.

# %% tags=["hide-input"]
trainings = {
    "Main run": summaries["cifar10"],
    "Long run": pd.read_csv(cifar.folder / "long_training.csv"),
    "Full run": results.summary_table(full),
}
by_training = pd.concat(trainings, names=["run"]).query("alpha == 0.05")
by_training = by_training.reset_index("run")
by_training = by_training.set_index(["method", "run", "set", "severity"])
by_training = by_training.sort_index()

training_rows = []
for method in "sgd", "mfv", "laplace":
    for name, table in trainings.items():
        if method not in set(table["method"]):
            continue
        clean = by_training.loc[method, name, "cred", 0]
        moved = by_training.loc[method, name, "thr", 5]
        training_rows.append(
            {
                "Method": method.upper(),
                "Run": name,
                "Seeds": clean["train_seeds"],
                "Accuracy": f"{clean['accuracy']:.1%}",
                "Coverage": f"{clean['coverage']:.1%}",
                "Size": f"{clean['size']:.2f}",
                "Effect of thr": in_points(moved, "difference"),
            }
        )
    theirs = papers_clean.loc[0.05, method, "cred"]
    papers_row = {
        "Method": method.upper(),
        "Run": "The paper's",
        "Coverage": f"{theirs['coverage']:.0%}",
        "Size": f"{theirs['size']:.2f}",
    }
    if method in amounts.index:
        effect = 100 * amounts["paper"][method]
        papers_row["Effect of thr"] = f"about {effect:+.0f}"
    training_rows.append(papers_row)
as_table(training_rows).format(na_rep="", precision=0)

# %% [markdown]
# **For SGD, longer training alone does not explain the difference.** It leaves the narrow network's
# accuracy the same, and its credible sets cover even less. The full-width network is more accurate
# by over 5 points. Its credible sets are about as small as those of the long run, but they cover
# the paper's 88%. The row "100 epochs" in the section "LAPLACE's width and training length" is a
# control for this result. That network differs from the full run's only in its width, and its
# credible sets cover 83%.
#
# **For LAPLACE, both the width and the length of training matter.** Its coverage and its set size
# rise from the main run to the long run, and they rise again to about the paper's values in the
# full run. As LAPLACE over-covers more, thr takes more of its coverage under shift. This is what the
# paper's rule predicts.
#
# **For MFV, longer training alone does not explain the difference.** With the paper's schedule, it
# still covers about 96%, and thr lowers its coverage by less than in our main run. So at our width,
# the paper's schedule and a random start do not give the paper's loss of about 10 points. This
# result rests on one seed. The full run has no MFV, so the next section tests its width separately.
#
# ### MFV's width and schedule
#
# We have not trained MFV with both the paper's width and its 100 epochs. Our *stand-in* for that fit
# has the paper's width and 40 epochs. Its step size is 1e-3 in place of 4e-4, so that the step size
# times the epochs is the paper's. Two controls show what each of these choices does.
#
# | Fit | Width | Epochs | Step size | Its purpose |
# |---|---|--:|--:|---|
# | Long | A quarter | 100 | 4e-4 | It has the paper's schedule. It repeats the MFV of the long run. |
# | Narrow | A quarter | 40 | 1e-3 | It differs from the long fit only in its schedule. |
# | Wide | The paper's | 40 | 1e-3 | It is the stand-in. It differs from the narrow fit only in its width. |
#
# Each fit has one seed and starts from random weights. We validate it ten times, and keep the most
# accurate checkpoint. The images and calibration splits are those of the main run. The next table is
# for $\alpha = 0.05$. It gives the mean of the weights' standard deviations $\sigma$, and then the
# accuracy and the credible sets' coverage and size on clean test images. The last column is the
# effect of thr at severity 5. The last two rows are differences, with paired 95% intervals, and
# those of accuracy and coverage are in points. The intervals leave out the variation between
# trainings.

# %% tags=["hide-input"]
by_fit = pd.read_csv(cifar.folder / "wide_mfv.csv")
by_fit = by_fit.set_index(["fit", "alpha", "set", "severity"]).sort_index()
mfv_history = pd.read_csv(cifar.folder / "wide_mfv_history.csv")
best_rows = mfv_history.groupby("fit")["validation_accuracy"].idxmax()
checkpoints = mfv_history.loc[best_rows].set_index("fit")

mfv_rows = []
for name in "long", "narrow", "wide":
    clean = by_fit.loc[name, 0.05, "cred", 0]
    moved = by_fit.loc[name, 0.05, "thr", 5]
    mfv_rows.append(
        {
            "Fit": name.capitalize(),
            "Mean σ": f"{checkpoints['mean_sigma'][name]:.2f}",
            "Accuracy": f"{clean['accuracy']:.1%}",
            "Coverage": f"{clean['coverage']:.1%}",
            "Size": f"{clean['size']:.2f}",
            "Effect of thr": in_points(moved, "difference"),
        }
    )
theirs = papers_clean.loc[0.05, "mfv", "cred"]
mfv_rows.append(
    {
        "Fit": "The paper's",
        "Coverage": f"{theirs['coverage']:.0%}",
        "Size": f"{theirs['size']:.2f}",
        "Effect of thr": f"about {100 * amounts['paper']['mfv']:+.0f}",
    }
)
for name in "narrow - long", "wide - narrow":
    clean = by_fit.loc[name, 0.05, "cred", 0]
    moved = by_fit.loc[name, 0.05, "thr", 5]
    mfv_rows.append(
        {
            "Fit": name.replace("-", "minus").capitalize(),
            "Accuracy": in_points(clean, "accuracy"),
            "Coverage": in_points(clean, "coverage"),
            "Size": in_labels(clean),
            "Effect of thr": in_points(moved, "difference"),
        }
    )
as_table(mfv_rows).format(na_rep="")

# %% [markdown]
# **At the paper's width, MFV over-covers as the paper's does.** The stand-in's credible sets cover
# 99% of the clean images, and thr lowers their coverage under shift by about 16 points. That loss is
# about twice the loss of the narrow fit. So our narrow network is one reason why the main run's MFV
# loses less coverage than the paper's.
#
# **The schedule matters too, so the stand-in does not reproduce the paper's amounts.** Its sets are
# larger than the paper's, and so is its loss of coverage. The controls suggest a reason. At a
# quarter of the width, fewer and larger steps give larger standard deviations and larger credible
# sets. They also add about 5 points to the loss of coverage. If the schedule had the same effect at
# the paper's width, then the paper's schedule would give a loss of about 10 points, which is the
# paper's value. That is an extrapolation from one seed, and we have not measured it.
#
# The long fit and the narrow fit have the same ELBO to maximise, so why do they differ? At this
# width, the paper's schedule ends before the ELBO has reached its maximum. In its last epoch, the
# long fit's negative ELBO is about 229,000, whereas the narrow fit reaches about 171,000. So MFV's
# coverage here depends on how far the optimiser got, and not only on the prior and the data.
#
# ### LAPLACE's link
#
# A *link* turns LAPLACE's Gaussian over the logits into probabilities (Chapter 8). The paper uses
# the probit approximation. The Monte Carlo link averages the softmax over samples of the same
# Gaussian, so it has no error except that of sampling. The table compares the credible sets of the
# two links, for the three networks of the long run and the one network of the full run. It is for
# clean images, $\alpha = 0.05$ and a prior precision of 1. The Monte Carlo link has 100 samples.
# The differences have paired 95% intervals.

# %% tags=["hide-input"]
LINKS = {"probit": "Probit", "mc": "Monte Carlo"}
links = {}
for name, run in ("Long run", cifar), ("Full run", full):
    table = pd.read_csv(run.folder / "links.csv")
    table = table.query("set == 'cred' and alpha == 0.05 and severity == 0")
    links[name] = table.set_index("link")

link_rows = []
for name, by_link in links.items():
    for link, description in LINKS.items():
        link_rows.append(
            {
                "Run": name,
                "Link": description,
                "Coverage": f"{by_link['coverage'][link]:.1%}",
                "Size": f"{by_link['size'][link]:.2f}",
            }
        )
    gap = by_link.loc["probit - mc"]
    link_rows.append(
        {
            "Run": name,
            "Link": "Probit minus Monte Carlo",
            "Coverage": in_points(gap, "coverage") + " points",
            "Size": in_labels(gap),
        }
    )
as_table(link_rows)

# %% [markdown]
# In both runs, the probit link makes the credible sets about 60% larger than the Monte Carlo link
# does. Chapter 8 explains why it flattens the probabilities too much.
#
# In the long run, the same Gaussians over-cover through the probit link, and under-cover through
# the Monte Carlo link. So in those networks, it is the link that makes LAPLACE over-cover.
#
# In the full run, the Gaussian over-covers through both links. The Monte Carlo link removes about
# half of the excess coverage. **So the link explains much of the size of the paper's LAPLACE sets,
# but it is not the only reason why they over-cover.**
#
# ### The paper's advice
#
# The paper's remarks amount to four pieces of advice. We give each in our own words, and then say
# how far our evidence supports it.
#
# **1. Use the clean coverage of credible sets to predict which way conformalising will move the
# coverage under shift.** Our results support this advice when the excess coverage is more than a
# point from zero. Near zero the sign is unreliable, and the effect can still be large. The paper's
# own ENS on the organs has an excess coverage of one point on the calibration images. Under shift
# it loses 12 points with thr, but it gains more than 3 points with aps.
#
# **2. If coverage under shift matters most, use MFV, SGHMC or LAPLACE, and do not conformalise.**
# Our results support the second half, for a model that over-covers. The first half lacks a control,
# because any model covers more with larger sets. At equal set size, none of these three methods
# clearly beats a temperature control on severely corrupted images (Figure A.13).
#
# **3. Expect larger sets to cover more under shift.** Our results support this advice. It follows
# that two kinds of set should be compared at equal size. On CIFAR-10 at severity 5, aps covers more
# than thr for all five methods. Chapter 12 shows that this advantage disappears when the sizes are
# matched.
#
# **4. Do not expect conformal sets to meet their target under shift.** Our results support this
# advice, but not every case is decided. For each shift there are 20 cases: five methods, two
# conformal scores and two values of $\alpha$. The table sorts them by their 95% intervals.

# %% tags=["hide-input"]
STRONG_SHIFTS = {
    "CIFAR-10, severity 5": ("cifar10", CORRUPTED),
    "OrganAMNIST, severity 5": ("organamnist", CORRUPTED),
    "OrganAMNIST, other scans": ("organamnist", "other_scans"),
}
conformal_cases = {}
target_rows = []
for description, (name, dataset) in STRONG_SHIFTS.items():
    parts = []
    for alpha in 0.05, 0.01:
        for kind in "thr", "aps":
            parts.append(select(name, dataset, kind, alpha))
    cases = pd.concat(parts).reset_index()
    conformal_cases[description] = cases
    below = (cases["coverage_high"] < 1 - cases["alpha"]).sum()
    above = (cases["coverage_low"] > 1 - cases["alpha"]).sum()
    target_rows.append(
        {
            "Shift": description,
            "Wholly below the target": below,
            "Includes the target": len(cases) - below - above,
            "Wholly above the target": above,
        }
    )
as_table(target_rows)

# %% [markdown]
# Under the corruptions of these two data sets, every conformal set clearly misses its target. On
# the other scans, 17 of the 20 cases clearly miss it. The remaining three cases are all aps sets:
# SGHMC's at both values of $\alpha$, and LAPLACE's at $\alpha = 0.01$. Their estimates are below
# the target, but their intervals include it. So those three cases are undecided.
#
# RetinaMNIST is not in the table, because most of its methods have too few seeds. There the
# conformal sets still cover over 93% at severity 5 and $\alpha = 0.05$. But they hold more than 3.5
# of the 5 labels, so they say little about any image.
#
# ### The paper's shift: another view
#
# A CT scan is a solid block of measurements, and there are three standard ways to slice it. Figure
# A.4 shows them. MedMNIST has a data set for each way, with the same 11 organs. The paper trained
# on 13,000 *coronal* slices, and tested on *sagittal* slices. Our run uses *axial* slices for both
# training and testing, and takes its test images from other scans (Chapter 13).

# %% label="views" tags=["hide-input"] mystnb={"image": {"alt": "Diagram of a cross-section of the chest, with two lungs and the spine. The cross-section itself is an axial slice, which our run uses. A horizontal line marks a coronal slice, which separates the front from the back, and on which the paper trains. A vertical line marks a sagittal slice, which separates left from right, and on which the paper tests."}}
ax = diagrams.canvas(height=3.3)
turn = np.linspace(0, 2 * np.pi, 200)
for x, y, half_width, half_height, shade in [
    (1.75, 1.65, 1.35, 0.9, "0.88"),  # the body
    (1.15, 1.68, 0.42, 0.55, "white"),  # the lungs
    (2.35, 1.68, 0.42, 0.55, "white"),
    (1.75, 1.05, 0.16, 0.16, "0.6"),  # the spine
]:
    outline = x + half_width * np.cos(turn), y + half_height * np.sin(turn)
    ax.fill(*outline, facecolor=shade, edgecolor="0.55")
ax.text(1.2, 2.6, "front", ha="center", color=diagrams.GREY)
ax.text(1.2, 0.58, "back", ha="center", color=diagrams.GREY)

ax.plot([0.2, 3.3], [1.85, 1.85], color=diagrams.BLUE, linewidth=3)
words = "Coronal slice:\nthe paper trains\non these"
ax.text(3.4, 1.85, words, va="center", color=diagrams.BLUE)

ax.plot([2.2, 2.2], [0.55, 2.95], color=diagrams.ORANGE, linewidth=3)
words = "Sagittal slice:\nthe paper tests on these"
ax.text(2.32, 2.95, words, va="center", color=diagrams.ORANGE)

words = "Axial slice (this whole picture):\nour run uses these"
ax.text(2.45, 0.28, words, va="center", fontsize=10.5)
diagrams.arrow(ax, (3.2, 0.52), (2.7, 1.08))
plt.show()

# %% [markdown]
# **Figure A.4.** The paper's shift changes the direction of the slice. The picture is an axial
# slice through the chest. The other two kinds of slice run from the head to the feet, so here we
# see only their edges. A coronal slice separates the front from the back, and a sagittal slice
# separates the left from the right.
#
# We have not run the paper's experiment on these views. Figure A.5 draws the numbers that the paper
# prints.

# %% label="papers-organs" tags=["hide-input"] mystnb={"image": {"alt": "The paper's coverage and set size on coronal and on sagittal images at alpha 0.05. On coronal images all conformal sets are near 95%. On sagittal images thr falls to between 65% and 70% for every method, while the credible sets of MFV and SGHMC keep 92% and 86%."}}
drawn = papers_organs.assign(variant="default", accuracy=np.nan)
drawn["coverage_low"] = drawn["coverage"]
drawn["coverage_high"] = drawn["coverage"]
drawn = drawn.replace({"organsmnist": "sagittal"})
figure = plots.in_and_out(drawn, 0.05)
figure.set_size_inches(7.5, 5)
figure.suptitle("")
figure.axes[0].set_title("Coronal slices (clean)")
figure.axes[1].set_title("Sagittal slices (shifted)")
plt.show()

# %% [markdown]
# **Figure A.5.** In the paper's experiment, thr covers 65% to 70% of the shifted images, whichever
# method it is given. These numbers are the paper's, from its Tables 6 and 7, at $\alpha = 0.05$.
# The paper did not run LAPLACE on the organs.
#
# The paper's shift is much stronger than ours, but the pattern is the same. The coverage of thr
# depends little on the method, and aps covers more than thr. So the methods whose credible sets
# cover most have the most to lose. With thr, MFV loses about 26 points and SGHMC loses about 22.
#
# One result goes against the paper's own rule. ENS over-covers on clean images, and yet aps raises
# its coverage under shift. The rule makes no clear prediction for SGD, which is on target on the
# clean test images. (Figure A.3 shows its coverage of the 500 calibration images, which is 1 point
# lower.) There aps raises the coverage by 9 points.
#
# This command runs the experiment, on the current version of MedMNIST:
#
# ```text
# bayes-conformal run medmnist --scale laptop --out runs/views
# ```
#
# You can also set `DOWNLOAD = True` below, and run the notebook. It then downloads the two views,
# trains all five methods, and draws the result. On a CPU it uses the `quick` scale, which is too
# short to count as a replication. On a GPU it uses the paper's network. On Colab it saves
# everything to your Drive, and running it again resumes the work.

# %%
DOWNLOAD = False
RUN_FOLDER = None  # or the folder of your `bayes-conformal run medmnist`

# %% tags=["hide-input"] mystnb={"image": {"alt": "Coverage and set size on coronal and on sagittal images at alpha 0.05, for each method and kind of set, from a run of the package."}}
sagittal = None
if RUN_FOLDER:
    sagittal = results.load(RUN_FOLDER)
elif DOWNLOAD:
    import jax
    from helpers import experiments

    folder = "runs"
    if "google.colab" in sys.modules:
        from google.colab import drive

        drive.mount("/content/drive")
        folder = "/content/drive/MyDrive/bayes-conformal"
        os.environ["BAYES_CONFORMAL_DATA"] = f"{folder}/data"
    scale = "quick" if jax.default_backend() == "cpu" else "colab"
    settings = experiments.settings("medmnist", scale)
    sagittal = experiments.run(settings, f"{folder}/organs-{scale}")
elif "medmnist" in results.SHIPPED_RUNS:
    sagittal = results.shipped("medmnist")

if sagittal is None:
    print("There is no run of these views to draw.")
else:
    plots.in_and_out(sagittal.coverage, 0.05, caption=sagittal.caption)
    plt.show()

# %% [markdown]
# ### The paper's CIFAR-10 figures, redrawn
#
# Figures A.6 to A.11 draw our CIFAR-10 run in the layouts that the paper's captions describe, so
# that you can set them side by side. On the website they are folded. The last three are drawn at
# $\alpha = 0.05$. For the paper's Figures 13 and 19 to 22, change 0.05 to 0.01 in their code.

# %% label="accuracy-grid" tags=["hide-input", "hide-output"] mystnb={"image": {"alt": "Accuracy against severity for five methods. All fall steadily. ENS is the highest throughout, and SGHMC falls fastest."}}
means = summaries["cifar10"].query("method in @METHODS")
each = cifar.coverage.query("variant == 'default' and method in @METHODS")
plots.accuracy_under_shift(means, caption=cifar.caption)
plt.show()

# %% [markdown]
# **Figure A.6.** Accuracy falls with the severity for every method. This is our version of the plot
# in the paper's Figure 2. LAPLACE's curve hides SGD's, because the two methods have almost the same
# accuracy.

# %% label="coverage-grid" tags=["hide-input", "hide-output"] mystnb={"image": {"alt": "Coverage, its difference from cred, and set size against severity, for five methods at alpha 0.05. The conformal sets cover more than cred for SGD, and less for MFV and SGHMC."}}
plots.coverage_under_shift(means, 0.05, caption=cifar.caption)
plt.show()

# %% [markdown]
# **Figure A.7.** At $\alpha = 0.05$, conformalising raises the coverage of SGD, and lowers the
# coverage of MFV and SGHMC. This is our version of the paper's Figure 3. The rows show the
# coverage, the effect of conformalising and the set size, as means over the corruptions.

# %% label="strict-coverage-grid" tags=["hide-input", "hide-output"] mystnb={"image": {"alt": "The same grid at alpha 0.01. The conformal sets cover more than cred for SGD, ENS and LAPLACE, and less for SGHMC."}}
plots.coverage_under_shift(means, 0.01, caption=cifar.caption)
plt.show()

# %% [markdown]
# **Figure A.8.** At $\alpha = 0.01$, only SGHMC clearly loses coverage by conformalising. This is
# our version of the paper's Figure 4. Its rows are those of Figure A.7.

# %% label="box-plots" tags=["hide-input", "hide-output"] mystnb={"image": {"alt": "Box plots of coverage and set size over the 19 corruptions, at alpha 0.05. The boxes widen as the severity grows."}}
plots.spread_over_shifts(each, 0.05, caption=cifar.caption)
plt.show()

# %% [markdown]
# **Figure A.9.** The corruptions differ more from each other at high severities. This is our
# version of the paper's Figure 12. Each box holds the middle half of the 19 corruptions, and its
# whiskers reach the most extreme corruptions.

# %% label="each-coverage" tags=["hide-input", "hide-output"] mystnb={"image": {"alt": "Coverage against severity at alpha 0.05, with a row for each of 19 corruptions and a column for each method."}}
plots.each_shift(each, 0.05, caption=cifar.caption)
plt.show()

# %% [markdown]
# **Figure A.10.** Some corruptions hardly change the coverage, and others lower it greatly. There
# is a row for each corruption, and a column for each method. This figure and Figure A.11 are our
# version of the paper's Figures 14 to 18.

# %% label="each-size" tags=["hide-input", "hide-output"] mystnb={"image": {"alt": "Mean set size against severity at alpha 0.05, with a row for each of 19 corruptions and a column for each method. The sets grow under most corruptions."}}
plots.each_shift(each, 0.05, show="size", caption=cifar.caption)
plt.show()

# %% [markdown]
# **Figure A.11.** Under every corruption, the sets are larger at severity 5 than at severity 1. The
# rows and columns are those of Figure A.10.
#
# ## The paper, claim by claim
#
# ### How a verdict is reached
#
# We turn each of the paper's claims into a statement that one number lies in a region. Take the
# claim that thr lowers SGHMC's coverage under shift. The number is the effect of thr, and the
# region is everything below zero. We measure the number with a 95% interval, and compare the
# interval with the region, as in Figure A.12.

# %% label="verdicts" tags=["hide-input"] mystnb={"image": {"alt": "Diagram of three intervals on a number line. The region below zero, where the claim is true, is shaded. An interval wholly inside the region is marked agrees. An interval that crosses zero is marked undecided. An interval wholly above zero is marked disagrees."}}
figure, ax = plt.subplots(figsize=(diagrams.WIDTH, 2.7))
ax.axvspan(-15, 0, color=diagrams.BLUE, alpha=0.12, linewidth=0)
ax.axvline(0, color="black", linewidth=0.7)
ax.text(-7.5, 3.85, "The claim is true here", ha="center")
for height, centre, verdict, colour in [
    (3, -9, "agrees", diagrams.GREEN),
    (2, -2, "undecided", diagrams.GREY),
    (1, 5.5, "disagrees", diagrams.ORANGE),
]:
    ax.errorbar(centre, height, xerr=4, fmt="o", color=colour, capsize=4)
    label_at = centre - 1.2 if verdict == "undecided" else centre
    ax.text(label_at, height + 0.2, verdict, ha="center", color=colour)
ax.set(xlim=(-15, 11), ylim=(0.5, 4.3), yticks=[])
ax.set_xlabel("Effect of conformalising (points)")
ax.spines["left"].set_visible(False)
plt.show()

# %% [markdown]
# **Figure A.12.** A verdict depends on the whole interval, and not only on the estimate. Here the
# claim is that conformalising lowers the coverage. Our result **agrees** if its interval lies
# wholly inside the claimed region. It **disagrees** if its interval lies wholly outside. Otherwise
# the claim is **undecided**.
#
# A claim about a method that was trained only once is always undecided, because one seed does not
# show how trainings vary. The verdict "not run" means that the run has no case to which the claim
# applies.
#
# Some claims are about many cases, such as every combination of a model, a score and a value of
# $\alpha$. Then the number is the share of the cases whose estimate goes the claimed way. Each case
# also gets its own verdict, from its own interval. In brackets we give a range for the share, which
# is not a confidence interval. Its lower end is the share of the cases that agree, and its upper
# end adds the undecided cases. For example, "100% of 10 (90% to 100%)" means that all ten estimates
# go the claimed way, but that nine cases agree and one is undecided.
#
# Where a claim is about any model, the cases include a sixth model: a temperature control that
# matches SGHMC's set size on validation images.
#
# If an effect is exactly zero, a claim about its sign is still marked "agrees" up to 2.5% of the
# time. The tables hold dozens of claims, so do not rely on a single verdict whose interval only
# just excludes zero. For a run of your own, `python -m studies.verdicts RUN_FOLDER` makes them.
#
# ### How we read the paper's words
#
# Many of the paper's claims use loose words. This table gives the region that we chose for each.
#
# | The paper says | We require |
# |---|---|
# | About $x$ | Within a quarter of $x$ |
# | On target, or on neither side of it | Within 1 point of $1 - \alpha$ |
# | Similar | Within 5 points of coverage, or within half a label of size |
# | Sizes vary widely | By at least one label |
# | Generally, usually, mostly, tends to, we expect | In more than half of the cases |
# | A statement with no such word | In every case |
# | Out of distribution | At the highest severity, averaged over the corruptions. OrganAMNIST has a second shift, the other scans, so there we average the results of the two shifts. |
# | On the calibration images | On the clean images from which the calibration images are drawn |
# | Conformal sets meet their target | The mean over the random splits is at most four standard errors below the target |
#
# Our copy of the paper has no plots. So where the paper only plots a result, or gives no number,
# the tables say "none printed".
#
# ### The general argument
#
# The paper's Section 3 makes seven claims that any run can test. Here are the verdicts on CIFAR-10.
# In the column "Ours", the interval is in brackets.


# %% tags=["hide-input"]
def verdict_table(name, section):
    """Show a shipped run's verdicts, or else only the paper's numbers."""
    is_shipped = name in results.SHIPPED_RUNS
    run = results.shipped(name) if is_shipped else cifar
    rows = read_verdicts(run)
    rows = rows[rows["section"] == section]
    words = rows[["claim", "The paper's", "Ours", "Verdict"]]
    words = words.rename(columns={"claim": "Claim"})
    if not is_shipped:
        table = as_table(words[["Claim", "The paper's"]])
        return table.set_caption("We have not run this experiment.")
    counts = rows["verdict"].value_counts()
    tally = ", ".join(f"{n} {word}" for word, n in counts.items())
    return as_table(words).set_caption(f"{run.caption} Verdicts: {tally}.")


verdict_table("cifar10", "3")

# %% [markdown]
# The two claims that make up the paper's rule both agree. One claim disagrees, because it is made
# for every case and we have one exception. At $\alpha = 0.05$, ENS over-covers slightly, and yet
# its aps sets are larger than its credible sets.
#
# The next table gives the verdicts on OrganAMNIST. No model there clearly under-covers, so this run
# tests only the half of the rule that predicts a loss. That half agrees.

# %% tags=["hide-input"]
verdict_table("organamnist", "3")

# %% [markdown]
# The folded table gives the verdicts on RetinaMNIST. That run has few images and few seeds. It
# confirms only that conformal sets meet their target on clean data.

# %% tags=["hide-input", "hide-output"]
verdict_table("retinamnist", "3")

# %% [markdown]
# ### The claims about CIFAR-10
#
# From the paper's Section 6.1 we take 48 claims, of three kinds. This table counts the verdicts,
# and the folded table after it lists every claim. In that table, the "uncertainty-aware methods"
# are MFV, SGHMC and LAPLACE. We compare the credible sets of each with twelve other choices, at two
# values of $\alpha$. The twelve choices are thr and aps for all five methods, and the credible sets
# of SGD and ENS.

# %% tags=["hide-input"]
TOPICS = {
    "diagnosis": "Whether a method over-covers or under-covers",
    "effect": "The sign of the effect of conformalising",
    "remark": "Amounts, and comparisons between methods or sets",
}
cifar_claims = verdicts.query("section == '6.1'")
topic_rows = []
for topic, description in TOPICS.items():
    found = cifar_claims["verdict"][cifar_claims["topic"] == topic]
    row = {"Kind of claim": description}
    for verdict in "agrees", "undecided", "disagrees":
        row[verdict.capitalize()] = (found == verdict).sum()
    topic_rows.append(row)
as_table(topic_rows)

# %% tags=["hide-input", "hide-output"]
verdict_table("cifar10", "6.1")

# %% [markdown]
# Of the 18 claims about the sign of an effect, 12 agree. The other six are about LAPLACE, or about
# MFV at $\alpha = 0.01$. The paper expects a loss in those cases, because its models over-cover.
# Our models do not over-cover there. So these six results bear on the paper's description of the
# methods, and they do not contradict its rule. In the full run, LAPLACE does over-cover, and all
# four of its effects are losses, as the paper claims. The same is true of our stand-in for MFV at
# the paper's width. We give no verdict from these two results, because each has only one seed.
#
# Four claims of the third kind disagree. Three of them give an amount by which thr changes the set
# size or the coverage of MFV or SGHMC. The fourth says that MFV's credible sets cover more than
# SGHMC's under shift. In our run they cover about 5 points less.
#
# ### The claims about the organs
#
# The paper's Section 6.2 is about its shift from coronal to sagittal slices. Our OrganAMNIST run
# has a different shift, so it cannot judge those claims. The folded table lists them, with the
# paper's own numbers. The claims about the sign of an effect are what the paper's rule predicts for
# each method, so the paper's own number can contradict one of them.

# %% tags=["hide-input", "hide-output"]
organ_claims = verdict_table("medmnist", "6.2")
organ_claims

# %% [markdown]
# ### Errata
#
# None of these errors changes the paper's conclusion, but each could mislead someone who implements
# it. Section numbers, appendix letters and symbols are the paper's.
#
# | Where | The paper's text | The correction |
# |---|---|---|
# | Section 5.1, MFV | The evidence lower bound *adds* the KL term, and is called equivalent to the KL divergence from the posterior | The term is subtracted, and maximising the bound *minimises* that divergence (Chapter 6) |
# | Table 6 | The numbers after ±, as in 95.37 ± 0.011, are called variances | They are standard deviations, written as fractions: here 1.1 points. Theory gives about 1 point for 500 calibration images (Chapter 2). |
# | Section 6.2 and Appendix B.2 | The "first 500" images calibrate, and also three seeds choose those images | Both cannot hold. The results of thr vary, and thr has no other randomness, so the split must have varied. |
# | Tables 6 and 7 | SGHMC's cred and thr results are all ± 0.0, but its aps results are not | SGHMC seems to have had one fixed split |
# | Appendix B, aps | A uniform random number is subtracted from the score | That number *times the label's probability* is subtracted (Chapter 3) |
# | Section 5.2 and Appendix B | In the score of aps, $y$ is both a label and a place in the sorted list | It is the label's rank |
# | Appendix E | The formula for MedMNIST's running time comes to 7.25 hours, and a time is given for LAPLACE | The formula comes to 8.8 hours. LAPLACE was not run on MedMNIST. |
# | Sections 5.1, 6.1 and 6.2, and Appendix B | "Three methods", or a list of three | There are five methods on CIFAR-10, and four on MedMNIST |
# | Figure 3 | The differences are in "Row 1" | They are in row 2 |
# | Figure 13 | The error tolerance is 0.05, as in Figure 12 | It is presumably 0.01 |
# | Appendix C | An ensemble needs $kn$ forward passes | It needs $km$ |
# | Section 5.1, SGD | "In the context of (1)" | The equation meant is (5) |
# | Section 5.1, LAPLACE | The posterior is written in $\theta$ | The weights are $w$ elsewhere |
# | Section 5.1, and Figures 3 and 4 | "SGMHC" and "ap" | SGHMC and aps |
#
# Four more statements need care.
#
# - **The paper says that conformal sets are larger "by definition" for a model that under-covers.**
#   That would follow if one kind of set always contained the other, but neither need contain the
#   other. Likewise, the conformal sets of a model that over-covers need not be smaller. In the
#   paper's own results on the organs, ENS over-covers, and yet its aps sets are larger than its
#   credible sets.
# - **Some of its descriptions are within sampling noise.** It says that SGD under-covers on the
#   organs, because the credible sets cover 94% of 500 calibration images. Those sets cover 94.98%
#   of the remaining clean images.
# - **Its ± allows only for the calibration splits**, and not for the seeds or the test images. Its
#   losses, such as "21%", are percentage points.
# - **On the organs its methods have different priors.** The precision is 10 for SGD and MFV, and 5
#   for SGHMC. So these methods do not approximate the same posterior. Our medical runs keep the
#   paper's values.
#
# ## Experiments beyond the paper
#
# ### The gain at equal size, on every data set
#
# The paper compares methods whose sets have different sizes. We also ask whether a posterior covers
# more than a single network whose sets are equally large. We take the SGD networks from which the
# method was built. We set their temperature so that their credible sets have the same mean size as
# the method's, on the same images. This step uses the test images but not their labels. It serves
# only for comparison, since it cannot be done before the test images arrive.
#
# Figure A.13 shows the gain at equal size on all five data sets, on clean images and under shift.

# %% label="gains" tags=["hide-input"] mystnb={"image": {"alt": "The gain at equal size of ENS, MFV, SGHMC and LAPLACE in six panels, on clean and on shifted images. On CIFAR-10, ENS gains about 4 points on clean images and 5 under corruption, and SGHMC loses more than 3 under corruption. On OrganAMNIST all gains are under 2 points, and only ENS gains under both shifts. On RetinaMNIST all gains are near zero. Under rotation, a single SGHMC chain loses 5 points on digits, and another gains 7 on Fashion-MNIST."}}
GAIN_PANELS = {
    ("cifar10", CORRUPTED): "CIFAR-10, corrupted",
    ("retinamnist", CORRUPTED): "RetinaMNIST, corrupted",
    ("organamnist", CORRUPTED): "OrganAMNIST, corrupted",
    ("organamnist", "other_scans"): "OrganAMNIST, other scans",
    ("digits", "rotation"): "MNIST digits, rotated",
    ("fashion", "rotation"): "Fashion-MNIST, rotated",
}


def draw_gain(ax, row, height, colour, marker):
    """Draw one gain, with an interval only if it has over two seeds."""
    has_interval = row.name == "ens" or row["train_seeds"] > 2
    if has_interval:
        ends = 100 * row["lead_low"], 100 * row["lead_high"]
        ax.hlines(height, *ends, color=colour)
    fill = colour if has_interval else "white"
    ax.plot(100 * row["lead"], height, marker, color=colour, mfc=fill, ms=5)


figure, axes = plt.subplots(
    3, 2, figsize=(7.5, 7), sharex=True, sharey=True
)
for ax, (name, dataset) in zip(axes.flat, GAIN_PANELS, strict=True):
    clean = select(name, "clean", "cred")
    moved = select(name, dataset, "cred")
    ax.axvline(0, color="black", linewidth=0.7)
    for place, method in enumerate(METHODS[1:]):
        colour = plots.COLOURS[method]
        draw_gain(ax, clean.loc[method], place - 0.17, "0.5", "o")
        draw_gain(ax, moved.loc[method], place + 0.17, colour, "D")
    ax.set(title=GAIN_PANELS[name, dataset], xlim=(-6, 8), ylim=(3.6, -0.6))
    ax.set_yticks(range(4), [method.upper() for method in METHODS[1:]])
for ax in axes[-1]:
    ax.set(xlabel="Gain at equal size (points)", xticks=range(-6, 8, 2))
keys = [
    plt.Line2D([], [], color="0.5", marker="o", label="Clean"),
    plt.Line2D([], [], color="k", marker="D", label="Shifted (in colour)"),
    plt.Line2D([], [], color="k", marker="D", mfc="white", ls=""),
]
keys[2].set_label("Hollow: one or two seeds")
figure.legend(handles=keys, loc="outside upper center", ncols=3)
plt.show()

# %% [markdown]
# **Figure A.13.** Only ENS gains over its temperature control under every shift of CIFAR-10 and
# OrganAMNIST. On those two data sets, ENS is already ahead on clean images. The sets are credible
# sets at $\alpha = 0.05$, and the bars are paired 95% intervals. A hollow marker rests on one or
# two seeds, so it has no interval. The corruptions have severity 5, and the rotation is 75°.
#
# **ENS** gains about 5 points on corrupted CIFAR-10. But it already gains about 4 points on the
# clean images. So most of its gain there is not special to the shift. A likely reason is that the
# ensemble is more accurate. It keeps its gain over one network that is trained five times as long
# (Chapter 12). On OrganAMNIST it gains less than 2 points under each shift. Under rotation its
# intervals include zero.
#
# **SGHMC** gains about a point on the other scans, where it is also more accurate than SGD. It
# loses to its control under the corruptions of OrganAMNIST and of CIFAR-10. Under rotation, it
# loses 5 points on digits and gains 7 points on Fashion-MNIST. Each of those two numbers comes from
# a single chain, so we cannot tell whether the data set or the seed makes the difference.
#
# **MFV** gains about 2 points on clean CIFAR-10, and that gain is gone at severity 5. **LAPLACE**
# is within a point of its control in every panel.
#
# **RetinaMNIST gives a null result.** No method there differs from its control by as much as 2
# points, on clean or on corrupted images. This data set has only 1,080 training images, and the
# networks are right on only about half of the test images. Every method's credible sets hold more
# than 3.5 of the 5 labels, so there is little room for the methods to differ.
#
# ### The gain at equal clean size
#
# Figure A.13 matches the sizes on the shifted images. That gives a method no credit if its sets
# grow under shift. So we also match the sizes on the *clean* images, and then leave the control
# unchanged under shift. This comparison works for thr sets too. Their control is the SGD network's
# thr sets, with the threshold that gives the same clean size.
#
# The table gives these gains on CIFAR-10, in points, at $\alpha = 0.05$. It uses the ensemble and
# the first seed of each other method, on the clean images and on 2,000 images at severity 5. So its
# paired 95% intervals allow for the images and the calibration split, but not for the seed.

# %% tags=["hide-input"]
at_the_ends = [p for p in cifar.predictions() if p.severity in (0, 5)]
with TemporaryDirectory() as scratch:
    excerpt = results.save(at_the_ends, scratch, n_cal=1000, alphas=[0.05])
    first_seeds = results.summary_table(excerpt)
first_seeds = first_seeds.set_index(["method", "set", "severity"])

matched_rows = []
for method in METHODS[1:]:
    row = {"Method": method.upper()}
    for kind in "cred", "thr":
        for severity, images in {0: "clean", 5: "severity 5"}.items():
            figures = first_seeds.loc[method, kind, severity]
            gain = in_points(figures, "gain_at_clean_size")
            row[f"{kind}, {images}"] = gain
    matched_rows.append(row)
as_table(matched_rows)

# %% [markdown]
# At severity 5, ENS is again the only method that clearly beats its control, with either kind of
# set. Every estimate is lower under shift than on clean images. LAPLACE is level with its control
# on clean images, and about 3 points behind it under shift. One reason is that its sets grow *less*
# under shift than those of the SGD network.
#
# ### How often is the forecast right?
#
# The audit of Chapter 23 forecasts whether conformalising will raise or lower a model's coverage
# under shift. For some thresholds the direction is *certain*, because one kind of set always
# contains the other. Otherwise the audit uses the paper's rule. Here we count how often that rule
# is right, and compare it with three other rules.
#
# | Rule | It forecasts a rise in coverage if | It is undecided if |
# |---|---|---|
# | The paper's rule | Credible sets cover less than $1 - \alpha$ of the calibration images | They cover exactly $1 - \alpha$ |
# | The cautious rule | The 95% interval for that coverage lies below $1 - \alpha$ | The interval includes $1 - \alpha$ |
# | The size rule | Conformal sets are larger than credible sets on the calibration images | Their mean sizes are equal |
# | The hard-half rule | Conformal sets are larger on the half of the calibration images with the lowest top probability | The difference in size is within two standard errors of zero |
#
# When a rule neither forecasts a rise nor is undecided, it forecasts a fall. The paper itself
# suggests the size rule. The hard-half rule also uses the certain direction where there is one. It
# was the best of eight rules that we tried on rotated digits, so the digits are not a fair test of
# it.
#
# We test the rules on saved models of the five methods. One *case* is a combination of these
# things:
#
# - a saved model, at one of nine temperatures from 0.25 to 4;
# - a value of $\alpha$, from 0.1, 0.05 and 0.01, and a score, thr or aps;
# - one of 20 random calibration sets, which are drawn separately for each model;
# - a shift: an angle of rotation, one corruption at all its severities, or the other scans.
#
# A rule sees only the calibration images. We test it on shifted images that were not made from
# those calibration images. We leave out the cases in which conformalising did not change the
# coverage. The counts come with the package, and these commands make them:
#
# ```text
# bayes-conformal run digits --scale quick --out runs/digits
# python -m studies.measure_audit runs/digits cifar10 retinamnist organamnist
# ```
#
# Figure A.14 shows how often each rule is wrong, and how often it is undecided.

# %% label="rules" tags=["hide-input"] mystnb={"image": {"alt": "Bars for four rules under five shifts. Left: the share of cases in which the rule is wrong, which is never much above 3%, and is highest for the paper's rule on digits. Right: the share in which it is undecided. The cautious rule is almost never wrong, but it is undecided in 10% to 25% of the cases. The size rule is almost never undecided."}}
record = pd.read_csv(
    resources.files("helpers") / "shipped/track_record.csv"
)
OUTCOMES = ["right", "undecided", "wrong"]
RULES = {
    "paper": ("The paper's", diagrams.BLUE),
    "verdict": ("Cautious", "0.7"),
    "size": ("Size", diagrams.ORANGE),
    "hard half": ("Hard-half", "black"),
}
SHIFTS = {
    ("digits", "synthetic"): "Digits, rotated",
    ("cifar10", "synthetic"): "CIFAR-10, corrupted",
    ("retinamnist", "synthetic"): "RetinaMNIST, corrupted",
    ("organamnist", "synthetic"): "OrganAMNIST, corrupted",
    ("organamnist", "natural"): "OrganAMNIST, other scans",
}


def shares(rows, by):
    """Return the percentage of each outcome, in each group of rows."""
    counts = rows.groupby(by)[OUTCOMES].sum()
    return 100 * counts.div(counts.sum(axis=1), axis=0)


by_rule = shares(record, ["rule", "run", "shift"])
figure, axes = plt.subplots(1, 2, figsize=(7.5, 4.2), sharey=True)
for ax, outcome in zip(axes, ["wrong", "undecided"], strict=True):
    for place, (rule, (label, colour)) in enumerate(RULES.items()):
        heights = np.arange(len(SHIFTS)) + 0.19 * (place - 1.5)
        lengths = by_rule.loc[rule].loc[list(SHIFTS), outcome]
        ax.barh(heights, lengths, 0.19, color=colour, label=label)
    ax.set_xlabel(f"{outcome.capitalize()} (% of cases)")
labels = [title.replace(", ", ",\n") for title in SHIFTS.values()]
axes[0].set_yticks(range(len(SHIFTS)), labels)
axes[0].invert_yaxis()
keys = axes[0].get_legend_handles_labels()
figure.legend(*keys, loc="outside upper center", ncols=4)
plt.show()

# %% [markdown]
# **Figure A.14.** Every rule is wrong in only a few per cent of the cases. The cautious rule is
# almost never wrong, but it is often undecided. Shorter bars are better, and the two panels have
# different scales. The size rule is so seldom undecided that its bars in the right panel are too
# short to see. The models of the digits are from the `quick` scale, and the others are from the
# shipped runs.
#
# The paper's rule is right in more than 95% of the cases under every shift. But many of those cases
# are easy, because an extreme temperature puts a model far from the target. On OrganAMNIST, always
# forecasting a fall would be right nearly nine times in ten.
#
# The next table therefore sets the certain cases apart. The audit was right in every certain case,
# as the proofs in Chapter 23 require. The last two columns are for the remaining cases, in which a
# rule is really needed.

# %% tags=["hide-input"]
audited = record.query("rule == 'audit'")
case_counts = audited.groupby(["certain", "run", "shift"])[OUTCOMES].sum()
case_counts = case_counts.sum(axis=1).unstack("certain")
uncertain = shares(record.query("not certain"), ["run", "shift", "rule"])
uncertain = uncertain["right"].unstack()

certainty_rows = []
for shift, description in SHIFTS.items():
    total = case_counts.loc[shift].sum()
    right = uncertain.loc[shift]
    certainty_rows.append(
        {
            "Shift": description,
            "Cases": f"{total:,}",
            "Certain": f"{case_counts[True][shift] / total:.0%}",
            "Otherwise, the paper's rule is right": f"{right['paper']:.1f}%",
            "Otherwise, the size rule is right": f"{right['size']:.1f}%",
        }
    )
as_table(certainty_rows)

# %% [markdown]
# Where the direction is not certain, the paper's rule is right in 84% to 95% of the cases. The size
# rule is right more often under every shift. Here an undecided forecast does not count as right, so
# a rule that is seldom undecided can be both right more often and wrong more often.
#
# To test such differences, we give each rule a *success rate* over all the cases. This is the share
# of its forecasts that are right, with an undecided forecast counted as half right. Cases that
# share a model are far from independent. So we take one difference in success rates for each of the
# five methods, and put Student's 95% interval on the mean of those five differences.
#
# Our criterion uses OrganAMNIST, which is the only data set with a natural shift. That data set has
# two shifts, so each rule gets two intervals. We call a rule *better* than the paper's rule if it
# meets two conditions. At least one of its intervals must lie wholly above zero, and neither
# interval may lie wholly below zero. The table gives each rule's success rate minus that of the
# paper's rule, in points.

# %% tags=["hide-input"]
by_method = shares(record, ["run", "shift", "method", "rule"])
success = (by_method["right"] + by_method["undecided"] / 2).unstack()
differences = success[["size", "hard half"]].sub(success["paper"], axis=0)
differences = differences.groupby(["run", "shift"])
advantage = differences.mean()
margin = differences.sem() * stats.t.ppf(0.975, df=4)

contest_rows = []
for shift, description in SHIFTS.items():
    row = {"Shift": description}
    for rule in advantage:
        text = f"{advantage[rule][shift]:+.2f} ± {margin[rule][shift]:.2f}"
        row[f"{RULES[rule][0]} rule"] = text
    contest_rows.append(row)
as_table(contest_rows)

# %% [markdown]
# **By this criterion the size rule is better than the paper's rule**, by about a point. Its
# interval is above zero for both OrganAMNIST shifts, and also for CIFAR-10 and the digits. Part of
# its advantage is that it is almost never undecided. On RetinaMNIST it is wrong slightly more often
# than the paper's rule (Figure A.14).
#
# **The hard-half rule is not shown to be better.** Both of its OrganAMNIST intervals include zero,
# and on RetinaMNIST it is worse than the paper's rule. It is clearly ahead only on the digits, on
# which it was chosen.
#
# So this test gives no reason to prefer the paper's rule to the size rule. The audit reports the
# paper's rule, which is the rule that this book studies, and it also reports the difference in set
# size. When the two point in opposite directions, treat the forecast as doubtful.
#
# These intervals are probably too narrow. The five methods share their images and their shifts, and
# every method is built from an SGD network. The cases also come from only a few networks and one
# natural shift. So these success rates are not the probabilities for a model of your own.
#
# ### DistGP beside the five methods
#
# The runs on digits and Fashion-MNIST train DistGP beside the five methods. "DistGP, no splices" is
# the same network trained without spliced images, so it has only the published objective. This
# table gives each model's accuracy on clean test images.

# %% tags=["hide-input"]
MODELS = {(method, "default"): method.upper() for method in METHODS}
MODELS["distgp", "default"] = "DistGP"
MODELS["distgp", "elbo-only"] = "DistGP, no splices"

test_accuracy = {}
auroc = {}
for name in "digits", "fashion":
    clean = runs[name].coverage.query("severity == 0")
    clean = clean.groupby(["method", "variant"])
    test_accuracy[name] = clean["accuracy"].first()
    outliers = pd.read_csv(runs[name].folder / "outliers.csv")
    outliers = outliers.query("dataset != 'rotation'")
    outliers = outliers.set_index(["method", "variant", "score"])
    auroc[name] = outliers["auroc"].sort_index()

accuracy_rows = []
for model, description in MODELS.items():
    row = {"Model": description}
    for name in test_accuracy:
        row[NAMES[name]] = f"{test_accuracy[name][model]:.1%}"
    accuracy_rows.append(row)
as_table(accuracy_rows)

# %% [markdown]
# On digits, DistGP is about as accurate as the ordinary networks. On Fashion-MNIST it is about
# three points less accurate than SGD.
#
# Next we show each model the data set on which it was *not* trained, and treat those images as
# outliers. The table gives the AUROC of every score that the model has. The scores are the entropy
# of the prediction, the mutual information between the label and the weights (Chapter 17), and
# DistGP's distributional variance. Each entry is a mean over the seeds. Most of the models have
# only one or two seeds, so we give no intervals.

# %% tags=["hide-input"]
SCORES = ["entropy", "mutual_information", "distributional_variance"]
auroc_rows = []
for model, description in MODELS.items():
    on_digits = auroc["digits"][model]
    on_fashion = auroc["fashion"][model]
    for score in SCORES:
        if score not in on_digits:
            continue
        auroc_rows.append(
            {
                "Model": description,
                "Score": score.replace("_", " ").capitalize(),
                "Trained on digits": f"{on_digits[score]:.3f}",
                "Trained on Fashion-MNIST": f"{on_fashion[score]:.3f}",
            }
        )
as_table(auroc_rows)

# %% [markdown]
# Trained on Fashion-MNIST, DistGP's distributional variance has an AUROC of 0.96. The ensemble's
# mutual information does about as well, although the ensemble needs five networks. Trained on
# digits, the distributional variance has a lower AUROC than the ensemble's entropy. So these runs
# do not show that DistGP is a better detector than an ensemble.
#
# Much of DistGP's result comes from the spliced images. Without them, the AUROC of its
# distributional variance on Fashion-MNIST falls to 0.84. That is below the AUROC of the mutual
# information for ENS, MFV, SGHMC and LAPLACE. We did not train those other methods with spliced
# images.
#
# The 0.84 is a mean over seeds 1 and 2. Chapter 20 trains the same network with seeds 0, 1 and 2.
# Seed 0 does better than the other two, so the chapter's mean is a little higher. That chapter also
# tests two models that need no spliced images: DistGP with a skip connection, and SNGP.
#
# When we chose the settings, spliced images *lowered* the AUROC on Fashion-MNIST. The outliers
# there were unseen classes of clothes, and here they are digits. So the benefit of spliced images
# depends on the kind of outlier.
#
# For comparison, van Amersfoort et al. (2020) report an AUROC of 0.955 for DUQ (deterministic
# uncertainty quantification), another distance-aware network, trained on Fashion-MNIST and shown
# digits. An [independent replication](https://github.com/dsgiitr/ML-Reproducibility-2020-DUQ)
# reports 0.943 for DUQ and 0.889 for an ensemble. Those networks are more accurate than our DistGP,
# and we test on only 2,000 digits. So this comparison is only a rough one.
#
# ### DistGP's sets under rotation
#
# Does a distance-aware model keep more coverage under shift? The folded table gives each model's
# coverage on images rotated by 60°, at $\alpha = 0.05$, with the mean set size in brackets. In the
# last column, an image that is flagged as an outlier gets all ten labels (Chapter 20). DistGP flags
# images by its distributional variance, and the other models flag them by their entropy. Each flag
# has a false alarm rate of 5%. Again there are too few seeds for intervals.

# %% tags=["hide-input", "hide-output"]
CELL = ["method", "variant", "set"]
rotated = {}
flagged = {}
rotation_rows = []
for name in "digits", "fashion":
    plain = runs[name].coverage.query("alpha == 0.05 and severity == 4")
    rotated[name] = plain.set_index(CELL).sort_index()
    flags = pd.read_csv(runs[name].folder / "flagged.csv")
    flags = flags.query("alpha == level == 0.05 and severity == 4")
    flagged[name] = flags.set_index([*CELL, "score"]).sort_index()
    for model, description in MODELS.items():
        entries = {}
        for kind in "cred", "thr", "aps":
            entries[kind] = rotated[name].loc[*model, kind]
        is_distgp = model[0] == "distgp"
        score = "distributional_variance" if is_distgp else "entropy"
        entries["thr, flagged"] = flagged[name].loc[*model, "thr", score]
        row = {"Data": NAMES[name], "Model": description}
        for heading, entry in entries.items():
            row[heading] = f"{entry['coverage']:.0%} ({entry['size']:.1f})"
        rotation_rows.append(row)
as_table(rotation_rows)

# %% [markdown]
# DistGP's aps sets cover over ten points more than those of any of the five methods, but they are
# also the largest aps sets. Without spliced images, that advantage is gone. At equal size, DistGP's
# credible sets gain 1 point over a temperature control on digits, and 12 points on Fashion-MNIST.
# Two seeds are too few to establish either gain.
#
# With thr, every model covers less than a third of the rotated images. Flagging usually restores
# much of the coverage, by returning every label. But even with flagging, no model's thr sets reach
# the target.
#
# ### Beside a larger study
#
# Fillioux et al. (2024) conformalised pretrained models that are much larger than the network of
# Chapter 22. We compare our results with the findings in their abstract, and not with their tables.
# They found that vision transformers suit conformal prediction best, which our one small network
# cannot test. We can test two of their other findings.
#
# First, they found that calibrating a model's probabilities enlarges its *adaptive* sets, such as
# aps and its regularised form, raps (Chapter 3). To test this, we apply temperature scaling
# (Chapter 1) to the first seed's SGD layer. One third of the clean images choose the temperature,
# by their negative log-likelihood. Another third choose the conformal threshold, at
# $\alpha = 0.05$. On the last third, we measure how temperature scaling changes the set size. The
# paired 95% interval allows only for the choice of those last images.


# %% tags=["hide-input"]
def after_scaling(run, score):
    """Return a temperature, and each set's size before and after it."""
    for saved in run.predictions("sgd"):
        if (saved.variant, saved.seed, saved.severity) == ("default", 1, 0):
            break
    labels = saved.labels
    tune, cal, test = np.array_split(np.arange(len(labels)), 3)

    def scaled(T):
        return special.softmax(np.log(saved.probs) / T, axis=1)

    def loss(T):
        return metrics.nll(scaled(T)[tune], labels[tune])

    def sizes(probs):
        fitted = conformal.calibrate(probs[cal], labels[cal], 0.05, score)
        return fitted.predict(probs[test], seed=1).sum(axis=1)

    T = optimize.minimize_scalar(loss, bounds=(0.1, 10)).x
    return T, sizes(saved.probs), sizes(scaled(T))


scaling_rows = []
for name, run in last_layers.items():
    for score in "thr", "aps", "raps":
        T, before, after = after_scaling(run, score)
        change = after - before
        error = 1.96 * stats.sem(change)
        scaling_rows.append(
            {
                "Data": name,
                "Set": score,
                "Temperature": f"{T:.2f}",
                "Mean size before": f"{before.mean():.2f}",
                "Change in size": f"{change.mean():+.3f} ± {error:.3f}",
            }
        )
as_table(scaling_rows)

# %% [markdown]
# Our result agrees with that of Fillioux et al. (2024). The fitted temperature is above 1, and it
# adds 0.1 to 0.2 labels to the aps and raps sets. It hardly changes the thr sets.
#
# Second, they report that aps kept its coverage in several difficult settings. For the last layers
# of Chapter 22 under shift, aps covers more than thr for every method, and it has larger sets. But
# on CIFAR-10 at severity 5, aps covers only 83% to 87% when the target is 95%. This need not
# contradict their study, because the models and the shifts differ. It does show that aps has no
# guarantee under shift.
#
# ## References
#
# - Scemama and Kapusta (2024). [On the out-of-distribution coverage of combining split conformal
#   prediction and Bayesian deep learning](https://arxiv.org/abs/2311.12688). *TMLR*.
# - Fillioux, Silva-Rodríguez, Ben Ayed, Cournède, Vakalopoulou, Christodoulidis and Dolz (2024).
#   [Are foundation models for computer vision good conformal
#   predictors?](https://arxiv.org/abs/2412.06082) *arXiv*.
# - Hendrycks and Dietterich (2019). [Benchmarking neural network robustness to common corruptions
#   and perturbations](https://openreview.net/forum?id=HJz6tiCqYm). *ICLR*.
# - Hoffman and Gelman (2014). [The No-U-Turn sampler: adaptively setting path lengths in
#   Hamiltonian Monte Carlo](https://arxiv.org/abs/1111.4246). *JMLR*.
# - Krizhevsky (2009). Learning multiple layers of features from tiny images. *Technical report*.
# - Larson et al. (2019). [An evaluation dataset for intent classification and out-of-scope
#   prediction](https://arxiv.org/abs/1909.02027). *EMNLP*.
# - LeCun, Bottou, Bengio and Haffner (1998). Gradient-based learning applied to document
#   recognition. *Proceedings of the IEEE*.
# - Lesjak et al. (2017). A novel public MR image dataset of multiple sclerosis patients with lesion
#   segmentations based on multi-rater consensus. *Neuroinformatics*.
# - Liu et al. (2020). [Simple and principled uncertainty estimation with deterministic deep
#   learning via distance awareness](https://arxiv.org/abs/2006.10108). *NeurIPS*.
# - Popescu, Sharp, Cole, Kamnitsas and Glocker (2022). [Distributional Gaussian processes layers
#   for out-of-distribution detection](https://arxiv.org/abs/2206.13346). *MELBA*.
# - van Amersfoort, Smith, Teh and Gal (2020). [Uncertainty estimation using a single deep
#   deterministic neural network](https://arxiv.org/abs/2003.02037). *ICML*.
# - Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021). [Rank-normalization, folding, and
#   localization: an improved R-hat for assessing convergence of
#   MCMC](https://arxiv.org/abs/1903.08008). *Bayesian Analysis*.
# - Xiao, Rasul and Vollgraf (2017). [Fashion-MNIST: a novel image dataset for benchmarking machine
#   learning algorithms](https://arxiv.org/abs/1708.07747). *arXiv*.
# - Yang, Shi, Wei, Liu, Zhao, Ke, Pfister and Ni (2023). [MedMNIST v2: a large-scale lightweight
#   benchmark for 2D and 3D biomedical image
#   classification](https://www.nature.com/articles/s41597-022-01721-8). *Scientific Data*.
