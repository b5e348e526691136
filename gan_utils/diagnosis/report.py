"""The result of a watch, as text, as HTML and as JSON."""

import base64
import os
import re
from dataclasses import asdict, dataclass, field
from html import escape
from typing import Any

from gan_utils import palette
from gan_utils.diagnosis.findings import Finding, Related, running_shell
from gan_utils.diagnosis.messages import wrap
from gan_utils.diagnosis.sketch import Stage

_OWN_FAILURE = (
    "The diagnoser itself failed and stopped watching. That is a bug in gan_utils, not in your "
    "code, which ran on unchanged. Please report it with this traceback:"
)
_MUTED = "color:var(--jp-content-font-color2,#666)"
_CODE = "font-family:var(--jp-code-font-family,monospace);white-space:pre-wrap"
_CELL = "text-align:left;vertical-align:top;padding:2px 12px 2px 6px"


@dataclass(repr=False)
class Report:
    """Filled in when the `with` block ends. The likeliest root cause comes first."""

    findings: list[Finding] = field(default_factory=list)
    steps: int = 0  # optimizer steps watched
    passes: int = 0  # backward passes and `autograd.grad` calls watched
    notes: list[str] = field(default_factory=list)
    internal_error: str | None = None

    def __repr__(self) -> str:
        parts = [self._summary()]
        parts += [_as_text(finding, number) for number, finding in enumerate(self.findings, 1)]
        parts += [wrap(f"Note: {note}") for note in self.notes]
        if self.internal_error:
            parts.append(f"{wrap(_OWN_FAILURE)}\n{self.internal_error}")
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        parts = [f"<div><b>{escape(self._summary())}</b></div>", *map(_as_html, self.findings)]
        parts += [f'<p style="{_MUTED}">Note: {_prose(note)}</p>' for note in self.notes]
        if self.internal_error:
            parts.append(f"<p>{_OWN_FAILURE}</p><pre>{escape(self.internal_error)}</pre>")
        sound = self.passes and not (self.findings or self.internal_error)
        colour = palette.OTHER if sound else palette.FAULT if self.findings else palette.NEUTRAL
        return (
            f'<div class="tex2jax_ignore mathjax_ignore" style="border-left:4px solid {colour};'
            "padding:6px 14px;margin:6px 0;max-width:60em;"
            f'color:var(--jp-content-font-color1,inherit)">{"".join(parts)}</div>'
        )

    def to_dict(self) -> dict[str, Any]:
        """What `--json` writes."""
        findings = [
            {key: value for key, value in vars(finding).items() if not key.startswith("_")}
            | {"related": [asdict(related) for related in finding.related]}
            for finding in self.findings
        ]
        return vars(self) | {"findings": findings}

    def _summary(self) -> str:
        if not (self.steps or self.passes or self.findings):
            return "Diagnosis: nothing to watch. No backward pass and no optimizer step ran."
        found = _count(len(self.findings), "finding", "findings") if self.findings else "no finding"
        passes = _count(self.passes, "backward pass", "backward passes")
        steps = _count(self.steps, "optimizer step", "optimizer steps")
        return f"Diagnosis: {found} in {passes} and {steps}."


def _count(number: int, one: str, many: str) -> str:
    return f"{number} {one if number == 1 else many}"


def _rows(finding: Finding) -> list[tuple[Related, bool]]:
    """Each line once, in the order of the source, and whether it is the faulty one."""
    own = (finding.file, finding.line)
    lines = {own: Related(*own, "", finding.source)}
    for related in finding.related:
        key = (related.file, related.line)
        roles = [lines[key].role, related.role] if key in lines else [related.role]
        lines[key] = Related(*key, "; ".join(filter(None, roles)), related.source)
    order = sorted(lines, key=lambda key: (key[0] != finding.file, key))
    return [(lines[key], key == own) for key in order]


def _is_cell(file: str) -> bool:
    return file.startswith("cell [")


def _as_text(finding: Finding, number: int) -> str:
    # In a notebook this form is compared between runs, so it names no cell and no folder.
    file = finding.file if running_shell() is None else os.path.basename(finding.file)
    place = f"line {finding.line}" if _is_cell(file) else f"{file}, line {finding.line}"
    listing = []
    for row, at_fault in _rows(finding):
        where = f"line {row.line}"
        if row.file != finding.file:
            where += f" of {'another cell' if _is_cell(row.file) else os.path.basename(row.file)}"
        listing.append((">" if at_fault else " ", where, row))
    width = max(len(where) for _, where, _ in listing)
    quoted = [
        f"   {mark} {where:<{width}} | {row.source}{f'   <- {row.role}' if row.role else ''}"
        for mark, where, row in listing
    ]
    return "\n".join(
        [
            f"{number}. {finding.kind} at {place}",
            wrap(finding.message, "   "),
            "",
            *quoted,
            "",
            wrap(f"Fix: {finding.fix}", "   "),
            f"   Lesson: {finding.lesson}",
        ]
    )


def _prose(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text))


def _place(file: str, line: int) -> str:
    return escape(f"{os.path.basename(file)}, line {line}")


def _role(row: Related, at_fault: bool) -> str:
    return "; ".join(filter(None, ["<b>the cause</b>" * at_fault, escape(row.role)]))


def _as_html(finding: Finding) -> str:
    rows = "".join(
        f'<tr style="background:{f"{palette.FAULT}30" if at_fault else "none"}">'
        f'<td style="{_CELL};{_MUTED};white-space:nowrap">{_place(row.file, row.line)}</td>'
        f'<td style="{_CELL};{_CODE}">{escape(row.source)}</td>'
        f'<td style="{_CELL};{_MUTED}">{_role(row, at_fault)}</td></tr>'
        for row, at_fault in _rows(finding)
    )
    return (
        f'<div style="margin-top:10px"><b>{escape(finding.kind)}</b> at '
        f"<b>{_place(finding.file, finding.line)}</b>"
        f'<p style="margin:6px 0">{_prose(finding.message)}</p>'
        f'<table style="margin:6px 0;table-layout:auto;border-collapse:collapse">{rows}</table>'
        f'<p style="margin:6px 0"><b>Fix.</b> {_prose(finding.fix)} '
        f"Lesson: <code>{escape(finding.lesson)}</code></p>{_picture(finding)}</div>"
    )


def _picture(finding: Finding) -> str:
    if len(finding._sketch) < 2:
        return ""
    try:
        png = _draw(finding._sketch)
    except Exception as error:  # the words must still get through
        return f'<p style="{_MUTED}">gan_utils could not draw the graph: {escape(repr(error))}</p>'
    width = int.from_bytes(png[16:20]) * 0.6  # drawn at twice the size
    return (
        f'<img alt="The graph, one box a line of code, with line {finding.line} marked" '
        f'style="width:{width:.0f}px;max-width:100%;border-radius:6px" '
        f'src="data:image/png;base64,{base64.b64encode(png).decode()}">'
    )


def _draw(stages: list[Stage]) -> bytes:
    from gan_utils.diagnosis.drawing import Box, draw_boxes  # Matplotlib is slow to import

    boxes = {}
    for position, stage in enumerate(stages):
        source = stage.source if len(stage.source) <= 32 else f"{stage.source[:31]}…"
        roles = "; ".join(stage.roles)
        boxes[position] = Box(
            heading=f"{stage.place}: {source}",
            detail="" if stage.at_fault else roles,
            note=roles if stage.at_fault else "",
            colour=palette.OTHER if stage.attached else palette.NEUTRAL,
            state="freed" if stage.freed else "alive",
            inputs=[stages.index(source) for source in stage.inputs],
            named=stage.at_fault,
        )
    legend = {"in a graph (dashed: freed)": palette.OTHER, "not in one": palette.NEUTRAL}
    return draw_boxes(boxes, legend)
