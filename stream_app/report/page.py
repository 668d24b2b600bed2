"""A page that needs no other file and no network."""

import base64
import io
from pathlib import Path

import jinja2
import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from engine.evaluation.report import Report
from stream_app.report.tables import headline, tables

_TEMPLATE = Path(__file__).with_name("page.html")
_MODEL_COLOUR, _GREY = "#2563eb", "#9ca3af"
_BASELINE_COLOURS = colormaps["Set2"]


def render(report: Report) -> str:
    plots = {f"NDCG@{report.k} by the length of the history": _by_history_length(report)}
    if report.tasks:
        plots["Calibration: predicted against true, in tenths of the predictions"] = _calibration(
            report
        )
    template = jinja2.Template(_TEMPLATE.read_text("utf-8"), autoescape=True)
    images = {caption: _data_url(figure) for caption, figure in plots.items()}
    return str(template.render(headline=headline(report), tables=tables(report), images=images))


def _by_history_length(report: Report) -> Figure:
    figure = Figure((9, 3), layout="constrained")
    axes, slices = figure.subplots(), {"all": report.ranking} | report.by_history_length
    places, width = np.arange(len(slices)), 0.85 / len(report.ranking.systems)
    for number, system in enumerate(report.ranking.systems):
        found = [own.systems[system]["ndcg"] for own in slices.values()]
        margins = [0 if each.high is None else each.high - each.value for each in found]
        values = [each.value for each in found]
        axes.bar(
            places + width * (number - (len(report.ranking.systems) - 1) / 2),
            values,
            0.9 * width,
            yerr=margins,
            label=system,
            color=_BASELINE_COLOURS(number - 1) if number else _MODEL_COLOUR,
        )
    axes.set_xticks(places, list(slices))
    axes.set(xlabel="events in the history", ylabel=f"NDCG@{report.k}", ylim=(0, None))
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure


def _calibration(report: Report) -> Figure:
    figure = Figure((9, 2.6), layout="constrained")
    (row,) = figure.subplots(1, len(report.tasks), squeeze=False)
    for axes, (name, task) in zip(row, report.tasks.items(), strict=True):
        axes.axline((0, 0), slope=1, color=_GREY, linewidth=1)
        axes.plot(
            *zip(*task.calibration_curve, strict=True), "o-", color=_MODEL_COLOUR, markersize=4
        )
        title = "seconds watched" if name == "watch_ms" else name
        axes.set(title=title, xlabel="predicted", ylabel="true", box_aspect=1)
    return figure


def _data_url(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
