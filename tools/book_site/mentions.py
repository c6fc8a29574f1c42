"""Link each mention of a chapter, an assignment, the JAX primer or the replication report."""

import re
from collections.abc import Iterator, Mapping

from bs4 import Tag

from . import markup

PRIMER = "notebooks/03a_jax_primer"
REPORT = "notebooks/replication_report"
FOLDERS = {"chapter": "notebooks", "assignment": "notebooks/assignments"}
NUMBER = r"\d\d?(?![\w%]|[.,]\d)"
RANGE = rf"{NUMBER}(?:(?:\s+to\s+|[-–]){NUMBER})?"
LIST = rf"{RANGE}(?:,\s+{RANGE})*(?:,?\s+(?:and|or)\s+{RANGE})?"
# "Chapter 5 of Neal" and "(Neal, 2011, Chapter 5)" are another book's.
MENTION = re.compile(
    rf"(?<!\d{{4}},\s)\b(?P<kind>[Cc]hapter|[Aa]ssignment)(?>s\s+{LIST}|\s+{NUMBER})"
    r"(?!\s+of\s+(?:[A-Z]|$))|\bJAX\s+primer\b|\b[Rr]eplication\s+report\b"
)
BARE = re.compile(rf"^(?:(?:{RANGE}|(?:the\s+)?(?:JAX\s+)?[Pp]rimer)(?:,\s+|\s+and\s+)?)+")


def link(page: Tag, titles: Mapping[str, str], up: str) -> list[str]:
    """Link to the pages whose titles are given, by name. List the mentions of any other."""
    missing = []

    def links(found: re.Match[str], kind: str) -> Iterator[markup.Link]:
        for place, part in enumerate(re.finditer(r"\d+|[Pp]rimer|report", found[0])):
            start = f"{FOLDERS[kind]}/{part[0]:0>2}_"
            if not part[0].isdigit():
                start = REPORT if part[0] == "report" else PRIMER
            if name := next((name for name in titles if name.startswith(start)), None):
                anchor = markup.element("a", "mention", href=f"{up}{name}.html", title=titles[name])
                yield found.start() + part.start() * (place > 0), found.start() + part.end(), anchor
            else:
                missing.append(f"mentions {kind} {part[0]}, which does not exist")

    def named(found: re.Match[str]) -> list[markup.Link]:
        return list(links(found, (found["kind"] or "chapter").lower()))

    for found in MENTION.finditer(page.get_text()):  # in headings and code too
        named(found)
    markup.link(markup.prose(page), MENTION, named)
    # In a column headed "Chapters", the numbers stand alone.
    for head in page.select("table.table thead th"):
        if (kind := head.get_text().strip().lower().removesuffix("s")) in FOLDERS:
            column = len(head.find_previous_siblings("th")) + 1
            for cell in head.find_parent("table").select(f"td:nth-child({column})"):
                markup.link(markup.prose(cell), BARE, lambda found, kind=kind: links(found, kind))
    return sorted(set(missing))
