"""`source=` against the real TFDS and medmnist, on local data. Run by `make test-sources`."""

import sys

import medmnist
import numpy as np
import pytest
import tensorflow_datasets as tfds
from published import publish_cifar10, publish_cifar10c, publish_organs, tar
from tensorflow_datasets.image_classification import cifar, cifar10_corrupted

from helpers import cli, data, experiments, results
from helpers.data import datasets
from helpers.experiments import Fit, Splits
from helpers.posteriors import SGD


@pytest.fixture(autouse=True)
def _no_cloud(monkeypatch):
    """TFDS would ask Google's storage for its metadata, through C++ that no socket guard sees."""
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)


def serve_to_tfds(server, monkeypatch, folder):
    """Pack the batches in this folder as the official archive, and point TFDS at it."""
    files = {name: (folder / name).read_bytes() for name in datasets._BATCHES}
    files["cifar-10-batches-bin/batches.meta.txt"] = "\n".join("abcdefghij").encode()
    server.refuses_requests = False  # TFDS sends that agent
    server.files["cifar.tar"] = tar(files)
    info = cifar.Cifar10._cifar_info.fget
    local = property(lambda self: info(self)._replace(url=server.url("cifar.tar")))
    monkeypatch.setattr(cifar.Cifar10, "_cifar_info", local)


def assert_same(ours, theirs):
    for part in "train", "validation", "test":
        for a, b in zip(getattr(ours, part), getattr(theirs, part), strict=True):
            np.testing.assert_array_equal(a, b, strict=True)
    assert ours.checksums == theirs.checksums


def test_all_of_cifar10_comes_back_in_the_official_order(server, monkeypatch, data_file, tmp_path):
    folder = data_file("cifar-10-batches-bin").parent
    serve_to_tfds(server, monkeypatch, folder)
    through = data.load_cifar10(source="tfds", data_dir=tmp_path)
    assert_same(data.load_cifar10(data_dir=folder), through)
    stored = tfds.builder("cifar10", data_dir=tmp_path / "tensorflow_datasets").as_dataset("test")
    assert next(iter(stored))["id"] == b"test_09933"  # so there was an order to restore


def test_a_run_through_tfds_sees_all_95_corrupted_sets_as_the_files_hold_them(
    server, monkeypatch, tmp_path
):
    publish_cifar10c(server, monkeypatch, publish_cifar10(server, monkeypatch)[1])
    data.load_cifar10()
    serve_to_tfds(server, monkeypatch, tmp_path / "data")
    server.refuses_requests = False  # TFDS sends that agent
    server.files["CIFAR-10-C.tar"] = server.files["cifar-c"]
    monkeypatch.setattr(cifar10_corrupted, "_DOWNLOAD_URL", server.url("CIFAR-10-C.tar"))
    small = {"network": "mlp", "width": 0.05, "n_cal": 10, "alphas": (0.2,), "n_shifted": 20}
    small |= {"fits": (Fit(SGD(epochs=1, step_size=1e-6)),), "splits": (Splits(3),)}
    monkeypatch.setitem(experiments.scales.SCALES["cifar10"], "quick", small)
    for name, options in ("tfds", "--source=tfds"), ("files", "--corruptions=official"):
        monkeypatch.setattr(
            sys, "argv", ["", "run", "cifar10", f"--out={tmp_path / name}", options]
        )
        with pytest.raises(SystemExit, match=r"^0$"):
            cli.main()
    through, direct = results.load(tmp_path / "tfds"), results.load(tmp_path / "files")
    assert "tensorflow-datasets" in through.manifest["data"]["origin"]
    assert len(through.manifest["datasets"]) == 96
    for a, b in zip(through.predictions(), direct.predictions(), strict=True):
        np.testing.assert_array_equal(a.probs, b.probs)
    for name in "glass_blur", "elastic_transform":
        pair = data.load_cifar10c(name, 3, source="tfds"), data.load_cifar10c(name, 3)
        for a, b in zip(*pair, strict=True):
            np.testing.assert_array_equal(a, b, strict=True)


def test_a_failed_download_is_one_message(server, monkeypatch):
    monkeypatch.setattr(cifar10_corrupted, "_DOWNLOAD_URL", server.url("gone.tar"))
    with pytest.raises(OSError, match="could not prepare cifar10_corrupted/fog_1"):
        data.load_cifar10c("fog", 1, source="tfds")


@pytest.mark.parametrize("name", ["breastmnist", "retinamnist"])
def test_medmnist_reads_the_same_arrays(name, data_file):
    folder = data_file(f"{name}.npz").parent
    through = data.load_medmnist(name, data_dir=folder, source="medmnist")
    assert_same(data.load_medmnist(name, data_dir=folder), through)


def test_medmnist_reads_either_version_of_the_organs(server, monkeypatch):
    publish_organs(server, monkeypatch)
    for version in "2.2.4", "2.2.3":
        through = data.load_medmnist("organcmnist", version=version, source="medmnist")
        assert_same(data.load_medmnist("organcmnist", version=version), through)


def test_our_tables_of_medmnist_are_the_packages():
    single = [n for n, i in medmnist.INFO.items() if "3d" not in n and "-label" not in i["task"]]
    assert set(single) == set(datasets.SIZES)
    for name, (size, checksum) in datasets._MEDMNIST.items():
        info = medmnist.INFO[name]
        assert size == (info["n_channels"], len(info["label"]), *info["n_samples"].values())
        assert checksum == f"md5:{info['MD5']}"
