"""A network is stepped, and its loss, or the adversarial part of it, does not reach it.

A step may rightly find nothing to do now and then, so the verdict waits for the end of the watch.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import torch

from gan_utils.diagnosis import flow
from gan_utils.diagnosis import operations as ops
from gan_utils.diagnosis.causes.check import Check
from gan_utils.diagnosis.causes.cuts import describe_cut, freezing_line
from gan_utils.diagnosis.findings import Finding, Story, network_name
from gan_utils.diagnosis.history import Call, Leaf, Owner, Pass, Step


@dataclass
class Suspicion:
    finding: Finding
    still_holds: Callable[[], bool]


class Starved(Check):
    def start(self) -> None:
        self._suspicions: dict[Hashable, Suspicion] = {}
        self._fed: set[Hashable] = set()  # the steps, by owner and line, that had a gradient
        self._heard: dict[Owner, set[Leaf]] = {}  # weights through which gradients reached it
        self._last_of: dict[Owner, Step] = {}

    def on_step(self, step: Step) -> None:
        steps, owner = self.history.steps, step.owner
        since = max((s.clock for s in steps if s.owner is owner and s is not step), default=-1)
        recent = [backward for backward in self.history.passes if backward.clock > since]
        key = (owner, step.site.stack)
        pattern = (self, key, frozenset(p.pattern for p in recent), bool(step.passes))
        if not self.history.is_news(pattern):
            return
        self._last_of[owner] = step
        if _is_fed(step):
            self._fed.add(key)
            for backward in recent:
                if backward in step.passes or not backward.steps:
                    self._look_at_terms(step, backward)
            self._look_for_twin(step)
        elif suspicion := self._why_starved(step, recent):
            holds = suspicion.still_holds
            suspicion.still_holds = lambda: key not in self._fed and holds()
            self._suspicions[key] = suspicion

    def finish(self, error: BaseException | None) -> None:
        for key, suspicion in self._suspicions.items():
            if suspicion.still_holds():
                self.findings.add(("no-gradient", key), suspicion.finding)

    def _why_starved(self, step: Step, recent: list[Pass]) -> Suspicion | None:
        weights = step.owner.leaves
        name = network_name(weights, "its network")
        for backward in reversed([backward for backward in recent if backward.accumulates]):
            order = flow.ancestors(backward.roots)
            made = flow.made_by(order, weights)
            others = backward.leaves - weights
            is_critics = flow.sees_real(flow.graph_of(backward.roots), made, others)
            if backward.steps and (is_critics or backward is not recent[-1]):
                continue
            orphans = {leaf for leaf in others if leaf.is_weight and not leaf.has_owner}
            cleared = (leaf.cleared for leaf in weights if leaf.cleared and leaf.cleared.passes)
            clearing = next((c for c in cleared if backward in c.passes), None)
            frozen = [call for call in order if call.leaf in weights and not call.attached]
            cut = flow.last_cut(order, made)
            unused = lambda p=backward: not p.steps
            if orphans and (not made or (is_critics and self._twin_of(step))):
                finding = _wrong_weights(step, backward, orphans)
                return Suspicion(finding, lambda o=orphans: not any(x.has_owner for x in o))
            if clearing is not None and not backward.steps:
                story = Story("no-gradient", clearing.site.line, "clears the gradients")
                cause = f"{story.here} clears the gradients between the backward and the step"
                fix = "Call `zero_grad()` before the backward, or after the step."
            elif frozen and (line := freezing_line(frozen[0], backward.site)):
                story = Story("no-gradient", line, "freezes the weights")
                cause = f"{story.here} froze its weights, and they are still frozen"
                fix = "Switch `requires_grad` back on before this network's forward pass."
            elif cut is not None:
                line, way = describe_cut(cut, backward.site)
                story = Story("no-gradient", line, "cuts the graph")
                cause = f"on the way from its output to the loss, {story.here} {way}"
                fix = "Keep that output attached in its own loss; detach it only in the critic's."
            elif backward.steps or not (made or self._is_rivals(backward, step)):
                continue
            else:
                story = Story("no-gradient", backward.site.line, "does not reach the network")
                cause = f"the backward on {story.here} does not reach its weights"
                fix = "Compute this loss from the network's output, and let it reach those weights."
            story.cite(backward.site.line, "" if backward.site.line is story.line else "backward")
            stepping = story.cite(step.site.line, "steps with no gradient")
            message = f"The step on {stepping} never has a gradient for {name}: {cause}."
            finding = story.tell(message, fix, graph=order)
            return Suspicion(finding, unused if is_critics else lambda: True)
        return None

    def _is_rivals(self, backward: Pass, step: Step) -> bool:
        """Whether the pass reached only weights that other optimizers own."""
        return all(leaf.has_owner for leaf in backward.leaves if leaf.is_weight)

    def _twin_of(self, step: Step) -> Owner | None:
        twins = (o for o in self.history.owners if o.leaves == step.owner.leaves and o.built)
        return next((owner for owner in twins if owner is not step.owner), None)

    def _look_for_twin(self, step: Step) -> None:
        """Two optimizers take turns on one network, and the other network has none."""
        twin = self._twin_of(step)
        if twin is None or twin not in self._last_of:
            return
        for backward in step.passes:
            orphans = {leaf for leaf in backward.leaves if leaf.is_weight and not leaf.has_owner}
            order, graph = flow.ancestors(backward.roots), flow.graph_of(backward.roots)
            own = step.owner.leaves
            if flow.layers_after(order, made := flow.made_by(order, orphans), own):
                # The orphan is the generator, and its loss is the one with no real data.
                rivals = [p for p in self._last_of[twin].passes if p not in step.passes]
                theirs = flow.graph_of(root for p in rivals for root in p.roots)
                fakes = flow.made_by(flow.ancestors(theirs), orphans)
                wrong = not flow.sees_real(graph, made, own) and flow.sees_real(theirs, fakes, own)
            else:
                wrong = flow.sees_real(graph, flow.made_by(order, own), orphans)
                wrong = wrong and flow.gives_scores([c for c in graph if orphans & set(c.uses)])
            if wrong:
                self._suspicions[step.owner] = Suspicion(
                    _wrong_weights(step, backward, orphans),
                    lambda orphans=orphans: not any(leaf.has_owner for leaf in orphans),
                )

    def _look_at_terms(self, step: Step, backward: Pass) -> None:
        """Is there a summand that a critic computes from this network's output, through a cut?"""
        weights, order = step.owner.leaves, flow.ancestors(backward.roots)
        live = flow.made_by(order, weights, attached=True)
        heard = self._heard.setdefault(step.owner, set())
        if backward in step.passes:
            heard |= flow.weights_used(live.intersection(flow.graph_of(backward.roots)))
        terms = flow.ancestors(flow.constant_terms(backward.roots, live), _keeps_values)
        made = flow.made_by(terms, weights)
        critic = {leaf for leaf in flow.weights_used(made) - weights if leaf.is_weight}
        cut = flow.last_cut(terms, made)
        if cut is not None and critic:

            def still_holds() -> bool:
                trained = {leaf for leaf in critic - heard if leaf.stepped_at >= 0}
                return bool(trained) and not backward.fed(critic)

            finding = _part_cut(step, backward, cut, "The adversarial term", "the other terms")
            self._suspicions.setdefault(
                (step.owner, backward.pattern), Suspicion(finding, still_holds)
            )
        elif backward in step.passes:
            self._look_for_cut_network(step, backward, order)

    def _look_for_cut_network(self, step: Step, backward: Pass, order: list[Call]) -> None:
        """One optimizer holds several networks, and one of them is detached from the loss."""
        networks = {leaf.network for leaf in step.owner.leaves - step.moved if leaf.network}
        for network in networks - {leaf.network for leaf in step.moved}:
            weights = {leaf for leaf in step.owner.leaves if leaf.network is network}
            cut = flow.last_cut(order, flow.made_by(order, weights))
            if cut is None or cut.grad_mode_off or cut.name not in ("detach", "data", "Variable"):
                continue

            def still_holds(weights: set[Leaf] = weights) -> bool:
                return len(self._last_of) > 1 and all(leaf.stepped_at < 0 for leaf in weights)

            finding = _part_cut(step, backward, cut, "Part of the model", "the rest")
            self._suspicions.setdefault(network, Suspicion(finding, still_holds))


def _keeps_values(call: Call, source: Call) -> bool:
    """Sampled tokens and labels are no path that a gradient could have taken."""
    return source.real_valued


def _is_fed(step: Step) -> bool:
    gradients = [gradient for leaf in step.moved if (gradient := leaf.gradient) is not None]
    if any(g.layout is not torch.strided or g.is_meta or g.any() for g in gradients):
        return True
    if not step.passes:
        return bool(step.moved) and not gradients
    # Zero is a fair gradient, unless the only way back is through an op such as `round`.
    graph = flow.graph_of(root for backward in step.passes for root in backward.roots)
    everything = flow.ancestors(graph)
    is_flat = any(call.name in ops.FLAT for call in everything)
    return not is_flat or any(call.leaf in step.moved for call in graph)


def _wrong_weights(step: Step, backward: Pass, orphans: set[Leaf]) -> Finding:
    story = Story("no-gradient", (step.owner.built or step.site).line, "holds other weights")
    message = (
        f"The backward on {story.cite(backward.site.line, 'backward')} gives gradients to "
        f"{network_name(orphans, 'a network')}, whose weights no optimizer holds, so it never "
        f"learns. The optimizer that steps on {story.cite(step.site.line, 'steps')} was built on "
        "other weights."
    )
    fix = "Build that optimizer on this network's `parameters()`, after the network is final."
    return story.tell(message, fix, graph=flow.graph_of(backward.roots))


def _part_cut(step: Step, backward: Pass, cut: Call, part: str, rest: str) -> Finding:
    line, way = describe_cut(cut, backward.site)
    story = Story("no-gradient", line, "cuts the graph")
    message = (
        f"{part} is cut off in the loss of {story.cite(backward.site.line, 'backward')}: on the "
        f"way from the network's output, {story.here} {way}. The step on "
        f"{story.cite(step.site.line, 'steps without it')} has gradients from {rest} alone."
    )
    return story.tell(message, graph=flow.ancestors(backward.roots))
