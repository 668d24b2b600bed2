import asyncio
from collections.abc import Generator, Iterator

from engine.runtime.bundle import Bundle
from stream_app.doctor.backends import check_backends, trial_bundle
from stream_app.doctor.finding import Finding
from stream_app.doctor.kafka import check_kafka
from stream_app.kafka.decoding import Decoder
from stream_app.process.failures import explain
from stream_app.settings import Settings
from stream_app.store import citus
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
        with stores.database.reading() as connection:
            cluster = citus.cluster(connection)
        if cluster:
            yield _cluster_finding(cluster)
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


def _cluster_finding(cluster: citus.Cluster) -> Finding:
    if names := ", ".join(cluster.undistributed):
        return Finding("Citus", "problem", f"not distributed: {names}. Run `streamrec migrate`")
    if not cluster.is_colocated:
        detail = "the tables are not colocated: give each `colocate_with => 'users'`"
        return Finding("Citus", "problem", detail)
    if idle := ", ".join(node for node, shards in cluster.shards.items() if not shards):
        return Finding("Citus", "note", f"no shards on {idle}: run `citus_rebalance_start()`")
    shards, nodes = sum(cluster.shards.values()), len(cluster.shards)
    return Finding("Citus", "ok", f"{cluster.version}, with {shards} shards on {nodes} nodes")
