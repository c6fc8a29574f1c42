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
# # Mean-field variational inference
#
# Sampling a posterior is slow, but we are very good at optimising. So choose a simple family of
# distributions, and *train* one of them to resemble the posterior. The simplest useful family gives
# every weight a mean and a standard deviation of its own. **How can we fit a distribution to a
# posterior that we cannot even evaluate, and what does so simple a one get wrong?**
#
# *You will be able to*
#
# - derive the evidence lower bound, and train a network on it, by hand and in NumPyro;
# - predict which variances mean-field makes too small, and which too large;
# - tell when the length of training, and not the data, has set a fit's standard deviations;
# - fit mean-field to an image classifier of your own, and measure its sets under shift.
#
# *You need* the JAX primer, Chapter 4, and for the last section the three kinds of set from
# Chapters 1 to 3. *It runs* in about a minute on two CPU cores, with no download.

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
from helpers import data, metrics, plots, results, toy
from helpers.posteriors import MFV, SGD, fit
from jax.flatten_util import ravel_pytree
from numpyro.infer import SVI, TraceMeanField_ELBO

pd.set_option("display.float_format", "{:.3f}".format)
plt.rcParams["figure.dpi"] = 140

# %% [markdown]
# ## The idea, with two weights
#
# Suppose that the data fix the *difference* of two weights well, and their sum only loosely. The
# posterior is then a thin, tilted ellipse. A **mean-field** Gaussian makes the weights independent,
# so its ellipse cannot tilt. It must include many bad networks, or miss many good ones.

# %% tags=["hide-input"] mystnb={"image": {"alt": "A long tilted grey ellipse, the posterior. A small blue circle at its centre is a little wider than its waist. A large dashed circle spans most of its length, and much empty space."}}
covariance = np.array([[1, 0.95], [0.95, 1]])
inside = np.diag(np.linalg.inv(covariance))[:, None] ** -0.5
angle, blue = np.linspace(0, 2 * np.pi, 200), plots.COLOURS["mfv"]
ring = 2 * np.array([np.cos(angle), np.sin(angle)])
figure, ax = plt.subplots(figsize=(7, 3.4), layout="constrained")
ax.fill(*np.linalg.cholesky(covariance) @ ring, "0.8", label="Posterior")
ax.plot(*inside * ring, color=blue, label="MFV")
ax.plot(*ring, "--", color=blue, label="True variances")
ax.set(xlabel="$w_1$", ylabel="$w_2$", aspect="equal")
ax.set_title("Made-up Gaussians, to two standard deviations", fontsize=11)
ax.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
plt.show()

# %% [markdown]
# Mean-field variational inference (MFV) picks the small circle, with standard deviations of 0.31
# where the true ones, the dashed circle's, are 1. To see why, we need its objective.
#
# ## The evidence lower bound
#
# Call the approximation $q(w)$. We measure its misfit by the **Kullback–Leibler (KL) divergence**,
# $\mathrm{KL}(q \,\Vert\, p) = \mathbb E_q [\log q(w) - \log p(w)]$, which is zero when $q = p$,
# and positive otherwise. The mean is over $q$. So it is large if $q$ puts probability where $p$ is
# tiny, while places that $q$ never visits add nothing directly: hence the small circle.
#
# We want $p$ to be the posterior, $p(\mathcal D \mid w)\, p(w) / p(\mathcal D)$. Its denominator,
# the **evidence**, is an integral over all weights that nobody can compute. Substitute anyway, in
# $\log [q(w) / p(w \mid \mathcal D)]$. The logarithm splits into three terms: $\log p(\mathcal D)$,
# $-\log p(\mathcal D \mid w)$ and $\log [q(w) / p(w)]$. Take the mean of each under $q$, and call
# minus the sum of the last two the ELBO (Blei et al., 2017):
#
# $$
# \begin{aligned}
# \mathrm{KL}\big(q \,\Vert\, p(w \mid \mathcal D)\big) &= \log p(\mathcal D) - \mathrm{ELBO}, \\
# \mathrm{ELBO} &= \mathbb E_q [\log p(\mathcal D \mid w)] \\
# &\quad - \mathrm{KL}\big(q \,\Vert\, p(w)\big).
# \end{aligned}
# $$
#
# The evidence does not depend on $q$. So *maximising* the ELBO minimises the misfit, and the ELBO
# holds only things that we can evaluate. As the left side is never negative, the ELBO is at most
# $\log p(\mathcal D)$: it is the **evidence lower bound**. Its first term alone would shrink $q$ to
# a point at the best fit. Its second alone would make $q$ the prior.
#
# **Mind the sign.** Section 5.1 of the paper that this book studies (Scemama and Kapusta, 2024)
# prints the KL term *added*. It is a misprint: the library that the paper uses subtracts it.
#
# ## Three steps to an algorithm
#
# **The KL term has a formula.** With $q(w) = \prod_j \mathcal N(w_j; \mu_j, \sigma_j^2)$ and a
# prior of precision $\lambda$ (one over its variance), it is
#
# $$
# \sum_j \Big[ \frac\lambda2 (\mu_j^2 + \sigma_j^2) - \log(\sigma_j \sqrt\lambda) - \frac12 \Big].
# $$
#
# <details><summary>Derivation: the KL divergence between two Gaussians</summary>
#
# Both densities are products over the weights, so the KL is a sum of one term for each. For one,
#
# $$
# \begin{aligned}
# \log q(w) &= -\log \sigma - \frac{(w - \mu)^2}{2 \sigma^2} - \tfrac12 \log 2\pi, \\
# \log p(w) &= \log \sqrt\lambda - \frac\lambda2 w^2 - \tfrac12 \log 2\pi.
# \end{aligned}
# $$
#
# Subtract, and the constants cancel. Under $q$, the mean of $(w - \mu)^2$ is $\sigma^2$, which
# gives the $-\frac12$, and the mean of $w^2$ is $\mu^2 + \sigma^2$, which gives the first term.
#
# </details>
#
# The $\mu_j^2$ is weight decay again. The $-\log \sigma_j$ stops $\sigma_j$ from reaching zero. To
# keep it positive we train $\rho$, and set $\sigma = \log(1 + e^\rho)$, the *softplus*.
#
# **The expectation needs one draw.** Write the draw as $w = \mu + \sigma \xi$, where $\xi$ is
# standard normal. The randomness is now in $\xi$, which has no parameters, so gradients flow
# through $w$ to $\mu$ and $\sigma$ as through any other layer. This is the **reparameterisation
# trick**. One $\xi$ for each step gives a noisy but unbiased gradient (Blundell et al., 2015).
#
# **The data need one minibatch.** The log likelihood is a sum over $N$ examples. A batch of $b$
# estimates that sum if we multiply by $N / b$. The KL term is *not* multiplied: there is one prior,
# however the data are cut up. So each step descends
# $\mathrm{KL} - \frac Nb \sum_i \log p(y_i \mid x_i, \mu + \sigma\xi)$.
#
# ## From scratch
#
# On Chapter 4's spirals, we start $\mu$ at a trained network, and $\sigma$ at the paper's 0.01.

# %%
problem = toy.load()
x, y = jnp.array(problem.x), jnp.array(problem.y)
N, b, lam = len(y), 30, problem.prior_precision


def network(x):
    hidden = jnp.tanh(hk.Linear(5, name="first")(x))
    return hk.Linear(3, name="last")(hidden)


net = hk.without_apply_rng(hk.transform(network))
method = SGD(epochs=200, step_size=0.02, prior_precision=lam, batch_size=N)
sgd = fit(method, network, (x, y), progress=False)
w, unravel = ravel_pytree(sgd.weights()[0])
first = {"mu": w, "rho": jnp.full_like(w, np.log(np.expm1(0.01)))}


def logits(w, x):
    return net.apply(unravel(w), x)


# %% [markdown]
# The three steps make the loss. The rest is an ordinary loop, with the paper's Adam and cosine
# schedule. To predict, we draw networks from $q$, and average their probabilities.


# %%
def negative_elbo(q, key, x, y, N):
    mu, sigma = q["mu"], jax.nn.softplus(q["rho"])
    w = mu + sigma * jax.random.normal(key, mu.shape)
    log_p = jax.nn.log_softmax(logits(w, x))[jnp.arange(len(y)), y]
    kl = lam / 2 * (mu**2 + sigma**2) - jnp.log(sigma * lam**0.5) - 0.5
    return -N / len(y) * log_p.sum() + kl.sum()


def adam(steps):  # the step size falls from 0.01 to 0
    return optax.adam(lambda t: 0.005 * (1 + jnp.cos(jnp.pi * t / steps)))


@jax.jit
def train_q(key, steps, N=N):
    def step(t, carry):
        q, state = carry
        for_rows, for_xi = jax.random.split(jax.random.fold_in(key, t))
        rows = jax.random.choice(for_rows, len(y), (b,), replace=False)
        gradient = jax.grad(negative_elbo)(q, for_xi, x[rows], y[rows], N)
        change, state = optimiser.update(gradient, state)
        return optax.apply_updates(q, change), state

    optimiser = adam(steps)
    carry = first, optimiser.init(first)
    return jax.lax.fori_loop(0, steps, step, carry)[0]


@jax.jit
def predict(q):  # (300 draws, points on a grid, K)
    xi = jax.random.normal(jax.random.key(1), (300, len(w)))
    draws = q["mu"] + jax.nn.softplus(q["rho"]) * xi
    return jax.nn.softmax(jax.vmap(logits, (0, None))(draws, problem.grid))


key = jax.random.key(0)
q = train_q(key, 4000)

# %% mystnb={"image": {"alt": "Maps for NUTS, SGD and MFV. MFV's average has soft borders much like those of NUTS. Its mutual information is high along the borders near the data, and spreads less widely than that of NUTS far from them."}}
predictions = {"SGD": sgd.predict_samples(problem.grid), "MFV": predict(q)}
toy.compare(predictions)
plt.show()

# %% [markdown]
# NUTS is Chapter 4's reference. The lower row, the mutual information, is how much draws disagree.
#
# ## In NumPyro, and in the package
#
# NumPyro builds the same loss from two functions. The *model* is Chapter 4's, but for a `plate`,
# which picks a minibatch and applies the factor $N / b$. The *guide* is $q$: it declares the
# parameters to be trained, and samples the same name, `"w"`. `SVI`, for stochastic variational
# inference, runs the loop. The package's `MFV` writes both functions for any Haiku network.


# %%
def model():
    w = numpyro.sample("w", dist.Normal(0, lam**-0.5).expand([33]))
    with numpyro.plate("data", N, subsample_size=b) as rows:
        labels = dist.Categorical(logits=logits(w, x[rows]))
        numpyro.sample("y", labels, obs=y[rows])


def guide():
    mu = numpyro.param("mu", first["mu"])
    rho = numpyro.param("rho", first["rho"])
    numpyro.sample("w", dist.Normal(mu, jax.nn.softplus(rho)))


svi = SVI(model, guide, adam(4000), TraceMeanField_ELBO())
theirs = svi.run(key, 4000, progress_bar=False).params
predictions["MFV, NumPyro"] = predict(theirs)

same = {"step_size": 0.01, "prior_precision": lam, "batch_size": b}
method = MFV(epochs=4000 * b // N, scale_step_size=0.01, draws=300, **same)
mfv = fit(method, network, (x, y), start=sgd, progress=False)
predictions["MFV, package"] = mfv.predict_samples(problem.grid)
toy.distances(predictions)

# %% [markdown]
# The three fits draw different batches and noise, but agree closely. Far from the data, each is
# nearer to NUTS than SGD is, in total variation distance. But each has *more* mutual information
# ("disagreement") than NUTS near the data, and *less* far from them. For our purposes that is the
# wrong way round: we calibrate near the data, and shifted inputs lie far from them.
#
# ## What mean-field loses
#
# It loses the other peaks, and the correlations. Take a Gaussian posterior with precision matrix
# $\Lambda$, the inverse of its covariance. As in the derivation above, the KL divergence depends on
# $\sigma_j$ through $\frac12 \Lambda_{jj} \sigma_j^2 - \log \sigma_j$, which is least at
# $\sigma_j^2 = 1 / \Lambda_{jj}$. That is the variance of $w_j$ *with every other weight held
# fixed*. Its real variance, $(\Lambda^{-1})_{jj}$, is larger if others can make up for it.
#
# How, then, can the mutual information be too high? In the first picture, the small circle is
# shorter than the ellipse, but a little *wider*. True draws move far, in combinations of weights
# that hardly change the predictions near the data. Mean-field's move a short way in every
# direction, including those that do change them.
#
# ## Training length sets the standard deviations
#
# So far we have described the ELBO's optimum, which training seldom reaches. Adam moves a parameter
# by at most about its step size, however steep the slope, so steps of sizes $\eta_t$ raise $\rho$
# by at most about $\sum_t \eta_t$. And while $\sigma$ is small, $\sigma \approx e^\rho$. So from
# 0.01 it can grow to a *limit* of about $0.01 \exp \sum_t \eta_t$. Under a cosine schedule, that
# sum is half the first step size, times the number of steps.

# %%
runs = pd.DataFrame().rename_axis("Sum of the steps, on the spirals")
for steps in 30, 100, 400, 700, 1000:
    fitted, total = train_q(key, steps), 0.01 * steps / 2
    average = np.array(predict(fitted)).mean(axis=0)
    runs.loc[total, "limit"] = 0.01 * np.exp(total)
    runs.loc[total, "median σ"] = np.median(jax.nn.softplus(fitted["rho"]))
    runs.loc[total, "top probability"] = average.max(axis=1).mean()
runs

# %% [markdown]
# In a short run $\sigma$ is still growing when training stops, so the number of steps sets it, and
# the top probability is SGD's. Only as the sum nears 5 does $\sigma$ fall well below the limit. The
# paper has runs of both kinds. On CIFAR-10 its steps add up to $0.0004 \times 59{,}300 / 2 = 11.9$.
# On MedMNIST (Chapter 13) the sum is $0.0001 \times 16{,}200 / 2 = 0.81$, so $\sigma$ cannot have
# grown much past 0.02. (On eleven million weights even that is much noise, and the paper finds that
# model underconfident too.) So when you report MFV, report the $\sigma$ that it reached.
#
# The remedy is to give $\rho$ a longer step than $\mu$. The package's `MFV` does so by default:
# with a first step of 0.05 for $\rho$, the sum reaches 5 in only 200 steps. Our reproductions of the
# paper (Chapters 11 to 13) keep its single step size, by passing `scale_step_size=None`.
#
# ## On real images
#
# We fit SGD and MFV to our own network, from one random start each, on 2,500 handwritten digits.
# Each tries three step sizes, and keeps the one with the lowest NLL on 500 validation digits. For
# MFV that is the step of $\mu$, and $\rho$ has the default one.

# %%
WIDTH, EPOCHS, DRAWS = 32, 20, 30  # raise these on a GPU
FOLDER = None  # or, to keep the fits, "runs/mean-field"
print("JAX is running on:", jax.default_backend())


def digit_network(images):
    hidden = jax.nn.relu(hk.Linear(WIDTH)(hk.Flatten()(images)))
    return hk.Linear(10)(jax.nn.relu(hk.Linear(WIDTH)(hidden)))


digits = data.load_digits()
train, validation, test = digits.train, digits.validation, digits.test


def best_of(methods):
    trials = {}
    for i, method in enumerate(methods):
        folder = FOLDER and f"{FOLDER}/{type(method).__name__}-{i}"
        f = fit(method, digit_network, train, folder=folder, progress=False)
        nll = metrics.nll(f.predict(validation.images), validation.labels)
        sigma = f.history[-1].get("mean_sigma", 0)
        print(f"{f.method} {method.step_size:.1e}: {nll=:.3f} {sigma=:.3f}")
        trials[nll] = f
    return trials[min(trials)]


sizes, n = (0.03, 0.1, 0.3), len(train.labels)
sgds = [SGD(epochs=EPOCHS, step_size=s / n) for s in sizes]
mfvs = [MFV(epochs=EPOCHS, step_size=s / 10, draws=DRAWS) for s in sizes]
chosen = best_of(sgds), best_of(mfvs)

# %% [markdown]
# The chosen MFV's mean $\sigma$ has grown over tenfold. Now rotate the 2,000 test digits by 15° for
# each step of *severity*, and measure the sets cred, thr and aps, with 500 digits to calibrate.

# %% mystnb={"image": {"alt": "Coverage, its difference from that of the credible set, and set size against severity, for SGD and MFV. MFV's credible sets cover more than SGD's at every severity, but its thr sets fall further below them."}}
saved = []
for s in range(6):
    images = data.rotate(test.images, 15 * s)
    where = {"dataset": "rotation", "severity": s} if s else {}
    for f in chosen:
        pair = {"probs": f.predict(images), "labels": test.labels}
        saved.append(results.Predictions(method=f.method, **pair, **where))
table = results.coverage_table(saved, n_cal=500, alphas=[0.05])
caption = f"Rotated {digits.name}, width {WIDTH}, {EPOCHS} epochs"
plots.coverage_under_shift(table, 0.05, caption=caption)
plt.show()

# %% [markdown]
# On upright digits the conformal sets cover 95%, and MFV's credible sets over 97%: it is
# underconfident. They cover more than SGD's at every severity. Calibration shrinks them to what
# upright digits need, so under shift it lowers MFV's coverage more than SGD's: at 45°, thr is over
# 20 points below cred. That is the paper's finding, and the subject of Chapter 11.
#
# **On a GPU**, which JAX uses by itself when there is one, try `WIDTH, EPOCHS = 512, 100`, or put
# `hk.Conv2D` layers first. For CIFAR-10, load `data.load_cifar10()`, a 170 MB download. For your
# own data, make `train`, `validation` and `test` with `data.Examples(inputs, labels)`, and change
# the 10 classes and the shift. Name a `FOLDER`, and `folder=` makes a stopped fit resume; new
# settings need a new one. None of this has been run on a GPU.
#
# ## What to remember
#
# - Variational inference maximises the ELBO: the expected log likelihood *minus* the KL divergence
#   from $q$ to the prior. On a minibatch, multiply the likelihood alone by $N / b$.
# - Mean-field describes one peak, and gives each weight the variance that it has with the others
#   fixed. Its mutual information can be too high near the data and too low far away, both at once.
# - Unless the step sizes add up to enough, every $\sigma$ stays near where it began.
#
# ## Check yourself
#
# **Q1.** A weight has no effect on the likelihood, and $\lambda = 4$. What is its best $\sigma$?
#
# <details><summary>A. 0, since the network does not need the weight</summary>
#
# **No.** Weight decay sends $\mu$ to 0, but $-\log \sigma$ makes the KL infinite at $\sigma = 0$.
#
# </details>
# <details><summary>B. Infinite, since no data constrain the weight</summary>
#
# **No.** The prior still does, through the term $\lambda \sigma^2 / 2$.
#
# </details>
# <details><summary>C. 0.5, since only the KL term depends on it</summary>
#
# **Right.** The KL is zero when $q$ is the prior, whose standard deviation is $1 / \sqrt\lambda$.
#
# </details>
#
# **Q2.** After 1,000 steps of Adam, each of size 0.0001, every $\sigma$ has gone from 0.010 to
# 0.011. Why?
#
# <details><summary>A. The steps were too few and too small</summary>
#
# **Right.** They add up to 0.1, and $0.01 \times e^{0.1} = 0.011$. It is at Adam's limit.
#
# </details>
# <details><summary>B. The data fix every weight to within about 0.01</summary>
#
# **No.** The run would end there even with no data. Try larger steps before you conclude that.
#
# </details>
# <details><summary>C. Mean-field always underestimates the variance</summary>
#
# **No.** That describes the optimum, where $\sigma$ would differ from weight to weight.
#
# </details>
#
# **Q3.** With the same model and data, a second $q$ has an ELBO higher by 3. What follows?
#
# <details><summary>A. Its KL divergence from the prior is lower by 3</summary>
#
# **No.** That is only one of the two terms. The gain could come from the likelihood.
#
# </details>
# <details><summary>B. Its KL divergence from the posterior is lower by 3</summary>
#
# **Right.** That divergence and the ELBO add up to $\log p(\mathcal D)$, which has not changed.
#
# </details>
# <details><summary>C. The log evidence of the model is higher by 3</summary>
#
# **No.** The evidence does not depend on $q$. Only its lower bound has risen.
#
# </details>
#
# ## Exercises
#
# **1.** Two Gaussian weights have variance 1 and correlation $r$. Find mean-field's variance for
# each. Then compare its variances for $w_1 + w_2$ and $w_1 - w_2$ with the truth at $r = 0.95$.
#
# <details><summary>Hint</summary>
#
# Invert the $2 \times 2$ covariance matrix, and use $\sigma_j^2 = 1 / \Lambda_{jj}$.
#
# </details>
# <details><summary>Solution</summary>
#
# $\Lambda_{jj} = 1 / (1 - r^2)$, so $\sigma_j^2 = 1 - r^2$, and both the sum and the difference get
# $2(1 - r^2) = 0.195$. The true variances are $2(1 + r) = 3.9$ and $2(1 - r) = 0.1$. So
# mean-field's is 20 times too small for the sum, and about twice too large for the other.
#
# </details>
#
# **2.** Nothing crashes if you forget the factor $N / b$. Forget it on the spirals. What changes?
#
# <details><summary>Hint</summary>
#
# `train_q` takes `N`. Which value makes the factor 1?
#
# </details>
# <details><summary>Solution</summary>
#
# ```python
# toy.distances({"no N / b": predict(train_q(key, 4000, N=b))})
# ```
#
# The data now count as only $b$ examples. The top probability falls well below that of NUTS, and
# the distance near the data grows severalfold. Here $N / b$ is 3; on CIFAR-10, nearly 600.
#
# </details>
#
# ## References
#
# - Blei, Kucukelbir and McAuliffe (2017). [Variational inference: a review for
#   statisticians](https://arxiv.org/abs/1601.00670). *Journal of the American Statistical
#   Association*.
# - Blundell, Cornebise, Kavukcuoglu and Wierstra (2015). [Weight uncertainty in neural
#   networks](https://arxiv.org/abs/1505.05424). *ICML*.
# - Scemama and Kapusta (2024). [On the out-of-distribution coverage of combining split conformal
#   prediction and Bayesian deep learning](https://arxiv.org/abs/2311.12688). *TMLR*.
