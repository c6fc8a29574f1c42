"""The study of MFV's width."""

from dataclasses import replace

import numpy as np
import pytest
import tiny

from helpers import experiments, results
from helpers.experiments.catalogue import load_task
from studies import wide_mfv


def test_the_stand_in_differs_from_the_papers_mfv_only_in_its_schedule():
    ours = wide_mfv.shortened(wide_mfv.papers_mfv(), wide_mfv.EPOCHS)
    assert (ours.epochs, ours.validate_every) == (40, 4)
    assert ours.step_size == pytest.approx(1e-3)
    restored = replace(ours, epochs=100, step_size=4e-4, validate_every=10)
    assert restored == wide_mfv.papers_mfv()


def test_it_predicts_the_clean_images_and_the_strongest_shift_as_a_run_does(finished):
    posterior = experiments.load_posterior(finished, None, "mfv")
    clean, shifted = wide_mfv.predict(posterior, load_task(tiny.SETTINGS), "wide")
    saved = {each.severity: each for each in finished.predictions("mfv")}
    for ours, theirs in (clean, saved[0]), (shifted, saved[max(saved)]):
        np.testing.assert_allclose(ours.probs, theirs.probs, atol=1e-5)
        np.testing.assert_array_equal(ours.index, theirs.index)


def test_the_table_has_the_summarys_figures_and_a_paired_difference(finished):
    # Two of the run's methods stand in for the two widths.
    predictions = [
        replace(each, method="mfv", variant=width)
        for method, width in [("mfv", "wide"), ("sghmc", "narrow")]
        for each in finished.predictions(method)
    ]
    cell = ["set", "alpha", "severity"]
    table = wide_mfv.widths_table(predictions, finished).set_index(["width", *cell])
    wide, narrow, gap = (table.loc[width] for width in ("wide", "narrow", "wide - narrow"))
    summary = results.summary_table(finished).set_index(["method", *cell])[wide_mfv.FIGURES]
    for ours, theirs in [
        (wide, summary.loc["mfv"]),
        (narrow, summary.loc["sghmc"]),
        (gap, summary.loc["mfv"] - summary.loc["sghmc"]),
    ]:
        np.testing.assert_allclose(ours[wide_mfv.FIGURES], theirs.loc[ours.index], atol=1e-4)


def test_two_widths_that_predict_alike_have_errors_that_cancel(finished):
    predictions = [
        replace(each, variant=width)
        for width in wide_mfv.WIDTHS
        for each in finished.predictions("mfv")
    ]
    table = wide_mfv.widths_table(predictions, finished).set_index("width")
    # A proportion's interval has a part that is never paired, but a size's interval has none.
    assert table.loc["wide"].eval("size_high > size_low").all()
    np.testing.assert_allclose(table.loc["wide - narrow", ["size_low", "size_high"]], 0, atol=1e-9)
