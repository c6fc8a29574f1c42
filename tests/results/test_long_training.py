"""The study that sets the ensemble beside one network with all its training."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest

from helpers import experiments, results
from studies import links, long_training


def test_the_rival_takes_as_many_steps_as_the_whole_ensemble():
    overnight = experiments.settings("cifar10", "overnight")
    long = long_training.long_settings(overnight)
    rival = long.fits[0]
    members = overnight.fits[0]
    assert rival.method == replace(members.method, epochs=70)
    assert not set(rival.seeds) & set(members.seeds)
    assert replace(long, fits=overnight.fits) == overnight


def test_the_posteriors_are_the_papers_and_the_two_links_share_their_networks():
    overnight = experiments.settings("cifar10", "overnight")
    sgd, probit, monte_carlo, mfv = long_training.long_settings(overnight).fits
    papers = {fit.name: fit for fit in experiments.settings("cifar10", "colab").fits}
    assert (mfv.method, mfv.from_sgd) == (papers["mfv"].method, False)
    assert probit == replace(papers["laplace"], seeds=sgd.seeds)
    assert monte_carlo == replace(probit, method=replace(probit.method, link="mc"), variant="mc")


def test_against_its_own_members_the_ensemble_has_the_summarys_gains(finished):
    table = long_training.gains_table(finished, finished).set_index(["alpha", "severity"])

    def of_ensemble(rows):
        rows = rows.query("method == 'ens' and set == 'cred'")
        return rows.set_index(["alpha", "severity"]).loc[table.index]

    summary = of_ensemble(results.summary_table(finished))
    columns = table.filter(regex="^lead|^gain").columns
    assert table["lead"].notna().any()
    np.testing.assert_allclose(table[columns], summary[columns], atol=1e-9)
    gaps = of_ensemble(results.difference_table(finished, against="sgd"))
    np.testing.assert_allclose(table["accuracy_gain_low"], gaps["accuracy_low"], atol=1e-9)


def test_runs_of_different_images_are_refused(finished):
    manifest = deepcopy(finished.manifest)
    manifest["data"]["shift_origin"] = "official"
    with pytest.raises(ValueError, match="not of the same images"):
        long_training.gains_table(finished, replace(finished, manifest=manifest))


def test_the_methods_table_has_the_clean_images_and_the_strongest_shift(finished):
    table = long_training.methods_table(finished)
    assert set(table["method"]) == {"sgd", "laplace", "mfv"}
    assert set(table["severity"]) == {0, finished.coverage["severity"].max()}


def test_the_links_have_the_coverage_tables_figures_and_a_paired_difference(finished, monkeypatch):
    monkeypatch.setitem(links._LINK_OF_VARIANT, "tuned", "mc")  # A second variant stands in.
    table = links.links_table(finished).set_index(["link", "set", "alpha", "severity"])
    probit, monte_carlo, gap = (table.loc[link] for link in ("probit", "mc", "probit - mc"))
    rows = finished.coverage.query("method == 'laplace'")
    saved = rows.groupby(["variant", "set", "alpha", "severity"])[links.FIGURES].mean()
    for ours, theirs in [
        (probit, saved.loc["default"]),
        (monte_carlo, saved.loc["tuned"]),
        (gap, saved.loc["default"] - saved.loc["tuned"]),
    ]:
        np.testing.assert_allclose(ours[links.FIGURES], theirs.loc[ours.index], atol=1e-4)

    def width(rows):
        return rows.loc["cred"].eval("size_high - size_low")

    assert (width(gap) < np.hypot(width(probit), width(monte_carlo))).all()
