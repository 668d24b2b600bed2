from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, Self

from engine.config import configure
from engine.evaluation.report import Report
from engine.training.progress import silent
from schemas.errors import StreamrecError
from schemas.fields import parse_id
from schemas.recommendation import Recommendation
from stream_app.live.recommenders import CurrentRecommender
from stream_app.live.requests import NO_USER, Request, Surfaces, rank_request, related_request
from stream_app.report.evaluation import Method, evaluate_store
from stream_app.settings import Settings, load_settings
from stream_app.store.stores import Stores

Id = str | int


def open(config: str | PathLike[str] | None = None, **settings: Any) -> Model:
    """Opens a store with its active model, as the command line does.

    The settings come from the keywords, the environment, and `config` or `streamrec.toml`.
    """
    loaded = load_settings(Path(config) if config else None, **settings)
    return Model(loaded, Stores(loaded))


class Model:
    """Makes the lists that the worker and the API would. Use it from one thread at a time.

    Each call reads the store, so it follows new events, swaps and takedowns. The methods share
    their keywords with the HTTP API: `surface`, `filter`, `exclude`, `context` and `reasons`.
    """

    def __init__(
        self, settings: Settings, stores: Stores, folder: TemporaryDirectory[str] | None = None
    ) -> None:
        self._settings, self._stores, self._folder = settings, stores, folder
        self._surfaces, self._current = Surfaces(settings), CurrentRecommender(settings, stores)

    def recommend(
        self,
        user_id: Id | None = None,
        k: int | None = None,
        *,
        events: Iterable[Id | Mapping[str, Any]] = (),
        surface: str | None = None,
        filter: str | None = None,
        exclude: Iterable[Id] = (),
        context: Mapping[str, Any] | None = None,
        reasons: bool | None = None,
        queue: int | None = None,
    ) -> Recommendation:
        """Returns a user's list, as if `events` had just happened. A bare item id is a click."""
        ask = self._surfaces.ask(surface, k, filter, (), _ids(exclude), reasons, queue, context)
        records = [each if isinstance(each, Mapping) else {"item_id": str(each)} for each in events]
        supposed = self._surfaces.supposed_events(records)
        return self._current.answer(Request(_user(user_id), ask, supposed))

    def related(
        self,
        item_id: Id,
        k: int | None = None,
        *,
        user_id: Id | None = None,
        surface: str | None = None,
        filter: str | None = None,
        exclude: Iterable[Id] = (),
        context: Mapping[str, Any] | None = None,
        reasons: bool | None = None,
    ) -> Recommendation:
        """Returns items to show beside one, in a user's order if one is given."""
        ask = self._surfaces.ask(surface, k, filter, (), _ids(exclude), reasons, None, context)
        return self._current.answer(
            related_request(parse_id(item_id, "item_id"), _user(user_id), ask)
        )

    def rank(
        self,
        user_id: Id | None,
        item_ids: Iterable[Id],
        k: int | None = None,
        *,
        surface: str | None = None,
        filter: str | None = None,
        context: Mapping[str, Any] | None = None,
        reasons: bool | None = None,
    ) -> Recommendation:
        """Returns up to 1,000 given items in a user's order. Unknown ids come last, flagged."""
        ask = self._surfaces.ask(surface, k, filter, (), (), reasons, None, context)
        return self._current.answer(rank_request(_user(user_id), _ids(item_ids), ask, k))

    def evaluate(
        self,
        k: int = 10,
        *,
        split: Literal["time", "leave-one-out"] = "time",
        test_share: float = 0.1,
    ) -> Report:
        """Trains a model like this one on the earlier events, and measures it on the later ones.

        The active model has learned from those later events, so it cannot be judged on them.
        """
        if split not in ("time", "leave-one-out") or not 0 < test_share < 1 or k < 1:
            raise StreamrecError(
                "give a split of time or leave-one-out, a share below 1 and a positive k"
            )
        config = configure("quick", {})
        if version := self._stores.deployments.current().active.version:
            config = self._stores.registry.version(version).manifest.facts.requested
        method = Method(split, test_share, None, k)
        return evaluate_store(self._settings, self._stores, config, method, silent)

    def close(self) -> None:
        """Closes the database, and deletes it if `fit` made it in a temporary folder."""
        self._stores.database.engine.dispose()
        if self._folder:
            self._folder.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _user(user_id: Id | None) -> str:
    return NO_USER if user_id is None else parse_id(user_id, "user_id")


def _ids(item_ids: Iterable[Id]) -> list[str]:
    given = [item_ids] if isinstance(item_ids, str) else item_ids
    return [parse_id(item_id, "item_id") for item_id in given]
