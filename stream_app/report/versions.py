"""Registered versions, each with the part that it plays now."""

from collections.abc import Iterable

import msgspec

from engine.runtime.bundle import Facts
from engine.search.mixture import OWN_PAST, depths
from stream_app.store.plan import Plan
from stream_app.store.registry import Version
from stream_app.store.stores import Stores


class Summary(msgspec.Struct):
    version: str
    active: bool
    role: str | None
    workers: int
    created_ms: int
    events: int
    items: int
    metrics: dict[str, float]
    parent: str | None
    gate: str | None
    gate_reason: str | None


def summaries(stores: Stores, versions: Iterable[Version]) -> list[Summary]:
    state = stores.deployments.current()
    plans = {plan.number: plan.versions for plan in (state.active, state.wanted)}
    served = [
        plans.get(number or 0, []) for number, _ in stores.deployments.live_workers().values()
    ]
    return [
        Summary(
            str(number),
            number == state.active.version,
            "pruned" if pruned else _role(number, state.active),
            sum(number in each for each in served),
            created_ms,
            manifest.facts.events,
            manifest.facts.items,
            manifest.facts.metrics,
            str(origin.parent) if origin.parent else None,
            origin.gate_reason and ("passed" if origin.passed_gate else "failed"),
            origin.gate_reason,
        )
        for number, created_ms, pruned, origin, manifest in versions
    ]


def training_lines(facts: Facts) -> list[str]:
    validation = ", ".join(f"{name} {value:g}" for name, value in facts.metrics.items())
    return [
        f"Data: {facts.events:,} events, {facts.users:,} users, {facts.items:,} items.",
        f"Scores: {', '.join(['next', *facts.tasks])}, given an {facts.scores_given}.",
        *([f"Text: by {facts.text}, for {facts.items_with_text:,} items."] if facts.text else []),
        f"Candidates, in the order of their first turn: {_sources(facts)}.",
        f"Repeats: {facts.repeat_share:.1%} of the interactions; {_repeats(facts)}.",
        f"Validation: {validation}",
    ]


def _sources(facts: Facts) -> str:
    asked = depths(facts.sources)
    others = [f"{name} {count}" for name, count in asked.items()]
    return ", ".join([*others, "then the encoder's next best"])


def _repeats(facts: Facts) -> str:
    if not facts.exclude_seen:
        return "any source may offer one, and the ranker weighs it"
    if any(source in OWN_PAST for source, _ in facts.sources):
        return "the user's own past offers them, and the ranker weighs each"
    return "too few to earn a place among the candidates"


def _role(number: int, plan: Plan) -> str | None:
    if number == plan.version:
        return "active, pinned" if plan.pinned else "active"
    if number == plan.canary:
        return f"canary, {plan.percent:g}%"
    return "rollback target" if number in plan.earlier[:1] else None
