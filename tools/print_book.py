"""Join the built site's pages into one document, and print it to _build/book.pdf."""

import io
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urldefrag, urljoin

import chromium
import yaml
from bs4 import BeautifulSoup, Tag
from check_site import contents
from playwright.sync_api import Browser, Page
from pypdf import PdfReader

ROOT = Path(__file__).parents[1]
WIDTH = 680  # CSS pixels: A4, less the margins in print.css
ON_SCREEN = "script, .headerlink, .toctree-wrapper, .run-it, .viewcode-link, .hide > summary"

# A table or a formula can't wrap as code does, so one that is too wide is shrunk.
FIT = """() => {
  const edge = document.querySelector("article").getBoundingClientRect().right;
  for (const box of document.querySelectorAll("table, div.math mjx-math")) {
    const { left, right } = box.getBoundingClientRect();
    if (right > edge) box.style.zoom = (edge - left - 4) / (right - left);
  }
  const cut = (box) => box.getBoundingClientRect().right > edge + 1
    || (box.tagName === "PRE" && box.scrollWidth > box.clientWidth + 1);
  return [...document.querySelectorAll("pre, table, img, mjx-math")]
    .filter(cut).map((box) => `cuts off ${box.textContent.trim().slice(0, 60)}`);
}"""
NUMBER = """(pages) => document.querySelectorAll("#contents a").forEach((entry) => {
  entry.dataset.page = pages[entry.hash.slice(1)];
})"""


def _answers_last(page: BeautifulSoup) -> None:
    """Print a self-check's options bare, and their feedback after the last question."""
    answers = page.new_tag("div", attrs={"class": "answers"})
    for question in page.select(".question"):
        for option in question.select("details.option"):
            label = option.summary.extract()
            option.p.insert(0, f"{question.strong.text[:-1]} {label.text[0]}: ")
            answers.extend(list(option.children))
            label.name, label["class"] = "p", "choice"
            option.replace_with(label)
        question.parent.append(answers)
    if answers.contents:
        answers.insert(0, BeautifulSoup("<h3>Answers</h3>", "html.parser"))


def _article(page: BeautifulSoup, url: str, names: dict[str, str]) -> Tag:
    """Unfold a page, and make its ids and links hold good among all the others."""
    article = page.select_one("article")
    for tag in article.select(ON_SCREEN):
        tag.extract()
    _answers_last(page)
    for folded in article.select("details"):
        folded["open"] = ""
        if "hide" in folded.get("class", []):
            folded.name, folded.attrs = "div", {"class": "folded"}
    for tag in article.select("section[id], span[id], dt[id], figure[id], div.math[id]"):
        tag["id"] = f"{names[url]}-{tag['id']}"
    for image in article.select("img"):
        image["src"] = urljoin(url, image["src"])
    for link in article.select("a[href]"):
        target, fragment = urldefrag(urljoin(url, link["href"]))
        if target in names:
            link["href"] = f"#{names[target]}-{fragment}".removesuffix("-")
        elif target.startswith("file:"):
            link.unwrap()
    article["id"] = names[url]
    return article


def join(pages: list[Path], title: str, notice: str) -> str:
    """Return a title page, the contents and every page's article, as one HTML document."""
    names = {path.resolve().as_uri(): f"page{number}" for number, path in enumerate(pages)}
    head, articles, entries = {}, [], []
    for path, url in zip(pages, names, strict=True):
        page = BeautifulSoup(path.read_text("utf-8"), "html.parser")
        for tag in page.select("head link[rel=stylesheet], head script"):
            if tag.name == "link" or "mathjax" in str(tag).lower():
                for key in {"href", "src"} & tag.attrs.keys():
                    tag[key] = urljoin(url, tag[key])
                head[str(tag)] = None
        articles.append(_article(page, url, names))
        heading = articles[-1].h1.text
        label = "Welcome" if heading == title else heading
        entries.append(f'<a href="#{names[url]}">{label}</a>')
    style = Path(__file__).with_name("print.css").read_text("utf-8")
    return f"""<!doctype html><html lang="en-GB" data-theme="light">
<head><meta charset="utf-8"><title>{title}</title>{"".join(head)}<style>{style}</style></head>
<body><div class="bd-content"><div id="cover"><p>{title}</p><small>{notice}</small></div>
<nav id="contents"><h1>Contents</h1>{"".join(entries)}</nav>
{"".join(map(str, articles))}</div></body></html>"""


@contextmanager
def lay_out(browser: Browser, document: str) -> Iterator[Page]:
    """Open the document at the paper's width, and refuse one that would print wrongly."""
    page, errors = chromium.offline_page(browser, viewport={"width": WIDTH, "height": 1000})
    with page, tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "book.html")
        path.write_text(document, "utf-8")
        page.emulate_media(media="print")
        chromium.load(page, path)
        errors += page.evaluate(FIT)
        if page.locator("mjx-merror, .math:not(:has(mjx-container))").count():
            errors.append("has maths that is not rendered")
        if errors:
            raise ValueError("\n".join(f"The printed book {error}." for error in errors))
        yield page


def print_document(browser: Browser, document: str) -> bytes:
    """Return the PDF. It is printed twice: the first time tells the contents their pages."""
    options = {"prefer_css_page_size": True, "print_background": True}
    with lay_out(browser, document) as page:
        draft = PdfReader(io.BytesIO(page.pdf(**options)))
        numbers = {
            name.lstrip("/"): draft.get_destination_page_number(place) + 1
            for name, place in draft.named_destinations.items()
        }
        page.evaluate(NUMBER, numbers)
        return page.pdf(**options, outline=True, tagged=True)


def print_book(browser: Browser, root: Path) -> bytes:
    """Return the PDF of the site that is built under a checkout."""
    config = yaml.safe_load((root / "_config.yml").read_text("utf-8"))
    names = contents((root / "_toc.yml").read_text("utf-8"))
    pages = [root / "_build" / "html" / f"{name}.html" for name in names]
    return print_document(browser, join(pages, config["title"], config["html"]["extra_footer"]))


if __name__ == "__main__":
    try:
        with chromium.launch() as started:
            (ROOT / "_build" / "book.pdf").write_bytes(print_book(started, ROOT))
    except (FileNotFoundError, ValueError) as error:
        sys.exit(str(error))
    print("The PDF is _build/book.pdf")
