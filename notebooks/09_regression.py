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
# # Regression: from sets to intervals
#
# Many models predict a number: a dose, a price, a fuel consumption. The prediction set is then an
# interval, and its size is its width. A posterior gives one such interval, and conformal prediction
# gives another. **Does conformalising an interval still help an overconfident model under shift,
# and hurt an underconfident one?** For one score we can prove it, and for another it can fail.
#
# *You will be able to*
#
# - fit the five posteriors to numbers, and split a prediction's variance into two parts;
# - build conformal intervals from three scores, and choose between them;
# - predict, from one threshold, which way conformalising will move the coverage under shift.
#
# *You need* Chapters 2, 4 and 11. *It runs* in under a minute on two CPU cores, with no download.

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
from itertools import product

import haiku as hk
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
import pandas as pd
from helpers import conformal, metrics, plots, posteriors
from mlxtend.data import autompg_data
from scipy import stats

pd.set_option("display.float_format", "{:.3f}".format)
plt.rcParams["figure.dpi"] = 140
plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})
plt.rcParams["figure.constrained_layout.use"] = True

# %% [markdown]
# ## A number for a label
#
# We begin with made-up data and one input, so that everything can be seen. Two things make them
# hard. The noise grows from left to right, and there is a gap with no examples, in which we
# have hidden a bump. Inputs in the gap are our first shift. Throughout the chapter $\alpha = 0.1$.

# %%
ALPHA = 0.1
rng = np.random.default_rng(0)


def true_mean(x):
    return np.sin(2 * x) + np.exp(-6 * x**2)


def draw(n, gap=False):
    """Return inputs (n, 1) and labels (n,), from the sides or the gap."""
    distance = rng.uniform(0, 1, n) if gap else rng.uniform(1, 2.5, n)
    x = rng.choice([-1, 1], n) * distance
    noise = np.interp(x, [-2.5, 2.5], [0.05, 0.35])
    return x[:, None], true_mean(x) + rng.normal(0, noise)


train, (x_cal, y_cal) = draw(100), draw(1000)
clean, in_gap = draw(4000), draw(4000, gap=True)

# %% tags=["hide-input"] mystnb={"image": {"alt": "A hundred points along a sine wave, in two clusters with an empty gap from minus 1 to 1. The left cluster hugs the wave, and the right one is scattered. The true mean has a bump inside the gap."}}
grid = np.linspace(-2.5, 2.5, 200)[:, None]


def backdrop(ax, title):
    ax.axvspan(-1, 1, color="0.94", zorder=0)
    ax.plot(grid, true_mean(grid), "k--", linewidth=0.9)
    ax.scatter(*train, s=5, color="0.15", zorder=3)
    ax.set(title=title, xlabel="$x$", ylabel="$y$", ylim=(-2.8, 2.8))
    ax.label_outer()


figure, ax = plt.subplots(figsize=(6.5, 2.8))
backdrop(ax, "Made-up training data, and their true mean (dashed)")
ax.text(0, 2.1, "the gap", ha="center")
plt.show()

# %% [markdown]
# Only the likelihood has to change. The network now has one output, the mean $f_w(x)$, and a label
# is that mean plus Gaussian noise: $y \sim \mathcal N(f_w(x), \sigma^2)$. The energy, which is minus
# the log posterior, becomes
#
# $$
# E(w, \sigma) = \sum_{i=1}^N \left[\frac{(y_i - f_w(x_i))^2}{2 \sigma^2} + \log \sigma\right]
# + \frac{\lambda}{2} \left(\lVert w \rVert^2 + (\log \sigma)^2\right).
# $$
#
# Here $\lambda$ is the prior's precision. So $\log \sigma$ is learnt like any weight, with the same
# prior, which suits labels of about unit size. If we ignore that prior, the best $\sigma$ is the
# root mean squared *residual*, $y - f_w(x)$, on the training data. A network that overfits
# therefore learns too small a noise.
#
# Chapters 5 to 8 needed only an energy and its gradient, so all five methods carry over. LAPLACE
# gets simpler: with the features and $\sigma$ held fixed, the energy is quadratic in the last layer,
# so its Gaussian is that layer's exact posterior, if SGD has reached the minimum.


# %%
def network(x):
    return hk.nets.MLP([32, 1], activation=jnp.tanh)(x)


shared = {"prior_precision": 1, "batch_size": 100}
sgd = posteriors.SGD(epochs=250, step_size=1e-3, **shared)
mfv = posteriors.MFV(epochs=600, step_size=0.03, draws=50, **shared)
walk = {"burn_in_epochs": 300, "sample_every": 15}
sghmc = posteriors.SGHMC(epochs=900, step_size=2e-3, **walk, **shared)


def five_posteriors(train, seed):
    def fit(method, member=0, start=None):
        return posteriors.fit(
            method,
            network,
            train,
            likelihood="gaussian",
            seed=10 * seed + member,
            start=start,
            progress=False,
        )

    peaks = [fit(sgd, member) for member in range(5)]
    return {
        "sgd": peaks[0],
        "ens": posteriors.ensemble(peaks),
        "mfv": fit(mfv, start=peaks[0]),
        "sghmc": fit(sghmc, start=peaks[0]),
        "laplace": fit(posteriors.Laplace(), start=peaks[0]),
    }


models = five_posteriors(train, seed=0)

# %% [markdown]
# Each sample of the weights predicts a Gaussian, so the model average is a mixture of Gaussians.
# `predict` returns its mean $\mu(x)$ and its standard deviation $d(x)$, which we call the **spread**.
# By the law of total variance,
#
# $$
# d(x)^2 = \underbrace{\mathbb E\, \sigma^2}_{\text{aleatoric}}
# + \underbrace{\operatorname{Var} f_w(x)}_{\text{epistemic}},
# $$
#
# both over the posterior. This is Chapter 4's split, with variances in place of entropies: the
# noise, and the samples' disagreement about the mean. For the **credible interval** (cred) we treat
# the mixture as one Gaussian, and take $\mu \pm z d$. Here $z = 1.645$ leaves $\alpha / 2$ of a
# standard normal in each tail. Exercise 1 checks that shortcut.

# %%
Z = stats.norm.ppf(1 - ALPHA / 2)


def credible(mean, spread):
    return mean - Z * spread, mean + Z * spread


# %% tags=["hide-input"] mystnb={"image": {"alt": "Five panels of credible intervals, and one of spreads against x. The bands of SGD, ENS and LAPLACE have a nearly constant width, and miss the bump in the gap. That of MFV is wide everywhere. Only the spread of SGHMC is small near the data and large in the gap."}}
figure, axes = plt.subplots(2, 3, figsize=(8, 4.8), sharey=True)
for ax, (name, model) in zip(axes.flat, models.items(), strict=False):
    mean, spread = model.predict(grid)
    colour = plots.COLOURS[name]
    ends = credible(mean, spread)
    ax.fill_between(grid[:, 0], *ends, color=colour, alpha=0.45, lw=0)
    backdrop(ax, name.upper())
axes[1, 2].remove()
ax = figure.add_subplot(2, 3, 6, title="Their spreads", xlabel="$x$")
for name, model in models.items():
    ax.plot(grid, model.predict(grid).spread, color=plots.COLOURS[name])
ax.set_ylim(0)
figure.suptitle("Made-up data: 90% credible intervals", fontsize=11)
plt.show()

# %% [markdown]
# No method can see the bump, so the question is whether its interval leaves room for one. SGD has
# one sample, and a constant width. ENS adds little, because its five networks bridge the gap alike,
# and so does LAPLACE, which varies only the last layer. MFV is wide everywhere. Only SGHMC's spread
# is small beside the data and large between them. And with one $\sigma$ for all inputs, none is
# narrower on the quiet left than on the noisy right.
#
# ## Three scores
#
# Chapter 2's proof never used that the labels were classes. Choose any score $s(x, y)$, let $\tau$
# be the $\lceil (n + 1)(1 - \alpha) \rceil$-th smallest of the $n$ calibration scores, and keep
# every $y$ with $s(x, y) \le \tau$. A new, exchangeable example is covered with probability at least
# $1 - \alpha$, whether or not the noise is Gaussian. There are now infinitely many labels to try,
# so we choose scores for which the inequality can be solved.
#
# | Name | Score | Interval | Its width follows |
# |---|---|---|---|
# | absolute | $\lvert y - \mu \rvert$ | $\mu \pm \tau$ | nothing |
# | scaled | $\lvert y - \mu \rvert / d$ | $\mu \pm \tau d$ | the spread |
# | CQR | $\max(a - y,\; y - b)$ | $[a - \tau,\; b + \tau]$ | two fitted quantiles |
#
# The first two are studied by Lei et al. (2018). Here is the scaled one for SGHMC, by hand and
# then from the package. Leave out the spread, and you have the absolute one.

# %%
mean, spread = models["sghmc"].predict(x_cal)
tau = conformal.threshold(np.abs(y_cal - mean) / spread, ALPHA)

scaled = conformal.calibrate_intervals(mean, y_cal, ALPHA, spread=spread)
absolute = conformal.calibrate_intervals(mean, y_cal, ALPHA)
print(f"By hand, τ = {tau:.3f}. From the package, {scaled.threshold:.3f}.")

# %% [markdown]
# The third is *conformalised quantile regression* (Romano et al., 2019), and needs no posterior.
# A network with two outputs learns the ends directly: $a(x)$ for the $\alpha / 2$ quantile of $y$,
# and $b(x)$ for $1 - \alpha / 2$. To learn the quantile at level $t$, minimise the **pinball loss**,
# which is $t$ times the residual if that is positive, and $1 - t$ times its size if not. At
# $t = 0.95$ raising the curve lowers the loss at a rate of 0.95 for each label above it, and adds
# to it at 0.05 for each label below. These cancel when one label in twenty is above.
#
# CQR's score is the distance by which $y$ lies outside the two curves, and is negative between
# them. So $\tau$ moves them apart if they cover too little, and together if too much.

# %%
two_ends = hk.without_apply_rng(
    hk.transform(lambda x: hk.nets.MLP([32, 2], activation=jnp.tanh)(x))
)


@jax.jit
def fit_quantiles(x, y, seed):
    t = jnp.array([ALPHA / 2, 1 - ALPHA / 2])
    adam = optax.adam(optax.cosine_decay_schedule(0.02, 500))

    def loss(params):
        residual = y[:, None] - two_ends.apply(params, x)
        pinball = jnp.maximum(t * residual, (t - 1) * residual).mean()
        squares = sum((w**2).sum() for w in jax.tree.leaves(params))
        return pinball + 3e-4 * squares  # in place of a prior

    def step(_, carry):
        params, state = carry
        change, state = adam.update(jax.grad(loss)(params), state)
        return optax.apply_updates(params, change), state

    params = two_ends.init(jax.random.key(seed), x)
    return jax.lax.fori_loop(0, 500, step, (params, adam.init(params)))[0]


def quantiles(params, x):
    return np.asarray(two_ends.apply(params, x)).T


curves = fit_quantiles(*train, seed=0)
cqr = conformal.calibrate_quantiles(*quantiles(curves, x_cal), y_cal, ALPHA)


def four_intervals(x):
    mean, spread = models["sghmc"].predict(x)
    return {
        "cred": credible(mean, spread),
        "absolute": absolute.predict(mean),
        "scaled": scaled.predict(mean, spread),
        "CQR": cqr.predict(*quantiles(curves, x)),
    }


# %% tags=["hide-input"] mystnb={"image": {"alt": "Three conformal bands. The absolute one has a constant width and misses the bump. The scaled one swells in the gap and holds it. That of CQR is narrow on the quiet left and wide on the noisy right, and misses the top of the bump."}}
figure, axes = plt.subplots(1, 3, figsize=(8, 2.9), sharey=True)
bands = four_intervals(grid)
for ax, kind in zip(axes, ["absolute", "scaled", "CQR"], strict=True):
    colour = "#332288" if kind == "CQR" else plots.COLOURS["sghmc"]
    ax.fill_between(grid[:, 0], *bands[kind], color=colour, alpha=0.4, lw=0)
    backdrop(ax, kind if kind == "CQR" else f"SGHMC, {kind}")
figure.suptitle("Made-up data: 90% conformal intervals", fontsize=11)
plt.show()

# %%
x, y = clean
left = x[:, 0] < 0
places = {
    "clean": clean,
    "left side": (x[left], y[left]),
    "right side": (x[~left], y[~left]),
    "gap": in_gap,
}
toy = pd.DataFrame()
for place, (x, y) in places.items():
    for kind, ends in four_intervals(x).items():
        toy.loc[kind, place] = metrics.interval_coverage(*ends, y)
for kind, ends in four_intervals(clean[0]).items():
    toy.loc[kind, "clean width"] = metrics.interval_width(*ends)
toy

# %% [markdown]
# The table gives coverage, and the last column mean width. All three conformal intervals cover
# about 90% of clean points, but not the same ones. Absolute and scaled cover nearly all of the left
# side and too little of the right, while CQR is more even. In the gap, where nothing is guaranteed,
# only the scaled one keeps its coverage. **CQR follows the aleatoric uncertainty, and the scaled
# score the epistemic**, as far as the posterior has captured it.
#
# ## Later cars
#
# Now real data, with a shift that nobody made up. Auto MPG (Quinlan, 1993) gives the fuel economy of
# 392 cars, in miles per gallon (mpg), with each one's cylinders, displacement, horsepower, weight,
# acceleration, model year and region of origin. The first US standards for fuel economy applied to
# the model year 1978. So the 242 cars of 1970 to 1977 are our clean data, and the 150 of 1978 to
# 1982 are shifted.

# %%
columns, mpg = autompg_data()
weight, year, origin = columns[:, 3], 1900 + columns[:, 5], columns[:, 6]
cars = np.c_[columns[:, :6], origin == 2, origin == 3]
early, later = np.flatnonzero(year < 1978), np.flatnonzero(year >= 1978)

# %% tags=["hide-input"] mystnb={"image": {"alt": "Miles per gallon against weight. Heavier cars do fewer miles per gallon. At any weight, the cars of 1978 to 1982 lie mostly above those of 1970 to 1977."}}
figure, ax = plt.subplots(figsize=(6.5, 3.2))
ax.scatter(weight[early], mpg[early], 12, "0.55", label="1970 to 1977")
ax.scatter(weight[later], mpg[later], 14, "k", label="1978 to 1982")
ax.set(title="Auto MPG", xlabel="Weight (lb)", ylabel="Miles per gallon")
ax.legend(frameon=False)
plt.show()

# %% [markdown]
# Each of five seeds draws 100 early cars to train on, and standardises the inputs and labels by
# those alone. The network and its settings are those above. The year is an input, so a model can
# follow a trend, and its spread can grow for years that it has not seen.

# %%
runs = []
for seed in range(1, 6):
    rows, held = np.split(
        np.random.default_rng(seed).permutation(early), [100]
    )
    x = (cars - cars[rows].mean(axis=0)) / cars[rows].std(axis=0)
    centre, unit = mpg[rows].mean(), mpg[rows].std()
    pair = x[rows], (mpg[rows] - centre) / unit

    predicted = {}  # for all 392 cars, in mpg
    for name, model in five_posteriors(pair, seed).items():
        mean, spread = model.predict(x)
        predicted[name] = centre + unit * mean, unit * spread
    ends = centre + unit * quantiles(fit_quantiles(*pair, seed), x)
    runs.append((seed, held, predicted, ends))

# %% [markdown]
# That leaves 142 early cars. We calibrate on 79, test on the other 63, and average over 50 such
# splits. `intervals` also makes a *control*, which we come to below.


# %%
def intervals(cal, predicted, a, b):
    """Calibrate on the cars `cal`, and yield each interval for all cars."""
    for name, (mean, spread) in predicted.items():
        known = mean[cal], mpg[cal], ALPHA
        absolute = conformal.calibrate_intervals(*known)
        scaled = conformal.calibrate_intervals(*known, spread[cal])
        yield name, "cred", credible(mean, spread)
        yield name, "absolute", absolute.predict(mean)
        yield name, "scaled", scaled.predict(mean, spread)
        sgd_mean = predicted["sgd"][0]
        yield name, "control", credible(sgd_mean, spread[cal].mean())
    cqr = conformal.calibrate_quantiles(a[cal], b[cal], mpg[cal], ALPHA)
    yield "quantiles", "as fitted", (a, b)
    yield "quantiles", "CQR", cqr.predict(a, b)


records = []
for (seed, held, predicted, ends), split in product(runs, range(50)):
    cal, test = (
        held[i] for i in conformal.calibration_split(len(held), 79, split)
    )
    for name, kind, (low, high) in intervals(cal, predicted, *ends):
        hit, width = (low <= mpg) & (mpg <= high), high - low
        means = [v[i].mean() for v in (hit, width) for i in (test, later)]
        records.append([name, kind, seed, *means, hit[later] * 1.0])
shown = ["clean", "later", "clean width", "later width"]
table = pd.DataFrame(
    records, columns=["method", "kind", "seed", *shown, "hits"]
)
summary = table.groupby(["method", "kind"], sort=False)[shown].mean()
summary.drop("control", level="kind")

# %% [markdown]
# These are coverages and mean widths, in mpg, over the five seeds. On clean cars MFV's credible
# intervals cover too much, so it is underconfident. The other four, and the fitted quantiles, are
# overconfident. Every conformal interval is on the target there, and on later cars *no* interval
# comes near it.
#
# ## Does the rule hold?
#
# Recall Chapter 11's rule. The *surplus* is the clean coverage before conformalising, minus
# $1 - \alpha$. Under shift, conformalising should change the coverage with the opposite sign.

# %% tags=["hide-input"] mystnb={"image": {"alt": "Change in coverage on later cars against surplus, with one point for each method and seed. With the scaled score the points lie in the upper left and lower right quarters, as the rule says. With the absolute score the overconfident SGHMC fits lie in the lower left quarter instead."}}
each = table.groupby(["kind", "method", "seed"])[shown].mean()
before = each.loc["cred"]
figure, axes = plt.subplots(1, 2, figsize=(8, 3.6), sharey=True)
for ax, kind in zip(axes, ["scaled", "absolute"], strict=True):
    surplus = before["clean"] - (1 - ALPHA)
    change = each.loc[kind]["later"] - before["later"]
    for name, marker in zip(models, "os^Dv", strict=True):
        style = {"color": plots.COLOURS[name], "label": name.upper()}
        ax.plot(surplus[name], change[name], marker, **style)
    ax.fill_between([-0.3, 0, 0, 0.15], [1, 1, -1, -1], color="0.93")
    ax.set(
        title=kind, xlabel="Surplus", xlim=(-0.3, 0.15), ylim=(-0.4, 0.4)
    )
axes[0].set_ylabel("Change in later cars' coverage")
axes[0].legend(frameon=False, loc="lower left", fontsize=9)
figure.suptitle(
    "Auto MPG, five seeds. The rule predicts grey.", fontsize=11
)
plt.show()

# %% [markdown]
# For the scaled score the points fall where the rule says. Here is why. The credible interval is
# $\mu \pm z d$, and the scaled one is
# $\mu \pm \tau d$. If $\tau > z$, the second contains the first *at every input*, so it covers at
# least as often under any shift whatever. If $\tau < z$ it lies inside. And $\tau > z$ just when the
# credible intervals cover fewer calibration examples than the rank
# $\lceil (n + 1)(1 - \alpha) \rceil$, here 72 of 79. So the rule is a theorem, if overconfidence is
# judged by that count, and if a change of zero is allowed. A surplus measured on other clean cars
# can disagree with the count by chance, most easily when it is near zero. The same holds for CQR
# against its fitted quantiles, with the sign of its $\tau$.
#
# The absolute score has no such proof, and SGHMC breaks the rule. To see whether that is chance, we
# compare two intervals car by car, as in Chapter 12. For each later car we take the difference in
# how often they cover it, over seeds and splits. The 95% *paired interval* reaches 1.96 standard
# errors, the margin, to either side of the mean difference.

# %%
hits = table.groupby(["method", "kind"])["hits"].agg(list)


def paired(first, second):
    gap = np.mean(hits[first], axis=0) - np.mean(hits[second], axis=0)
    return gap.mean(), 1.96 * gap.std(ddof=1) / np.sqrt(len(gap))


contrasts = [("scaled", "cred"), ("absolute", "cred"), ("cred", "control")]
effects = pd.DataFrame()
for name, (a, b) in product(models, contrasts):
    difference, margin = paired((name, a), (name, b))
    effects.loc[name, f"{a} - {b}"] = f"{difference:+.2f} ± {margin:.2f}"
effects

# %% [markdown]
# **With the scaled score, conformalising helps the overconfident and hurts the underconfident**,
# by well over the margins. With the absolute score the overconfident SGHMC *loses* about seven points.
# The widths in the earlier table say why. Its spread grows by more than half on later cars. The
# absolute interval is wider than the credible one on clean cars, but cannot grow, and on later cars
# it is the narrower. LAPLACE's spread grows less, and the two effects cancel.
#
# The last column asks whether a posterior does more than widen every interval. Its control, like
# Chapter 12's temperature, is SGD's interval stretched to the same mean width on the calibration
# cars. LAPLACE beats it by about ten points, and ENS and SGHMC by about five. MFV, whose credible intervals
# cover the most later cars, does slightly worse than its control: its high coverage comes from
# being wide everywhere.
#
# This is one small data set and one shift, with short runs of a small network. The paired intervals
# treat the cars as independent, though many are one model in successive years. They also leave out
# the variation between seeds, which the figure shows.
#
# ## What to remember
#
# - For regression only the likelihood changes. A prediction's variance is the noise plus the
#   samples' disagreement, and a noise learnt on training data is too small if the network overfits.
# - Conformal intervals have the same guarantee as sets, with the same limits: it is an average
#   over inputs, and it ends at a shift.
# - The scaled score follows the posterior's spread, and CQR follows the noise. The absolute score
#   follows neither.
# - With the scaled score the intervals are nested: under any shift, conformalising can't lower the
#   coverage if $\tau > z$, or raise it if $\tau < z$. With the absolute score, conformalising can
#   hurt even an overconfident model.
#
# ## Check yourself
#
# **Q1.** Two equally weighted networks predict means of 1 and 7, each with $\sigma = 4$. What is
# the spread of their average?
#
# <details><summary>A. 4, since both have that noise</summary>
#
# **No.** That is only the aleatoric part. The means disagree too.
#
# </details>
# <details><summary>B. 7, the noise plus the means' standard deviation</summary>
#
# **No.** Variances add, and standard deviations do not.
#
# </details>
# <details><summary>C. 5</summary>
#
# **Right.** The means have variance 9, and $\sqrt{16 + 9} = 5$.
#
# </details>
#
# **Q2.** At $\alpha = 0.1$ the scaled score gives $\tau = 1.3$. Under shift, how does the conformal
# interval's coverage compare with the credible interval's?
#
# <details><summary>A. It can't be higher, whatever the shift</summary>
#
# **Right.** $\tau$ is below $z = 1.645$, so the conformal interval lies inside at every input.
#
# </details>
# <details><summary>B. It can't be lower, since τ is above 1</summary>
#
# **No.** The credible interval reaches 1.645 spreads from the mean, and not one.
#
# </details>
# <details><summary>C. It depends on the direction of the shift</summary>
#
# **No.** The *size* of the difference does. Its sign does not, since the intervals are nested.
#
# </details>
#
# **Q3.** Your inputs stay the same, but a worn sensor doubles the noise in $y$. Which intervals
# widen, with no new labels?
#
# <details><summary>A. The scaled ones, since the spread includes the noise</summary>
#
# **No.** It includes the noise of the *training* labels.
#
# </details>
# <details><summary>B. None of them</summary>
#
# **Right.** Every width here is a function of $x$ alone. Only new labels can reveal this shift.
#
# </details>
# <details><summary>C. Those of CQR, since they follow the noise</summary>
#
# **No.** They follow how the noise varied with $x$ in the training data.
#
# </details>
#
# ## Exercises
#
# **1.** We replaced a mixture by one Gaussian. How much of SGHMC's mixture does the credible
# interval really hold, on the made-up data at $x = 0$ and at $x = 2$?
#
# <details><summary>Hint</summary>
#
# `predict_samples` gives each sample's mean and noise. Average their distribution functions.
#
# </details>
# <details><summary>Solution</summary>
#
# ```python
# at = np.array([[0.0], [2.0]])
# low, high = credible(*models["sghmc"].predict(at))
# samples = stats.norm(*models["sghmc"].predict_samples(at))
# print((samples.cdf(high) - samples.cdf(low)).mean(axis=0))
# ```
#
# At $x = 2$ the samples agree, so the mixture is nearly Gaussian and the answer is 0.90. In the gap
# it is not, so the answer need not be 0.90. The conformal guarantee is not affected.
#
# </details>
#
# **2.** Do the intervals miss the later cars above or below? What does that say of the remedy?
#
# <details><summary>Hint</summary>
#
# `predicted` holds the last seed's means and spreads. Look at the residuals by model year.
#
# </details>
# <details><summary>Solution</summary>
#
# ```python
# residual = pd.Series(mpg - predicted["ens"][0])[later]
# print(residual.groupby(year[later]).agg(["mean", "std"]))
# ```
#
# Mostly above, and most of all from 1980: the cars improved faster than the network's trend. That
# is a bias in the mean. A spread can only surround it, whereas retraining on later cars could
# reduce it.
#
# </details>
#
# ## References
#
# - Lei, G'Sell, Rinaldo, Tibshirani and Wasserman (2018). [Distribution-free predictive inference
#   for regression](https://arxiv.org/abs/1604.04173). *Journal of the American Statistical
#   Association*.
# - Quinlan (1993). [Auto MPG](https://doi.org/10.24432/C5859H). *UCI Machine Learning Repository*.
#   CC BY 4.0. We read mlxtend's copy, which leaves out six cars with missing values.
# - Romano, Patterson and Candès (2019). [Conformalized quantile
#   regression](https://arxiv.org/abs/1905.03222). *NeurIPS*.
