"""Adds blocks of events, links between ids, records' positions, and what is owed to Kafka.

The earlier events are only set aside here. `conversion.py` packs them, in many transactions.
"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

Id = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    _set_events_aside()
    _create_events()
    _create_event_blocks()
    for name in ("arrival", "reserved", "loose", "packed", "linked_us"):
        op.add_column("users", _counter(name))
    op.add_column("users", _counter("packed_ms", -1))
    op.add_column(
        "users", sa.Column("has_packed_ids", sa.Boolean, nullable=False, server_default=sa.false())
    )
    op.add_column("users", sa.Column("link", sa.Text))
    op.add_column("users", sa.Column("aliases", sa.Text))
    op.add_column("forgotten", _counter("identified_ms"))
    op.add_column("counters", _counter("packing_ms"))
    for table in ("users", "items", "forgotten"):
        op.add_column(table, sa.Column("position", sa.Text))
    op.add_column("items", sa.Column("updates", sa.Text))
    op.add_column("forgotten", sa.Column("published_to", sa.Text))
    op.add_column("forgotten", sa.Column("dated_ahead", sa.Text))
    op.add_column("counters", sa.Column("withdrawal_ms", sa.BigInteger))
    _separate_topics_from_groups()
    op.create_table(
        "list_checks",
        sa.Column("topic", Id, primary_key=True),
        sa.Column("claimed_ms", sa.BigInteger, nullable=False),
        sa.Column("checked_ms", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "unchecked_lists",
        sa.Column("owner", Id, nullable=False),
        sa.Column("topic", Id, nullable=False),
        sa.Column("producer_id", sa.BigInteger, nullable=False),
        sa.Column("epoch", sa.Integer, nullable=False),
        sa.Column("at_ms", sa.BigInteger, nullable=False),
        sa.Column("user_ids", sa.Text),
    )
    op.create_index("unchecked_lists_producer", "unchecked_lists", ["producer_id"])
    op.create_table(
        "surface_events",
        *(sa.Column(name, Id, primary_key=True) for name in ("surface", "arm", "type")),
        sa.Column("events", sa.BigInteger, nullable=False),
        sa.Column("last_ms", sa.BigInteger, nullable=False),
    )
    for table in ("skipped_names", "ignored_fields"):
        op.create_table(
            table,
            sa.Column("name", Id, primary_key=True),
            sa.Column("records", sa.BigInteger, nullable=False),
            sa.Column("last_ms", sa.BigInteger, nullable=False),
        )


def _counter(name: str, default: int = 0) -> sa.Column[int]:
    return sa.Column(name, sa.BigInteger, nullable=False, server_default=sa.text(str(default)))


def _set_events_aside() -> None:
    op.drop_index("events_engagement", "events")
    if op.get_bind().scalar(sa.text("SELECT 1 FROM events LIMIT 1")) is None:
        op.drop_table("events")
        return
    op.rename_table("events", "events_0001")
    op.create_table(
        "conversion",
        sa.Column("user_id", Id, nullable=False),
        sa.Column("identity", Id, nullable=False),
        _counter("events"),
    )
    op.execute("INSERT INTO conversion (user_id, identity) VALUES ('', '')")


def _create_events() -> None:
    op.create_table(
        "events",
        sa.Column("arrival", sa.BigInteger, nullable=False),
        sa.Column("timestamp", sa.BigInteger, nullable=False),
        sa.Column("dated_ms", sa.BigInteger),
        sa.Column("watch_ms", sa.Integer),
        sa.Column("duration_ms", sa.Integer),
        sa.Column("type", sa.SmallInteger, nullable=False),
        sa.Column("user_id", Id, nullable=False),
        sa.Column("item_id", Id, nullable=False),
        sa.Column("identity", Id, nullable=False),
        sa.Column("details", sa.Text),
        sa.Column("list_id", Id),
        sa.Column("sent_as", Id),
        sa.PrimaryKeyConstraint("user_id", "identity", name="events_key"),
    )
    op.create_index("events_arrival", "events", ["arrival"])
    _index_positive_types("events_engagement", "events", ["timestamp", "arrival"])


def _create_event_blocks() -> None:
    numbers = ("number", "first_ms", "last_ms", "dated_ms", "last_arrival")
    op.create_table(
        "event_blocks",
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in numbers),
        sa.Column("size", sa.Integer, nullable=False),
        sa.Column("type", sa.SmallInteger, nullable=False),
        sa.Column("has_ids", sa.Boolean, nullable=False),
        sa.Column("user_id", Id, nullable=False),
        sa.Column("label", Id, nullable=False),
        *(sa.Column(name, sa.LargeBinary, nullable=False) for name in ("digests", "body", "rest")),
        sa.PrimaryKeyConstraint("user_id", "number", name="event_blocks_key"),
    )
    if op.get_bind().dialect.name == "postgresql":
        for name in ("digests", "body", "rest"):  # compressing them again would only cost time
            op.execute(f"ALTER TABLE event_blocks ALTER {name} SET STORAGE EXTERNAL")
    op.create_index("event_blocks_arrival", "event_blocks", ["last_arrival"])
    op.create_index("event_blocks_newest", "event_blocks", ["last_ms", "last_arrival"])
    op.create_index("event_blocks_oldest", "event_blocks", ["label", "first_ms"])
    _index_positive_types("event_blocks_engagement", "event_blocks", ["last_ms", "last_arrival"])


def _index_positive_types(name: str, table: str, columns: list[str]) -> None:
    is_positive = sa.text("type IN (0, 1, 2, 6, 7, 10)")
    op.create_index(name, table, columns, sqlite_where=is_positive, postgresql_where=is_positive)


def _separate_topics_from_groups() -> None:
    """`kafka_uses` named the workers' groups, and the topics that commands had published to."""
    names = op.get_bind().scalars(sa.text("SELECT name FROM kafka_uses")).all()
    holds_lists = {}
    for name in names:
        if name.endswith(".worker"):
            namespace = name.removesuffix(".worker")
            holds_lists[f"{namespace}.recommendations"] = True
            holds_lists[f"{namespace}.users"] = False
        else:
            holds_lists[name] = True
    user_topics = op.create_table(
        "user_topics",
        sa.Column("topic", Id, primary_key=True),
        sa.Column("holds_lists", sa.Boolean, nullable=False),
    )
    op.bulk_insert(
        user_topics, [{"topic": topic, "holds_lists": own} for topic, own in holds_lists.items()]
    )
    op.execute("DELETE FROM kafka_uses WHERE name NOT LIKE '%.worker'")
    op.rename_table("kafka_uses", "consumer_groups")
