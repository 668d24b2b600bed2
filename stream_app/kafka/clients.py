"""Opens aiokafka's clients, and closes them whatever state the brokers are in."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from logging.handlers import BufferingHandler
from typing import Any

from aiokafka import AIOKafkaClient, AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError

from schemas.errors import StreamrecError
from stream_app.kafka import internals
from stream_app.kafka.security import security_options
from stream_app.process.failures import KafkaOutageError
from stream_app.process.tasks import cancel_all, descendants
from stream_app.settings import Settings

ANSWER_SECONDS = 15  # for which a request may go unanswered
MAX_REQUEST_BYTES = 950_000  # of records; managed services take requests of up to 1 MB
_CONNECT_SECONDS = 10
_CLOSE_SECONDS = 2


@asynccontextmanager
async def open_client(settings: Settings) -> AsyncIterator[AIOKafkaClient]:
    """Opens the low-level client, which only sends the requests that it is given."""
    client = AIOKafkaClient(**await _options(settings))
    async with _started(settings, client, client.bootstrap, client.close):
        yield client


@asynccontextmanager
async def open_admin(settings: Settings) -> AsyncIterator[AIOKafkaAdminClient]:
    admin = AIOKafkaAdminClient(**await _options(settings))
    async with _started(settings, internals.connections_of(admin), admin.start, admin.close):
        yield admin


@asynccontextmanager
async def open_producer(
    settings: Settings, identity: tuple[int, int] | None = None
) -> AsyncIterator[AIOKafkaProducer]:
    compression = settings.kafka.compression
    producer = AIOKafkaProducer(
        **await _options(settings),
        acks="all",
        enable_idempotence=True,
        max_batch_size=2 * MAX_REQUEST_BYTES,  # the publisher decides what goes into a batch
        compression_type=None if compression == "none" else compression,
    )
    if identity:
        internals.assume_identity(producer, *identity)
    async with _started(settings, producer.client, producer.start, producer.stop, ANSWER_SECONDS):
        yield producer


@asynccontextmanager
async def open_consumer(
    settings: Settings,
    *topics: str,
    group: str | None = None,
    start: str = "earliest",
    fetch_wait_ms: int | None = None,
) -> AsyncIterator[AIOKafkaConsumer]:
    session_ms, join_seconds = settings.kafka.session_timeout_ms, rebalance_seconds(settings)
    consumer = AIOKafkaConsumer(
        *topics,
        **await _options(settings) | {"request_timeout_ms": session_ms + 5000},
        group_id=group,
        enable_auto_commit=False,
        auto_offset_reset=start,
        isolation_level="read_committed",
        fetch_max_wait_ms=fetch_wait_ms or settings.fetch_wait_ms,
        fetch_max_bytes=8 << 20,
        session_timeout_ms=session_ms,
        heartbeat_interval_ms=min(1000, session_ms // 5),
    )
    connections = internals.connections_of(consumer)
    async with _started(settings, connections, consumer.start, consumer.stop, join_seconds):
        yield consumer


def rebalance_seconds(settings: Settings) -> float:
    """Returns how long a group may take to settle, since it waits for members that are gone."""
    return 2 * settings.kafka.session_timeout_ms / 1000 + ANSWER_SECONDS


async def _options(settings: Settings) -> dict[str, Any]:
    addresses = [address.strip() for address in settings.brokers.split(",")]
    if not all(each.rpartition(":")[2].isdigit() and "/" not in each for each in addresses):
        raise StreamrecError("bad setting brokers: expected HOST:PORT, or several with commas")
    options = {
        "client_id": "streamrec",
        "metadata_max_age_ms": 15_000,  # how soon an added partition is noticed
        "request_timeout_ms": 1000 * ANSWER_SECONDS,
        **security_options(settings.kafka),
    }
    if len(addresses) > 1:
        addresses = [await _first_to_answer(settings, addresses, options)]
    return options | {"bootstrap_servers": addresses}


async def _first_to_answer(
    settings: Settings, addresses: list[str], options: dict[str, Any]
) -> str:
    """Asks all at once. aiokafka asks in turn, and waits out each address that stays silent."""

    async def ask(address: str) -> str:
        client = AIOKafkaClient(bootstrap_servers=address, **options)
        async with _started(settings, client, client.bootstrap, client.close):
            return address

    attempts = [asyncio.create_task(ask(address)) for address in addresses]
    try:
        for attempt in asyncio.as_completed(attempts):
            with suppress(KafkaOutageError):
                return await attempt
        return attempts[0].result()  # all have failed, so this raises
    finally:
        for task in attempts:
            task.cancel()
        await asyncio.gather(*attempts, return_exceptions=True)


@asynccontextmanager
async def _started(
    settings: Settings,
    connections: AIOKafkaClient,
    start: Callable[[], Awaitable[None]],
    stop: Callable[[], Any],
    start_seconds: float = _CONNECT_SECONDS,
) -> AsyncIterator[None]:
    """A client's own `stop` may raise, be cancelled or wait for ever, so it only gets a chance."""
    try:
        with descendants() as tasks, _logged_errors() as logged:
            try:
                async with asyncio.timeout(start_seconds):
                    await start()
            except (KafkaError, TimeoutError) as error:
                cause = logged[-1].getMessage() if logged else str(error) or "no answer"
                raise KafkaOutageError(
                    f"cannot reach Kafka at {settings.brokers} ({cause}): "
                    "check --brokers or STREAMREC_BROKERS, and the kafka settings"
                ) from None
        yield
    finally:

        async def close() -> None:
            tasks.add(stopping := asyncio.create_task(stop()))
            await asyncio.wait([stopping], timeout=_CLOSE_SECONDS)
            await cancel_all(tasks)
            with suppress(Exception):
                await asyncio.wait_for(connections.close(), _CLOSE_SECONDS)

        # A heartbeat that outlived its consumer would keep its partitions from the others.
        await asyncio.shield(close())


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
