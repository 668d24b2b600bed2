import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.errors import KafkaConnectionError

from schemas.errors import StreamrecError
from stream_app.settings import Settings

SESSION_TIMEOUT_SECONDS = 10
HEARTBEAT_SECONDS = 1
_CONNECT_SECONDS = 60


def brokers(settings: Settings) -> list[str]:
    addresses = [address.strip() for address in settings.brokers.split(",")]
    if not all(
        address.rpartition(":")[2].isdigit() and "/" not in address for address in addresses
    ):
        raise StreamrecError("bad setting brokers: expected HOST:PORT, or several with commas")
    return addresses


def connection_options(settings: Settings) -> dict[str, Any]:
    return {
        "bootstrap_servers": brokers(settings),
        "client_id": "streamrec",
        "metadata_max_age_ms": 15_000,  # how soon an added partition is noticed
    }


def new_producer(settings: Settings) -> AIOKafkaProducer:
    return AIOKafkaProducer(
        **connection_options(settings),
        acks="all",
        enable_idempotence=True,
        max_batch_size=512 * 1024,
    )


def new_consumer(
    settings: Settings, *topics: str, group: str | None = None, start: str = "earliest"
) -> AIOKafkaConsumer:
    return AIOKafkaConsumer(
        *topics,
        **connection_options(settings),
        group_id=group,
        enable_auto_commit=False,
        auto_offset_reset=start,
        isolation_level="read_committed",
        fetch_max_wait_ms=settings.fetch_wait_ms,
        session_timeout_ms=SESSION_TIMEOUT_SECONDS * 1000,
        heartbeat_interval_ms=HEARTBEAT_SECONDS * 1000,
    )


@asynccontextmanager
async def connected(client: Any, settings: Settings) -> AsyncIterator[Any]:
    """Starts an aiokafka client and closes it afterwards, also if it never connected."""
    async with AsyncExitStack() as stack:
        stack.push_async_callback(client.stop if hasattr(client, "stop") else client.close)
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                await client.start()
        except (KafkaConnectionError, TimeoutError):
            raise StreamrecError(
                f"cannot reach Kafka at {settings.brokers}: set --brokers or STREAMREC_BROKERS"
            ) from None
        yield client
