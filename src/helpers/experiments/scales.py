"""The settings of the book's five experiments, at each of five scales.

- `paper` has the paper's Tables 1 to 4, with batch norm and RMSprop as in the paper's library.
- `colab` shortens the chain, which starts from SGD.
- `laptop` narrows the network and shortens every method. MFV starts from SGD too.
- `overnight` is `laptop` with five seeds of every method, and a chain that never restarts. At such
  long steps, a restart can throw a chain off the data.
- `quick` only shows that the code works.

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
from .description import Fit, Settings, Splits

# The reproductions keep the paper's own choices, which are not the package's defaults.
sgd = partial(SGD, batch_size=80)
mfv = partial(MFV, batch_size=80, scale_step_size=None, validate_every=10)
sghmc = partial(SGHMC, batch_size=80, keep_adapting=True)
laplace = partial(Laplace, prior_precision=1.0, link="probit")
PAPERS_SPLITS = (Splits(3, "midpoint"), Splits(100))
TWO, THREE, FIVE = (1, 2), (1, 2, 3), (1, 2, 3, 4, 5)

# Each table below maps a scale to fields of `Settings`. The fits that tables share come first.

LAPLACE = Fit(laplace(), from_sgd=True)
LAPLACE_FIVE_SEEDS = Fit(laplace(), seeds=FIVE, from_sgd=True)
QUICK_SGHMC = Fit(sghmc(epochs=8, step_size=3e-4, burn_in_epochs=2, cycle_epochs=2), from_sgd=True)
laptop_sghmc = partial(sghmc, epochs=40, burn_in_epochs=10)
colab_sghmc = partial(sghmc, epochs=360, burn_in_epochs=60, cycle_epochs=60, sample_every=10)
papers_sghmc = partial(
    sghmc,
    burn_in_epochs=1000,
    cycle_epochs=75,
    sample_every=10,
    prefill=False,
    statistics_batches=0,
)

# CIFAR-10. The digits and Fashion-MNIST, which the paper does not have, borrow most of its fits.

QUICK_SGD = Fit(sgd(epochs=3, step_size=8.4e-7), seeds=FIVE)
QUICK_MFV = Fit(mfv(epochs=4, step_size=3e-3, draws=8), from_sgd=True)
LAPTOP_SGD = Fit(sgd(epochs=14, step_size=1.13e-6), seeds=FIVE)
LAPTOP_MFV = mfv(epochs=12, step_size=0.0033333333333333335)
LAPTOP_SGHMC = laptop_sghmc(step_size=0.00030000000000000003, cycle_epochs=30)
PAPERS_SGD = Fit(sgd(epochs=100, step_size=8e-7, validate_every=10), seeds=FIVE)
COLAB_MFV_SGHMC_LAPLACE = [
    Fit(mfv(epochs=100, step_size=4e-4), seeds=TWO),
    Fit(colab_sghmc(step_size=5e-5), from_sgd=True),
    LAPLACE,
]
PAPERS_MFV_SGHMC_LAPLACE = [
    Fit(mfv(epochs=100, step_size=4e-4, statistics_batches=0), seeds=FIVE),
    Fit(papers_sghmc(epochs=10_000, step_size=3e-6)),
    LAPLACE,
]

CIFAR10 = {
    "quick": {
        "width": 0.125,
        "n_shifted": 250,
        "fits": [QUICK_SGD, QUICK_MFV, QUICK_SGHMC, LAPLACE],
    },
    "laptop": {
        "width": 0.25,
        "n_shifted": 2000,
        "fits": [
            LAPTOP_SGD,
            Fit(LAPTOP_MFV, seeds=TWO, from_sgd=True),
            Fit(LAPTOP_SGHMC, from_sgd=True),  # Restarts collapsed two chains of three.
            LAPLACE,
            Fit(laplace(prior_precision=5.0), from_sgd=True, variant="precision=5"),
            Fit(laplace(prior_precision="validation"), from_sgd=True, variant="tuned"),
        ],
    },
    "overnight": {
        "width": 0.25,
        "n_shifted": 500,  # Each is predicted 95 times, by each of 300 samples.
        "fits": [
            LAPTOP_SGD,
            Fit(LAPTOP_MFV, seeds=FIVE, from_sgd=True),
            Fit(LAPTOP_SGHMC, seeds=FIVE, from_sgd=True),
            LAPLACE_FIVE_SEEDS,
            Fit(laplace(prior_precision=5.0), seeds=FIVE, from_sgd=True, variant="precision=5"),
            Fit(laplace(prior_precision="validation"), seeds=FIVE, from_sgd=True, variant="tuned"),
        ],
    },
    "colab": {
        "n_shifted": 2000,
        "fits": [PAPERS_SGD, *COLAB_MFV_SGHMC_LAPLACE],
    },
    "paper": {
        "corruptions": "official",
        "splits": PAPERS_SPLITS,
        "fits": [PAPERS_SGD, *PAPERS_MFV_SGHMC_LAPLACE],
    },
}


def _distgps(epochs: int, seeds: tuple[int, ...]) -> list[Fit]:
    """Return DistGP with our remedy for feature collapse, and without it."""
    return [
        Fit(DistGP(epochs=epochs, contrast=0.5), seeds=seeds),
        Fit(DistGP(epochs=epochs), seeds=seeds, variant="elbo-only"),
    ]


# SGD's step size is left out here, so that it follows from the number of training images.
DIGITS = {
    "quick": {
        "network": "mlp",
        "fits": [
            Fit(sgd(epochs=30, step_size=6.4e-5), seeds=FIVE),
            Fit(mfv(epochs=40, step_size=3e-3, validate_every=40), from_sgd=True),
            Fit(
                sghmc(
                    epochs=80, step_size=1e-3, burn_in_epochs=20, cycle_epochs=10, sample_every=2
                ),
                from_sgd=True,
            ),
            LAPLACE,
            Fit(DistGP(epochs=5, contrast=0.5)),
        ],
    },
    "laptop": {
        "width": 0.25,
        "fits": [
            Fit(sgd(epochs=14), seeds=FIVE),
            Fit(LAPTOP_MFV, seeds=TWO, from_sgd=True),
            Fit(laptop_sghmc(step_size=0.00030000000000000003, cycle_epochs=6), from_sgd=True),
            LAPLACE,
            *_distgps(epochs=20, seeds=TWO),
        ],
    },
    "overnight": {
        "width": 0.25,
        "fits": [
            Fit(sgd(epochs=14), seeds=FIVE),
            Fit(LAPTOP_MFV, seeds=FIVE, from_sgd=True),
            Fit(LAPTOP_SGHMC, seeds=FIVE, from_sgd=True),
            LAPLACE_FIVE_SEEDS,
            *_distgps(epochs=20, seeds=FIVE),
        ],
    },
    "colab": {
        "fits": [
            Fit(sgd(epochs=100, validate_every=10), seeds=FIVE),
            *COLAB_MFV_SGHMC_LAPLACE,
            *_distgps(epochs=50, seeds=FIVE),
        ],
    },
    "paper": {
        "splits": PAPERS_SPLITS,
        "fits": [
            Fit(sgd(epochs=100, validate_every=10), seeds=FIVE),
            *PAPERS_MFV_SGHMC_LAPLACE,
            *_distgps(epochs=50, seeds=FIVE),
        ],
    },
}

# Fashion-MNIST is easier than CIFAR-10, so the run that the book ships is narrower and shorter.
FASHION_SGD = Fit(sgd(epochs=8), seeds=FIVE)
FASHION_MFV = mfv(epochs=8, step_size=5e-3, validate_every=8)
fashion_sghmc = partial(sghmc, epochs=20, step_size=0.00030000000000000003, burn_in_epochs=10)

FASHION = {
    "quick": {
        "width": 0.125,
        "fits": [QUICK_SGD, QUICK_MFV, QUICK_SGHMC, LAPLACE, Fit(DistGP(epochs=1, contrast=0.5))],
    },
    "laptop": {
        "width": 0.125,
        "fits": [
            FASHION_SGD,
            Fit(FASHION_MFV, from_sgd=True),
            Fit(fashion_sghmc(cycle_epochs=2), from_sgd=True),
            LAPLACE,
            *_distgps(epochs=3, seeds=TWO),
        ],
    },
    "overnight": {
        "width": 0.125,
        "fits": [
            FASHION_SGD,
            Fit(FASHION_MFV, seeds=FIVE, from_sgd=True),
            Fit(fashion_sghmc(cycle_epochs=10), seeds=FIVE, from_sgd=True),
            LAPLACE_FIVE_SEEDS,
            *_distgps(epochs=3, seeds=FIVE),
        ],
    },
    "colab": {
        "fits": [PAPERS_SGD, *COLAB_MFV_SGHMC_LAPLACE, *_distgps(epochs=20, seeds=FIVE)],
    },
    "paper": {
        "splits": PAPERS_SPLITS,
        "fits": [PAPERS_SGD, *PAPERS_MFV_SGHMC_LAPLACE, *_distgps(epochs=20, seeds=FIVE)],
    },
}

# The organs. OrganAMNIST has the same settings, with its steps scaled as in `_for_medmnist_set`.

organ_sgd = partial(sgd, prior_precision=10.0)
organ_mfv = partial(mfv, prior_precision=10.0)
organ_laptop_mfv = partial(organ_mfv, epochs=12, step_size=0.0008333333333333334)
ORGAN_LAPTOP_SGHMC = laptop_sghmc(step_size=1e-3, cycle_epochs=6)
ORGAN_OVERNIGHT_SGHMC = Fit(
    laptop_sghmc(step_size=1e-3, cycle_epochs=30), seeds=FIVE, from_sgd=True
)
ORGAN_COLAB_SGHMC = Fit(colab_sghmc(step_size=0.00016666666666666666), from_sgd=True)
ORGAN_PAPERS_SGHMC = Fit(papers_sghmc(epochs=11_000, step_size=1e-5))

MEDMNIST = {
    "quick": {
        "width": 0.125,
        "fits": [
            Fit(organ_sgd(epochs=4, step_size=1.5e-6), seeds=FIVE),
            Fit(organ_mfv(epochs=4, step_size=3e-3, draws=8), from_sgd=True),
            QUICK_SGHMC,
            LAPLACE,
        ],
    },
    "laptop": {
        "width": 0.25,
        "fits": [
            Fit(organ_sgd(epochs=14, step_size=6e-6), seeds=FIVE),
            Fit(organ_laptop_mfv(), seeds=TWO, from_sgd=True),
            Fit(ORGAN_LAPTOP_SGHMC, from_sgd=True),
            LAPLACE,
        ],
    },
    "overnight": {
        "width": 0.25,
        "fits": [
            Fit(organ_sgd(epochs=14, step_size=6e-6), seeds=FIVE),
            Fit(organ_laptop_mfv(), seeds=FIVE, from_sgd=True),
            ORGAN_OVERNIGHT_SGHMC,
            LAPLACE_FIVE_SEEDS,
        ],
    },
    "colab": {
        "fits": [
            Fit(organ_sgd(epochs=100, step_size=6e-6, validate_every=10), seeds=FIVE),
            Fit(organ_mfv(epochs=100, step_size=1e-4), seeds=TWO),
            ORGAN_COLAB_SGHMC,
            LAPLACE,
        ],
    },
    "paper": {
        "medmnist_version": "2.2.3",
        "splits": PAPERS_SPLITS,
        "fits": [
            Fit(organ_sgd(epochs=100, step_size=6e-6, validate_every=10), seeds=FIVE),
            Fit(organ_mfv(epochs=100, step_size=1e-4, statistics_batches=0), seeds=FIVE),
            ORGAN_PAPERS_SGHMC,
            LAPLACE,
        ],
    },
}

ORGANAMNIST = {
    "quick": {
        "width": 0.125,
        "n_shifted": 100,
        "fits": [
            Fit(organ_sgd(epochs=4, step_size=6.08e-7), seeds=FIVE),
            Fit(
                organ_mfv(epochs=4, step_size=3e-3, scale_step_size=1.22e-3, draws=8), from_sgd=True
            ),
            QUICK_SGHMC,
            LAPLACE,
        ],
    },
    "laptop": {
        "width": 0.25,
        "n_shifted": 500,
        "fits": [
            Fit(organ_sgd(epochs=14, step_size=2.43e-6), seeds=FIVE),
            Fit(organ_laptop_mfv(scale_step_size=3.38e-4), seeds=THREE, from_sgd=True),
            Fit(ORGAN_LAPTOP_SGHMC, seeds=THREE, from_sgd=True),
            Fit(laplace(), seeds=THREE, from_sgd=True),
        ],
    },
    "overnight": {
        "width": 0.25,
        "n_shifted": 500,
        "fits": [
            Fit(organ_sgd(epochs=14, step_size=2.43e-6), seeds=FIVE),
            Fit(organ_laptop_mfv(scale_step_size=3.38e-4), seeds=FIVE, from_sgd=True),
            ORGAN_OVERNIGHT_SGHMC,
            LAPLACE_FIVE_SEEDS,
        ],
    },
    "colab": {
        "n_shifted": 500,
        "fits": [
            Fit(organ_sgd(epochs=100, step_size=2.43e-6, validate_every=10), seeds=FIVE),
            Fit(organ_mfv(epochs=100, step_size=1e-4, scale_step_size=4.05e-5), seeds=TWO),
            ORGAN_COLAB_SGHMC,
            LAPLACE,
        ],
    },
    "paper": {
        "splits": PAPERS_SPLITS,
        "fits": [
            Fit(organ_sgd(epochs=100, step_size=2.43e-6, validate_every=10), seeds=FIVE),
            Fit(
                organ_mfv(
                    epochs=100, step_size=1e-4, scale_step_size=4.05e-5, statistics_batches=0
                ),
                seeds=FIVE,
            ),
            ORGAN_PAPERS_SGHMC,
            LAPLACE,
        ],
    },
}

SCALES: dict[str, Any] = {
    "digits": DIGITS,
    "fashion": FASHION,
    "cifar10": CIFAR10,
    "medmnist": MEDMNIST,
    "organamnist": ORGANAMNIST,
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
