# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Assignment 4: SGHMC, and how to catch a broken chain
#
# A sampler with a bug does not crash. It returns numbers that look like samples. **How long must a
# correct chain run, and how can you tell that a chain is not correct?** You will write SGHMC, work out
# its error, build a thermometer that the book does not have, and then diagnose five samplers.
#
# *You need* Chapter 7, and integration by parts. *It takes* three to four hours, with NumPy and ArviZ
# and no download.

# %% tags=["data"]
import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from helpers import plots

COHORT = 0  # your class's seed: leave it as it is


def cohort_problem():
    """A made-up regression, (x, y)."""
    rng = np.random.default_rng([COHORT, 4])
    x = rng.normal(size=(200, 3))
    return x, x @ rng.normal(size=3) + rng.normal(size=200)


# %% [markdown] question="code"
# ## The update
#
# With $g$ the gradient of the *log* posterior, and a standard normal $\xi$ for each weight,
#
# $$
# \begin{aligned}
# m &\leftarrow (1 - \gamma)\, m + \sqrt\epsilon\, g + \kappa\, \xi, \\
# w &\leftarrow w + \sqrt\epsilon\, m / M.
# \end{aligned}
# $$
#
# Chapter 7 injects noise of scale $\kappa = \sqrt{2 \gamma M}$. That is right only to first order in the
# friction $\gamma$, and it ignores the minibatch's noise. You can do better. Suppose that $g$ is pure
# noise, of mean 0 and a known variance $V$.
# Choose $\kappa$ so that the momentum keeps a variance of *exactly* $M$, the mass. If a weight's noise
# is too large for that, inject no more. `w`, `m`, `g` and `V` share one shape, which may be any. Draw
# from `rng` in any way you like.


# %%
def sghmc_step(w, m, g, V, epsilon, friction, mass, rng):
    """Return the new (w, m)."""
    # BEGIN SOLUTION
    lost = (2 - friction) * friction * mass
    owed = np.maximum(lost - epsilon * V, 0)
    jolt = np.sqrt(owed) * rng.normal(size=np.shape(w))
    faster = (1 - friction) * m + epsilon**0.5 * g + jolt
    return w + epsilon**0.5 * faster / mass, faster
    # END SOLUTION


# %% tags=["public-tests"]
@check(points=1)
def one_step_without_noise_and_one_with(sghmc_step):
    rng = np.random.default_rng(0)
    w, m, g, V = np.array([[1.0], [2.0], [-4.0], [0.0]])
    expect(
        sghmc_step(w, m, g, V, 0.01, 0.0, 2.0, rng),
        [[1.08], [1.6]],
        "Go up the log posterior. Move with the new momentum, over the "
        "mass. The injected noise only makes up for the friction.",
    )
    w, m, g = np.zeros((3, 40_000))
    _, m = sghmc_step(w, m, g, g + 50, 0.01, 0.5, 2.0, rng)
    hint = (
        "That is the noise's variance. Friction leaves a quarter of the "
        "momentum's variance of 2, and the gradient's noise adds 0.5."
    )
    expect(np.var(m), 1, hint, within=0.036)  # five standard errors


# %% tags=["hidden-tests"]
@check(points=3)
def the_momentum_keeps_its_variance(sghmc_step):
    rng = np.random.default_rng(1)
    w, m = np.zeros((2, 20_000, 2))
    V = np.tile([0, 30.0], (20_000, 1))
    for _ in range(12):
        g = np.sqrt(V) * rng.normal(size=V.shape)
        w, m = sghmc_step(w, m, g, V, 0.04, 0.4, 3.0, rng)
    expect(
        np.var(m, axis=0),
        [3, 3],
        "Those are the momenta's variances, without gradient noise and "
        "with it. Both should be the mass. Each weight has its own V, "
        "and needs noise of its own.",
        within=0.15,  # five standard errors
    )


@check(points=2)
def too_much_noise_already(sghmc_step):
    w, m, g, V = np.array([[0, 0.0], [5, 5], [10, 10], [900, 0]])
    _, m = sghmc_step(w, m, g, V, 0.01, 0.2, 1.0, np.random.default_rng(2))
    hint = "A variance can't be negative: the first weight gets no noise."
    expect(m[0], 5, hint)
    require(
        abs(m[1] - 5) > 1e-9, "The second weight still needs its noise."
    )


# %% [markdown] question="code"
# ## The gradient, from a minibatch
#
# The model is $y_i \sim N(x_i^\top w, 1)$, with the prior $w \sim N(0, I / \lambda)$. From $b$ rows
# out of $N$, return the usual unbiased estimate of the gradient of the log posterior.


# %%
def minibatch_gradient(w, x, y, N, precision):
    """Shapes (P,), (b, P) and (b,), then N and lambda, give (P,)."""
    # BEGIN SOLUTION
    pull_of_data = x.T @ (y - x @ w)
    return N / len(y) * pull_of_data - precision * w
    # END SOLUTION


# %% tags=["public-tests"]
@check(points=1)
def two_rows_out_of_six(minibatch_gradient):
    x, y = np.eye(2), np.array([4, 0])
    expect(
        minibatch_gradient(np.ones(2), x, y, 6, 0.5),
        [8.5, -3.5],
        "The data pull w towards y, and each row stands for three. "
        "The prior pulls it towards 0.",
    )


# %% tags=["hidden-tests"]
@check(points=3)
def it_is_right_on_average(minibatch_gradient):
    x, y = cohort_problem()
    w, batches = np.array([1, -2, 0.5]), np.arange(200).reshape(-1, 20)
    each = [minibatch_gradient(w, x[b], y[b], 200, 3.0) for b in batches]
    expect(
        np.mean(each, axis=0),
        x.T @ y - (x.T @ x + 3 * np.eye(3)) @ w,
        "That is the mean over ten batches. Scale the likelihood's sum by "
        "N / b, and count the prior once.",
    )


# %% [markdown] question="derive" variation="error_of_mean|sandwich (formula|covariance)"
# ## How long must it run?
#
# Let the posterior be $N(0, H^{-1})$, and the mass 1. At step $t$ the gradient is
# $g_t = -H w_t + e_t$, where the minibatch errors $e_t$ are independent, with mean 0 and covariance
# $V$. Take $\kappa^2 = 2\gamma$, and suppose that the chain is stable. You estimate the posterior
# mean by $\bar w$, the mean of $S$ steps.
#
# **(a)** Sum each line of the update over the $S$ steps, and drop the terms that do not grow with
# $S$. Show that, for large $S$,
#
# $$
# \operatorname{Cov}(\bar w) \approx \frac1S H^{-1} \Big( V + \frac{2\gamma}{\epsilon} I \Big) H^{-1}.
# $$
#
# **(b)** For one weight of curvature $h$, with $V = 0$, how many steps are worth one independent
# draw? What does that say about a network, whose curvatures differ by a factor of a million?
#
# **(c)** The formula favours a long step and little friction. Give one thing that it hides about each.

# %% [markdown] tags=["solution"]
# **Solution.** (a) The second line telescopes: $\sqrt\epsilon \sum_t m_t$ is the distance from the
# first position to the last, which does not grow. Summing the first line, the momenta on both sides
# cancel but for the ends and for $\gamma \sum_t m_t$, which we have just seen to be bounded. That leaves
#
# $$
# \sqrt\epsilon\, H \sum_t w_t \approx \sum_t \big( \sqrt\epsilon\, e_t + \sqrt{2\gamma}\, \xi_t \big).
# $$
#
# The right side is a sum of independent terms, with covariance $S (\epsilon V + 2\gamma I)$. Multiply
# it by $H^{-1} / (S \sqrt\epsilon)$.
#
# (b) The mean of $S'$ independent draws has variance $1 / (h S')$, so one draw is worth
# $2\gamma / (\epsilon h)$ steps. The stiffest direction limits the step, so the flattest one mixes a
# million times more slowly. That is the case for a preconditioner.
#
# (c) A long step biases the variance, and finally diverges. With little friction, minibatch noise
# overheats the chain, and the start is forgotten slowly, so "large $S$" comes later.
#
# **Rubric.**
#
# - (2) Uses the position's update to show that the momenta's sum is bounded.
# - (2) Solves for the sum of positions, and takes its covariance.
# - (2) The number of steps, and what it means for flat directions.
# - (2) One sound cost of a long step, and one of little friction.

# %% [markdown] question="code" variation="error_of_mean|sandwich (formula|covariance)"
# ## A budget of steps
#
# You care about one prediction, $u^\top w$. Use Question 3 to return the standard error of
# $u^\top \bar w$. The chain is stable only if $\epsilon h < 4 - 2\gamma$ for every eigenvalue $h$ of
# $H$. If it is not, return infinity.


# %%
def error_of_mean(u, H, V, epsilon, friction, steps):
    """Shapes (P,), (P, P) and (P, P), and three numbers, give one."""
    # BEGIN SOLUTION
    if epsilon * np.linalg.eigvalsh(H).max() >= 4 - 2 * friction:
        return np.inf
    lever = np.linalg.solve(H, u)
    shaking = V + 2 * friction / epsilon * np.eye(len(u))
    return np.sqrt(lever @ shaking @ lever / steps)
    # END SOLUTION


# %% tags=["public-tests"]
@check(points=1)
def one_weight(error_of_mean):
    u, H, V = np.ones(1), np.array([[2.0]]), np.array([[16.0]])
    hint = "Return a standard error, not a variance. H is inverted twice."
    expect(error_of_mean(u, H, V, 0.01, 0.1, 100), 0.3, hint)


# %% tags=["hidden-tests"]
@check(points=4)
def against_the_long_run_response(error_of_mean):
    H, V = np.array([[3, 1.0], [1, 2]]), np.array([[40, -9.0], [-9, 5]])
    u, one = np.array([1, -2.0]), np.eye(2)
    # The update as one matrix on (w, m), and how the noise enters it.
    A = np.block([[one - 0.04 * H, 0.14 * one], [-0.2 * H, 0.7 * one]])
    total = np.linalg.solve(np.eye(4) - A, np.vstack([0.2 * one, one]))
    response = u @ total[:2]
    expect(
        error_of_mean(u, H, V, 0.04, 0.3, 500),
        np.sqrt(response @ (0.04 * V + 0.6 * one) @ response / 500),
        "These are matrix products. Injected noise adds to V's diagonal only.",
    )


@check(points=1)
def a_step_that_is_too_long(error_of_mean):
    u, H = np.array([1, -1.0]), np.array([[3, 2.0], [2, 3]])
    hint = "Stability depends on H's largest eigenvalue, not its diagonal."
    expect(error_of_mean(u, H, 0 * H, 0.8, 0.1, 10), np.inf, hint)


# %% [markdown] question="derive" variation="configurational temp|virial"
# ## A second thermometer
#
# Chapter 7's *kinetic* temperature, the mean of $m^2 / M$, looks only at the momenta. Here is one
# that looks at the weights. Let $E$ be minus the true log posterior, and suppose that a chain samples
# the density proportional to $e^{-E / T}$, whose tails fall quickly.
#
# **(a)** Show that, for any constant $c$ and each weight $j$,
#
# $$
# \mathbb E\Big[ (w_j - c) \frac{\partial E}{\partial w_j} \Big] = T.
# $$
#
# This is called the *configurational* temperature.
#
# **(b)** A sampler forgets the factor $N / b$, and is otherwise right. The prior is weak. What will
# each thermometer read, if this one is given the true gradients?

# %% [markdown] tags=["solution"]
# **Solution.** (a) The density $\pi$ has $\partial_j \pi = -\pi\, \partial_j E / T$. So the mean is
# $-T \int (w_j - c)\, \partial_j \pi \, dw$. Integrate by parts in $w_j$. The boundary term vanishes
# since the tails fall quickly, which leaves $T \int \pi \, dw = T$.
#
# (b) It is a correct sampler for the energy $(b / N)\, E$, near enough. Its injected noise still balances its
# friction, so the kinetic temperature is 1. Its density is that of $E$ at $T = N / b$, which is what
# the configurational thermometer reads.
#
# **Rubric.**
#
# - (1) Writes the integrand as a derivative of the density.
# - (2) Integrates by parts, and accounts for the boundary term.
# - (2) One point for each reading, with its reason.

# %% [markdown] question="code" variation="configurational temp|virial"
# ## Build it
#
# Estimate the configurational temperature of each chain. For $c$, use that chain's own mean of each
# weight, which lessens the noise. Take plain means, over the draws and over the weights. You are given
# the gradients of the *log posterior* at the draws.


# %%
def configurational_temperature(draws, gradients):
    """Two arrays (chains, draws, P) give (chains,)."""
    # BEGIN SOLUTION
    offsets = draws - draws.mean(axis=1, keepdims=True)
    return -np.mean(offsets * gradients, axis=(1, 2))
    # END SOLUTION


# %% tags=["public-tests"]
@check(points=1)
def two_draws_of_one_weight(configurational_temperature):
    w = np.array([[[-2.0], [2.0]]])
    hint = "The gradient of E is minus that of the log posterior."
    expect(configurational_temperature(w, -3 * w), [12], hint)


# %% tags=["hidden-tests"]
@check(points=3)
def chains_in_different_places(configurational_temperature):
    w = np.array([[[4, 0], [6, 4]], [[-3, 1], [3, 1.0]]])
    expect(
        configurational_temperature(w, -w * [1, 2]),
        [4.5, 4.5],
        "Centre each weight within each chain, and average over weights.",
    )


@check(points=3)
def a_density_that_is_not_gaussian(configurational_temperature):
    T = np.array([0.5, 1, 3])
    w = np.random.default_rng(0).laplace(7, T[:, None, None], (3, 5000, 2))
    expect(
        configurational_temperature(w, -np.sign(w - 7)) / T,
        np.ones(3),
        "Those are your readings over the true ones, for E = |w - 7|. "
        "A variance is a temperature only for a standard normal.",
        within=0.05,  # five standard errors
    )


# %% [markdown] question="code"
# ## Ask ArviZ
#
# Return the worst $\hat R$ and the worst effective sample size over the weights. `az.rhat` and
# `az.ess` each take an array of shape (chains, draws). Use their default methods.


# %%
def worst_diagnostics(draws):
    """An array (chains, draws, P) gives (R-hat, ESS)."""
    # BEGIN SOLUTION
    weights = [draws[:, :, j] for j in range(draws.shape[2])]
    return (
        max(float(az.rhat(one)) for one in weights),
        min(float(az.ess(one)) for one in weights),
    )
    # END SOLUTION


# %% tags=["public-tests"]
@check(points=1)
def one_chain_is_lost(worst_diagnostics):
    draws = np.random.default_rng(0).normal(size=(4, 100, 3))
    draws[0, :, 1] += 5
    rhat, ess = worst_diagnostics(draws)
    hint = "Take the largest R-hat and the smallest ESS, chains first."
    require(rhat > 1.3 and ess < 50, f"Got {rhat} and {ess}. {hint}")


# %% tags=["hidden-tests"]
@check(points=2)
def the_very_numbers(worst_diagnostics):
    draws = np.random.default_rng(1).normal(size=(3, 80, 3))
    draws[..., 1] = walk = draws[..., 1].cumsum(axis=1)
    wanted = [float(az.rhat(walk)), float(az.ess(walk))]
    hint = "One bad weight is enough: report it, and not the average."
    expect(worst_diagnostics(draws), wanted, hint)


# %% [markdown] question="number" variation="configurational temp|virial"
# ## Five samplers
#
# Five samplers, A to E, were run on one Gaussian posterior, with four chains each. One is right,
# and each of the others has one fault:
#
# | Fault | What it means |
# |---|---|
# | `"none"` | Nothing is wrong |
# | `"weak noise"` | The injected noise lacks its factor 2 |
# | `"short step"` | The step is far too short |
# | `"no N/b"` | The minibatch's gradient is not scaled up |
# | `"noisy gradient"` | The minibatch is too small for the step |
#
# The next cell replays them, without their code or settings. Work from its output: Question 9 asks for
# your evidence. Each entry of `runs` has `draws`, `momenta` (the mass is 1) and the true `gradients`,
# all of shape (chains, draws, P).

# %% tags=["data"]
# On a Gaussian, each kept (w, m) is a linear map of the last, plus noise.
LAWS = np.array([
    [0.80078, 0.074465, -1.8616, 0.23609, 0.10118, 0.73208, 0.62875],
    [0.7797, 0.024597, -6.1492, 0.22628, 0.024383, 0.52633, 0.45828],
    [-0.31991, 0.029494, -7.3735, -0.34449, 0.42888, 2.0067, 5.0825],
    [0.7797, 0.024597, -6.1492, 0.22628, 0.03369, 0.72723, 0.6332],
    [0.99998, 0.00026893, -0.067231, 0.32767, 0.00034761, 0.79283, 0.60268],
])  # fmt: skip


def cohort_order():
    return np.random.default_rng([COHORT, 7]).permutation(5)


def cohort_runs():
    rng, runs = np.random.default_rng([COHORT, 8]), {}
    centre = rng.normal(size=3)
    for name, law in zip("ABCDE", LAWS[cohort_order()], strict=True):
        carry, shake = law[:4].reshape(2, 2), [[law[4], 0], law[5:]]
        states = [0.1 * rng.normal(size=(2, 12))]
        for noise in shake @ rng.normal(size=(1200, 2, 12)):
            states.append(carry @ states[-1] + noise)
        kept = np.reshape(states[-1000:], (1000, 2, 4, 3))
        w, m = kept.transpose(1, 2, 0, 3)
        runs[name] = {
            "draws": centre + w,
            "momenta": m,
            "gradients": -200 * w,
        }
    return runs


# %%
runs = cohort_runs()
figure, axes = plt.subplots(
    5, figsize=(7, 7), sharex=True, layout="constrained"
)
for ax, (name, run) in zip(axes, runs.items(), strict=True):
    ax.set_prop_cycle(color=list(plots.COLOURS.values()))
    ax.plot(run["draws"][..., 0].T, linewidth=0.5)
    ax.set_ylabel(f"{name}: $w_1$")
axes[-1].set_xlabel("Draw (every fifth step, after burn-in)")
figure.suptitle("A made-up posterior: four chains of each sampler")
plt.show()

# %% [markdown]
# Measure what you need. Then report each sampler's configurational temperature, as a mean over its
# chains and to within 0.01, and name its fault.

# %%
# Two dictionaries, like {"A": 1.23, ...} and {"A": "none", ...}.
# BEGIN SOLUTION: temperatures, diagnosis
temperatures, diagnosis, evidence = {}, {}, {}
for name, run in runs.items():
    rhat, ess = worst_diagnostics(run["draws"])
    kinetic = np.mean(run["momenta"] ** 2)
    readings = configurational_temperature(run["draws"], run["gradients"])
    temperatures[name] = T = readings.mean()
    evidence[name] = {"R-hat": rhat, "ESS": ess, "kinetic": kinetic, "T": T}
    if rhat > 1.1:
        diagnosis[name] = "short step"
    elif kinetic > 2:
        diagnosis[name] = "noisy gradient"
    elif T > 2:
        diagnosis[name] = "no N/b"
    else:
        diagnosis[name] = "weak noise" if T < 0.75 else "none"
evidence = pd.DataFrame(evidence).T.rename(diagnosis)
print(evidence.round(2))
# END SOLUTION


# %% tags=["public-tests"]
@check(points=0)
def five_of_each(temperatures, diagnosis, runs):
    for answer in temperatures, diagnosis:
        require(set(dict(answer)) == set("ABCDE"), "Use the keys A to E.")
    known = {"none", "weak noise", "short step", "no N/b", "noisy gradient"}
    named = set(dict(diagnosis).values())
    require(named == known, "Use each fault once, spelt as in the table.")
    gaps = [
        temperatures[k] - np.mean(runs[k]["momenta"] ** 2) for k in runs
    ]
    hint = (
        "Those are kinetic temperatures. Report the configurational ones."
    )
    require(np.abs(gaps).max() > 0.1, hint)


# %% tags=["hidden-tests"]
# For each row of LAWS: the root of the step size, the batch out of 200 rows,
# the gradient's scale, and the injected noise's variance. The friction is 0.2.
PLANTED = {
    "no N/b": (0.03, 20, 0.1, 0.4),
    "weak noise": (0.01, 100, 1, 0.2),
    "noisy gradient": (0.03, 2, 1, 0.4),
    "none": (0.01, 100, 1, 0.4),
    "short step": (0.0001, 100, 1, 0.4),
}


def law_of(h, b, scale, injected):
    """Five steps on a curvature of 200: how a row of LAWS is made."""
    A = [[1 - 200 * scale * h**2, 0.8 * h], [-200 * scale * h, 0.8]]
    *powers, fifth = (np.linalg.matrix_power(A, k) for k in range(6))
    echoes = np.array(powers) @ [h, 1]
    variance = injected + (h * scale) ** 2 * 200 * (200 - b) / b
    root = np.linalg.cholesky(variance * echoes.T @ echoes)
    return [*fifth.ravel(), *root[np.tril_indices(2)]]


assert np.allclose(LAWS, [law_of(*s) for s in PLANTED.values()], 1e-4, 0)


@check(points=2)
def the_temperatures_of_this_cohort(temperatures):
    for name, run in cohort_runs().items():
        wanted = 200 * run["draws"].var(axis=1).mean()
        hint = (
            f"For {name}, use the weights' thermometer on all four chains."
        )
        expect(temperatures[name], wanted, hint, within=0.01)


@check(points=2)
def the_faults_of_this_cohort(diagnosis):
    faults = zip("ABCDE", np.array([*PLANTED])[cohort_order()], strict=True)
    wrong = [name for name, fault in faults if diagnosis[name] != fault]
    require(
        not wrong,
        f"Look again at {wrong}. A chain that has not mixed reads cold. "
        "Noise heats the momenta too, but a wrong gradient does not.",
    )


# %% [markdown] question="read" variation="configurational temp|virial"
# ## Your evidence
#
# **(a)** For each of the four faulty samplers, quote the numbers that give it away, and say why that
# fault produces them.
#
# **(b)** Which faults would have passed a check of $\hat R$ and ESS alone? What do those two measure?
#
# **(c)** Even the right sampler's kinetic temperature is a little above 1. Its friction is 0.2, and
# its injected noise is Chapter 7's. Account for the excess.

# %% [markdown] tags=["solution"]
# **Solution.** The letters depend on the cohort: the solution notebook prints the table.
#
# (a) With weak noise, both thermometers read about a half, as half the lost energy is put back. With
# a short step, the chains stay apart: $\hat R$ is far above 1, the ESS is tiny, and each chain's own
# spread reads cold, though the momenta are fine. With no $N / b$, the momenta are fine, but the weights
# read about 10. With a noisy gradient, both read far above 1, because noise enters by the momenta.
#
# (b) All but the short step. They measure whether the chains agree and forget their past, and not
# whether they agree on the right distribution.
#
# (c) Friction removes a share $2\gamma - \gamma^2$ of the variance, and the injected noise puts back $2\gamma$.
# So the momenta settle at $1 / (1 - \gamma / 2)$, which is 1.11. Minibatch noise adds a little more.
#
# **Rubric.**
#
# - (4) One point for each fault, with its numbers and its mechanism.
# - (2) Names the three that pass, and says that mixing is not correctness.
# - (1) The second-order term in the friction. Minibatch noise alone is not enough.

# %% tags=["solution"]
mixed = evidence.drop("short step")
assert mixed["R-hat"].max() < 1.05 < 1.3 < evidence["R-hat"]["short step"]
assert evidence.ESS["short step"] < 20 < 400 < mixed.ESS.min()
assert evidence.loc["weak noise", ["kinetic", "T"]].between(0.4, 0.7).all()
assert evidence.loc["noisy gradient", ["kinetic", "T"]].min() > 5
assert evidence["T"]["short step"] < 0.5
assert 8 < evidence["T"]["no N/b"] < 12
fine = evidence.kinetic[["none", "short step", "no N/b"]]
assert fine.between(1.03, 1.3).all()
