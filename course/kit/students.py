"""Tell whose a file is from its name, and keep that name as text."""

import posixpath
import re
import unicodedata
from dataclasses import dataclass
from pathlib import PurePosixPath

# The two systems read these prefixes back from the names of uploaded feedback.
MOODLE = re.compile(r"(?P<name>[^/]+?)_(?P<id>\d+)_assignsubmission_(file|onlinetext)")
CANVAS = re.compile(
    r"(?P<name>[^/A-Z .]+?)_((LATE|late)_)?(?P<id>[1-9]\d*)_([1-9]\d+(?=_)|(text|link)(?=\.html))"
)
MOODLE_ID = re.compile(r"(?:Moodle|Participant) (\d+)")  # as we write it, or as Moodle does
# Joiners and direction marks, which Persian, Arabic, Hebrew and Indic names need.
MARKS = "\u200c\u200d\u200e\u200f\u061c"


@dataclass(frozen=True)
class Student:
    """A name, and the system's ID if there is one. `prefix` starts the feedback file's name."""

    name: str
    id: str = ""
    prefix: str = ""

    @property
    def key(self) -> str:
        """What two rows share if they are one student's."""
        return self.id or self.name

    @property
    def on_canvas(self) -> bool:
        """Whether the ID is Canvas's."""
        return self.id.isdecimal()

    @property
    def moodle_number(self) -> str | None:
        """The number that Moodle gave this participant or group, if the ID is Moodle's."""
        found = MOODLE_ID.fullmatch(self.id)
        return found[1] if found else None


def _common_folder(paths: list[PurePosixPath]) -> PurePosixPath:
    return PurePosixPath(posixpath.commonpath([path.parent for path in paths]))


def _unwrapped(names: list[str]) -> list[PurePosixPath]:
    """Drop the folders that hold every submission, since those name no student."""
    paths = [PurePosixPath(name.lstrip("/")) for name in names]
    if len(paths) < 2:
        return paths
    notebooks = [path for path in paths if path.suffix == ".ipynb"]
    wrapper = _common_folder(paths)
    if len(notebooks) == 1 and notebooks[0].parent == wrapper:
        return paths  # one student's folder, with a notebook and its data
    if len(notebooks) > 1:
        # A file such as a README may lie above the folder of submissions.
        above = _common_folder(notebooks).parents
        wrapper = _common_folder([p for p in paths if not p.suffix or p.parent not in above])
    return [path.relative_to(wrapper if wrapper in path.parents else path.parent) for path in paths]


def _from_moodle(name: str) -> Student | None:
    for part in PurePosixPath(name).parts:
        found = MOODLE.match(part)
        if found:
            return Student(found["name"], f"Moodle {found['id']}", f"{found[0]}_")
    return None


def _from_canvas(path: PurePosixPath, paths: list[PurePosixPath]) -> Student | None:
    found = CANVAS.match(path.name)
    if not found:
        return None
    # Canvas numbers each upload, so a name that recurs in another folder only looks like Canvas's,
    # unless a copy lies beside another student's upload.
    folders = {other.parent for other in paths if other.name.startswith(f"{found[0]}_")}
    beside = filter(None, (CANVAS.match(other.name) for other in paths if other.parent in folders))
    in_download = any(
        each["name"] != found["name"] and each["id"] != found["id"] for each in beside
    )
    if len(folders) > 1 and not in_download:
        return None
    return Student(found["name"], found["id"], f"{found[0]}_")


def _from_elsewhere(path: PurePosixPath, paths: list[PurePosixPath]) -> Student:
    """Name a file after the outermost of its folders that holds a notebook, if it has a folder."""
    folders = [folder for folder in path.parents if folder.name]
    if not folders:
        return Student(path.name.removesuffix(".ipynb"))
    with_notebooks = {other.parent for other in paths if other.suffix == ".ipynb"}
    candidates = [folder for folder in folders if folder in with_notebooks]
    return Student(str(candidates[-1] if candidates else path.parent))


def identify(names: list[str]) -> list[Student]:
    """Tell whose each file is, from the name that Moodle, Canvas or a person gave it."""
    paths = _unwrapped(names)
    return [
        _from_moodle(name) or _from_canvas(path, paths) or _from_elsewhere(path, paths)
        for name, path in zip(names, paths, strict=True)
    ]


def printable(text: str) -> str:
    """Spell out line breaks, control characters and bytes that are not UTF-8."""
    return "".join(
        c if c.isprintable() or c in MARKS or unicodedata.category(c) == "Zs" else ascii(c)[1:-1]
        for c in text
    )


def as_text(value: str) -> str:
    """Keep a spreadsheet from taking a value for a formula, or digits for a number or a date."""
    value = printable(value)
    plain = unicodedata.normalize("NFKC", value)  # a full-width = starts a formula too
    risky = re.match(rf"[\s{MARKS}]*([=+@-]|\d[\d\s.,:/eE%-]*$)", plain)
    return f"'{value}" if risky else value


def file_name(student: Student, suffix: str, taken: set[str]) -> str:
    """Name a feedback file, safely on any system. `taken` holds the names so far, in lower case."""
    stem = re.sub(r'^[.~]|[\\/:*?"<>|]', "_", student.prefix or f"{student.name}_")
    stem = stem.encode()[:200].decode(errors="ignore")
    endings = ["", *(f"-{number}" for number in range(2, len(taken) + 2))]
    names = [f"{stem}feedback{ending}{suffix}" for ending in endings]
    return next(name for name in names if name.casefold() not in taken)
