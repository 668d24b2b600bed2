"""A page that needs no other file and no network."""

import base64
import io
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from engine.evaluation.report import Report, Slice, Task
from stream_app.report.tables import headline, tables

_TEMPLATE = Path(__file__).with_name("page.html")
_MODEL_COLOUR, _GREY = "#2563eb", "#9ca3af"
_INCHES = (3.4, 2.6)


def render(report: Report, model: str) -> str:
    """Each plot is as narrow as a phone, and a wider screen shows several in a row."""
    slices = {"all users": report.ranking}
    slices |= {f"{events} events": own for events, own in report.by_history_length.items()}
    template = jinja2.Template(_TEMPLATE.read_text("utf-8"), autoescape=True)
    images = {
        f"NDCG@{report.k} by the length of the history": {
            name: _bars(name, own, report) for name, own in slices.items()
        },
        "Calibration: predicted against true, in tenths of the predictions": {
            name: _calibration(name, task) for name, task in report.tasks.items()
        },
    }
    return str(
        template.render(
            model=model, headline=headline(report), tables=tables(report), images=images
        )
    )


def _bars(title: str, own: Slice, report: Report) -> str:
    figure = Figure(_INCHES, layout="constrained")
    axes, found = figure.subplots(), [metrics["ndcg"] for metrics in own.systems.values()]
    axes.barh(
        list(own.systems),
        [each.value for each in found],
        xerr=[0 if each.high is None else each.high - each.value for each in found],
        color=[_MODEL_COLOUR if system == "model" else _GREY for system in own.systems],
    )
    axes.set(title=title, xlabel=f"NDCG@{report.k}", xlim=(0, None))
    axes.locator_params("x", nbins=4)
    axes.invert_yaxis()
    return _data_url(figure)


def _calibration(name: str, task: Task) -> str:
    figure = Figure(_INCHES, layout="constrained")
    axes = figure.subplots()
    axes.axline((0, 0), slope=1, color=_GREY, linewidth=1)
    axes.plot(*zip(*task.calibration_curve, strict=True), "o-", color=_MODEL_COLOUR, markersize=4)
    title = "seconds watched" if name == "watch_ms" else name
    axes.set(title=title, xlabel="predicted", ylabel="true")
    return _data_url(figure)


def _data_url(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
