"""What the probes and the log say, and that no task ends unnoticed."""

import asyncio
from types import SimpleNamespace

import pytest
from structlog.testing import capture_logs

from stream_app.live import health
from stream_app.live.timers import run_timers
from stream_app.process.failures import DatabaseOutageError, KafkaOutageError, OutageError
from stream_app.process.tasks import cancel_all, descendants, first_to_end


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0)
    monkeypatch.setattr(health, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def test_one_stuck_part_fails_the_liveness_but_not_during_an_outage(clock):
    state = health.Health()
    state.progress("catalogue")
    clock.now += health.STUCK_SECONDS + 1
    state.progress("events")
    assert "no progress in catalogue" in state.why_dead()
    state.failed("events", DatabaseOutageError("refused"))
    assert (state.why_dead(), state.why_not_ready()) == (None, "refused")
    state.recovered("events")
    assert state.why_dead() is None
    clock.now += health.STUCK_SECONDS + 1
    assert "no progress" in state.why_not_ready()


def test_a_long_load_is_alive_but_not_for_ever(clock):
    state = health.Health()
    with state.loading():
        clock.now += health.LOADING_SECONDS - 1
        assert (state.why_dead(), state.why_not_ready()) == (None, "starting")
        clock.now += 2
        assert "no progress" in state.why_dead()
    assert state.why_dead() is None


def test_an_outage_is_logged_at_its_start_once_a_minute_and_at_its_end(clock, monkeypatch):
    state = health.Health()
    with capture_logs() as lines:
        for second in range(150):
            for part in ("events", "catalogue"):
                state.failed(part, KafkaOutageError(f"attempt {second}"))
            clock.now += 1
        state.recovered("events")
        assert state.why_not_ready() == "attempt 149"
        state.recovered("catalogue")
    assert [(line["event"], line.get("seconds")) for line in lines] == [
        ("outage started", None),
        ("outage goes on", 60),
        ("outage goes on", 120),
        ("outage ended", 150),
    ]


def test_one_timers_success_does_not_hide_anothers_failure():
    state, seen = health.Health(), []
    state.started = True

    async def failing():
        raise DatabaseOutageError("read-only")

    async def working():
        seen.append(state.why_not_ready())

    async def for_a_while():
        await first_to_end(run_timers(state, {failing: 0, working: 0.01}), asyncio.sleep(0.1))

    asyncio.run(for_a_while())
    assert set(seen[1:]) == {"read-only"}


def test_a_cancellation_that_escapes_a_library_is_a_failure():
    async def leaky():
        raise asyncio.CancelledError

    with pytest.raises(OutageError, match="leaky was cancelled"):
        asyncio.run(first_to_end(leaky(), asyncio.sleep(60)))


def test_a_clients_tasks_end_with_it_even_if_they_resist():
    async def stubborn():
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            await asyncio.sleep(60)

    async def client(children):
        children.append(asyncio.create_task(stubborn()))

    async def main():
        children = []
        with descendants() as tasks:
            parent = asyncio.create_task(client(children))
        bystander = asyncio.create_task(asyncio.sleep(60))
        await parent
        await cancel_all(tasks)
        return children[0].done(), bystander.done()

    assert asyncio.run(main()) == (True, False)
