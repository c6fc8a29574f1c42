"""The settings of each experiment at each scale. book/scales.md says how they were chosen."""

from dataclasses import replace

from .._checks import check_choice
from ..posteriors import MFV, SGD, SGHMC, Laplace
from .plan import Fit, Settings, Splits

_FIVE = (1, 2, 3, 4, 5)
_LAPLACE = Fit(Laplace(), from_sgd=True)


def _papers_fits(
    *, sgd_step: float | None, mfv_step: float, prior: float, sghmc_step: float, sghmc_epochs: int
) -> tuple[Fit, ...]:
    """Return Tables 1 to 4 and Appendix A; batch norm and RMSprop are as in its library."""
    sgd = SGD(epochs=100, step_size=sgd_step, prior_precision=prior, validate_every=10)
    mfv = MFV(epochs=100, step_size=mfv_step, prior_precision=prior, statistics_batches=0)
    sghmc = SGHMC(
        epochs=sghmc_epochs,
        step_size=sghmc_step,
        burn_in_epochs=1000,
        cycle_epochs=75,
        sample_every=10,
        prefill=False,
        statistics_batches=0,
    )
    return Fit(sgd, seeds=_FIVE), Fit(mfv, seeds=_FIVE), Fit(sghmc), _LAPLACE


def _shortened(paper: Settings, epochs: int, cycle: int, sample_every: int) -> tuple[Fit, ...]:
    """Shorten the paper's fits, with steps long enough to get as far.

    MFV's steps keep their sum. SGHMC starts from SGD, burns in for one cycle and samples for five;
    its step times its epochs equals the step times the epochs of the paper's burn-in.
    """
    sgd, mfv, sghmc = (fit.method for fit in paper.fits[:3])
    assert isinstance(sgd, SGD) and isinstance(mfv, MFV) and isinstance(sghmc, SGHMC)  # noqa: PT018
    short_sgd = replace(sgd, epochs=epochs, validate_every=max(1, epochs // 10))
    short_mfv = MFV(
        epochs=epochs,
        step_size=mfv.step_size * mfv.epochs / epochs,
        prior_precision=mfv.prior_precision,
    )
    short_sghmc = SGHMC(
        epochs=6 * cycle,
        step_size=sghmc.step_size * sghmc.burn_in_epochs / (6 * cycle),
        burn_in_epochs=cycle,
        cycle_epochs=cycle,
        sample_every=sample_every,
    )
    return (
        Fit(short_sgd, seeds=_FIVE),
        Fit(short_mfv, seeds=(1, 2)),
        Fit(short_sghmc, from_sgd=True),
        _LAPLACE,
    )


def _scales(paper: Settings, quick: Settings, n_shifted: int | None) -> dict[str, Settings]:
    """Derive the two middle scales from the paper's network and fits."""
    middle = replace(quick, network=paper.network, n_shifted=n_shifted)
    return {
        "quick": quick,
        "laptop": replace(middle, scale="laptop", width=0.25, fits=_shortened(paper, 20, 6, 1)),
        "colab": replace(middle, scale="colab", width=1.0, fits=_shortened(paper, 100, 60, 10)),
        "paper": paper,
    }


def _quick_fits(sgd: SGD, mfv: MFV, sghmc: SGHMC) -> tuple[Fit, ...]:
    return Fit(sgd, seeds=_FIVE), Fit(mfv, from_sgd=True), Fit(sghmc, from_sgd=True), _LAPLACE


_PAPERS_SPLITS = Splits(3, "midpoint"), Splits(100)

_CIFAR10 = _scales(
    paper=Settings(
        experiment="cifar10",
        scale="paper",
        network="alexnet",
        width=1.0,
        fits=_papers_fits(
            sgd_step=8e-7, mfv_step=4e-4, prior=5.0, sghmc_step=3e-6, sghmc_epochs=10_000
        ),
        n_cal=1000,
        splits=_PAPERS_SPLITS,
        corruptions="official",
    ),
    quick=Settings(
        experiment="cifar10",
        scale="quick",
        network="alexnet",
        width=0.125,
        fits=_quick_fits(
            SGD(epochs=3, step_size=8.4e-7),
            MFV(epochs=4, step_size=3e-3, draws=8),
            SGHMC(epochs=8, step_size=3e-4, burn_in_epochs=2, cycle_epochs=2),
        ),
        n_cal=1000,
        n_shifted=250,
    ),
    n_shifted=2000,
)

# The run that the book ships. MFV's steps add up to the paper's, as do those of SGHMC's burn-in.
_CIFAR10["laptop"] = replace(
    _CIFAR10["laptop"],
    fits=(
        Fit(SGD(epochs=14, step_size=1.13e-6), seeds=_FIVE),
        Fit(MFV(epochs=12, step_size=4e-4 * 100 / 12), seeds=(1, 2), from_sgd=True),
        Fit(
            SGHMC(epochs=40, step_size=3e-6 * 1000 / 10, burn_in_epochs=10, cycle_epochs=6),
            from_sgd=True,
        ),
        _LAPLACE,
        Fit(Laplace(prior_precision=5.0), from_sgd=True, variant="precision=5"),
        Fit(Laplace(prior_precision="validation"), from_sgd=True, variant="tuned"),
    ),
)

_MEDMNIST = _scales(
    paper=Settings(
        experiment="medmnist",
        scale="paper",
        network="resnet18",
        width=1.0,
        fits=_papers_fits(
            sgd_step=6e-6, mfv_step=1e-4, prior=10.0, sghmc_step=1e-5, sghmc_epochs=11_000
        ),
        n_cal=500,
        splits=_PAPERS_SPLITS,
        medmnist_version="2.2.3",
    ),
    quick=Settings(
        experiment="medmnist",
        scale="quick",
        network="resnet18",
        width=0.125,
        fits=_quick_fits(
            SGD(epochs=4, step_size=1.5e-6, prior_precision=10.0),
            MFV(epochs=4, step_size=3e-3, prior_precision=10.0, draws=8),
            SGHMC(epochs=8, step_size=3e-4, burn_in_epochs=2, cycle_epochs=2),
        ),
        n_cal=500,
    ),
    n_shifted=None,
)

# The paper has no digits: its largest scale borrows the CIFAR-10 tables, with SGD's step scaled
# to the smaller training set.
_DIGITS = _scales(
    paper=Settings(
        experiment="digits",
        scale="paper",
        network="alexnet",
        width=1.0,
        fits=_papers_fits(
            sgd_step=None, mfv_step=4e-4, prior=5.0, sghmc_step=3e-6, sghmc_epochs=10_000
        ),
        n_cal=500,
        splits=_PAPERS_SPLITS,
    ),
    quick=Settings(
        experiment="digits",
        scale="quick",
        network="mlp",
        width=1.0,
        fits=_quick_fits(
            SGD(epochs=30, step_size=6.4e-5),
            MFV(epochs=40, step_size=3e-3, validate_every=40),
            SGHMC(epochs=80, step_size=1e-3, burn_in_epochs=20, cycle_epochs=10, sample_every=2),
        ),
        n_cal=500,
    ),
    n_shifted=None,
)

SCALES = {"digits": _DIGITS, "cifar10": _CIFAR10, "medmnist": _MEDMNIST}


def settings(experiment: str, scale: str = "quick") -> Settings:
    """Return the book's settings.

    Args:
        experiment: "digits", "cifar10" or "medmnist".
        scale: "quick", "laptop", "colab" or "paper".

    >>> settings("cifar10", "paper").fits[0].method.step_size
    8e-07
    """
    check_choice("experiment", experiment, SCALES)
    check_choice("scale", scale, SCALES[experiment])
    return SCALES[experiment][scale]
