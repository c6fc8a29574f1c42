"""Read the lectures' outlines against the chapters, and write out their timed plans.

A slide shows one figure, one equation or one question. What the lecturer says is in its notes.
"""

import functools
import itertools
import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nbformat import NotebookNode
from numbering import Figure

from . import pieces

OUTLINES = Path(__file__).with_name("outlines")
QUESTION = "A question for the room"
MOST_WORDS = 20  # under the figure or the equation; a formula counts as one


@dataclass(frozen=True)
class Slide:
    """What to show and say. Each part is Markdown, or one of the chapter's figures."""

    title: str
    parts: list[str | Figure]
    notes: str
    style: str
    chapter: str
    minutes: int


@dataclass(frozen=True)
class Lecture:
    """An outline, with the figures and questions that it names."""

    name: str
    number: int
    title: str
    week: int
    slides: list[Slide]

    @property
    def starts(self) -> list[int]:
        """The minute at which each slide goes up, and then that at which the lecture ends."""
        return [0, *itertools.accumulate(slide.minutes for slide in self.slides)]

    @property
    def chapters(self) -> list[str]:
        """The names of the chapters' files."""
        return list(dict.fromkeys(slide.chapter for slide in self.slides))


def _question(notebook: NotebookNode, chapter: str, number: int, minutes: int) -> list[Slide]:
    """Ask on one slide and answer on the next, so that a PDF keeps the secret too."""
    questions = pieces.questions(notebook)
    if not 1 <= number <= len(questions):
        raise ValueError(f"the chapter has questions 1 to {len(questions)}, and no {number}")
    if minutes < 2:
        raise ValueError("a question and its answer take at least 2 minutes")
    question = questions[number - 1]
    options = [f"1. {pieces.literal(option.text)}" for option in question.options]
    place = [option.right for option in question.options].index(True)
    letter = "ABCD"[place]
    vote = f"Take a vote, let neighbours argue, and vote again. The answer is {letter}."
    asked = Slide(QUESTION, [question.text, *options], vote, "question", chapter, minutes - 1)

    marked = options.copy()
    marked[place] = f"1. **{pieces.literal(question.options[place].text)}**"
    reasons = [f"{a}: {b.feedback}" for a, b in zip("ABCD", question.options, strict=False)]
    notes = "\n\n".join(["Ask who chose each answer, and why.", *reasons])
    answer = Slide(f"The answer is {letter}", [question.text, *marked], notes, "answer", chapter, 1)
    return [asked, answer]


def _slides(notebook: NotebookNode, chapter: str, entry: Any) -> list[Slide]:
    """Return the slide that an outline's entry describes, or the two slides of a question."""
    match entry:
        case {"question": int(number), "minutes": int(minutes), **others} if not others:
            return _question(notebook, chapter, number, minutes)
        case {
            "title": str(title),
            "words": str(words),
            "notes": str(notes),
            "minutes": int(minutes),
            **shown,
        }:
            pass
        case _:
            raise ValueError("give it whole minutes, and a question or a title, words and notes")
    if minutes < 1:
        raise ValueError("a slide takes at least a minute")
    count = len(re.sub(r"\$[^$]+\$", "x", words).split())
    if count > MOST_WORDS:
        raise ValueError(f"it shows {count} words. Keep {MOST_WORDS}, and move the rest to notes")

    match shown:
        case {"figure": str(label), **others} if not others:
            figure = pieces.figure(notebook, label)
            notes += f"\n\n**Figure {figure.number}.** {figure.caption}"
            return [Slide(title, [figure, words], notes, "figure", chapter, minutes)]
        case {"equation": str(tex), **others} if not others:
            equation = f"$$\n{tex.strip()}\n$$"
            return [Slide(title, [equation, words], notes, "equation", chapter, minutes)]
    raise ValueError(f"it must show one figure or one equation, but it has {sorted(shown)}")


def _lecture(path: Path, number: int, read: Callable[[str], NotebookNode]) -> Lecture:
    match tomllib.loads(path.read_text("utf-8-sig")):
        case {"title": str(title), "week": int(week), "minutes": int(minutes), "slides": dict(by)}:
            if not by or not all(isinstance(entries, list) for entries in by.values()):
                raise ValueError("Each slide must begin with [[slides.NAME]], for its chapter.")
        case _:
            raise ValueError("It must have a title, a week, its minutes, and some slides.")
    slides, problems = [], []
    for chapter, entries in by.items():
        notebook = read(chapter)
        for place, entry in enumerate(entries, 1):
            try:
                slides += _slides(notebook, chapter, entry)
            except ValueError as error:
                problems.append(f"{chapter}, entry {place}: {error}.")
    if problems:
        raise ValueError("\n".join(problems))
    lecture = Lecture(path.stem, number, title, week, slides)
    if lecture.starts[-1] != minutes:
        raise ValueError(f"Its slides take {lecture.starts[-1]} minutes, not {minutes}.")
    return lecture


def read_all(read: Callable[[str], NotebookNode], folder: Path = OUTLINES) -> list[Lecture]:
    """Read the outlines in the order of their names. `read` gives a chapter, by its name."""
    lectures, problems, read = [], [], functools.cache(read)
    for number, path in enumerate(sorted(folder.glob("[!.]*.toml")), 1):
        try:
            lectures.append(_lecture(path, number, read))
        except ValueError as error:
            problems += [f"{path.name}: {line}" for line in str(error).splitlines()]
    if problems or not lectures:
        raise ValueError("\n".join(problems) or f"{folder} has no outlines.")
    return lectures


def clock(minute: int) -> str:
    """Write a time since the start, as 0:05."""
    return f"{minute // 60}:{minute % 60:02}"


def plan(lecture: Lecture) -> str:
    """Return a lecture's timed plan, as a Markdown table."""
    lines = ["| Start | Slide | Topic |", "|---|---|---|"]
    timed = zip(lecture.slides, lecture.starts, strict=False)
    for number, (slide, start) in enumerate(timed, 2):  # the title is slide 1
        if slide.style != "answer":
            lines.append(f"| {clock(start)} | {number} | {slide.title} |")
    return "\n".join(lines)
