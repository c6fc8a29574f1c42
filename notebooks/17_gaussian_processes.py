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
# # Gaussian processes
#
# Far from their data, the networks of Chapter 16 gave one class a probability near 1. A Gaussian
# process starts with a high variance everywhere, and only nearby data lower it. But one alone is
# too simple a model for images, and the obvious cure is to stack several. **Why does a Gaussian
# process's variance track the distance from its data, and does a deep one's still do so?**
#
# *You will be able to*
#
# - compute a Gaussian process's posterior and evidence in a few lines of NumPy;
# - split a sparse one's variance into within-data and distributional parts;
# - turn labels into regression targets, and so build a distance-aware classifier;
# - name two ways in which a deep Gaussian process misses an outlier.
#
# *You need* Chapter 16, the ELBO from Chapter 6, and some matrix algebra. *It runs* in about a
# minute on two CPU cores, with no download.
#
# This is the background to the method of Popescu et al. (2022), and reproduces none of their
# results. The formulas are standard, except those marked *our derivation*.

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

import haiku as hk
import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from helpers import gp, metrics, plots, results
from scipy.spatial.distance import cdist, pdist

pd.set_option("display.float_format", "{:.3f}".format)
plt.rcParams["figure.dpi"] = 140
blue, orange, green = (plots.COLOURS[m] for m in ("mfv", "ens", "sghmc"))

# %% [markdown]
# ## A prior over functions
#
# Until now we have put a prior on weights. A **Gaussian process** (GP) puts it on the function $f$
# itself: the values of $f$ at any finite set of inputs are jointly Gaussian, here with mean zero. A
# **kernel** gives their covariances, and ours is the radial basis function (RBF) kernel,
#
# $$
# k(x, x') = \sigma^2 \exp\left(-\frac{\lVert x - x' \rVert^2}{2 \ell^2}\right).
# $$
#
# Each value has variance $\sigma^2$. Two values are nearly equal if their inputs are much closer
# than the **lengthscale** $\ell$, and nearly independent if they are several lengthscales apart. To
# draw a function, take the matrix $K$ of the kernel at some inputs, find its *Cholesky factor*, the
# triangular $L$ with $L L^\top = K$, and multiply standard normal noise by $L$. (In this chapter
# $K$ is always such a matrix, and never the number of classes, and $I$ is the identity matrix.)

# %%
SEED = 0
rng = np.random.default_rng(SEED)


def kernel(a, b, ell):  # with sigma^2 = 1
    return np.exp(-cdist(a, b, "sqeuclidean") / (2 * ell**2))


def factor(points, ell):
    jitter = 1e-8 * np.eye(len(points))  # or rounding may make K singular
    return np.linalg.cholesky(kernel(points, points, ell) + jitter)


def prior_draws(points, ell, count):
    return factor(points, ell) @ rng.normal(size=(len(points), count))


line = np.linspace(-7, 7, 281)
grid = line[:, None]
draws = {ell: prior_draws(grid, ell, 3) for ell in (0.3, 1, 3)}

# %% tags=["hide-input"] mystnb={"image": {"alt": "Three random functions from each of three Gaussian processes. They wiggle quickly at lengthscale 0.3, gently at 1, and hardly at all at 3."}}
row = {"figsize": (8.4, 2.9), "sharey": True, "layout": "constrained"}
figure, axes = plt.subplots(1, 3, **row)
for ax, (length, functions) in zip(axes, draws.items(), strict=True):
    ax.set_prop_cycle(color=[blue, orange, green], ls=["-", "--", ":"])
    ax.plot(line, functions)
    ax.set(xlabel="$x$", title=f"Prior draws, ℓ = {length}")
axes[0].set_ylabel("$f(x)$")
plt.show()

# %% [markdown]
# ## The exact posterior
#
# Suppose that we see $N$ values $y_i = f(x_i) + \text{noise}$, and the noise is Gaussian with
# variance $v_y$. Then $y$ is Gaussian too, with covariance $K_y = K_{ff} + v_y I$, where $K_{ff}$
# is the kernel at the training inputs. The value at a new input $x$ is jointly Gaussian with $y$,
# and their covariances are the vector $k_x$ with entries $k(x, x_i)$. Conditioning one part of a
# Gaussian on the rest gives another Gaussian, with
#
# $$
# \text{mean}(x) = k_x^\top K_y^{-1} y, \qquad v(x) = \sigma^2 - k_x^\top K_y^{-1} k_x.
# $$
#
# <details><summary>Derivation: conditioning a Gaussian</summary>
#
# Let $r = f(x) - k_x^\top K_y^{-1} y$. Its covariance with $y$ is
# $k_x^\top - k_x^\top K_y^{-1} K_y = 0$, and jointly Gaussian variables with no covariance are
# independent. So seeing $y$ fixes $k_x^\top K_y^{-1} y$, and leaves $r$ as it was, with mean 0 and
# variance $\sigma^2 - 2 k_x^\top K_y^{-1} k_x + k_x^\top K_y^{-1} k_x$.
#
# </details>
#
# This posterior is exact, with no sampling. So is the *evidence*, the density of $y$ under the
# prior:
#
# $$
# \log p(y) = -\tfrac12 y^\top K_y^{-1} y - \tfrac12 \log \det (2 \pi K_y).
# $$
#
# The first term is high when the prior fits the data. The second is low when the prior spreads its
# probability over many other data sets. We try this on 60 noisy points of a sine wave, with a gap
# in the middle. `gp.ExactGP` holds the same formulas.

# %%
x = np.r_[rng.uniform(-4, -1.5, 30), rng.uniform(1.5, 4, 30)][:, None]
noise, ell = 0.3**2, 0.8
y = np.sin(2 * x[:, 0]) + noise**0.5 * rng.normal(size=60)

K_y, k_x = kernel(x, x, ell) + noise * np.eye(60), kernel(x, grid, ell)
mean = k_x.T @ np.linalg.solve(K_y, y)
v = 1 - (k_x * np.linalg.solve(K_y, k_x)).sum(axis=0)
_, log_det = np.linalg.slogdet(2 * np.pi * K_y)
evidence = -(y @ np.linalg.solve(K_y, y) + log_det) / 2

exact = gp.ExactGP(x, y, noise=noise, lengthscale=ell)
models = [replace(exact, lengthscale=length) for length in (0.1, ell, 4)]
print(f"log p(y): ours {evidence:.2f}, package {exact.log_evidence():.2f}")


# %% tags=["hide-input"] mystnb={"image": {"alt": "The posterior for three lengthscales. At 0.1 the mean follows the noise. At 0.8 it follows the sine wave, with a band that is narrow at the data and wide in the gap and beyond. At 4 it misses the data, yet its band is narrow."}}
def draw_band(ax, mean, variance):
    """Draw a mean, and two standard deviations on either side."""
    mean, sd = np.ravel(mean), np.sqrt(np.ravel(variance))
    band = mean - 2 * sd, mean + 2 * sd
    ax.fill_between(line, *band, color=blue, alpha=0.2, linewidth=0)
    ax.plot(line, mean, color=blue)


figure, axes = plt.subplots(1, 3, **row)
for ax, model in zip(axes, models, strict=True):
    draw_band(ax, *model.predict(grid)[:2])
    ax.plot(x, y, "k.", markersize=3)
    title = (
        f"ℓ = {model.lengthscale}, log p(y) = {model.log_evidence():.0f}"
    )
    ax.set(xlabel="$x$", title=title)
axes[0].set_ylabel("$f(x)$, mean ± 2 s.d.")
figure.suptitle("Toy sine wave, exact GP", fontsize=11)
plt.show()

# %% [markdown]
# Kernels are usually chosen by their evidence, with no validation set. The middle lengthscale has
# the highest evidence. Its band is narrow at the data, wide in the gap, and the prior's beyond.
#
# ## Distance awareness
#
# Look again at $v(x)$. It is the prior's variance, minus what the data explain, and *it does not
# contain $y$*. Given the kernel, it depends only on where the inputs are.
#
# Let $d$ be the distance from $x$ to the nearest training input, and
# $k^2 = \sigma^4 e^{-d^2 / \ell^2}$ the squared kernel between them. That point alone would explain
# $k^2 / (\sigma^2 + v_y)$, and more points can only explain more. On the other side, none of the
# $N$ entries of $k_x$ exceeds $k$, and no eigenvalue of $K_y$ is below $v_y$. So (*our derivation*)
#
# $$
# \sigma^2 - \frac{N k^2}{v_y} \;\le\; v(x) \;\le\; \sigma^2 - \frac{k^2}{\sigma^2 + v_y}.
# $$
#
# Both sides rise with $d$, and tend to $\sigma^2$. A few lengthscales from the data, the variance
# *must* be near the prior's, in every direction, whatever the labels were. This is Chapter 16's
# distance awareness, and it needed no outliers in training.
#
# It has limits. The distance is the kernel's, so a wrong lengthscale gives wrong variances, as in
# the right-hand panel above. And if each input dimension has its own lengthscale, the evidence
# favours very long ones for dimensions that do not affect $y$. Outliers along those go undetected.
#
# ## The sparse GP
#
# Solving with $K_y$ takes about $N^3$ operations, too many for 50,000 images. A **sparse GP**
# summarises the function by its values $u$ at $M \ll N$ **inducing points** $z_1, \dots, z_M$. It
# learns a Gaussian $q$ over $u$, and fills in the rest of $f$ from the prior (Titsias, 2009;
# Hensman et al., 2013).
#
# The values $u$ are strongly correlated, which makes them hard to optimise. So we *whiten* them:
# write $u = L w$, with $L L^\top = K_{uu}$ the kernel at the inducing points. Then the prior on $w$
# is $\mathcal N(0, I)$. Condition $f(x)$ on $u$ as we did on $y$, with no noise, and you get
#
# $$
# f(x) = \phi(x)^\top w + h(x), \qquad \phi(x) = L^{-1} k_u(x),
# $$
#
# where $k_u(x)$ holds the $M$ values $k(x, z_j)$. The first term is a linear model with $M$
# features, much like Chapter 8's last layer. The second is what those features miss. It is
# independent of $w$, and has the rest of the prior's variance. With
# $q(w) = \mathcal N(m, R R^\top)$, the mean of $f(x)$ is $\phi(x)^\top m$, and its variance has a
# part from each term:
#
# $$
# \begin{aligned}
# v_\text{within}(x) &= \lVert R^\top \phi(x) \rVert^2, \\
# v_\text{dist}(x) &= \sigma^2 - \lVert \phi(x) \rVert^2.
# \end{aligned}
# $$
#
# We choose $m$ and $R$ as in Chapter 6, by maximising the ELBO, a lower bound on $\log p(y)$:
#
# $$
# \sum_i \mathbb E_q \log p(y_i \mid f(x_i)) - \text{KL}\big(q(w) \,\Vert\, \mathcal N(0, I)\big).
# $$
#
# It is a sum over examples, so minibatches will do. With Gaussian noise each term is the log
# likelihood of the mean, minus the variance over $2 v_y$. Then we need no optimiser, for the best
# $q$ is the posterior of a linear regression on $\phi$. If the rows of $A$ are the $\phi(x_i)$, it
# has $R R^\top = (I + A^\top A / v_y)^{-1}$ and $m = R R^\top A^\top y / v_y$, in about $N M^2$
# operations.


# %%
def sparse_gp(z, x, y):
    """Return the mean, v_within and v_dist on the grid, and the ELBO."""
    L, M = factor(z, ell), len(z)
    A, B = (np.linalg.solve(L, kernel(z, at, ell)).T for at in (x, grid))
    cov = np.linalg.inv(np.eye(M) + A.T @ A / noise)  # R R^T
    m = cov @ A.T @ y / noise

    def variances(phi):
        return (phi @ cov * phi).sum(axis=1), 1 - (phi**2).sum(axis=1)

    error = (y - A @ m) ** 2 + sum(variances(A))
    fit = -(np.log(2 * np.pi * noise) + error / noise).sum() / 2
    kl = (np.trace(cov) + m @ m - M - np.linalg.slogdet(cov)[1]) / 2
    return B @ m, *variances(B), fit - kl


def evenly(M):
    half = 1.5 + 2.5 * (np.arange(M // 2) + 0.5) / (M // 2)
    return np.r_[-half, half][:, None]


z = evenly(8)
fits = {n: sparse_gp(z, x.repeat(n, 0), y.repeat(n)) for n in (1, 10)}
elbos = {M: sparse_gp(evenly(M), x, y)[-1] for M in (2, 4, 8, 12, 16)}
pd.DataFrame(elbos, index=["ELBO"]).rename_axis(columns="M")

# %% [markdown]
# As $M$ grows the ELBO rises towards the log evidence printed above, and sixteen inducing points
# come within 0.05 of it. Here are the two variances for $M = 8$. On the right we imitate a larger
# data set by repeating each point ten times.

# %% tags=["hide-input"] mystnb={"image": {"alt": "Above, the sparse GP's fit, with eight inducing points among the data. Below, its two standard deviations. The distributional one is near zero at the inducing points and rises to 1 in the gap and beyond. The within-data one is small among the data and falls to zero far away. With ten times the data only the within-data one shrinks."}}
figure, axes = plt.subplots(
    2, 2, figsize=(8.4, 5), sharex=True, sharey="row", layout="constrained"
)
for (above, below), n in zip(axes.T, fits, strict=True):
    centre, within, dist, _ = fits[n]
    draw_band(above, centre, within + dist)
    above.plot(x, y, "k.", markersize=3)
    above.plot(z, np.full(len(z), -2.3), "k^", label="inducing points")
    above.set_title(f"Toy sine wave, N = {n * len(x)}", fontsize=11)
    below.plot(line, dist**0.5, orange, label="distributional")
    below.plot(line, within**0.5, green, ls="--", label="within-data")
    below.set_xlabel("$x$")
axes[0, 0].set_ylabel("$f(x)$, mean ± 2 s.d.")
axes[1, 0].set_ylabel("Standard deviation")
keys = [*above.lines[-1:], *below.lines]
figure.legend(handles=keys, loc="outside lower center", ncols=3)
plt.show()

# %% [markdown]
# Each of Chapter 16's three kinds of uncertainty now has a variance of its own. With the kernel and
# the inducing points held fixed:
#
# | Kind | Variance | With more data | Far from the data |
# |---|---|---|---|
# | Aleatoric | $v_y$, the noise | stays | stays |
# | Within-data | $v_\text{within}$ | shrinks | falls to 0 |
# | Distributional | $v_\text{dist}$ | stays | rises to $\sigma^2$ |
#
# Popescu et al. (2022) score outliers by the entropy of $h$, which is
# $\frac12 \log (2 \pi e \, v_\text{dist})$. That ranks inputs just as $v_\text{dist}$ does. We
# shall use the *share* $v_\text{dist} / \sigma^2$, which runs from 0 to 1. The epistemic variance,
# in Chapter 4's sense, is the sum $v_\text{within} + v_\text{dist}$.
#
# The split belongs to the approximation: the exact GP has one variance. So $v_\text{dist}$ measures
# distance from the *inducing points*, and tells us about the data only so far as those points cover
# the data and nothing else (Exercise 1).
#
# ## Classification, by regression
#
# Labels are not Gaussian, so the exact formulas do not apply to a classifier. Milios et al. (2018)
# make Gaussian targets from them with Chapter 16's Dirichlet, in three steps.
#
# 1. Let each label stand for a Dirichlet, with $a_k = 1.01$ for its class and $a_k = 0.01$ for the
#    others.
# 2. To draw from a Dirichlet, draw $g_k \sim \text{Gamma}(a_k, 1)$ for each class and divide by the
#    sum. That is a softmax of the $\log g_k$, so these are logits.
# 3. Approximate $\log g_k$ by $\mathcal N(\tilde y_k, \tilde v_k)$. Then $g_k$ has mean
#    $e^{\tilde y_k + \tilde v_k / 2}$, and its variance is $e^{\tilde v_k} - 1$ times the mean's
#    square. Set both to the Gamma's, which are $a_k$, and solve:
#
# $$
# \tilde v_k = \log(1 + 1 / a_k), \qquad \tilde y_k = \log a_k - \tilde v_k / 2.
# $$
#
# Each label is now an observation of every logit, with known noise. That is one regression for each
# class, in which $v_y I$ becomes a diagonal of the $\tilde v$. To predict, draw logits from the
# posterior and average their softmaxes. We use the clouds of Chapter 16, and choose the kernel by
# its evidence. `gp.dirichlet_gp` builds the same model.

# %%
centres = np.array([[-0.6, -1.2], [0.6, -1.2], [0.0, 2.0]])
labels = np.arange(1120) % 3
points = centres[labels] + 0.6 * rng.normal(size=(1120, 2))
train, test = slice(120), slice(120, None)

a = 0.01 + np.eye(3)[labels[train]]
v_tilde = np.log(1 + 1 / a)
y_tilde = np.log(a) - v_tilde / 2
y_tilde -= y_tilde.mean()  # as the prior's mean is 0; no softmax changes
classifier = gp.ExactGP(points[train], y_tilde, noise=v_tilde)
candidates = [
    replace(classifier, variance=s2, lengthscale=length)
    for s2 in (3, 5, 10, 20, 40)
    for length in (0.5, 0.7, 1, 1.4, 2, 2.8, 4)
]
best = max(candidates, key=lambda model: model.log_evidence().item())

axis = np.linspace(-8, 8, 61)
plane = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
angle = np.linspace(0, 2 * np.pi, 200, endpoint=False)
outliers = 7 * np.column_stack([np.cos(angle), np.sin(angle)])
INSIDE, OUTSIDE, MAP = slice(1000), slice(1000, 1200), slice(1200, None)

logits = best.predict(np.concatenate([points[test], outliers, plane]))
samples = gp.softmax_samples(logits.mean, logits.variance)
parts = metrics.uncertainty(samples)
share = np.asarray(logits.variance).mean(axis=1) / best.variance

accuracy = metrics.accuracy(samples.mean(axis=0)[INSIDE], labels[test])
ideal = np.mean(cdist(points[test], centres).argmin(axis=1) == labels[test])
auroc = metrics.auroc(share[INSIDE], share[OUTSIDE])
print(f"Accuracy {accuracy:.3f}; with the true clouds known, {ideal:.3f}")
print(f"AUROC of the logits' variance, for the outliers: {auroc:.3f}")

# %% tags=["hide-input"] mystnb={"image": {"alt": "Three maps of the plane. Among the data, aleatoric entropy is highest along the borders between the clouds. Mutual information and the logits' variance are low around the clouds, and high everywhere else, including the whole circle of outliers."}}
maps = {
    "Aleatoric (nats)": parts.aleatoric,
    "Mutual information (nats)": parts.mutual_information,
    "Logits' variance / $σ^2$": share,
}
figure, axes = plt.subplots(1, 3, figsize=(8, 3.3), layout="compressed")
look = {"origin": "lower", "extent": (-8, 8, -8, 8), "cmap": "magma_r"}
for ax, (name, values) in zip(axes, maps.items(), strict=True):
    image = ax.imshow(values[MAP].reshape(61, 61), vmin=0, vmax=1, **look)
    ax.scatter(*points[train].T, s=1.5, color=blue)
    ax.plot(*outliers.T, "w--", linewidth=0.8)
    ax.set(xlabel="$x_1$", ylabel="$x_2$", title=name)
    ax.label_outer()
figure.colorbar(image, ax=axes, label="In each title's units")
figure.suptitle("Toy clouds, N = 120, Dirichlet-based GP", fontsize=11)
plt.show()

# %% [markdown]
# Compare this with the rays of Chapter 16. The logits' variance is low around the data, and high on
# the whole dashed circle, though training saw no outlier. The accuracy is close to the best
# possible. Far away, the aleatoric entropy and the mutual information reflect only the prior, so
# the variance is the easier score to read.
#
# ## Deep Gaussian processes
#
# Why not stop here? Because distance between pixels suits images poorly: move a digit by two
# pixels, and it is far from itself. We want to *learn* features, as a network does. A **deep GP**
# (Damianou and Lawrence, 2013) feeds one GP's output to the next, as in $f_2(f_1(x))$. Now $f_1$
# can pull apart inputs that should differ, and push together those that should not.
#
# There is no closed-form posterior, because $f_1$ sits inside the kernel of $f_2$. Salimbeni and
# Deisenroth (2017) make each layer a sparse GP, and estimate the ELBO by sampling:
#
# 1. For each example, compute the first layer's mean and variance.
# 2. Draw one value, as mean plus standard deviation times noise, so that gradients pass through it.
# 3. Give that value to the next layer. At the last, take the expected log likelihood.
# 4. Sum over examples, and subtract every layer's KL.
#
# Our test is a step, which is flat almost everywhere and steep in one place. No single lengthscale
# suits both.

# %%
x_step = np.linspace(-2, 2, 60)[:, None]
y_step = np.sign(x_step[:, 0]) + 0.1 * rng.normal(size=60)


@hk.transform
def deep(x):
    hidden = gp.DeepGPLayer(1, inducing=10, identity_mean=False)(x)
    # Given Gaussians, a DeepGPLayer reads one random draw from them.
    return hidden, gp.DeepGPLayer(1, inducing=10, name="last")(hidden)


def deep_elbo(params, key):
    _, f = deep.apply(params, key, x_step)
    return gp.gaussian_elbo(f, y_step, noise=0.01, kl=gp.total_kl(params))


once = {"xla_backend_optimization_level": 0}  # quicker, for code run once
init, apply = (jax.jit(f, compiler_options=once) for f in deep)
key = jax.random.key(SEED)
params, history = gp.maximise(deep_elbo, init(key, x_step), steps=3000)

# Each of 300 copies of the grid gets draws of its own.
hidden, f = jax.device_get(apply(params, key, np.tile(grid, (300, 1, 1))))

candidates = [
    gp.ExactGP(x_step, y_step, noise=0.01, variance=s2, lengthscale=length)
    for s2 in np.geomspace(0.1, 10, 9)
    for length in np.geomspace(0.05, 2, 20)
]
shallow = max(candidates, key=lambda model: model.log_evidence().item())

# %% tags=["hide-input"] mystnb={"image": {"alt": "Two fits to a noisy step. The one-layer GP wiggles along both flat parts. The two-layer GP is flat on both, with a sharp step between them. Beyond the data both bands are wide."}}
figure, axes = plt.subplots(1, 2, **row)
draw_band(axes[0], *shallow.predict(grid)[:2])
draw_band(axes[1], f.mean.mean(0), f.variance.mean(0) + f.mean.var(0))
axes[0].set(title=f"One layer: log p(y) = {shallow.log_evidence():.0f}")
axes[1].set(title=f"Two layers: ELBO = {history[-200:].mean():.0f}")
for ax in axes:
    ax.plot(x_step, y_step, "k.", markersize=3)
    ax.set(xlabel="$x$", xlim=(-3.5, 3.5))
axes[0].set_ylabel("$f(x)$, mean ± 2 s.d.")
figure.suptitle("Toy step", fontsize=11)
plt.show()

# %% [markdown]
# To fit the step, one layer needs a short lengthscale, and then it wiggles everywhere. Two layers
# fit both parts. Their ELBO is only a lower bound on their log evidence, and it still exceeds the
# best that one layer reached.
#
# ## Feature collapse
#
# But the last layer measures distance between *features*, and not between inputs. If the earlier
# layers send an outlier to the same place as a familiar input, nothing afterwards can tell them
# apart. This is **feature collapse** (van Amersfoort et al., 2021).
#
# A deep GP's prior tends to do just that (Duvenaud et al., 2014). Popescu et al. (2022) give
# conditions for avoiding it, in a part of their paper that we lacked, so what follows is *our
# derivation*. Take a layer with $D$ independent outputs, and two inputs a distance $d$ apart. In
# each output, the difference between the two values has variance $2 \sigma^2 - 2 k(x, x')$. So the
# distance $d'$ after the layer has
#
# $$
# \begin{aligned}
# \mathbb E\, d'^2 &= 2 D \sigma^2 \big(1 - e^{-d^2 / 2 \ell^2}\big) \\
# &\le \rho \, d^2, \qquad \rho = D \sigma^2 / \ell^2,
# \end{aligned}
# $$
#
# because $1 - e^{-t} \le t$. This shows two ways to collapse.
#
# - **All distances shrink.** If $\rho < 1$, each layer multiplies the mean squared distance by
#   $\rho$ or less, and all inputs merge with depth.
# - **Large distances are capped.** Whatever $\rho$ is, $\mathbb E\, d'^2 \le 2 D \sigma^2$. An
#   input a thousand lengthscales away lands about as far off as one at five.
#
# The usual remedy gives each hidden layer an *identity mean*, so that it computes $x + f(x)$, like
# a residual block. That adds $d^2$ to $\mathbb E\, d'^2$. We send a cloud and a ring of outliers
# through 40 random stacks of each kind, and call an outlier *hidden* if it ends within 0.5 of the
# cloud's nearest point.

# %%
start = np.concatenate([rng.normal(size=(60, 2)), outliers[::4]])


def through_layers(ell, identity):
    layers = [start]
    for _ in range(8):
        layers += [identity * layers[-1] + prior_draws(layers[-1], ell, 2)]
    return layers


def measure(features):
    nearest = cdist(features[60:], features[:60]).min(axis=1)
    return pdist(features, "sqeuclidean").mean(), np.mean(nearest < 0.5)


stacks, collapse = {}, {"The inputs": measure(start)}
for name, prior in {  # D = 2 and sigma^2 = 1, so rho = 2 / ell^2
    "Zero mean, ρ = 0.5": (2, False),
    "Zero mean, ρ = 2": (1, False),
    "Identity mean": (2, True),
}.items():
    stacks[name] = np.array([through_layers(*prior) for _ in range(40)])
    collapse[name] = np.mean([measure(s[-1]) for s in stacks[name]], axis=0)
columns = ["mean squared distance", "share of outliers hidden"]
pd.DataFrame(collapse, columns).T.rename_axis("After 8 layers")

# %% tags=["hide-input"] mystnb={"image": {"alt": "A cloud of familiar points inside a ring of outliers, after 0, 1, 3 and 8 random layers. With rho 0.5 all the points shrink to one spot. With rho 2 they keep some spread, but the outliers are mixed with the cloud. With an identity mean the ring is distorted, but stays mostly apart from the cloud."}}
figure, axes = plt.subplots(
    3, 4, figsize=(8, 6.6), sharex="row", sharey="row", layout="constrained"
)
for panels, (name, stack) in zip(axes, stacks.items(), strict=True):
    for ax, depth in zip(panels, [0, 1, 3, 8], strict=True):
        ax.scatter(*stack[0, depth, :60].T, s=9, color=blue)
        ax.scatter(*stack[0, depth, 60:].T, s=7, color=orange, marker="x")
        ax.set_title(f"Depth {depth}", fontsize=10)
    panels[0].set_ylabel(f"{name}\nFeature 2")
figure.supxlabel("Feature 1", fontsize=10)
figure.suptitle("One stack of each kind. Dots: cloud. Crosses: outliers.")
plt.show()

# %% [markdown]
# The top row shrinks to a spot. The middle row keeps some spread, but one layer is enough to drop
# the ring on to the cloud. So with a zero mean, avoiding $\rho < 1$ is necessary, but not enough.
# The identity mean helps greatly, though it too hides some outliers. And it needs as many outputs
# as inputs. A classifier must somewhere turn hundreds of pixels into a few features, and a linear
# mean that does so ignores most directions.
#
# ## Sampling discards the variance
#
# That was the prior. Does training mend it? Our deep GP on the step has a zero mean, and each of
# its layers records its share $v_\text{dist} / \sigma^2$ in `f.distributional`.

# %% tags=["hide-input"] mystnb={"image": {"alt": "Left: the hidden layer's output against x. Among the data it is narrow, and far away it is a wide band around zero that covers the last layer's inducing points. Right: the distributional share of each layer. The first layer's rises to 1 outside the data. The last layer's stays low everywhere."}}
first, last = (layer.mean(axis=0) for layer in f.distributional)
figure, axes = plt.subplots(1, 2, figsize=(8.4, 3.5), layout="constrained")
for ax in axes:
    ax.axvspan(-2, 2, color="0.93")
    ax.set_xlabel("$x$ (shaded: the data)")
draw_band(axes[0], hidden.mean[0], hidden.variance[0])
axes[0].plot(np.full(10, 7.4), params["last"]["z"], "k<", markersize=4)
axes[0].set_ylabel("$f_1(x)$, mean ± 2 s.d.")
axes[0].set_title("◀ the last layer's inducing points", fontsize=10)
axes[1].plot(line, first, color=orange, label="first layer")
axes[1].plot(line, last, color="black", ls="--", label="last layer")
axes[1].set_ylabel(r"$v_\mathrm{dist} / \sigma^2$, mean over draws")
figure.legend(frameon=False, loc="outside lower right", ncols=2)
figure.suptitle("Toy step, inside the two-layer GP", fontsize=11)
plt.show()

# %% [markdown]
# At $x = 6$ the first layer's share is near 1, so it returns its prior, a wide Gaussian around
# zero. Then we draw one number from that Gaussian. The number usually falls among the last layer's
# inducing points, where the training data also fall, so the last layer's share is low.
#
# The prediction's band was still wide out there, because different draws land on different sides of
# the step. But that spread is like an ensemble's in Chapter 16: it can be high on a border too. In
# this toy we could read $v_\text{dist}$ from the first layer. In a network for images the first
# layer sees only small patches, and an unfamiliar object can be made of familiar patches.
#
# Nor is sampling the only cause. Chapter 19's three-layer GP network for images draws nothing
# between its layers. Here it is, trained on digits by its ELBO alone, and scored on telling rotated
# digits from upright ones.

# %% tags=["hide-input"]
run = results.shipped("digits")
print(run.caption)
turned = pd.read_csv(run.folder / "outliers.csv")
turned = turned.query("variant == 'elbo-only' and dataset == 'rotation'")
turned = turned.assign(degrees=15 * turned["severity"])
turned = turned.pivot_table("auroc", "score", "degrees")
turned.rename_axis("AUROC")

# %% [markdown]
# At every angle, its last layer's distributional variance has an AUROC below 0.8, and below the
# entropy's. So there are two faults: sampling discards the hidden variance, and features collapse.
# To mend the first, we need a layer whose input is the whole Gaussian, and so a kernel between
# distributions. Chapter 19 begins there, and then tries a remedy of our own for the second.
#
# ## What to remember
#
# - A GP's variance is the prior's, minus what nearby data explain. Far away it is the prior's
#   again.
# - A sparse GP's variance has two parts. The within-data part shrinks with more data, and vanishes
#   far away. The distributional part measures distance from the inducing points.
# - Dirichlet-based classification turns labels into regression targets with known noise.
# - A deep GP's last layer measures only distances between features. Outliers can collapse on to
#   familiar features, and sampling discards the variance that would expose them.
#
# ## Check yourself
#
# **Q1.** You shuffle the sine wave's targets, and keep the kernel and noise. What happens to
# $v(x)$?
#
# <details><summary>A. It rises near the data</summary>
#
# **No.** A bad fit lowers the evidence. It could change $v$ only through a refitted kernel or
# noise.
#
# </details>
# <details><summary>B. It rises everywhere</summary>
#
# **No.** Far away it is already $\sigma^2$, which it can never exceed.
#
# </details>
# <details><summary>C. It does not change</summary>
#
# **Right.** The formula holds the inputs, and not $y$. Only the mean changes.
#
# </details>
#
# **Q2.** A sparse GP has $\sigma^2 = 1$. At some input $v_\text{dist} = 0.01$ and
# $v_\text{within} = 0.6$. What would reduce the variance most?
#
# <details><summary>A. More examples near that input</summary>
#
# **Right.** The inducing points span the function there, but their values are poorly determined.
#
# </details>
# <details><summary>B. More inducing points near that input</summary>
#
# **No.** They reduce $v_\text{dist}$, which is only 0.01.
#
# </details>
# <details><summary>C. Nothing, since that is the labels' noise</summary>
#
# **No.** Both parts are variances of $f$. The noise $v_y$ comes on top.
#
# </details>
#
# **Q3.** Zero-mean layers have $D = 8$, $\sigma^2 = 1$ and $\ell = 2$. Will a stack of them keep
# outliers far from familiar inputs?
#
# <details><summary>A. Yes, because ρ is above 1</summary>
#
# **No.** $\rho = 2$ only lets *small* distances grow.
#
# </details>
# <details><summary>B. No, because large distances are capped</summary>
#
# **Right.** After one layer the mean squared distance is at most 16, however far the outlier was.
#
# </details>
# <details><summary>C. No, because ρ is below 1</summary>
#
# **No.** $\rho = 8 \times 1 / 2^2 = 2$.
#
# </details>
#
# ## Exercises
#
# **1.** On the sine wave, move one inducing point to $x = 6$, far from all the data. What are the
# two variances there? Would the outlier score detect an input at 6?
#
# <details><summary>Hint</summary>
#
# Which of the two formulas contains anything that was learnt from the data?
#
# </details>
# <details><summary>Solution</summary>
#
# ```python
# _, within, dist, _ = sparse_gp(np.r_[z[:-1], [[6.0]]], x, y)
# at = abs(line - 6).argmin()
# print(f"Within-data {within[at]:.2f}, distributional {dist[at]:.2f}")
# ```
#
# The two have changed places. At an inducing point $v_\text{dist}$ is zero, and since the data say
# little about the value there, most of the prior's variance now counts as within-data. The sum is
# still high, but the score misses the outlier. So start inducing points on the data, as the
# package's layers do, and remember that training may move them.
#
# </details>
#
# **2.** Put a matrix $B$ before a zero-mean layer, so that it computes $f(Bx)$. Find its $\rho$. To
# stop features from being stretched, a designer scales $B$ down. What is the risk?
#
# <details><summary>Hint</summary>
#
# $B$ stretches no distance by more than its largest singular value, $\lVert B \rVert_2$.
#
# </details>
# <details><summary>Solution</summary>
#
# The GP sees a distance of at most $\lVert B \rVert_2 \, d$, so
# $\rho = D \sigma^2 \lVert B \rVert_2^2 / \ell^2$. A small enough $B$ makes $\rho < 1$, and a stack
# of such layers collapses. An upper bound on stretching keeps near things near, and does nothing to
# keep far things far. Chapter 19's layers have such a bound.
#
# </details>
#
# **3.** Set `identity_mean=True` in the deep GP, and run the chapter again from there. What happens
# to the last figure, and why does that not settle the matter?
#
# <details><summary>Hint</summary>
#
# Far from its inducing points, a layer returns its prior.
#
# </details>
# <details><summary>Solution</summary>
#
# Far away the hidden layer now returns $x$ plus noise, which is beyond the last layer's inducing
# points. So the last layer's share rises too, though later than the first's. With one input and one
# feature, the mean can carry the whole input forward. With 784 pixels and 10 features, a linear
# mean ignores 774 directions, and an outlier along those arrives with an ordinary mean. Only its
# variance differs.
#
# </details>
#
# ## References
#
# - Damianou and Lawrence (2013). Deep Gaussian processes. *AISTATS*.
# - Duvenaud, Rippel, Adams and Ghahramani (2014). [Avoiding pathologies in very deep
#   networks](https://arxiv.org/abs/1402.5836). *AISTATS*.
# - Hensman, Fusi and Lawrence (2013). [Gaussian processes for big
#   data](https://arxiv.org/abs/1309.6835). *UAI*.
# - Milios, Camoriano, Michiardi, Rosasco and Filippone (2018). [Dirichlet-based Gaussian processes
#   for large-scale calibrated classification](https://arxiv.org/abs/1805.10915). *NeurIPS*.
# - Popescu, Sharp, Cole, Kamnitsas and Glocker (2022). [Distributional Gaussian processes layers
#   for out-of-distribution detection](https://arxiv.org/abs/2206.13346). *MELBA*.
# - Salimbeni and Deisenroth (2017). [Doubly stochastic variational inference for deep Gaussian
#   processes](https://arxiv.org/abs/1705.08933). *NeurIPS*.
# - Titsias (2009). Variational learning of inducing variables in sparse Gaussian processes.
#   *AISTATS*.
# - van Amersfoort et al. (2021). [On feature collapse and deep kernel learning for single forward
#   pass uncertainty](https://arxiv.org/abs/2102.11409). *arXiv*.
