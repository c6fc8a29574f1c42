"""Each step of `migrate`. The other files here open whole samples."""

from copy import deepcopy

import pytest

from helpers._core.migrations import migrate

CHAIN = {"method": "sghmc", "settings": {"epochs": 3}}
ADAPTING = {"method": "sghmc", "settings": {"epochs": 3, "keep_adapting": True}}


def migrated(version, **content):
    new = migrate(deepcopy(content) | {"format_version": version})
    assert migrate(deepcopy(new)) == new
    assert new.pop("format_version") == 2
    return new


@pytest.mark.parametrize(("version", "fit"), [(1, ADAPTING), (2, CHAIN)])
def test_only_the_chains_of_version_1_kept_adapting(version, fit):
    assert migrated(version, **CHAIN) == fit
    assert migrated(version, settings={"fits": [CHAIN]})["settings"]["fits"] == [fit]
    assert migrated(version, method="sghmc") == {"method": "sghmc"}  # a saved posterior


def test_fingerprints_become_the_records_of_networks():
    assert migrated(1, fingerprint=[1]) == {"network": {"fingerprint": [1]}}
    assert migrated(1, fingerprints=[[1]]) == {"networks": [{"fingerprint": [1]}]}


@pytest.mark.parametrize("stored", [{}, {"precision": "float16"}])
def test_a_missing_precision_was_float32(stored):
    precision = stored.get("precision", "float32")
    fit = migrated(2, shapes={}, ties_by_nll=True, **stored)
    assert fit == {"shapes": {}, "precision": precision}
    assert migrated(1, settings={"fits": [], **stored})["settings"]["precision"] == precision


def test_the_settings_of_other_experiments_gain_nothing():
    assert migrated(1, experiment="brain", settings={"steps": 5})["settings"] == {"steps": 5}
