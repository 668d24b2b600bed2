import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from logging.handlers import BufferingHandler
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError

from schemas.errors import StreamrecError
from stream_app.failures import OutageError
from stream_app.kafka.security import security_options
from stream_app.settings import Settings

_CONNECT_SECONDS = 30


def _connection_options(settings: Settings) -> dict[str, Any]:
    addresses = [address.strip() for address in settings.brokers.split(",")]
    if not all(each.rpartition(":")[2].isdigit() and "/" not in each for each in addresses):
        raise StreamrecError("bad setting brokers: expected HOST:PORT, or several with commas")
    return {
        "bootstrap_servers": addresses,
        "client_id": "streamrec",
        "metadata_max_age_ms": 15_000,  # how soon an added partition is noticed
        **security_options(settings.kafka),
    }


def new_admin(settings: Settings) -> AIOKafkaAdminClient:
    return AIOKafkaAdminClient(**_connection_options(settings))


def new_producer(settings: Settings) -> AIOKafkaProducer:
    compression = settings.kafka.compression
    return AIOKafkaProducer(
        **_connection_options(settings),
        acks="all",
        enable_idempotence=True,
        max_batch_size=512 * 1024,
        compression_type=None if compression == "none" else compression,
    )


def new_consumer(
    settings: Settings,
    *topics: str,
    group: str | None = None,
    start: str = "earliest",
    fetch_wait_ms: int | None = None,
) -> AIOKafkaConsumer:
    return AIOKafkaConsumer(
        *topics,
        **_connection_options(settings),
        group_id=group,
        enable_auto_commit=False,
        auto_offset_reset=start,
        isolation_level="read_committed",
        fetch_max_wait_ms=fetch_wait_ms or settings.fetch_wait_ms,
        fetch_max_bytes=8 << 20,
        session_timeout_ms=settings.kafka.session_timeout_ms,
        heartbeat_interval_ms=min(1000, settings.kafka.session_timeout_ms // 5),
    )


@asynccontextmanager
async def connected(client: Any, settings: Settings) -> AsyncIterator[Any]:
    """Starts an aiokafka client and closes it afterwards, also if it never connected."""
    async with AsyncExitStack() as stack:
        stack.push_async_callback(client.stop if hasattr(client, "stop") else client.close)
        with _logged_errors() as logged:
            try:
                async with asyncio.timeout(_CONNECT_SECONDS):
                    await client.start()
            except (KafkaError, TimeoutError) as error:
                cause = logged[-1].getMessage() if logged else str(error) or "no answer"
                raise OutageError(
                    f"cannot reach Kafka at {settings.brokers} ({cause}): "
                    "check --brokers or STREAMREC_BROKERS, and the kafka settings"
                ) from None
        yield client


@contextmanager
def _logged_errors() -> Iterator[list[logging.LogRecord]]:
    """aiokafka only logs why it could not connect, such as a certificate that it does not trust."""
    logger, handler = logging.getLogger("aiokafka"), BufferingHandler(1000)
    handler.setLevel(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)
