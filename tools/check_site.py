"""Check the built site: a page for each contents entry and no other, and no script from outside."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
GENERATED = {"genindex", "index", "search"}


def problems(contents: str, site: Path) -> list[str]:
    """Compare the site with the text of _toc.yml."""
    wanted = {
        Path(entry).with_suffix("").as_posix()
        for entry in re.findall(r"(?:root|file): (\S+)", contents)
    }
    pages = {
        path.relative_to(site).with_suffix("").as_posix(): path
        for path in site.rglob("*.html")
        if not path.is_relative_to(site / "_static")
    }
    found = [f"{name} was not built." for name in sorted(wanted - pages.keys())]
    found += [f"{name} is not in _toc.yml." for name in sorted(pages.keys() - wanted - GENERATED)]
    for name, path in pages.items():
        html = path.read_text(encoding="utf-8")
        for url in re.findall(r'<(?:script|link)\b[^>]*(?:src|href)="(https?://[^"]+)', html):
            found.append(f"{name} loads {url}, so it would not work offline.")
    return found


if __name__ == "__main__":
    if listed := problems((ROOT / "_toc.yml").read_text(), ROOT / "_build" / "html"):
        sys.exit("\n".join([*listed, "If a page was renamed, run `make clean` first."]))
    print("The book is in _build/html/index.html")
