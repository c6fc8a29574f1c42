import jax
import jax.numpy as jnp

from helpers.posteriors.minibatches import Minibatches


def test_each_epoch_is_a_new_shuffle_without_its_remainder():
    step = jax.jit(lambda b: b.take((jnp.arange(23), -jnp.arange(23)), 5))
    batches, epochs, keys = Minibatches.start(jax.random.PRNGKey(0), 23), [], set()
    for _ in range(6):
        epochs.append([])
        batches = batches.shuffled(5)
        for _ in range(4):
            batches, (x, y), key = step(batches)
            assert (x == -y).all()
            epochs[-1] += x.tolist()
            keys.add(tuple(key.tolist()))
    assert {len(set(epoch)) for epoch in epochs} == {20}
    assert len(set(map(tuple, epochs))) == 6
    assert set().union(*epochs) == set(range(23))
    assert len(keys) == 24
