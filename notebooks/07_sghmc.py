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
# # Stochastic-gradient Hamiltonian Monte Carlo
#
# NUTS samples the true posterior, but each draw takes dozens of gradients of the whole data set.
# Training is fast because it makes do with a minibatch. **Can a sampler make do with minibatches
# too, and how would we know whether it had worked?**
#
# *You will be able to*
#
# - write Hamiltonian Monte Carlo, and say why it needs the leapfrog step;
# - turn SGD with momentum into a sampler, and predict how much minibatch noise widens its samples;
# - judge chains by $\hat R$ and the effective sample size, and say what those two miss;
# - sample the weights of your own network, on real images.
#
# *You need* the JAX primer, Chapter 4, and for the last section the three kinds of set from
# Chapters 1 to 3. *It runs* in about a minute on two CPU cores, with no download.

# %% cellView="form" jupyter={"source_hidden": true} tags=["set-up", "remove-cell"]
# @title Set-up: on Colab, this installs the book's package
ADDRESS = ""  # fmt: skip
REVISION = "main"  # fmt: skip
ALSO = {"arviz": "arviz>=0.22"}  # fmt: skip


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
import warnings

import haiku as hk
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from helpers import data, metrics, plots, results, toy
from helpers.posteriors import SGD, SGHMC, SGHMCKernel, fit
from jax.flatten_util import ravel_pytree
from numpyro.infer import MCMC

with warnings.catch_warnings():  # ArviZ 0.23 announces its successor
    warnings.simplefilter("ignore", FutureWarning)
    import arviz as az

pd.set_option("display.float_format", "{:.3f}".format)
plt.rcParams["figure.dpi"] = 140

# %% [markdown]
# ## Hamiltonian Monte Carlo
#
# Think of the energy $E(w)$, minus the log posterior, as a landscape, and of $w$ as the position of
# a puck with momentum $m$. The force $g(w) = -\nabla E(w)$ changes the momentum, and the momentum
# moves the puck. Its *total energy*, $E(w) + \frac12 \lVert m \rVert^2$, stays the same.
#
# Now give $w$ and $m$ the joint density $e^{-\text{total energy}}$. That is a product: the
# posterior for $w$, and an independent standard normal for $m$. Sliding changes neither the total
# energy nor the volume of a cloud of pucks, so it leaves this density as it is. So does drawing a
# fresh momentum. **Hamiltonian Monte Carlo** (HMC) alternates the two moves (Neal, 2011).
#
# A computer slides in steps of length $h$. The simple step is $m \leftarrow m + h\, g(w)$, and then
# $w \leftarrow w + h m$. The **leapfrog** step splits the push in two halves, round the move:
#
# $$
# \begin{aligned}
# m &\leftarrow m + \tfrac h2\, g(w), \\
# w &\leftarrow w + h m, \\
# m &\leftarrow m + \tfrac h2\, g(w).
# \end{aligned}
# $$
#
# Neither conserves the total energy exactly. So HMC ends each slide with a **Metropolis test**: if
# the total energy rose by $\Delta$, it accepts the new position with probability
# $\min(1, e^{-\Delta})$, and otherwise repeats the old one. Here is the whole sampler. We try both
# steps on $E(w) = w^2 / 2$, a standard normal, so the draws should have variance 1.


# %%
def simple(force, w, m, h):
    m = m + h * force(w)
    return w + h * m, m


def leapfrog(force, w, m, h):
    m = m + h / 2 * force(w)
    w = w + h * m
    return w, m + h / 2 * force(w)


def hmc(energy, w, key, h, steps, draws, step=leapfrog):
    force = jax.grad(lambda w: -energy(w))

    def slide(w, key):
        m_key, test_key = jax.random.split(key)
        m = jax.random.normal(m_key, jnp.shape(w))
        w_new, m_new = jax.lax.fori_loop(
            0, steps, lambda _, state: step(force, *state, h), (w, m)
        )
        rise = energy(w_new) - energy(w) + (m_new**2 - m**2).sum() / 2
        accept = jax.random.uniform(test_key) < jnp.exp(-rise)
        w = jnp.where(accept, w_new, w)
        return w, w

    return jax.lax.scan(slide, w, jax.random.split(key, draws))[1]


key = jax.random.key(0)
for step in simple, leapfrog:  # h = 0.5, and one step in each slide
    draws = hmc(lambda w: w**2 / 2, 0.0, key, 0.5, 1, 300_000, step)
    print(f"{step.__name__:>8} step: variance {draws.var():.2f}")

# %% [markdown]
# With the simple step the variance is 0.52, Metropolis test and all. The test corrects only a slide
# that preserves volume and is **reversible**: turn the momentum round at the end, slide again, and
# you must arrive where you began. Both steps preserve volume. Leapfrog's three lines read the same
# upwards as downwards, so it is reversible too. The simple step pushes and then moves, and to undo
# that you would have to move and then push.
#
# <details><summary>Derivation: why the test needs a reversible slide</summary>
#
# Write $z = (w, m)$, and $\pi(z)$ for the joint density. Let $F$ slide, and then turn the momentum
# round, which does not change $\pi$. The test accepts $z' = F(z)$ with probability
# $\min(1, \pi(z') / \pi(z))$. So the probability that flows from a small volume $dz$ at $z$ to its
# image at $z'$ is $\min(\pi(z), \pi(z'))\, dz$.
#
# If the slide is reversible, then $F(z') = z$, and the flow back is $\min(\pi(z'), \pi(z))\, dz'$.
# If it preserves volume, then $dz' = dz$. The flows cancel, and $\pi$ stays as it is. Each line of
# either step preserves volume, since it shifts one of $w$ and $m$ by an amount that depends only on
# the other. But with the simple step $F(z') \ne z$, so there is no matching flow back.
#
# </details>
#
# Now the spirals, with Chapter 4's network and prior. We run four chains from random weights, and
# drop each one's **burn-in**: the first draws, made on its way down to the posterior.

# %%
problem = toy.load()
x, y = jnp.array(problem.x), jnp.array(problem.y)
N, lam, grid = len(y), problem.prior_precision, problem.grid


def network(x):
    hidden = jnp.tanh(hk.Linear(5, name="first")(x))
    return hk.Linear(3, name="last")(hidden)


net = hk.without_apply_rng(hk.transform(network))
w, unravel = ravel_pytree(net.init(key, x))


def logits(w, x):
    return net.apply(unravel(w), x)


def energy(w, x=x, y=y):  # on a minibatch, an unbiased estimate
    log_p = dist.Categorical(logits=logits(w, x)).log_prob(y)
    return -N * log_p.mean() + lam / 2 * (w**2).sum()


@jax.jit
def predict(chains, x):  # (chain, draw, weight) to (S, n, K)
    draws = chains.reshape(-1, chains.shape[-1])
    return jax.nn.softmax(jax.vmap(logits, (0, None))(draws, x))


starts = jax.random.normal(jax.random.key(1), (4, len(w)))
keys = jax.random.split(jax.random.key(2), 4)
by_hmc = jax.vmap(lambda w, key: hmc(energy, w, key, 0.04, 60, 350))
predictions = {"Our HMC": predict(by_hmc(starts, keys)[:, 50::2], grid)}

# %% [markdown]
# ## With minibatches
#
# We shall see those predictions shortly. Each slide took 60 steps on all the data, which is costly.
# A minibatch of $b$ examples gives a noisy estimate of the force. Call the noise's variance $V$. We
# also lose the Metropolis test, which needs all the data. So we never end the slide, and then
# leapfrog's closing half push and the next opening one merge into the simple step.
#
# The noise averages to zero in *momentum*, but energy is a square, so on average each step adds
# some. **SGHMC** (Chen et al., 2014) removes it by **friction**, which takes away a fraction
# $\gamma$ of the momentum at each step. That alone would be SGD with momentum $1 - \gamma$, and the
# puck would settle near the bottom. So it also adds random *kicks*, of a known size.
#
# How large? We want the momentum to have variance 1. Friction multiplies that variance by
# $(1 - \gamma)^2 \approx 1 - 2\gamma$, so the kick must have variance $2\gamma$. The minibatch adds
# $h^2 V$ as well. From here on we write $\epsilon = h^2$ and call it the step size: a push and a
# move change $w$ by $h^2 g$, like a step of SGD. If the momentum has variance $T$, each step takes
# $2\gamma T$ from that, and adds $2\gamma + \epsilon V$. The two balance at
#
# $$
# T \approx 1 + \frac{\epsilon V}{2 \gamma}.
# $$
#
# This is the chain's **temperature**. It samples roughly $e^{-E / T}$, so a *hot* chain, with
# $T > 1$, is too wide. We do not know $V$, but with a short enough step it does not matter. The
# mean of $m^2$, called the *kinetic temperature*, measures $T$ as the chain runs. (This $T$ divides
# the energy, where Chapter 1's divided the logits.)
#
# The paper that this book studies (Scemama and Kapusta, 2024) also gives each weight a *mass* $M$,
# 1 for now. The kinetic temperature is then the mean of $m^2 / M$. With a standard normal $\xi$,
#
# $$
# \begin{aligned}
# m &\leftarrow (1 - \gamma)\, m + \sqrt\epsilon\, g + \sqrt{2 \gamma M}\, \xi, \\
# w &\leftarrow w + \sqrt\epsilon\, m / M.
# \end{aligned}
# $$
#
# That is the whole method. With $\gamma = 1$ it is stochastic-gradient Langevin dynamics (Welling
# and Teh, 2011). In the code, `heat` multiplies the kicks' variance, so that we can turn them off.


# %%
def sghmc(force, w, key, epsilons, gamma=0.1, heat=1.0, rmsprop=False):
    def step(state, inputs):
        (w, m, v), (epsilon, key) = state, inputs
        batch_key, kick_key = jax.random.split(key)
        g, h = force(w, batch_key), jnp.sqrt(epsilon)
        v = 0.99 * v + 0.01 * g**2  # a running mean, for the mass
        M = 1e-7 + jnp.sqrt(v) if rmsprop else 1.0
        xi = jax.random.normal(kick_key, w.shape)
        m = (1 - gamma) * m + h * g + jnp.sqrt(2 * gamma * heat * M) * xi
        w = w + h * m / M
        return (w, m, v), w

    keys = jax.random.split(key, 1 + len(epsilons))
    state = w, jax.random.normal(keys[0], w.shape), jnp.ones_like(w)
    return jax.lax.scan(step, state, (epsilons, keys[1:]))[1]  # every w


def bowl(V):  # a standard normal's force, with noise of variance V
    return lambda w, key: -w + V**0.5 * jax.random.normal(key, w.shape)


pucks = jax.random.normal(jax.random.key(3), (1000,))  # exact draws
steady = np.full(1500, 0.01)
paths = {
    "no friction, no kicks": sghmc(bowl(1), pucks, key, steady, gamma=0),
    "friction and kicks: SGHMC": sghmc(bowl(1), pucks, key, steady),
    "friction alone: SGD": sghmc(bowl(1), pucks, key, steady, heat=0),
}

# %% tags=["hide-input"] mystnb={"image": {"alt": "The variance of 1,000 chains against the step number, on a log scale. All begin at the target, 1. With neither friction nor kicks it climbs to about 8. With friction alone it falls to 0.05. With both it stays at the target."}}
figure, ax = plt.subplots(figsize=(7, 3.4), layout="constrained")
colours = "0.3", plots.COLOURS["sghmc"], plots.COLOURS["sgd"]
for (name, path), colour in zip(paths.items(), colours, strict=True):
    spread = np.var(np.array(path), axis=1)
    ax.semilogy(spread, color=colour)
    ax.text(1500, 1.3 * spread[-50:].mean(), name, c=colour, ha="right")
ax.axhline(1, color="black", linestyle=":", label="target")
ax.set(xlabel="Step", ylabel="Variance of $w$", ylim=(0.02, 25))
ax.set_title("A standard normal: 1,000 chains, $V = 1$, $\\epsilon = 0.01$")
ax.legend(frameon=False, loc="upper left")
plt.show()

# %% [markdown]
# Every chain began as an exact draw, and only friction and kicks together keep the variance near 1.
# With $\gamma = 0.1$ the formula predicts $1 + 0.01 / 0.2 = 1.05$ for SGHMC. The 1 comes from the
# kicks, so SGD has just the 0.05.
#
# ## Cycles and masses
#
# Long steps travel far, but run hot. Short steps are accurate, but slow. A **cyclical** schedule
# (Zhang et al., 2020) has both in turn: it lowers the step along a cosine, and then jumps back. The
# hot start of a cycle helps the chain over ridges, and Zhang et al. keep samples from its cool end.
# The paper keeps one every 10 epochs of a 75-epoch cycle, and so at all phases, hot ones included.
# If the step is very long, the jump can also wreck a network's chain, as Chapter 12 shows.
#
# A network's energy is also steep in some directions and almost flat in others. The step must be
# short enough for the steepest, and then the puck crawls along the flattest. The cure is a larger
# mass for the weights with steep slopes. Any *constant* masses leave the distribution of $w$
# unchanged. A rule for choosing them is a **preconditioner**.
#
# The paper borrows the RMSprop optimiser's rule: $M = \sqrt v$, where $v$ is a running mean of
# $g^2$. These masses are not constant. The puck slows down on steep slopes, which therefore get too
# many samples. An exact sampler needs a correction (Ma et al., 2015), which the paper's library
# leaves out. Here is the variance that results on the standard normal. It should be 1.

# %%
variances = {}
for V, epsilon in (0, 0.01), (0, 0.0003), (25, 0.0003):
    steady = np.full(8000, epsilon)
    path = sghmc(bowl(V), pucks[:400], key, steady, rmsprop=True)
    variances[V, epsilon] = var = np.array(path)[3000:].var()
    print(f"V = {V:2}, step size {epsilon:.4f}: variance {var:.2f}")

# %% [markdown]
# With exact gradients, the error *grows* as the step shrinks. The running mean spans about 100
# steps, and the less the puck moves in that time, the more closely the mass follows its position.
# In the last row, noise dominates $g^2$, so the mass hardly depends on the position, and the short
# step is nearly right. This preconditioner belongs with small batches of a large data set.
#
# There is a simple remedy. Learn the masses early in the burn-in, and then *freeze* them. From then
# on they are constants, so they cause no bias. The package's `SGHMC` does this by default. It also
# raises any mass that is too small for its weight's minibatch noise, so that the noise adds at most
# a fifth to that weight's temperature. Our reproductions of the paper (Chapters 11 to 13) keep its
# masses that never stop changing, by passing `keep_adapting=True`.
#
# ## On the spirals
#
# Our sampler needs only a force from a random minibatch. We drop 10 cycles as burn-in, and keep the
# last position of each of 150 more. With so few data we leave the preconditioner off.

# %%
BATCH, STEP, CYCLE = 30, 0.003, 90


def minibatch_force(w, key):
    rows = jax.random.choice(key, N, (BATCH,), replace=False)
    return -jax.grad(energy)(w, x[rows], y[rows])


phase = np.arange(160 * CYCLE) % CYCLE / CYCLE
epsilons = STEP * (1 + np.cos(np.pi * phase)) / 2
by_sghmc = jax.vmap(lambda w, key: sghmc(minibatch_force, w, key, epsilons))
chains = by_sghmc(starts, keys)[:, 11 * CYCLE - 1 :: CYCLE]
predictions["Our SGHMC"] = predict(chains, grid)

# %% tags=["hide-input"] mystnb={"image": {"alt": "Maps for NUTS, our HMC and our SGHMC. The three average predictions look almost the same, and so do the three maps of mutual information."}}
toy.compare(predictions)
plt.show()

# %% [markdown]
# The left column is NumPyro's NUTS: in essence our `hmc`, with $h$, the masses and each slide's
# length chosen automatically. NumPyro has no SGHMC, so the package supplies a *kernel* for its
# `MCMC`: the rule that takes a chain one step on. It cuts the minibatches, and scales the
# likelihood by $N / b$, for any model.


# %%
def model(x, y):
    w = numpyro.sample("w", dist.Normal(0, lam**-0.5).expand([33]))
    numpyro.sample("y", dist.Categorical(logits=logits(w, x)), obs=y)


mcmc = MCMC(
    SGHMCKernel(model, step_size=STEP, batch_size=BATCH, cycle_steps=CYCLE),
    num_warmup=10 * CYCLE, num_samples=150 * CYCLE, thinning=CYCLE,
    num_chains=4, chain_method="vectorized", progress_bar=False,
)  # fmt: skip
mcmc.run(key, x, y)
predictions["SGHMCKernel"] = predict(mcmc.get_samples()["w"], grid)
toy.distances(predictions)

# %% [markdown]
# As in Chapter 4, *distance* is the share of the probability that must move to give NUTS's
# prediction, and *disagreement* is the mutual information between label and weights, near the data
# and far from them. All three samplers are within about 0.02 of NUTS. Unlike a Gaussian, a
# chain has no fixed shape, so longer runs with shorter steps keep improving it.
#
# ## Has it converged?
#
# On a real problem there is no NUTS, but we can compare the chains *with each other*. They began in
# different places, so if each has explored the posterior, we should be unable to tell them apart. A
# **trace** shows one quantity against time, with a line for each chain.

# %% tags=["hide-input"] mystnb={"image": {"alt": "Traces of four chains. For the weight on which they differ most, the chains stay at different levels. For a predicted probability, the four lines overlap completely."}}
weight = chains[..., chains.mean(axis=1).std(axis=0).argmax()]
prediction = predict(chains, np.array([[0.0, 4.0]]))[:, 0, 0]
traces = {"Worst weight": weight, "$p_0$ at (0, 4)": prediction}
figure, axes = plt.subplots(2, figsize=(7, 4), layout="constrained")
for ax, (name, trace) in zip(axes, traces.items(), strict=True):
    ax.set_prop_cycle(color=list(plots.COLOURS.values()))
    ax.plot(np.reshape(trace, (4, -1)).T, linewidth=0.9)
    ax.set_ylabel(name)
axes[0].set_title("Toy spirals: our four SGHMC chains")
axes[1].set_xlabel("Draw")
plt.show()

# %% [markdown]
# In the weight on which they differ most, the chains split between two levels. The probability's
# four lines overlap, as they should. Two numbers make this precise (Vehtari et al., 2021).
# **$\hat R$** ("R-hat") compares the spread of all the draws with the spread within a chain:
#
# $$
# \hat R \approx \sqrt{\frac{\text{variance of all draws}}{\text{mean variance within a chain}}}.
# $$
#
# It is 1 when the chains agree, and the usual demand is $\hat R < 1.01$. The ArviZ library first
# splits each chain in half, to catch drift, and replaces values by ranks, to cope with heavy tails.
#
# The **effective sample size** (ESS) allows for neighbouring draws being alike. If $r_t$ is the
# correlation between draws $t$ apart, then $S$ draws estimate a mean as well as
# $S / (1 + 2 \sum_{t \ge 1} r_t)$ independent ones would. We compute both numbers for every weight,
# and for the probability of class 0 at points all over the map, and show the medians.


# %%
def diagnose(draws):  # (4 chains, 150 draws, quantities)
    series = np.array(draws, float).reshape(4, 150, -1).transpose(2, 0, 1)
    rhat = [float(az.rhat(each)) for each in series]
    ess = [float(az.ess(each)) for each in series]
    return pd.DataFrame({"R-hat": rhat, "ESS": ess}).median()


on_map = predict(chains, grid[::80])[..., 0]
pd.DataFrame({"weights": diagnose(chains), "predictions": diagnose(on_map)})

# %% [markdown]
# By its weights the sampler has failed. By its predictions it has nearly converged, with more than
# ten times the ESS. (For real work, run on until even the *worst* prediction passes.)
# Reordering the five hidden units, or changing the signs of one, gives different weights and the
# same function, so every network has $5! \times 2^5 = 3{,}840$ copies. To converge in *weights*,
# each chain would have to visit them all evenly. To converge in *predictions*, one copy will do.
#
# So diagnose predictions, at inputs like those that you care about, shifted ones included. Two
# limits remain. Chains can all miss the same region, and agree. And chains that are equally hot, or
# equally biased by their preconditioner, agree on the wrong distribution (Exercise 2).
#
# ## On real images
#
# The package's `fit` takes any Haiku network, so edit this one freely. It learns from 2,500
# handwritten digits. Each chain starts from the SGD network, uses frozen masses, and keeps 30
# samples, from all phases of its cycles of `PERIOD` epochs. We choose the step size by the negative
# log likelihood (NLL) of the validation images.

# %%
WIDTH, EPOCHS, PERIOD = 32, 30, 10  # raise these on a GPU
print("JAX is running on:", jax.default_backend())
dataset, title = data.load_digits(), "MNIST digits"
train, validation, test = dataset.train, dataset.validation, dataset.test


def digit_network(images):
    return hk.nets.MLP([WIDTH, WIDTH, 10])(hk.Flatten()(images))


task = {"network": digit_network, "train": train, "progress": False}
sgd = fit(SGD(epochs=EPOCHS), validation=validation, **task)
trials, nll = {}, {}
for epsilon in 1e-4, 1e-3, 1e-2:
    method = SGHMC(
        epochs=8 * PERIOD, burn_in_epochs=2 * PERIOD, cycle_epochs=PERIOD,
        sample_every=PERIOD // 5, step_size=epsilon,
    )  # fmt: skip
    trials[epsilon] = fit(method, start=sgd, **task)
    probs = trials[epsilon].predict(validation.images)
    nll[epsilon] = metrics.nll(probs, validation.labels)
    print(f"Step size {epsilon}: validation NLL {nll[epsilon]:.3f}")
chain = trials[min(nll, key=nll.get)]

# %% [markdown]
# Now we rotate the test digits by 15° for each step of *severity*, and measure cred, thr and aps
# sets at $\alpha = 0.05$. The thresholds come from 500 upright digits, in 100 random splits.

# %%
rotated = [data.rotate(test.images, 15 * s) for s in range(6)]
measured = [
    results.Predictions(
        method=name, probs=posterior.predict(images), labels=test.labels,
        dataset="rotation" if severity else "clean", severity=severity,
    )
    for name, posterior in {"sgd": sgd, "sghmc": chain}.items()
    for severity, images in enumerate(rotated)
]  # fmt: skip
sets = results.coverage_table(measured, n_cal=500, alphas=[0.05])

# %% tags=["hide-input"] mystnb={"image": {"alt": "Coverage, its difference from that of the credible set, and set size against severity, for SGD and SGHMC. SGHMC's credible sets grow with the rotation and cover more than SGD's. Its thr sets stay small and cover far less."}}
caption = f"{title}, rotated. Width {WIDTH}, one seed, one chain."
plots.coverage_under_shift(sets, 0.05, caption=caption)
plt.show()

# %% [markdown]
# As the digits turn, SGHMC's credible sets grow. At 45°, severity 3, they cover more often than
# SGD's, though far less than 95%. On upright digits they cover more than was asked, so calibration
# shrinks them. At 45° that lowers coverage by over 20 points for thr, and by less for aps, whose
# sets still grow with the entropy. Chapter 11 takes this up. This is one short chain, which may be
# too hot or may not have travelled far, so do not read it as the true posterior.
#
# **On a GPU**, which JAX uses by itself, raise `WIDTH` to 512, `EPOCHS` to 100 and `PERIOD` to 75,
# or write a convolutional network. For CIFAR-10, use `data.load_cifar10()`, edit `title`, and try
# shorter steps: the paper's is $3 \times 10^{-6}$. For your own arrays, make `train`, `validation`
# and `test` each a `data.Examples(images, labels)`. Give each call of `fit` its own `folder=`, and
# it resumes after an interruption. None of this has been run on a GPU.
#
# ## What to remember
#
# - HMC is exact because its Metropolis test follows a reversible, volume-preserving slide.
# - SGHMC is SGD with momentum, plus noise that makes up for the friction. It has no test, and
#   minibatch noise raises its temperature by about $\epsilon V / 2\gamma$.
# - Short steps do not remove the RMSprop preconditioner's bias. Freezing the masses does.
# - Compute $\hat R$ and ESS on predictions, not weights. Chains that agree may all be wrong.
#
# ## Check yourself
#
# **Q1.** Your HMC uses leapfrog, and accepts 90% of its slides. You double $h$, and it accepts 40%.
# What happens to the distribution of a very long run?
#
# <details><summary>A. It widens, because longer steps heat the chain</summary>
#
# **No.** That happens to SGHMC, which has no Metropolis test.
#
# </details>
# <details><summary>B. It is still the posterior, with more repeated draws</summary>
#
# **Right.** Leapfrog is reversible at any $h$, so the test corrects it. Only the ESS changes.
#
# </details>
# <details><summary>C. It narrows, because rises in energy are rejected</summary>
#
# **No.** The test rejects just enough of them to keep the posterior as it is.
#
# </details>
#
# **Q2.** An SGHMC chain has temperature 3. You divide $\epsilon$ by 4. What is it now?
#
# <details><summary>A. About 0.75</summary>
#
# **No.** Only the excess over 1 comes from the minibatches. The kicks supply the rest.
#
# </details>
# <details><summary>B. About 2</summary>
#
# **No.** The noise enters the momentum times $\sqrt\epsilon$, so its *variance* goes as $\epsilon$.
#
# </details>
# <details><summary>C. About 1.5</summary>
#
# **Right.** The excess $\epsilon V / 2\gamma$ falls from 2 to 0.5.
#
# </details>
#
# **Q3.** Four chains give $\hat R = 2$ for most weights, and 1.00 for predictions on clean images.
# You will use them on blurred images. What should you do next?
#
# <details><summary>A. Compute R-hat for predictions on blurred images</summary>
#
# **Right.** Networks that agree near the training data can differ far from them.
#
# </details>
# <details><summary>B. Run on until the weights pass as well</summary>
#
# **No.** That means visiting every reordering of the hidden units, which changes no prediction.
#
# </details>
# <details><summary>C. Nothing, for the predictions have converged</summary>
#
# **No.** Each $\hat R$ speaks for one quantity, and these were predictions on clean images.
#
# </details>
#
# ## Exercises
#
# **1.** From $w = 1$, $m = 0$ on the standard normal, take one step with $h = 0.5$, turn the
# momentum round, and take another. Where does each kind of step end?
#
# <details><summary>Hint</summary>
#
# The force is $-w$. A reversible step returns to $w = 1$.
#
# </details>
# <details><summary>Solution</summary>
#
# ```python
# for step in simple, leapfrog:
#     there, m = step(lambda w: -w, 1.0, 0.0, 0.5)
#     print(step(lambda w: -w, there, -m, 0.5))
# ```
#
# Leapfrog returns to $(w, m) = (1, 0)$. The simple step ends at $(0.8125, 0.125)$.
#
# </details>
#
# **2.** Run the spirals' chains with `heat=3`. Does $\hat R$ notice?
#
# <details><summary>Hint</summary>
#
# Copy the line that makes `by_sghmc`. Use `diagnose`, and then `toy.distances`.
#
# </details>
# <details><summary>Solution</summary>
#
# ```python
# hot = jax.vmap(
#     lambda w, key: sghmc(minibatch_force, w, key, epsilons, heat=3)
# )(starts, keys)[:, 11 * CYCLE - 1 :: CYCLE]
# print(diagnose(predict(hot, grid[::80])[..., 0]))
# toy.distances({"T = 3": predict(hot, grid)})
# ```
#
# $\hat R$ is as good as before, while the mutual information is far too large. The chains have
# converged, to the wrong distribution.
#
# </details>
#
# ## References
#
# - Chen, Fox and Guestrin (2014). [Stochastic gradient Hamiltonian Monte
#   Carlo](https://arxiv.org/abs/1402.4102). *ICML*.
# - Ma, Chen and Fox (2015). [A complete recipe for stochastic gradient
#   MCMC](https://arxiv.org/abs/1506.04696). *NeurIPS*.
# - Neal (2011). [MCMC using Hamiltonian dynamics](https://arxiv.org/abs/1206.1901). *Handbook of
#   Markov Chain Monte Carlo*.
# - Scemama and Kapusta (2024). [On the out-of-distribution coverage of combining split conformal
#   prediction and Bayesian deep learning](https://arxiv.org/abs/2311.12688). *TMLR*.
# - Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021). [Rank-normalization, folding, and
#   localization: an improved R-hat for assessing convergence of
#   MCMC](https://arxiv.org/abs/1903.08008). *Bayesian Analysis*.
# - Welling and Teh (2011). Bayesian learning via stochastic gradient Langevin dynamics. *ICML*.
# - Zhang, Li, Zhang, Chen and Wilson (2020). [Cyclical stochastic gradient MCMC for Bayesian deep
#   learning](https://arxiv.org/abs/1902.03932). *ICLR*.
