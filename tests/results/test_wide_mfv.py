"""The study of MFV's width."""

from dataclasses import replace

import numpy as np
import pytest
import tiny

from helpers import experiments, results
from helpers.experiments.catalogue import load_task
from studies import wide_mfv


def test_the_stand_in_differs_from_the_papers_mfv_only_in_its_schedule():
    ours = wide_mfv.shortened(wide_mfv.papers_mfv(), wide_mfv.FITS["wide"].epochs)
    assert (ours.epochs, ours.validate_every) == (40, 4)
    assert ours.step_size == pytest.approx(1e-3)
    restored = replace(ours, epochs=100, step_size=4e-4, validate_every=10)
    assert restored == wide_mfv.papers_mfv()


def test_the_long_fit_has_the_papers_own_settings():
    papers = wide_mfv.papers_mfv()
    assert wide_mfv.shortened(papers, wide_mfv.FITS["long"].epochs) == papers


def test_it_predicts_the_clean_images_and_the_strongest_shift_as_a_run_does(finished):
    posterior = experiments.load_posterior(finished, None, "mfv")
    clean, shifted = wide_mfv.predict(posterior, load_task(tiny.SETTINGS), "wide")
    saved = {each.severity: each for each in finished.predictions("mfv")}
    for ours, theirs in (clean, saved[0]), (shifted, saved[max(saved)]):
        np.testing.assert_allclose(ours.probs, theirs.probs, atol=1e-5)
        np.testing.assert_array_equal(ours.index, theirs.index)


def test_the_table_has_the_summarys_figures_and_a_paired_difference(finished):
    # Three of the run's methods stand in for the three fits.
    predictions = [
        replace(each, method="mfv", variant=name)
        for method, name in [("mfv", "wide"), ("sghmc", "narrow"), ("ens", "long")]
        for each in finished.predictions(method)
    ]
    cell = ["set", "alpha", "severity"]
    table = wide_mfv.fits_table(predictions, finished).set_index(["fit", *cell])
    summary = results.summary_table(finished).set_index(["method", *cell])[wide_mfv.FIGURES]
    for ours, theirs in [
        (table.loc["wide"], summary.loc["mfv"]),
        (table.loc["narrow"], summary.loc["sghmc"]),
        (table.loc["wide - narrow"], summary.loc["mfv"] - summary.loc["sghmc"]),
        (table.loc["narrow - long"], summary.loc["sghmc"] - summary.loc["ens"]),
    ]:
        np.testing.assert_allclose(ours[wide_mfv.FIGURES], theirs.loc[ours.index], atol=1e-4)


def test_two_fits_that_predict_alike_have_errors_that_cancel(finished):
    predictions = [
        replace(each, variant=name)
        for name in wide_mfv.FITS
        for each in finished.predictions("mfv")
    ]
    table = wide_mfv.fits_table(predictions, finished).set_index("fit")
    # A proportion's interval has a part that is never paired, but a size's interval has none.
    assert table.loc["wide"].eval("size_high > size_low").all()
    np.testing.assert_allclose(table.loc["wide - narrow", ["size_low", "size_high"]], 0, atol=1e-9)
