"""The outlines and the quiz banks. The decks themselves are in tests/browser/test_slides.py."""

import html
import io
import re
import zipfile
from xml.etree import ElementTree

import build_slides
import chapters
import pytest
from jupyter_cache import get_cache
from jupyter_cache.base import CacheBundleIn
from nbformat import write
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output
from slides import lectures, pieces, quiz
from slides.pieces import Option, Question

START = """# Doubling

Numbers are small. **Can we grow them?**
"""
END = """**Figure 7.1.** The line
rises.

Far away.

## Check yourself

**Q1.** Twice $2$?

<details><summary>A. 3</summary>

**No.** Too few.

</details>
<details><summary>B. 4</summary>

**Right.** Just so.

</details>
"""
HEAD = 'title = "A test"\nweek = 1\nminutes = 5\n'
SAID = 'title = "Up"\nwords = "It rises."\nnotes = "Say so."\n'
FIGURE = f'{SAID}figure = "line"\nminutes = 5'
EQUATION = f"{SAID}equation = 'y = 2x'\nminutes = 5"
QUESTION = "question = 1\nminutes = 5"


@pytest.fixture
def chapter():
    drawing = {"label": "line", "mystnb": {"image": {"alt": "A rising line."}}}
    cells = [new_code_cell("print(2)"), new_code_cell("plt.show()", metadata=drawing)]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    cells = [new_markdown_cell(START), *cells, new_markdown_cell(END)]
    return new_notebook(cells=cells, metadata=kernel)


@pytest.fixture
def outline(tmp_path, chapter):
    def read(*entries, **saving):
        text = HEAD + "".join(f"[[slides.07_test]]\n{entry}\n" for entry in entries)
        (tmp_path / "01.toml").write_text(text, **{"encoding": "utf-8"} | saving)
        return lectures.read_all(lambda name: chapter, tmp_path)[0]

    return read


def test_a_figures_caption_goes_in_the_notes_and_not_on_the_slide(outline, chapter):
    (slide,) = outline(FIGURE).slides
    figure, words = slide.parts
    assert (figure.cell, words) == (chapter.cells[2], "It rises.")
    assert slide.notes == "Say so.\n\n**Figure 7.1.** The line rises."


def test_an_equation_is_displayed(outline):
    assert outline(EQUATION).slides[0].parts == ["$$\ny = 2x\n$$", "It rises."]


def test_rewording_and_renumbering_a_chapter_leave_its_outline_valid(outline, chapter):
    chapter.cells[0].source = "# Other words"
    chapter.cells[2].metadata.mystnb.image.alt = "Another description."
    chapter.cells[3].source = "**Figure 7.4.** Another caption."
    assert outline(FIGURE).slides[0].notes.endswith("**Figure 7.4.** Another caption.")


def test_a_question_is_answered_only_on_the_next_slide(outline):
    asked, answered = outline(QUESTION).slides
    assert asked.parts == ["Twice $2$?", "1. 3", "1. 4"]
    assert answered.title == "The answer is B"
    assert answered.parts == ["Twice $2$?", "1. 3", "1. **4**"]
    assert answered.notes.endswith("B: **Right.** Just so.")
    assert (asked.minutes, answered.minutes) == (4, 1)


def test_the_plan_adds_up(outline):
    minutes = {FIGURE: "2", QUESTION: "2", EQUATION: "1"}
    lecture = outline(*(entry.replace("5", each) for entry, each in minutes.items()))
    assert lectures.plan(lecture).splitlines()[2:] == [
        "| 0:00 | 2 | Up |",
        "| 0:02 | 3 | A question for the room |",
        "| 0:04 | 5 | Up |",
    ]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (FIGURE.replace("line", "curve"), "entry 1: the chapter has no figure 'curve', only line"),
        (FIGURE.replace("It rises.", "word " * 21), "shows 21 words"),
        (f"{FIGURE}\nequation = 'x'", "one figure or one equation"),
        (FIGURE.replace("figure", "picture"), "but it has \\['picture'\\]"),
        (FIGURE.replace("notes", "note"), "a title, words and notes"),
        (FIGURE.replace("5", "4"), "take 4 minutes, not 5"),
        (FIGURE.replace("5", "0"), "at least a minute"),
        (FIGURE.replace("5", "4.5"), "whole minutes"),
        (QUESTION.replace("1", "0"), "questions 1 to 1, and no 0"),
        (QUESTION.replace("5", "1"), "at least 2 minutes"),
        ('title = "Open', "line 5"),
    ],
)
def test_a_faulty_outline_is_named(outline, entry, message):
    with pytest.raises(ValueError, match=f"01.toml: .*{message}"):
        outline(entry)


def test_an_outline_saved_on_windows(outline):
    assert outline(FIGURE, encoding="utf-8-sig", newline="\r\n") == outline(FIGURE)


def test_cached_outputs_get_the_present_words_but_never_other_code(tmp_path, monkeypatch, chapter):
    monkeypatch.setattr(chapters, "NOTEBOOKS", tmp_path)
    chapter.cells[1].outputs = [new_output("stream", text="2")]
    cache = get_cache(tmp_path / "executed" / "key")
    cache.cache_notebook_bundle(CacheBundleIn(chapter, "test"), check_validity=False)
    chapter.cells[1].outputs = []
    chapter.cells[3].source = "Reworded."
    write(chapter, tmp_path / "07_test.ipynb")
    cells = build_slides.executed("07_test", tmp_path / "executed").cells
    assert (cells[1].outputs[0].text, cells[3].source) == ("2", "Reworded.")
    chapter.cells[1].source = "print(3)"
    write(chapter, tmp_path / "07_test.ipynb")
    with pytest.raises(ValueError, match="Run `make book`"):
        build_slides.executed("07_test", tmp_path / "executed")


def test_gift_escapes_what_moodle_would_take_for_syntax():
    options = [Option("%50% <b>", r"**No.** $a \neq \{b\}$"), Option("x = 1", "**Right.** ~ #1")]
    assert quiz.gift("07_test", "In/out", [Question("Is $a < b$: so?", options)]).splitlines() == [
        "$CATEGORY: Self-check/07 In//out",
        "",
        r"::Chapter 7, Q1::[html]Is \\(a &lt; b\\)\: so? {",
        r"~[html]%50% &lt;b&gt;#<strong>No.</strong> \\(a \\neq \\\{b\\\}\\)",
        r"=[html]x \= 1#<strong>Right.</strong> \~ \#1",
        "}",
    ]


def gist(markdown):
    """Return a text's formulas exactly, and its other letters and digits."""
    parts = markdown.split("$")
    return parts[1::2], re.sub(r"[\W_]", "", "".join(parts[::2]))


def from_html(text):
    text = re.sub(r'<img [^>]*data-equation-content="([^"]*)"[^>]*>', r"$\1$", text)
    return gist(html.unescape(re.sub(r"\\[()]", "$", re.sub(r"</?[a-z]+>", "", text))))


def read_gift(text):
    def field(escaped):
        return from_html(re.sub(r"\\(.)", r"\1", escaped))

    plain = r"\[html\]((?:[^\\~=#{}]|\\.)*)"
    for block in text.strip().split("\n\n")[1:]:
        stem, *options, _ = block.splitlines()
        found = [re.fullmatch(rf"([=~]){plain}#((?:[^\\~=#{{}}]|\\.)*)", line) for line in options]
        answers = [(field(option[2]), field(option[3]), option[1] == "=") for option in found]
        yield field(re.fullmatch(rf"::[^:]+::{plain}\{{", stem)[1]), answers


def read_qti(content):
    def field(node):
        return from_html(node.find(".//{*}mattext").text)

    archive = zipfile.ZipFile(io.BytesIO(content))
    manifest = ElementTree.fromstring(archive.read("imsmanifest.xml"))
    name = manifest.find(".//{*}resource[@type='imsqti_xmlv1p2']/{*}file").get("href")
    for item in ElementTree.fromstring(archive.read(name)).findall(".//{*}item"):
        right = item.find(".//{*}respcondition[@continue='No']//{*}varequal").text
        told = {node.get("ident"): field(node) for node in item.findall("{*}itemfeedback")}
        labels = {node.get("ident"): field(node) for node in item.findall(".//{*}response_label")}
        yield field(item), [(text, told[f"{key}_fb"], key == right) for key, text in labels.items()]


def test_every_question_can_be_read_back_from_both_banks(tmp_path):
    names = sorted(path.stem for path in chapters.NOTEBOOKS.glob("[0-9]*.ipynb"))
    notebooks = {name: build_slides.written(name) for name in names}
    quiz.write(notebooks, tmp_path)
    categories = (tmp_path / "moodle.gift.txt").read_text("utf-8").split("$CATEGORY")[1:]
    for (name, notebook), category in zip(notebooks.items(), categories, strict=True):
        wanted = [
            (gist(q.text), [(gist(o.text), gist(o.feedback), o.right) for o in q.options])
            for q in pieces.questions(notebook)
        ]
        verdicts = [["Right" if right else "No" for *_, right in options] for _, options in wanted]
        assert verdicts == chapters.questions(notebook)
        assert list(read_gift(category)) == wanted
        assert list(read_qti((tmp_path / "canvas" / f"{name}.zip").read_bytes())) == wanted
