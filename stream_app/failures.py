"""Tells the failures that a user can mend from our own faults."""

from aiokafka.errors import KafkaError
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from schemas.errors import StreamrecError


class OutageError(StreamrecError):
    """Something that we depend on failed, and may work later."""


def is_database_failure(error: BaseException) -> bool:
    return isinstance(error, DBAPIError | PoolTimeoutError)


def is_outage(error: BaseException) -> bool:
    waited_out = (OutageError, KafkaError, TimeoutError, ConnectionError)
    return is_database_failure(error) or isinstance(error, waited_out)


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
            text = str(error) or type(error).__name__
        case _:
            return None
    return " ".join(text.split())
