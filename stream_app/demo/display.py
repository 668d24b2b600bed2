from collections.abc import Mapping

import numpy as np
from rich.console import Group, RenderableType

from schemas.event_types import EventType
from schemas.recommendation import Recommendation
from stream_app.cli.output import printable, table
from stream_app.demo.audience import TOP, Results
from stream_app.demo.script import Move

_SHOWN_ITEMS = 5
_SHOWN_TASKS = ("click", "play", "favourite")


def user_panel(move: Move, latest: Recommendation, titles: Mapping[str, str]) -> RenderableType:
    did = ", ".join(event.label for event in move if event.type is not EventType.IMPRESSION)
    item_id = move[-1].item_id
    rows = (
        (
            titles.get(item.item_id, item.item_id),
            item.next,
            *(getattr(item, task) for task in _SHOWN_TASKS),
        )
        for item in latest.items[:_SHOWN_ITEMS]
    )
    return Group(
        printable(f"{latest.user_id}: {did}: {titles.get(item_id, item_id)}"),
        table(
            None,
            [f"list {latest.sequence}, model {latest.model_version}", "next", *_SHOWN_TASKS],
            rows,
        ),
        "",
    )


def summary(results: Results) -> RenderableType:
    judged, lists = max(1, results.judged), results.lists.total()
    median, tail = np.percentile(results.latencies, [50, 99]) * 1000
    versions = ", ".join(
        f"{count:,} from model {version}" for version, count in results.lists.items()
    )
    return Group(
        f"Hit rate@{TOP}: {results.hits / judged:.1%}, against "
        f"{results.trending_hits / judged:.1%} for trending, over {results.judged:,} next items",
        *(
            f"             {results.moves_found[kind] / moves:.1%} of {moves:,} {kind}"
            for kind, moves in results.moves.items()
            if moves
        ),
        f"Lists:       {versions}",
        f"Throughput:  {results.events / results.busy_seconds:,.0f} events and "
        f"{lists / results.busy_seconds:,.0f} lists a second, one burst at a time",
        f"Latency:     median {median:.0f} ms, p99 {tail:.0f} ms from a burst to a user's list",
    )
