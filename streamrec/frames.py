import msgspec
import polars as pl

from engine.evaluation.report import Report
from schemas.recommendation import Recommendation


def to_frame(result: Recommendation | Report) -> pl.DataFrame:
    """Returns a row for each item of a list, or for each system of an evaluation."""
    if isinstance(result, Recommendation):
        rows = msgspec.to_builtins(result.items)
    else:
        rows = [
            {"system": system, **{name: estimate.value for name, estimate in metrics.items()}}
            for system, metrics in result.ranking.systems.items()
        ]
    return pl.DataFrame(rows, infer_schema_length=None)
