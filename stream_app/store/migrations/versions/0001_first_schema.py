"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

Id = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "users",
        sa.Column("user_id", Id, primary_key=True),
        sa.Column("sequence", sa.BigInteger, nullable=False),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("attributes", sa.Text),
        sa.Column("forgotten_ms", sa.BigInteger),
    )
    if op.get_bind().dialect.name == "postgresql":
        # Each event updates its user, which needs no new index entry while the page has room.
        op.execute("ALTER TABLE users SET (fillfactor = 70)")
    op.create_table(
        "events",
        sa.Column("id", Serial, primary_key=True),
        sa.Column("timestamp", sa.BigInteger, nullable=False),
        sa.Column("watch_ms", sa.Integer),
        sa.Column("duration_ms", sa.Integer),
        sa.Column("type", sa.SmallInteger, nullable=False),
        sa.Column("user_id", Id, nullable=False),
        sa.Column("item_id", Id, nullable=False),
        sa.Column("identity", Id, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("events_identity", "events", ["user_id", "identity"], unique=True)
    _partial_index("events_engagement", "events", ["timestamp", "id"], "type <= 2")
    op.create_table(
        "items",
        sa.Column("item_id", Id, primary_key=True),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("record", sa.Text),
        sa.Column("blocked", sa.Boolean),
    )
    op.create_index("items_changes", "items", ["revision", "item_id"])
    op.create_table(
        "forgotten",
        sa.Column("digest", Id, primary_key=True),
        *_numbers("erasure", "at_ms", "until_ms", "sequence", "revision"),
        sa.Column("pending", Id),
    )
    op.create_index("forgotten_erasure", "forgotten", ["erasure"])
    _partial_index("forgotten_pending", "forgotten", ["at_ms"], "pending IS NOT NULL")
    op.create_table("counters", *_numbers("catalogue", "erasures", "expired_ms"))
    op.execute("INSERT INTO counters (catalogue, erasures, expired_ms) VALUES (0, 0, 0)")
    op.create_table("kafka_uses", sa.Column("name", Id, primary_key=True))
    op.create_table(
        "models",
        sa.Column("version", sa.Integer, primary_key=True),
        sa.Column("created_ms", sa.BigInteger, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("origin", sa.Text),
        sa.Column("manifest", sa.Text),
        sqlite_autoincrement=True,
    )
    op.create_table("deployment", sa.Column("state", sa.Text, nullable=False))
    op.execute("INSERT INTO deployment (state) VALUES ('{}')")
    op.create_table(
        "workers",
        sa.Column("name", Id, primary_key=True),
        sa.Column("plan", sa.BigInteger),
        sa.Column("report", sa.Text, nullable=False),
        sa.Column("seen_ms", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "audit",
        sa.Column("id", Serial, primary_key=True),
        sa.Column("at_ms", sa.BigInteger, nullable=False),
        sa.Column("actor", sa.Text, nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("version", sa.Integer),
        sa.Column("detail", sa.Text, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "trainer",
        sa.Column("holder", sa.Text),
        sa.Column("expires_ms", sa.BigInteger, nullable=False),
        sa.Column("started_ms", sa.BigInteger),
        sa.Column("finished_ms", sa.BigInteger),
        sa.Column("outcome", sa.Text),
        sa.Column("reason", sa.Text),
    )
    op.execute("INSERT INTO trainer (expires_ms) VALUES (0)")
    op.create_table(
        "quality",
        sa.Column("plan", sa.BigInteger, primary_key=True),
        sa.Column("arm", Id, primary_key=True),
        sa.Column("first_ms", sa.BigInteger, nullable=False),
        sa.Column("last_ms", sa.BigInteger, nullable=False),
        sa.Column("counts", sa.Text, nullable=False),
        sa.Column("listed", sa.LargeBinary, nullable=False),
    )


def _numbers(*names: str) -> list[sa.Column[int]]:
    return [sa.Column(name, sa.BigInteger, nullable=False) for name in names]


def _partial_index(name: str, table: str, columns: list[str], condition: str) -> None:
    where = sa.text(condition)
    op.create_index(name, table, columns, sqlite_where=where, postgresql_where=where)
