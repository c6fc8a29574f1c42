"""A chain's samples, in a file each, so that memory does not grow with their number."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .._core.backend import load_tree, save_tree
from .network import Weights


class SampleFiles:
    """The samples in a fit's folder or, with None, in a temporary one that this object owns."""

    def __init__(self, folder: Path | None, like: Weights) -> None:
        self._is_private = folder is None
        if folder is None:
            folder = Path(tempfile.mkdtemp(prefix="sghmc-"))
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self._folder = folder.absolute() / "samples"
        self._origin = self._folder  # where a user would look for them
        self._like = like

    def __deepcopy__(self, memo: Any) -> "SampleFiles":
        """Share this object, so that its files last as long as any copy of the posterior."""
        return self

    def _path(self, epoch: int) -> Path:
        return self._folder / f"epoch-{epoch:05}.npz"

    def save(self, epoch: int, weights: Weights) -> None:
        """Keep the sample that ends this epoch."""
        save_tree(self._path(epoch), weights, [])

    def load(self, epoch: int) -> Weights:
        """Read it back."""
        try:
            return load_tree(self._path(epoch), self._like)[0]
        except (ValueError, FileNotFoundError):
            raise ValueError(
                f"The sample of epoch {epoch} in {self._origin} is missing or damaged. "
                f"Restore it, or delete {self._origin.parent} to run the chain again."
            ) from None

    def private(self, epochs: Iterable[int]) -> "SampleFiles":
        """Return the same samples, safe from whatever happens to the fit's folder afterwards."""
        if self._is_private:
            return self
        own = SampleFiles(None, self._like)
        own._origin = self._origin
        own._folder.mkdir()
        for epoch in epochs:
            if self._path(epoch).exists():  # otherwise `load` says what to do
                _link_or_copy(self._path(epoch), own._path(epoch))
        return own


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)  # which takes no room, but works only within one disk
    except OSError:
        shutil.copyfile(source, target)
