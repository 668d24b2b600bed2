import asyncio
from collections.abc import Generator, Iterator

from engine.runtime.bundle import Bundle
from stream_app.doctor.backends import check_backends, trial_bundle
from stream_app.doctor.finding import Finding
from stream_app.doctor.kafka import check_kafka
from stream_app.kafka.decoding import Decoder
from stream_app.process.failures import explain
from stream_app.settings import Settings
from stream_app.store.database import NoStoreError
from stream_app.store.stores import Stores


def findings(settings: Settings, kafka: bool, backends: bool) -> Iterator[Finding]:
    """One part's failure does not hide the others."""
    bundle = yield from _check_stores(settings)
    if kafka:
        Decoder(settings)
        yield from asyncio.run(check_kafka(settings))
    if backends:
        yield from check_backends(settings, bundle or trial_bundle())


def _check_stores(settings: Settings) -> Generator[Finding, None, Bundle | None]:
    subject = "database"
    try:
        stores = Stores(settings)
        kind, users = stores.database.engine.name, stores.events.user_count()
        yield Finding(
            subject, "ok", f"{kind} at schema {stores.database.revision()}, with {users:,} users"
        )
        subject = "model store"
        if (version := stores.deployments.current().active.version) is None:
            stores.bundles.has(1)
            yield Finding(subject, "note", "reachable, but no version is active")
            return None
        bundle = stores.bundles.load(version)
        yield Finding(subject, "ok", f"the active version {version} matches its checksums")
        return bundle
    except NoStoreError as error:
        yield Finding(subject, "note" if settings.create_tables else "problem", str(error))
        return None
    except Exception as error:
        if (cause := explain(error)) is None:
            raise
        yield Finding(subject, "problem", cause)
        return None
