"""Commands that score, through the same Recommender as the worker."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import batched
from typing import TYPE_CHECKING, Annotated

import typer

from schemas.errors import StreamrecError
from schemas.limits import MAX_LIST_ITEMS, MAX_QUEUE_ITEMS
from stream_app.cli import options
from stream_app.cli.options import KAFKA, STORE, assignments, given_ids, with_settings

if TYPE_CHECKING:
    from schemas.recommendation import Recommendation, ScoredItem
    from stream_app.live.requests import Request
    from stream_app.settings import Settings
    from stream_app.store.stores import Stores

_USERS_AT_ONCE = 256
_ONE_OFF_CACHE_MB = 64  # each user is scored once, so a larger cache would only take memory
_Length = Annotated[
    int | None, typer.Option("--k", min=1, max=MAX_LIST_ITEMS, help="Items in a list.")
]
_Surface = Annotated[str | None, typer.Option(help="Whose settings apply.")]
_Filter = Annotated[
    str | None, typer.Option("--filter", help="A condition on items' fields, as in `price < 20`.")
]


@with_settings(*STORE, *KAFKA, "backend")
def recommend(
    settings: Settings,
    users: Annotated[list[str] | None, typer.Argument(help="User ids.")] = None,
    everyone: Annotated[bool, typer.Option("--all", help="Every stored user.")] = False,
    k: _Length = None,
    surface: _Surface = None,
    condition: _Filter = None,
    category: Annotated[
        list[str] | None, typer.Option(help="Only items with one of these.")
    ] = None,
    exclude: Annotated[list[str] | None, typer.Option(help="An item to leave out.")] = None,
    reasons: Annotated[
        bool, typer.Option("--reasons", help="Add the events behind each item.")
    ] = False,
    queue: Annotated[
        int | None,
        typer.Option(min=0, max=MAX_QUEUE_ITEMS, help="Add a play-next queue of so many."),
    ] = None,
    as_json: options.AsJson = False,
    publish: Annotated[
        bool, typer.Option("--publish", help="Also send the lists to Kafka.")
    ] = False,
) -> None:
    """Print what the worker would publish now: tables in a terminal, otherwise JSON lines."""
    if bool(users) == everyone:
        raise StreamrecError("give either user ids or --all")
    if publish and (category or exclude or condition):
        raise StreamrecError("--publish would replace users' lists with filtered ones")
    if publish and surface:
        raise StreamrecError("--publish covers every published surface, so it takes no --surface")
    from stream_app.cli.output import out, print_json, progress_bars
    from stream_app.live.requests import Surfaces
    from stream_app.operations.republishing import current_lists
    from stream_app.store.stores import Stores

    stores = Stores(settings)
    ask = Surfaces(settings).ask(
        surface, k, condition, category or (), exclude or (), reasons or None, queue
    )
    with ExitStack() as stack:
        make = stack.enter_context(current_lists(_one_off(settings), stores, ask, publish))
        bars = everyone and not out.is_terminal
        progress = stack.enter_context(progress_bars()) if bars else lambda stage, done: None
        pages = (
            batched(given_ids(users, None, "user"), _USERS_AT_ONCE)
            if users
            else _all_users(stores, progress)
        )
        for lists in map(make, pages):
            if as_json or not out.is_terminal:
                print_json(lists)
            else:
                for each in lists:
                    _print_list(stores, each)


@with_settings(*STORE, "backend")
def related(
    settings: Settings,
    item: str,
    user: Annotated[str | None, typer.Option(help="Order them for this user.")] = None,
    k: _Length = None,
    surface: _Surface = None,
    condition: _Filter = None,
    as_json: options.AsJson = False,
) -> None:
    """Print the items to show beside one."""
    from stream_app.live.requests import Surfaces, related_request

    (item,), user = given_ids([item], None, "item"), user and given_ids([user], None, "user")[0]
    request = related_request(item, user, Surfaces(settings).ask(surface, k, condition))
    _print_answer(settings, request, as_json)


@with_settings(*STORE, "backend")
def rank(
    settings: Settings,
    user: str,
    items: Annotated[list[str], typer.Argument(help="Up to 1,000 item ids.")],
    k: _Length = None,
    surface: _Surface = None,
    condition: _Filter = None,
    as_json: options.AsJson = False,
) -> None:
    """Print given items in a user's order. Ids that nothing is known of come last."""
    from stream_app.live.requests import Surfaces, rank_request

    (user,), ask = given_ids([user], None, "user"), Surfaces(settings).ask(surface, k, condition)
    _print_answer(settings, rank_request(user, given_ids(items, None, "item"), ask, k), as_json)


def _print_answer(settings: Settings, request: Request, as_json: bool) -> None:
    from stream_app.cli.output import out, print_json
    from stream_app.live.recommenders import CurrentRecommender
    from stream_app.store.stores import Stores

    stores = Stores(settings)
    served = CurrentRecommender(_one_off(settings), stores).answer(request)
    if as_json or not out.is_terminal:
        print_json([served])
    else:
        _print_list(stores, served)


def republish_recent(settings: Settings, stores: Stores, users: int, rate: float) -> None:
    from stream_app.cli.output import progress_bars
    from stream_app.operations.republishing import current_lists, paced

    recent, done = stores.events.recent_users(users), 0
    with (
        current_lists(_one_off(settings), stores, settings.ask(), publish=True) as make,
        progress_bars() as progress,
    ):
        for page in paced(recent, rate):
            done += len(make(page))
            progress("Republishing", done / len(recent))
    print(f"Republished {done:,} lists.")


def _all_users(stores: Stores, progress: Callable[[str, float], None]) -> Iterator[list[str]]:
    total, done, page = stores.events.user_count(), 0, [""]
    while page := stores.events.user_ids(page[-1], _USERS_AT_ONCE):
        yield page
        done += len(page)
        progress("Recommending", done / max(total, done))


def _print_list(stores: Stores, recommendation: Recommendation) -> None:
    from schemas.recommendation import scored_tasks
    from stream_app.cli.output import print_table

    listed = [*recommendation.items, *(recommendation.queue or ())]
    scores = ["score", "next", *scored_tasks(listed)]
    reasons = (each.item_id for item in listed for each in item.reasons or ())
    titles = stores.catalogue.titles({*(item.item_id for item in listed), *reasons})

    def row(item: ScoredItem) -> list[object]:
        because = (
            f"{each.type}: {titles.get(each.item_id, each.item_id)}" for each in item.reasons or ()
        )
        return [
            item.item_id,
            "(unknown)" if item.unknown else titles.get(item.item_id),
            *(getattr(item, name, None) for name in scores),
            "; ".join(because) or None,
        ]

    header = ["item", "title", *scores, "because of"]
    version = f" {recommendation.model_version}" if recommendation.strategy == "model" else ""
    title = f"user {recommendation.user_id} after {recommendation.sequence:,} events"
    title = title if recommendation.user_id else "any visitor"
    print_table(
        f"{title}: {recommendation.strategy}{version}", header, map(row, recommendation.items)
    )
    if recommendation.queue:
        print_table("play next", header, map(row, recommendation.queue))


@with_settings(*STORE, "backend")
def score(
    settings: Settings,
    file: Annotated[str, typer.Argument(help="Rows of user_id and item_id.")],
    column: options.ColumnFlags = None,
    encoding: options.EncodingFlag = options.UTF_8,
    as_json: options.AsJson = False,
) -> None:
    """Print given pairs' task scores in order: a table in a terminal, otherwise JSON lines."""
    from collections import defaultdict

    from msgspec.structs import replace

    from schemas.recommendation import scored_tasks
    from stream_app.cli.output import out, print_json, print_table, progress_bars
    from stream_app.ingest.records import FileReader, ReadOptions
    from stream_app.live.recommenders import CurrentRecommender
    from stream_app.store.stores import Stores

    reader = FileReader(file, ReadOptions(assignments(column, "--column"), encoding=encoding))
    pairs = list(reader.pairs())
    if reader.tally.rejected:  # or the lines printed would not match the file's
        raise StreamrecError(f"{file}: {reader.tally.first_rejection}")
    wanted = defaultdict(list)
    for user_id, item_id in pairs:
        wanted[user_id].append(item_id)

    stores = Stores(settings)
    recommender = CurrentRecommender(_one_off(settings), stores)()
    scores = {}
    with progress_bars() as progress:
        for page in batched(wanted, _USERS_AT_ONCE):
            for user_id, history in zip(page, stores.events.histories(page), strict=True):
                scores[user_id] = iter(recommender.score(history, wanted[user_id]))
            progress("Scoring", len(scores) / len(wanted))
    rows = (replace(next(scores[user_id]), user_id=user_id) for user_id, _ in pairs)
    if as_json or not out.is_terminal:
        print_json(rows)
    else:
        scored = list(rows)
        header = ["user_id", "item_id", *scored_tasks(scored), "unknown"]
        print_table(
            None, header, ([getattr(each, name, None) for name in header] for each in scored)
        )


def _one_off(settings: Settings) -> Settings:
    return settings.model_copy(update={"encoding_cache_mb": _ONE_OFF_CACHE_MB})
