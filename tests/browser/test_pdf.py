import io
import re

import print_book
import pytest
from check_site import ROOT, contents
from pypdf import PdfReader

SITE = ROOT / "_build" / "html"


def test_the_whole_book_fits_its_pages(browser):
    """Printing it all is slow, so this stops once it is laid out."""
    names = contents((ROOT / "_toc.yml").read_text("utf-8"))
    document = print_book.join([SITE / f"{name}.html" for name in names], "Title", "Notice")
    with print_book.lay_out(browser, document) as page:
        assert page.locator("article").count() == len(names)
        assert page.locator("details:not([open])").count() == 0
        lost = "[...document.links].filter((a) => a.getAttribute('href')[0] === '#')"
        lost += ".map((a) => a.hash.slice(1)).filter((id) => !document.getElementById(id))"
        assert page.evaluate(lost) == []


def test_printing(browser):
    pages = [SITE / "notebooks" / "12_cifar10_c.html", SITE / "book" / "notation.html"]
    pdf = print_book.print_document(browser, print_book.join(pages, "Title", "Notice"))
    texts = [" ".join(page.extract_text().split()) for page in PdfReader(io.BytesIO(pdf)).pages]
    number = int(re.search(r"Notation (\d+)", texts[1])[1])
    assert texts[number - 1].startswith(f"{number} Notation")
    assert any("Solution" in text and "Hint" in text for text in texts)
    quiz = " ".join(texts).partition("Check yourself")[2].partition("Exercises")[0]
    asked, _, answers = quiz.partition("Answers")
    assert "Q3." in asked
    assert not re.search(r"\b(Right|No)\.", asked)
    assert re.search(r"Q1 [A-D]: Right\.", answers)
    assert any("import matplotlib" in text for text in texts)
    assert not any("Show the" in text or "download this notebook" in text for text in texts)
    assert not any("\\alpha" in text for text in texts)


@pytest.mark.parametrize(
    ("planted", "message"),
    [
        ("<pre style='white-space: pre'>" + "long " * 99 + "</pre>", "cuts off long"),
        ("<span class='math'>\\(x^{2\\)</span>", "maths that is not rendered"),
    ],
)
def test_a_fault_stops_the_printing(browser, planted, message):
    document = print_book.join([SITE / "book" / "notation.html"], "Title", "Notice")
    with pytest.raises(ValueError, match=message):
        print_book.print_document(browser, document.replace("</article>", f"{planted}</article>"))
