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
# # Starting from a pretrained model
#
# Few people now train an image classifier from nothing. They download a network, and fit a new last
# layer to their own labels. **Does conformalising still help the overconfident, and hurt the
# underconfident?** In our run it does. On severely corrupted CIFAR-10, at $\alpha = 0.05$,
# conformal thr sets cover 10 points *more* than credible sets for an overconfident last layer
# (SGD), and 17 points *less* for an underconfident one (LAPLACE). And a last layer is small enough
# for NUTS, so we can ask the same of the posterior itself, and not only of its approximations. It
# is underconfident, and loses too.
#
# *You will be able to*
#
# - turn any pretrained model into features, and put five posteriors on its last layer;
# - sample that layer with NUTS, and measure each approximation against it;
# - test the paper's rule, with a control, on a synthetic shift and on a natural one.
#
# *You need* Chapters 8, 11 and 12. *It runs* in half a minute, with no download and no training: our run
# comes with the package. It is small, with one seed, 4,000 training images and half the usual
# resolution. One cell repeats it, in about 20 minutes of CPU time.

# %% cellView="form" jupyter={"source_hidden": true} tags=["set-up", "remove-cell"]
# @title Set-up: on Colab, this installs the book's package
ADDRESS = ""  # fmt: skip
REVISION = "main"  # fmt: skip
ALSO = {"huggingface-hub": "huggingface-hub>=0.30", "safetensors": "safetensors>=0.4"}  # fmt: skip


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
from functools import cache, partial
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import optax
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
from helpers.experiments import Fit
from helpers.posteriors import MFV, SGD, SGHMC, Laplace
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
from numpyro.infer import MCMC, NUTS
from scipy.optimize import brentq, minimize_scalar
from scipy.special import softmax

pd.set_option("display.float_format", "{:.3f}".format)
plt.rcParams["figure.dpi"] = 140
plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})

# %% [markdown]
# ## From images to features
#
# Our model is a ResNet-18 (He et al., 2016) that Wightman et al. (2021) trained on ImageNet, in
# PyTorch. `networks.pretrained` fetches its weights by name from the Hugging Face hub, and returns
# the same function in Haiku. To have its 1,000 ImageNet probabilities, you would pass all that it
# returns to `posteriors.from_weights`, and call `predict` on the result.
#
# We want other classes. So we drop its last layer, and keep that layer's input: 512 *features*
# $\phi(x)$ for each image. The weights before it stay *frozen*, so each image goes through them
# only once. The next four cells only define functions, and download nothing.

# %%
SIDE = 112  # pixels; the weights were trained at 224, four times the work


@cache
def resnet():
    name = "timm/resnet18.a1_in1k"
    network, params, state = networks.pretrained(name, side=SIDE)
    apply = jax.jit(partial(network.apply, features=True))
    return partial(apply, params, state, None)


def features(images):
    """Map uint8 images (n, H, W, C) to features (n, 512)."""
    batches = np.split(images, range(50, len(images), 50))
    return np.concatenate([resnet()(x)[0] for x in batches])


# %% [markdown]
# Nothing below depends on where the features came from. **For any other model, in any library,
# replace that one function.** Its features are saved as NumPy arrays, and the rest goes on from
# those.
#
# <details><summary>The same function in PyTorch, with the timm library</summary>
#
# Change the name for another model. Some need a particular `SIDE`.
#
# ```python
# import timm
# import torch
#
# model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
# mean, std = (torch.tensor(model.pretrained_cfg[k])[:, None, None] for k in ("mean", "std"))
#
#
# @torch.no_grad()
# def features(images):
#     batches = torch.tensor(images).permute(0, 3, 1, 2).split(50)
#     resize = torch.nn.Upsample(SIDE, mode="bilinear")
#     return np.concatenate([model((resize(x / 255) - mean) / std).numpy() for x in batches])
# ```
#
# </details>
#
# We try two shifts. In each, 4,000 training images fit the last layer, and 1,000 more are *held
# out* to choose checkpoints and the control's temperature.
#
# | | CIFAR-10 (Krizhevsky, 2009) | OrganAMNIST (Yang et al., 2023) |
# |---|---|---|
# | Images | Photographs of 10 classes | Slices of CT scans, of 11 organs |
# | Clean, to calibrate on | 3,000 test images | 3,000 of its validation split |
# | Shifted | `mixed`: 2,000 other test images, at severities 1, 3 and 5 | `other_scans`: 3,000 of its test split |
# | The shift | Each gets one of the 19 corruptions of Hendrycks and Dietterich (2019), regenerated by our code | Nothing is done to them: they come from other scans |

# %%
NAMES = {"cifar10": "CIFAR-10", "organamnist": "OrganAMNIST"}
N_TRAIN, N_HELD, N_CLEAN, N_MIXED, N_CAL = 4000, 1000, 3000, 2000, 1000


def draw(examples, *sizes):
    """Draw disjoint random subsets of these sizes."""
    order = np.random.RandomState(0).permutation(len(examples.labels))
    return map(examples.take, np.split(order, np.cumsum(sizes))[:-1])


def mixed(examples, severity):
    images, step = examples.images.copy(), len(data.CORRUPTIONS)
    for i, name in enumerate(data.CORRUPTIONS):
        images[i::step] = data.corrupt(images[i::step], name, severity)
    return images, examples.labels


def parts(name):
    """Return the training, held-out and clean sets; and shifted ones."""
    if name == "cifar10":
        whole = data.load_cifar10()
        clean, others = draw(whole.test, N_CLEAN, N_MIXED)
        shifted = {("mixed", s): mixed(others, s) for s in (1, 3, 5)}
    else:
        whole = data.load_medmnist(name)
        (clean,) = draw(whole.validation, N_CLEAN)
        shifted = {("other_scans", 1): next(draw(whole.test, N_CLEAN))}
    return [*draw(whole.train, N_TRAIN, N_HELD), clean], shifted


# %% [markdown]
# ## A posterior that we can sample
#
# On frozen features the model is logistic regression. Append a 1 to $\phi$, so that the matrix $W$
# holds the biases too. With the prior $\mathcal N(0, 1/\delta)$ on each weight, the energy (minus
# the log posterior) is
#
# $$E(W) = -\sum_{i=1}^N \log \mathrm{softmax}(W^\top \phi_i)_{y_i}
#          + \frac{\delta}{2} \lVert W \rVert^2.$$
#
# It is convex, so the posterior has one mode, and there are only about 5,000 weights. So NUTS
# (Hoffman and Gelman, 2014), Chapter 4's reference on a toy problem, can be our reference on real
# images. It is the truth about *this posterior*, which is not to say the best predictor.
#
# NUTS is slow when some directions are far narrower than others, and Chapter 8 says which those
# are. The curvature is roughly $B \otimes A + \delta I$, where $A = V \mathrm{diag}(a) V^\top$ is
# the mean of $\phi \phi^\top$ and $B = Q \mathrm{diag}(\beta) Q^\top$ is the sum of
# $\mathrm{diag}(p) - p p^\top$, both over the training images, with $p$ the SGD layer's
# probabilities. Along eigenvector $j$ of $A$ and eigenvector $i$ of $B$, the posterior's standard
# deviation is then about $1 / \sqrt{a_j \beta_i + \delta}$. So we sample a matrix $Z$, whose
# entries all have a standard deviation near 1, and set
#
# $$W = W_\text{SGD} + V \left[ \frac{Z_{ji}}{\sqrt{a_j \beta_i + \delta}} \right] Q^\top.$$
#
# The map is linear, so its Jacobian is constant, and the target is still the exact posterior. A
# poor guess at the curvature would only make the sampler slower. To save time on the organs, we
# stop each of its trajectories at 63 steps, which can also cost mixing, but not correctness.

# %%
delta = 5.0  # the paper's prior precision for CIFAR-10, for every method
CHAINS, WARM_UP, DRAWS, EPOCHS = 4, 100, 300, 200
DEPTH = {"cifar10": 10, "organamnist": 6}  # under 2^depth steps a draw


def sample(x, y, start, seed, depth=10):
    """Return draws of W, (chains, draws, D + 1, K), and diagnostics."""
    phi, p = np.c_[x, np.ones(len(x))], start.predict(x)
    a, V = np.linalg.eigh(phi.T @ phi / len(phi))
    beta, Q = np.linalg.eigh(np.diag(p.sum(axis=0)) - p.T @ p)
    layer = start.weights()[0]["linear"]
    centre = np.vstack([layer["w"], layer["b"]])

    def weights(Z):
        return centre + V @ (Z / np.sqrt(np.outer(a, beta) + delta)) @ Q.T

    def E(Z):
        W = weights(Z)
        nll = optax.softmax_cross_entropy_with_integer_labels(phi @ W, y)
        return nll.sum() + delta / 2 * (W**2).sum()

    mcmc = MCMC(
        NUTS(potential_fn=E, adapt_mass_matrix=False, max_tree_depth=depth),
        num_warmup=WARM_UP, num_samples=DRAWS, num_chains=CHAINS,
        chain_method="vectorized", progress_bar=False,
    )  # fmt: skip
    first, key = jax.random.split(jax.random.key(seed))
    Z = jax.random.normal(first, (CHAINS, *centre.shape))
    mcmc.run(key, init_params=Z, extra_fields=["potential_energy"])
    W = weights(np.asarray(mcmc.get_samples(group_by_chain=True)))
    extra = jax.device_get(mcmc.get_extra_fields(group_by_chain=True))
    return W, {
        "divergences": extra["diverging"].sum(),
        "worst R-hat of a weight": split_gelman_rubin(W).max(),
        "least ESS of a weight": effective_sample_size(W).min(),
        "R-hat of E": split_gelman_rubin(extra["potential_energy"]),
        "ESS of E": effective_sample_size(extra["potential_energy"]),
    }


def average(network, W):
    """Make a posterior of draws (..., D + 1, K)."""
    W = W.reshape(-1, *W.shape[-2:])
    draws = [{"linear": {"w": w[:-1], "b": w[-1]}} for w in W]
    return posteriors.from_weights(network, draws)


def distance(p, q):
    """Return the total variation distance, averaged over images."""
    return np.abs(p - q).sum(axis=1).mean() / 2


# %% [markdown]
# ## Seven models, one call
#
# `experiments.compare` takes a method of your own as a function, and we add two. One is NUTS. The
# other is Chapter 12's control, `tempered`: the SGD layer with its logits divided by a temperature
# $T$, chosen so that its credible sets on the held-out images are as large as NUTS's.
#
# The five usual methods get the same prior as NUTS, and long runs, since a step is now cheap. One
# more SGD fit has a much narrower prior, for an exercise. None of this was chosen by a clean or
# shifted result. As in Chapter 12, they follow the paper where the package's defaults do not: MFV
# has a single step size, SGHMC's masses keep adapting, and LAPLACE has the probit link.


# %%
def cred(probs, T=1):
    return conformal.credible_sets(softmax(np.log(probs) / T, axis=1), 0.05)


def methods(held, out):
    def nuts(network, train, *, seed, start):
        if not (out / "nuts.npz").exists():
            W, found = sample(*train, start, seed, DEPTH[out.name])
            halves = np.split(W[:, ::2], 2)  # of the chains
            p, q = (average(network, h).predict(held) for h in halves)
            found["distance between halves"] = distance(p, q)
            pd.DataFrame([found]).to_csv(out / "nuts.csv", index=False)
            average(network, W[:, ::2]).save(out / "nuts.npz")
        return posteriors.load(out / "nuts.npz", network)

    def tempered(network, train, *, seed, start):
        truth = nuts(network, train, seed=seed, start=start)
        p, wanted = start.predict(held), cred(truth.predict(held)).sum()
        T = brentq(lambda T: cred(p, T).sum() - wanted, 0.01, 100)
        params = jax.tree.map(lambda w: w / T, start.weights()[0])
        return posteriors.from_weights(network, params)

    prior = {"prior_precision": delta}
    run = {"epochs": EPOCHS, "validate_every": EPOCHS // 4}
    sgd = partial(SGD, step_size=0.038 / N_TRAIN, **run)
    mfv = MFV(
        step_size=3e-3, scale_step_size=None, draws=100, **run, **prior
    )
    chain = SGHMC(
        epochs=6 * EPOCHS, burn_in_epochs=EPOCHS, sample_every=10,
        step_size=3e-4, keep_adapting=True, **prior,
    )  # fmt: skip
    others = mfv, chain, Laplace(link="probit", **prior), nuts, tempered
    return [
        Fit(sgd(**prior), seeds=(1, 2, 3, 4, 5)),
        *(Fit(method, from_sgd=True) for method in others),
        Fit(sgd(prior_precision=100.0), variant="precision=100"),
    ]


def experiment(name, folder):
    sets, shifted = parts(name)
    images, labels = zip(*sets, *shifted.values(), strict=True)
    if not (file := folder / f"{name}-features.npz").exists():
        folder.mkdir(parents=True, exist_ok=True)
        np.savez(file, *map(features, images))
    with np.load(file) as saved:
        phi = list(saved.values())
    mean = phi[0].mean(axis=0)  # of the training set alone
    phi = [(each - mean) / (phi[0] - mean).std() for each in phi]
    train, held, clean, *others = zip(phi, labels, strict=True)
    return experiments.compare(
        networks.mlp(int(labels[0].max()) + 1, hidden=()),
        train, clean, dict(zip(shifted, others, strict=True)),
        folder / name, validation=held, n_cal=N_CAL,
        fits=methods(held[0], folder / name),
        name=f"{NAMES[name]}, frozen features at {SIDE} pixels",
    )  # fmt: skip


# %%
# Name a folder to repeat the experiment there, or to resume it. The prose
# still describes our run. For other sizes or features, use a new folder.
RUN_FOLDER = None
# On Colab, True repeats it on your Drive. We have not tried it on a GPU.
LAUNCH_ON_COLAB = False

if LAUNCH_ON_COLAB:
    from google.colab import drive

    drive.mount("/content/drive")
    folder = "/content/drive/MyDrive/bayes-conformal"
    os.environ["BAYES_CONFORMAL_DATA"] = f"{folder}/data"
    RUN_FOLDER = f"{folder}/pretrained"

if RUN_FOLDER:
    runs = {NAMES[n]: experiment(n, Path(RUN_FOLDER)) for n in NAMES}
else:
    runs = {NAMES[n]: results.shipped(f"pretrained-{n}") for n in NAMES}

found = {n: pd.read_csv(r.folder / "nuts.csv") for n, r in runs.items()}
diagnostics = pd.concat(found).droplevel(1)
diagnostics.T

# %% [markdown]
# Before we call NUTS the truth, read its diagnostics (Chapter 7), from four chains of 300 draws. No
# trajectory diverged, and the chains agree on the energy. But the worst weight has an $\hat R$ of
# 1.06 on CIFAR-10 and 1.03 on the organs, above the usual limit of 1.01, and an effective sample
# size (ESS) of little over 100. These chains are too short to report single weights.
#
# We need only their average prediction, over every second draw. Its error shows in the *total
# variation distance*, the share of the probability that must move to turn one prediction into
# another. On held-out images, two chains are 0.02 from the other two. So read a distance of that
# order as noise.
#
# ## How close is each approximation?
#
# From here on we use each method's first seed, and *shifted* means severity 5 or the other scans.

# %%
METHODS = ["sgd", "ens", "mfv", "sghmc", "laplace", "nuts", "tempered"]
clean, shifted = {}, {}  # by data set and method
for name, run in runs.items():
    top = run.coverage["severity"].max()
    for p in run.predictions():
        if (
            p.variant == "default"
            and p.seed <= 1
            and p.severity in (0, top)
        ):
            (shifted if p.severity else clean)[name, p.method] = p


def tabulate(row, methods=METHODS):
    rows = {(n, m): row(n, m) for n in runs for m in methods}
    return pd.DataFrame(rows).T


def against_nuts(name, method):
    row = {}
    for where, saved in ("clean", clean), ("shifted", shifted):
        p, truth = saved[name, method], saved[name, "nuts"]
        row["accuracy", where] = metrics.accuracy(p.probs, p.labels)
        row["NLL", where] = metrics.nll(p.probs, p.labels)
        row["distance to NUTS", where] = distance(p.probs, truth.probs)
    return row


closeness = tabulate(against_nuts).sort_index(axis=1)
closeness

# %% [markdown]
# - **ENS is SGD again.** With one mode to find, five seeds end in nearly the same place.
# - **MFV and SGHMC come closest** of the five, and every distance grows under shift.
# - **LAPLACE is the farthest**, over twice as far as SGD on clean images, and its NLL under the
#   corruptions is still the best. Being close to the posterior and predicting well are two things.
# - **A temperature is about as close as MFV and SGHMC.** Much of what this posterior does to the
#   SGD layer's probabilities is to flatten them.
#
# ## Does the rule hold?
#
# The paper's rule (Scemama and Kapusta, 2024) starts from a *diagnosis*: the coverage of credible
# sets on clean images, minus the target. A negative one means overconfident. Under shift, conformal
# coverage minus credible coverage should then have the opposite sign.
#
# We calibrate on all the clean images, and compare the two kinds of set on the same shifted ones.
# Each figure is in points (hundredths), with the *margin* of Chapter 12's 95% paired interval.


# %%
def covered(sets, p):
    return sets[np.arange(len(sets)), p.labels].astype(float)


def points(d):
    """Return the mean of d and its 95% margin, in points."""
    return 100 * d.mean(), 196 * d.std(ddof=1) / np.sqrt(len(d))


def effect(name, method):
    p, q = clean[name, method], shifted[name, method]
    row = {"diagnosis": points(covered(cred(p.probs), p) - 0.95)}
    for score in "thr", "aps":
        fitted = conformal.calibrate(p.probs, p.labels, 0.05, score)
        sets = fitted.predict(q.probs, seed=1)
        row[score] = points(covered(sets, q) - covered(cred(q.probs), q))
    return pd.DataFrame(row, ["points", "margin"]).unstack()


rule = tabulate(effect)
rule.style.format("{:.1f}")

# %% tags=["hide-input"] mystnb={"image": {"alt": "Two panels plot each method's change in shifted coverage against its diagnosis. On CIFAR-10, SGD and ENS are overconfident and gain 10 points, and LAPLACE is underconfident and loses 17. On OrganAMNIST all are underconfident, and lose 5 to 10 points."}}
colours = {**plots.COLOURS, "nuts": "black", "tempered": "0.5"}
markers = dict(zip(METHODS, "oPs^vDX", strict=True))
scale = f"Frozen features at {SIDE} pixels, {N_TRAIN:,} training images"
scale += ", one seed, α = 0.05; 95% intervals"
titles = ["CIFAR-10, regenerated severity 5", "OrganAMNIST, other scans"]
figure, axes = plt.subplots(1, 2, figsize=(7.5, 4.2), layout="constrained")
for ax, name, title in zip(axes, runs, titles, strict=True):
    for method, row in rule.loc[name].iterrows():
        (x, dx), (y, dy) = row["diagnosis"], row["thr"]
        style = {"color": colours[method], "label": method.upper()}
        ax.errorbar(x, y, dy, dx, markers[method], lw=1, **style)
    ax.axhline(0, color="0.7", linewidth=0.7)
    ax.axvline(0, color="0.7", linewidth=0.7)
    ax.set(title=title, xlabel="Clean cred minus target (points)")
axes[0].set(ylabel="Shifted thr minus cred (points)")
key = {"loc": "outside lower center", "ncols": 7, "frameon": False}
key |= {"columnspacing": 0.8, "handletextpad": 0.2}
figure.legend(*ax.get_legend_handles_labels(), **key)
figure.suptitle(scale, fontsize=10)
plt.show()

# %% [markdown]
# The rule puts every point at the upper left or the lower right. For thr that holds wherever the
# diagnosis exceeds its margin, though MFV's gain on CIFAR-10 is too small to tell from zero. The
# largest effect goes with the largest diagnosis. The margins allow for the choice of scored images,
# but not for another training or calibration set.
#
# **On CIFAR-10** there are models of both kinds. NUTS is just underconfident, and thr takes 3
# points from it; for aps the change is within the margin. SGHMC and the control have no clear
# diagnosis, and there thr loses a point or two while aps gains. The rule gives no sign for them,
# and what is left is how the sets grow: from clean to shifted images, thr's grow by a smaller
# factor than credible sets do, and aps's end up the largest of the three.
#
# **On the organs** every model is underconfident, even SGD, and all lose. A set can't hold part of
# a label (Chapter 1): where one label has probability 0.999, the credible set holds far more than
# 95%. So these data test only half of the rule.
#
# Their margins are also too narrow, because slices of one scan are not independent. The clean
# slices come from only 16 scans and the shifted ones from 70, and the file does not say which. If
# each of 70 equal scans counted as one image, the margins of the effects would be
# $\sqrt{3000 / 70} \approx 6.5$ times as wide. NUTS's loss under thr would still exceed that,
# though it is the 16 clean scans that set the threshold, and no margin allows for those.
#
# Here are the coverages and sizes behind those differences, for three of the methods. They are
# means over 100 calibration sets of 1,000 images, and for SGD over its five seeds.

# %% tags=["hide-input"]
table = pd.concat({n: r.coverage for n, r in runs.items()}, names=["data"])
table = table.query("alpha == 0.05").reset_index()
default = table.query(
    "variant == 'default' and method in ('sgd', 'nuts', 'laplace')"
)
levels = default.pivot_table(
    ["coverage", "size"], ["data", "method", "severity"], "set", sort=False
)
levels

# %% [markdown]
# On other scans, NUTS's credible sets still cover 97%. thr gives up their surplus for sets of
# little more than one label, and then covers 90%. Nor is the posterior a guarantee: at severity 5
# its credible sets cover 83%. LAPLACE's keep 95% there, but with six labels out of ten.
#
# ## Does the posterior beat a temperature?
#
# We compare each posterior's credible sets with the control's, on the same shifted images. The
# control was matched to NUTS on held-out images, so under shift the sizes may differ. The last
# columns therefore temper it again, until it holds as many labels as the posterior there. That uses
# the shifted images, though not their labels: it is a comparison, and not a method.


# %%
def matched(probs, sets):
    """Temper probs until its credible sets hold as many labels."""
    return brentq(lambda T: cred(probs, T).sum() - sets.sum(), 0.01, 100)


def against_control(name, method):
    p, control = shifted[name, method], shifted[name, "tempered"].probs
    sets, row = cred(p.probs), {}
    for kind, T in ("tempered", 1), ("equal size", matched(control, sets)):
        d = covered(sets, p) - covered(cred(control, T), p)
        row[kind, "extra labels"] = metrics.set_size(
            sets
        ) - metrics.set_size(cred(control, T))
        row[kind, "points"], row[kind, "margin"] = points(d)
    return row


controls = tabulate(against_control, ["mfv", "sghmc", "laplace", "nuts"])
controls.style.format("{:.2f}")

# %% [markdown]
# NUTS does not. On CIFAR-10 the control's sets grow more, and cover a point more. At equal
# size the two can't be told apart, on either shift. LAPLACE's lead of 11 points is all set size. Of
# the eight comparisons at equal size, only MFV's on CIFAR-10 exceeds its margin: 2 points, in
# one seed.
#
# So here a better sampler is not what is missing. A last layer's posterior takes the features as
# given: if a shift makes one class's features resemble another's, every draw is misled alike.
#
# ## Beside a larger study
#
# Fillioux et al. (2024) conformalised far larger pretrained models. We compare with their abstract,
# and not with their tables. Our one small ResNet can't test their finding that vision transformers
# suit conformal prediction best, but two others overlap with our setting.
#
# First, they found that calibrating a model's probabilities makes *adaptive* sets, such as aps and
# raps (Chapter 3), larger. We fit the SGD layer's temperature by NLL on a third of the clean
# images, conformalise on another third, and measure the paired change in set size on the rest.


# %%
def after_scaling(name, score):
    p = clean[name, "sgd"]
    tune, cal, test = np.array_split(np.arange(len(p.labels)), 3)

    def scaled(T):
        return softmax(np.log(p.probs) / T, axis=1)

    def loss(T):
        return metrics.nll(scaled(T)[tune], p.labels[tune])

    def sizes(probs):
        fitted = conformal.calibrate(probs[cal], p.labels[cal], 0.05, score)
        return fitted.predict(probs[test], seed=1).sum(axis=1)

    T = minimize_scalar(loss, bounds=(0.1, 10)).x
    before, after = sizes(p.probs), sizes(scaled(T))
    change, margin = np.divide(points(after - before), 100)
    return {
        "T": T,
        "size": before.mean(),
        "change": change,
        "margin": margin,
    }


scaling = tabulate(after_scaling, ["thr", "aps", "raps"])
scaling

# %% [markdown]
# We find the same. A temperature above 1 adds 0.1 to 0.2 labels to aps and raps, and hardly changes
# thr.
#
# Second, they report that aps kept its marginal coverage across several challenging settings. Under
# our shifts it covers more than thr for every method, and with larger sets. But at severity 5 it
# covers only 83% to 87%. That need not contradict them, since the models and shifts differ. It does
# show that the result is no guarantee.
#
# ## What to remember
#
# - On frozen features the last layer is logistic regression. Its posterior has one mode, and NUTS
#   can sample it, so every approximation can be measured against it.
# - An ensemble needs several modes. On a strictly convex energy, trained to convergence, it is one
#   network five times.
# - The rule held on these pretrained features too. If credible sets clearly cover too much on clean
#   data, expect thr to lower the coverage under shift; if too little, to raise it.
# - A posterior over the last layer treats the features as fixed. Sampled well or badly, it is no
#   guarantee under shift, so compare it with a temperature at equal set size.
#
# ## Check yourself
#
# **Q1.** You train 50 last layers on the same frozen features, each to convergence from its own
# random start, with a Gaussian prior. How does their average compare with one of them?
#
# <details><summary>A. It is close to the NUTS average, since 50 samples are plenty</summary>
#
# **No.** They are not samples. Each is a search for the mode, and nothing spreads them around it.
#
# </details>
# <details><summary>B. It is the same, since all 50 reach the same weights</summary>
#
# **Right.** The prior makes the energy strictly convex, so it has one minimum.
#
# </details>
# <details><summary>C. It has larger sets under shift, where the 50 disagree</summary>
#
# **No.** That is how deep networks behave, because they end in different modes.
#
# </details>
#
# **Q2.** In `sample`, you replace $\beta$ by $4\beta$ by mistake, and run the chains for long
# enough. What happens to the draws of $W$?
#
# <details><summary>A. They are about half as spread out, in the narrow directions</summary>
#
# **No.** That would happen to a Laplace approximation, which *assumes* that $Z$ is standard normal.
#
# </details>
# <details><summary>B. They are biased, because the Jacobian is left out</summary>
#
# **No.** A linear map's Jacobian is a constant, and adding a constant to $E$ changes nothing.
#
# </details>
# <details><summary>C. They have the same distribution as before</summary>
#
# **Right.** $E$ is still the exact energy, so $Z$ spreads out to make up for it.
#
# </details>
#
# **Q3.** Your NUTS chains have converged. On clean images, their 95% credible sets cover 98%. You
# calibrate thr at $\alpha = 0.05$. What should you expect under shift?
#
# <details><summary>A. thr covers less than the credible sets do</summary>
#
# **Right.** To come down to 95% it makes the sets smaller, and they usually stay smaller under
# shift. That is the rule's prediction, and not a guarantee.
#
# </details>
# <details><summary>B. No change, since an exact posterior needs no correction</summary>
#
# **No.** thr sees only the probabilities and the labels, and it corrects 98% to 95%.
#
# </details>
# <details><summary>C. thr covers more, since it alone has a guarantee</summary>
#
# **No.** The guarantee is for images exchangeable with the calibration set, which these are not.
#
# </details>
#
# ## Exercises
#
# **1.** NUTS samples the posterior of *our* prior, $\delta = 5$. Does it beat plain SGD with the
# narrower prior $\delta = 100$? Compare their accuracy, and the size of thr's sets, on clean
# images.
#
# <details><summary>Hint</summary>
#
# `table` has that fit as the variant `precision=100`.
#
# </details>
# <details><summary>Solution</summary>
#
# ```python
# rows = table.query("severity == 0 and set == 'thr' and method in ('sgd', 'nuts')")
# print(rows.set_index(["data", "method", "variant"])[["accuracy", "size"]])
# ```
#
# No. On both data sets the narrower prior's single layer is at least as accurate, with smaller
# sets. Sampling a posterior exactly does not mend its prior, so tune that first, on held-out
# images.
#
# </details>
#
# **2.** Does the rule need a posterior at all? On CIFAR-10, sweep the SGD layer's temperature from
# 0.5 to 4, and print the diagnosis beside thr's effect under shift.
#
# <details><summary>Hint</summary>
#
# Temper the clean and the shifted probabilities alike, and then follow `effect`.
#
# </details>
# <details><summary>Solution</summary>
#
# ```python
# p, q = clean["CIFAR-10", "sgd"], shifted["CIFAR-10", "sgd"]
# for T in 0.5, 1, 2, 4:
#     a, b = (softmax(np.log(each.probs) / T, axis=1) for each in (p, q))
#     thr = conformal.calibrate(a, p.labels, 0.05, "thr").predict(b)
#     surplus = metrics.coverage(cred(a), p.labels) - 0.95
#     gain = metrics.coverage(thr, q.labels) - metrics.coverage(cred(b), q.labels)
#     print(f"T = {T}: diagnosis {surplus:+.3f}, effect {gain:+.3f}")
# ```
#
# It does not. One layer goes from overconfident to underconfident, and the effect from a gain to
# a loss. The rule is about the probabilities, wherever they came from.
#
# </details>
#
# ## References
#
# - Scemama and Kapusta (2024). [On the out-of-distribution coverage of combining split conformal
#   prediction and Bayesian deep learning](https://arxiv.org/abs/2311.12688). *TMLR*.
# - Fillioux, Silva-Rodríguez, Ben Ayed, Cournède, Vakalopoulou, Christodoulidis and Dolz (2024).
#   [Are foundation models for computer vision good conformal
#   predictors?](https://arxiv.org/abs/2412.06082) *arXiv*.
# - He, Zhang, Ren and Sun (2016). [Deep residual learning for image
#   recognition](https://arxiv.org/abs/1512.03385). *CVPR*.
# - Wightman, Touvron and Jégou (2021). [ResNet strikes back: an improved training procedure in
#   timm](https://arxiv.org/abs/2110.00476). *arXiv*.
# - Hoffman and Gelman (2014). [The No-U-Turn sampler: adaptively setting path lengths in
#   Hamiltonian Monte Carlo](https://arxiv.org/abs/1111.4246). *JMLR*.
# - Krizhevsky (2009). Learning multiple layers of features from tiny images. *Technical report*.
# - Hendrycks and Dietterich (2019). [Benchmarking neural network robustness to common corruptions
#   and perturbations](https://openreview.net/forum?id=HJz6tiCqYm). *ICLR*.
# - Yang, Shi, Wei, Liu, Zhao, Ke, Pfister and Ni (2023). [MedMNIST v2: a large-scale lightweight
#   benchmark for 2D and 3D biomedical image
#   classification](https://www.nature.com/articles/s41597-022-01721-8). *Scientific Data*.
