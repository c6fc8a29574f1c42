"""Match the totals to the participants in Moodle's grading worksheet.

The number in a downloaded file's name is a participant's, or in a group assignment the group's.
The two look alike, and only the worksheet tells which it is: for groups it has a column Group.
"""

import re
from dataclasses import dataclass

from .students import Student

WORKSHEET = "worksheet.csv"


@dataclass(frozen=True)
class Participant:
    """A row of the worksheet. `group` is None unless students hand in as groups."""

    identifier: str
    name: str
    group: str | None


def _letters(name: str) -> str:
    """Drop the punctuation, some of which Moodle changes when it names a file."""
    return re.sub(r"[\W_]", "", name)


def _authors(student: Student, participants: list[Participant]) -> list[Participant]:
    """Return the participants whose submission this is, or none if that is not certain."""
    if all(person.group is None for person in participants):
        identifier = f"Participant {student.moodle_number}"
        return [person for person in participants if person.identifier == identifier]
    groups = {person.group for person in participants if person.group}
    alike = {group for group in groups if _letters(group) == _letters(student.name)}
    if student.name in groups:
        alike = {student.name}
    if len(alike) > 1:
        return []
    return [person for person in participants if person.group in alike]


def match(students: list[Student], participants: list[Participant]) -> dict[Participant, Student]:
    """Return the submission whose mark each participant gets."""
    matched: dict[Participant, Student] = {}
    for student in students:
        for person in _authors(student, participants):
            if person in matched:
                raise ValueError(
                    f"{matched[person].id} and {student.id} both match {person.identifier}. "
                    f"Give each group a name of its own, in marks.csv and in {WORKSHEET}."
                )
            matched[person] = student
    return matched
