"""What can be tested of `source=` without its libraries. real_sources.py has the rest."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from published import publish_cifar10, publish_organs

from helpers import data, experiments
from helpers.data import datasets, download
from helpers.experiments.catalogue import has_official_corruptions


def test_the_order_of_tfds():
    assert download.tfds_order("train", 50_000)[:4].tolist() == [16399, 1680, 47917, 17307]


def test_a_missing_library_names_its_extra(server, monkeypatch):
    publish_organs(server, monkeypatch)
    for name in "tensorflow", "medmnist.dataset":
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ValueError, match=r'pip install "\.\[tfds\]"'):
        data.load_cifar10(source="tfds")
    with pytest.raises(ValueError, match=r'pip install "\.\[medmnist\]"'):
        data.load_medmnist("organcmnist", source="medmnist")
    with pytest.raises(ValueError, match="source is 'medmnist'"):
        data.load_cifar10(source="medmnist")


def test_a_copy_in_another_order_is_refused(server, monkeypatch, tmp_path):
    publish_cifar10(server, monkeypatch)
    parts = dict(zip(["train", "test"], datasets._through_files(tmp_path), strict=True))
    monkeypatch.setattr(datasets, "from_tfds", lambda name, split, folder: parts[split])
    np.testing.assert_array_equal(data.load_cifar10(source="tfds").test[0], parts["test"].images)
    parts["test"] = parts["test"].take(slice(None, None, -1))
    with pytest.raises(ValueError, match=r"does not give back .*test_batch"):
        data.load_cifar10(source="tfds")


def test_tfds_brings_the_official_corruptions_unless_told_otherwise():
    settings = replace(experiments.settings("cifar10"), source="tfds")
    assert has_official_corruptions(settings, None)
    assert not has_official_corruptions(replace(settings, corruptions="regenerated"), None)


def test_presence_downloads_nothing(server, monkeypatch):
    publish_cifar10(server, monkeypatch)
    publish_organs(server, monkeypatch)
    names = "cifar10", "organcmnist", "organsmnist", "cifar10c", "fashion-mnist"
    assert not any(map(data.is_present, names))
    assert server.requests == []
    data.load_cifar10()
    data.load_medmnist("organcmnist")
    assert [name for name in names if data.is_present(name)] == ["cifar10", "organcmnist"]
    with pytest.raises(ValueError, match="name is 'mnist'"):
        data.is_present("mnist")
