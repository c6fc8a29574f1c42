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
# The last three chapters changed how you train. But perhaps you have a trained network already, and
# cannot afford another. **Can we give it a posterior afterwards, with one pass through the data?**
#
# We can, by measuring how sharply the loss curves around it. The paper that this book studies
# (Scemama and Kapusta, 2024) uses a *linearised, last-layer, Kronecker-factored Laplace
# approximation with a probit link*. Each of those words is a shortcut, and we take them in turn.
#
# *You will be able to*
#
# - write the Laplace approximation, for a whole network and for its last layer;
# - predict how the link and the prior precision change its probabilities and sets;
# - choose a way to make your own network Bayesian.
#
# *You need* the JAX primer, Chapter 4 and eigenvalues, and for the real images the three kinds of
# set from Chapters 1 to 3. *It runs* in under a minute on two CPU cores, with no download.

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
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pandas as pd
from helpers import data, plots, results, toy
from helpers.posteriors import SGD, Laplace, fit, from_weights
from jax.flatten_util import ravel_pytree
from numpyro.infer import SVI, Trace_ELBO, init_to_value
from numpyro.infer.autoguide import AutoLaplaceApproximation
from scipy.special import softmax

pd.set_option("display.float_format", "{:.3f}".format)
plt.rcParams["figure.dpi"] = 140
pink = plots.COLOURS["laplace"]

# %% [markdown]
# ## From curvature to a Gaussian
#
# Stand at the bottom of the loss, and nudge a weight. If the loss shoots up, the data have pinned
# that weight down. If it barely moves, they have not. To make that precise, expand the energy $E$,
# minus the log posterior, round the trained weights $\hat w$. The gradient there is zero, so
#
# $$
# E(w) \approx E(\hat w) + \tfrac12 (w - \hat w)^\top H\, (w - \hat w),
# $$
#
# where the **Hessian** $H$ is the matrix of second derivatives. That is a parabola, and
# $e^{-\text{parabola}}$ is a Gaussian. So the **Laplace approximation** to the posterior is
# $\mathcal N(\hat w, H^{-1})$. Unlike Chapter 6's Gaussian, it has correlations. First we need
# $\hat w$, so we train Chapter 4's network on the spirals.

# %%
problem = toy.load()
x, y, lam = problem.x, problem.y, problem.prior_precision


def network(x):
    hidden = jnp.tanh(hk.Linear(5, name="first")(x))
    return hk.Linear(3, name="last")(hidden)


net = hk.without_apply_rng(hk.transform(network))
key = jax.random.key(0)
w, unravel = ravel_pytree(net.init(key, x))


@jax.jit
def logits(w, x):
    return net.apply(unravel(w), x)


def energy(w, logits=logits):
    log_p = dist.Categorical(logits=logits(w, x)).log_prob(y)
    return -log_p.sum() + lam / 2 * (w**2).sum()


def descend(_, state):
    w, moments = state
    change, moments = adam.update(jax.grad(energy)(w), moments)
    return w + change, moments


adam = optax.adam(optax.cosine_decay_schedule(0.05, 3000))
w_map, _ = jax.lax.fori_loop(0, 3000, descend, (w, adam.init(w)))

# %% [markdown]
# The loss depends on $w$ through the logits $f_w(x)$, so the chain rule gives its Hessian two
# parts: the curvature of the loss in the logits, and that of the logits in the weights. The second
# is multiplied by the errors on the training labels. So it tends to be small, and it can be
# negative, which a variance cannot. Dropping it leaves the **generalised Gauss–Newton** matrix:
#
# $$
# \begin{aligned}
# H &\approx \sum_{i=1}^N J_i^\top \Lambda_i J_i + \delta I, \\
# \Lambda_i &= \operatorname{diag}(p_i) - p_i p_i^\top.
# \end{aligned}
# $$
#
# Here $J_i$ is the *Jacobian* at example $i$: the derivative of each of its $K$ logits by each
# weight. The vector $p_i$ holds its predicted probabilities, and $\Lambda_i$ is the curvature of
# its loss in the logits, which vanishes as the top probability nears 1. $I$ is the identity matrix.
# The prior precision has a new letter, $\delta$, because people seldom keep the $\lambda$ of
# training. For now we do.
#
# To drop the logits' curvature is to replace the network by its tangent, the **linearised** network
# $f_{\hat w}(x) + J(x)\, (w - \hat w)$. We draw from the Gaussian, and run both networks.

# %%
jacobian = jax.jit(jax.jacfwd(logits))  # (n, K, weights)


def laplace_draws(delta, draws=400):
    J = np.array(jacobian(w_map, x), float)
    p = softmax(np.array(logits(w_map, x), float), axis=1)
    Lambda = p[:, :, None] * (np.eye(3) - p[:, None, :])
    H = np.einsum("ika,ikl,ilb->ab", J, Lambda, J) + delta * np.eye(33)
    xi = np.random.default_rng(0).standard_normal((draws, 33))
    return w_map + xi @ np.linalg.cholesky(np.linalg.inv(H)).T


def linearised(w, x):
    return logits(w_map, x) + jacobian(w_map, x) @ (w - w_map)


def predict(f, draws):  # (S, points on a grid, K)
    return softmax(jax.vmap(f, (0, None))(draws, problem.grid), axis=-1)


draws, predictions = laplace_draws(lam), {}
for name, f in {"Network": logits, "Linearised": linearised}.items():
    predictions[name] = predict(f, draws)
    rise = jax.vmap(energy, (0, None))(draws, f).mean() - energy(w_map)
    print(f"{name}: on average, a draw raises the energy by {rise:.0f}")

# %% tags=["hide-input"] mystnb={"image": {"alt": "Maps for NUTS and two uses of the same Laplace draws. Run through the network, they give a pale map with high mutual information everywhere, even on the data. Run through its linearisation, they keep the classes on the data, but the mutual information is still higher than that of NUTS."}}
toy.compare(predictions)
plt.show()

# %% [markdown]
# If the parabola were right, the mean rise in energy would be half the number of weights, 16.5.
# Through the network it is about 100, and the draws misclassify many training points. A direction
# that is flat *at* $\hat w$ gets a large variance, but the network is not linear, and further out
# its energy rises steeply. So predict with the linearised network, whose curvature we used (Immer
# et al., 2021).
#
# Even for that network the Gaussian is **still an approximation**, and the rise is above 16.5.
# Its logits are linear in $w$, but a softmax's loss is not quadratic in the logits, as a squared
# error would be. A point far from any border adds almost no curvature at $\hat w$, yet its loss
# climbs steeply once a border crosses it. So here the Gaussian is too wide.
#
# NumPyro's version finds the peak (from ours, to save time), takes the exact Hessian, and leaves
# you to run its draws through the network. It will join our table below.


# %%
def model(x, y):
    w = numpyro.sample("w", dist.Normal(0, lam**-0.5).expand([33]))
    numpyro.sample("y", dist.Categorical(logits=logits(w, x)), obs=y)


start = init_to_value(values={"w": w_map})
guide = AutoLaplaceApproximation(model, init_loc_fn=start)
svi = SVI(model, guide, optax.sgd(1e-3), Trace_ELBO())
peak = svi.run(key, 100, x, y, progress_bar=False).params
gaussian = jax.jit(guide.get_posterior)(peak)
predictions["NumPyro"] = predict(logits, gaussian.sample(key, (400,)))

# %% [markdown]
# ## The last layer, and Kronecker factors
#
# The paper's network has 1.5 million weights, so its $H$ would have two trillion entries.
#
# **Keep only the last layer.** Freeze the rest, and call their outputs the *features* $\phi(x)$.
# The logits $f = W^\top \phi + b$ are linear in $W$ and $b$ already. The derivative of logit $k$ by
# $W_{jk}$ is feature $j$. Write $\phi_i$ for example $i$'s features, and $\phi_{ij}$ for the $j$-th
# of them. The curvature between $W_{jk}$ and $W_{j'k'}$ is then
# $\sum_i \phi_{ij} \phi_{ij'} \Lambda_{i,kk'}$. Each term is a feature part times a class part.
# That is a **Kronecker product**: $A \otimes B$ is the matrix whose block $(j, j')$ is $A_{jj'} B$.
#
# **Treat the two parts as independent,** so that a sum of products becomes a product of sums
# (Ritter et al., 2018). This is rough, since which classes are confused depends on the features.
#
# $$
# \begin{aligned}
# \sum_i \phi_i \phi_i^\top \otimes \Lambda_i &\approx A \otimes B, \\
# A = \frac1N \sum_i \phi_i \phi_i^\top, \quad B &= \sum_i \Lambda_i.
# \end{aligned}
# $$
#
# The biases are taken as independent of $W$, with precision $B + \delta I$. Let $A$ have
# eigenvalues $a_j$ and eigenvectors $v_j$, and $B$ have $\beta_l$ and $u_l$. Then the logits at a
# new input are Gaussian, round the trained network's, and their variance along $u_l$ is
#
# $$
# \sigma_l^2 = \sum_j \frac{(v_j^\top \phi)^2}{a_j \beta_l + \delta} + \frac1{\beta_l + \delta}.
# $$
#
# It is large for features along a $v_j$ that the training set hardly used, where $a_j$ is small.
#
# <details><summary>Derivation: the variance of the logits</summary>
#
# Since $(A \otimes B)(v_j \otimes u_l) = A v_j \otimes B u_l$, the precision
# $A \otimes B + \delta I$ has eigenvectors $v_j \otimes u_l$, with eigenvalues
# $a_j \beta_l + \delta$. Along its eigenvectors a Gaussian has independent coordinates, each with
# one over the eigenvalue for its variance. So, with independent standard normals $\xi$,
#
# $$
# \begin{aligned}
# W - \hat W &= \sum_{j, l} \frac{\xi_{jl}\, v_j u_l^\top}{\sqrt{a_j \beta_l + \delta}}, \\
# b - \hat b &= \sum_l \frac{\xi_l\, u_l}{\sqrt{\beta_l + \delta}}.
# \end{aligned}
# $$
#
# The logits move by $(W - \hat W)^\top \phi + (b - \hat b)$. The coefficient of $u_l$ in that is
#
# $$
# \sum_j \frac{\xi_{jl}\, v_j^\top \phi}{\sqrt{a_j \beta_l + \delta}}
# + \frac{\xi_l}{\sqrt{\beta_l + \delta}}.
# $$
#
# Independent variances add, which gives $\sigma_l^2$. No two $l$ share a $\xi$, so logit $k$ has
# variance $\sum_l u_{lk}^2 \sigma_l^2$.
#
# </details>
#
# We still need the mean of a softmax over Gaussian logits, which has no formula. A rule for it is
# called a **link**. The *Monte Carlo* link draws logits, and averages. The **probit** link uses a
# trick. The sigmoid of $f$ is very like $\Phi(f \sqrt{\pi / 8})$, where $\Phi$ is the standard
# normal's distribution function. And for $z \sim \mathcal N(\mu, s^2)$, the mean of $\Phi(z)$ is
# exactly $\Phi(\mu / \sqrt{1 + s^2})$. So the sigmoid's mean is about the sigmoid of
# $\mu / \sqrt{1 + \pi s^2 / 8}$, which serves for two classes (MacKay, 1992). For more, one shrinks
# logit $k$ by its variance, $s_k^2 = \sum_l u_{lk}^2 \sigma_l^2$ ($u_{lk}$ is entry $k$ of $u_l$):
#
# $$
# p \approx \operatorname{softmax}\left( \frac{f_k}{\sqrt{1 + \pi s_k^2 / 8}} \right).
# $$
#
# It is like Chapter 1's temperature scaling, with a temperature that depends on the input. That
# completes the method that the paper calls LAPLACE. Here it is, beside the package's.

# %%
params = unravel(w_map)


def features_and_logits(x):
    phi = np.tanh(x @ params["first"]["w"] + params["first"]["b"])
    return np.array(phi, float), np.array(logits(w_map, x), float)


phi, f = features_and_logits(x)  # the one pass through the data
p = softmax(f, axis=1)
a, V = np.linalg.eigh(phi.T @ phi / len(phi))  # of A
beta, u = np.linalg.eigh(np.diag(p.sum(axis=0)) - p.T @ p)  # of B


def variances(phi, delta, beta=beta):  # (n, K): along each u[:, l]
    of_weights = (phi @ V) ** 2 @ (1 / (np.outer(a, beta) + delta))
    return of_weights + 1 / (beta + delta)


def probit(f, sigma2):
    return softmax(f / np.sqrt(1 + np.pi / 8 * sigma2 @ (u**2).T), axis=1)


def monte_carlo(f, sigma2, draws=300):  # (S, n, K)
    xi = np.random.default_rng(0).standard_normal((draws, 1, len(u)))
    return softmax(f + (np.sqrt(sigma2) * xi) @ u.T, axis=-1)


phi, f = features_and_logits(problem.grid)
sigma2 = variances(phi, lam)
links = {"Monte Carlo": monte_carlo(f, sigma2), "Probit": probit(f, sigma2)}

start = from_weights(network, params)
method = Laplace(prior_precision=lam, link="probit")
fitted = fit(method, network, (x, y), start=start, progress=False)
difference = fitted.predict(problem.grid) - links["Probit"]
print(f"Largest difference from the package: {abs(difference).max():.0e}")

# %% tags=["hide-input"] mystnb={"image": {"alt": "Maps for NUTS and for last-layer Laplace with each link. With the Monte Carlo link the borders are soft but narrower than those of NUTS, and the mutual information is lower. With the probit the whole map is paler, even deep inside each class."}}
toy.compare(links)
plt.show()
toy.distances({"SGD": [softmax(f, axis=1)]} | predictions | links)

# %% [markdown]
# As in Chapter 4, *distance* is the share of the probability that must move to give NUTS's
# prediction, and *disagreement* is the mutual information between label and weights. Far from the
# data, that is too high for the whole network's Gaussians. (NumPyro's exact Hessian does far better
# through the network than ours, so here the dropped term matters.) The last two rows are the last
# layer's. Its mutual information is too low: all its draws share one set of features, where NUTS's
# do not. (The probit has no samples to compare.) No version is much closer to NUTS than SGD is.
#
# ## A variance that should not count
#
# The two links are meant to compute the *same* average, yet the probit's top probability is several
# points lower. Adding one number to all the logits does not change a softmax, so the loss has no
# curvature along the vector of ones: $\Lambda_i \mathbf 1 = p_i - p_i = 0$. Hence $B$ always has
# the eigenvalue 0, with the eigenvector $\mathbf 1 / \sqrt K$. Along it the variance is the
# prior's, and it adds $(\lVert \phi \rVert^2 + 1) / (K \delta)$ to every $s_k^2$, *however much
# data there is*. In a Monte Carlo draw it moves all the logits together, which the softmax cancels.
# The probit ignores the logits' covariances, so it counts that variance like any other.
#
# Remove it, by passing `sigma2 * [0, 1, 1]`, and most of the gap between the links closes. The
# package's probit keeps it, because the library that the paper used does (Daxberger et al., 2021).
# That is why the package's default link is Monte Carlo.
#
# ## The prior precision
#
# So $\delta$ matters a great deal. In principle it is the precision that we trained with, because
# the trained weights are a peak only under that prior. This is the package's default. But after so
# many shortcuts, $\delta$ is often treated as a free setting, with
# three usual choices: the paper's library's default of 1; the best log loss on validation data; or the
# greatest **evidence**, $p(\mathcal D \mid \delta)$, the probability of the training labels with
# the weights integrated out. With $\theta$ for the last layer's trained weights and biases, and
# $h_j$ for the curvature's eigenvalues without the prior,
#
# $$
# \begin{aligned}
# \log p(\mathcal D \mid \delta) \approx {}
# & \text{constant} - \frac\delta2 \lVert \theta \rVert^2 \\
# & - \frac12 \sum_j \log \frac{h_j + \delta}{\delta}.
# \end{aligned}
# $$
#
# The term in $\theta$ penalises a prior too narrow for the weights that we found. The sum penalises
# one so wide that the data rule out most of it. No validation data are needed.
#
# <details><summary>Derivation: the evidence</summary>
#
# The evidence is the integral of likelihood times prior over the last layer's $P$ parameters. The
# prior's constant is $(\delta / 2\pi)^{P/2}$, so at $\theta$ the integrand is
#
# $$
# p(\mathcal D \mid \theta)\, (\delta / 2\pi)^{P/2}\, e^{-\delta \lVert \theta \rVert^2 / 2}.
# $$
#
# At an offset $d$, our parabola multiplies that by $e^{-d^\top H d / 2}$, whose integral is
# $(2\pi)^{P/2} / \sqrt{\det H}$. The factors of $2\pi$ cancel, and
# $\det H = \prod_j (h_j + \delta)$. Take logarithms, and give each $j$ one of the $P$ factors of
# $\delta$. The constant is $\log p(\mathcal D \mid \theta)$. It is constant only by one more
# shortcut: the peak really moves with $\delta$, and we do not retrain.
#
# </details>

# %%
theta = np.array(ravel_pytree(params["last"])[0])
h = np.maximum([*np.outer(a, beta).ravel(), *beta], 0)
deltas = np.geomspace(1e-3, 1e3, 601)
evidence = -deltas / 2 * (theta @ theta)
evidence -= np.log1p(h / deltas[:, None]).sum(axis=1) / 2
chosen = deltas[evidence.argmax()]
print(f"The evidence chooses {chosen:.2f}. We trained with {lam}.")

# %% tags=["hide-input"] mystnb={"image": {"alt": "The mean top probability against the prior precision, on a log scale. It rises with the precision towards that of SGD: steeply for the probit, from nearly a third, and only slightly for the Monte Carlo link. A vertical line marks the evidence's choice."}}
tops, some = {"Probit": [], "Monte Carlo": []}, deltas[::50]
for s in (variances(phi, delta) for delta in some):
    tops["Probit"].append(probit(f, s).max(axis=1).mean())
    tops["Monte Carlo"].append(monte_carlo(f, s).mean(0).max(1).mean())
figure, ax = plt.subplots(figsize=(7, 3.2), layout="constrained")
pd.DataFrame(tops, some).plot(ax=ax, logx=True, c=pink, style=["v-", "o--"])
ax.axvline(chosen, c="black", linestyle=":", label="greatest evidence")
ax.set(xlabel="Prior precision $\\delta$", ylabel="Mean top probability")
ax.set_title("Toy spirals: last-layer Laplace, over the whole map")
ax.legend(frameon=False, loc="lower right")
plt.show()

# %% [markdown]
# A large $\delta$ pins the weights down, and both links become SGD. As $\delta$ falls, the Monte
# Carlo link levels off, since the data constrain the directions that change the softmax. The probit
# keeps falling, towards a uniform guess, whose credible set holds every label.

# %% [markdown]
# <!-- interactive: prior -->

# %% [markdown]
# ## On real images
#
# `fit` takes any Haiku network that ends in a dense layer, so edit this one freely. We train it on
# 2,500 handwritten digits, and fit LAPLACE in four ways. The first is the paper's, which our
# reproductions keep: the probit and, since it names no value, $\delta = 1$. The last is the
# package's default: Monte Carlo, with the $\delta = 5$ that SGD was trained with. Then we measure cred, thr and aps sets at
# $\alpha = 0.05$, upright and rotated by 45°, calibrating on 500 upright digits in 100 splits.

# %%
WIDTH, EPOCHS = 32, 30  # raise these on a GPU
print("JAX is running on:", jax.default_backend())
dataset, title = data.load_digits(), "MNIST digits"
train, validation, test = dataset.train, dataset.validation, dataset.test


def digit_network(images):
    return hk.nets.MLP([WIDTH, WIDTH, 10])(hk.Flatten()(images))


task = {"network": digit_network, "train": train, "progress": False}
sgd = fit(SGD(epochs=EPOCHS), validation=validation, **task)
ways = {
    "Probit, δ = 1": Laplace(prior_precision=1, link="probit"),
    "Monte Carlo, δ = 1": Laplace(prior_precision=1, link="mc"),
    "Probit, evidence": Laplace(prior_precision="evidence", link="probit"),
    "Monte Carlo, δ = 5": Laplace(),
}
fits = {name: fit(way, start=sgd, **task) for name, way in ways.items()}
by_evidence = fits["Probit, evidence"].history[0]["prior_precision"]
print(f"The evidence chooses δ = {by_evidence:.1f}.")
shifts = {"clean": test.images, "45°": data.rotate(test.images, 45)}
measured = [
    results.Predictions(
        method=name, probs=posterior.predict(images), labels=test.labels,
        dataset=shift, severity=severity,
    )
    for name, posterior in ({"SGD": sgd} | fits).items()
    for severity, (shift, images) in enumerate(shifts.items())
]  # fmt: skip
sets = results.coverage_table(measured, n_cal=500, alphas=[0.05])

# %% tags=["hide-input"] mystnb={"image": {"alt": "Bars for SGD and four versions of LAPLACE. Left: on upright digits, the probit with a prior precision of 1 has much the largest credible sets, while all five have thr sets of about one label. Right: at 45 degrees its credible sets cover far more often than the others, while the five thr sets cover about equally badly."}}
figure = plt.figure(figsize=(7.5, 3.8), layout="constrained")
left, right = figure.subplots(1, 2, sharey=True)
style = {"color": ["0.3", pink, "white"], "ec": "0.3", "width": 0.8}
bars = sets.groupby(["dataset", "method", "set"], sort=False).first()
for ax, at in (left, ("size", "clean")), (right, ("coverage", "45°")):
    values = bars[at[0]][at[1]].unstack().loc[["SGD", *fits]]
    values[["cred", "thr", "aps"]].plot.barh(ax=ax, legend=False, **style)
left.set(xlabel="Mean set size, upright", ylabel="", ylim=(4.5, -0.5))
right.set(xlabel="Coverage at 45° (target 0.95)", xlim=(0, 1))
left.legend(frameon=False, loc="lower right")
figure.suptitle(f"{title}: one network of width {WIDTH}, α = 0.05")
plt.show()

# %% [markdown]
# The two rows with $\delta = 1$ are the same Gaussian. So the probit's larger credible sets, and
# their better coverage at 45°, come from the link and not from the posterior. The evidence chooses
# a larger $\delta$, and smaller sets. The coverage of thr varies less than half as much as that of
# cred: the probit mostly rescales the logits, and calibration undoes most of a rescaling. In the
# paper LAPLACE has the largest credible sets, and Chapter 12 asks whether $\delta$ is the reason.
#
# **On a GPU**, which JAX uses by itself, raise `WIDTH` to 512 and `EPOCHS` to 100. For CIFAR-10,
# use `data.load_cifar10()`, and edit `title`. For your own arrays, make `train`, `validation` and
# `test` each a `data.Examples(images, labels)`. Give each call of `fit` its own `folder=`, and it
# resumes after an interruption. None of this has been run on a GPU.
#
# ## Making your own network Bayesian
#
# Start with LAPLACE if you cannot retrain, and otherwise with an ensemble, which has no new setting
# to tune. The costs are rough estimates, in multiples of one network's, for $S$ samples.
#
# | Method | Training | Predicting | Watch |
# |---|---|---|---|
# | ENS (Chapter 5) | $S$, often 5 | $S$ | Memory for $S$ networks |
# | MC dropout (Chapter 5) | 1 | $S$ | The dropout rate |
# | SWAG (Chapter 5) | 1, and some epochs | $S$ | The step size |
# | MFV (Chapter 6) | 1 to 2 | $S$ | Whether $\sigma$ has settled |
# | SGHMC | 2 to 100 | $S$ | Temperature, and $\hat R$ |
# | LAPLACE | 1, and one pass | 1 | $\delta$, and the link |
#
# ```python
# from helpers import conformal
# from helpers.posteriors import MFV, SGD, SGHMC, Laplace, ensemble, fit, fit_many
#
# sgd = fit(SGD(epochs=20), network, train)  # or from_weights(network, params)
# ens = ensemble(fit_many(SGD(epochs=20), network, train, seeds=range(5)))
# mfv = fit(MFV(epochs=20), network, train, start=sgd)
# chain = fit(SGHMC(epochs=40), network, train, start=sgd)
# laplace = fit(Laplace(), network, train, start=sgd)
#
# aps = conformal.calibrate(laplace.predict(x_cal), y_cal, alpha=0.05)
# sets = aps.predict(laplace.predict(x_new))
# ```
#
# Choose settings on validation data, and calibrate on other data again. No posterior promises
# coverage. Calibration does, until the inputs shift, and Chapter 11 asks what happens then.
#
# ## What to remember
#
# - Laplace fits a Gaussian at a trained network, with the energy's curvature as its precision.
# - Predict with the linearised network. Under a softmax the Gaussian is approximate even for that.
# - Kronecker factors reduce the curvature to one small matrix for features, and one for classes.
# - The probit counts a variance that cannot change the softmax. Report $\delta$ and the link.
#
# ## Check yourself
#
# **Q1.** You run draws from a whole network's Gauss–Newton Gaussian through the network, and its
# training accuracy collapses. What do you try first?
#
# <details><summary>A. More draws, to average the noise away</summary>
#
# **No.** They would estimate the same poor average more precisely.
#
# </details>
# <details><summary>B. A smaller prior precision, to trust the data more</summary>
#
# **No.** That lengthens the steps along flat directions, which caused the trouble.
#
# </details>
# <details><summary>C. The same draws, through the linearised network</summary>
#
# **Right.** That is the network whose curvature you measured.
#
# </details>
#
# **Q2.** A model's only weight has curvature 3 from the data, and $\delta = 1$. You get five times
# the data, of the same kind. What happens to its standard deviation?
#
# <details><summary>A. It halves</summary>
#
# **Right.** The precision goes from $3 + 1$ to $15 + 1$, so it falls from $1/2$ to $1/4$.
#
# </details>
# <details><summary>B. It falls to a quarter</summary>
#
# **No.** That is the variance, which is one over the precision.
#
# </details>
# <details><summary>C. It is divided by √5</summary>
#
# **No.** Only the data's part of the precision grows. The prior counts once.
#
# </details>
#
# **Q3.** A strange image happens to have the same features $\phi$ as a typical training image. What
# does last-layer Laplace give it?
#
# <details><summary>A. A larger variance, since it is far from the data</summary>
#
# **No.** The variance depends on the image only through $\phi$.
#
# </details>
# <details><summary>B. The same prediction as that training image</summary>
#
# **Right.** The earlier layers are frozen, so what they discard cannot raise the variance.
#
# </details>
# <details><summary>C. A larger variance, but only with the Monte Carlo link</summary>
#
# **No.** Both links start from the same Gaussian logits.
#
# </details>
#
# ## Exercises
#
# **1.** Can the probit change a network's predicted class? Try equal variances first.
#
# <details><summary>Hint</summary>
#
# Then try the logits $(4, 3)$, with $1 + \pi s_k^2 / 8$ equal to 4 and 1.
#
# </details>
# <details><summary>Solution</summary>
#
# Equal variances divide all logits by one number, so their order stays. Otherwise it can change:
# $(4, 3)$ becomes $(2, 3)$. Yet $(0, -1)$, which has the same softmax, stays $(0, -1)$. So the
# probit depends on an offset that means nothing, which a true average of softmaxes cannot do.
#
# </details>
#
# **2.** With a million times the data, $B$ is a million times larger. What does each link give?
#
# <details><summary>Hint</summary>
#
# Pass `variances` new eigenvalues. The first of them is zero, up to rounding.
#
# </details>
# <details><summary>Solution</summary>
#
# ```python
# s = variances(phi, lam, 1e6 * beta * [0, 1, 1])
# toy.distances({"Monte Carlo": monte_carlo(f, s), "probit": probit(f, s)})
# ```
#
# The Monte Carlo link gives SGD's prediction, as it should. The probit's top probability stays
# nearly as low as it was with 90 points.
#
# </details>
#
# ## References
#
# - Daxberger, Kristiadi, Immer, Eschenhagen, Bauer and Hennig (2021). [Laplace redux: effortless
#   Bayesian deep learning](https://arxiv.org/abs/2106.14806). *NeurIPS*.
# - Immer, Korzepa and Bauer (2021). [Improving predictions of Bayesian neural nets via local
#   linearization](https://arxiv.org/abs/2008.08400). *AISTATS*.
# - MacKay (1992). [The evidence framework applied to classification
#   networks](https://doi.org/10.1162/neco.1992.4.5.720). *Neural Computation*.
# - Ritter, Botev and Barber (2018). [A scalable Laplace approximation for neural
#   networks](https://openreview.net/forum?id=Skdvd2xAZ). *ICLR*.
# - Scemama and Kapusta (2024). [On the out-of-distribution coverage of combining split conformal
#   prediction and Bayesian deep learning](https://arxiv.org/abs/2311.12688). *TMLR*.
