from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest

from helpers import experiments, networks
from helpers.experiments import Fit, Splits
from helpers.experiments.catalogue import build_network
from helpers.experiments.estimating import sizes_of
from helpers.posteriors import SGD, Laplace
from helpers.posteriors import method as training
from helpers.posteriors.network import Network
from helpers.posteriors.problem import make_problems


@pytest.mark.parametrize("scale", ["quick", "laptop", "overnight", "colab", "paper"])
@pytest.mark.parametrize("experiment", ["digits", "fashion", "cifar10", "medmnist", "organamnist"])
def test_every_scale_has_all_the_methods_and_both_protocols(experiment, scale):
    settings = experiments.settings(experiment, scale)
    assert (settings.experiment, settings.scale) == (experiment, scale)
    assert [fit.name for fit in settings.fits[:4]] == ["sgd", "mfv", "sghmc", "laplace"]
    assert (settings.fits[-1].name == "distgp") == (experiment in ("digits", "fashion"))
    assert len(settings.fits[0].seeds) == 5
    assert set(settings.splits) == {Splits(100, "exact"), Splits(3, "midpoint")}


@pytest.mark.parametrize("dataset", [None, "retinamnist"])
def test_overnight_is_laptop_with_five_seeds_and_no_restarts(dataset):
    name = "medmnist" if dataset else "cifar10"
    laptop, overnight = (
        experiments.settings(name, scale, dataset=dataset) for scale in ("laptop", "overnight")
    )
    assert [len(fit.seeds) for fit in laptop.fits[:4]] == [5, 2, 1, 1]
    fits = [replace(fit, seeds=(1, 2, 3, 4, 5)) for fit in laptop.fits]
    fits[2] = replace(fits[2], method=replace(fits[2].method, cycle_epochs=30))
    assert overnight == replace(laptop, scale="overnight", fits=fits, n_shifted=500)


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
    assert (sghmc.epochs - sghmc.burn_in_epochs) / sghmc.sample_every == samples
    assert (settings.n_cal, settings.n_shifted, settings.width) == (n_cal, None, 1)
    assert settings.splits[0] == Splits(3, "midpoint")
    assert [fit.seeds for fit in settings.fits[:3]] == [(1, 2, 3, 4, 5), (1, 2, 3, 4, 5), (1,)]
    assert not any(fit.from_sgd for fit in settings.fits[:3])
    assert (sghmc.sample_every, sghmc.temperature, sghmc.precondition) == (10, 1, True)
    assert (mfv.scale_step_size, settings.alphas) == (None, (0.05, 0.01))
    assert (settings.network, settings.corruptions, settings.medmnist_version) == {
        "cifar10": ("alexnet", "official", None),
        "medmnist": ("resnet18", None, "2.2.3"),
    }[experiment]


def test_the_full_scale_is_the_papers_first_seed_with_both_links():
    full, paper = (experiments.settings("cifar10", scale) for scale in ("full", "paper"))
    assert (full.network, full.width, full.n_cal) == (paper.network, paper.width, paper.n_cal)
    papers = {fit.name: replace(fit, seeds=[1]) for fit in paper.fits}
    sgd, probit, monte_carlo = full.fits
    assert (sgd, probit) == (papers["sgd"], papers["laplace"])
    assert monte_carlo.method == replace(probit.method, link="mc")
    with pytest.raises(ValueError, match="scale is 'full'"):
        experiments.settings("digits", "full")


@pytest.mark.parametrize(
    ("experiment", "mean"), [("cifar10", (0.49, 0.48, 0.44)), ("medmnist", (0.49,))]
)
def test_the_paper_scale_normalises_as_the_paper_does(experiment, mean):
    settings = replace(experiments.settings(experiment, "paper"), width=1 / 32)
    raw = getattr(networks, settings.network)(10, width=1 / 32, mean=0.0, std=1.0)
    x = np.random.default_rng(0).random((4, 8, 8, len(mean)), np.float32)
    params, state = jax.eval_shape(partial(raw.init, is_training=True), jax.random.key(0), x)
    draw = np.random.default_rng(1).random
    params, state = jax.tree.map(lambda a: draw(a.shape).astype(a.dtype), (params, state))

    def logits(network, x):
        return jax.jit(network.apply)(params, state, None, x)[0]

    expected = logits(raw, (x - np.float32(mean)) / np.float32(0.2))
    np.testing.assert_allclose(
        logits(build_network(settings.network, settings.width, 10), x), expected, rtol=1e-4
    )


@pytest.mark.parametrize("name", ["sgd", "mfv", "sghmc", "laplace"])
@pytest.mark.parametrize("experiment", ["cifar10", "medmnist"])
def test_each_job_of_the_large_scales_takes_real_steps(experiment, name):
    """At full width, with the settings unchanged, on made-up images as many as the real ones."""
    paper, colab = (experiments.settings(experiment, scale) for scale in ("paper", "colab"))
    assert (colab.network, colab.width) == (paper.network, paper.width)
    size, rng = sizes_of(paper), np.random.default_rng(0)
    images = rng.integers(256, size=(size.train, *size.image), dtype=np.uint8)
    methods = {fit.method for fit in [*paper.fits, *colab.fits] if fit.name == name}
    if name == "mfv":  # this setting plays no part in a step, which is slow to compile
        methods = {replace(method, statistics_batches=0) for method in methods}
    train = images, rng.integers(size.classes, size=size.train)
    network = Network(build_network(paper.network, paper.width, size.classes))
    (job,) = make_problems(next(iter(methods)), network, train)
    for method in methods:
        if name == "laplace":
            few = replace(job, train=tuple(array[:80] for array in job.train))
            assert np.isfinite(method._fit([few])[0].predict(images[:80])).all()
            continue
        state = method.init(job)
        for _ in range(3):
            state, loss = training.step(method, job.network, state, job.train)
            assert np.isfinite(loss)
        params = state.z if name == "sghmc" else method._kept(state)[0]
        for key, w in params.items():
            assert np.isfinite(w).all(), key
            assert not np.array_equal(w, job.start.params[key]), key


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
        ({"fits": (Fit(SGD(epochs=1), variant="3-splits-midpoint"),)}, "a name of the splits"),
        ({"network": "vgg"}, "network is 'vgg'"),
    ],
)
def test_bad_settings_fail_before_any_training(change, message):
    with pytest.raises(ValueError, match=message):
        replace(experiments.settings("digits"), **change)


def test_a_variant_cannot_name_a_path():
    with pytest.raises(ValueError, match="variant is"):
        Fit(SGD(epochs=1), variant="../x")
