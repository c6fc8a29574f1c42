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
# # The Laplace approximation
#
# The methods of Chapters 5 to 7 all change how you train a network. But perhaps you already have a
# trained network, and you cannot afford to train it again. **Can we give a trained network a
# posterior, with only one more pass through the data?**
#
# We can, by measuring how sharply the loss curves around the trained weights. If a small change in
# a weight makes the loss rise quickly, then the data determine that weight precisely. If the loss
# hardly changes, then the weight is uncertain. The Laplace approximation turns this curvature into
# a Gaussian distribution over the weights.
#
# *You will be able to*
#
# - derive the Laplace approximation, and compute it for a small network;
# - make it cheap enough for a large network, with the last layer and Kronecker factors;
# - choose its prior precision by the marginal likelihood;
# - decide which method of Chapters 4 to 8 to try on your own network.
#
# *You need* the JAX primer, Chapter 4, Taylor series and eigenvalues. The last sections also use
# temperature scaling and credible sets from Chapter 1. *The notebook runs* in under a minute on two CPU
# cores, with no download.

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
import haiku as hk
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
import pandas as pd
from helpers import (
    conformal,
    data,
    diagrams,
    metrics,
    plots,
    posteriors,
    toy,
)
from jax import flatten_util
from scipy import optimize, special, stats

plots.use_book_style()
pd.set_option("display.float_format", "{:.3f}".format)
PINK = plots.COLOURS["laplace"]

# %% [markdown]
# ## From a parabola to a Gaussian
#
# Recall from Chapter 4 that the posterior is proportional to $e^{-E(w)}$. The energy $E(w)$ is the
# negative log posterior up to a constant. It equals the summed training loss, with weight decay.
# Training finds a minimum of the energy, which we write as $\hat w$.
#
# Near a minimum, a smooth function looks like a parabola. And if the energy is a parabola, then
# $e^{-E(w)}$ has the shape of a Gaussian density. Figure 8.1 shows these two steps for a model with
# one weight.


# %% label="parabola" tags=["hide-input"] mystnb={"image": {"alt": "Diagram of the Laplace approximation for one weight. On the left, a parabola touches the negative log posterior at its minimum, near 2. On the right, the corresponding Gaussian has its peak at the same place as the posterior, but the posterior has a shorter left tail and a longer right tail."}}
def draw_parabola():
    def height(v):
        return 4 * np.logaddexp(0, -v) + v**2 / 8

    values = np.linspace(-2.5, 7, 600)
    lowest = optimize.minimize_scalar(height).x
    curvature = 4 * special.expit(lowest) * special.expit(-lowest) + 0.25
    parabola = height(lowest) + curvature * (values - lowest) ** 2 / 2
    _, (left, right) = plt.subplots(1, 2, figsize=(diagrams.WIDTH, 2.9))
    for curve, colour, line in (
        (height(values), "black", "-"),
        (parabola, PINK, "--"),
    ):
        density = np.exp(-curve) / np.exp(-curve).sum() / np.diff(values)[0]
        left.plot(values, curve, line, color=colour, lw=2)
        right.plot(values, density, line, color=colour, lw=2)
    left.text(-0.7, 5.7, "energy")
    left.text(5.6, 6.8, "parabola", color=PINK, ha="right", weight="bold")
    left.set(title="Negative log posterior", ylim=(0, 7.5))
    right.text(3.3, 0.25, "posterior")
    line = {"arrowstyle": "-", "color": PINK}
    right.annotate(
        "Gaussian", (0.2, 0.115), (-2.4, 0.36),
        color=PINK, weight="bold", arrowprops=line,
    )  # fmt: skip
    right.set(title="Density", ylim=(0, 0.41))
    for ax, top in (left, height(lowest)), (right, density.max()):
        ax.vlines(lowest, 0, top, color="0.5", linestyle=":")
        ax.set_xticks([0, lowest, 4, 6], ["0", r"$\hat w$", "4", "6"])
        ax.set(xlabel="Weight $w$", yticks=[], xlim=(-2.6, 7.2))


draw_parabola()
plt.show()

# %% [markdown]
# **Figure 8.1.** Fitting a parabola to the negative log posterior is the same as fitting a Gaussian
# to the posterior. On the left, the parabola has the same minimum as the energy, and the same
# curvature at that minimum. On the right, each curve has been turned into a density. A narrower
# parabola would give a narrower Gaussian.
#
# ### One weight
#
# To find the parabola, we write the Taylor expansion of the energy around $\hat w$, up to the
# second order:
#
# $$
# \begin{aligned}
# E(w) \approx {}& E(\hat w) + E'(\hat w)\, (w - \hat w) \\
# & + \tfrac12 E''(\hat w)\, (w - \hat w)^2.
# \end{aligned}
# $$
#
# The slope $E'(\hat w)$ is zero, because $\hat w$ is a minimum. We write $H = E''(\hat w)$ for the
# second derivative, and we call it the **curvature**. This leaves
#
# $$
# E(w) \approx E(\hat w) + \tfrac12 H\, (w - \hat w)^2. \tag{8.1}
# $$
#
# Now we put this parabola into the posterior:
#
# $$
# \begin{aligned}
# p(w \mid \mathcal D) &\propto e^{-E(w)} \\
# &\approx e^{-E(\hat w)}\, e^{-H (w - \hat w)^2 / 2} \\
# &\propto e^{-H (w - \hat w)^2 / 2}.
# \end{aligned}
# $$
#
# The last line drops a factor that does not depend on $w$. What remains is a Gaussian with mean
# $\hat w$ and variance $1 / H$. This Gaussian is the **Laplace approximation** to the posterior.
# The inverse of a variance is called a **precision**, so the curvature of the energy is the
# precision of the Gaussian.
#
# Let us work out the example in Figure 8.1. The model gives class 1 the probability
# $p = \operatorname{sigmoid}(w) = 1 / (1 + e^{-w})$. We have seen four examples, all of class 1.
# The prior is a Gaussian with mean 0 and precision $\lambda = 0.25$. The sigmoid's derivative is
# $p (1 - p)$, so
#
# $$
# \begin{aligned}
# E(w) &= -4 \log p + \tfrac12 \times 0.25\, w^2, \\
# E'(w) &= -4 (1 - p) + 0.25\, w, \\
# E''(w) &= 4\, p (1 - p) + 0.25.
# \end{aligned}
# $$
#
# The minimum is at $\hat w \approx 1.97$, where $p \approx 0.877$. You can check that the slope is
# zero there: $4 \times 0.123$ and $0.25 \times 1.97$ are both about 0.49. The curvature is
# $H \approx 4 \times 0.877 \times 0.123 + 0.25 \approx 0.68$. So the Gaussian has a standard
# deviation of $1 / \sqrt{0.68} \approx 1.21$.
#
# Notice that the precision is a sum. Each example adds some curvature, and the prior adds
# $\lambda$. So more data give a narrower Gaussian.
#
# Notice also that the approximation uses only what happens at $\hat w$. The true posterior in
# Figure 8.1 has a longer tail on the right than on the left, and a Gaussian cannot show this.
#
# ### Many weights
#
# With $P$ weights, the curvature becomes a $P \times P$ matrix. It is called the **Hessian**, and
# its entries are the second derivatives $H_{jj'} = \partial^2 E / \partial w_j \partial w_{j'}$ at
# $\hat w$. The same steps give a parabola in $P$ dimensions, and a Gaussian $q$ whose covariance
# matrix is the inverse of the Hessian:
#
# $$
# \begin{aligned}
# E(w) &\approx E(\hat w) + \tfrac12 (w - \hat w)^\top H\, (w - \hat w), \\
# q(w) &= \mathcal N(\hat w, H^{-1}).
# \end{aligned}
# \tag{8.2}
# $$
#
# The eigenvectors of $H$ give the axes of this Gaussian. Each eigenvalue is the curvature along its
# eigenvector, so the variance along that axis is one divided by the eigenvalue. Figure 8.2 shows an
# example with two weights.


# %% label="directions" tags=["hide-input"] mystnb={"image": {"alt": "Diagram of a Gaussian over two weights, as a tilted ellipse around the trained weights. A long arrow along the ellipse marks a flat direction, with a small eigenvalue and a large variance. A short arrow across the ellipse marks a steep direction, with a large eigenvalue and a small variance."}}
def draw_directions():
    curvatures, directions = np.linalg.eigh([[2.5, -3.6], [-3.6, 7.9]])
    directions *= np.sign(directions[1])
    half_axes = directions / np.sqrt(curvatures)
    angles = np.linspace(0, 2 * np.pi, 200)
    ellipse = half_axes @ [np.cos(angles), np.sin(angles)]
    _, ax = plt.subplots(figsize=(diagrams.WIDTH, 3.2))
    for radius in 1, 2:
        ax.fill(*radius * ellipse, color=PINK, alpha=0.25, lw=0)
    for end, colour in zip(
        2 * half_axes.T, (diagrams.BLUE, diagrams.ORANGE), strict=True
    ):
        style = {"arrowstyle": "-|>", "color": colour, "lw": 2}
        ax.annotate("", end, (0, 0), arrowprops=style)
    ax.plot(0, 0, "ko")
    ax.text(-0.05, -0.32, r"$\hat w$")
    flat = "flat direction:\nsmall eigenvalue,\nlarge variance"
    steep = "steep direction:\nlarge eigenvalue,\nsmall variance"
    ax.text(1.2, -0.85, flat, color=diagrams.BLUE)
    ax.plot([1.7, 1.3], [0.02, 0.6], color=diagrams.BLUE, lw=0.7)
    ax.text(-0.4, 0.7, steep, color=diagrams.ORANGE, ha="right")
    ax.set(xlabel="$w_1$", ylabel="$w_2$", xticks=[], yticks=[])
    ax.set(xlim=(-2.6, 3.2), ylim=(-1.4, 1.7), aspect="equal")


draw_directions()
plt.show()

# %% [markdown]
# **Figure 8.2.** The Laplace approximation is wide where the energy is flat, and narrow where the
# energy is steep. The arrows are the eigenvectors of the Hessian, and the shaded ellipses reach one
# and two standard deviations. The ellipses are tilted, so the two weights are correlated. The
# mean-field Gaussian of Chapter 6 cannot represent such a correlation.
#
# ## The curvature of a network
#
# ### The two parts of the Hessian
#
# The energy of a classifier is a sum of the losses of its $N$ training examples, plus the prior's
# term $\frac\lambda2 \lVert w \rVert^2$. So we can find the Hessian one example at a time.
#
# For one example, write $f_1, \dots, f_K$ for the network's logits, and $p$ for their softmax. The
# loss is $\ell = -\log p_y$, where $y$ is the true label. Its derivative with respect to logit $k$
# is the **residual** $r_k$. The residual is $p_k - 1$ for the true label, and $p_k$ for every other
# label.
#
# The loss depends on the weights only through the logits. So the chain rule gives its gradient as
#
# $$
# \nabla \ell = \sum_k r_k\, \nabla f_k.
# $$
#
# To differentiate again, we need two matrices. The **Jacobian** $J$ is the $K \times P$ matrix
# whose row $k$ is the gradient $\nabla f_k$. It tells us how the logits change when the weights
# change. The $K \times K$ matrix $\Lambda$ tells us how the residuals change when the logits
# change, so $\Lambda_{kl} = \partial r_k / \partial f_l$. By the chain rule,
#
# $$
# \nabla r_k = \sum_l \Lambda_{kl}\, \nabla f_l.
# $$
#
# Both $r_k$ and $\nabla f_k$ depend on the weights, so the product rule gives two terms. The first
# term is $\sum_k \nabla f_k (\nabla r_k)^\top$. We substitute the formula for $\nabla r_k$, and
# get $\sum_{k,l} \nabla f_k\, \Lambda_{kl}\, (\nabla f_l)^\top$. The gradients are the rows of
# $J$, so this double sum is the matrix product $J^\top \Lambda J$. Therefore
#
# $$
# \nabla^2 \ell
# = \underbrace{J^\top \Lambda\, J}_{\text{Gauss-Newton term}}
# + \underbrace{\sum_k r_k\, \nabla^2 f_k}_{\text{residual term}}.
# \tag{8.3}
# $$
#
# The **Gauss-Newton term** comes from the curvature of the loss as a function of the logits. The
# **residual term** comes from the curvature of the logits as functions of the weights.
#
# The residuals are the first derivatives of the loss with respect to the logits, so $\Lambda$
# holds
# the second derivatives. For a softmax it is
#
# $$
# \Lambda = \operatorname{diag}(p) - p\, p^\top. \tag{8.4}
# $$
#
# Its diagonal entries are $p_k (1 - p_k)$, as in our example with one weight. They are close to
# zero when the prediction is confident. So most of the curvature comes from the examples that have
# uncertain predictions.
#
# ### The Gauss-Newton matrix
#
# In practice, the residual term of Equation (8.3) is usually dropped. There are three reasons.
#
# First, *the residual term can make the Gaussian invalid*. A precision matrix must have only
# positive eigenvalues, because a negative eigenvalue would give a negative variance. The residual
# term can have negative eigenvalues. At an exact minimum, the energy cannot fall in any direction,
# so the other terms must compensate for these negative eigenvalues. But the training of a large
# network never stops at an exact minimum. Its Hessian usually has some negative eigenvalues, and
# then $H^{-1}$ is not a covariance matrix.
#
# The Gauss-Newton term never has this problem. Take any direction $d$ in the space of weights, and
# let
# $e = J d$ be the resulting change in the logits. By Equation (8.4), the curvature in that
# direction is
#
# $$
# e^\top \Lambda\, e = \sum_k p_k e_k^2 - \Big( \sum_k p_k e_k \Big)^2.
# $$
#
# This is the variance of a random number that equals $e_k$ with probability $p_k$. A variance is
# never negative.
#
# Second, *the residual term is often small*. It contains the residuals, which are close to zero
# for the examples that the network fits well. The other residuals have both signs, so they partly
# cancel in the sum over the examples.
#
# Third, *the residual term is expensive*. It needs second derivatives of the network. The
# Gauss-Newton term needs only first derivatives, which backpropagation already provides.
#
# We keep the Gauss-Newton term, sum it over the examples $i$, and add the prior's curvature. The
# result is
# the **generalised Gauss-Newton matrix**, in which $I$ is the identity matrix:
#
# $$
# H \approx \sum_{i=1}^N J_i^\top \Lambda_i J_i + \lambda I. \tag{8.5}
# $$
#
# Every eigenvalue of this matrix is at least $\lambda$, so it always gives a valid Gaussian.
#
# Let us compute it for the small network of Chapter 4, which classifies 90 points on three spiral
# arms. The function `toy.logits(w, x)` runs this network with a vector of 33 weights. First we find
# $\hat w$, with the Adam optimiser.

# %%
problem = toy.load()
x = problem.x
y = problem.y
lam = problem.prior_precision


def energy(w, logits=toy.logits):
    """Return the energy of w (33,), for the network logits(w, x)."""
    log_p = jax.nn.log_softmax(logits(w, x))
    log_likelihoods = log_p[jnp.arange(len(y)), y]
    return -log_likelihoods.sum() + lam / 2 * (w**2).sum()


adam = optax.adam(optax.cosine_decay_schedule(0.05, 3000))


def adam_step(_, state):
    """Return the weights and Adam's state after one step."""
    w, moments = state
    change, moments = adam.update(jax.grad(energy)(w), moments)
    return w + change, moments


initial = hk.transform(problem.network).init(jax.random.key(0), x)
w, unravel = flatten_util.ravel_pytree(initial)  # one vector of 33 weights
w_hat, _ = jax.lax.fori_loop(0, 3000, adam_step, (w, adam.init(w)))

# %% [markdown]
# Now we compute Equation (8.5), and draw 400 samples from the Gaussian. The network is so small
# that JAX can also give us the exact Hessian, so we can look at the term that we dropped.

# %%
jacobian = jax.jit(jax.jacfwd(toy.logits))  # (w, x) to (n, K, 33)


def gauss_newton(w):
    """Return the matrix (33, 33) of Equation (8.5)."""
    H = lam * np.eye(len(w))
    jacobians = np.array(jacobian(w, x))
    for J, p in zip(jacobians, toy.predict(w, x), strict=True):
        Lambda = np.diag(p) - np.outer(p, p)
        H += J.T @ Lambda @ J
    return H


def sample_gaussian(mean, H, draws=400):
    """Return samples (draws, P) from the Gaussian with precision H."""
    root = np.linalg.cholesky(
        np.linalg.inv(H)
    )  # root @ root.T is H's inverse
    xi = np.random.default_rng(0).standard_normal((draws, len(mean)))
    return mean + xi @ root.T


H = gauss_newton(w_hat)
samples = sample_gaussian(w_hat, H)

exact_H = np.array(jax.jit(jax.hessian(energy))(w_hat), float)
for name, matrix in ("Gauss-Newton", H), ("Dropped term", exact_H - H):
    values = np.linalg.eigvalsh(matrix)
    print(f"{name}: eigenvalues from {values[0]:.2f} to {values[-1]:.2f}")

# %% [markdown]
# The dropped term has negative eigenvalues, as we warned. For this small network, it is also not
# very small. Its largest eigenvalue is more than a quarter of the largest eigenvalue of the
# Gauss-Newton matrix. So dropping this term changes the Gaussian noticeably. We will measure the
# effect on the predictions later in the chapter.
#
# ## Predicting with the linearised network
#
# To make a prediction, we average the predictions of the samples. The obvious way is to put each
# sample into the network. This often works badly, and the Gauss-Newton matrix tells us why.
#
# Consider the **linearised network**, which is the first-order Taylor expansion of the logits in
# the weights:
#
# $$
# f^{\text{lin}}_w(x) = f_{\hat w}(x) + J(x)\, (w - \hat w). \tag{8.6}
# $$
#
# It is linear in the weights $w$, but it is still a nonlinear function of the input $x$. At
# $\hat w$ it has the same logits and the same Jacobian as the original network. Its logits have no
# second derivatives in the weights, so the residual term of Equation (8.3) is exactly zero.
#
# The Gauss-Newton matrix is therefore the *exact* Hessian of the linearised network's energy. Our
# Gaussian describes that network, so we should also predict with that network (Immer et al., 2021).
#
# Figure 8.3 shows what goes wrong in the original network. It uses a tiny network that multiplies
# two weights, and the data say that the output $w_1 w_2$ should be close to 2.


# %% label="valley" tags=["hide-input"] mystnb={"image": {"alt": "Diagram of the same Gaussian samples of two weights, drawn twice. The samples lie along a straight line. On the left, the original network fits the data only in a curved valley, and many samples lie outside it. On the right, the linearised network's valley is straight, and the samples lie inside it."}}
def draw_valley():
    noise = 0.15
    prior = 1.0
    centre = np.full(2, np.sqrt(2 - prior * noise**2))
    precision = np.outer(centre, centre) / noise**2 + prior * np.eye(2)
    random = np.random.default_rng(0)
    drawn = random.multivariate_normal(centre, np.linalg.inv(precision), 40)
    first, second = np.meshgrid(*2 * [np.linspace(-0.5, 3.5, 300)])
    outputs = {
        "Original network": first * second,
        "Linearised network": centre[0] * (first + second - centre[0]),
    }
    _, axes = plt.subplots(1, 2, figsize=(diagrams.WIDTH, 2.9), sharey=True)
    for ax, (title, output) in zip(axes, outputs.items(), strict=True):
        band = [2 - 2.5 * noise, 2 + 2.5 * noise]
        ax.contourf(first, second, output, band, colors=["0.8"])
        ax.plot(*drawn.T, "o", color=PINK, ms=3.5, mec="0.2", mew=0.4)
        ax.plot(*centre, "k*", ms=10)
        pointer = {"arrowstyle": "-", "color": "0.3"}
        ax.annotate(r"$\hat w$", centre, centre + 0.5, arrowprops=pointer)
        ax.set(title=title, xlabel="$w_1$", xticks=[], yticks=[])
        ax.set(xlim=(-0.5, 3.5), ylim=(-0.5, 3.5), aspect="equal")
    line = {"arrowstyle": "-", "color": "0.3"}
    axes[0].annotate(
        "fits the data", (0.7, 2.9), (1.2, 2.9), arrowprops=line
    )
    axes[0].annotate("samples", (2.1, 0.55), (0.1, -0.2), arrowprops=line)
    axes[0].set_ylabel("$w_2$")


draw_valley()
plt.show()

# %% [markdown]
# **Figure 8.3.** Samples from the Gaussian fit the data in the linearised network, but many of them
# do not fit the data in the original network. The grey band contains the weights that fit the data.
# Both panels show the same samples, and the star is $\hat w$. The samples spread along a straight
# line, in the direction of the smallest curvature. The original network's band bends away from
# this line.
#
# We can measure this effect on the spirals. Suppose that the energy really is the parabola of
# Equation (8.2). Along an axis with curvature $h$, the Gaussian has the standard deviation
# $1 / \sqrt h$. So a sample moves a distance $z / \sqrt h$, where $z$ is a standard normal. This
# raises the energy by $\frac12 h (z / \sqrt h)^2 = z^2 / 2$, whatever $h$ is.
#
# There are 33 axes, and the mean of $z^2$ is 1, so a sample's energy would be $33 / 2 = 16.5$ above
# the minimum, on average. We compare this value with the true rise, in both networks.


# %%
def linearised(w, x):
    """Return the logits (n, K) of Equation (8.6)."""
    return toy.logits(w_hat, x) + jacobian(w_hat, x) @ (w - w_hat)


def predict(logits, samples, x):
    """Return the probabilities (S, n, K) of each sample."""
    each_sample = jax.vmap(logits, in_axes=(0, None))
    return special.softmax(each_sample(samples, x), axis=-1)


networks = {
    "Original network": toy.logits,
    "Linearised network": linearised,
}
for name, logits in networks.items():
    energies = jax.vmap(energy, in_axes=(0, None))(samples, logits)
    rise = energies.mean() - energy(w_hat)
    accuracy = (predict(logits, samples, x).argmax(axis=-1) == y).mean()
    print(f"{name}: rise {rise:.0f}, training accuracy {accuracy:.0%}")

# %% [markdown]
# In the original network, the energy rises by about 100, and a typical sample misclassifies about
# 30% of the training points. In the linearised network, the rise is much closer to 16.5.
#
# Figure 8.4 compares the predictions with those of NUTS, the accurate sampler that Chapter 4 used
# as a reference. The top row shows the posterior predictive distribution, which is the average of
# the samples' predictions. The bottom row shows the mutual information, which is large where the
# samples make different predictions.

# %% label="linearised" tags=["hide-input"] mystnb={"image": {"alt": "Maps for NUTS and two uses of the same Laplace samples. In the original network, they give a pale map with high mutual information everywhere, even on the data. In the linearised network, they keep the classes on the data, but the mutual information is still higher than that of NUTS."}}
whole_network = {
    name: predict(logits, samples, problem.grid)
    for name, logits in networks.items()
}
toy.compare(whole_network).set_size_inches(7.5, 5)
plt.show()

# %% [markdown]
# **Figure 8.4.** The same samples predict better in the linearised network than in the original
# network. In the original network they disagree everywhere, even on the training points. In the
# linearised network they agree better near the training points, but in many places they still
# disagree much more than the samples of NUTS. Black marks values above the end of the colour scale.
# The middle and right columns use the same 400 samples from the Gauss-Newton Gaussian on the toy
# spirals.
#
# Even for the linearised network, the Gaussian is too wide here. The reason is that the parabola
# underestimates how fast the loss rises. A training point that is far from every decision boundary
# adds almost no curvature at $\hat w$. Yet a sample can move a boundary past that point, and then
# the point's loss becomes large. The curvature at $\hat w$ gives no warning of this.
#
# ## Making it cheap
#
# The matrix $H$ has $P^2$ entries. The paper that this book studies (Scemama and Kapusta, 2024)
# uses a network with 1.5 million weights, so its $H$ would have more than two trillion entries. The
# paper avoids this matrix by using only the last layer, and by factorising that layer's Hessian.
#
# ### Use only the last layer
#
# The first approximation keeps all the earlier layers fixed at their trained values. Only the last
# layer gets a Gaussian, as Figure 8.5 shows.


# %% label="last_layer" tags=["hide-input"] mystnb={"image": {"alt": "Diagram of last-layer Laplace. An input passes through the earlier layers, whose weights are fixed, and becomes a vector of features. The features pass through the last layer, whose weights are Gaussian, and become the logits."}}
def draw_last_layer():
    ax = diagrams.canvas(height=1.9)
    ax.text(0.3, 1.1, "input\n$x$", ha="center", va="center")
    body = diagrams.box(ax, 1.4, 1.1, "\nEarlier\nlayers\n", diagrams.GREY)
    head = diagrams.box(ax, 3.45, 1.1, "\nLast\nlayer\n", PINK)
    ax.text(4.6, 1.1, "logits\n$f$", ha="center", va="center")
    diagrams.arrow(ax, (0.55, 1.1), body)
    diagrams.arrow(ax, body, head)
    diagrams.arrow(ax, head, (4.33, 1.1))
    ax.text(2.45, 1.22, "features", ha="center")
    ax.text(2.45, 0.85, r"$\phi(x)$", ha="center")
    ax.text(1.4, 0.3, "fixed weights", ha="center", color=diagrams.GREY)
    ax.text(
        3.45,
        0.3,
        "Gaussian weights",
        ha="center",
        color=PINK,
        weight="bold",
    )


draw_last_layer()
plt.show()

# %% [markdown]
# **Figure 8.5.** Last-layer Laplace treats only the last layer as uncertain. The earlier layers run
# once for each input, however many samples we draw.
#
# The $D$ inputs of the last layer are called the **features**, $\phi(x)$. The last layer has a
# $D \times K$ matrix of weights $W$, and $K$ biases $b$:
#
# $$
# f = W^\top \phi + b. \tag{8.7}
# $$
#
# These logits are already linear in $W$ and $b$. So we do not need to linearise anything, and the
# Gauss-Newton matrix is the exact Hessian for this layer.
#
# From now on we write $\delta$ for the prior precision of the last layer. It has its own letter
# because people often choose it after training, so it can differ from the $\lambda$ of training.
# Until we discuss that choice, we set $\delta = \lambda$.
#
# ### Kronecker factors
#
# Even the last layer can be too large. It has $DK$ weights, so its Hessian has $(DK)^2$ entries.
# Fortunately, this Hessian has a regular pattern.
#
# The weight $W_{jk}$ connects feature $j$ to logit $k$. It affects only that logit, and the
# derivative is $\partial f_k / \partial W_{jk} = \phi_j$. If we put these derivatives into
# $J^\top \Lambda J$, then for one example we get
#
# $$
# \frac{\partial^2 \ell}{\partial W_{jk}\, \partial W_{j'k'}}
# = \underbrace{\phi_j\, \phi_{j'}}_{\text{features}} \times \underbrace{\Lambda_{kk'}}_{\text{classes}}.
# $$
#
# Every entry is an entry of the matrix $\phi \phi^\top$, multiplied by an entry of $\Lambda$. A
# matrix with this pattern is called a **Kronecker product**, and we write it as
# $\phi \phi^\top \otimes \Lambda$. To build a Kronecker product, replace each entry of the first
# matrix by that entry times the whole second matrix.
#
# Figure 8.6 shows an example with two features, $\phi = (1, 2)$, and two classes, $p = (0.5, 0.5)$.
# You can check its $\Lambda$ with Equation (8.4).


# %% label="kronecker" tags=["hide-input"] mystnb={"image": {"alt": "Diagram of a Kronecker product. A two by two matrix for the features, with entries 1, 2, 2 and 4, and a two by two matrix for the classes, with entries of plus and minus a quarter, make a four by four matrix. Each of its four coloured blocks is the class matrix multiplied by the feature entry of the same colour."}}
def draw_kronecker():
    ax = diagrams.canvas(height=2.6)
    of_features = np.outer([1, 2], [1, 2])
    of_classes = np.diag([0.5, 0.5]) - np.outer([0.5, 0.5], [0.5, 0.5])
    tints = np.array([["#CCE3F0", "#CCECE3"], ["#FAECCC", "#F5D9E8"]])
    written = {0.25: "¼", 0.5: "½"}

    def matrix(entries, left, side, colours):
        top = 1.3 + side * len(entries) / 2
        for (row, column), entry in np.ndenumerate(entries):
            corner = np.array(
                [left + side * column, top - side * (row + 1)]
            )
            colour = colours[row, column]
            ax.add_patch(
                plt.Rectangle(corner, side, side, fc=colour, ec="0.5")
            )
            text = written.get(abs(entry), f"{abs(entry):g}")
            text = "−" + text if entry < 0 else text
            ax.text(
                *corner + side / 2, text, ha="center", va="center", size=13
            )

    matrix(of_features, 0.1, 0.45, tints)
    matrix(of_classes, 1.45, 0.45, np.full((2, 2), "white"))
    blocks = tints.repeat(2, axis=0).repeat(2, axis=1)
    matrix(np.kron(of_features, of_classes), 2.9, 0.48, blocks)
    for at, sign in (1.225, r"$\otimes$"), (2.625, "="):
        ax.text(at, 1.3, sign, ha="center", va="center", size=16)
    for at, rise, above, below in (
        (0.55, 0.45, r"features $\phi\phi^\top$", r"$D \times D$"),
        (1.9, 0.45, r"classes $\Lambda$", r"$K \times K$"),
        (3.86, 0.96, "curvature", r"$DK \times DK$"),
    ):
        ax.text(at, 1.4 + rise, above, ha="center")
        ax.text(at, 1.08 - rise, below, ha="center")


draw_kronecker()
plt.show()

# %% [markdown]
# **Figure 8.6.** Two small matrices describe all the curvature that one example gives to the last
# layer. Each coloured block on the right is $\Lambda$, multiplied by the entry of $\phi \phi^\top$
# that has the same colour.
#
# The Hessian is the sum of $N$ such products, one for each example $i$. Unfortunately, a sum of
# Kronecker products is not usually a Kronecker product. So the second approximation replaces each
# example's $\phi_i \phi_i^\top$ by its average over the training set (Ritter et al., 2018). The
# average is the same for every example, so we can take it out of the sum:
#
# $$
# \begin{aligned}
# \sum_i \phi_i \phi_i^\top \otimes \Lambda_i &\approx A \otimes B, \\
# A &= \frac1N \sum_i \phi_i \phi_i^\top, \\
# B &= \sum_i \Lambda_i.
# \end{aligned}
# \tag{8.8}
# $$
#
# The matrices $A$ and $B$ are the **Kronecker factors**. We can compute both in one pass through
# the data. The approximation would be exact if every example had the same $\Lambda_i$, because we
# could then take this common matrix out of the sum. In reality,
# $\Lambda_i$ depends on the predicted probabilities, and these depend on the features. So the
# approximation is rough.
#
# In return, we store only $D^2 + K^2$ numbers. The table counts them for a network with $D = 512$
# features.
#
# | Classes $K$ | Entries in the Hessian, $(DK)^2$ | Entries in the factors, $D^2 + K^2$ |
# |---|---|---|
# | 10 | 26 million | 0.26 million |
# | 1,000 | 262,000 million | 1.26 million |
#
# After we add the prior, the precision of $W$ is $A \otimes B + \delta I$. For simplicity, we also
# treat the biases as independent of $W$. A bias is like a weight whose feature is
# always 1, so the precision of the biases is $B + \delta I$.
#
# ### The variance of the logits
#
# The logits are a linear function of Gaussian weights, so the logits at a new input are Gaussian
# too. Their mean is the output of the trained network. We now find their variance, without ever
# building the large matrix.
#
# Let $A$ have eigenvectors $v_j$ with eigenvalues $a_j$. Each $v_j$ is a direction in the space of
# features, and $a_j$ measures how large the training features were in that direction.
#
# Let $B$ have eigenvectors $u_l$ with eigenvalues $\beta_l$. Each $u_l$ is a direction in the space
# of logits, and $\beta_l$ is the curvature of the training loss in that direction. All these
# eigenvectors have length 1.
#
# From one direction of each kind, we can make the matrix $v_j u_l^\top$, which has the same shape
# as $W$. Think of $W$ as one long vector of $DK$ weights. Each matrix $v_j u_l^\top$ is then a
# direction in which these weights can change. These $DK$ directions are the axes of the Gaussian,
# like the arrows in Figure 8.2. The precision along the axis $v_j u_l^\top$ is
# $a_j \beta_l + \delta$. The derivation below proves this.
#
# What happens to the logits if we add $v_j u_l^\top$ to $W$? By Equation (8.7), they change by
#
# $$
# (v_j u_l^\top)^\top \phi = (v_j^\top \phi)\, u_l.
# $$
#
# A sample from the Gaussian adds a random multiple of $v_j u_l^\top$ to $W$. This random multiple
# has the variance $1 / (a_j \beta_l + \delta)$. So the logits change in the direction $u_l$, with
# the variance $(v_j^\top \phi)^2 / (a_j \beta_l + \delta)$. The axes are independent, so their
# variances add. The biases add one more term. The variance of the logits in the direction $u_l$ is
# therefore
#
# $$
# \sigma_l^2 = \underbrace{\sum_j \frac{(v_j^\top \phi)^2}{a_j \beta_l + \delta}}_{\text{weights}}
# + \underbrace{\frac1{\beta_l + \delta}}_{\text{biases}}.
# \tag{8.9}
# $$
#
# Let us train on only the example of Figure 8.6, with $\delta = 1$. Then $A$ has the eigenvector
# $v_1 = (1, 2) / \sqrt5$ with $a_1 = 5$, and the eigenvector $v_2 = (2, -1) / \sqrt5$ with
# $a_2 = 0$. The factor $B$ is that figure's $\Lambda$. Take $u_l = (1, -1) / \sqrt2$, which raises
# one logit and lowers the other. Multiplying $u_l$ by $B$ halves it, so $\beta_l = 0.5$.
#
# The precision is $5 \times 0.5 + 1 = 3.5$ for $v_1$, and $0 + 1 = 1$ for $v_2$. For the biases it
# is $0.5 + 1 = 1.5$. Now compare two inputs:
#
# - The familiar features $\phi = (1, 2)$ give $v_1^\top \phi = \sqrt5$ and $v_2^\top \phi = 0$.
#   The variance is $(\sqrt5)^2 / 3.5 + 1 / 1.5 \approx 2.1$.
# - The unfamiliar features $\phi = (2, -1)$ give $v_1^\top \phi = 0$ and $v_2^\top \phi = \sqrt5$.
#   The variance is $(\sqrt5)^2 / 1 + 1 / 1.5 \approx 5.7$.
#
# In general, the variance is large if an input has large features in a direction where the training
# features were small. This is how the method can notice an unfamiliar input.
#
# <details><summary>Derivation: the variance of the logits</summary>
#
# We list the entries of $W$ row by row, as one vector of length $DK$. Listed in this way, the
# matrix $v_j u_l^\top$ becomes the vector $v_j \otimes u_l$. (This is the Kronecker product of two
# matrices that have one column each.)
#
# We need one standard rule: $(A \otimes B)(v \otimes u) = A v \otimes B u$. You can check it by
# writing out one entry of each side. The rule gives
#
# $$
# \begin{aligned}
# (A \otimes B)(v_j \otimes u_l) &= A v_j \otimes B u_l \\
# &= a_j \beta_l\, (v_j \otimes u_l).
# \end{aligned}
# $$
#
# Therefore $v_j \otimes u_l$ is an eigenvector of the precision $A \otimes B + \delta I$, and its
# eigenvalue is $a_j \beta_l + \delta$.
#
# A Gaussian has independent coordinates along its eigenvectors. So we can write a sample in terms
# of independent standard normal numbers $\xi_{jl}$ and $\xi_l$:
#
# $$
# \begin{aligned}
# W - \hat W &= \sum_{j, l} \frac{\xi_{jl}\, v_j u_l^\top}{\sqrt{a_j \beta_l + \delta}}, \\
# b - \hat b &= \sum_l \frac{\xi_l\, u_l}{\sqrt{\beta_l + \delta}}.
# \end{aligned}
# $$
#
# By Equation (8.7), the logits change by $(W - \hat W)^\top \phi + (b - \hat b)$. The component of
# this change in the direction $u_l$ is
#
# $$
# \sum_j \frac{\xi_{jl}\, v_j^\top \phi}{\sqrt{a_j \beta_l + \delta}}
# + \frac{\xi_l}{\sqrt{\beta_l + \delta}}.
# $$
#
# Its terms are independent, so their variances add, which gives Equation (8.9). Different
# directions $u_l$ use different random numbers, so the components in different directions are
# independent too.
#
# </details>
#
# Here are Equations (8.8) and (8.9) for the spirals.

# %%
params = unravel(w_hat)  # the trained weights, by layer


def features_and_logits(x):
    """Return the trained network's features (n, D) and logits (n, K)."""
    phi = np.tanh(x @ params["first"]["w"] + params["first"]["b"])
    f = phi @ params["last"]["w"] + params["last"]["b"]
    return np.array(phi, float), np.array(f, float)


train_phi, train_f = features_and_logits(x)  # the one pass through the data
train_p = special.softmax(train_f, axis=1)
A = train_phi.T @ train_phi / len(x)
B = np.diag(train_p.sum(axis=0)) - train_p.T @ train_p
a, v = np.linalg.eigh(A)  # the eigenvectors are the columns of v
beta, u = np.linalg.eigh(B)  # eigh puts the smallest eigenvalue first


def logit_variances(phi, delta, beta=beta):
    """Return the variances (n, K) of Equation (8.9)."""
    precisions = np.outer(a, beta) + delta  # (D, K)
    from_weights = (phi @ v) ** 2 @ (1 / precisions)
    from_biases = 1 / (beta + delta)
    return from_weights + from_biases


phi, f = features_and_logits(problem.grid)  # every point of the map
sigma2 = logit_variances(phi, delta=lam)

# %% [markdown]
# ## From Gaussian logits to probabilities
#
# The posterior predictive distribution is the mean of the softmax over these Gaussian logits. This
# mean has no exact formula. A rule that approximates it is called a **link approximation**, or a
# **link** for short.
#
# The **Monte Carlo link** draws many samples of the logits, applies the softmax to each sample, and
# averages the results. It becomes exact as the number of samples grows. It is also cheap, because
# we do not run the network again for each sample.
#
# ### The probit link
#
# The **probit link** uses a formula in place of samples (MacKay, 1992). We derive it for two
# classes. There the probability of class 1 is the sigmoid of a single logit $f$. Let $f$ be
# Gaussian, with mean $\mu$ and variance $s^2$. Figure 8.7 shows the effect that the formula must
# describe.


# %% label="probit" tags=["hide-input"] mystnb={"image": {"alt": "Diagram of averaging a sigmoid over a Gaussian logit. On the left, a wide Gaussian is centred at a logit of 2, under a sigmoid curve. The sigmoid at the mean is 0.88, but the mean of the sigmoid is only 0.73. On the right, the mean probability falls towards a half as the standard deviation grows, and the probit formula follows the exact curve closely."}}
def draw_probit():
    quantiles = stats.norm.ppf(np.linspace(0.0005, 0.9995, 1000))
    spread = np.sqrt(24 / np.pi)
    values = np.linspace(-6, 10, 300)
    _, (left, right) = plt.subplots(
        1, 2, figsize=(diagrams.WIDTH, 2.9), sharey=True
    )
    bump = 2 * stats.norm.pdf(values, 2, spread)
    left.fill_between(values, bump, color=PINK, alpha=0.4, lw=0)
    left.text(2.3, 0.03, "Gaussian", ha="center", size=10)
    left.plot(values, special.expit(values), color="black")
    left.text(4, 1.03, "sigmoid")
    at_mean = special.expit(2)
    averaged = special.expit(2 + spread * quantiles).mean()
    left.plot(2, at_mean, "ko")
    left.text(1, at_mean, f"{at_mean:.2f}", ha="right")
    left.plot(2, averaged, "o", color=diagrams.BLUE)
    label = f"average\n{averaged:.2f}"
    left.text(3, averaged + 0.04, label, color=diagrams.BLUE, va="top")
    left.set(xlabel="Logit $f$", ylabel="Probability", ylim=(0, 1.13))
    left.set_xticks([-4, 0, 2, 8])

    spreads = np.linspace(0, 8, 50)
    exact = special.expit(2 + np.outer(spreads, quantiles)).mean(axis=1)
    formula = special.expit(2 / np.sqrt(1 + np.pi * spreads**2 / 8))
    right.plot(spreads, exact, color=diagrams.BLUE, lw=2)
    right.plot(spreads, formula, "--", color=diagrams.ORANGE, lw=2)
    right.text(2.2, 0.8, "probit formula", color=diagrams.ORANGE)
    right.annotate(
        "exact average", (spreads[20], exact[20]), (0, 0.45),
        color=diagrams.BLUE,
        arrowprops={"arrowstyle": "-", "color": diagrams.BLUE},
    )  # fmt: skip
    right.set_xlabel("Standard deviation $s$")


draw_probit()
plt.show()

# %% [markdown]
# **Figure 8.7.** Uncertainty in a logit moves the average probability towards one half. On the
# left, the shaded Gaussian (not to scale) is the distribution of a logit with mean 2. Logits
# above the mean can raise the probability only a little, but logits below the mean can lower it a
# lot. On the right, we keep the mean at 2 and vary the standard deviation.
#
# The derivation uses two facts about $\Phi$, the distribution function of the standard normal.
# First, $\Phi$ has nearly the same shape as the sigmoid. With the constant $c = \sqrt{\pi / 8}$,
# which makes their slopes equal at zero, $\operatorname{sigmoid}(f) \approx \Phi(c f)$. Second, the
# mean of $\Phi$ over a Gaussian has an exact formula. So we replace the sigmoid by $\Phi$, take the
# mean, and change back to the sigmoid:
#
# $$
# \begin{aligned}
# \mathbb E[\operatorname{sigmoid}(f)] &\approx \mathbb E[\Phi(c f)] \\
# &= \Phi\left( \frac{c \mu}{\sqrt{1 + c^2 s^2}} \right) \\
# &\approx \operatorname{sigmoid}\left( \frac{\mu}{\sqrt{1 + \pi s^2 / 8}} \right).
# \end{aligned}
# \tag{8.10}
# $$
#
# <details><summary>Derivation: the exact formula in the second line</summary>
#
# Let $z$ be a standard normal that is independent of $f$. By the definition of $\Phi$, the mean of
# $\Phi(c f)$ is the probability that $z \le c f$, or that $z - c f \le 0$. The difference $z - c f$
# is Gaussian, with mean $-c \mu$ and variance $1 + c^2 s^2$. So the probability that it is at most
# zero is $\Phi(c \mu / \sqrt{1 + c^2 s^2})$.
#
# </details>
#
# On the left of Figure 8.7, $\mu = 2$ and $s^2 = 7.6$, so the denominator is about
# $\sqrt{1 + 3} = 2$. The
# formula gives $\operatorname{sigmoid}(1) = 0.73$, which agrees with the exact average to two
# decimal places.
#
# For more than two classes, the usual rule shrinks each logit in the same way, and then applies the
# softmax. So we need the variance $s_k^2$ of each logit $k$. But Equation (8.9) gives the variance
# $\sigma_l^2$ along each direction $u_l$, and we must convert it.
#
# Write $u_{lk}$ for entry $k$ of $u_l$. A move of length 1 along $u_l$ changes logit $k$ by
# $u_{lk}$. So this direction adds $u_{lk}^2 \sigma_l^2$ to the variance of logit $k$. We sum over
# the directions, shrink each mean logit $f_k$, and apply the softmax:
#
# $$
# \begin{aligned}
# s_k^2 &= \sum_l u_{lk}^2\, \sigma_l^2, \\
# \tilde f_k &= f_k \big/ \sqrt{1 + \pi s_k^2 / 8}, \\
# p &\approx \operatorname{softmax}(\tilde f_1, \dots, \tilde f_K).
# \end{aligned}
# \tag{8.11}
# $$
#
# This resembles the temperature scaling of Chapter 1, which divides all the logits by a constant.
# Here the divisor depends on the input and on the class.
#
# We now have every part of the method that the paper calls LAPLACE: the last layer, Kronecker
# factors and the probit link. The code computes both links, and checks our probit against the
# package's `posteriors.Laplace`.


# %%
def monte_carlo(f, sigma2, draws=300):
    """Return the probabilities (draws, n, K) of samples of the logits."""
    xi = np.random.default_rng(0).standard_normal((draws, 1, len(u)))
    changes = (np.sqrt(sigma2) * xi) @ u.T
    return special.softmax(f + changes, axis=-1)


def probit(f, sigma2):
    """Return the probabilities (n, K) of Equation (8.11)."""
    s2 = sigma2 @ (u**2).T
    return special.softmax(f / np.sqrt(1 + np.pi * s2 / 8), axis=1)


by_sampling = monte_carlo(f, sigma2)
by_probit = probit(f, sigma2)

trained = posteriors.from_weights(problem.network, params)
method = posteriors.Laplace(prior_precision=lam, link="probit")
fitted = posteriors.fit(
    method, problem.network, (x, y), start=trained, progress=False
)
difference = np.abs(fitted.predict(problem.grid) - by_probit).max()
print(f"Largest difference from the package: {difference:.0e}")

# %% [markdown]
# The two implementations agree. Figure 8.8 shows the predictions of the two links.

# %% label="links" tags=["hide-input"] mystnb={"image": {"alt": "Maps for NUTS and for last-layer Laplace with each link. With the Monte Carlo link, the uncertain regions between the classes are narrower than those of NUTS, and the mutual information is lower. With the probit link, the region of confident predictions is smaller. The probit link has no samples, so its panel of mutual information is empty."}}
links = {"Monte Carlo link": by_sampling, "Probit link": by_probit}
toy.compare(links).set_size_inches(7.5, 5)
plt.show()

# %% [markdown]
# **Figure 8.8.** The two links give different predictions from the same Gaussian, and the probit
# link is less confident. The probit link draws no samples, so it has no mutual information to show.
# The middle and right columns use last-layer Laplace on the toy spirals, with $\delta = 0.25$.
#
# ### Why the two links disagree
#
# The two links are meant to compute the same average, so why do they differ? Equation (8.11) uses
# the variance of each logit, but it ignores the correlations between the logits.
#
# Here is an extreme example. Take the two logits $(2, 0)$, which give the first class a probability
# of 0.88. Add the *same* Gaussian noise, of variance 7.6, to both logits. A softmax does not change
# when we add one number to all its inputs, so the true average is still 0.88. But the probit link
# sees two uncertain logits, and divides both by 2. It gives the first class only 0.73.
#
# Last-layer Laplace always contains noise of this kind. Adding one number to all the logits does
# not change the loss, so the loss has no curvature in that direction. Therefore $B$ always has an
# eigenvalue $\beta_1 = 0$. Its eigenvector $u_1$ has all its entries equal to $1 / \sqrt K$. We put
# $\beta_1 = 0$ into Equation (8.9), and use the fact that the eigenvectors $v_j$ are orthonormal:
#
# $$
# \begin{aligned}
# \sigma_1^2 &= \sum_j \frac{(v_j^\top \phi)^2}{\delta} + \frac1\delta \\
# &= \frac{\lVert \phi \rVert^2 + 1}{\delta}.
# \end{aligned}
# \tag{8.12}
# $$
#
# This variance comes only from the prior, so more data do not reduce it. It has no effect on the
# Monte Carlo link. But it does affect the probit link. In Equation (8.11), $u_{1k}^2 = 1 / K$ for
# every $k$, so this variance adds $\sigma_1^2 / K$ to every $s_k^2$. We can test this explanation
# by setting $\sigma_1^2$ to zero.

# %%
without_first = sigma2.copy()
without_first[:, 0] = 0
for name, probs in (
    ("Monte Carlo link", by_sampling.mean(axis=0)),
    ("Probit link", by_probit),
    ("Probit link, without that variance", probit(f, without_first)),
):
    print(f"{name}: mean confidence {probs.max(axis=1).mean():.3f}")

# %% [markdown]
# The confidence is the largest predicted probability, and we averaged it over the map. Without the
# variance in Equation (8.12), most of the difference between the links disappears. The probit link
# is then slightly more confident than the Monte Carlo link, because Equation (8.11) is still an
# approximation.
#
# The library that the paper used includes this variance in its probit link (Daxberger et al.,
# 2021). Our package's probit link includes it too, so that we can reproduce the paper. But the
# package's default is the Monte Carlo link, which does not have this problem.
#
# ## How close are these approximations to the posterior?
#
# The table compares each version of the Laplace approximation with NUTS, on the parts of the map
# that are more than 0.5 from every training point. The total variation distance is half the sum of
# the absolute differences between a version's probabilities and those of NUTS. Smaller is better.
# The mutual information should match the value for NUTS.
#
# We include two more rows for comparison. One is the trained network alone, which is the baseline
# that an approximation should improve on. The other is the Gaussian with the exact Hessian, used in
# the original network. This is the version that NumPyro offers as `AutoLaplaceApproximation`.

# %% tags=["hide-input"]
exact_samples = sample_gaussian(w_hat, exact_H)
versions = {
    "The trained network alone": [special.softmax(f, axis=1)],
    "All weights, Gauss-Newton, original network": whole_network[
        "Original network"
    ],
    "All weights, Gauss-Newton, linearised network": whole_network[
        "Linearised network"
    ],
    "All weights, exact Hessian, original network": toy.predict(
        exact_samples
    ),
    "Last layer, Monte Carlo link": by_sampling,
    "Last layer, probit link": by_probit,
}
measured = toy.distances(versions)
comparison = measured.iloc[:, [1, 3]].clip(lower=0)
comparison.columns = [
    "Total variation distance",
    "Mutual information (nats)",
]
comparison.style.format(precision=3, na_rep="no samples")

# %% [markdown]
# The result is disappointing. **Four of the five versions are farther from NUTS than the trained
# network alone.** Only the last layer with the Monte Carlo link is closer, and it is only slightly
# closer. For comparison, the samplers of Chapter 7 are within about 0.02 of NUTS.
#
# The mutual information shows two different errors. The three versions that use all the weights
# have too much mutual information, because their Gaussians are too wide. The last layer has too
# little. All its samples share the same features, while the samples of NUTS also disagree about the
# features.
#
# The table also shows that the dropped term of the Hessian matters for this network. Compare the
# two rows that use the original network. The distance from NUTS is about 0.24 with the Gauss-Newton
# matrix, and about 0.12 with the exact Hessian. Linearising removes much of the error of the
# Gauss-Newton version, but the exact Hessian in the original network is still closer to NUTS. So
# our advice to linearise applies to the Gauss-Newton matrix, which is the matrix that we can use
# in a large network.
#
# ## Choosing the prior precision
#
# Equations (8.9) and (8.12) show that the prior precision $\delta$ controls the variance in every
# direction that the data do not determine. How should we choose it?
#
# In principle, $\delta$ should equal the $\lambda$ of training, because the trained weights are a
# minimum only under that prior. This is the package's default. But we have made many
# approximations, so people often treat $\delta$ as a setting to tune. One way is to choose the
# value that predicts best on validation data. Another way needs no validation data, and we derive
# it now.
#
# ### The marginal likelihood
#
# Write $\theta$ for the weights and biases of the last layer, $\hat\theta$ for their trained
# values, and, from now on, $P$ for their number. The **marginal likelihood** is the probability of
# the training
# labels, averaged over all the values of $\theta$ that the prior allows:
#
# $$
# p(\mathcal D \mid \delta) = \int p(\mathcal D \mid \theta)\, p(\theta \mid \delta)\, d\theta. \tag{8.13}
# $$
#
# It is the normalising constant in Bayes' rule, and some authors call it the *evidence*. We choose
# the $\delta$ that makes it largest. Figure 8.9 shows why this gives a sensible prior.


# %% label="marginal_likelihood" tags=["hide-input"] mystnb={"image": {"alt": "Diagram of three Gaussian priors over one weight, above one another, with the same likelihood. A prior that is too narrow hardly overlaps the likelihood. A prior that is too wide is low everywhere. A prior of medium width gives the product of prior and likelihood the largest area."}}
def draw_marginal_likelihood():
    values = np.linspace(-6, 8, 800)
    likelihood = np.exp(-((values - 2.5) ** 2) / (2 * 0.7**2))
    _, axes = plt.subplots(3, figsize=(diagrams.WIDTH, 4.2), sharex=True)
    priors = [("Too narrow", 0.7), ("Best", 2.4), ("Too wide", 12)]
    for ax, (name, spread) in zip(axes, priors, strict=True):
        prior = stats.norm.pdf(values, 0, spread)
        product = prior * likelihood
        area = product.sum() * np.diff(values)[0]
        ax.plot(values, 0.25 * likelihood, ":", color="0.3")
        ax.plot(values, prior, color=diagrams.BLUE)
        ax.fill_between(values, product, color=diagrams.ORANGE, lw=0)
        ax.text(-6, 0.23, name, weight="bold")
        ax.text(4.2, 0.1, f"area {area:.2f}", color=diagrams.ORANGE)
        ax.set(yticks=[], ylim=(0, 0.6 if spread < 1 else 0.3))
        ax.spines["left"].set_visible(False)
    axes[0].get_gridspec().set_height_ratios([2, 1, 1])
    axes[0].text(0.6, 0.48, "prior", color=diagrams.BLUE)
    axes[0].text(2.2, 0.28, "likelihood", color="0.3")
    axes[2].set(xlabel=r"Weight $\theta$", xticks=[0])


draw_marginal_likelihood()
plt.show()

# %% [markdown]
# **Figure 8.9.** The marginal likelihood prefers a prior that is neither too narrow nor too wide.
# The orange region is the prior multiplied by the likelihood, and its area is the marginal
# likelihood. A narrow prior gives almost no probability to the weights that fit the data. A wide
# prior spends most of its probability on weights that do not fit the data. The dotted likelihood is
# the same in all three rows. Its peak value is 1, and it is not drawn to scale.
#
# The integral in Equation (8.13) has no exact formula, but our parabola makes it easy. The Gaussian
# prior has the density
#
# $$
# p(\theta \mid \delta) = \left( \frac{\delta}{2\pi} \right)^{P/2} e^{-\delta \lVert \theta \rVert^2 / 2}.
# $$
#
# The energy of the last layer is
# $E(\theta) = -\log p(\mathcal D \mid \theta) + \frac\delta2 \lVert \theta \rVert^2$. The
# likelihood multiplied by the prior's exponential is therefore $e^{-E(\theta)}$. So
#
# $$
# \begin{aligned}
# p(\mathcal D \mid \delta) &= \left( \frac{\delta}{2\pi} \right)^{P/2} \int e^{-E(\theta)}\, d\theta \\
# &\approx \left( \frac{\delta}{2\pi} \right)^{P/2} e^{-E(\hat\theta)}\, \frac{(2\pi)^{P/2}}{\sqrt{\det H}} \\
# &= e^{-E(\hat\theta)} \sqrt{\frac{\delta^P}{\det H}}.
# \end{aligned}
# $$
#
# The second line replaces the energy by the parabola of Equation (8.2). We must then integrate an
# unnormalised Gaussian density with precision $H$. This integral is $(2\pi)^{P/2} / \sqrt{\det H}$.
# To see this, integrate along each of the $P$ axes in turn. An axis with curvature $h$ gives the
# factor $\sqrt{2\pi / h}$, and the product of the curvatures is the determinant $\det H$. In the
# third line, the factors of $2\pi$ cancel.
#
# Now write the $P$ eigenvalues of $H$ as $h_j + \delta$, where $h_j$ is the curvature that comes
# from the data. Then $\delta^P / \det H$ is the product of the $P$ ratios
# $\delta / (h_j + \delta)$. Finally, we take logarithms and write out the energy:
#
# $$
# \begin{aligned}
# \log p(\mathcal D \mid \delta) \approx {}& \log p(\mathcal D \mid \hat\theta) \\
# & - \frac\delta2 \lVert \hat\theta \rVert^2 \\
# & - \frac12 \sum_j \log \frac{h_j + \delta}{\delta}.
# \end{aligned}
# \tag{8.14}
# $$
#
# The first term measures how well the trained network fits the data. We treat it as a constant,
# because we do not train the network again for each $\delta$. This is one more approximation,
# because the minimum would move if we changed the prior.
#
# The second term penalises a large $\delta$, which is a prior that is too narrow for the trained
# weights. The third term is called the **complexity penalty**. It penalises a small $\delta$, which
# is a prior that is much wider than the posterior. These are the two failures in Figure 8.9.
#
# We can test the formula on our example with one weight. There
# $p(\mathcal D \mid \hat w) = 0.877^4 \approx 0.59$, and the two penalties are
# $0.25 \times 1.97^2 / 2 \approx 0.49$ and $\frac12 \log (0.68 / 0.25) \approx 0.50$. So the
# marginal likelihood is about $0.59\, e^{-0.99} \approx 0.22$. Numerical integration of
# Equation (8.13) gives 0.23.
#
# With Kronecker factors, we already know every $h_j$. For the weights they are the products of an
# eigenvalue of $A$ and an eigenvalue of $B$. For the biases they are the eigenvalues of $B$. So it
# costs almost nothing to try many values of $\delta$.

# %%
theta, _ = flatten_util.ravel_pytree(params["last"])
squared_norm = float(theta @ theta)
h = np.concatenate([np.outer(a, beta).ravel(), beta])


def log_marginal_likelihood(delta):
    """Return Equation (8.14), without its constant first term."""
    too_narrow = delta / 2 * squared_norm
    too_wide = np.log((h + delta) / delta).sum() / 2
    return -too_narrow - too_wide


deltas = np.geomspace(1e-3, 1e3, 601)
chosen = max(deltas, key=log_marginal_likelihood)
print(f"The marginal likelihood chooses δ = {chosen:.2f}.")
print(f"We trained with λ = {lam}.")

# %% [markdown]
# The chosen value is close to the precision that we trained with. Figure 8.10 shows the marginal
# likelihood, and shows how much the choice of $\delta$ matters for each link.

# %% label="prior_precision" tags=["hide-input"] mystnb={"image": {"alt": "Two plots against the prior precision, on a log scale. Left: the log marginal likelihood has one peak, marked by a vertical line. Right: the mean confidence rises with the precision towards that of the trained network. It rises steeply for the probit link, from below a half, and only slightly for the Monte Carlo link."}}
some = deltas[::50]
confidences = {"probit": [], "Monte Carlo": []}
for delta in some:
    variances = logit_variances(phi, delta)
    sampled = monte_carlo(f, variances).mean(axis=0)
    confidences["probit"].append(probit(f, variances).max(axis=1).mean())
    confidences["Monte Carlo"].append(sampled.max(axis=1).mean())
network_confidence = special.softmax(f, axis=1).max(axis=1).mean()

figure, (left, right) = plt.subplots(1, 2, figsize=(7.3, 3.3))
shown = deltas[deltas < 2.5]
left.semilogx(shown, [log_marginal_likelihood(d) for d in shown], "k")
left.set_ylabel("Log marginal likelihood\n(up to a constant)")
right.axhline(
    network_confidence, color=plots.COLOURS["sgd"], linestyle="--"
)
right.text(1e3, 0.96, "trained network", c=plots.COLOURS["sgd"], ha="right")
right.semilogx(some, confidences["Monte Carlo"], "o-", color="0.25", ms=4)
right.text(7e-4, 0.82, "Monte Carlo", color="0.25", size=10)
right.semilogx(some, confidences["probit"], "v-", color=PINK)
right.text(6e-3, 0.4, "probit", color=PINK, weight="bold")
right.set(ylabel="Mean confidence", ylim=(0.35, 1.02))
for ax in left, right:
    ax.axvline(chosen, ymax=0.85 if ax is right else 1, c="0.4", ls=":")
    ax.set_xlabel(r"Prior precision $\delta$")
plt.show()

# %% [markdown]
# **Figure 8.10.** The prior precision has a large effect on the probit link, and a small effect on
# the Monte Carlo link. The dotted line marks the $\delta$ with the largest marginal likelihood. It
# is the same $\delta$ in both panels, but the right panel covers a wider range. The confidence is
# averaged over the map of the toy spirals, for last-layer Laplace.
#
# A large $\delta$ makes every variance small, so both links give the prediction of the trained
# network.
#
# When $\delta$ is small, the confidence of the Monte Carlo link stops falling. This link is not
# affected by the direction $u_1$. All the remaining $\beta_l$ are positive. If every $a_j$ is
# positive too, then the remaining denominators in Equation (8.9) stay positive as $\delta$
# approaches zero, and those variances stop growing.
# The confidence of the probit link keeps falling, because the variance in
# Equation (8.12) grows without limit.
#
# Figure 8.11 lets you see the effect on two kinds of prediction set. A credible set ("cred") takes
# the most probable labels until their probabilities add up to 95%. A threshold set ("thr") is the
# conformal set of Chapter 2. It keeps every label whose probability reaches a threshold, and
# calibration data decide this threshold.

# %% [markdown]
# <!-- interactive: prior -->

# %% [markdown]
# **Figure 8.11.** With the probit link, a small prior precision makes the credible sets much
# larger, but it hardly changes the size of the thr sets. This interactive figure appears on the
# book's website. Move the slider to change $\delta$, and watch the map of the toy spirals and the
# two set sizes.
#
# Why do the thr sets change so little? A small $\delta$ makes the predictions less confident, for
# the calibration examples as well as for the test examples. The conformal threshold moves with the
# calibration scores, so nearly the same labels pass it.
#
# ## Fitting it to your own network
#
# The package can fit LAPLACE to any Haiku network that ends in a dense layer. We train a small
# network on 2,500 handwritten digits from MNIST, and pass the trained network to `posteriors.fit`
# as `start`.

# %%
WIDTH = 32
EPOCHS = 30


def digit_network(images):
    """Return the logits (n, 10) of images (n, 28, 28, 1)."""
    pixels = hk.Flatten()(images)
    return hk.nets.MLP([WIDTH, WIDTH, 10])(pixels)


digits = data.load_digits()
sgd = posteriors.fit(
    posteriors.SGD(epochs=EPOCHS),  # its prior precision is 5
    digit_network,
    digits.train,
    validation=digits.validation,
    progress=False,
)


def fit_laplace(**settings):
    """Return last-layer Laplace around the SGD network."""
    method = posteriors.Laplace(**settings)
    return posteriors.fit(
        method, digit_network, digits.train, start=sgd, progress=False
    )


default = fit_laplace()  # the Monte Carlo link, and the δ of training
wide = fit_laplace(prior_precision=1, link="mc")
wide_probit = fit_laplace(prior_precision=1, link="probit")
tuned_probit = fit_laplace(prior_precision="evidence", link="probit")
tuned_delta = tuned_probit.history[0]["prior_precision"]
print(f"The marginal likelihood chooses δ = {tuned_delta:.1f}.")

# %% [markdown]
# For your own data, pass a pair `(images, labels)` in place of `digits.train` and of
# `digits.validation`. If you trained the network elsewhere, wrap its weights with
# `posteriors.from_weights`, as we did for the spirals. On a GPU, raise `WIDTH` to 512 and `EPOCHS`
# to 100.
#
# We made four fits. The fits `default` and `wide` use the Monte Carlo link, with $\delta = 5$ (the
# value used in training) and $\delta = 1$. The fit `wide_probit` uses the probit link, as the
# paper does. The paper does
# not state its $\delta$, so we use 1, which is the default of the paper's library. The option
# `"evidence"` chooses $\delta$ by the marginal likelihood.
#
# A fair comparison needs a baseline that is just as cheap. Temperature scaling (Guo et al., 2017)
# also changes a trained network's probabilities without more training. We choose its temperature
# $T$ to minimise the negative log likelihood (NLL) of the validation labels.


# %%
def scale(probs, T):
    """Return the probabilities (n, K) after dividing the logits by T."""
    return special.softmax(np.log(probs) / T, axis=1)


validation_probs = sgd.predict(digits.validation.images)


def validation_nll(T):
    """Return the NLL of the validation labels at the temperature T."""
    return metrics.nll(scale(validation_probs, T), digits.validation.labels)


T = optimize.minimize_scalar(validation_nll, bounds=(0.2, 10)).x
print(f"The validation data choose T = {T:.2f}.")

# %% [markdown]
# The table measures all six models on 2,000 test digits. Each model has an accuracy of about 92%,
# so a calibrated model would have a mean confidence of about 0.92. The last column gives each
# model's NLL minus the NLL of temperature scaling, with a 95% confidence interval for this
# difference. A negative value would mean that the model is better than temperature scaling.

# %% tags=["hide-input"]
images, labels = digits.test
sgd_probs = sgd.predict(images)
test_probs = {
    "SGD": sgd_probs,
    "Temperature scaling": scale(sgd_probs, T),
    "Monte Carlo, δ = 5": default.predict(images),
    "Monte Carlo, δ = 1": wide.predict(images),
    "Probit, δ = 1": wide_probit.predict(images),
    f"Probit, δ = {tuned_delta:.1f}": tuned_probit.predict(images),
}
rows = {}
paired = {}
for name, probs in test_probs.items():
    ratios = test_probs["Temperature scaling"] / probs
    differences = np.log(ratios[np.arange(len(labels)), labels])
    margin = 1.96 * differences.std(ddof=1) / np.sqrt(len(labels))
    paired[name] = differences.mean(), margin
    sets = conformal.credible_sets(probs, alpha=0.05)
    rows[name] = {
        "Mean confidence": probs.max(axis=1).mean(),
        "Size of 95% credible sets": metrics.set_size(sets),
        "NLL": metrics.nll(probs, labels),
        "NLL minus temperature scaling's": (
            "{:+.3f} ± {:.3f}".format(*paired[name]) if margin else ""
        ),
    }
report = pd.DataFrame.from_dict(rows, orient="index")
report.style.format(precision=3)

# %% [markdown]
# First compare the two rows with $\delta = 1$. They use exactly the same Gaussian, but the credible
# sets of the probit link are more than twice as large. So these large sets come from the link, and
# not from the posterior. The marginal likelihood chooses a larger $\delta$, which removes most of
# this effect.
#
# The link also matters for the paper's own network on CIFAR-10. The paper found that LAPLACE's
# credible sets are very large, and that they cover far more than their target. We find the same
# with the probit link. With the Monte Carlo link, the same Gaussian gives much smaller sets, which
# exceed the target by only half as much. The replication report gives the numbers. So whenever you
# report a result for LAPLACE, state both the link and $\delta$.
#
# The two Monte Carlo rows have the mean confidence that is closest to the accuracy. But a mean can
# hide errors on single images, so we judge the models by the NLL, in the last column.
#
# None of the four fits is better than temperature scaling. The probit link with $\delta = 1$ is
# much worse. The other three fits are close to temperature scaling. The confidence intervals of
# the two Monte Carlo fits include zero, so their differences could be chance. The probit link with
# the chosen $\delta$ has a similarly small difference, but its narrower interval excludes zero.
# This is the result for one trained network on clean images.
#
# ## What the Laplace approximation cannot do
#
# **It sees only one minimum.** The posterior of a network has many minima that make different
# predictions (Chapter 5). The curvature at one minimum tells us nothing about the others.
#
# **The last layer sees only the features.** If a strange image has the same features as a familiar
# image, then it gets the same prediction and the same variance.
#
# **It hardly changes the accuracy.** The Gaussian is centred on the trained weights, so the most
# probable class usually stays the same. The method mainly changes how confident the predictions
# are.
#
# ## Which method should you use?
#
# You have now seen several ways to approximate the posterior of a network. Chapters 12, 13 and 22
# test ensembles, mean-field variational inference (MFV), SGHMC and LAPLACE on shifted images.
#
# Any model can raise its coverage by making its sets larger, so those chapters compare methods *at
# equal set size*. Their baseline is one SGD network with temperature scaling, but its temperature
# is not chosen by the NLL. The temperature is set so that the network's prediction sets are as
# large as those of the method being tested. This baseline is called the *temperature control*.
#
# The advice below summarises the results of those chapters, so it is advice about image
# classification.
#
# 1. **Try temperature scaling first.** It needs no new training, and it is hard to beat. Keep it as
#    the baseline for anything else that you try.
# 2. **If you can afford several trainings, use an ensemble.** Train each member separately, in all
#    its layers. In our experiments, only the ensemble repeatedly has higher coverage than its
#    temperature control. MFV and SGHMC have higher coverage only occasionally, and SGHMC often has
#    lower coverage.
# 3. **Do not expect last-layer Laplace to beat temperature scaling.** On shifted images, it gains
#    nothing at equal set size. (Chapter 9 shows a regression problem where it does gain.) Use it
#    when you need something that a temperature cannot give, such as samples of the prediction, or a
#    marginal likelihood.
# 4. **Whichever model you choose, conformalise it.** No posterior guarantees coverage. Choose the
#    model's settings on validation data, and compute the conformal threshold on separate
#    calibration data.
#
# The table gives rough costs, as multiples of the cost of one ordinary network. Here $S$ is the
# number of networks or samples in the average.
#
# | Method | Cost of training | Cost of predicting | What to check |
# |---|---|---|---|
# | Temperature scaling (Chapter 1) | 1 | 1 | That $T$ is chosen on validation data |
# | Ensemble (Chapter 5) | $S$, often 5 | $S$ | That $S$ networks fit in memory |
# | MC dropout (Chapter 5) | 1 | $S$ | The dropout rate |
# | SWAG (Chapter 5) | 1, plus some epochs | $S$ | The step size in those epochs |
# | MFV (Chapter 6) | 1 to 2 | $S$ | That the standard deviations have converged |
# | SGHMC (Chapter 7) | 2 to 100 | $S$ | The kinetic temperature, and $\hat R$ |
# | LAPLACE | 1, plus one pass through the data | About 1 | The link, and $\delta$ |
#
# The conformal guarantee holds only while new inputs come from the same distribution as the
# calibration data. Chapter 11 asks what happens when they do not.
#
# ## What to remember
#
# - The Laplace approximation is a Gaussian centred on the trained weights. Its precision is the
#   curvature of the negative log posterior.
# - The Gauss-Newton matrix drops the part of the Hessian that can have negative eigenvalues. It is
#   the exact Hessian for the linearised network, so its samples predict better in that network than
#   in the original one. Even then, the Gaussian can be too wide.
# - For the last layer, Kronecker factors replace the large Hessian by one small matrix for the
#   features and one for the classes.
# - The probit link includes a variance that cannot change the softmax, so it is less confident than
#   the Monte Carlo link.
# - The marginal likelihood chooses the prior precision without validation data.
# - Try temperature scaling first. In our experiments on images, ensembles improved on it and
#   last-layer Laplace did not.
#
# ## Check yourself
#
# **Q1.** A model has one weight. The data give it a curvature of 3, and the prior precision is 1.
# You collect five times as much data of the same kind. What happens to the standard deviation of
# the Laplace approximation?
#
# <details><summary>A. It is divided by 2</summary>
#
# **Right.** The precision rises from $3 + 1 = 4$ to $15 + 1 = 16$. So the standard deviation falls
# from $1/2$ to $1/4$.
#
# </details>
# <details><summary>B. It is divided by 4</summary>
#
# **No.** The variance is divided by 4. The standard deviation is the square root of the variance.
#
# </details>
# <details><summary>C. It is divided by √5</summary>
#
# **No.** Only the curvature from the data is multiplied by 5. The prior's part of the precision
# stays the same.
#
# </details>
#
# **Q2.** You draw samples of all the weights from the Gauss-Newton Gaussian, and put them into the
# original network. The samples misclassify many training examples, and their average predicts
# poorly. What should you do?
#
# <details><summary>A. Draw more samples, so that the noise averages out</summary>
#
# **No.** More samples would estimate the same poor average more precisely.
#
# </details>
# <details><summary>B. Use a smaller prior precision, to trust the data more</summary>
#
# **No.** The problem is that the samples spread too far along the flat directions. A smaller prior
# precision would make them spread even farther.
#
# </details>
# <details><summary>C. Put the same samples into the linearised network</summary>
#
# **Right.** The Gauss-Newton matrix is the Hessian for the linearised network, so the Gaussian
# describes that network.
#
# </details>
#
# **Q3.** A strange image happens to have the same features $\phi$ as a typical training image. What
# does last-layer Laplace give to the strange image?
#
# <details><summary>A. A larger variance, because it is far from the data</summary>
#
# **No.** The variance depends on the image only through its features.
#
# </details>
# <details><summary>B. The same prediction as for the training image</summary>
#
# **Right.** The earlier layers are fixed. Information that they discard cannot affect the mean or
# the variance of the logits.
#
# </details>
# <details><summary>C. A larger variance, but only with the Monte Carlo link</summary>
#
# **No.** Both links start from the same Gaussian logits.
#
# </details>
#
# **Q4.** You have one trained network, and you want better probabilities. LAPLACE gives larger
# credible sets than the network alone, and they cover more often. What should you do before you
# conclude that its posterior helps?
#
# <details><summary>A. Compare it with temperature scaling, at the same set size</summary>
#
# **Right.** A temperature also makes the sets larger. The posterior helps only if it covers more
# often with sets of the same size.
#
# </details>
# <details><summary>B. Lower the prior precision, and check that the coverage rises further</summary>
#
# **No.** That makes the sets larger again. Larger sets cover more often, with or without a
# posterior.
#
# </details>
# <details><summary>C. Nothing, because higher coverage shows that the posterior helps</summary>
#
# **No.** A set that contains every label always covers, and it tells you nothing.
#
# </details>
#
# ## Exercises
#
# **1.** Can the probit link change which class a network predicts?
#
# <details><summary>Hint</summary>
#
# Begin with equal variances for all the logits. Then try the logits $(4, 3)$, with
# $1 + \pi s_k^2 / 8$ equal to 4 for the first logit and 1 for the second.
#
# </details>
# <details><summary>Solution</summary>
#
# With equal variances, the link divides all the logits by the same number, so their order stays the
# same. With unequal variances, the order can change. The logits $(4, 3)$ become $(2, 3)$, so the
# predicted class changes.
#
# Now subtract 4 from both logits. The logits $(0, -1)$ have the same softmax as $(4, 3)$. But the
# link leaves them at $(0, -1)$, so the predicted class does not change. The result of the probit
# link therefore depends on a constant that is added to all the logits. The exact average of the
# softmax does not depend on such a constant.
#
# </details>
#
# **2.** Suppose that we had a million times as much data, and the same trained weights. The factor
# $B$ would be a million times larger. What would each link predict on the spirals?
#
# <details><summary>Hint</summary>
#
# Pass new eigenvalues to `logit_variances`. The first eigenvalue of $B$ is zero, apart from
# rounding error, so set it to exactly zero.
#
# </details>
# <details><summary>Solution</summary>
#
# ```python
# large_beta = 1e6 * beta
# large_beta[0] = 0
# variances = logit_variances(phi, lam, large_beta)
# for name, probs in (
#     ("Trained network", special.softmax(f, axis=1)),
#     ("Monte Carlo link", monte_carlo(f, variances).mean(axis=0)),
#     ("Probit link", probit(f, variances)),
# ):
#     print(f"{name}: mean confidence {probs.max(axis=1).mean():.3f}")
# ```
#
# The Monte Carlo link gives the prediction of the trained network, as it should when the weights
# are known precisely. The mean confidence of the probit link rises by less than 0.02 from its value
# with the original 90 training points. The variance in Equation (8.12) does not depend on the
# amount of data.
#
# </details>
#
# ## References
#
# - Daxberger, Kristiadi, Immer, Eschenhagen, Bauer and Hennig (2021). [Laplace redux: effortless
#   Bayesian deep learning](https://arxiv.org/abs/2106.14806). *NeurIPS*.
# - Guo, Pleiss, Sun and Weinberger (2017). [On calibration of modern neural
#   networks](https://arxiv.org/abs/1706.04599). *ICML*.
# - Immer, Korzepa and Bauer (2021). [Improving predictions of Bayesian neural nets via local
#   linearization](https://arxiv.org/abs/2008.08400). *AISTATS*.
# - MacKay (1992). [The evidence framework applied to classification
#   networks](https://doi.org/10.1162/neco.1992.4.5.720). *Neural Computation*.
# - Ritter, Botev and Barber (2018). [A scalable Laplace approximation for neural
#   networks](https://openreview.net/forum?id=Skdvd2xAZ). *ICLR*.
# - Scemama and Kapusta (2024). [On the out-of-distribution coverage of combining split conformal
#   prediction and Bayesian deep learning](https://arxiv.org/abs/2311.12688). *TMLR*.
