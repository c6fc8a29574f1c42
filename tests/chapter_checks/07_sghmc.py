# %% after="p = p @ transition"
target, first = np.array([0.2, 0.5, 0.3]), np.array([1.0, 0, 0])
assert np.allclose(first @ transition, [0.5, 0.5, 0])
assert np.isclose((first @ transition @ transition)[0], 0.35)
assert np.allclose(p, target, atol=0.003)
assert np.allclose(target @ transition, target)
flows = 1000 * target[:, None] * transition
assert np.allclose(flows, flows.T)
assert np.allclose([flows[0, 1], flows[1, 2]], [100, 150])


# The Metropolis rule gives this chain, and that of Exercise 3.
def metropolis(pi):
    moves = 0.5 * (np.eye(3, k=1) + np.eye(3, k=-1)) * np.minimum(1, pi / pi[:, None])
    return moves + np.diag(1 - moves.sum(axis=1))


assert np.allclose(metropolis(target), transition)
solution = [[0.5, 0.5, 0], [0.125, 0.375, 0.5], [0, 0.4, 0.6]]
assert np.allclose(metropolis(np.array([0.1, 0.4, 0.5])), solution)

# %% after="shares = np.eye(3)"
assert np.allclose(shares[-1], [0.2, 0.5, 0.3], atol=0.02)

# %% after="def random_walk("
assert abs(walk.var() - 1) < 0.03

# %% after="def simple_step("
# With the acceptance test, the simple step settles at 0.52, and leapfrog at 1.
from functools import partial

many = jax.random.split(jax.random.key(7), 2000)
for kind, wanted in (simple_step, 0.52), (leapfrog_step, 1.0):
    run = partial(hmc, normal_energy, 0.0, h=0.5, steps=1, draws=600, step=kind)
    assert abs(np.array(jax.vmap(run)(many))[:, 100:].var() - wanted) < 0.01
assert abs(samples.var() - 0.52) < 0.02

# The step that is worked by hand, and its reverse.
assert leapfrog_step(np.negative, 1.0, 0.0, 1) == (0.5, -0.75)
assert leapfrog_step(np.negative, 0.5, 0.75, 1) == (1, 0)
assert round((0.5**2 + 0.75**2) / 2, 2) == 0.41

# Only leapfrog is reversible (Exercise 1).
assert simple_step(np.negative, 1.0, 0.0, 0.5) == (0.75, -0.5)
for kind, end in (simple_step, (0.8125, 0.125)), (leapfrog_step, (1, 0)):
    there, m = kind(np.negative, 1.0, 0.0, 0.5)
    assert np.allclose(kind(np.negative, there, -m, 0.5), end)

# In one long trajectory, simple steps visit leapfrog's positions.
leaping, merged = (1.0, 0.3), (1.0, 0.3 + 0.25)
for _ in range(20):
    leaping = leapfrog_step(np.negative, *leaping, 0.5)
    merged = simple_step(np.negative, *merged, 0.5)
    assert np.isclose(leaping[0], merged[0])

# %% after="def noisy_force("
hot, right, cold = (np.array(path).var(axis=1) for path in (with_neither, with_both, with_friction))
assert 7 < hot[-50:].mean() < 10
assert abs(right[500:].mean() - 1.05) < 0.02
assert abs(cold[500:].mean() - 0.05) < 0.005

# The mean of m² is T / (1 - γ / 2). Each step moves w by h m, with h = 0.1.
momenta = np.diff(np.array(with_both)[500:], axis=0) / 0.1
assert abs(np.mean(momenta**2) / right[500:].mean() - 1 / 0.95) < 0.015

# Cycles start hot, and end near the target.
falling = 0.04 * (1 + np.cos(np.pi * np.arange(600) / 600)) / 2
spread = np.array(sghmc(noisy_force(9), exact, key, falling)).var(axis=1)
assert spread.max() > 2.4
assert spread[-1] < 1.35

# %% after="def settled_variance("
adapting, frozen = bias["Variance, masses adapt"], bias["Variance, masses frozen"]
assert 1.02 < adapting[0] < 1.15
assert 1.4 < adapting[1] < 1.65
assert adapting[1] > adapting[0] + 0.15
assert abs(adapting[2] - 1) < 0.15
assert (abs(frozen - 1) < 0.1).all()

# %% after="def minibatch_force("
# The page's energy is that of the model that NUTS sampled.
from numpyro.infer.util import log_density

sums = [energy(w) + log_density(toy.model, (x, y), {}, {"w": w})[0] for w in problem.nuts[:3]]
assert np.ptp(sums) < 1e-3
assert (N, problem.nuts.shape[1]) == (90, 33)

# %% after="mcmc.run("
from unittest import mock

assert hmc_chains.shape == sghmc_chains.shape == (4, 150, 33)

# With no injected noise, the package's kernel follows our paths, cycles and masses included.
first = problem.nuts[0]
sizes = 0.003 * (1 + np.cos(np.pi * (np.maximum(np.arange(40) - 1, 0) % 20) / 20)) / 2
arguments = lambda w, _: -jax.grad(energy)(w), first, key, sizes
with mock.patch("jax.random.normal", lambda _, shape: jnp.zeros(shape)):
    paths = {False: sghmc(*arguments), True: preconditioned_sghmc(*arguments, freeze_at=40)}
for has_masses, ours in paths.items():
    theirs = posteriors.SGHMCKernel(
        toy.model, step_size=0.003, cycle_steps=20, precondition=has_masses, temperature=0
    )
    state = theirs.init(key, 0, {"w": first}, (x, y), {})
    advance = jax.jit(lambda state, theirs=theirs: theirs.sample(state, (x, y), {}))
    for _ in range(40):
        state = advance(state)
    assert np.allclose(ours[-1], state.z["w"], atol=1e-4)

# %% after="comparison = toy.distances("
assert comparison.max().max() < 0.025

# %% after="def diagnose("
(weights_r_hat, weights_ess), (predicted_r_hat, predicted_ess) = map(
    diagnose, (sghmc_chains, class_0)
)
assert len(points) == 33
assert weights_r_hat > 1.1
assert 1.01 < predicted_r_hat < 1.04
assert predicted_ess > 10 * weights_ess
assert np.ptp(one_weight.mean(axis=1)) > 3 * one_weight.std(axis=1).mean()
assert np.ptp(one_prediction.mean(axis=1)) < one_prediction.std(axis=1).mean()

# The two examples that are worked by hand.
apart = np.array([[-2, 0], [0, 2]])  # means -1 and 1, and variance 1
assert round(np.sqrt(apart.var() / apart.var(axis=1).mean()), 2) == 1.41
assert np.isclose(600 / (1 + 2 * (0.5 ** np.arange(1, 60)).sum()), 200)

# Exercise 2: hot chains agree as well, on too much mutual information near the data.
hot = jax.vmap(sghmc_chain)(starts, keys, jnp.full(4, 3.0))
assert diagnose(toy.predict(hot, points)[..., 0])[0] < 1.04
information = toy.distances({"hot": toy.predict(hot.reshape(-1, 33))}).iloc[:, 2]
assert information["hot"] > 1.5 * information["NUTS"]

# %% after="differences = np.log("
assert sample_probs.shape == (30, 2000, 10)
assert len(digits.train.labels) == 2500
assert 9 < sum(leaf.size for leaf in jax.tree.leaves(sgd.weights()[0])) / 2500 < 11
kinetic = history.set_index("epoch")["kinetic_temperature"]
assert (abs(kinetic.loc[21:] - 1) < 0.1).all()
assert kinetic.min() < 0.8
assert kinetic.idxmin() in (10, 11)  # the masses are frozen halfway through the burn-in
# Most weights are almost free: their spread is the prior's.
assert np.isclose(history["weight_rms"].iloc[-1], settings.prior_precision**-0.5, rtol=0.05)
assert min(single_nlls) > 1.5 * sgd_nll
assert abs(np.mean(single_nlls) - 0.57) < 0.05
assert abs(average_nlls[-1] - 0.3) < 0.03
assert average_nlls[4] > average_nlls[-1] + 0.05
assert np.isclose(differences.mean(), average_nlls[-1] - sgd_nll)
assert abs(differences.mean()) < margin
