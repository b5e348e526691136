import json

import nbformat
import pytest

from gan_utils.workshop.editions import EDITIONS, exercises_in, make_edition, solution_code
from tests.workshop.samples import SOLUTION, lesson


@pytest.mark.parametrize("edition", EDITIONS)
def test_every_edition_is_a_valid_notebook_without_outputs(edition):
    original = lesson()
    before = json.dumps(original)
    made = make_edition(original, edition)
    nbformat.validate(made)
    assert "spoiler" not in json.dumps(made) and "widgets" not in made["metadata"]
    assert made["cells"][1]["execution_count"] is None
    assert json.dumps(original) == before


def test_self_study_keeps_every_source():
    made = make_edition(lesson(), "self-study")
    assert [cell["source"] for cell in made["cells"]] == [cell.source for cell in lesson().cells]


def test_learner_keeps_the_hint_and_loses_the_solution():
    text = json.dumps(make_edition(lesson(), "learner"))
    assert "Think." in text and "answer = ..." in text and "answer = 42" not in text


@pytest.mark.parametrize("as_on_disk", [False, True])
def test_solved_puts_the_solution_above_the_check(as_on_disk):
    notebook = json.loads(nbformat.writes(lesson())) if as_on_disk else lesson()
    source = make_edition(notebook, "solved")["cells"][2]["source"]
    assert "".join(source) == 'answer = 42\n\ncheck("01.1", answer)'


def test_exercises_are_split_at_the_check_line():
    expected = ("01.1", "answer = ...\n\n", 'check("01.1", answer)', "answer = 42\n")
    assert list(exercises_in(lesson())) == [expected]


def test_an_exercise_never_borrows_the_next_ones_solution():
    notebook = lesson()
    notebook.cells.insert(2, notebook.cells[2])
    with pytest.raises(ValueError, match="01.1 has no cell tagged 'solution'"):
        list(exercises_in(notebook))


def test_an_exercise_must_end_with_its_check():
    notebook = lesson()
    notebook.cells[2].source += "\nprint(answer)"
    with pytest.raises(ValueError, match="must end with check"):
        list(exercises_in(notebook))


@pytest.mark.parametrize("source", ["no code", f"{SOLUTION}\n{SOLUTION}"])
def test_a_solution_holds_one_fence(source):
    with pytest.raises(ValueError, match="exactly one"):
        solution_code(source)


def test_an_unknown_edition_is_refused():
    with pytest.raises(ValueError, match="self-study, learner, solved"):
        make_edition(lesson(), "teacher")
