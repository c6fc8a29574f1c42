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
# # Deep ensembles
#
# Train the same network five times, from five random starts, and average the five predictions. That
# is the whole method, and it is the baseline that every other method has to beat. **Why does it
# work, and how much of the Bayesian model average does it give us?**
#
# *You will be able to*
#
# - train a deep ensemble from scratch, all its members at once;
# - say what averaging guarantees, and which errors more members cannot remove;
# - write MC dropout and SWAG, and compare them with an ensemble on a network of your own.
#
# *You need* the JAX primer, Chapter 4, and for the last section the three kinds of set from
# Chapters 1 to 3. *It runs* in under a minute on two CPU cores, with no download.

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
from tempfile import TemporaryDirectory

import haiku as hk
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
import pandas as pd
from helpers import data, experiments, metrics, plots, posteriors, toy
from helpers.experiments import Fit
from helpers.posteriors import SGD, fit, from_weights
from jax.flatten_util import ravel_pytree

pd.set_option("display.float_format", "{:.3f}".format)
plt.rcParams["figure.dpi"] = 140

# %% [markdown]
# ## An ensemble from scratch
#
# A network's posterior has many peaks, and training climbs whichever one its random start leads to.
# A **deep ensemble** (Lakshminarayanan et al., 2017) trains $S$ *members* $w_s$ from different
# starts, and predicts $\bar p(y \mid x) = \frac1S \sum_s p(y \mid x, w_s)$. This is the Bayesian
# model average, with $S$ points in place of the posterior. On Chapter 4's spirals, we write how
# *one* network descends the energy $E(w)$ (minus the log posterior), and `vmap` trains twenty.

# %%
problem = toy.load()
x, y, lam = problem.x, problem.y, problem.prior_precision


def network(x):
    hidden = jnp.tanh(hk.Linear(5, name="first")(x))
    return hk.Linear(3, name="last")(hidden)


net = hk.without_apply_rng(hk.transform(network))
w, unravel = ravel_pytree(net.init(jax.random.key(0), x))


def logits(w, x):
    return net.apply(unravel(w), x)


def energy(w):
    log_p = jax.nn.log_softmax(logits(w, x))
    return -log_p[jnp.arange(len(y)), y].sum() + lam / 2 * (w**2).sum()


def train_one(key, steps=200, step_size=0.02):
    schedule = optax.cosine_decay_schedule(step_size, steps)
    optimiser = optax.sgd(schedule, momentum=0.9)

    def step(t, carry):
        w, state = carry
        change, state = optimiser.update(jax.grad(energy)(w), state)
        return w + change, state

    w, _ = ravel_pytree(net.init(key, x))  # all that differs between them
    return jax.lax.fori_loop(0, steps, step, (w, optimiser.init(w)))[0]


@jax.jit
@jax.vmap
def predict(w):  # with vmap, (S, 33) -> (S, points on a grid, K)
    return jax.nn.softmax(logits(w, problem.grid))


keys = jax.random.split(jax.random.key(0), 20)
peaks = jax.jit(jax.vmap(train_one))(keys)
p = np.array(predict(peaks))
average = p[:5].mean(axis=0)  # a deep ensemble of five

# %% [markdown]
# The package calls this method ENS, and uses $S = 5$, as does the paper that this book studies
# (Scemama and Kapusta, 2024). Given our five starts, it should give our answer. (Leave out `starts`
# and each seed draws its own. NumPyro has no ready-made deep ensemble.)

# %%
starts = [from_weights(network, net.init(key, x)) for key in keys[:5]]
sgd = SGD(epochs=200, step_size=0.02, prior_precision=lam, batch_size=90)
members = posteriors.fit_many(
    sgd, network, (x, y), seeds=range(5), starts=starts, progress=False
)
theirs = posteriors.ensemble(members).predict(problem.grid)
print(f"Largest difference: {abs(average - theirs).max():.0e}")
halfway = jax.vmap(energy)((peaks[0] + peaks[1:6]) / 2)
print("Energy of six members:", jax.vmap(energy)(peaks[:6]).round())
print("Halfway from the first to the others:", halfway.round())

# %% [markdown]
# It does. The last two lines show that halfway between members the energy is well over 10 higher,
# so the posterior density is over $e^{10}$ times lower. One Gaussian (Chapters 6 and 8) could not
# include two members without also including the poor networks between them. Still, different
# weights need not be a different *function*: swap two hidden units, and no prediction changes. So
# measure diversity on predictions.
#
# ## What averaging guarantees
#
# The log loss of a prediction is $-\log p(y \mid x)$ at the true label, and its mean is Chapter 1's
# negative log likelihood (NLL). It is a convex function of the probability, and a convex function
# of a mean is at most the mean of the function (Jensen's inequality). So on every example,
#
# $$
# -\log \bar p(y \mid x) \;\le\; \frac1S \sum_{s=1}^S -\log p(y \mid x, w_s).
# $$
#
# The ensemble's NLL is at most its members' mean NLL, on any data, shifted or not. If one member
# gives the label 0.9 and another 0.001, their mean loss is 3.5, but that of their average is 0.8.
# This does not say that the ensemble beats its *best* member, or is more accurate, or calibrated.
# Averaging raises the entropy, which helps overconfident members but can harm underconfident ones.
#
# ## Against the true posterior

# %% mystnb={"image": {"alt": "Maps for NUTS, one SGD network, and ensembles of five and twenty. The ensembles' borders are a little softer than SGD's, but their mutual information, in the lower row, is much lower than that of NUTS."}}
toy.compare({"SGD": p[:1], "ENS of 5": p[:5], "ENS of 20": p})
plt.show()

# %% [markdown]
# NUTS is Chapter 4's reference sampler, and SGD is the first member, which has the highest of the
# six energies printed above. The lower row is the mutual information, in nats, which measures how
# much the networks disagree. Far from the data, the ensemble of twenty has less than
# half as much as NUTS. Are twenty too few? Draws from the posterior can be averaged too, so let us
# compare $S$ peaks with $S$ draws, by their total variation distance from the reference.

# %% tags=["hide-input"] mystnb={"image": {"alt": "Distance from the NUTS reference against the number of networks averaged. For trained networks the distance falls at first and then levels off. For posterior draws it starts higher and keeps falling, to below the trained networks."}}
pools = {"Peaks (ENS)": p, "Draws": np.array(predict(problem.nuts[::5]))}
curves, choose = pd.DataFrame(), np.random.default_rng(0).choice
for name, pool in pools.items():
    for S in 1, 2, 3, 5, 10, 20:
        means = {str(i): choose(pool, S, False).mean(0) for i in range(20)}
        far = toy.distances(means)["distance, far"].drop("NUTS")
        curves.loc[S, name] = far.mean()
figure, ax = plt.subplots(figsize=(7, 3.2), layout="constrained")
curves.plot(ax=ax, color=[plots.COLOURS["ens"], "k"], style=["s-", "o--"])
ax.set(xlabel="Networks averaged, $S$", xticks=curves.index, ylim=0)
ax.set(ylabel="Distance from NUTS,\nfar from the data")
ax.set_title("Toy spirals: mean of 20 random choices", fontsize=11)
plt.show()

# %% [markdown]
# One peak is nearer than one draw, and five members bring most of an ensemble's gain. Then its
# curve levels off, while the draws' keeps falling. More members remove noise, but not two biases.
# An ensemble **ignores the width of each peak**, and it **weights the peaks by how often training
# lands there**, not by their posterior probability.
#
# Our tiny network learns much the same function from most starts. Large networks learn markedly
# different ones (Fort et al., 2019), and Wilson and Izmailov (2020) argue that visiting several
# peaks then matters more than their width.
#
# ## On real images
#
# `fit` takes any Haiku network. Ours learns from 2,500 handwritten digits (its `rate` is explained
# below). We rotate the 2,000 test digits by 15° for each step of *severity*.

# %%
WIDTH, EPOCHS, DRAWS = 32, 20, 20  # raise these on a GPU
print("JAX is running on:", jax.default_backend())


def digit_network(images, rate=0.0):
    def dense(units, h):
        if rate:
            h = hk.dropout(hk.next_rng_key(), rate, h)
        return hk.Linear(units)(h)

    hidden = jax.nn.relu(dense(WIDTH, hk.Flatten()(images)))
    return dense(10, jax.nn.relu(dense(WIDTH, hidden)))


digits = data.load_digits()
train, validation, test = digits.train, digits.validation, digits.test
shifted = {
    ("rotation", s): (data.rotate(test.images, 15 * s), test.labels)
    for s in range(1, 6)
}

losses = {}  # we choose the step size by the NLL of 500 validation digits
for step in np.array([0.03, 0.1, 0.3]) / len(train.labels):
    sgd = SGD(epochs=EPOCHS, step_size=step)
    trial = fit(sgd, digit_network, train, progress=False)
    probs = trial.predict(validation.images)
    losses[step] = metrics.nll(probs, validation.labels)
    print(f"Step size {step:.1e}: validation NLL {losses[step]:.3f}")
STEP = min(losses, key=losses.get)

# %% [markdown]
# Five members cost five trainings. Two popular methods draw many networks from one, and we write
# both. A method is a function of a network, its training data, a seed and a trained `start`. It
# returns a posterior, which `from_weights` makes from any list of Haiku parameters.
#
# ### Your own method: MC dropout
#
# *Dropout* sets each input of a layer to zero with probability $r$, and divides the others by
# $1 - r$ to keep their mean. It is usually switched off after training. **Monte Carlo (MC)
# dropout** (Gal and Ghahramani, 2016) leaves it on, and averages the predictions. A dense layer
# turns its inputs $h$ into $hW + b$, so dropping input $j$ is the same as zeroing row $j$ of $W$.
# Dropout is therefore a distribution over weights, and each random *mask* of rows is a draw.


# %%
def mc_dropout(network, train, *, seed, start, rate=0.2):
    def noisy(images, is_training):  # fit sets is_training
        return network(images, rate if is_training else 0.0)

    # Train with dropout, so that the masked networks fit the data too.
    sgd = SGD(epochs=EPOCHS // 2, step_size=STEP)
    tuned = fit(sgd, noisy, train, start=start, seed=seed, progress=False)
    params, _ = tuned.weights()
    rng = np.random.default_rng(seed)

    def mask(W):
        if W.ndim != 2:  # not a dense layer's matrix
            return W
        return W * (rng.random((len(W), 1)) >= rate) / (1 - rate)

    draws = [jax.tree.map(mask, params) for _ in range(DRAWS)]
    return from_weights(network, draws)


# %% [markdown]
# The spread of these draws is set by $r$, which we chose, and not by the amount of data.
#
# ### Your own method: SWAG
#
# With minibatches and a large step, SGD does not stop at a peak, but wanders round it. **SWAG**
# (stochastic weight averaging, Gaussian; Maddox et al., 2019) records the weights after each of $J$
# more epochs, and fits a Gaussian to them. Let $\bar w$ be their mean, $d_j$ the deviation of
# record $j$ from it, and $\sigma$ each weight's standard deviation. Then a draw is
#
# $$
# w = \bar w + \frac1{\sqrt2} \Big( \sigma \xi + \frac1{\sqrt{J - 1}} \sum_{j=1}^J z_j d_j \Big),
# $$
#
# with a standard normal $\xi$ for each weight, and $z_j$ for each record. The sum has the records'
# sample covariance, correlations included, without our storing that huge matrix. But it spans only
# $J - 1$ directions, so $\sigma \xi$ adds noise in every direction. Each part has about the full
# variance, hence the $\sqrt2$.


# %%
def swag(network, train, *, seed, start, J=10):
    sgd, path = SGD(epochs=1, step_size=STEP), []
    for j in range(J):  # a new seed for each epoch, to shuffle afresh
        options = {"seed": J * seed + j, "progress": False}
        start = fit(sgd, network, train, start=start, **options)
        w, unravel = ravel_pytree(start.weights()[0])
        path.append(w)
    mean, sigma = np.mean(path, axis=0), np.std(path, axis=0)

    rng = np.random.default_rng(seed)
    xi, z = rng.normal(size=(DRAWS, len(w))), rng.normal(size=(DRAWS, J))
    correlated = z @ (np.array(path) - mean) / np.sqrt(J - 1)
    draws = mean + (sigma * xi + correlated) / np.sqrt(2)
    return from_weights(network, [unravel(w) for w in draws])


# %% [markdown]
# Here the step size sets the spread. Maddox et al. hold it constant, where each call of `fit`
# lowers it from `STEP` to zero, which tends to bring the records closer together.
#
# ### Four methods, compared
#
# A `Fit` is a method with its seeds. `compare` trains each, predicts every test set, and measures
# the prediction sets. Several seeds of SGD also make ENS, and `from_sgd=True` passes the first of
# them as `start`.

# %%
scratch = TemporaryDirectory()
FOLDER = scratch.name  # or, to keep the run, "runs/ensembles"
fits = [Fit(SGD(epochs=EPOCHS, step_size=STEP), seeds=[1, 2, 3, 4, 5])]
fits += [Fit(mc_dropout, from_sgd=True), Fit(swag, from_sgd=True)]
name = f"{digits.name}, width {WIDTH}, {EPOCHS} epochs"
options = {"validation": validation, "name": name, "progress": False}
run = experiments.compare(
    digit_network, train, test, shifted, FOLDER, fits=fits, **options
)

# %% tags=["hide-input"]
rows = []
for each in run.predictions():
    pair, mi = (each.probs, each.labels), each.mutual_information.mean()
    measures = metrics.accuracy(*pair), metrics.nll(*pair), mi
    rows.append([15 * each.severity, each.method.upper(), *measures])
names = ["degrees", "method", "accuracy", "NLL", "mutual information"]
scores = pd.DataFrame(rows, columns=names).groupby(names[:2]).mean()
scores.loc[[0, 45, 75]]

# %% [markdown]
# The four are about equally accurate. ENS's NLL is below its members' mean (the SGD row), as it
# must be, and its mutual information more than doubles by 45°: a sign of shift that needs no
# labels. Yet at 75° it is wrong on over three digits in four, with a mutual information far below
# the maximum, $\log 5 = 1.6$. The members are wrong *together*. SWAG's draws hardly differ. MC
# dropout's differ most, and it has the highest NLL on upright digits, and the lowest at 45° and
# 75°. We tuned neither spread, so this ranks these settings, not the methods.

# %% mystnb={"image": {"alt": "Coverage, its difference from that of the credible set, and set size against severity, for SGD, the ensemble, MC dropout and SWAG. Coverage falls steeply for all four. MC dropout's credible sets are the largest and cover most, and thr covers least in every column."}}
plots.coverage_under_shift(run.coverage, 0.05, caption=run.caption)
plt.show()

# %% [markdown]
# The figure shows three kinds of set at $\alpha = 0.05$: the credible set (cred), which takes the
# probabilities as they are, and the conformal sets thr and aps, calibrated on 500 upright digits.
# Each band is a 95% interval, over the test digits, the calibration splits and any repeated seeds.
# On upright digits, thr and aps cover 95%, as Chapter 2 promised, and cred covers more. By 45°,
# severity 3, all fall short. ENS's credible sets cover more than SGD's, and MC dropout's far more,
# but with twice the labels. For every method, calibrating with thr *lowers* coverage under shift,
# since it trims the sets to what upright digits need. Chapter 11 is about when that happens.
#
# **On a GPU**, which JAX uses by itself when there is one, try `WIDTH, EPOCHS = 512, 100`, or put
# `hk.Conv2D` layers first. For CIFAR-10, load `data.load_cifar10()`, a 170 MB download. For your
# own data, make `train`, `validation` and `test` with `data.Examples(inputs, labels)`, and change
# the 10 classes and the shift. Name a `FOLDER`, and a stopped run resumes; after editing a method,
# name a new one. None of this has been run on a GPU.
#
# ## What to remember
#
# - A deep ensemble averages its members' probabilities. Its NLL is never above their mean NLL.
# - It ignores the peaks' widths and their posterior probabilities. More members do not mend that.
# - MC dropout and SWAG draw networks round one peak, with a spread set by a rate or a step size.
# - Networks can be wrong together, so low mutual information does not show that they are right.
#
# ## Check yourself
#
# **Q1.** Four members have logits (10, 0), and one has (0, 10). What probability does ENS give the
# second class?
#
# <details><summary>A. About 0.002</summary>
#
# **No.** That is the softmax of the mean logits, (8, 2), which nearly erases the fifth member.
#
# </details>
# <details><summary>B. About 0.2</summary>
#
# **Right.** ENS averages probabilities, so a label keeps at least $1 / S$ of any member's.
#
# </details>
# <details><summary>C. Exactly 0</summary>
#
# **No.** That is a majority vote, which discards the probabilities that a set is built from.
#
# </details>
#
# **Q2.** Your ensemble's NLL on a shifted set is above the mean of its members'. What follows?
#
# <details><summary>A. The shift is too large for averaging to help</summary>
#
# **No.** Jensen's inequality holds example by example, so the distribution does not matter.
#
# </details>
# <details><summary>B. The members were underconfident already</summary>
#
# **No.** Averaging can then worsen calibration, but the bound on the NLL still holds.
#
# </details>
# <details><summary>C. There is a mistake in the code</summary>
#
# **Right.** An average of probabilities cannot do that. Perhaps the weights were averaged.
#
# </details>
#
# **Q3.** You run `swag` with a step size a thousand times smaller. What do its predictions become?
#
# <details><summary>A. Those of the one network that it started from</summary>
#
# **Right.** The records nearly coincide, so $\sigma$, $d_j$ and the mutual information are near 0.
#
# </details>
# <details><summary>B. Those of the true posterior round that peak</summary>
#
# **No.** SWAG's spread is that of SGD's path, and a smaller step shrinks the path.
#
# </details>
# <details><summary>C. Those of a deep ensemble of ten networks</summary>
#
# **No.** The ten records lie by one peak. A deep ensemble needs separate starts.
#
# </details>
#
# ## Exercises
#
# **1.** Give the spirals' peaks some width: replace each by ten copies with Gaussian noise on their
# weights. Which noise level comes nearest to NUTS?
#
# <details><summary>Hint</summary>
#
# `predict` takes any number of weight vectors. Try standard deviations from 0.1 to 1.
#
# </details>
# <details><summary>Solution</summary>
#
# ```python
# copies = np.repeat(peaks, 10, axis=0)
# xi = np.random.default_rng(0).normal(size=copies.shape)
# toy.distances({str(s): predict(copies + s * xi) for s in (0, 0.1, 0.3, 1)})
# ```
#
# Far from the data 0.3 beats the plain ensemble, and 1 is worse than none. But we needed the true
# posterior to choose it. Chapters 6 and 8 let the training data choose a width for each weight.
#
# </details>
#
# **2.** One member in five gives a label probability 0.6, and the others give it 0. Must it be in
# the ensemble's 95% credible set? What if it is one member in twenty?
#
# <details><summary>Hint</summary>
#
# The labels that a credible set leaves out hold less than $\alpha$ between them.
#
# </details>
# <details><summary>Solution</summary>
#
# With five members its average is $0.12 > \alpha$, so it cannot be left out. With twenty it is
# 0.03, and it may be. Five members are a coarse sample: a label that one network in a hundred
# supports is usually missed, and otherwise much overweighted. That matters most at small $\alpha$.
#
# </details>
#
# ## References
#
# - Fort, Hu and Lakshminarayanan (2019). [Deep ensembles: a loss landscape
#   perspective](https://arxiv.org/abs/1912.02757). *arXiv*.
# - Gal and Ghahramani (2016). [Dropout as a Bayesian approximation: representing model uncertainty
#   in deep learning](https://arxiv.org/abs/1506.02142). *ICML*.
# - Lakshminarayanan, Pritzel and Blundell (2017). [Simple and scalable predictive uncertainty
#   estimation using deep ensembles](https://arxiv.org/abs/1612.01474). *NeurIPS*.
# - Maddox, Garipov, Izmailov, Vetrov and Wilson (2019). [A simple baseline for Bayesian uncertainty
#   in deep learning](https://arxiv.org/abs/1902.02476). *NeurIPS*.
# - Scemama and Kapusta (2024). [On the out-of-distribution coverage of combining split conformal
#   prediction and Bayesian deep learning](https://arxiv.org/abs/2311.12688). *TMLR*.
# - Wilson and Izmailov (2020). [Bayesian deep learning and a probabilistic perspective of
#   generalization](https://arxiv.org/abs/2002.08791). *NeurIPS*.
