"""A chain's samples, in a file each, so that memory does not grow with their number."""

import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any

from .._core.backend import load_tree, save_tree
from .weights import Weights


class SampleFiles:
    """The samples in a fit's folder; or with None, in a temporary one that this object owns."""

    def __init__(self, folder: Path | None, like: Weights) -> None:
        self._like = like
        self._origin = folder or self._temporary_folder()  # where a user would look for them
        self._folder = self._origin.absolute() / "samples"

    def __deepcopy__(self, memo: Any) -> "SampleFiles":
        """Share this object, so that its files last as long as any copy of the posterior."""
        return self

    def _temporary_folder(self) -> Path:
        folder = tempfile.mkdtemp(prefix="sghmc-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)

    def _path(self, epoch: int) -> Path:
        return self._folder / f"epoch-{epoch:05}.npz"

    def save(self, epoch: int, weights: Weights) -> None:
        """Keep the sample that ends this epoch."""
        save_tree(self._path(epoch), weights, [])

    def load(self, epoch: int) -> Weights:
        """Return the sample that ends this epoch."""
        try:
            return load_tree(self._path(epoch), self._like)[0]
        except (ValueError, FileNotFoundError):
            raise ValueError(
                f"The sample of epoch {epoch} in {self._origin} is missing or damaged. "
                "Restore it, or delete that folder to run the chain again."
            ) from None

    def detach(self) -> None:
        """Read from a copy from now on, which is safe from whatever happens to the fit's folder."""
        copy = self._temporary_folder()
        for path in self._folder.glob("*.npz"):
            try:
                os.link(path, copy / path.name)  # this takes no room, but needs one disk
            except OSError:
                shutil.copyfile(path, copy / path.name)
        self._folder = copy
