from dataclasses import replace

import pytest

from helpers import experiments
from helpers.experiments import Fit, Splits
from helpers.posteriors import SGD, Laplace
from helpers.posteriors.sghmc import sampled_epochs


@pytest.mark.parametrize("scale", ["quick", "laptop", "colab", "paper"])
@pytest.mark.parametrize("experiment", ["digits", "cifar10", "medmnist"])
def test_every_scale_has_all_the_methods_and_both_protocols(experiment, scale):
    settings = experiments.settings(experiment, scale)
    assert (settings.experiment, settings.scale) == (experiment, scale)
    assert [fit.name for fit in settings.fits[:4]] == ["sgd", "mfv", "sghmc", "laplace"]
    assert len(settings.fits[0].seeds) == 5
    assert set(settings.splits) == {Splits(100, "exact"), Splits(3, "midpoint")}


@pytest.mark.parametrize(
    ("experiment", "steps", "priors", "samples", "n_cal"),
    [
        ("cifar10", [8e-7, 4e-4, 3e-6], [5, 5, 5], 900, 1000),
        ("medmnist", [6e-6, 1e-4, 1e-5], [10, 10, 5], 1000, 500),
    ],
)
def test_the_paper_scale_is_the_papers_tables(experiment, steps, priors, samples, n_cal):
    settings = experiments.settings(experiment, "paper")
    sgd, mfv, sghmc = methods = [fit.method for fit in settings.fits[:3]]
    assert [(m.step_size, m.prior_precision, m.batch_size) for m in methods] == [
        (step, prior, 80) for step, prior in zip(steps, priors, strict=True)
    ]
    assert (sgd.epochs, sgd.validate_every, sgd.momentum) == (100, 10, 0.9)
    assert (mfv.epochs, mfv.validate_every, mfv.initial_sigma, mfv.draws) == (100, 10, 0.01, 30)
    assert (sghmc.burn_in_epochs, sghmc.cycle_epochs, sghmc.friction) == (1000, 75, 0.1)
    assert len(sampled_epochs(sghmc)) == samples
    assert (settings.n_cal, settings.n_shifted, settings.width) == (n_cal, None, 1)
    assert settings.splits[0] == Splits(3, "midpoint")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fits": (Fit(Laplace(), from_sgd=True),)}, "List a default SGD"),
        ({"fits": (Fit(SGD(epochs=1)), Fit(SGD(epochs=2)))}, "none repeats"),
        ({"fits": (SGD(epochs=1),)}, r"such as \[Fit"),
        ({"splits": (10,)}, r"such as \[Splits"),
        ({"alphas": 0.1}, "alphas is 0.1"),
        ({"alphas": (5,)}, "alpha is 5"),
        ({"corruptions": "official"}, "applies to cifar10"),
        ({"network": "vgg"}, "network is 'vgg'"),
    ],
)
def test_bad_settings_fail_before_any_training(change, message):
    with pytest.raises(ValueError, match=message):
        replace(experiments.settings("digits"), **change)


def test_a_variant_cannot_name_a_path():
    with pytest.raises(ValueError, match="variant is"):
        Fit(SGD(epochs=1), variant="../x")
