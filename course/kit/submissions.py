"""Find the submissions in a folder or a zip file, and read one, however it was saved."""

import json
import os
import unicodedata
import zipfile
import zlib
from collections import Counter
from pathlib import Path
from typing import Any

from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from .marking.launch import IGNORE, KERNEL
from .masters import SEED, joined
from .notebooks import QUESTION_ID

LITTER = {".DS_Store", ".OTTER_LOG", ".ipynb_checkpoints", "Thumbs.db", "__MACOSX", "desktop.ini"}
MOST_MEGABYTES = 100


def _is_litter(name: str) -> bool:
    return name in LITTER or name.startswith("._")


def find(folder: Path) -> list[Path]:
    """List every file at any depth, and every subfolder that has none: each gets a row."""
    found = []
    for path in sorted(folder.iterdir()):
        if not _is_litter(path.name):
            opens = path.is_dir() and not path.is_symlink() and os.access(path, os.R_OK | os.X_OK)
            found += (find(path) if opens else []) or [path]
    return found


def _unpack(archive: Path, scratch: Path) -> list[tuple[str, Path]]:
    """Save each file under a number, so that no name in the archive decides where it lands."""
    found = []
    with zipfile.ZipFile(archive, metadata_encoding="utf-8") as zipped:
        names = [entry.filename.replace("\\", "/") for entry in zipped.infolist()]
        kept = {
            number: name
            for number, name in enumerate(names)
            if not any(map(_is_litter, name.split("/")))
        }
        for number, name in kept.items():
            place = scratch / str(number)
            if not name.endswith("/"):
                with zipped.open(zipped.infolist()[number]) as file:
                    # `read` will refuse one that is cut short here.
                    place.write_bytes(file.read(MOST_MEGABYTES * 10**6 + 1))
                found.append((name, place))
            elif not any(other.startswith(name) and other != name for other in kept.values()):
                place.mkdir()
                found.append((name.removesuffix("/"), place))
    return sorted(found)


def collect(source: Path, scratch: Path) -> list[tuple[str, Path]]:
    """Return the name and the place of each file in a folder, or in a zip file."""
    found = []
    if source.is_dir():
        found = [(path.relative_to(source).as_posix(), path) for path in find(source)]
    elif source.is_file():
        try:
            found = _unpack(source, scratch)
        except UnicodeError as error:
            raise ValueError(f"The names in {source} are not in UTF-8. Unpack it first.") from error
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise ValueError(f"{source} can't be read as a zip file: {error}.") from error
    if not found:
        raise ValueError(f"{source} is not a folder with submissions in it, or a zip file of them.")
    return [(unicodedata.normalize("NFC", name), path) for name, path in found]


def _cell(saved: dict[str, Any]) -> NotebookNode:
    """Keep a cell's text and pictures, and no metadata that could steer the grading."""
    text = "".join(saved["source"]).encode("utf-8", "replace").decode()
    if saved["cell_type"] == "code":
        ignored = IGNORE in saved.get("metadata", {}).get("tags", [])
        return new_code_cell(text, metadata={"tags": [IGNORE] * ignored})
    return new_markdown_cell(text, attachments=saved.get("attachments") or {})


def _ids(saved: dict[str, Any]) -> list[str]:
    """Return a cell's ids. Jupyter keeps one beside the metadata, and Colab one inside it."""
    ids = [saved.get("id"), saved.get("metadata", {}).get("id")]
    return list(dict.fromkeys(map(str, ids)))


def _cells(saved: list[dict[str, Any]]) -> list[NotebookNode]:
    """Return clean cells. Each that has an id of ours names its question in its metadata."""
    uses = Counter(cell_id for original in saved for cell_id in _ids(original))
    cells = []
    for original in saved:
        cell = _cell(original)
        for cell_id in _ids(original):
            ours = QUESTION_ID.fullmatch(cell_id)
            if ours and uses[cell_id] == 1:  # a pasted copy of a cell can keep its id
                cell.metadata.setdefault("question", ours["question"])
        cells.append(cell)
    return cells


def read(path: Path) -> NotebookNode:
    """Return a notebook that runs on our kernel, or raise a ValueError that says why not."""
    if path.is_symlink() or not path.is_file():
        raise ValueError("it is a link, an empty folder or the like, and not a file")
    if path.stat().st_size > MOST_MEGABYTES * 1e6:
        raise ValueError(f"it is larger than {MOST_MEGABYTES} MB")
    try:
        cells = _cells(json.loads(path.read_bytes())["cells"])
    except OSError as error:
        raise ValueError(f"it could not be read ({error.strerror})") from error
    except Exception as error:  # JSON of any other shape
        if zipfile.is_zipfile(path):
            raise ValueError("it is an archive, and not a notebook: unpack it first") from error
        raise ValueError("it is not a Jupyter notebook, or is damaged") from error
    return new_notebook(cells=cells, metadata={"kernelspec": KERNEL})


def doubts(notebook: NotebookNode, scheme: dict[str, Any]) -> list[str]:
    """List the signs that this is not the notebook that was handed out."""
    text = joined(notebook.cells)
    found = [f"it is for cohort {n}" for n in SEED.findall(text) if int(n) != scheme["cohort"]]
    return found + ([] if scheme["title"] in text else ["it lacks this assignment's title"])
