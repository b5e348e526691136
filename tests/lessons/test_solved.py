"""Run the solved copy of each lesson in a kernel, then move every control of its widgets."""

import nbformat
import pytest

from gan_utils.course.exercises import exercises_of
from gan_utils.workshop.editions import make_edition
from gan_utils.workshop.refresh import execute
from tests.lessons.notebooks import LESSONS, read

MOVE_EVERY_CONTROL = """
def move_every_control():
    import gc
    from gan_utils.course.widgets import Explorer, Statements

    explorers = [found for found in gc.get_objects() if type(found) is Explorer]
    for explorer in explorers:
        for name, control in explorer.controls.items():
            start, seen = control.value, set()
            options = getattr(control, "options", [False, True])
            options = [option[1] if type(option) is tuple else option for option in options]
            if isinstance(control, Statements):
                options = [start, start[1:], start[::-1]]
            for value in options if len(options) <= 12 else [options[0], options[-1]]:
                control.value = value
                seen.add(explorer.canvas.value)
            control.value = start
            assert len(seen) > 1, f"the control {name!r} changes nothing"
    return len(explorers)

move_every_control()
"""


@pytest.mark.parametrize("lesson", LESSONS)
def test_solved_copy_passes_every_check_and_its_widgets_respond(lesson, tmp_path):
    notebook = nbformat.from_dict(make_edition(read(lesson), "solved"))
    notebook = nbformat.reads(nbformat.writes(notebook), as_version=4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    notebook.cells.append(nbformat.v4.new_code_cell(MOVE_EVERY_CONTROL))
    execute(notebook, tmp_path)

    count = len(exercises_of(lesson))
    assert f"{count} of {count} passed" in code[-1].outputs[0].data["text/plain"]
    widgets = sum(line.startswith("explore(") for c in code for line in c.source.splitlines())
    assert int(notebook.cells[-1].outputs[-1].data["text/plain"]) == widgets
