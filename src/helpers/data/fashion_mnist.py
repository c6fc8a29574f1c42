"""Fashion-MNIST (Xiao et al., 2017)."""

import gzip
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .dataset import Dataset, Examples, hold_out
from .download import Folder, data_folder, fetch

_URL = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/{}"
# The makers' checksum, then that of the copy in Debian's dataset-fashion-mnist, which is
# compressed differently.
_FILES = {
    "train-images-idx3-ubyte.gz": (
        "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "md5:cf8536b0aa1a6ac5fa3f23001093305c",
    ),
    "train-labels-idx1-ubyte.gz": (
        "md5:25c81989df183df01b3e8a0aad5dffbe",
        "md5:10bea18fdb374794d4bb42e356e600c9",
    ),
    "t10k-images-idx3-ubyte.gz": (
        "md5:bef4ecab320f06d8554ea6380940ec79",
        "md5:f78720b4224f21cce2f2ccf2d7a94c9a",
    ),
    "t10k-labels-idx1-ubyte.gz": (
        "md5:bb300cfdad3c16e7a12a480ee83cd310",
        "md5:0d30e22e447f3c33dab9ed536400ac01",
    ),
}


def _read_idx(path: Path) -> NDArray[np.uint8]:
    """Read an IDX file: byte 3 counts the axes, whose lengths follow as big-endian integers."""
    raw = gzip.decompress(path.read_bytes())
    shape = np.frombuffer(raw, ">u4", count=raw[3], offset=4)
    return np.frombuffer(raw, np.uint8, offset=4 + 4 * raw[3]).reshape(shape).copy()


def _examples(folder: Path, part: str) -> Examples:
    return Examples(
        _read_idx(folder / f"{part}-images-idx3-ubyte.gz")[..., None],
        _read_idx(folder / f"{part}-labels-idx1-ubyte.gz").astype(np.int64),
    )


def load_fashion_mnist(*, data_dir: Folder = None) -> Dataset:
    """Load Fashion-MNIST: 57,000 training, 3,000 validation and 10,000 test images, 28 x 28 x 1.

    Its four files, 31 MB, live in `fashion-mnist/` inside the data folder.
    """
    folder = data_folder(data_dir) / "fashion-mnist"
    checksums = {f: fetch(folder / f, _URL.format(f), known) for f, known in _FILES.items()}
    official_train = _examples(folder, "train")
    train, validation = hold_out(official_train, len(official_train.labels) // 20)
    return Dataset(
        name="Fashion-MNIST",
        train=train,
        validation=validation,
        test=_examples(folder, "t10k"),
        classes=10,
        origin="official IDX files",
        checksums=checksums,
    )
