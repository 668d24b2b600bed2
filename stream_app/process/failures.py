"""Tells the failures that a user can fix from our own faults."""

from aiokafka.errors import KafkaError
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from schemas.errors import StreamrecError


class OutageError(StreamrecError):
    """Something that we depend on failed, and may work later."""

    service = "other"


class KafkaOutageError(OutageError):
    service = "Kafka"


class DatabaseOutageError(OutageError):
    service = "database"


class RegistryOutageError(OutageError):
    service = "schema registry"


def failed_service(error: BaseException) -> str | None:
    """Returns what failed, if the error is one to wait out."""
    match error:
        case OutageError():
            return error.service
        case DBAPIError() | PoolTimeoutError():
            return DatabaseOutageError.service
        case KafkaError() | TimeoutError() | ConnectionError():
            return KafkaOutageError.service
    return None


def is_database_failure(error: BaseException) -> bool:
    return failed_service(error) == DatabaseOutageError.service


def is_outage(error: BaseException) -> bool:
    return failed_service(error) is not None


def explain(error: BaseException) -> str | None:
    """One line that names the cause, or None for a fault that deserves a traceback."""
    match error:
        case StreamrecError():
            text = str(error)
        case DBAPIError():
            text = f"database error: {str(error.orig).splitlines()[0]}"
        case PoolTimeoutError():
            text = "database error: no connection came free"
        case KafkaError():
            text = f"Kafka error: {error}"
        case OSError(filename=str(path), strerror=str(cause)):
            text = f"{path}: {cause}"
        case OSError():
            text = str(error) or type(error).__name__
        case _:
            return None
    return " ".join(text.split())
