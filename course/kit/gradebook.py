"""Total a finished marks.csv, in the forms that Canvas and Moodle import."""

import csv
import io
import re
from collections import Counter
from pathlib import Path

from . import moodle, sheets
from .students import Student, as_text

QUESTION = re.compile(r"q\d+ \(of (\d+)\)")
TOTAL = re.compile(r"total \(of (\d+)\)")
NUMBER = re.compile(r"\d+[.,]?\d*|[.,]\d+")  # no mark has thousands, so 2,125 is 2.125
DECIMALS = 9  # rounds away only the error of adding binary fractions
FILES = ("totals.csv", "canvas.csv", "moodle.csv")
Table = list[list[str | float]]
Rows = dict[int, dict[str, str]]


def _refuse_repeats(header: list[str], path: Path) -> None:
    names = Counter(column.partition(" (of ")[0] for column in header if column)
    for name, count in names.items():
        if count > 1:
            raise ValueError(f"{path} has {count} columns for {name}. Keep one, or rename one.")


def _rows(lines: dict[int, list[str]], header: list[str], path: Path) -> Rows:
    rows = {}
    for number, cells in lines.items():
        if any(cells[len(header) :]):
            raise ValueError(f"Line {number} of {path} has more cells than the header.")
        if any(cells):
            padded = cells + [""] * len(header)
            rows[number] = dict(zip(header, padded, strict=False))
    return rows


def _read_table(path: Path, needed: set[str]) -> Rows:
    """Return the rows under the first line that has the needed columns, by their line numbers."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeError as error:
        raise ValueError(f"{path} is not in UTF-8. Save it as CSV UTF-8.") from error
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            lines = {n: [cell.strip() for cell in line] for n, line in enumerate(reader, 1)}
        except csv.Error as error:
            raise ValueError(f"{path} is not a table: {error}.") from error
        for start, line in lines.items():
            header = [cell.lower() for cell in line]
            if needed <= set(header):
                _refuse_repeats(header, path)
                return _rows({n: lines[n] for n in lines if n > start}, header, path)
    raise ValueError(f"{path} needs the columns that it came with: {', '.join(sorted(needed))}.")


def read(path: Path) -> Rows:
    """Return the rows of marks.csv by their line numbers, however a spreadsheet saved them."""
    rows = _read_table(path, {"student", "id"})
    header = next(iter(rows.values()), {})
    points = sum(int(found[1]) for found in map(QUESTION.fullmatch, header) if found)
    if not points:
        raise ValueError(f"{path} needs the columns q1 (of ...) and so on, with rows under them.")
    for found in map(TOTAL.fullmatch, header):
        if found and int(found[1]) != points:
            raise ValueError(
                f"The questions' columns come to {points} points, and not {found[1]}. "
                "Was one deleted or renamed?"
            )
    return rows


def _number(text: str) -> float | None:
    return float(text.replace(",", ".")) if NUMBER.fullmatch(text) else None


def total(row: dict[str, str], line: int) -> float | None:
    """Add up a row's questions, or return None if one is still to be marked."""
    marks: list[float | None] = []
    for column, text in row.items():
        question = QUESTION.fullmatch(column)
        if not question:
            continue
        mark = 0 if text.lower() == sheets.NO_ANSWER else _number(text)
        is_waiting = text.lower() in ("", sheets.TO_MARK)
        if not is_waiting and (mark is None or mark > int(question[1])):
            raise ValueError(
                f"Line {line} has {text!r} for {column}. Give a mark from 0 to {question[1]}."
            )
        marks.append(mark)
    return None if None in marks else round(sum(marks), DECIMALS)


def outdated(rows: Rows) -> list[int]:
    """List the lines with another total than their sum. Saving as CSV freezes the formula."""
    lines = []
    for line, row in rows.items():
        added = total(row, line)
        stated = [_number(text) for column, text in row.items() if TOTAL.fullmatch(column)]
        if added is not None and any(mark not in (None, added) for mark in stated):
            lines.append(line)
    return lines


def _student(row: dict[str, str]) -> Student:
    whole_id = re.sub(r"^(\d+)[.,]0+$", r"\1", row["id"])  # a spreadsheet may save 101 as 101.0
    return Student(row["student"].removeprefix("'"), whole_id)


def totals(rows: Rows) -> dict[Student, float | None]:
    """Return each student's total, from their one finished row. It is None if they have none."""
    found: dict[Student, float | None] = {}
    finished: dict[str, int] = {}
    for line, row in rows.items():
        student = _student(row)
        if not student.key:
            raise ValueError(f"Line {line} has no student and no id. Fill one in.")
        found.setdefault(student, None)
        mark = total(row, line)
        if mark is None:
            continue
        if student.key in finished:
            raise ValueError(
                f"Lines {finished[student.key]} and {line} both have marks for {student.name!r}. "
                "If they are two students, give each their own name and id. If they are one, "
                "empty the marks of the notebook that should not count."
            )
        finished[student.key] = line
        found[student] = mark
    return found


def _notices(rows: Rows, found: dict[Student, float | None]) -> list[str]:
    """Say what was left out or counted as 0."""
    notices = []
    ignored = ", ".join(map(str, outdated(rows)))
    if ignored:
        notices.append(f"The questions' sum is used, and not the total on lines {ignored}.")
    for line, row in rows.items():
        student = _student(row)
        blank = [column for column, text in row.items() if text.lower() == sheets.NO_ANSWER]
        if found[student] is None:
            notices.append(f"Left out, since a mark is missing: {student.name!r}")
        elif total(row, line) is None:
            notices.append(f"Line {line} is unfinished, so another counts for {student.name!r}.")
        elif blank:
            notices.append(f"No answer, so 0 for {', '.join(blank)}: {student.name!r}")
    return notices


def _plain(marks: dict[Student, float]) -> Table:
    table: Table = [["student", "id", "total"]]
    for student, mark in marks.items():
        shown_id = student.id if student.on_canvas else as_text(student.id)
        table.append([as_text(student.name), shown_id, mark])
    return table


def _for_canvas(marks: dict[Student, float], title: str) -> tuple[Table, list[str]]:
    """Return Canvas's table, and a notice for each student who is not in it."""
    table: Table = [["Student", "ID", "SIS User ID", "SIS Login ID", "Section", as_text(title)]]
    notices = []
    for student, mark in marks.items():
        if student.on_canvas:
            table.append([as_text(student.name), student.id, "", "", "", mark])
        else:
            notices.append(f"Not in canvas.csv, for want of a Canvas ID: {student.name!r}")
    return table, notices


def _for_moodle(marks: dict[Student, float], worksheet: Path) -> tuple[Table, list[str]]:
    """Return Moodle's table, and a notice for each student or participant who is not in it."""
    if not worksheet.exists():
        advice = f"For moodle.csv, save Moodle's grading worksheet as {worksheet}, and run again."
        return [], [advice]
    participants = [
        moodle.Participant(row["identifier"], row.get("full name", ""), row.get("group"))
        for row in _read_table(worksheet, {"identifier", "grade"}).values()
    ]
    matched = moodle.match([student for student in marks if student.moodle_number], participants)
    table: Table = [["Identifier", "Full name", "Grade", "Last modified (grade)"]]
    notices = []
    for person in participants:
        if person in matched:
            mark = marks[matched[person]]
            table.append([as_text(person.identifier), as_text(person.name), mark, ""])
        else:
            notices.append(f"No mark in moodle.csv: {person.name or person.identifier!r}")
    for student in marks:
        if student not in matched.values():
            notices.append(f"Not in moodle.csv, for want of a match: {student.name!r}")
    return table, notices


def write(folder: Path) -> list[str]:
    """Write the tables beside marks.csv, which is left as it is, and return lines to report."""
    rows = read(folder / "marks.csv")
    found = totals(rows)
    marks = {
        student: int(mark) if mark == int(mark) else mark
        for student, mark in found.items()
        if mark is not None
    }
    if not marks:
        raise ValueError(f"No row of {folder / 'marks.csv'} has a mark for every question yet.")
    report = _notices(rows, found)
    tables = {"totals.csv": _plain(marks)}
    if any(student.on_canvas for student in marks):
        tables["canvas.csv"], notices = _for_canvas(marks, sheets.title(folder))
        report += notices
    if any(student.moodle_number for student in marks):
        tables["moodle.csv"], notices = _for_moodle(marks, folder / moodle.WORKSHEET)
        report += notices
    for name in FILES:
        (folder / name).unlink(missing_ok=True)
    for name, table in tables.items():
        if len(table) > 1:
            sheets.save(table, folder / name)
            report.append(f"Wrote {folder / name}, with {len(table) - 1} totals.")
    return report
