"""Notices a database that neither answers nor fails, as when it is frozen or a table is locked."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from stream_app.live.health import Health
from stream_app.process.failures import DatabaseOutageError
from stream_app.store.database import Database

HUNG_SECONDS = 5.0
GIVE_UP_SECONDS = 60.0  # a new connection may then reach the server that took over
_PART = "database"


async def watch_database(database: Database, health: Health) -> None:
    own_thread = ThreadPoolExecutor(1, "watch")  # the shared ones may all be waiting
    while True:
        await asyncio.sleep(1)
        if database.longest_wait() > HUNG_SECONDS:
            await asyncio.sleep(0.5)  # after a pause of this process, the answer is waiting
        if (seconds := database.longest_wait()) <= HUNG_SECONDS:
            health.recovered(_PART)
            continue
        health.failed(
            _PART, DatabaseOutageError(f"the database has not answered for {seconds:.0f} s")
        )
        if seconds > GIVE_UP_SECONDS:
            await asyncio.wrap_future(
                own_thread.submit(database.interrupt_older_than, GIVE_UP_SECONDS)
            )
