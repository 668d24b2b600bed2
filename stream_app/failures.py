"""Tells the failures that a user can mend from our own faults."""

from aiokafka.errors import KafkaError
from sqlalchemy.exc import DBAPIError

from schemas.errors import StreamrecError


def explain(error: BaseException) -> str | None:
    """One line that names the cause, or None for a fault that deserves a traceback."""
    match error:
        case StreamrecError():
            text = str(error)
        case DBAPIError():
            text = f"database error: {str(error.orig).splitlines()[0]}"
        case KafkaError():
            text = f"Kafka error: {error}"
        case OSError(filename=str(path), strerror=str(cause)):
            text = f"{path}: {cause}"
        case OSError():
            text = str(error)
        case _:
            return None
    return " ".join(text.split())
