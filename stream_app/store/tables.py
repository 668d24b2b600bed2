"""The current schema. A change here needs a migration, and a test compares the two."""

import sqlalchemy as sa

from schemas.event_types import POSITIVE_TYPES

SCHEMA_REVISION = "0002"

metadata = sa.MetaData()
_Id = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
_Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

# Literal, because a partial index serves only queries that repeat its condition.
IS_ENGAGEMENT = sa.text(f"type IN ({', '.join(f'{kind:d}' for kind in sorted(POSITIVE_TYPES))})")
IS_PENDING = sa.text("pending IS NOT NULL")
NEVER = -1  # as a time


def _number(name: str, default: int = 0) -> sa.Column[int]:
    return sa.Column(name, sa.BigInteger, nullable=False, server_default=sa.text(str(default)))


users = sa.Table(
    "users",
    metadata,
    sa.Column("user_id", _Id, primary_key=True),
    sa.Column("sequence", sa.BigInteger, nullable=False),  # events ever stored, and ids joined
    sa.Column("revision", sa.BigInteger, nullable=False),  # at least one more for each change
    sa.Column("attributes", sa.Text),  # JSON
    sa.Column("forgotten_ms", sa.BigInteger),  # of one who came back after an erasure
    sa.Column("position", sa.Text),  # JSON: where in Kafka the attributes came from
    _number("arrival"),  # the last that was reserved for the user's events
    _number("reserved"),  # how many those were
    _number("loose"),  # events in `events`
    _number("packed"),  # events in `event_blocks`
    _number("packed_ms", NEVER),  # no packed event is dated later
    sa.Column("has_packed_ids", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("link", sa.Text),  # JSON: the user whom this id has joined
    sa.Column("aliases", sa.Text),  # JSON: the ids that have joined this user
    _number("linked_us"),  # when either of those two last changed
)
STORED_EVENTS = users.c.loose + users.c.packed

events = sa.Table(  # the loose ones, which are in no block yet
    "events",
    metadata,
    # The database's clock in microseconds, plus the place in the batch. Users may share a number.
    sa.Column("arrival", sa.BigInteger, nullable=False),
    sa.Column("timestamp", sa.BigInteger, nullable=False),  # never later than its arrival
    sa.Column("dated_ms", sa.BigInteger),  # the event's own time, if that was later
    sa.Column("watch_ms", sa.Integer),
    sa.Column("duration_ms", sa.Integer),
    sa.Column("type", sa.SmallInteger, nullable=False),
    sa.Column("user_id", _Id, nullable=False),
    sa.Column("item_id", _Id, nullable=False),
    sa.Column("identity", _Id, nullable=False),
    sa.Column("details", sa.Text),  # JSON
    sa.Column("list_id", _Id),
    sa.Column("sent_as", _Id),  # the id that the event came with, if that has joined the user
    sa.PrimaryKeyConstraint("user_id", "identity", name="events_key"),
    sa.Index("events_arrival", "arrival"),
    sa.Index(
        "events_engagement",
        "timestamp",
        "arrival",
        sqlite_where=IS_ENGAGEMENT,
        postgresql_where=IS_ENGAGEMENT,
    ),
)

event_blocks = sa.Table(  # each has some of one user's events of one type
    "event_blocks",
    metadata,
    sa.Column("number", sa.BigInteger, nullable=False),  # tells a user's blocks apart
    sa.Column("first_ms", sa.BigInteger, nullable=False),
    sa.Column("last_ms", sa.BigInteger, nullable=False),
    sa.Column("dated_ms", sa.BigInteger, nullable=False),  # the latest of the events' own times
    sa.Column("last_arrival", sa.BigInteger, nullable=False),
    sa.Column("size", sa.Integer, nullable=False),
    sa.Column("type", sa.SmallInteger, nullable=False),
    sa.Column("has_ids", sa.Boolean, nullable=False),  # whether any event has an `event_id`
    sa.Column("user_id", _Id, nullable=False),
    sa.Column("label", _Id, nullable=False),  # the type as users write it
    sa.Column("digests", sa.LargeBinary, nullable=False),  # of the events' identities
    sa.Column("body", sa.LargeBinary, nullable=False),
    sa.Column("rest", sa.LargeBinary, nullable=False),
    sa.PrimaryKeyConstraint("user_id", "number", name="event_blocks_key"),
    sa.Index("event_blocks_arrival", "last_arrival"),
    sa.Index("event_blocks_newest", "last_ms", "last_arrival"),
    sa.Index("event_blocks_oldest", "label", "first_ms"),
    sa.Index(
        "event_blocks_engagement",
        "last_ms",
        "last_arrival",
        sqlite_where=IS_ENGAGEMENT,
        postgresql_where=IS_ENGAGEMENT,
    ),
)

# The tables that grow with the traffic. Citus spreads them over its nodes by `user_id`.
BY_USER = (users, events, event_blocks)

items = sa.Table(
    "items",
    metadata,
    sa.Column("item_id", _Id, primary_key=True),
    sa.Column("revision", sa.BigInteger, nullable=False),  # the catalogue's, at its last change
    sa.Column("record", sa.Text),  # JSON
    sa.Column("blocked", sa.Boolean),  # true or null
    sa.Column("position", sa.Text),  # JSON: where in Kafka the whole record came from
    sa.Column("updates", sa.Text),  # JSON: the same for each field that was changed since
    sa.Index("items_changes", "revision", "item_id"),
)

forgotten = sa.Table(
    "forgotten",
    metadata,
    sa.Column("digest", _Id, primary_key=True),
    sa.Column("erasure", sa.BigInteger, nullable=False),
    sa.Column("at_ms", sa.BigInteger, nullable=False),
    sa.Column("until_ms", sa.BigInteger, nullable=False),
    sa.Column("sequence", sa.BigInteger, nullable=False),
    sa.Column("revision", sa.BigInteger, nullable=False),
    sa.Column("pending", _Id),  # the id itself, until its tombstones are in Kafka
    sa.Column("published_to", sa.Text),  # JSON: the topics that have them already
    sa.Column("dated_ahead", sa.Text),  # JSON: hashes of the events dated after `until_ms`
    sa.Column("position", sa.Text),  # JSON: that of the erased profile
    _number("identified_ms"),  # the latest time of an erased identify that was dated ahead
    sa.Index("forgotten_erasure", "erasure"),
    sa.Index("forgotten_pending", "at_ms", sqlite_where=IS_PENDING, postgresql_where=IS_PENDING),
)

counters = sa.Table(  # one row
    "counters",
    metadata,
    sa.Column("catalogue", sa.BigInteger, nullable=False),
    sa.Column("erasures", sa.BigInteger, nullable=False),
    sa.Column("expired_ms", sa.BigInteger, nullable=False),
    _number("packing_ms"),  # when a worker last packed old events
    sa.Column("withdrawal_ms", sa.BigInteger),  # when an item was last withdrawn or blocked
)

list_checks = sa.Table(  # of each topic's lists, for withdrawn items
    "list_checks",
    metadata,
    sa.Column("topic", _Id, primary_key=True),
    sa.Column("claimed_ms", sa.BigInteger, nullable=False),
    sa.Column("checked_ms", sa.BigInteger, nullable=False),  # the start of the last complete one
)

consumer_groups = sa.Table("consumer_groups", metadata, sa.Column("name", _Id, primary_key=True))

user_topics = sa.Table(  # those that are keyed by user, and so need tombstones after an erasure
    "user_topics",
    metadata,
    sa.Column("topic", _Id, primary_key=True),
    sa.Column("holds_lists", sa.Boolean, nullable=False),  # or else profiles
)

unchecked_lists = sa.Table(
    "unchecked_lists",
    metadata,
    sa.Column("owner", _Id, nullable=False),
    sa.Column("topic", _Id, nullable=False),
    sa.Column("producer_id", sa.BigInteger, nullable=False),
    sa.Column("epoch", sa.Integer, nullable=False),
    sa.Column("at_ms", sa.BigInteger, nullable=False),
    sa.Column("user_ids", sa.Text),  # JSON; null in a row that only remembers a used epoch
    sa.Index("unchecked_lists_producer", "producer_id"),
)


def _name_counts(name: str) -> sa.Table:
    return sa.Table(
        name,
        metadata,
        sa.Column("name", _Id, primary_key=True),
        sa.Column("records", sa.BigInteger, nullable=False),
        sa.Column("last_ms", sa.BigInteger, nullable=False),
    )


skipped_names = _name_counts("skipped_names")
ignored_fields = _name_counts("ignored_fields")

surface_events = sa.Table(
    "surface_events",
    metadata,
    sa.Column("surface", _Id, primary_key=True),
    sa.Column("arm", _Id, primary_key=True),
    sa.Column("type", _Id, primary_key=True),
    sa.Column("events", sa.BigInteger, nullable=False),
    sa.Column("last_ms", sa.BigInteger, nullable=False),
)

models = sa.Table(
    "models",
    metadata,
    sa.Column("version", sa.Integer, primary_key=True),
    sa.Column("created_ms", sa.BigInteger, nullable=False),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("origin", sa.Text),  # JSON
    sa.Column("manifest", sa.Text),  # JSON; null until the whole bundle is in the model store
    sqlite_autoincrement=True,
)

deployment = sa.Table(  # one row
    "deployment",
    metadata,
    sa.Column("state", sa.Text, nullable=False),  # JSON
)

workers = sa.Table(
    "workers",
    metadata,
    sa.Column("name", _Id, primary_key=True),
    sa.Column("plan", sa.BigInteger),
    sa.Column("report", sa.Text, nullable=False),  # JSON
    sa.Column("seen_ms", sa.BigInteger, nullable=False),
)

audit = sa.Table(
    "audit",
    metadata,
    sa.Column("id", _Serial, primary_key=True),
    sa.Column("at_ms", sa.BigInteger, nullable=False),
    sa.Column("actor", sa.Text, nullable=False),
    sa.Column("action", sa.Text, nullable=False),
    sa.Column("version", sa.Integer),
    sa.Column("detail", sa.Text, nullable=False),
    sqlite_autoincrement=True,
)

trainer = sa.Table(  # one row: the lease, and its holder's run
    "trainer",
    metadata,
    sa.Column("holder", sa.Text),
    sa.Column("expires_ms", sa.BigInteger, nullable=False),
    sa.Column("started_ms", sa.BigInteger),
    sa.Column("finished_ms", sa.BigInteger),
    sa.Column("outcome", sa.Text),
    sa.Column("reason", sa.Text),
)

quality = sa.Table(
    "quality",
    metadata,
    sa.Column("plan", sa.BigInteger, primary_key=True),
    sa.Column("arm", _Id, primary_key=True),
    sa.Column("first_ms", sa.BigInteger, nullable=False),
    sa.Column("last_ms", sa.BigInteger, nullable=False),
    sa.Column("counts", sa.Text, nullable=False),  # JSON
    sa.Column("listed", sa.LargeBinary, nullable=False),  # a compressed bit set of items
)
