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
# # Segmenting a brain and flagging what was never seen
#
# A network that sorts each pixel of a brain scan into three healthy tissues will sort a tumour into
# them too. We could train a fourth class, but nobody can list everything that may go wrong in a
# head. **Can a network trained only on healthy tissue point to the pixels that are unlike it?**
#
# *You will be able to*
#
# - train a DistGP network to *segment* an image, giving each pixel a class, and score it by Dice;
# - set an outlier score's threshold on healthy data alone, and measure its false-positive rate;
# - follow an outlier through the layers, and find where its score drops.
#
# *You need* Chapter 19, on DistGP layers, and Chapter 2's threshold. *It runs* in a minute or so,
# with no download. It trains a small network, and loads a longer run that comes with the package.
# It uses nilearn and nibabel, which are the package's extra `mri`.
#
# Popescu et al. (2022) built DistGP-Seg for this purpose, and tested it on real tumours. We
# implement their method, but **we do not reproduce their results**. As in Chapter 19, its design
# comes from the first author's public code and diagrams. Their network works in three dimensions,
# and ours in two. The data, the lesions (patches of abnormal tissue) and the baselines are our own,
# and every lesion is synthetic. Nothing in this chapter is a medical tool.

# %% cellView="form" jupyter={"source_hidden": true} tags=["set-up", "remove-cell"]
# @title Set-up: on Colab, this installs the book's package
ADDRESS = ""  # fmt: skip
REVISION = "main"  # fmt: skip
ALSO = {"nibabel": "nibabel>=5.2", "nilearn": "nilearn>=0.11"}  # fmt: skip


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
import tempfile

import haiku as hk
import jax
import matplotlib.pyplot as plt
import nibabel
import numpy as np
import optax
import pandas as pd
from helpers import brain, gp, metrics, plots
from matplotlib.colors import ListedColormap
from numpy.lib.stride_tricks import sliding_window_view as windows
from scipy import stats
from scipy.ndimage import distance_transform_edt

pd.set_option("display.float_format", "{:.3f}".format)
plt.rcParams["figure.dpi"] = 140

# %% [markdown]
# ## One brain, split with care
#
# An MRI scan is a block of *voxels*, the pixels of three dimensions. In a *T1-weighted* scan the
# cerebrospinal fluid (CSF) is dark, grey matter is grey, and white matter is bright. Our brain is
# the MNI152 template (Fonov et al., 2009, 2011), an average of many people's scans, in voxels of 1
# mm. It comes with the probability of each tissue at each voxel, and we take the likeliest as the
# label. We cut it into *axial* slices, which are level when you stand up.
#
# With only one brain, it is easy to test on the training data by accident. Neighbouring slices are
# nearly the same picture, so slices can't be dealt out at random. Nor can we train on the left and
# test on the right, because this template is exactly its own mirror image. So we deal out whole
# *slabs* of slices, and throw away four slices between each slab and the next.
#
# An average is also far smoother than any one scan. So we add two of a scanner's faults: noise, and
# a *bias field*, a gain that drifts by up to 10% across the slice.

# %%
run = brain.load()  # the longer run
parts = "train", "validation", "calibration", "test"
train, validation, calibration, test = map(brain.simulate, parts)

# %% tags=["hide-input"] mystnb={"image": {"alt": "A noisy axial slice of a brain, its three tissue labels, the heights of the slabs in each part of the data, and the three tissues' overlapping histograms of intensity."}}
COLOURS = [plots.COLOURS[name] for name in ("mfv", "sghmc", "ens")]
AS_SCAN = {"cmap": "gray", "vmin": 0, "vmax": 1.2}
AS_TISSUES = {"cmap": ListedColormap(["k", *COLOURS]), "clim": (-1, 2)}
DATA = "MNI152 template with simulated noise; each slice is 145 mm wide"


def show(ax, image, title, style):
    """Draw a slice with the face at the top."""
    ax.set_title(title, fontsize=10)
    ax.set(xticks=[], yticks=[])
    return ax.imshow(image, origin="lower", interpolation="none", **style)


figure, axes = plt.subplots(2, 2, figsize=(7.5, 6), layout="constrained")
show(axes[0, 0], test.images[5], "A test slice", AS_SCAN)
show(axes[0, 1], test.labels[5], "Its labels", AS_TISSUES)
for part, heights in run.manifest["settings"]["slices"].items():
    axes[1, 0].bar(part, 1, bottom=heights, color="0.3")
axes[1, 0].set(xlabel="Part", ylabel="Height of the slice (mm)")
for k, colour in enumerate(COLOURS):
    style = {"color": colour, "label": brain.TISSUES[k], "lw": 1.6}
    pixels = train.images[train.labels == k]
    axes[1, 1].hist(pixels, 80, range=(0, 1.2), histtype="step", **style)
axes[1, 1].set(xlabel="Intensity", ylabel="Training pixels")
axes[1, 1].legend(frameon=False, loc="upper left", fontsize=9)
figure.suptitle(DATA, fontsize=11)
plt.show()

# %% [markdown]
# The histograms overlap, but not much. So any network has to be compared with the *intensity-only
# rule*: give each pixel the tissue that is commonest at its intensity. To do better, a network must
# use the neighbouring pixels.
#
# Errors on the CSF, which is rare, would hardly change the accuracy. The usual measure is the
# **Dice** overlap, one tissue at a time. If $A$ is the set of pixels predicted to be of that
# tissue, and $B$ the true set,
#
# $$
# \text{Dice} = \frac{2\,|A \cap B|}{|A| + |B|}.
# $$
#
# It is 1 when they agree and 0 when they don't meet. Pixels in neither set do not count.
#
# ## A segmenter in three lines
#
# A segmenter is a classifier that never flattens its image. Each layer slides over every pixel, and
# the last gives $K = 3$ Gaussian logits at each. Here is the smallest DistGP network of that kind:
# a sparse GP on patches of 3 × 3, a convolution of the Gaussians that it gives, and a GP on those.
# Nothing is padded, so each output belongs to the centre of the 5 × 5 pixels that it reads.
#
# We train it on small tiles, by Chapter 19's ELBO alone, with no splices. Every labelled pixel
# counts as an example, so $N$ is their number. Pixels outside the brain have the label −1, and are
# left out.


# %%
@hk.without_apply_rng
@hk.transform
def small(images):
    x = (images[..., None] - 0.7) / 0.25  # of order 1, in one channel
    x = gp.ConvGP(2, 3, inducing=16, diagonal=True)(x)
    x = gp.GaussianConv(4, 3)(x)
    last = gp.DistGPActivation(3, inducing=16, diagonal=True, hidden=False)
    return last(x)


rng = np.random.default_rng(0)
tiles = windows(train.images, (12, 12), axis=(1, 2))
middles = windows(train.labels[:, 2:-2, 2:-2], (8, 8), axis=(1, 2))
in_brain = np.argwhere(middles[..., 4, 4] >= 0)
N, STEPS = int((train.labels >= 0).sum()), 300
adam = optax.flatten(optax.adam(optax.cosine_decay_schedule(0.03, STEPS)))


def batch(size):
    at = tuple(rng.choice(in_brain, size).T)
    return tiles[at], middles[at]


def step(params, state, t, x, y):
    def loss(params):
        f = small.apply(params, x)
        return -gp.elbo(jax.random.key(t), params, f, y, N) / N

    updates, state = adam.update(jax.grad(loss)(params), state)
    return optax.apply_updates(params, updates), state


init, step, apply = (  # for so little work, plain compiling is quicker
    jax.jit(f, compiler_options={"xla_backend_optimization_level": 0})
    for f in (small.init, step, small.apply)
)
params = init(jax.random.key(0), batch(64)[0])
state = adam.init(params)
for t in range(STEPS):
    params, state = step(params, state, t, *batch(16))

# %% [markdown]
# It was trained on tiles, but it can take a whole slice. We give it a validation slice, into which
# we have painted a bright lesion, and compute two kinds of score. The prediction's *entropy* is
# high where no one tissue has most of the probability. A layer's *distributional variance*
# $v_\text{dist}$, as a share of its prior variance, is 0 at an inducing point and 1 far from them
# all (Chapter 17). The inducing points start on healthy tissue, and training uses no other, so we
# hope that it is high on lesions.

# %%
painted = brain.simulate("validation", lesion="bright")
image, labels, lesion = (array[7] for array in painted)
f = apply(params, np.pad(image, 2)[None])
probs = gp.softmax_samples(f.mean[0], f.variance[0]).mean(axis=0)
tissues = np.where(image > 0, probs.argmax(axis=-1), -1)

first, last = (np.asarray(share[0]) for share in f.distributional)
entropy = metrics.entropy(probs.reshape(-1, 3)).reshape(image.shape)
scores = {"Entropy": entropy, "Layer 1": first[1:-1, 1:-1], "Layer 2": last}

ours, true = tissues[labels >= 0] == 1, labels[labels >= 0] == 1
dice = 2 * (ours & true).sum() / (ours.sum() + true.sum())
print(f"Dice for grey matter, outside the lesion: {dice:.2f}")

# %% tags=["hide-input"] mystnb={"image": {"alt": "A slice with a bright synthetic lesion, and the small network's tissues, entropy and two layers' distributional variance. The lesion is labelled as white matter. Entropy traces the borders between tissues, and the distributional variance is high in the lesion."}}
cividis = plt.get_cmap("cividis").with_extremes(bad="black")
figure, axes = plt.subplots(1, 5, figsize=(8, 2.7), layout="constrained")
show(axes[0], image, "Synthetic lesion", AS_SCAN)
show(axes[1], tissues, "Predicted tissues", AS_TISSUES)
for ax, (name, score) in zip(axes[2:], scores.items(), strict=True):
    masked = np.where(image > 0, score, np.nan)
    title = name.replace("Layer", r"$v_\mathrm{dist}$, layer")
    drawn = show(ax, masked, title, {"cmap": cividis, "clim": (0, 1.1)})
    auroc = metrics.auroc(score[labels >= 0], score[lesion])
    ax.set_xlabel(f"AUROC {auroc:.2f}")
figure.colorbar(drawn, ax=axes, shrink=0.6, label="Nats, or share")
figure.suptitle(f"The small network. {DATA}", fontsize=11)
plt.show()

# %% [markdown]
# A few seconds of training give a fair segmentation, in which the lesion is called white matter.
# Entropy is high on the borders between tissues, where nothing is wrong. Distributional variance is
# high in the lesion. The AUROC under each map is the chance that a pixel of the lesion scores
# higher than a healthy one. But this is one seed, one slice, and the easiest lesion imaginable.
#
# ## DistGP-Seg against a U-Net
#
# `gp.segmenter` has three GP layers. Each reads a window of 5 × 5, and the second spreads its
# window over 9 × 9 by skipping every other pixel. So an output depends on a square that is
# $1 + 4 + 8 + 4 = 17$ pixels wide. That is the authors' design; but where they have 250 inducing
# points in a layer, we have 32.
#
# Its rival is a small **U-Net** (Ronneberger et al., 2015), the usual network for this work. A
# U-Net shrinks the image to gather context, enlarges it again, and copies the fine detail across.
# We trained both on the same tiles, by `bayes-conformal brain` with `--seeds 3 --out DIR`. Each
# *seed* sets the starting weights, the noise in the training scans, and the tiles drawn from them.
# Tables give the mean over the three seeds ± their standard deviation (sd). The run keeps only the
# first seed's weights, so every picture of a slice from here on uses those.


# %% tags=["hide-input"]
def with_spread(rows, value, index, columns, digits=3):
    """Tabulate the mean and sd over seeds, of each seed's own average."""
    each = rows.groupby([*index, columns, "seed"])[value].mean().unstack()
    text = f"{{:.{digits}f}}".format
    mean, sd = each.mean(axis=1).map(text), each.std(axis=1).map(text)
    return (mean + " ± " + sd).unstack()


settings = run.manifest["settings"]
SCALE = f"{settings['steps']} steps, mean ± sd of {settings['seeds']} seeds"
on_test = run.tissue.query("part == 'test'")
tissue = with_spread(on_test, "dice", ["method"], "tissue")
print(f"Dice on the MNI152 test slabs ({SCALE})")
tissue.loc[["intensity", "distgp", "unet"]]

# %% [markdown]
# Could other seeds reverse that order? To compare two methods, we subtract their Dice seed by seed,
# and put a 95% *paired interval* round the mean difference. Three values give a poor estimate of
# the spread. *Student's $t$* allows for that, by reaching 4.3 standard errors each way, not 1.96.


# %%
def paired(a, b):
    """Return the mean of a - b over the seeds, and its 95% interval."""
    d = a - b
    reach = stats.t.ppf(0.975, len(d) - 1) * stats.sem(d)
    mean = d.mean()
    return {"difference": mean, "low": mean - reach, "high": mean + reach}


rows = run.tissue.query("part == 'test'")
by_seed = rows.pivot_table("dice", "seed", ["method", "tissue"])
tissue_gaps = {
    (f"{a} − {b}", t): paired(by_seed[a, t], by_seed[b, t])
    for a, b in [("unet", "distgp"), ("distgp", "intensity")]
    for t in brain.TISSUES
}
pd.DataFrame(tissue_gaps).T

# %% [markdown]
# Every interval is above zero. The U-Net is ahead of DistGP-Seg by 0.01 to 0.02, and DistGP-Seg is
# ahead of the intensity-only rule by 0.05 to 0.10. So a stack of GPs can segment.
#
# **These intervals cover only the randomness of training.** Every seed is tested on the same 12
# slices of one template, with the same noise and, below, the same lesions. Another head or scanner
# could change the results by far more, and no number of seeds would show it.
#
# ## Four synthetic lesions, and seven scores
#
# A bright patch proves little, since a threshold on intensity would find it. So we paint four kinds
# of ellipse, 20 to 36 mm across, before adding the noise. None imitates a real disease.
#
# | Lesion | Filled with | What is odd about it |
# |---|---|---|
# | bright | One value, above any tissue's | Its intensity |
# | dark | One value, between CSF and grey matter | It is too large and too flat |
# | striped | Waves between grey and white matter | Its texture |
# | speckled | Pixels drawn at random from the same slice | Its texture, and nothing else |
#
# Each of DistGP-Seg's three layers has a distributional variance, and **the paper's score is the
# last layer's**. Against these we set each network's entropy; the rarity of a pixel's intensity,
# $-\log p(\text{intensity})$; and the error of an **autoencoder**. That is a network which squeezes
# the image through a narrow code, here one number for every 16 pixels, and redraws it. Trained on
# healthy slices, it should redraw only healthy tissue well (Baur et al., 2021). Single pixels are
# noisy, so we average every score over a window of 5 × 5.
#
# A pixel is flagged when its score passes a threshold, which we must choose without seeing a
# lesion. So we fix a *false-positive rate* $\alpha$, the share of healthy pixels that may be
# flagged. Then we take Chapter 2's threshold $\tau$: the $\lceil (n+1)(1-\alpha) \rceil$-th
# smallest score among the $n$ pixels of the healthy calibration slices. The run has saved it for
# each score and seed.

# %%
KINDS = ["bright", "dark", "striped", "speckled"]
examples = [brain.simulate("validation", lesion=k).images[7] for k in KINDS]
maps = run.predict(np.stack(examples)).smoothed(5).scores
tau = {name: run.threshold(name, 0.01, window=5) for name in maps}
flagged = {name: maps[name] > tau[name] for name in maps}


# %% tags=["hide-input"] mystnb={"image": {"alt": "Four kinds of synthetic lesion, one in each row, with the pixels that five scores flag. Layers 1 and 2 flag the bright lesion and the rim of the brain. Layer 3 flags no lesion. The autoencoder flags the speckled one."}}
def flag(ax, image, is_flagged, name):
    show(ax, image, name, AS_SCAN)
    red = {"cmap": ListedColormap([plots.COLOURS["sgd"]])}
    show(ax, np.where(is_flagged, 1, np.nan), name, red)


shown = ["layer 1", "layer 2", "layer 3", "distgp entropy", "autoencoder"]
figure, axes = plt.subplots(4, 6, figsize=(8, 7.6), layout="constrained")
for i, (kind, row) in enumerate(zip(KINDS, axes, strict=True)):
    show(row[0], examples[i], kind, AS_SCAN)
    for ax, name in zip(row[1:], shown, strict=True):
        flag(ax, examples[i], flagged[name][i], name)
title = "Synthetic lesions, first seed. In colour: flagged at α = 1%."
figure.suptitle(f"{title}\n{DATA}")
plt.show()

# %% [markdown]
# On this validation slice, layer 2 flags the bright lesion, layer 1 part of it, and layer 3 none.
# Entropy flags part of the bright and dark ones, and the autoencoder much of the speckled one. No
# score here finds the striped one. The first two layers also flag the healthy rim of the brain.
#
# ## Is the false-positive rate kept?
#
# Chapter 2's guarantee needs the calibration and test scores to be exchangeable, and these are not.
# The test slabs hold other anatomy, and a pixel is more like its neighbours than like those of
# another slab. So the rate is only a target, and we have to measure what we really got.

# %% tags=["hide-input"]
found = run.detection.query("window == 5")
ORDER = [*shown[:4], "unet entropy", "autoencoder", "intensity"]
in_percent = found.assign(rate=100 * found["false_positive_rate"])
rates = with_spread(in_percent, "rate", ["score"], "target_rate", 2)
print(f"Healthy test pixels flagged (%), by target ({SCALE})")
rates.loc[ORDER].rename(columns="{:.1%}".format)

# %% [markdown]
# The mean rates run from about half their target to over twice it. Both entropies exceed every
# target with every seed. Keep that in mind when two scores come out close.
#
# ## Which score finds the lesions?
#
# Now the Dice overlap between the flagged pixels and the lesions, on the test slabs. No setting of
# any model was chosen by looking at lesions.

# %% tags=["hide-input"] mystnb={"image": {"alt": "A grid of detection Dice, as mean and standard deviation over three seeds, for seven scores and four kinds of synthetic lesion. Intensity and layers 1 and 2 lead on bright lesions, the entropies on striped ones, and the autoencoder on speckled ones. No score does well on dark ones, and layer 3 is near zero on all."}}
at_one = found.query("target_rate == 0.01")
texts = with_spread(at_one, "dice", ["score"], "synthetic_lesion", 2)
at_one = at_one.pivot_table("dice", "score", "synthetic_lesion")
at_one, texts = at_one.loc[ORDER, KINDS], texts.loc[ORDER, KINDS]
figure, ax = plt.subplots(figsize=(7, 3.6), layout="constrained")
ax.imshow(at_one, cmap="Blues", clim=(0, 1), aspect="auto")
for (i, j), value in np.ndenumerate(at_one):
    colour = "white" if value > 0.6 else "black"
    ax.text(j, i, texts.iloc[i, j], ha="center", va="center", color=colour)
ax.set_xticks(range(4), KINDS)
ax.set_yticks(range(7), ORDER)
ax.set(xlabel="Synthetic lesion", ylabel="Score")
ax.set_title(f"Dice at α = 1%, MNI152 test slabs\n({SCALE})", fontsize=11)
plt.show()

# %% [markdown]
# Here are paired intervals between the leading scores and their rivals, on the three kinds that
# some score finds. Nothing does well on the dark lesions.

# %% tags=["hide-input"]
by_kind = found.query("target_rate == 0.01").pivot_table(
    "dice", "seed", ["synthetic_lesion", "score"]
)
kind_gaps = {
    (kind, f"{a} − {b}"): paired(by_kind[kind, a], by_kind[kind, b])
    for kind, a, b in [
        ("bright", "intensity", "layer 2"),
        ("bright", "intensity", "autoencoder"),
        ("striped", "distgp entropy", "autoencoder"),
        ("striped", "unet entropy", "autoencoder"),
        ("speckled", "autoencoder", "layer 1"),
    ]
}
pd.DataFrame(kind_gaps).T

# %% [markdown]
# No score wins on every kind. The autoencoder is best on the speckled lesions, but both entropies
# beat it on the striped ones, and intensity beats it on the bright ones. There, intensity's lead
# over layer 2 is *undecided*: the interval includes zero.
#
# Next are the averages over the four kinds at each $\alpha$, without the window (1) and with it
# (5), and then the intervals in three of those settings. Dice can fall as $\alpha$ rises, because
# it also counts the false positives.

# %% tags=["hide-input"]
by = ["window", "score"]
overall = with_spread(run.detection, "dice", by, "target_rate")
print(f"Dice, averaged over the four kinds ({SCALE})")
overall.reindex(ORDER, level="score").rename(columns="{:.1%}".format)

# %% tags=["hide-input"] mystnb={"image": {"alt": "Paired intervals over three seeds for ten differences in Dice, in three settings. At 1%, nearly every score is clearly ahead of layer 3, and at 5% only the autoencoder is. With the window, the autoencoder is clearly ahead of layer 2 and of intensity. The intervals that involve layer 1 are wide."}}
PAIRS = [(name, "layer 3") for name in ORDER if name != "layer 3"]
PAIRS += [("layer 1", "distgp entropy")]
PAIRS += [("autoencoder", b) for b in ("layer 1", "layer 2", "intensity")]
by = ["window", "target_rate", "seed"]
averages = run.detection.pivot_table("dice", by, "score")
figure, axes = plt.subplots(
    1, 3, figsize=(8, 4.2), sharex=True, sharey=True, layout="constrained"
)
panels = (1, 0.01), (5, 0.01), (5, 0.05)
for ax, (window, alpha) in zip(axes, panels, strict=True):
    its = averages.loc[window, alpha]
    for i, (a, b) in enumerate(PAIRS):
        mean, low, high = paired(its[a], its[b]).values()
        ax.hlines(i, low, high, color="0.2")
        fill = "white" if low <= 0 <= high else "0.2"
        ax.plot(mean, i, "o", color="0.2", markerfacecolor=fill)
    ax.axvline(0, color="0.6", lw=1, zorder=0)
    ax.set_title(f"Window {window}, α = {alpha:.0%}", fontsize=11)
axes[0].set_yticks(range(len(PAIRS)), [f"{a} − {b}" for a, b in PAIRS])
axes[0].invert_yaxis()
axes[1].set_xlabel("Difference in Dice, averaged over the four kinds")
figure.suptitle(
    f"95% paired intervals over {settings['seeds']} seeds. Hollow: includes "
    f"zero.\nMNI152 test slabs, {settings['steps']} steps",
    fontsize=11,
)
plt.show()

# %% [markdown]
# **In our run the paper's score, layer 3, has the lowest mean in every setting.** Up to
# $\alpha = 1\%$ it finds almost nothing, with any seed. At 1%, layers 1 and 2 are ahead of it by
# about 0.2, though mostly on the easy, bright lesions. At 5% it varies so much between seeds that
# their lead is undecided.
#
# The order of the others is less clear, and depends on the window. At 1%, layer 1 beats the same
# network's entropy without the window, and is undecided with it. The autoencoder beats layer 2 and
# intensity with the window, and loses to both without it. Against layer 1 it is undecided at 1%.
# Layer 1 varies much between seeds, and it does best with the first, which our pictures show.
#
# We chose these comparisons after seeing the means, and each interval is 95% by itself, not all of
# them together. So one that barely clears zero is weak evidence.
#
# None of this refutes the paper. We have an eighth of its inducing points, a very short training,
# and lesions that we made up. But we can ask what went wrong here.
#
# ## Why the last layer misses
#
# Let us follow the bright lesion through the first seed's layers, and see where each layer's false
# positives fall on healthy validation slices. The *rim* is the brain's outer 4 mm.


# %%
def is_rim(slices):
    depth = [distance_transform_edt(np.pad(s > 0, 1)) for s in slices]
    return np.stack(depth)[:, 1:-1, 1:-1] <= 4


healthy, truth = validation.images[1::3], validation.labels[1::3]
on_healthy = run.predict(healthy).smoothed(5).scores

why = {}
for name in "layer 1", "layer 2", "layer 3":
    is_false = on_healthy[name] > tau[name]
    why[name] = {
        "median score, healthy": np.nanmedian(on_healthy[name]),
        "median score, bright lesion": np.median(maps[name][0][lesion]),
        "threshold": tau[name],
        "false positives at the rim": is_rim(healthy)[is_false].mean(),
        "false positives in CSF": (truth[is_false] == 0).mean(),
    }
pd.DataFrame(why)

# %% [markdown]
# **A high variance need not reach the next layer.** In the lesion, the distributional variance of
# layers 1 and 2 is over five times its healthy median. That of layer 3 is not even doubled. Here is
# the likely reason. Given an input far from its inducing points, a layer returns nothing extreme.
# It falls back towards its prior: the prior mean, and a variance near $\sigma^2$. The next
# convolution mixes those Gaussians, and can shrink distances, since Chapter 19's bound limits only
# stretching. What reaches layer 3 is close to its inducing points, and no term in the ELBO prevents
# that. This is Chapter 17's feature collapse. The small network had one layer fewer in which it
# could happen. We have looked inside only one of the three networks.
#
# Chapter 19 eased the same collapse by training the last layer to give a high variance to spliced
# images. **We did not try that remedy here**, so we don't know whether it would rescue layer 3.
#
# **Far from the inducing points is not the same as far from the data.** With 32 points, a layer
# covers what is common, and leaves out what is healthy but rare. For layers 1 and 2 that is the
# rim, where the image drops to black. For layer 3 it is CSF. These pixels make up over 80% of the
# false positives, and push the threshold above the subtler lesions.
#
# ## A scan of your own
#
# Set `SCAN` to a T1-weighted scan in the NIfTI format (`.nii` or `.nii.gz`). It must be
# *skull-stripped*, with all but the brain blanked out, or else come with a `MASK` of the brain.
# `read_scan` turns it upright, resamples it to 1 mm, and matches its intensities to the template's.
# With no file, we make one from a simulated scan, stored back to front and on another scale.
#
# **This is no medical tool.** The models were trained on one smooth brain. They will flag healthy
# tissue in yours, and you have just seen them miss lesions three centimetres wide. On Colab,
# remember that uploading a scan hands it to someone else's computer.

# %%
SCAN, MASK = None, None

if SCAN:
    scan = brain.read_scan(SCAN, mask=MASK)
else:
    voxels = 900 * painted.images[3:6, ::-1].T
    stored = nibabel.Nifti1Image(voxels, np.diag([1, -1, 1, 1]))
    with tempfile.TemporaryDirectory() as folder:
        nibabel.save(stored, f"{folder}/scan.nii.gz")
        scan = brain.read_scan(f"{folder}/scan.nii.gz")

middle = scan.images[len(scan.images) // 2]
yours = run.predict(middle[None]).smoothed(5)
predicted = np.where(middle > 0, yours.probs["distgp"][0].argmax(-1), -1)

# %% tags=["hide-input"] mystnb={"image": {"alt": "The middle slice of a scan read from a NIfTI file, its predicted tissues, and the pixels flagged by the first layer and by the autoencoder."}}
figure, axes = plt.subplots(1, 4, figsize=(8, 3), layout="constrained")
show(axes[0], middle, "The middle slice", AS_SCAN)
show(axes[1], predicted, "DistGP-Seg's tissues", AS_TISSUES)
for ax, name in zip(axes[2:], ["layer 1", "autoencoder"], strict=True):
    flag(ax, middle, yours.scores[name][0] > tau[name], name)
source = SCAN or "MNI152 template with a synthetic lesion"
figure.suptitle(f"{source}\nFirst seed, 1 mm pixels. Not for diagnosis.")
plt.show()

# %% [markdown]
# The face is at the top again, and the right of the brain is on the right. The flags use the
# template's thresholds for 1%. On a scan from any other source that rate does not hold (Exercise
# 1).
#
# ## What to remember
#
# - A stack of GP layers can segment nearly as well as a U-Net. Always show the intensity-only rule
#   beside both, and split the data so that no near copy of a test image is trained on.
# - Entropy is high between known classes. It can be low on something unlike any of them.
# - Distributional variance measures distance from one layer's inducing points, in that layer's
#   input. It can be high in one layer and low in the next, so look at every layer.
# - Thresholds need only healthy data. Pixels are not exchangeable, so measure the rate that you
#   get.
# - The best score depends on the anomaly, and a ranking can change with the seed. Test on several
#   kinds, with several seeds.
#
# ## Check yourself
#
# **Q1.** A lesion has 100 pixels. A score flags 80 of them, and 220 healthy pixels. What is its
# Dice?
#
# <details><summary>A. 0.80</summary>
#
# **No.** That is the share of the lesion found. Dice also counts the false positives.
#
# </details>
# <details><summary>B. 0.25</summary>
#
# **No.** That divides the overlap by the union, which is another measure.
#
# </details>
# <details><summary>C. 0.40</summary>
#
# **Right.** It is $2 \times 80 / (300 + 100)$.
#
# </details>
#
# **Q2.** You calibrate on a million pixels of one healthy scan, at $\alpha = 1\%$. Is a new healthy
# scan's rate close to 1%?
#
# <details><summary>A. Not necessarily, as the new pixels are not exchangeable with them</summary>
#
# **Right.** One scan's pixels share its anatomy and its scanner, so measure the rate on other
# scans.
#
# </details>
# <details><summary>B. Yes, as a million scores fix the threshold very precisely</summary>
#
# **No.** They fix that one scan's quantile. The new scan's may differ.
#
# </details>
# <details><summary>C. Yes, as long as the network segments the new scan accurately</summary>
#
# **No.** The guarantee does not depend on accuracy, and accuracy cannot replace exchangeability.
#
# </details>
#
# **Q3.** In a lesion, layer 1's distributional variance is high and layer 3's is ordinary. What
# does that show?
#
# <details><summary>A. The lesion's patches resemble healthy patches</summary>
#
# **No.** Then layer 1's variance would be low too.
#
# </details>
# <details><summary>B. The lesion's features end near layer 3's inducing points</summary>
#
# **Right.** Each layer measures distance in its own input, and the layers between have shrunk it.
#
# </details>
# <details><summary>C. Layer 3's threshold was set too high</summary>
#
# **No.** The scores are alike, so a lower one would flag healthy pixels as readily as the lesion.
#
# </details>
#
# ## Exercises
#
# **1.** A healthy person is scanned with twice the noise. What happens to the false-positive rates?
#
# <details><summary>Hint</summary>
#
# `brain.simulate` takes `noise`, which was 0.05. Keep the old thresholds.
#
# </details>
# <details><summary>Solution</summary>
#
# ```python
# noisy = brain.simulate("validation", noise=0.1).images[1::3]
# on_noisy = run.predict(noisy).smoothed(5).scores
# pd.Series({n: (on_noisy[n][noisy > 0] > tau[n]).mean() for n in tau})
# ```
#
# The autoencoder now flags over 10% of a healthy brain, and layer 1 over 3%. The scores that
# respond to texture respond to noise too, so every scanner needs its own calibration.
#
# </details>
#
# **2.** Most of layer 1's false positives are at the rim. Leave the rim out, calibrate again, and
# see how much more of the speckled lesion is flagged.
#
# <details><summary>Hint</summary>
#
# Pass `conformal.threshold` the scores of the healthy calibration pixels that are not at the rim.
#
# </details>
# <details><summary>Solution</summary>
#
# ```python
# from helpers import conformal
#
# slices = calibration.images[1::3]
# score = run.predict(slices).smoothed(5).scores["layer 1"]
# new = conformal.threshold(score[~is_rim(slices)], 0.01)
# speckled = maps["layer 1"][3][lesion]
# before, after = (speckled > tau["layer 1"]).mean(), (speckled > new).mean()
# print(f"Share of the lesion flagged: {before:.2f}, then {after:.2f}")
# ```
#
# Much more is flagged, but the rim is no longer examined. We thought of this after seeing the
# results, and tried it on one seed, so it is only a lead: a fair test would need new data, and the
# same change for every score.
#
# </details>
#
# **3.** Lesions fill a share $r$ of the brain. What is the best Dice that any score can reach at a
# false-positive rate $\alpha$?
#
# <details><summary>Hint</summary>
#
# At best, every pixel of the lesions is flagged. How many others are?
#
# </details>
# <details><summary>Solution</summary>
#
# The flagged share is then $r + \alpha(1 - r)$, and the overlap is $r$. So Dice is at most
# $2r / (2r + \alpha(1 - r))$. With $r = 0.04$ and $\alpha = 0.05$ that is 0.625, even for a perfect
# score. Detection Dice depends on the lesions' size, so it can't be compared between data sets.
#
# </details>
#
# ## References
#
# The template is copyright (C) 1993–2004 Louis Collins, McConnell Brain Imaging Centre, Montreal
# Neurological Institute, McGill University. It may be used, copied, modified and distributed for
# any purpose, provided that this notice appears in all copies. It comes with no warranty.
#
# - Baur, Denner, Wiestler, Navab and Albarqouni (2021). Autoencoders for unsupervised anomaly
#   segmentation in brain MR images: a comparative study. *Medical Image Analysis*.
# - Fonov, Evans, McKinstry, Almli and Collins (2009). Unbiased nonlinear average age-appropriate
#   brain templates from birth to adulthood. *NeuroImage*.
# - Fonov, Evans, Botteron, Almli, McKinstry and Collins (2011). [Unbiased average age-appropriate
#   atlases for pediatric studies](https://doi.org/10.1016/j.neuroimage.2010.07.033). *NeuroImage*.
# - Popescu, Sharp, Cole, Kamnitsas and Glocker (2022). [Distributional Gaussian processes layers
#   for out-of-distribution detection](https://arxiv.org/abs/2206.13346). *MELBA*.
# - Ronneberger, Fischer and Brox (2015). [U-Net: convolutional networks for biomedical image
#   segmentation](https://arxiv.org/abs/1505.04597). *arXiv*.
