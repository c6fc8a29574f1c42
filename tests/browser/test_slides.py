"""The lectures' decks, made from the outputs that `make book` cached."""

import shutil
from dataclasses import replace

import build_slides
import pytest
from pypdf import PdfReader
from slides import decks, lectures

from course.kit import leaks, masters

PLANTED = {
    "Too long. " * 200: "slide 2 overflows",
    f"$${'x + ' * 60}y$$": "slide 3 overflows",
    "$x^{2$": "slide 4 has maths that is not rendered",
    r"$\unheardof$": "slide 5 has maths that is not rendered",
    "One $ alone": "slide 6 has maths that is not rendered",
    '<img src="https://example.invalid/a.png">': "slide 7 has a figure that is missing",
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    course, out = lectures.read_all(build_slides.executed), tmp_path_factory.mktemp("slides")
    faulty = [lectures.Slide("A fault", [part], "", "figure", "01_test", 1) for part in PLANTED]
    decks.write_html([*course, replace(course[0], name="faulty", slides=faulty)], out)
    return course, out


def test_every_slide_fits_and_renders_offline(browser, built):
    course, out = built
    found = []
    for lecture in course:
        with decks.lay_out(browser, out / f"{lecture.name}.html") as (page, faults):
            found += faults
            assert page.locator(".pdf-page").count() == 1 + len(lecture.slides)
            for part in ".body img", ".body mjx-container", ".body.question":
                assert page.locator(part).count(), f"{lecture.name} has no {part}"
        assert all(slide.notes for slide in lecture.slides)
    assert found == []


def test_planted_faults_are_found(browser, built):
    with decks.lay_out(browser, built[1] / "faulty.html") as (_, faults):
        for message in [*PLANTED.values(), "needs the network"]:
            assert any(message in fault for fault in faults), message


def test_presenting_and_printing(browser, visit, built):
    course, out = built
    deck, count = out / f"{course[0].name}.html", 1 + len(course[0].slides)
    page, errors = visit(deck)
    page.wait_for_selector(".reveal.ready")
    page.keyboard.press("ArrowRight")
    assert page.locator("section.present > h2").inner_text() == course[0].slides[0].title
    with page.expect_popup() as opened:
        page.keyboard.press("s")
    opened.value.locator(".speaker-controls-notes", has_text="0:00 to 0:").wait_for()
    assert errors == []
    page.close()
    assert decks.write_pdfs(browser, deck) == []
    bare, noted = (PdfReader(out / f"{deck.stem}{end}.pdf").pages for end in ("", "-notes"))
    assert len(bare) == count
    assert not any("0:00 to" in page.extract_text() for page in bare[:4])
    assert any("0:00 to" in page.extract_text() for page in noted[:4])


@pytest.mark.skipif(not any(masters.MASTERS.glob("[0-9]*.py")), reason="this copy has no masters")
def test_no_deck_gives_an_assignment_away(built, tmp_path):
    for deck in built[1].glob("*.html"):
        shutil.copy(deck, tmp_path)
    assert leaks.find(tmp_path, leaks.secrets()) == []
