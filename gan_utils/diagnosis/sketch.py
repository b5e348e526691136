"""Shrink the graph of a finding to one box for each of the user's lines."""

import linecache
from collections.abc import Callable
from dataclasses import dataclass, field

from gan_utils.diagnosis.history import Call
from gan_utils.diagnosis.sites import Line

MOST_STAGES = 9


@dataclass(eq=False)
class Stage:
    place: str
    source: str
    inputs: list["Stage"] = field(default_factory=list)
    roles: list[str] = field(default_factory=list)
    at_fault: bool = False
    freed: bool = False
    attached: bool = False


def sketch(
    calls: list[Call], roles: list[tuple[Line, str]], freed: set[Call], place: Callable[[Line], str]
) -> list[Stage]:
    """`calls` are oldest first. The first of the roles is the faulty line's."""

    def new_stage(line: Line) -> Stage:
        return Stage(place(line), linecache.getline(line.file, line.number).strip())

    # A line that the whole graph was built under stands for no single part of it.
    sites = [call.site for call in calls if call.attached and not call.leaf]
    depth = min((site.shared_depth(sites[-1]) for site in sites), default=0)
    stages: list[tuple[Line, Stage]] = []
    stage_of: dict[Call, Stage] = {}
    for call in calls:
        if call.leaf and call.leaf.is_weight:
            continue
        stack = [*call.site.stack[depth:], call.site.blamed]
        marked = (line for line, _ in roles if any(map(line.same_line, stack)))
        beside = (line for line in stack if any(line.code is other.code for other, _ in roles))
        line = (
            next(marked, None) or next(beside, None) or call.site.outside_networks(calls[-1].site)
        )
        if not stages or not stages[-1][0].same_line(line):
            stages.append((line, new_stage(line)))
        stage = stage_of[call] = stages[-1][1]
        stage.freed |= call in freed
        stage.attached |= call.attached
        sources = (stage_of.get(source) for source in call.inputs)
        stage.inputs += [s for s in dict.fromkeys(sources) if s and s not in (stage, *stage.inputs)]
    for line, role in roles if stages else ():
        found = next((stage for other, stage in stages if other.same_line(line)), None)
        if found is None:  # a backward or a step, which is no part of the graph
            stages.append((line, found := new_stage(line)))
        found.roles.append(role)
        found.at_fault |= line is roles[0][0]
    return _prune([stage for _, stage in stages])


def _prune(stages: list[Stage]) -> list[Stage]:
    """Drop unmarked stages, plain data first, and join the arrows that went through them."""
    spare = sorted((stage for stage in stages if not stage.roles), key=lambda s: s.attached)
    dropped = set(spare[: max(0, len(stages) - MOST_STAGES)])
    for stage in stages:
        through = (s.inputs if s in dropped else [s] for s in stage.inputs)
        stage.inputs = list(dict.fromkeys(source for group in through for source in group))
    return [stage for stage in stages if stage not in dropped]
