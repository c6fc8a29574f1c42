import json

import numpy as np
import pytest
from check_site import ROOT

from helpers import results

WELCOME = ROOT / "_build" / "html" / "book" / "welcome.html"
SETS = ["cred", "thr", "aps"]

# Choose, then read each drawn point off the axes' printed labels, as a reader would.
READ = """(choices) => choices.map(([side, ...values]) => {
  const menus = ["alpha", "shift", side].map((name) => document.getElementsByName(name)[0]);
  menus.forEach((menu, i) => { menu.value = values[i] });
  menus[2].dispatchEvent(new Event("change", { bubbles: true }));
  const number = (text) => parseFloat(text) / (text.endsWith("%") ? 100 : 1);
  const read = (column, selector) => {
    const chart = menus[2].closest(".side").querySelector(`[data-column=${column}]`);
    const axis = (name, along) => {
      const labels = [...chart.querySelectorAll(name)];
      const [[p, a], [q, b]] = [labels[0], labels.at(-1)]
        .map((label) => [+label.getAttribute(along), number(label.textContent)]);
      return (position) => a + ((position - p) * (b - a)) / (q - p);
    };
    const [x, y] = [axis(".severity", "x"), axis(".level", "y")];
    return ["cred", "thr", "aps"].map((kind) =>
      [...chart.querySelector(`.${kind}${selector}`).points].map((at) => [x(at.x), y(at.y)]));
  };
  const [coverage, size] = [read("coverage", " .line"), read("size", " .line")];
  return JSON.stringify({ coverage, size, band: read("coverage", ".band") });
})"""


@pytest.fixture(scope="module")
def table():
    return results.shipped("cifar10").coverage.query("variant == 'default'")


def means(table, alpha, shift, method):
    rows = table[(table["alpha"] == alpha) & (table["method"] == method)]
    rows = rows if shift == "all" else rows[rows["dataset"].isin(["clean", shift])]
    return rows.groupby(["set", "severity"]).mean(numeric_only=True)


def wrong(page, table, choices):
    """List the choices at which the drawing is not the table."""
    found = []
    for (_, *choice), text in zip(choices, page.evaluate(READ, choices), strict=True):
        drawn, rows = json.loads(text), means(table, *choice)
        points = {
            name: np.array([list(rows[name][kind].items()) for kind in SETS])
            for name in ("coverage", "size", "coverage_low", "coverage_high")
        }
        points["band"] = np.hstack([points["coverage_low"], points["coverage_high"][:, ::-1]])
        if not all(np.allclose(drawn[name], points[name], atol=1e-4, rtol=0) for name in drawn):
            found.append(choice)
    return found


def test_every_choice_draws_the_table(visit, table):
    page, errors = visit(WELCOME)
    shifts = ["all", *sorted(set(table["dataset"]) - {"clean"})]
    choices = [
        ["left", float(alpha), shift, method]
        for alpha in table["alpha"].unique()
        for shift in shifts
        for method in table["method"].unique()
    ]
    assert len(choices) == 2 * 20 * 6
    assert wrong(page, table, choices) == errors == []
    assert results.shipped("cifar10").caption in page.inner_text("#explorer")

    changed = table.copy()
    changed.loc[changed.eval("dataset == 'fog' and method == 'mfv'"), "size"] += 0.001
    two = [["right", 0.05, "fog", "mfv"], ["right", 0.05, "fog", "ens"]]
    assert wrong(page, changed, two) == [[0.05, "fog", "mfv"]]


def test_it_opens_on_the_finding_that_the_page_describes(visit, table):
    page, _ = visit(WELCOME, 360, "dark", is_mobile=True, has_touch=True)
    readings = page.locator("#explorer .reading").all_inner_texts()
    for method, sign, word, reading in zip(
        ("sgd", "sghmc"), (1, -1), ("more", "less"), readings, strict=True
    ):
        covers = means(table, 0.05, "all", method)["coverage"].unstack("set")
        gain = sign * covers[["thr", "aps"]].sub(covers["cred"], axis=0)
        assert (gain > 0).all(axis=None)
        assert (covers.diff()[1:] < 0).all(axis=None)
        assert np.allclose(covers.loc[0, ["thr", "aps"]], 0.95, atol=0.005)
        assert f"thr covers {100 * gain['thr'][5]:.1f} points {word}" in reading


def test_the_keyboard_is_enough(visit, table):
    page, _ = visit(WELCOME)
    page.focus("[name=alpha]")
    for key in [*["ArrowDown", "Tab"] * 4, "Enter"]:  # each menu, and then the table
        page.keyboard.press(key)
    numbers = page.locator("#explorer table").all_inner_texts()
    for method, text in zip(("ens", "laplace"), numbers, strict=True):
        row = means(table, 0.01, "brightness", method).loc["aps", 5]
        assert text.endswith(f"{row['coverage']:.1%} ({row['size']:.2f})")


def test_after_back_it_draws_what_its_menus_say(visit):
    page, _ = visit(WELCOME)
    for name, value in ("shift", "fog"), ("left", "sghmc"), ("right", "sgd"):
        page.select_option(f"#explorer [name={name}]", value)
    chosen = page.inner_text("#explorer")
    page.goto(WELCOME.with_name("notation.html").as_uri())
    page.go_back()
    assert page.input_value("#explorer [name=left]") == "sghmc"
    assert page.inner_text("#explorer") == chosen


def test_each_kind_of_set_has_a_colour_of_its_own(visit):
    page, _ = visit(WELCOME)
    colours = "(lines) => lines.map((line) => getComputedStyle(line).stroke)"
    for theme in "light", "dark":
        page.evaluate(f"document.documentElement.dataset.theme = '{theme}'")
        drawn = page.eval_on_selector_all("[data-column=coverage] .line", colours)
        assert len(set(drawn)) == 5  # the two sides share cred's grey


def test_a_picture_stands_in_on_paper_and_without_scripts(visit, browser):
    page, _ = visit(WELCOME)
    assert page.is_hidden("#explorer .still")
    page.emulate_media(media="print")
    assert page.is_visible("#explorer .still")
    assert page.is_hidden("#explorer .live")
    with browser.new_page(java_script_enabled=False) as plain:
        plain.goto(WELCOME.as_uri())
        assert plain.is_visible("#explorer .still")
