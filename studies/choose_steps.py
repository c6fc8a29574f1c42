"""Choose step sizes for an experiment by validation NLL, without looking at any test image.

Usage: python -m studies.choose_steps EXPERIMENT SCALE

Tries a few step sizes for SGD, then for MFV and SGHMC, which start from the best SGD network if
the scale says so. Copy the winners into helpers/experiments/scales.py. With `--stand-in` as a
third argument it trains on 13,000 Fashion-MNIST images, the size and shape of OrganCMNIST's.
"""

import sys
from dataclasses import replace

from helpers import data, experiments, metrics, posteriors
from helpers.experiments.catalogue import build_network, load_task

SGD_RATES = (0.02, 0.04, 0.08, 0.16, 0.32)  # step size times N
STEPS = {"mfv": (1e-3, 3e-3, 1e-2, 3e-2), "sghmc": (3e-5, 1e-4, 3e-4, 1e-3, 3e-3)}


def choose(settings: experiments.Settings, dataset: data.Dataset) -> None:
    """Print each candidate's validation scores and diagnostics, and each method's winner."""
    network = build_network(settings.network, settings.width, dataset.classes)
    steps = STEPS | {"sgd": [float(f"{r / len(dataset.train.labels):.2g}") for r in SGD_RATES]}
    images, labels = dataset.validation
    winners = {}
    for fit in settings.fits:
        scored = []
        for step in steps.get(fit.name, ()):
            try:
                posterior = posteriors.fit(
                    replace(fit.method, step_size=step),
                    network,
                    dataset.train,
                    validation=dataset.validation,
                    start=winners["sgd"] if fit.from_sgd else None,
                    seed=fit.seeds[0],
                    progress=False,
                )
            except FloatingPointError:
                print(f"{fit.name} {step:g}: diverged or collapsed", flush=True)
                break
            probs = posterior.predict(images)
            nll, accuracy = metrics.nll(probs, labels), metrics.accuracy(probs, labels)
            last = ", ".join(f"{name} {x:.4g}" for name, x in posterior.history[-1].items())
            print(
                f"{fit.name} {step:g}: NLL {nll:.4f}, accuracy {accuracy:.4f}; {last}", flush=True
            )
            scored.append((nll, step, posterior))
        # The largest step that trained may be on the edge: another seed could diverge with it.
        if safe := scored[:-1]:
            _, step, winners[fit.name] = min(safe)
            print(f"{fit.name}: choose {step:g}\n")


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[3:] not in ([], ["--stand-in"]):
        sys.exit(__doc__)
    chosen = experiments.settings(*sys.argv[1:3])
    if sys.argv[3:]:
        fashion = data.load_fashion_mnist()
        choose(chosen, replace(fashion, train=fashion.train.take(slice(13_000))))
    else:
        choose(chosen, load_task(chosen).dataset)
