"""Every table that leads from an error to a lesson agrees with the diagnoser's own."""

import re

import pytest

from gan_utils import explain
from gan_utils.diagnosis.kinds import CAUSES, KINDS
from tests.lessons.notebooks import LESSONS, ROOT, read

NAMES = {path.name for path in LESSONS.values()}
INDEXES = {
    "README": (ROOT / "README.md").read_text(encoding="utf-8"),
    "cheat sheet": (ROOT / "docs/cheat-sheet.md").read_text(encoding="utf-8"),
    "lesson 00": "\n".join(cell.source for cell in read("00").cells),
}
FORUM_ERRORS = {
    "derivative for aten::linear_backward is not implemented": "09",
    "Scatter is not differentiable twice": "08",
    "argument #0 'grad_y'": "10",
    "argument #9 'save_mean'": "07",
    "Trying to backward through the graph a second time": "02",
    "modified by an inplace operation": "03",
}


def rows(index):
    """Each table row that links to a lesson, with that lesson's file name."""
    return re.findall(r"^(\|.*?(\d\d_\w+\.ipynb)\).*)$", INDEXES[index], re.MULTILINE)


@pytest.mark.parametrize("index", INDEXES)
def test_quoted_messages_lead_where_explain_does(index):
    quoted = [(row.split("`")[1], lesson) for row, lesson in rows(index) if row.startswith("| `")]
    assert len(quoted) >= 8
    for message, lesson in quoted:
        assert lesson in [cause.lesson for cause in explain(message).causes], message


@pytest.mark.parametrize("index", ["README", "lesson 00"])
def test_every_lesson_and_forum_error_is_listed(index):
    assert {lesson for _, lesson in rows(index)} >= NAMES - {LESSONS["00"].name}
    for message, number in FORUM_ERRORS.items():
        assert next(lesson for row, lesson in rows(index) if message in row)[:2] == number


def test_the_cheat_sheet_has_every_kind():
    listed = {
        kind: lesson
        for row, lesson in rows("cheat sheet")
        for kind in re.findall(r"\[([a-z-]+)\]", row)
    }
    assert listed == {name: kind.lesson for name, kind in KINDS.items()}


def test_every_cause_has_its_lesson():
    assert {cause.lesson for cause in CAUSES.values()} <= NAMES


@pytest.mark.parametrize("lesson", LESSONS)
def test_the_teaching_notes_give_the_lessons_own_minutes(lesson):
    opening = "\n".join(cell.source for cell in read(lesson).cells[:2])
    (minutes,) = re.findall(r"\*\*(\d+) minutes", opening)
    notes = (ROOT / "docs/teaching.md").read_text(encoding="utf-8")
    assert f"{LESSONS[lesson].name}) | {minutes} |" in notes
