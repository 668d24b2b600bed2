"""Cold start and diversity on MovieLens-1M: `python -m benchmarks.lists`.

A tenth of the users and a tenth of the items are kept out of training.
"""

import zlib

import numpy as np
import polars as pl

import stream_app  # noqa: F401  It sets the environment that our libraries read on import.
from benchmarks import data
from benchmarks.speed.rig import cached_bundle
from engine.config import configure
from engine.evaluation.replay import moments, target_ids
from engine.evaluation.split import Split
from engine.log import Log
from engine.rules.catalogue import Change
from engine.runtime.bundle import Bundle
from engine.search.related import directions
from engine.search.trending import Trending
from engine.search.trending_sample import WINDOW_EVENTS
from engine.serving.model import ServedModel
from engine.serving.recommender import Recommender
from engine.training.progress import silent
from stream_app.live.recommenders import policy_of
from stream_app.settings import Settings
from stream_app.trainer.training import train_bundle
from tests.support.models import history_of

_FIRST_EVENTS = 10
_REFRESH_EVERY = 5000


def _is_held_out(name: str) -> bool:
    return zlib.crc32(name.encode()) % 10 == 0


def _ids(served) -> list[str]:
    return [item.item_id for item in served.items]


def _mean(values) -> str:
    values = np.array(list(values), float)
    return f"{values.mean():.4f} ±{1.96 * values.std() / np.sqrt(len(values)):.4f}"


class Bench:
    def __init__(self) -> None:
        self.log = log = data.timed("ml-1m")
        self.events = log.events.sort("timestamp", maintain_order=True).with_row_index("row")
        new_user, new_item = (
            pl.col(name).is_in(list(filter(_is_held_out, self.events[name].unique())))
            for name in ("user_id", "item_id")
        )
        self.newcomers = self.events.filter(new_user, ~new_item)
        self.regulars = self.events.filter(~new_user, ~new_item)
        self.on_new_items = self.events.filter(~new_user, new_item)
        known = [item for item in log.items if not _is_held_out(item.item_id)]
        self.split = Split.leave_one_out(Log(self.regulars.drop("row"), known, log.users))
        config = configure("quick", {"training.max_epochs": 2})
        self.bundle = Bundle.load(
            cached_bundle(
                "held-out", lambda own: train_bundle(self.split.training_log, config, own, silent)
            )
        )
        self.profiles = {user.user_id: user for user in log.users}
        self.trending = self.trending_before(len(self.events))

    def recommender(self, with_model: bool = True, **settings: object) -> Recommender:
        recommender = Recommender(policy_of(Settings(**settings)), lambda: self.trending)
        recommender.use(ServedModel("1", self.bundle, 1 << 27) if with_model else None)
        return recommender

    def trending_before(self, row: int) -> Trending:
        latest = self.regulars.filter(pl.col("row") < row).tail(WINDOW_EVENTS)
        columns = (
            latest["user_id"].to_list(),
            latest["item_id"].to_list(),
            latest["timestamp"].to_numpy(),
        )
        return Trending(*columns, lambda users: [self.profiles[each] for each in users])

    def new_users(self) -> None:
        """With trending as it stood at each one's first event."""
        ours, plain, found = self.recommender(), self.recommender(with_model=False), {}
        for (user,), own in self.newcomers.group_by("user_id", maintain_order=True):
            self.trending = self.trending_before(own["row"][0])
            events = list(Log(own.drop("row")).iter_events())
            profile = self.profiles[user].attributes
            for seen in (0, 1, 5):
                wanted = [event.item_id for event in events[seen : seen + _FIRST_EVENTS]]
                for name, recommender, attributes in (
                    ("ours", ours, profile),
                    ("trending", plain, {}),
                ):
                    (served,) = recommender.recommend(
                        [history_of(user, events[:seen], attributes)], 20
                    )
                    hits = np.isin(wanted, _ids(served))
                    found.setdefault((seen, name), []).append((hits[0], hits.mean()))
        for (seen, name), own in found.items():
            first, share = map(_mean, zip(*own, strict=True))
            print(f"new users after {seen} events, {name}: HR@20 {first}; of the next 10, {share}")

    def new_items(self) -> None:
        """None has an event yet, so trending shows none. One is a hit if the user ever takes it."""
        new = [item for item in self.log.items if _is_held_out(item.item_id)]
        recommender = self.recommender()
        taken = set(self.on_new_items.select("user_id", "item_id").iter_rows())
        recommender.update_catalogue(Change(item.item_id, item) for item in new)
        shown, places, random = [], 0, np.random.default_rng(0)
        for batch in moments(self.split, self.split.targets, [recommender]):
            for served in recommender.recommend([history for _, history in batch], 20):
                shown += [(served.user_id, each) for each in _ids(served) if _is_held_out(each)]
                places += len(served.items)
        by_chance = ((user, new[random.integers(len(new))].item_id) in taken for user, _ in shown)
        print(
            f"new items: {len(shown) / places:.1%} of the places; "
            f"{len({item for _, item in shown})} of {len(new)} are shown"
        )
        print(
            f"new items: hit rate {_mean(each in taken for each in shown)}, "
            f"against {_mean(by_chance)} for random ones"
        )
        print(f"new items: NDCG@10 on the trained items {self._ranking(recommender)[0]:.4f}")

    def diversity(self) -> None:
        for diversity in (0, Settings().diversity, 0.1, 0.25, 0.5):
            ndcg, likeness = self._ranking(self.recommender(diversity=diversity))
            print(
                f"diversity {diversity}: NDCG@10 {ndcg:.4f}, "
                f"mean cosine within a list {likeness:.3f}",
                flush=True,
            )

    def _ranking(self, recommender: Recommender) -> tuple[float, float]:
        unit, gains, cosines = directions(self.bundle.tables.rank.item_vectors), [], []
        for batch in moments(self.split, self.split.targets, [recommender]):
            targets, histories = zip(*batch, strict=True)
            for target, served in zip(
                target_ids(self.split, list(targets)),
                recommender.recommend(histories, 10),
                strict=True,
            ):
                listed = _ids(served)
                gains.append(1 / np.log2(2 + listed.index(target)) if target in listed else 0)
                own = unit[self.bundle.vocabulary.items(listed)]
                cosines.append((own @ own.T)[np.triu_indices(len(own), 1)].mean())
        return float(np.mean(gains)), float(np.mean(cosines))


if __name__ == "__main__":
    bench = Bench()
    bench.diversity()
    bench.new_items()
    bench.new_users()
