import importlib
import pkgutil
import shutil
from pathlib import Path

import chromium
import pytest
from book_site import glossary
from check_site import ROOT, contents

import helpers

SITE = ROOT / "_build" / "html"
FAULTS = Path(__file__).with_name("faults.js").read_text("utf-8")
UNFOLD = "document.querySelectorAll('article details').forEach((fold) => { fold.open = true })"
TWO_FRAMES = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
STILL = "*, ::before, ::after { transition: none !important }"


def faults(page):
    """Look at the page, unfolded, at both widths and in both themes."""
    page.add_style_tag(content=STILL)
    page.evaluate(UNFOLD)
    found = set()
    for scheme, width in ("light", 1280), ("light", 360), ("dark", 360), ("dark", 1280):
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 900})
        page.wait_for_function(f"document.documentElement.dataset.theme === '{scheme}'")
        page.evaluate(TWO_FRAMES)
        found |= {f"{fault} ({scheme}, {width})" for fault in page.evaluate(FAULTS)}
    return sorted(found)


@pytest.fixture(scope="module")
def tab(browser):
    """One tab for all the pages, since starting a tab costs as much as checking a page."""
    page, errors = chromium.offline_page(browser)
    with page:
        yield page, errors


@pytest.mark.parametrize("name", contents((ROOT / "_toc.yml").read_text("utf-8")))
def test_page(tab, name):
    page, errors = tab
    errors.clear()
    page.emulate_media(color_scheme="light")
    chromium.load(page, SITE / f"{name}.html")
    assert not (found := faults(page) + errors), "\n".join(found)


def test_each_check_can_fail(visit, tmp_path):
    planted = {
        "logs planted": "<script>console.error('planted')</script>",
        "throws planted": "<script>throw Error('planted')</script>",
        "needs the network": "<script src='http://localhost/a.js'></script>",
        "unrendered maths: skipped": "<span class='math'>skipped</span>",
        "unrendered maths: Double": "<span class='math'>\\(x^2^2\\)</span>",
        "unrendered maths: \\nonesuch": "<span class='math'>\\(\\nonesuch\\)</span>",
        "unrendered maths: $raw$": "<p>$raw$</p>",
        "faint text: ink (dark": "<p style='color: black'>ink</p>",
        "broken image: lost": "<img src='lost.png' alt='lost'>",
        "dark figure: bare (dark": "<img src='lost.png' alt='bare' style='background: none'>",
        "too wide: wide (light, 360)": "<p style='width: 500px'>wide</p>",
        "no cue to scroll: cut": "<p style='overflow: auto; width: 5px'>cut</p>",
        "begins off the left edge: hid": (
            "<div class='math'><mjx-container style='min-width: 2000px'>hid</mjx-container></div>"
        ),
        "needless cue: fits": "<div class='scroll-cue'></div><p>fits</p>",
    }
    shutil.copytree(SITE / "_static", tmp_path / "_static")
    text = (SITE / "book" / "notation.html").read_text("utf-8")
    path = tmp_path / "book" / "planted.html"
    path.parent.mkdir()
    path.write_text(text.replace("</h1>\n<p>", f"</h1>{''.join(planted.values())}<p>"), "utf-8")
    page, errors = visit(path)
    found = faults(page) + errors
    assert [name for name in planted if not any(f.startswith(name) for f in found)] == []


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (360, "dark")])
def test_search(visit, width, scheme):
    page, errors = visit(SITE / "book" / "notation.html", width, scheme)
    for word, expected in ("exchangeable", 1), ("xylophone", 0):
        page.locator(".search-button__button:visible").first.click()
        page.fill("input[name=q]:focus", word)
        page.keyboard.press("Enter")
        page.wait_for_url(f"**/search.html?q={word}*")
        page.wait_for_selector("#search-results .search-summary:not(:empty)")
        assert page.locator("#search-results a[href*='glossary.html']").count() == expected
    assert errors == []


def test_a_search_for_any_term_gives_its_entry_first(visit):
    page, errors = visit(SITE / "search.html")
    page.goto(f"{page.url}?q=thr")
    first = page.locator("#search-results li a").first
    assert first.inner_text() == "Glossary: thr"
    terms = glossary.read((ROOT / "book" / "glossary.md").read_text("utf-8"))
    wanted = {name: f"#{term.anchor}" for term in terms for name in term.names}
    wanted["Credible sets"] = wanted["cred"]
    best = "(names) => names.map((q) => Search._performSearch(...Search._parseQuery(q)).at(-1)[2])"
    assert dict(zip(wanted, page.evaluate(best, list(wanted)), strict=True)) == wanted
    first.click()
    assert page.inner_text("dt:target").startswith("thr")
    assert errors == []


def test_the_menu_opens_on_a_phone(visit):
    page, errors = visit(SITE / "book" / "notation.html", 360, is_mobile=True, has_touch=True)
    page.locator(".primary-toggle:visible").first.tap()
    page.locator(".bd-docs-nav a", has_text="Pitfalls").tap()
    page.wait_for_url("**/pitfalls.html")
    assert errors == []


def test_the_api_reference_has_every_public_name(visit):
    page, _ = visit(SITE / "book" / "api.html")
    shown = set(page.eval_on_selector_all("dt[id]", "(all) => all.map((dt) => dt.id)"))
    for part in pkgutil.iter_modules(helpers.__path__, "helpers."):
        if "._" not in part.name:
            names = getattr(importlib.import_module(part.name), "__all__", [])
            assert {f"{part.name}.{name}" for name in names} <= shown
    assert "|accuracy_b - confidence_b|" in page.inner_text("article")
    assert page.locator("pre", has_text="m <- momentum m + g").count() == 1

    assert page.locator("dl.function > dt:not(:has(.viewcode-link))").all_inner_texts() == []
    fit = page.locator("dl:has(> [id='helpers.posteriors.fit'])")
    assert fit.locator("a[href$='#helpers.posteriors.from_weights']").count()
    fit.locator(".viewcode-link").click()
    assert "def fit(" in page.inner_text(".viewcode-block:target")
