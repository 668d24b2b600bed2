"""One log on stderr, for us and our libraries: readable in a terminal, JSON otherwise."""

import logging
import sys

import structlog
from structlog.typing import Processor


def configure_logging(level: str, library_level: int = logging.CRITICAL) -> None:
    """By default libraries stay quiet, since a command reports its failure in one line."""
    shared: list[Processor] = [
        structlog.stdlib.add_log_level,
        structlog.stdlib.add_logger_name,
        structlog.processors.TimeStamper("iso"),
    ]
    # Tracebacks are plain text in both, since local variables may hold secrets.
    renderer: Processor = (
        structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer()
    )
    structlog.configure(
        [
            structlog.stdlib.filter_by_level,
            *shared,
            structlog.stdlib.ProcessorFormatter.wrap_for_formatter,
        ],
        logger_factory=structlog.stdlib.LoggerFactory(),
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=shared,
            processors=[
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                structlog.processors.format_exc_info,
                renderer,
            ],
        )
    )

    def is_shown(record: logging.LogRecord) -> bool:
        if record.name.startswith("aiokafka"):  # it logs every retry, and we report the outage
            return level == "debug" and record.levelno >= library_level
        return record.levelno >= library_level or record.name.startswith("stream_app")

    handler.addFilter(is_shown)
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("stream_app").setLevel(level.upper())
