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
# # Distributional GP layers
#
# In Chapter 17 a deep GP's first layer gave an outlier a wide Gaussian. Then we drew one number
# from that Gaussian, and its variance was lost. Popescu et al. (2022) propose to draw nothing, and
# to pass the whole Gaussian on. **Does that keep a deep network distance-aware, and does it then
# lose less coverage under shift?**
#
# *You will be able to*
#
# - compute the Wasserstein-2 distance between Gaussians, and convolve and pool them;
# - stack Distributional GP (DistGP) layers into a classifier, and read each layer's outlier score;
# - flag outliers at a known rate of false alarms, and work out how much coverage that restores.
#
# *You need* Chapter 17, and conformal p-values from Chapter 15. *It runs* in about a minute on two
# CPU cores, with no download: we train a small network, and our longer runs come with the package.
#
# We implement the method, and do not reproduce the paper's results. We had only its opening
# sections, so our layers and objective follow the maths of the first author's public code and
# diagrams. The bound, the classifier, its training on spliced images and the experiments are our
# own, and so is the link to conformal sets, which is in neither of this book's two papers.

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
import haiku as hk
import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from helpers import conformal, data, gp, metrics, plots, posteriors, results
from scipy.spatial.distance import cdist

pd.set_option("display.float_format", "{:.3f}".format)
plt.rcParams["figure.dpi"] = 140

# %% [markdown]
# ## A distance between Gaussians
#
# A GP needs only a kernel, and the RBF kernel is a function of distance. So to build a GP whose
# inputs are distributions, we look for a distance between distributions.
#
# Think of $P$ and $Q$ as two heaps of sand, and move one into the shape of the other. The
# **Wasserstein-2 distance** $W_2(P, Q)$ is the root mean square distance that the grains travel,
# under the best plan. On a line, the best plan keeps the grains in order. For Gaussians with means
# $m, m'$ and standard deviations $s, s'$, the grain at $m + s \xi$ goes to $m' + s' \xi$, where
# $\xi$ is standard normal. So
#
# $$
# \begin{aligned}
# W_2^2 &= \mathbb E \big[\big((m - m') + (s - s')\, \xi\big)^2\big] \\
# &= (m - m')^2 + (s - s')^2 .
# \end{aligned}
# $$
#
# For *diagonal* Gaussians, whose dimensions are independent, the squares add. This is just the
# Euclidean distance between the points $(m, s)$ and $(m', s')$. **A diagonal Gaussian is a point
# with twice as many coordinates.** The kernel
#
# $$
# k(P, Q) = \sigma^2 \exp\left(-\frac{W_2(P, Q)^2}{2 \ell^2}\right)
# $$
#
# is therefore the RBF kernel on those points, and Chapter 17's sparse GP works unchanged. Its
# inducing points are now Gaussians too. Here is its distributional variance,
# $v_\text{dist} = \sigma^2 - k_u^\top K_{uu}^{-1} k_u$, for five narrow inducing Gaussians.


# %%
def kernel(a, b):  # each row is a Gaussian, (m, s)
    return np.exp(-cdist(a, b, "sqeuclidean") / 2)


z = np.array([[m, 0.2] for m in np.linspace(-2, 2, 5)])
m, s = np.meshgrid(np.linspace(-5, 5, 101), np.linspace(0, 3, 31))
inputs = np.column_stack([m.ravel(), s.ravel()])
k_u = kernel(z, inputs)
v_dist = 1 - (k_u * np.linalg.solve(kernel(z, z), k_u)).sum(axis=0)

# %% tags=["hide-input"] mystnb={"image": {"alt": "A map of distributional variance over the mean and standard deviation of an input Gaussian. It is near zero around five inducing Gaussians along the bottom, and rises to one both sideways and upwards. An arrow goes straight up from a familiar input to one with the same mean and a large standard deviation."}}
figure, ax = plt.subplots(figsize=(7.5, 2.9), layout="constrained")
shown = ax.pcolormesh(m, s, v_dist.reshape(m.shape), cmap="cividis")
ax.scatter(*z.T, color="white", label="inducing Gaussians")
ax.annotate("", (0.5, 2.2), (0.5, 0.2), arrowprops={"color": "#D55E00"})
ax.set(xlabel="Input's mean, $m$", ylabel="Its standard\ndeviation, $s$")
ax.set_title("One DistGP layer, set by hand", fontsize=11)
ax.legend(loc="upper left", facecolor="0.7")
figure.colorbar(shown, label=r"$v_\mathrm{dist} / \sigma^2$")
plt.show()

# %% [markdown]
# Follow the arrow. The input keeps an ordinary mean, and only grows wider, as a hidden Gaussian
# does when the layer before reads an outlier. That alone carries it away from the inducing points.
# A single draw from the wide Gaussian would usually have landed back among them.
#
# This GP is the **DistGP activation**. It takes the place of a ReLU: at each pixel it reads the
# channels as one diagonal Gaussian, and returns a mean and a variance for each output channel. Its
# prior mean is the average of the input's means in a hidden layer, and zero in the last.
#
# ## Convolving and pooling Gaussians
#
# Between the activations we need linear maps. If the inputs are independent Gaussians with means
# $m_i$ and variances $v_i$, then output $j$ of the matrix $B$ is Gaussian, with
#
# $$
# m'_j = \sum_i B_{ji}\, m_i, \qquad v'_j = \sum_i B_{ji}^2\, v_i .
# $$
#
# So we convolve the means with the weights, and the variances with their squares. The outputs are
# correlated, but we drop that, to stay with diagonal Gaussians.
#
# Large weights could stretch a small change in the input to many lengthscales, so that familiar
# inputs looked like outliers to the next layer. The paper bounds the stretch. We did not have its
# rule, so this one is *our derivation*. Write $\lVert B \rVert_2$ for the matrix's largest singular
# value, and $P', Q'$ for what the map makes of $P, Q$. Then
#
# $$
# W_2(P', Q') \le \lVert B \rVert_2 \; W_2(P, Q).
# $$
#
# <details><summary>Derivation: the bound on stretching</summary>
#
# Write $\Delta$ for a difference between the two Gaussians. For the means,
# $\lVert \Delta m' \rVert \le \lVert B \rVert_2 \lVert \Delta m \rVert$, by the definition of that
# norm. Next, $s'_j$ is the length of the vector with entries $B_{ji} s_i$. Two lengths differ by no
# more than the length of the difference, so $(\Delta s'_j)^2 \le \sum_i B_{ji}^2 (\Delta s_i)^2$.
# Sum over $j$, and note that no column of $B$ is longer than $\lVert B \rVert_2$. That gives
# $\lVert \Delta s' \rVert \le \lVert B \rVert_2 \lVert \Delta s \rVert$. Square the two bounds, and
# add.
#
# </details>
#
# The package divides $B$ by $\max(1, \lVert B \rVert_2)$, so no distance between patches grows.
# That does not stop a map from *shrinking* a distance to nothing, which is feature collapse.
#
# To pool, we replace a block of Gaussians by their **barycentre**, the one whose squared $W_2$
# distances to them have the least sum. For points that is the average, so we average the means and
# the standard deviations (and not the variances).
#
# ## A network
#
# Only the first layer reads plain pixels: `ConvGP` is a sparse GP on image patches. From there on
# every layer takes `Gaussians` and returns `Gaussians`, so they stack like any Haiku layers. The
# last gives Gaussian logits $f$, and we maximise
#
# $$
# \sum_{i=1}^N \mathbb E_{f_i} \log \operatorname{softmax}(f_i)_{y_i} -
# \sum_\text{layers} \mathrm{KL}.
# $$
#
# We call this the ELBO, though it bounds the evidence of this model on Gaussians, and not that of
# Chapter 17's deep GP. The only sampling is in its expectation.
#
# No term in it involves an outlier, so nothing keeps one away from the last layer's inducing
# points. An unfamiliar digit is made of familiar strokes, and a linear map can then put it among
# the classes.
#
# So we add a remedy of our own. At each step we **splice** a few training images, joining half of
# one to half of another. Write $v$ for the last layer's $v_\text{dist} / \sigma^2$. The extra loss
# $-\log(1 - v(x)) - \log v(x')$, weighted by `contrast`, lowers $v$ on real images $x$ and raises
# it on splices $x'$. It needs only the training set. But, as in Chapter 16, the network may learn
# to detect the outliers that it was trained on and no others, so we must test it on other kinds.
#
# We train on MNIST's digits (LeCun et al., 1998) from 0 to 6, and keep 7, 8 and 9 back as outliers.


# %%
def forward(images):
    layers = [
        gp.ConvGP(8, side=5, stride=2, diagonal=True),  # a diagonal R
        gp.barycentre_pool,
        gp.GaussianLinear(32),
        gp.DistGPActivation(7, inducing=64, diagonal=True, hidden=False),
    ]
    return hk.Sequential(layers)(images)


SEED = 0
network = hk.without_apply_rng(hk.transform(forward))
digits = data.load_digits()
train = digits.train.take(digits.train.labels < 7)
images, labels = digits.test.take(digits.test.labels < 7)

settings = posteriors.DistGP(epochs=10, contrast=0.5)
fitted = posteriors.fit(settings, network, train, seed=SEED, progress=False)
probs = fitted.predict(images)
accuracy = metrics.accuracy(probs, labels)
print(f"Accuracy on {len(labels):,} test digits, 0 to 6: {accuracy:.1%}")

# %% [markdown]
# Each GP layer records its share $v_\text{dist} / \sigma^2$. For the first that is a map, with a
# value for each patch. For the last it is one number, the network's outlier score. We set both
# against the prediction's entropy, on three kinds of outlier, by Chapter 16's AUROC.

# %%
rng = np.random.default_rng(SEED)
kinds = {
    "Digits 0 to 6": images[:500],
    "Digits 7 to 9": digits.test.images[digits.test.labels >= 7][:500],
    "Rotated by 60°": data.rotate(images[:500], 60),
    "Noise": rng.integers(256, size=(500, 28, 28, 1), dtype=np.uint8),
}
once = {"xla_backend_optimization_level": 0}  # quicker, for code run once
apply = jax.jit(network.apply, compiler_options=once)

maps, scores = {}, {}
for name, x in kinds.items():
    f = jax.device_get(apply(fitted.weights()[0], x / np.float32(255)))
    maps[name], last = f.distributional
    entropy = metrics.entropy(fitted.predict(x))
    scores[name] = [maps[name].mean(axis=(1, 2)), last, entropy]

familiar = scores["Digits 0 to 6"]
auroc = pd.DataFrame(columns=["first layer", "last layer", "entropy"])
for name in list(kinds)[1:]:
    auroc.loc[name] = list(map(metrics.auroc, familiar, scores[name]))
auroc.rename_axis("AUROC against digits 0 to 6")

# %% tags=["hide-input"] mystnb={"image": {"alt": "Four columns: a familiar digit, a digit of an unseen class, a rotated digit and noise. Under each image is the first layer's map of distributional variance, which is alike for the three digits and high for the noise. At the bottom, histograms of the last layer's score move to the right for all three kinds of outlier."}}
SHARE, COLOUR = r"$v_\mathrm{dist} / \sigma^2$", plots.COLOURS["distgp"]
i = np.argmax(labels == 4)  # a digit whose rotation shows
figure, axes = plt.subplots(3, 4, figsize=(8, 5.8), layout="constrained")
for (top, middle, low), name in zip(axes.T, kinds, strict=True):
    top.imshow(kinds[name][i], cmap="gray")
    top.set(title=name, xticks=[], yticks=[])
    shown = middle.imshow(maps[name][i], cmap="cividis", vmin=0, vmax=1)
    middle.set(xticks=[], yticks=[])
    low.hist(scores[name][1], np.linspace(0, 1, 21), color=COLOUR)
    low.set(xlabel=SHARE, yticks=[])
rows = "Input", "First layer", "Last layer,\n500 images"
for ax, label in zip(axes[:, 0], rows, strict=True):
    ax.set_ylabel(label)
figure.colorbar(shown, ax=axes[1], label=SHARE)
figure.suptitle("A small DistGP network on MNIST digits", fontsize=11)
plt.show()

# %% [markdown]
# The first layer reads only patches, so it detects noise, and misses unfamiliar digits: rotated
# ones, slightly blurred, even score *lower* than upright ones. The last layer reads the whole
# image, and beats chance on all three kinds. But it is no better than the entropy on any, and on
# both kinds of digit it is worse. A likely reason is that a 9 lies *near* the training data,
# between the classes, where entropy is high.
#
# ## The longer runs
#
# `gp.classifier` widens the network above, and adds a convolution and a hidden activation. These
# commands train it beside the five posteriors, which use a small AlexNet, on all ten digits and on
# the pictures of clothes in Fashion-MNIST (Xiao et al., 2017):
#
# ```text
# bayes-conformal run digits --scale laptop --outliers --out runs/digits
# bayes-conformal run fashion --scale laptop --outliers --out runs/fashion
# ```
#
# We chose its size and the remedy on held-out *classes*, as above, with validation images. (There
# the remedy helped much on digits, and hurt, by less, on clothes. The manual's page on scales has
# the figures.) Then we scored the other data set, once. But we first went looking for a remedy
# because a smaller network had failed on *test* digits, unseen and rotated, so the figures for
# rotated digits are not wholly blind. "ELBO only" is the paper's objective, without splices.

# %% tags=["hide-input"]
runs = {n: results.shipped(n.lower()) for n in ("Digits", "Fashion")}


def read(file):
    tables = {n: pd.read_csv(run.folder / file) for n, run in runs.items()}
    table = pd.concat(tables, names=["trained on"]).reset_index()
    table = table[table["variant"].isin(["default", "elbo-only"])]
    suffix = np.where(table["variant"] == "default", "", ", ELBO only")
    return table.assign(model=table["method"].str.upper() + suffix)


def pivot(table, figure, *index):
    table = table[table["method"] != "tempered"]
    options = {"columns": "trained on", "sort": False}
    return table.pivot_table(figure, index=["model", *index], **options)


print(*(run.caption for run in runs.values()), sep="\n")
right = pivot(read("coverage.csv").query("severity == 0"), "accuracy")
right.rename_axis(columns="Test accuracy, trained on")

# %% [markdown]
# DistGP is about as accurate as the ordinary networks on digits, and about three points behind SGD
# on Fashion-MNIST. Now the outliers for each model are the data set that it was *not* trained on.

# %% tags=["hide-input"]
V, MI = "distributional_variance", "mutual_information"
outliers = read("outliers.csv")
other = pivot(outliers.query("dataset != 'rotation'"), "auroc", "score")
other.rename_axis(columns="AUROC, trained on")

# %% [markdown]
# Trained on clothes and shown digits, the distributional variance has an AUROC of 0.96. For scale,
# DUQ, another distance-aware network, is reported at 0.955 on this pair (van Amersfoort et al.,
# 2020). An [independent reproduction](https://github.com/dsgiitr/ML-Reproducibility-2020-DUQ) gives
# 0.943 for DUQ, and 0.889 for an ensemble. Those networks are more accurate than our DistGP, and we
# score only 2,000 of MNIST's digits.
#
# Two things qualify that. The mutual information of our ensemble does just as well, though it needs
# five networks, and when the two data sets change places the ensemble's entropy does better. And
# **with the ELBO alone the AUROC is 0.84**, below every posterior's mutual information. In our runs
# the layers alone did not make a good detector. Rotation lets us vary how unfamiliar an image is.


# %% tags=["hide-input"] mystnb={"image": {"alt": "AUROC against the angle of rotation. On digits, DistGP's distributional variance is below the best of the posteriors' scores at every angle. On Fashion-MNIST the posteriors' scores peak near 45 degrees and fall again, while the distributional variance stays high. With the ELBO alone it is much lower in both."}}
def draw(ax, table, column):
    """Draw DistGP's two curves over the range of the other models'."""
    table = table.assign(degrees=15 * table["severity"])
    others = table.query("method not in ['distgp', 'tempered']")
    ends = others.groupby("degrees")[column].agg(["min", "max"])
    band = ends.index, ends["min"], ends["max"]
    ax.fill_between(*band, color="0.8", label="Range of five posteriors")
    for model, style in ("DISTGP", "o-"), ("DISTGP, ELBO only", "s--"):
        its = table[table["model"] == model]
        look = {"color": COLOUR, "mec": "k", "ms": 4}
        ax.plot(its["degrees"], its[column], style, label=model, **look)
    ax.set(xlabel="Rotation (degrees)", xticks=range(15, 90, 30))
    ax.label_outer()
    return ax.get_legend_handles_labels()


BELOW = {"loc": "outside lower center", "ncols": 3, "frameon": False}
SHARED = {"sharex": True, "sharey": True, "layout": "constrained"}
turned = outliers.query("dataset == 'rotation'")
turned = turned.query("method != 'distgp' or score == @V")
figure, axes = plt.subplots(1, 2, figsize=(8, 3.7), **SHARED)
for ax, name in zip(axes, runs, strict=True):
    ax.set(title=name, ylabel="AUROC against upright images")
    keys = draw(ax, turned[turned["trained on"] == name], "auroc")
figure.legend(*keys, **BELOW)
figure.suptitle(
    "Laptop scale. DistGP by distributional variance;\n"
    "the posteriors by entropy and by mutual information."
)
plt.show()

# %% [markdown]
# On digits, the distributional variance adds nothing: at every angle the ensemble's entropy has a
# higher AUROC. On clothes the posteriors' AUROCs come back *down* at large angles, where their
# entropy and mutual information are nearer an upright image's again. The distributional variance
# stays high, if it was trained with splices. This is the case that distance awareness is for.
#
# ## Flag, then abstain
#
# A variance has no natural cut-off. A conformal p-value (Bates et al., 2023) supplies one. With $n$
# calibration images,
#
# $$
# \pi(x) = \frac{1 + \#\{i : v(x_i) \ge v(x)\}}{n + 1},
# $$
#
# and Chapter 15 showed that $\Pr(\pi(x) \le \beta) \le \beta$ if $x$ is exchangeable with them. We
# **flag** an input if $\pi(x) \le \beta$, and then *abstain*, by returning all $K$ labels.
# Otherwise we return the usual set $C(x)$. Three facts follow.
#
# - The new set contains $C(x)$, so it keeps the guarantee $1 - \alpha$ on familiar data. The same
#   images can calibrate both parts.
# - On familiar data its mean size is at most $\beta K$ above that of $C(x)$.
# - Under any shift, if a share $r$ is flagged and $C$ covers $c$ of the rest, coverage is
#   $r + (1 - r)\, c$. Nothing guarantees that $r$ is large.
#
# Here is our small network, with thr sets (every label above one probability) and
# $\alpha = \beta = 0.05$.

# %%
cal, test = conformal.calibration_split(len(labels), n_cal=500)
thr = conformal.calibrate(probs[cal], labels[cal], 0.05, score="thr")
known = fitted.distributional_variance(images[cal])

live = {}
for degrees in 0, 30, 60:
    x = data.rotate(images[test], degrees)
    sets = thr.predict(fitted.predict(x))
    p = conformal.p_values(known, fitted.distributional_variance(x))
    is_flagged = p <= 0.05
    joined = sets | is_flagged[:, None]
    live[degrees] = {
        "flagged": is_flagged.mean(),
        "thr covers": metrics.coverage(sets, labels[test]),
        "with flags": metrics.coverage(joined, labels[test]),
        "thr empty": metrics.empty_rate(sets),
        "thr size": metrics.set_size(sets),
        "size with flags": metrics.set_size(joined),
    }
pd.DataFrame(live).T.rename_axis("degrees")

# %% [markdown]
# At 60° many thr sets are empty. Flagging restores some coverage, but far from all. The longer runs
# compare every model and set. Recall that cred and aps take labels from the top down, until their
# total probability reaches $1 - \alpha$ (cred) or a calibrated threshold (aps). DistGP flags by its
# distributional variance, and the others by their entropy.

# %% tags=["hide-input"] mystnb={"image": {"alt": "Coverage against rotation, with a row for each data set and a column for cred, thr, aps and flagged thr. With aps sets, DistGP keeps more coverage at large angles than any of the five posteriors. With thr all models fall together. Flagging lifts every curve, but none stays at 0.95."}}
flags = read("flagged.csv").query("alpha == 0.05 and level != 0.01")
flag = np.where(flags["method"] == "distgp", V, "entropy")
flags = flags[(flags["score"] == "none") | (flags["score"] == flag)]
flags["sets"] = flags["set"] + np.where(flags["level"], ", flagged", "")
shown = ["cred", "thr", "aps", "thr, flagged"]

figure, axes = plt.subplots(2, 4, figsize=(8, 5.2), **SHARED)
for row, name in zip(axes, runs, strict=True):
    for ax, kind in zip(row, shown, strict=True):
        its = flags[(flags["trained on"] == name) & (flags["sets"] == kind)]
        ax.axhline(0.95, color="black", linewidth=0.7)
        ax.set(title=kind, ylabel=f"{name}: coverage")
        keys = draw(ax, its, "coverage")
figure.legend(*keys, **BELOW)
figure.suptitle("Laptop scale, α = β = 0.05. The black line is the target.")
plt.show()

# %% [markdown]
# A set can always cover more by being larger, so here are the coverages at 60° with their sizes.
# TEMPERED is Chapter 12's control: SGD, at the temperature that gives its credible sets SGHMC's
# size on validation images. The second table repeats "thr, flagged" for every flagging score.

# %% tags=["hide-input"]
plain = read("coverage.csv").query("alpha == 0.05").eval("sets = set")
at_60 = pd.concat([plain, flags.query("sets == 'thr, flagged'")])
at_60 = at_60.set_index(["severity", "trained on", "model", "sets"]).loc[4]
covers, size = (at_60[f].unstack(sort=False) for f in ("coverage", "size"))
empty = at_60["empty_rate"].xs("thr", level="sets").map("{:.0%}".format)
cells = covers.map("{:.2f}".format) + size.map(" ({:.1f})".format)
cells[shown].assign(**{"thr, empty": empty})

# %% tags=["hide-input"]
every = read("flagged.csv").query("alpha == level == 0.05 and set == 'thr'")
every = pivot(every.query("severity == 4"), "coverage", "score")
every.rename_axis(columns="Flagged thr at 60°, trained on")

# %% [markdown]
# Next come differences, in points, with paired 95% intervals: between models, then for DistGP. Its
# *lead* is its cred coverage, less that of SGD tempered to the same mean size at each angle. Its
# two seeds make many intervals wide. SGHMC and LAPLACE have only one, as has MFV on clothes, so the
# intervals leave out their training.


# %% tags=["hide-input"]
def points(table, name):
    ends = 100 * table[[name, f"{name}_low", f"{name}_high"]].clip(-1, 1)
    return ends.T.apply(lambda x: "{:+.1f} ({:.1f}, {:.1f})".format(*x))


gaps = {n: results.difference_table(r, "distgp") for n, r in runs.items()}
gaps = pd.concat(gaps).query("alpha == 0.05 and severity == 4").droplevel(1)
gaps = gaps.set_index([gaps.index, gaps["method"].str.upper(), "set"])
points(gaps, "coverage").unstack(sort=False).add_suffix(" − DISTGP's, 60°")

# %% tags=["hide-input"]
own = pd.concat(map(results.summary_table, runs.values()), keys=runs)
own = own.query("alpha == 0.05 and method == 'distgp'").droplevel(1)
own = own.set_index([own.index, 15 * own.severity.rename("angle"), "set"])
change = points(own, "difference").unstack()[["thr", "aps"]]
change.add_suffix(" − cred").assign(lead=points(own, "lead")[:, :, "cred"])

# %% [markdown]
# **Does a distance-aware model keep more coverage?** It depends on the set. At 60°:
#
# - *With cred or aps, yes, by larger sets.* Far from its inducing points a GP's logits return to
#   their prior, the probabilities flatten, and these sets grow. DistGP's aps sets cover over ten
#   points more than any posterior's, and only against MFV does the interval include zero. (On
#   digits LAPLACE's credible sets cover more still, with over eight labels.) With the ELBO alone
#   the gain over the best posterior is gone, and we did not train the other networks on splices.
# - *At equal size, it is not shown to beat a temperature.* Its lead is 1 point on digits and 12
#   on clothes, but both intervals include zero, as at every rotation except 75° on clothes.
# - *With thr, no gain is shown.* DistGP covers under a quarter. Flat probabilities fall *below*
#   thr's cut-off: 75% of its sets are empty on digits, and 9% on clothes (of aps sets, under 1%).
# - *Conformalising still lowers coverage,* as in Chapter 11, since cred covers too much on clean
#   data. thr loses over 60 points. aps loses 4 or 5, with intervals that exclude zero up to 45°.
# - *Flagging by a good score helps thr greatly,* but no model reaches the target, and a set of all
#   ten labels is useful only if someone then looks at the input. On each data set some posterior's
#   flag beats the distributional variance. DistGP's own mutual information, which rises both with
#   distance and between classes, beats every posterior's flag. But we noticed that only afterwards,
#   and the flagged figures have no intervals, so it needs a fresh test.
#
# ## What to remember
#
# - Under the Wasserstein-2 distance a diagonal Gaussian is the point $(m, s)$. So a sparse GP can
#   read Gaussians, and a wide one is far from narrow inducing Gaussians.
# - Bounding $\lVert B \rVert_2$ stops distances from growing, but not from collapsing. A deep
#   model's distance awareness is learnt, and must be measured.
# - Entropy detects inputs *between* the classes. Distance can help with outliers of low entropy.
# - A conformal p-value turns any score into a flag with a known rate of false alarms. Returning
#   every label for flagged inputs keeps the guarantee, and under shift adds only what the score can
#   detect.
#
# ## Check yourself
#
# **Q1.** How far apart are $\mathcal N(0, 1)$ and $\mathcal N(3, 25)$ in $W_2$? The second numbers
# are variances.
#
# <details><summary>A. 3</summary>
#
# **No.** That counts only the means. The widths count too, which is why we use $W_2$.
#
# </details>
# <details><summary>B. 5</summary>
#
# **Right.** The points are $(0, 1)$ and $(3, 5)$, and $\sqrt{3^2 + 4^2} = 5$.
#
# </details>
# <details><summary>C. About 24</summary>
#
# **No.** The second coordinate is the standard deviation, and not the variance.
#
# </details>
#
# **Q2.** Every linear map in a network has $\lVert B \rVert_2 \le 1$. What does that ensure for
# each map?
#
# <details><summary>A. Close inputs stay close</summary>
#
# **Right.** It is an upper bound on distances, and nothing more.
#
# </details>
# <details><summary>B. Distant inputs stay distant</summary>
#
# **No.** That needs a lower bound. $B = 0$ obeys ours, and merges all inputs.
#
# </details>
# <details><summary>C. All distances are preserved</summary>
#
# **No.** That needs every singular value to be 1, and no fewer outputs than inputs.
#
# </details>
#
# **Q3.** Under a shift, 40% of inputs are flagged at $\beta = 0.05$, and thr covers half of the
# rest. What is the coverage with flags?
#
# <details><summary>A. 0.30</summary>
#
# **No.** That counts flagged inputs as misses. They get every label, so they are covered.
#
# </details>
# <details><summary>B. At least 0.95</summary>
#
# **No.** Both guarantees need exchangeability, which the shift breaks.
#
# </details>
# <details><summary>C. 0.70</summary>
#
# **Right.** It is $0.4 + 0.6 \times 0.5$.
#
# </details>
#
# ## Exercises
#
# **1.** Find the barycentre of $\mathcal N(0, 1)$ and $\mathcal N(2, 9)$. What is its sum of
# squared $W_2$ distances to them? Is that of the Gaussian with their average *variance* smaller or
# larger?
#
# <details><summary>Hint</summary>
#
# Draw the points $(m, s)$.
#
# </details>
# <details><summary>Solution</summary>
#
# The points are $(0, 1)$ and $(2, 3)$. Their midpoint is $(1, 2)$, or $\mathcal N(1, 4)$, and its
# sum is $2 + 2 = 4$. The average variance gives $\mathcal N(1, 5)$, whose sum is larger:
# $2 + (\sqrt 5 - 1)^2 + (3 - \sqrt 5)^2 \approx 4.11$.
#
# </details>
#
# **2.** Instead of returning every label, someone *discards* the flagged inputs, and reports
# coverage on the rest. Does that restore 95% at 60°?
#
# <details><summary>Hint</summary>
#
# Solve $r + (1 - r)\, c$ for $c$, with the figures in `live`.
#
# </details>
# <details><summary>Solution</summary>
#
# ```python
# r = live[60]["flagged"]
# print(f"Coverage of the rest: {(live[60]['with flags'] - r) / (1 - r):.2f}")
# ```
#
# No: it is far below. An unflagged input need not be familiar, only ordinary in this one score.
# Such inputs still get small sets, which are often wrong or empty.
#
# </details>
#
# **3.** To catch more outliers, someone raises the level $\beta$ to 0.5. What happens to the thr
# sets on *upright* clothes? What limits how small $\beta$ can be?
#
# <details><summary>Hint</summary>
#
# Use the second of the three facts, and look at the smallest value that $\pi$ can take.
#
# </details>
# <details><summary>Solution</summary>
#
# Half of the familiar images get all ten labels, so the mean size rises from about 1.3 to over 5.
# At the other end, $\pi \ge 1 / (n + 1)$, so with 500 calibration images a level under $1 / 501$
# flags nothing, however high the score.
#
# </details>
#
# ## References
#
# - Bates, Candès, Lei, Romano and Sesia (2023). [Testing for outliers with conformal
#   p-values](https://arxiv.org/abs/2104.08279). *The Annals of Statistics*.
# - LeCun, Bottou, Bengio and Haffner (1998). Gradient-based learning applied to document
#   recognition. *Proceedings of the IEEE*.
# - Popescu, Sharp, Cole, Kamnitsas and Glocker (2022). [Distributional Gaussian processes layers
#   for out-of-distribution detection](https://arxiv.org/abs/2206.13346). *MELBA*.
# - van Amersfoort, Smith, Teh and Gal (2020). [Uncertainty estimation using a single deep
#   deterministic neural network](https://arxiv.org/abs/2003.02037). *ICML*.
# - Xiao, Rasul and Vollgraf (2017). [Fashion-MNIST: a novel image dataset for benchmarking machine
#   learning algorithms](https://arxiv.org/abs/1708.07747). *arXiv*.
