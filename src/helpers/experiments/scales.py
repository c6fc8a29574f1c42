"""The settings of the book's five experiments, at each of five scales.

- `paper` has the paper's Tables 1 to 4, with batch norm and RMSprop as in the paper's library.
- `colab` shortens the chain, which starts from SGD.
- `laptop` narrows the network and shortens every method. MFV starts from SGD too.
- `overnight` is `laptop` with five seeds of every method, and a chain that never restarts. At such
  long steps, a restart can throw a chain off the data.
- `quick` only shows that the code works.

CIFAR-10 has one more scale, `full`. It is the part of `paper` that a CPU can do in a few hours:
one SGD network, and its Laplace approximation.

Where a fit is shortened, its steps still add up to the paper's. For example, 12 epochs of MFV take
a step of 4e-4 * 100 / 12. Run folders record every digit of those quotients, so the tables do too.
The book's replication report says how the other numbers were chosen.
"""

from dataclasses import replace
from functools import partial
from typing import Any

from .._core.checks import check_choice
from ..data.datasets import SIZES
from ..posteriors import MFV, SGD, SGHMC, DistGP, Laplace
from ..results.folder import DEFAULT
from .description import Fit, Settings, Splits


def _fit(
    method: type, seeds: int = 1, from_sgd: bool = True, variant: str = DEFAULT, **options: Any
) -> Fit:
    """Return one row of a table: a method with these options, and the seeds 1 to `seeds`."""
    return Fit(method(**options), seeds=range(1, seeds + 1), from_sgd=from_sgd, variant=variant)


# The reproductions keep the paper's own choices, which are not the package's defaults.
sgd = partial(_fit, SGD, seeds=5, from_sgd=False, batch_size=80)
mfv = partial(_fit, MFV, batch_size=80, scale_step_size=None, validate_every=10)
sghmc = partial(_fit, SGHMC, batch_size=80, keep_adapting=True)
laplace = partial(_fit, Laplace, prior_precision=1.0, link="probit")
organ_sgd = partial(sgd, prior_precision=10.0)
organ_mfv = partial(mfv, prior_precision=10.0)

# The experiments share these schedules of their chains.
laptop_sghmc = partial(sghmc, epochs=40, burn_in_epochs=10)
colab_sghmc = partial(sghmc, epochs=360, burn_in_epochs=60, cycle_epochs=60, sample_every=10)
paper_sghmc = partial(
    sghmc,
    from_sgd=False,
    burn_in_epochs=1000,
    cycle_epochs=75,
    sample_every=10,
    prefill=False,
    statistics_batches=0,
)
PAPERS_SPLITS = (Splits(3, "midpoint"), Splits(100))

# DistGP runs with our remedy for feature collapse, and without it.
distgp = partial(_fit, DistGP, from_sgd=False, contrast=0.5)
elbo_only = partial(_fit, DistGP, from_sgd=False, variant="elbo-only")

# The paper has no digits and no Fashion-MNIST, so at the large scales they borrow from CIFAR-10.
COLAB_FITS = [
    mfv(epochs=100, step_size=4e-4, seeds=2, from_sgd=False),
    colab_sghmc(step_size=5e-5),
    laplace(),
]
PAPER_FITS = [
    mfv(epochs=100, step_size=4e-4, statistics_batches=0, seeds=5, from_sgd=False),
    paper_sghmc(epochs=10_000, step_size=3e-6),
    laplace(),
]

# For each experiment and scale, the fields of `Settings`.
SCALES: dict[str, Any] = {
    # Where SGD has no step size, it follows from the number of training images.
    "digits": {
        "quick": {
            "network": "mlp",
            "fits": [
                sgd(epochs=30, step_size=6.4e-5),
                mfv(epochs=40, step_size=3e-3, validate_every=40),
                sghmc(
                    epochs=80, step_size=1e-3, burn_in_epochs=20, cycle_epochs=10, sample_every=2
                ),
                laplace(),
                distgp(epochs=5),
            ],
        },
        "laptop": {
            "width": 0.25,
            "fits": [
                sgd(epochs=14),
                mfv(epochs=12, step_size=0.0033333333333333335, seeds=2),
                laptop_sghmc(step_size=0.00030000000000000003, cycle_epochs=6),
                laplace(),
                distgp(epochs=20, seeds=2),
                elbo_only(epochs=20, seeds=2),
            ],
        },
        "overnight": {
            "width": 0.25,
            "fits": [
                sgd(epochs=14),
                mfv(epochs=12, step_size=0.0033333333333333335, seeds=5),
                laptop_sghmc(step_size=0.00030000000000000003, cycle_epochs=30, seeds=5),
                laplace(seeds=5),
                distgp(epochs=20, seeds=5),
                elbo_only(epochs=20, seeds=5),
            ],
        },
        "colab": {
            "fits": [
                sgd(epochs=100, validate_every=10),
                *COLAB_FITS,
                distgp(epochs=50, seeds=5),
                elbo_only(epochs=50, seeds=5),
            ],
        },
        "paper": {
            "splits": PAPERS_SPLITS,
            "fits": [
                sgd(epochs=100, validate_every=10),
                *PAPER_FITS,
                distgp(epochs=50, seeds=5),
                elbo_only(epochs=50, seeds=5),
            ],
        },
    },
    # Fashion-MNIST is easier than CIFAR-10, so its laptop scale is narrower and shorter.
    "fashion": {
        "quick": {
            "width": 0.125,
            "fits": [
                sgd(epochs=3, step_size=8.4e-7),
                mfv(epochs=4, step_size=3e-3, draws=8),
                sghmc(epochs=8, step_size=3e-4, burn_in_epochs=2, cycle_epochs=2),
                laplace(),
                distgp(epochs=1),
            ],
        },
        "laptop": {
            "width": 0.125,
            "fits": [
                sgd(epochs=8),
                mfv(epochs=8, step_size=5e-3, validate_every=8),
                laptop_sghmc(epochs=20, step_size=0.00030000000000000003, cycle_epochs=2),
                laplace(),
                distgp(epochs=3, seeds=2),
                elbo_only(epochs=3, seeds=2),
            ],
        },
        "overnight": {
            "width": 0.125,
            "fits": [
                sgd(epochs=8),
                mfv(epochs=8, step_size=5e-3, validate_every=8, seeds=5),
                laptop_sghmc(epochs=20, step_size=0.00030000000000000003, cycle_epochs=10, seeds=5),
                laplace(seeds=5),
                distgp(epochs=3, seeds=5),
                elbo_only(epochs=3, seeds=5),
            ],
        },
        "colab": {
            "fits": [
                sgd(epochs=100, step_size=8e-7, validate_every=10),
                *COLAB_FITS,
                distgp(epochs=20, seeds=5),
                elbo_only(epochs=20, seeds=5),
            ],
        },
        "paper": {
            "splits": PAPERS_SPLITS,
            "fits": [
                sgd(epochs=100, step_size=8e-7, validate_every=10),
                *PAPER_FITS,
                distgp(epochs=20, seeds=5),
                elbo_only(epochs=20, seeds=5),
            ],
        },
    },
    "cifar10": {
        "quick": {
            "width": 0.125,
            "n_shifted": 250,
            "fits": [
                sgd(epochs=3, step_size=8.4e-7),
                mfv(epochs=4, step_size=3e-3, draws=8),
                sghmc(epochs=8, step_size=3e-4, burn_in_epochs=2, cycle_epochs=2),
                laplace(),
            ],
        },
        "laptop": {
            "width": 0.25,
            "n_shifted": 2000,
            "fits": [
                sgd(epochs=14, step_size=1.13e-6),
                mfv(epochs=12, step_size=0.0033333333333333335, seeds=2),
                # It has one cycle, because restarts collapsed two chains of three.
                laptop_sghmc(step_size=0.00030000000000000003, cycle_epochs=30),
                laplace(),
                laplace(prior_precision=5.0, variant="precision=5"),
                laplace(prior_precision="validation", variant="tuned"),
            ],
        },
        "overnight": {
            "width": 0.25,
            # Each shifted image is predicted 95 times, by each of 300 samples.
            "n_shifted": 500,
            "fits": [
                sgd(epochs=14, step_size=1.13e-6),
                mfv(epochs=12, step_size=0.0033333333333333335, seeds=5),
                laptop_sghmc(step_size=0.00030000000000000003, cycle_epochs=30, seeds=5),
                laplace(seeds=5),
                laplace(prior_precision=5.0, variant="precision=5", seeds=5),
                laplace(prior_precision="validation", variant="tuned", seeds=5),
            ],
        },
        "full": {
            "n_shifted": 2000,
            "fits": [
                sgd(epochs=100, step_size=8e-7, validate_every=10, seeds=1),
                laplace(),
                laplace(link="mc", variant="mc"),
            ],
        },
        "colab": {
            "n_shifted": 2000,
            "fits": [
                sgd(epochs=100, step_size=8e-7, validate_every=10),
                *COLAB_FITS,
            ],
        },
        "paper": {
            "corruptions": "official",
            "splits": PAPERS_SPLITS,
            "fits": [
                sgd(epochs=100, step_size=8e-7, validate_every=10),
                *PAPER_FITS,
            ],
        },
    },
    "medmnist": {
        "quick": {
            "width": 0.125,
            "fits": [
                organ_sgd(epochs=4, step_size=1.5e-6),
                organ_mfv(epochs=4, step_size=3e-3, draws=8),
                sghmc(epochs=8, step_size=3e-4, burn_in_epochs=2, cycle_epochs=2),
                laplace(),
            ],
        },
        "laptop": {
            "width": 0.25,
            "fits": [
                organ_sgd(epochs=14, step_size=6e-6),
                organ_mfv(epochs=12, step_size=0.0008333333333333334, seeds=2),
                laptop_sghmc(step_size=1e-3, cycle_epochs=6),
                laplace(),
            ],
        },
        "overnight": {
            "width": 0.25,
            "fits": [
                organ_sgd(epochs=14, step_size=6e-6),
                organ_mfv(epochs=12, step_size=0.0008333333333333334, seeds=5),
                laptop_sghmc(step_size=1e-3, cycle_epochs=30, seeds=5),
                laplace(seeds=5),
            ],
        },
        "colab": {
            "fits": [
                organ_sgd(epochs=100, step_size=6e-6, validate_every=10),
                organ_mfv(epochs=100, step_size=1e-4, seeds=2, from_sgd=False),
                colab_sghmc(step_size=0.00016666666666666666),
                laplace(),
            ],
        },
        "paper": {
            "medmnist_version": "2.2.3",
            "splits": PAPERS_SPLITS,
            "fits": [
                organ_sgd(epochs=100, step_size=6e-6, validate_every=10),
                organ_mfv(
                    epochs=100, step_size=1e-4, statistics_batches=0, seeds=5, from_sgd=False
                ),
                paper_sghmc(epochs=11_000, step_size=1e-5),
                laplace(),
            ],
        },
    },
    # These are the settings of medmnist, with steps scaled as in `_for_medmnist_set`.
    "organamnist": {
        "quick": {
            "width": 0.125,
            "n_shifted": 100,
            "fits": [
                organ_sgd(epochs=4, step_size=6.08e-7),
                organ_mfv(epochs=4, step_size=3e-3, scale_step_size=1.22e-3, draws=8),
                sghmc(epochs=8, step_size=3e-4, burn_in_epochs=2, cycle_epochs=2),
                laplace(),
            ],
        },
        "laptop": {
            "width": 0.25,
            "n_shifted": 500,
            "fits": [
                organ_sgd(epochs=14, step_size=2.43e-6),
                organ_mfv(
                    epochs=12, step_size=0.0008333333333333334, scale_step_size=3.38e-4, seeds=3
                ),
                laptop_sghmc(step_size=1e-3, cycle_epochs=6, seeds=3),
                laplace(seeds=3),
            ],
        },
        "overnight": {
            "width": 0.25,
            "n_shifted": 500,
            "fits": [
                organ_sgd(epochs=14, step_size=2.43e-6),
                organ_mfv(
                    epochs=12, step_size=0.0008333333333333334, scale_step_size=3.38e-4, seeds=5
                ),
                laptop_sghmc(step_size=1e-3, cycle_epochs=30, seeds=5),
                laplace(seeds=5),
            ],
        },
        "colab": {
            "n_shifted": 500,
            "fits": [
                organ_sgd(epochs=100, step_size=2.43e-6, validate_every=10),
                organ_mfv(
                    epochs=100, step_size=1e-4, scale_step_size=4.05e-5, seeds=2, from_sgd=False
                ),
                colab_sghmc(step_size=0.00016666666666666666),
                laplace(),
            ],
        },
        "paper": {
            "splits": PAPERS_SPLITS,
            "fits": [
                organ_sgd(epochs=100, step_size=2.43e-6, validate_every=10),
                organ_mfv(
                    epochs=100,
                    step_size=1e-4,
                    scale_step_size=4.05e-5,
                    statistics_batches=0,
                    seeds=5,
                    from_sgd=False,
                ),
                paper_sghmc(epochs=11_000, step_size=1e-5),
                laplace(),
            ],
        },
    },
}
# An experiment has these fields at every scale whose table does not give them.
COMMON = {
    "digits": {"network": "alexnet", "n_cal": 500},
    "fashion": {"network": "alexnet", "n_cal": 1000, "n_shifted": 2000},
    "cifar10": {"network": "alexnet", "n_cal": 1000},
    "medmnist": {"network": "resnet18", "n_cal": 500},
    "organamnist": {"network": "resnet18", "n_cal": 500},
}


def settings(experiment: str, scale: str = "quick", *, dataset: str | None = None) -> Settings:
    """Return the book's settings for an experiment.

    Args:
        experiment: "digits", "fashion", "cifar10", "medmnist" or "organamnist".
        scale: "quick", "laptop", "overnight" (five seeds of every method), "colab" or "paper".
            "cifar10" also has "full": the paper's network and training, with one seed.
        dataset: For "medmnist", any single-label 2-D set, such as "retinamnist". By default it is
            "organcmnist", whose shift is another view. The others' shift is corruption.

    >>> from helpers import experiments
    >>> experiments.settings("cifar10", "paper").fits[0].method.step_size
    8e-07
    >>> experiments.settings("medmnist", dataset="retinamnist").n_cal
    200
    """
    check_choice("experiment", experiment, SCALES)
    check_choice("scale", scale, SCALES[experiment])
    fields = COMMON[experiment] | SCALES[experiment][scale]
    books = Settings(experiment=experiment, scale=scale, **fields)
    if dataset is None or (experiment, dataset) == ("medmnist", "organcmnist"):
        return books
    return _for_medmnist_set(replace(books, dataset=dataset))


def _for_medmnist_set(organs: Any) -> Settings:
    """Adapt the settings for OrganCMNIST's 13,000 training images to the N of another set.

    SGD's loss is a sum over the training set, so its step goes as 1 / N. So does the step of MFV's
    sigmas. SGHMC's preconditioner already divides by a gradient that grows with N.
    """
    size = SIZES[organs.dataset]

    def scaled_step(fit: Fit) -> float:
        return float(f"{fit.method.step_size * 13_000 / size.train:.3g}")

    sgd_fit, mfv_fit, *other_fits = organs.fits
    epochs = sgd_fit.method.epochs
    if size.train < 1000:  # With fewer epochs, SGD would end at chance.
        epochs = max(epochs, 25)
    return replace(
        organs,
        n_cal=min(500, size.test // 2),
        n_shifted=SCALES["cifar10"][organs.scale].get("n_shifted"),
        fits=[
            sgd_fit._with(step_size=scaled_step(sgd_fit), epochs=epochs),
            mfv_fit._with(scale_step_size=scaled_step(mfv_fit)),
            *other_fits,
        ],
    )


def scale_name(given: Settings) -> str | None:
    """Return the scale's name for figures, so that changed settings can't pass for the book's."""
    if given.scale not in SCALES.get(given.experiment, ()):
        return given.scale
    books = settings(given.experiment, str(given.scale), dataset=given.dataset)
    # The manifest's account of the data already tells these three.
    same_data = replace(given, corruptions=books.corruptions, axial=False, source=None)
    return given.scale if same_data == books else f"modified {given.scale}"
