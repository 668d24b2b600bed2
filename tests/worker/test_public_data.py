"""The whole product on public logs: import and train up to a cut, then stream the rest."""

from collections import Counter

import polars as pl
import pytest

from tests.support.servers import wait_until
from tests.support.site import assert_same_list

MOVIELENS = ["--column=user_id=1", "--column=item_id=2", "--column=timestamp=4", "--type=click"]
BRIEFLY = ["--preset=quick", "--set=ranker.max_epochs=1", "--set=ranker.max_examples=6000"]
# With live counts a list could not be compared with one that `recommend` makes later.
REPEATABLE = ["--set=retrieval.live_counts=false"]


def stream(cluster, later, *send_arguments):
    """Returns every list, after checking each user's last against `recommend`."""
    worker = cluster.start_worker(batch_size=200)
    cluster.run("send", *send_arguments)
    wait_until(lambda: worker.metric("streamrec_events_total") == len(later), "the events", 200)
    assert worker.stop() == 0
    lists = cluster.consume("recommendations")
    last = {each["user_id"]: each for each in lists}
    assert last.keys() == set(later.filter(pl.col("type") != "impression")["user_id"])

    ending = (
        later.group_by("user_id").agg(pl.col("type").last()).filter(pl.col("type") != "impression")
    )
    fresh = {each["user_id"]: each for each in cluster.json("recommend", "--all")}
    differences = []
    for user in ending["user_id"]:
        try:
            assert_same_list(last[user], fresh[user])
        except AssertionError as difference:
            differences.append(difference)
    # Items with one vector tie for the last candidates' places, and rounding then decides.
    assert len(differences) <= len(ending) // 100, differences
    return lists


def hit_rates(lists, earlier, later):
    """Of each list on the user's next click, and of the last 20,000 clicks' favourites."""
    events = pl.concat([earlier, later]).with_row_index("row")
    by_user = events.partition_by("user_id", as_dict=True)
    clicks = events.filter(type="click")
    rankings, ours, trending = {}, [], []
    for each in lists:
        own = by_user[(each["user_id"],)]
        seen = set(own[: each["sequence"]].filter(pl.col("type") != "impression")["item_id"])
        following = own[each["sequence"] :].filter(type="click")
        if following.is_empty():
            continue
        moment = own["row"][each["sequence"] - 1] // 500 * 500
        if moment not in rankings:
            recent = clicks.filter(pl.col("row") < moment).tail(20_000)["item_id"]
            rankings[moment] = [item for item, _ in Counter(recent).most_common(1000)]
        ours.append(following["item_id"][0] in [item["item_id"] for item in each["items"]])
        trending.append(
            following["item_id"][0] in [i for i in rankings[moment] if i not in seen][:20]
        )
    return sum(ours) / len(ours), sum(trending) / len(trending)


@pytest.mark.slow
def test_movielens(cluster, data_folder):
    names = ["user_id", "item_id", "rating", "timestamp"]
    text = {"user_id": pl.String, "item_id": pl.String}
    ratings = pl.read_csv(
        data_folder / "ml-100k/u.data",
        separator="\t",
        has_header=False,
        new_columns=names,
        schema_overrides=text,
    )
    ratings = ratings.sort("timestamp", maintain_order=True).with_columns(type=pl.lit("click"))
    earlier, later = ratings[:90_000], ratings[90_000:]
    for name, part in (("earlier.data", earlier), ("later.data", later)):
        part.select(names).write_csv(cluster.folder / name, separator="\t", include_header=False)
    cluster.run("import", "earlier.data", *MOVIELENS)
    cluster.run("train", *BRIEFLY, "--set=training.max_epochs=2", *REPEATABLE, "--promote")

    lists = stream(cluster, later, "later.data", *MOVIELENS, "--rate=1000")
    ours, trending = hit_rates(lists, earlier, later)
    assert ours > 1.3 * trending


@pytest.mark.slow
def test_kuairand(cluster, data_folder):
    events = pl.read_parquet(data_folder / "kuairand/events.parquet")
    events = events.filter(pl.col("user_id").cast(pl.Int64) % 8 == 0)  # an eighth keeps CI short
    earlier, later = (
        events.filter((pl.col("timestamp") >= 1651680000000) == late) for late in (False, True)
    )
    earlier.write_parquet(cluster.folder / "earlier.parquet")
    later.write_parquet(cluster.folder / "later.parquet")
    cluster.run("import", "earlier.parquet")
    cluster.run("import", data_folder / "kuairand/items.parquet", "--kind=items")
    cluster.run("import", data_folder / "kuairand/users.parquet", "--kind=users")
    cluster.run("train", *BRIEFLY, "--set=training.max_epochs=1", *REPEATABLE, "--promote")

    lists = stream(cluster, later, "later.parquet")
    fields = {"item_id", "score", "next", "click", "play", "favourite", "watch_ms"}
    assert all(each["scores_given"] == "impression" for each in lists)
    assert all(item.keys() == fields for each in lists for item in each["items"])
