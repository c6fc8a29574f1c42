"""Draw the toy problem's reference posterior with NUTS, check it, and store it in the package.

Usage: python -m studies.sample_toy

Run it after any change to the toy's data, network or prior. It takes a few minutes.
"""

import sys

import arviz as az
import jax
import numpy as np
from numpyro.infer import MCMC, NUTS

from helpers import toy
from helpers._core.files import FORMAT_VERSION, write_arrays

CHAINS = 4
KEPT = 250  # draws from each chain
THINNING = 16


def diagnose(w: np.ndarray) -> tuple[float, float]:
    """Return the worst R-hat and ESS of draws (chain, draw, 33), on predictions over the plane.

    The weights themselves are no guide: thousands of copies of each network predict the same.
    """
    p = toy.predict(w, toy.GRID[::40])
    series = np.moveaxis(p.reshape(*w.shape[:2], -1), -1, 0)
    return max(float(az.rhat(s)) for s in series), min(float(az.ess(s)) for s in series)


def main() -> None:
    """Write the draws, unless they fail a check."""
    mcmc = MCMC(
        NUTS(toy.model, target_accept_prob=0.9),
        num_warmup=1000,
        num_samples=KEPT * THINNING,
        num_chains=CHAINS,
        chain_method="vectorized",
        progress_bar=False,
    )
    mcmc.run(jax.random.key(0), *toy.spirals())
    w = np.asarray(mcmc.get_samples(group_by_chain=True)["w"])
    divergences = int(mcmc.get_extra_fields()["diverging"].sum())
    rhat, ess = diagnose(w)
    print(f"{divergences} divergences. On predictions: R-hat <= {rhat:.4f}, ESS >= {ess:.0f}.")
    if divergences or rhat > 1.01 or ess < CHAINS * KEPT:
        sys.exit("That is not good enough for a reference, so nothing was written.")
    write_arrays(toy.DRAWS, {"format_version": FORMAT_VERSION, "w": w[:, ::THINNING]})


if __name__ == "__main__":
    main()
