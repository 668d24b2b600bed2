"""Live quality, with intervals over users."""

from itertools import groupby

import msgspec
import polars as pl

from engine.evaluation.metrics import Estimate, estimates, statistic_of
from schemas.recommendation import TRENDING
from stream_app.store.quality import COUNTS, ArmQuality
from stream_app.store.stores import Stores


class Arm(msgspec.Struct):
    lists: int
    judged: int
    hit_rate: Estimate | None
    items_listed: int
    coverage: float | None  # of the model's items
    fallback_share: float


class Period(msgspec.Struct):
    """One plan's time in service. Its arms are comparable, since users were split by chance."""

    first_ms: int
    last_ms: int
    arms: dict[str, Arm]
    difference: Estimate | None  # this version's hit rate less the other arm's


def periods(stores: Stores, version: int, count: int) -> list[Period]:
    """The latest in which a version served, oldest first."""
    measured = stores.quality.beside(str(version), count)
    return [
        _period(stores, version, list(arms)) for _, arms in groupby(measured, lambda arm: arm.plan)
    ]


def _period(stores: Stores, version: int, arms: list[ArmQuality]) -> Period:
    rows = pl.concat(
        pl.DataFrame(each.counts, COUNTS, orient="row")
        .with_row_index("user")
        .with_columns(arm=pl.lit(each.arm))
        for each in arms
    )
    judged = rows.filter(pl.col("judged") > 0)
    statistics = {each.arm: statistic_of(_hit_rate(each.arm)) for each in arms}
    for other in statistics.keys() - {str(version)}:
        statistics["difference"] = statistic_of(_hit_rate(str(version)) - _hit_rate(other))
    measured = estimates(judged, statistics)

    def arm(each: ArmQuality) -> Arm:
        lists, fallbacks, judged, _ = each.counts.sum(0).tolist()
        model = version if each.arm == TRENDING else int(each.arm)
        items = stores.registry.version(model).manifest.facts.items
        coverage = round(min(1, each.items_listed / items), 5)
        share = round(fallbacks / max(1, lists), 5)
        return Arm(lists, judged, measured.get(each.arm), each.items_listed, coverage, share)

    return Period(
        min(each.first_ms for each in arms),
        max(each.last_ms for each in arms),
        {each.arm: arm(each) for each in arms},
        measured.get("difference"),
    )


def _hit_rate(arm: str) -> pl.Expr:
    own = pl.col("arm") == arm
    return pl.col("hits").filter(own).sum() / pl.col("judged").filter(own).sum()
