"""The demo, step by step."""

import asyncio
import time
from contextlib import AsyncExitStack
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Group
from rich.live import Live

from engine.config import Config, configure
from stream_app.cli.output import note, out, progress_bars
from stream_app.demo.audience import Audience
from stream_app.demo.display import summary, user_panel
from stream_app.demo.script import Script
from stream_app.demo.services import WorkerProcess
from stream_app.ingest.importer import store_events
from stream_app.kafka.clients import open_consumer
from stream_app.kafka.embedded import embedded_broker
from stream_app.kafka.publisher import Publisher
from stream_app.kafka.topics import Topics
from stream_app.operations.rollout import Rollout
from stream_app.settings import Settings
from stream_app.store.plan import Plan
from stream_app.store.stores import Stores
from stream_app.trainer.training import train_version

_SMALL = {"model.window": 32, "ranker.max_epochs": 2, "ranker.max_examples": 8000}
_TINY = {"model.width": 32, "model.layers": 1, "training.max_tokens": 100_000}
_FIRST = configure("quick", _SMALL | _TINY | {"training.max_epochs": 2})
_SECOND = configure("quick", _SMALL | {"training.max_epochs": 4, "training.max_tokens": 200_000})
_STREAM_SECONDS = 14  # waves are spread over this, so that a person can follow them
_MAX_WAVES = 120
_PANEL_SECONDS = 2.5  # between panels where they cannot replace each other


def run_demo(script: Script) -> None:
    with (
        TemporaryDirectory(prefix="streamrec-demo-") as home,
        embedded_broker(Settings(home=Path(home), http_port=0)) as settings,
    ):
        stores = Stores(settings, create=True)
        stores.catalogue.upsert_items(script.items)
        stores.catalogue.upsert_users(script.users)
        stored = store_events(stores.events, script.past)
        note(f"Stored {stored.total():,} events and kept {len(script.future):,} to stream.")
        worker = WorkerProcess(settings)
        try:
            first = _train(settings, stores, _FIRST, "Small model")
            second = _train(settings, stores, _SECOND, "Larger model")
            Rollout(stores, lambda _, plan: note(f"The worker serves {plan}."), 60).promote(first)
            asyncio.run(_stream(script, settings, stores, worker, second))
        finally:
            worker.stop()


def _train(settings: Settings, stores: Stores, config: Config, name: str) -> int:
    with progress_bars() as progress:
        return train_version(
            settings.home, stores, config, lambda stage, done: progress(f"{name}: {stage}", done)
        )


async def _stream(
    script: Script, settings: Settings, stores: Stores, worker: WorkerProcess, second: int
) -> None:
    topics = Topics.of(settings)
    titles = {item.item_id: item.title for item in script.items if item.title}
    exclude_seen = stores.registry.version(second).manifest.facts.exclude_seen
    trained = {event.item_id for event in script.past}
    waves = list(islice(script.waves(), _MAX_WAVES))
    halfway = sum(map(len, waves)) / 2
    swap: asyncio.Task[Plan] | None = None

    def announce(worker: str, plan: Plan) -> None:
        out.print(f"Hot-swapped to model {second} while events kept flowing.\n")

    async with AsyncExitStack() as stack:
        publisher = await stack.enter_async_context(Publisher.open(settings))
        consumer = await stack.enter_async_context(open_consumer(settings, topics.recommendations))
        audience = Audience(stores, publisher, topics.events[0], consumer, worker.check, trained)
        live = stack.enter_context(Live(console=out, transient=True))
        next_panel = 0.0
        for number, wave in enumerate(waves):
            pause = asyncio.create_task(asyncio.sleep(min(1, _STREAM_SECONDS / len(waves))))
            if swap is None and (
                audience.results.lists.total() >= halfway or number >= len(waves) // 2
            ):
                swap = asyncio.create_task(
                    asyncio.to_thread(Rollout(stores, announce, 60).promote, second)
                )
            if swap and number == len(waves) - 1:
                await swap
            await audience.play(wave, exclude_seen)
            panels = [
                user_panel(move, audience.lists[move[0].user_id], titles) for move in wave[:2]
            ]
            live.update(Group(*panels, summary(audience.results)))
            if not out.is_terminal and time.monotonic() >= next_panel:
                out.print(panels[0])
                next_panel = time.monotonic() + _PANEL_SECONDS
            await pause
    out.print(*(panels if out.is_terminal else ()), summary(audience.results), soft_wrap=True)
