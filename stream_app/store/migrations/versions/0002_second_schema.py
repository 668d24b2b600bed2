"""Adds records' positions, events' own times and details, and what is owed to Kafka."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

Id = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("events", sa.Column("dated_ms", sa.BigInteger))
    op.add_column("events", sa.Column("details", sa.Text))
    op.add_column("events", sa.Column("list_id", Id))
    _index_new_positive_types()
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
    for table in ("skipped_names", "ignored_fields"):
        op.create_table(
            table,
            sa.Column("name", Id, primary_key=True),
            sa.Column("records", sa.BigInteger, nullable=False),
            sa.Column("last_ms", sa.BigInteger, nullable=False),
        )


def _index_new_positive_types() -> None:
    is_positive = sa.text("type IN (0, 1, 2, 6, 7, 10)")
    op.drop_index("events_engagement", "events")
    op.create_index(
        "events_engagement",
        "events",
        ["timestamp", "id"],
        sqlite_where=is_positive,
        postgresql_where=is_positive,
    )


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
