"""Spreads the large tables over the nodes of a Citus cluster, by user."""

from typing import NamedTuple

import sqlalchemy as sa

from stream_app.store.tables import BY_USER, users

_EXTENSION = sa.text("SELECT extversion FROM pg_extension WHERE extname = 'citus'")
_DISTRIBUTED = sa.text("""
    SELECT CAST(CAST(logicalrelid AS regclass) AS text), colocationid FROM pg_dist_partition
    WHERE partmethod = 'h' AND column_to_column_name(logicalrelid, partkey) = 'user_id'
""")
_SHARDS_BY_NODE = sa.text("""
    SELECT nodename || ':' || nodeport, count(shardid) FROM pg_dist_node
    LEFT JOIN (pg_dist_placement JOIN pg_dist_shard USING (shardid)) AS placed
        ON placed.groupid = pg_dist_node.groupid AND logicalrelid = CAST('users' AS regclass)
    WHERE isactive AND shouldhaveshards AND noderole = 'primary' GROUP BY 1 ORDER BY 1
""")
_DISTRIBUTE = sa.text("SELECT create_distributed_table(:name, 'user_id', colocate_with => :beside)")
# Citus copies a table's rows to the nodes and keeps the first copy, which no erasure would reach.
_DROP_LOCAL_COPY = sa.text("SELECT truncate_local_data_after_distributing_table(:name)")


class Cluster(NamedTuple):
    version: str
    undistributed: list[str]
    is_colocated: bool  # whether each user's rows of all tables are on one node
    shards: dict[str, int]  # of each table, by node


def cluster(connection: sa.Connection) -> Cluster | None:
    """Returns None for a database without the extension."""
    if connection.dialect.name != "postgresql" or not (version := connection.scalar(_EXTENSION)):
        return None
    groups: dict[str, int] = dict(connection.execute(_DISTRIBUTED).all())
    names = [table.name for table in BY_USER]
    return Cluster(
        version,
        [name for name in names if name not in groups],
        len({groups[name] for name in names if name in groups}) <= 1,
        dict(connection.execute(_SHARDS_BY_NODE).all()),
    )


def distribute(connection: sa.Connection) -> None:
    """Distributes the tables that are not yet, with their rows, if the database has Citus."""
    found = cluster(connection)
    for name in found.undistributed if found else ():
        beside = "none" if name == users.name else users.name
        connection.execute(_DISTRIBUTE, {"name": name, "beside": beside})
        connection.execute(_DROP_LOCAL_COPY, {"name": name})
