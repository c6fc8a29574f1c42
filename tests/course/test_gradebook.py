"""Totalling a marks.csv that a marker has filled in."""

import pytest

from course.kit import gradebook

MARKS = """\
row,student,id,q1 (of 3),q2 (of 4),autograded (of 3),total (of 7)
1,Test A,101,3,2.5,3,=SUM(D2:E2)
2,Test A,101,,no answer found,,
3,'007,,1,no answer found,1,1
4,Test B,102,3,to mark,3,3
"""


@pytest.fixture
def totals(tmp_path):
    def of(text, encoding="utf-8"):
        (tmp_path / "marks.csv").write_text(text, encoding)
        found = gradebook.totals(gradebook.read(tmp_path / "marks.csv"))
        return {student.name: mark for student, mark in found.items()}

    return of


@pytest.mark.parametrize(
    "text",
    [
        MARKS,
        MARKS.replace(",", ";").replace("2.5", "2,5"),
        MARKS.replace(",", "\t"),
        f"\ufeffWeek 2,,\n\n{MARKS},,,\n".replace("\n", "\r\n"),
    ],
    ids=["plain", "semicolons", "tabs", "title and empty rows"],
)
def test_finished_rows_are_totalled_however_they_were_saved(totals, text):
    assert totals(text) == {"Test A": 5.5, "007": 1, "Test B": None}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2.5", "25", "Line 2 has '25' for q2"),
        ("2.5", "-1", "from 0 to 4"),
        ("2.5", "nan", "from 0 to 4"),
        ("2.5", "2,5", "Line 2 .* more cells"),
        ("q2 (of 4)", "essay", "come to 3 points, and not 7"),
        ("101,,no", "101,2,no", "Lines 2 and 3 both have marks"),
        ("'007", "", "Line 4 has no student"),
        ("student", "name", "needs the columns"),
        ("2.5", "4.001", "from 0 to 4"),
        ("autograded (of 3)", "q2 (of 4)", "2 columns for q2"),
        ("autograded (of 3)", "Q2", "2 columns for q2"),
        ("row,", "id,", "2 columns for id"),
        ("101,,no", "101,2,no", "If they are two students, give each their own name"),
    ],
)
def test_a_slip_of_the_marker_is_named(totals, old, new, message):
    with pytest.raises(ValueError, match=message):
        totals(MARKS.replace(old, new))


def test_a_total_that_a_spreadsheet_froze_is_reported_and_not_used(totals, tmp_path):
    assert totals(MARKS.replace("=SUM(D2:E2)", "3"))["Test A"] == 5.5
    assert gradebook.outdated(gradebook.read(tmp_path / "marks.csv")) == [2]


def test_another_encoding_is_named(totals):
    with pytest.raises(ValueError, match="CSV UTF-8"):
        totals(MARKS.replace("Test", "Tést"), "cp1252")


@pytest.mark.parametrize("mark", ["2.125", '"2,125"', "2.12500"])
def test_a_mark_keeps_all_its_decimals(totals, mark):
    assert totals(MARKS.replace("2.5", mark))["Test A"] == 5.125


def test_an_id_that_was_saved_with_decimals_stays_whole():
    (student,) = gradebook.totals({2: {"student": "A", "id": "101.0", "q1 (of 3)": "3"}})
    assert (student.id, student.on_canvas) == ("101", True)


def test_whatever_is_left_out_or_counted_as_zero_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(gradebook.sheets, "title", lambda _: "A title")
    (tmp_path / "marks.csv").write_text(MARKS)
    assert gradebook.write(tmp_path)[:4] == [
        "Line 3 is unfinished, so another counts for 'Test A'.",
        "No answer, so 0 for q2 (of 4): '007'",
        "Left out, since a mark is missing: 'Test B'",
        "Not in canvas.csv, for want of a Canvas ID: '007'",
    ]


GROUPS = """\
Identifier,Full name,Group,Grade
Participant 7,Test A,Team_B,
Participant 8,Test B,Team A,
Participant 9,Test C,Team A,
Participant 10,Test D,Team D,
"""


@pytest.fixture
def from_moodle(tmp_path):
    marks = "student,id,q1 (of 3)\nTeam A,Moodle 7,1\nTeam B,Participant 8,2\nTeam C,Moodle 9,3"
    (tmp_path / "marks.csv").write_text(marks)
    return tmp_path


def test_a_groups_mark_goes_to_its_members_and_not_to_the_participant_of_its_number(from_moodle):
    (from_moodle / "worksheet.csv").write_text(GROUPS)
    report = gradebook.write(from_moodle)
    assert (from_moodle / "moodle.csv").read_text("utf-8-sig").splitlines()[1:] == [
        '"Participant 7","Test A",2,""',
        '"Participant 8","Test B",1,""',
        '"Participant 9","Test C",1,""',
    ]
    assert report[:2] == [
        "No mark in moodle.csv: 'Test D'",
        "Not in moodle.csv, for want of a match: 'Team C'",
    ]


def test_without_the_worksheet_no_number_is_taken_for_a_participants(from_moodle):
    assert "save Moodle's grading worksheet" in gradebook.write(from_moodle)[0]
    assert (from_moodle / "totals.csv").exists()
    assert not (from_moodle / "moodle.csv").exists()


def test_two_groups_of_one_name_are_refused(from_moodle):
    (from_moodle / "worksheet.csv").write_text(GROUPS)
    marks = from_moodle / "marks.csv"
    marks.write_text(marks.read_text().replace("Team C", "Team A"))
    with pytest.raises(ValueError, match="Moodle 7 and Moodle 9 both match"):
        gradebook.write(from_moodle)
