# %% after="changed = v.at[0]"
assert v.tolist() == [1, 2, 3]
assert changed.tolist() == [9, 2, 3]
assert v.dtype == jnp.float32

# %% after="def squared_error("
assert gradient(jnp.ones(3), v, 5.0).tolist() == [2, 4, 6]

# %% after="def length(v):"
# A function is traced once for each shape or type, and keeps its programs (Q1) and its globals.
traced, outer = [], {"factor": 1.0}


@jax.jit
def scaled(v):
    traced.append(v.shape)
    return outer["factor"] * v


for argument in 2 * (v, 2 * v, v[:2]):
    scaled(argument)
assert len(traced) == 2
scaled(v.astype(int))
assert len(traced) == 3
outer["factor"] = 2.0
assert (scaled(v) == v).all()

# %% after="def multiply(v):"
assert relu(v - 2).tolist() == [0, 0, 1]
assert fast_first_entries(v, count=2).tolist() == [1, 2]
assert factor == 1000
assert multiply(v).tolist() == [10, 20, 30]

# %% after="gradient_of_each = jax.vmap("
assert jnp.allclose(gradient_of_each(weights, inputs, targets), jnp.diag(2 * (1 - targets)))

# %% after="key_a, key_b = jax.random.split"
assert jax.random.normal(key) == jax.random.normal(key)
assert jax.random.normal(key_a) != jax.random.normal(key_b)

# %% after="def with_dropout("
assert jnp.allclose(dropout_net.apply(params, key_a, x, is_training=False), net.apply(params, x))
one, other = (dropout_net.apply(params, each, x[:1], is_training=True) for each in dropout_keys)
assert not jnp.allclose(one, other)

# %% after="w, unravel = ravel_pytree"
# The shapes of Q3, and the layout that the later chapters share with the stored draws.
assert x.shape == (90, 2)
assert w.shape == (33,)
assert jnp.allclose(ravel_pytree(doubled)[0], 2 * w)
many = jax.vmap(logits, in_axes=(0, None))(problem.nuts[:20], x)
assert many.shape == (20, 90, 3)
assert jnp.allclose(many, toy.logits(problem.nuts[:20], x), atol=1e-4)

# %% after="def step(state, key):"
assert (net.apply(trained, x).argmax(axis=1) == y).mean() > 0.9

# Exercise 2: the loss falls.
moved = jax.tree.map(lambda p, g: p - 0.1 * g, params, jax.jit(jax.grad(loss))(params, x, y))
assert loss(moved, x, y) < loss(params, x, y)

# %% after="scanned, losses = "
# The three loops are one computation.
assert losses.shape == (300,)
by_scan, python_losses = python_scan(step, start, step_keys)
assert jnp.allclose(python_losses, losses, atol=1e-3)
for other in scanned, looped, by_scan, python_fori_loop(0, 300, numbered_step, start):
    assert jnp.allclose(ravel_pytree(other[0])[0], ravel_pytree(trained)[0], atol=1e-3)

# %% after="log_p, _ = log_density("
assert jnp.isclose(log_p, log_prior + log_points)

# %% after="mcmc.run("
assert len(points) == 8
assert jnp.allclose(centres.mean(axis=0), exact_mean, atol=0.03)
assert jnp.allclose(centres.std(axis=0), 1 / 3, atol=0.03)

# %% after="extreme_logits = jnp.array("
import operator

# Each mistake in the table raises the error beside it.
mistakes = [
    ("JAX arrays are immutable", lambda: operator.setitem(v, 0, 1)),
    ("TracerBoolConversionError", lambda: jax.jit(lambda a: a if a > 0 else -a)(1.0)),
    ("TracerArrayConversionError", lambda: jax.jit(lambda a: np.exp(a))(v)),
    ("TracerArrayConversionError", lambda: jax.jit(lambda i: problem.x[i])(y)),
    ("Shapes must be 1D sequences of concrete values", lambda: jax.jit(lambda n: jnp.zeros(n))(3)),
    ("Gradient only defined for scalar-output functions", lambda: jax.grad(jnp.sin)(v)),
    ("grad requires real- or complex-valued inputs", lambda: jax.grad(jnp.sin)(1)),
    ("must be initialized inside an hk.transform", lambda: network(x)),
    ("must have equal types", lambda: jax.lax.scan(lambda m, _: (m + w, None), 0.0, length=2)),
]
for words, mistake in mistakes:
    said = "nothing"
    try:
        mistake()
    except Exception as error:
        said = f"{type(error).__name__}: {error}".replace("`", "")
    assert words in said, (words, said)

# And these raise nothing, even with labels counted from 1.
assert v[jnp.array(10)] == v[-1]
assert jnp.float32(1e8) + 1 - 1e8 == 0
assert jnp.log(jax.nn.softmax(extreme_logits))[0] == -jnp.inf
assert jax.nn.log_softmax(extreme_logits)[0] == -200
assert loss(params, x, y + 1) == loss(params, x, jnp.minimum(y + 1, 2))
ignored = jax.jit(jax.grad(loss))(params, x, jnp.full_like(y, 3))
assert not ravel_pytree(ignored)[0].any()
