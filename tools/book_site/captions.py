"""Join each figure to its caption, and link each mention of a figure or an equation."""

import re
from collections.abc import Iterable, Iterator

import numbering
from bs4 import Tag
from numbering import NUMBER

from . import markup

WELCOME = "book/welcome"  # its figure is number 0.1
ITEM = rf"(?:\({NUMBER}\)|{NUMBER}\b)"
LIST = rf"{ITEM}(?:(?:,|\s+and|\s+to)\s+{ITEM})*"
MENTION = re.compile(rf"\b(Figure|Equation)(?:s\s+{LIST}|\s+{ITEM})")


def _anchor(kind: str, number: str) -> str:
    return f"{kind}-{number.replace('.', '-')}".lower()


def add_anchors(page: Tag) -> None:
    """Make a figure element of each cell and its caption, and give it and each equation an id."""
    for lead in page.select("p > strong:first-child"):
        found = re.fullmatch(rf"Figure ({NUMBER})\.", lead.get_text())
        if not found:
            continue
        caption = lead.parent
        caption.name = "figcaption"
        figure = markup.element("figure", "numbered", id=_anchor("figure", found[1]))
        caption.find_previous_sibling().wrap(figure).append(caption)
    for equation in page.select("div.math"):
        if found := numbering.TAG.search(equation.get_text()):
            equation["id"] = _anchor("equation", found[1])
            # Sphinx wraps an equation of several lines in `split`, which allows no tag.
            equation.string = re.sub(r"\\(begin|end)\{split\}", "", equation.get_text())


def link(page: Tag, names: Iterable[str], up: str) -> list[str]:
    """Link to the notebooks among these pages. List the mentions that belong to none of them.

    check_site.py then finds a link to a number that its notebook does not have.
    """
    notebooks = [name.partition("/")[2] for name in names if re.fullmatch(r"notebooks/\w+", name)]
    homes = {numbering.prefix(name): f"{up}notebooks/{name}.html" for name in notebooks}
    homes["0"] = f"{up}{WELCOME}.html"
    lost = []

    def links(found: re.Match[str]) -> Iterator[markup.Link]:
        for place, item in enumerate(re.finditer(ITEM, found[0])):
            number = item[0].strip("()")
            home = homes.get(number.partition(".")[0])
            if home is None:
                lost.append(f"mentions {found[1]} {number}, which does not exist")
                continue
            start = found.start() + (item.start() if place else 0)
            anchor = markup.element("a", "mention", href=f"{home}#{_anchor(found[1], number)}")
            yield start, found.start() + item.end(), anchor

    markup.link(markup.prose(page, "figcaption > strong:first-child"), MENTION, links)
    return lost
