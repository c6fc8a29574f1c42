"""The bibliography, collected from the chapters' references, and the links to its entries."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import chapters
import nbformat
from bs4 import Tag
from nbformat.v4 import new_markdown_cell, new_notebook
from sphinx.application import Sphinx

from . import markup
from .execution import notebooks
from .mentions import PRIMER, REPORT

PAGE = "book/bibliography"
UNNUMBERED = {PRIMER: "the JAX primer", REPORT: "the replication report"}
WORK = re.compile(r"(?P<authors>[^():]+?) \((?P<year>\d{4}[a-z]?)\)\. (?P<title>\[.+?\]|[^.]+)")
NAME = r"(?:(?:van|von|de|der)\s+)*[^\W\d_a-z](?:[^\W\d]|-|['’](?!s\b))+"
YEAR = r"(?:1[7-9]|20)\d\d[a-z]?\b"
CITATION = re.compile(
    rf"\b(?P<first>{NAME})(?:(?P<others>\s+et\s+al\.)|\s+and\s+(?P<second>{NAME}))?(?:['’]s)?"
    rf"(?:,\s+|\s+(?P<open>\())(?P<years>{YEAR}(?:,\s+{YEAR})*)(?(open)(?P<close>\))?)"
)


@dataclass(frozen=True)
class Work:
    """An entry: its bullet, its id on the page, and the pages that list it."""

    text: str
    anchor: str
    cited_by: tuple[str, ...]


def _letters(text: str) -> str:
    return re.sub(r"[^a-z0-9 ]", "", unicodedata.normalize("NFKD", " ".join(text.split())).lower())


def _key(bullet: str) -> tuple[str, ...]:
    """Identify a work by first author, year and title, however a chapter words the rest."""
    if found := WORK.match(bullet):
        title = _letters(found["title"].split(":")[0]).replace(" ", "")
        return _letters(_authors(found["authors"])[0]), found["year"][:4], title
    return "~", "", _letters(bullet)  # not in the usual form: kept, at the end


def _authors(text: str) -> list[str]:
    """Split a list of authors. "Et al." counts as two more."""
    return re.split(r",? and |, ", text.replace(" et al.", ", , "))


def merge(cited: Mapping[str, list[str]]) -> list[Work]:
    """Turn each page's bullets into one sorted list."""
    found: dict[tuple[str, ...], dict[str, str]] = {}
    for name, bullets in cited.items():
        for bullet in bullets:
            found.setdefault(_key(bullet), {})[name] = bullet
    works, seen = [], Counter[str]()
    for (author, year, _), wordings in sorted(found.items()):
        # One with a link, and with the least of any chapter's own remarks.
        text = min(wordings.values(), key=lambda text: ("](" not in text, len(text)))
        anchor = "-".join([*author.split(), year]) if year else "work"
        seen[anchor] += 1
        works.append(Work(text, f"{anchor}-{seen[anchor]}".removesuffix("-1"), tuple(wordings)))
    return works


def read(app: Sphinx) -> list[Work]:
    """Collect the works of the chapters, and of any page in book/ that has References."""
    found = {path.stem: nbformat.read(path, as_version=4) for path in notebooks(app)}
    for path in sorted(Path(app.srcdir, "book").glob("*.md")):
        found[path.stem] = new_notebook(cells=[new_markdown_cell(path.read_text("utf-8"))])
    return merge({name: chapters.references(notebook) for name, notebook in found.items()})


def as_markdown(works: list[Work]) -> str:
    """List the works, and who cites each, in words that mentions.py then links."""
    lines = []
    for work in works:
        numbers = [found[1] for name in work.cited_by if (found := re.match(r"0*(\d+)_", name))]
        places = [f"Chapter{'s' * (len(numbers) > 1)} {', '.join(numbers)}"] * bool(numbers)
        others = [name for name in work.cited_by if not re.match(r"\d+_", name)]
        places += [UNNUMBERED.get(f"notebooks/{name}", f"[]({name}.md)") for name in others]
        lines.append(f'- <span id="{work.anchor}"></span>{work.text} ({"; ".join(places)})')
    return "\n".join(lines)


def _find(works: list[Work], authors: list[str], year: str, name: str) -> Work | None:
    """Return the one work that a citation can mean, looking first in the page's own references."""

    def short(names: list[str]) -> list[str]:
        return [_letters(name) for name in (names if len(names) < 3 else [names[0], "et al"])]

    fits = [
        work
        for work in works
        if (found := WORK.match(work.text))
        and found["year"].startswith(year)
        and short(_authors(found["authors"])) == short(authors)
    ]
    fits = [work for work in fits if name.rpartition("/")[2] in work.cited_by] or fits
    return fits[0] if len(fits) == 1 else None


def link(page: Tag, works: list[Work], name: str, up: str) -> list[str]:
    """Link the citations on the page of this name. List those that match no single work."""
    lost = []

    def links(found: re.Match[str]) -> Iterator[markup.Link]:
        authors = [
            found["first"],
            *filter(None, [found["second"]]),
            *[""] * 2 * bool(found["others"]),
        ]
        years = list(re.compile(YEAR).finditer(found.string, *found.span("years")))
        for year in years:
            start = found.start() if year is years[0] else year.start()
            if work := _find(works, authors, year[0], name):
                title = WORK.match(work.text)["title"].strip("[]*")
                href = f"{up}{PAGE}.html#{work.anchor}"
                end = found.end() if len(years) == 1 else year.end()
                yield start, end, markup.element("a", "cited", href=href, title=title)
            elif len(authors) > 1 or found["close"]:  # "MNIST, 2000 images" cites nothing
                words = " ".join(found[0].split())
                lost.append(f"cites {words!r}, but no single work under References is that")

    if name != PAGE:
        markup.link(markup.prose(page, "#references"), CITATION, links)
    return lost
