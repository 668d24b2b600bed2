from typing import NamedTuple

from engine.evaluation.metrics import Estimate
from engine.evaluation.report import Report, Slice

_HEADINGS = {
    "hit_rate": "HR@{k}",
    "ndcg": "NDCG@{k}",
    "mrr": "MRR@{k}",
    "coverage": "coverage",
    "auc": "AUC",
    "gauc": "GAUC",
    "log_loss": "log loss",
    "mae_seconds": "MAE (s)",
    "rmse_seconds": "RMSE (s)",
    "calibration": "predicted/true",
}


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    best_rows: list[int]  # the best system of each slice that has several


def headline(report: Report) -> str:
    split = "in time" if report.split == "time" else "by leaving one out"
    return (
        f"{_verdict(report)}\n"
        f"Split {split}: {report.training_events:,} events to train on, "
        f"{report.ranking.examples:,} next items to find. Each ± is a 95% interval over users."
    )


def _verdict(report: Report) -> str:
    name, lead = report.lead.baseline, report.lead.ndcg
    ours, theirs = (report.ranking.systems[each]["ndcg"].value for each in ("model", name))
    if lead.low is None or lead.high is None or lead.low <= 0 <= lead.high:
        relation = "cannot be told apart from"
    else:
        relation = "beats" if lead.value > 0 else "loses to"
    return (
        f"The model {relation} the best baseline, {name}: "
        f"NDCG@{report.k} {ours:.4f} against {theirs:.4f}."
    )


def tables(report: Report) -> list[Table]:
    outcomes: dict[str, Slice] = dict(report.tasks)
    watch_time = {"play": outcomes.pop("watch_ms")} if "watch_ms" in outcomes else {}
    sections = [
        ("Next item", "users", {"all": report.ranking}),
        ("Next item by the length of the history", "events", report.by_history_length),
        (f"Outcomes, given an {report.scores_given}", "task", outcomes),
        ("Watch time", "given", watch_time),
    ]
    return [_table(title, label, slices, report.k) for title, label, slices in sections if slices]


def _table(title: str, label: str, slices: dict[str, Slice], k: int) -> Table:
    present = {name for own in slices.values() for found in own.systems.values() for name in found}
    names = [name for name in _HEADINGS if name in present]
    rows = [
        [*((key, f"{own.examples:,}") if system == "model" else ("", "")), system]
        + [estimate_text(found.get(name)) for name in names]
        for key, own in slices.items()
        for system, found in own.systems.items()
    ]
    best_rows, first_row = [], 0
    for own in slices.values():
        merits = list(map(_merit, own.systems.values()))
        best_rows += [first_row + merits.index(max(merits))] if len(merits) > 1 else []
        first_row += len(merits)
    header = [label, "examples", "system", *(_HEADINGS[name].format(k=k) for name in names)]
    return Table(title, header, rows, best_rows)


def _merit(found: dict[str, Estimate]) -> float:
    if error := found.get("mae_seconds"):
        return -error.value
    return (found.get("ndcg") or found.get("auc") or Estimate(0)).value


def estimate_text(estimate: Estimate | None) -> str:
    if estimate is None:
        return ""
    digits = 4 if abs(estimate.value) < 10 else 1
    margin = "" if estimate.high is None else f" ±{estimate.high - estimate.value:.{digits}f}"
    return f"{estimate.value:.{digits}f}{margin}"
