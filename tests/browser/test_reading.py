"""A chapter's page, as it is used: on a phone, and by keyboard."""

import pytest
from check_site import ROOT
from playwright.sync_api import expect

NAME = "notebooks/12_cifar10_c"


@pytest.fixture
def page(visit):
    path = ROOT / "_build" / "html" / f"{NAME}.html"
    page, errors = visit(path, 360, is_mobile=True, has_touch=True, reduced_motion="reduce")
    yield page
    assert errors == []


def test_what_is_too_wide_scrolls_by_keyboard_and_a_figure_enlarges(page):
    table = page.locator(".cell_output .scroll-cue + .more").first
    box = table.element_handle()
    for _ in range(30):
        box.press("ArrowRight")
    page.wait_for_function("(box) => box.scrollLeft > 0 && !box.matches('.more')", arg=box)

    figure = page.locator(".enlarge").first
    figure.press("Enter")
    large = page.locator(".enlarged img")
    assert large.get_attribute("alt") == figure.locator("img").get_attribute("alt")
    assert large.bounding_box()["width"] > 2 * figure.bounding_box()["width"]
    page.keyboard.press("Escape")
    expect(large).to_be_hidden()
    expect(figure).to_be_focused()
    figure.tap()
    page.get_by_role("button", name="Close", exact=True).tap()
    expect(large).to_be_hidden()


def test_the_contents_lead_to_a_quiz_that_answers_at_once(page):
    page.locator(".secondary-toggle:visible").tap()
    page.locator("dialog[open] a", has_text="Check yourself").tap()
    expect(page.locator("dialog[open]")).to_have_count(0)
    expect(page.locator("#check-yourself h2")).to_be_in_viewport()

    question = page.locator(".question").first
    looks = """(options) => options.map((option) => [
      getComputedStyle(option).borderColor, getComputedStyle(option.firstChild, "::before").content,
    ].join())"""
    assert len(set(question.locator(".option").evaluate_all(looks))) == 1  # nothing gives it away
    for kind, word in ("wrong", "No."), ("right", "Right."):
        option = question.locator(f".{kind}").first
        option.locator("summary").press("Enter")
        expect(option.locator("strong").first).to_have_text(word, use_inner_text=True)
        expect(question.get_by_role("status")).to_contain_text(f"is {kind}.")
    assert len(set(question.locator(".option[open]").evaluate_all(looks))) == 2


def test_it_opens_with_how_to_run_it_and_with_its_imports_folded(page):
    assert page.locator("details.hide summary").first.inner_text().strip() == "Show the imports"
    with page.expect_download() as started:
        page.locator("h1 + .run-it a[download]").tap()
    assert started.value.path().read_bytes() == (ROOT / f"{NAME}.ipynb").read_bytes()


def test_tab_does_not_stop_at_each_formula(page):
    formulas = page.locator("p mjx-container")
    assert formulas.count() > 10
    assert formulas.evaluate_all("(all) => all.filter((each) => each.tabIndex >= 0).length") == 0
