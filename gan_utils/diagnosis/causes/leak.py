"""Graphs that outlive their iteration."""

from dataclasses import dataclass, field

from torch import Tensor

from gan_utils.diagnosis import flow, internals
from gan_utils.diagnosis.causes.check import Check
from gan_utils.diagnosis.findings import Finding, Story
from gan_utils.diagnosis.graph import leaf_of, walk
from gan_utils.diagnosis.history import Call, Step
from gan_utils.diagnosis.sites import Line
from gan_utils.diagnosis.source import is_bounded, storing_line

# A sound loop has two graphs of one line alive: this iteration's, and the last one's.
_SUSPECT, _CERTAIN = 3, 4


@dataclass
class Survivors:
    """The results of one line whose graphs are alive, one from each of several steps."""

    calls: list[Call] = field(default_factory=list)
    most: int = 0
    ever_died: bool = False
    is_bounded: bool = False
    examined_at: int | None = None
    finding: Finding | None = None


class Leak(Check):
    def start(self) -> None:
        self._by_line: dict[tuple[Line, ...], Survivors] = {}
        self._counted_until = 0

    def on_step(self, step: Step) -> None:
        fresh = self.history.calls_since(self._counted_until)
        newest = {call.site.stack: call for call in fresh if call.graph_is_alive}
        self._counted_until = self.history.clock
        suspects = []
        for stack, call in newest.items():
            line = self._by_line.get(stack) or self._by_line.setdefault(stack, Survivors())
            self._count(line, call)
            if len(line.calls) >= _SUSPECT and line.examined_at is None:
                line.examined_at = self.history.clock
                suspects.append(line)
        if suspects:
            self._examine(suspects)

    def _count(self, line: Survivors, newest: Call) -> None:
        alive = [call for call in line.calls if call.graph_is_alive]
        line.ever_died |= len(alive) < len(line.calls)
        if line.examined_at is not None and line.calls:
            oldest, last = line.calls[0], line.calls[-1]
            # A window that slides, or losses that were waiting for one common backward.
            slides = len(line.calls) >= _SUSPECT and oldest not in alive and len(alive) > 1
            was_needed = oldest.freed_by and oldest.freed_by.clock > line.examined_at
            line.is_bounded |= bool((slides and last in alive) or was_needed)
        line.calls = [*alive[:2], *alive[2:][-2:], newest]
        line.most = max(line.most, len(line.calls))

    def finish(self, error: BaseException | None) -> None:
        if self.findings.any_raised:
            return
        for line in self._by_line.values():
            oldest = line.calls[0]
            was_needed = oldest.freed_by and oldest.freed_by.clock > (line.examined_at or 0)
            grows = line.most >= _CERTAIN or not line.ever_died
            if line.finding and grows and not (line.is_bounded or was_needed):
                self.findings.add(("graph-leak", line.finding.line), line.finding)

    def _examine(self, suspects: list[Survivors]) -> None:
        chains = [s for s in suspects if s.calls[-2] in flow.graph_of(s.calls[-1:])]
        if chains:
            line = max(chains, key=lambda line: line.calls[-2].clock)
            line.finding = self._chained(line)
            return
        # What the user holds is the end of a graph, which keeps the rest alive.
        older = {line.calls[1]: line for line in suspects}
        inner = {source for call in older for source in call.inputs}
        for tensor, call in list(self.tracer.calls.items()):
            if call in older and call not in inner:
                older[call].finding = self._stored(older[call], internals.revive(tensor))

    def _chained(self, line: Survivors) -> Finding:
        previous, newest = line.calls[-2:]
        earlier = set(flow.graph_of([previous]))
        added = [call for call in flow.graph_of([newest]) if call not in earlier and not call.leaf]
        story = Story("graph-leak", newest.site.line, "adds to the chain")
        message = (
            f"{story.here} computes its result from the result of the iteration before, with both "
            f"still attached. Each iteration's graph hangs on the last one's, so ≈{len(added)} "
            "more operations stay alive every time."
        )
        return story.tell(message, graph=flow.graph_of([newest]))

    def _stored(self, line: Survivors, tensor: Tensor) -> Finding | None:
        call, nodes = line.calls[1], list(walk([tensor.grad_fn]))
        weights = [leaf for node in nodes if (leaf := leaf_of(node)) is not None]
        addresses = {weight.untyped_storage().data_ptr() for weight in weights}
        saved = {
            saved.address: saved.size_in_bytes
            for node in ([] if self.history.saved_through_hooks else nodes)
            for saved in internals.saved_by(node)
            if saved.address not in addresses and saved.size_in_bytes > 8
        }
        if not saved:
            line.is_bounded = True  # backward has freed all that was large
            return None
        held: list[object] = [tensor]
        if is_bounded(held):
            return None
        graph = flow.graph_of([call])
        passes = [p for p in self.history.passes if p.retains and p.accumulates]
        retaining = next((p for p in passes if call in flow.graph_of(p.roots)), None)
        made = call.site.outside_networks(self.history.steps[-1].site)
        sites = [c.site for c in graph] + [step.site for step in self.history.steps]
        store = storing_line(held, call.site, sites)
        story = Story(
            "graph-leak", store or (retaining.site.line if retaining else made), "keeps it"
        )
        reason = "No backward frees that graph"
        if retaining is not None:
            reason = f"The backward on {story.cite(retaining.site.line, 'retains it')} retains it"
        message = (
            f"The result of {story.cite(made, 'builds the graph')} is kept in every iteration"
            f"{f', on {story.here}' if store else ''}, with its graph. {reason}, so each iteration "
            f"leaves ≈{len(nodes) - len(weights)} nodes and ≈{sum(saved.values())} bytes of saved "
            "tensors behind."
        )
        return story.tell(message, graph=graph)
