"""Simulated listeners, for the demo, tests and load.

A listener has a taste in genres, and a few favourite artists whom they return to only now and
then, so that only a long history reveals them. A session mostly follows one artist's tracks. Some
tracks are shown and ignored; the others are clicked, and then perhaps played, favourited or
disliked. Listeners may also replay stretches of their own past, and flock to new releases.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from engine.arrays import Flags, Floats, Ints
from engine.log import EVENT_COLUMNS, Log
from schemas.catalogue import Item, User
from schemas.event_types import EventType

_GENRES = "Jazz Folk Techno Soul Metal Ambient Reggae Opera Blues Punk Disco Country".split()
_COUNTRIES = "BR DE IN JP NG US".split()
_ADJECTIVES = """Amber Broken Copper Distant Electric Faded Golden Hollow Idle Jagged Kind Lunar
    Midnight Northern Open Paper Quiet Restless Silver Tidal Velvet Wild Young""".split()
_THINGS = """Avenue Balcony Compass Daydream Engine Ferry Garden Harbour Island Journey Kite
    Lantern Mirror Notebook Orchard Postcard Quarry River Signal Tower Umbrella Valley Window
    Yard Zephyr Meadow Station Bridge Candle""".split()
_ANIMALS = """Badgers Cranes Dingoes Eels Foxes Geckos Herons Ibexes Jackals Koalas Lemurs Moths
    Newts Otters Pumas Ravens Swifts Tigers Wolves""".split()

_TRACKS_PER_ARTIST = 10
_FAVOURITE_ARTISTS = 3
_START_MS = 1_735_689_600_000
_MEAN_SESSION = 6
_NOT_REPLAYING = -1
_SPAN_MS = 90 * 24 * 3600 * 1000


@dataclass(frozen=True)
class Population:
    users: int = 1000
    items: int = 1000
    steps: int = 40  # tracks taken by each user
    impressions: bool = True
    loyalty: float = 0.3  # the share of sessions that go to a favourite artist
    routines: float = 0.0  # the share of sessions that replay the listener's own past, in order
    launches: float = 0.0  # the share of choices that go to a track released mid-stream
    seed: int = 0


def simulate(population: Population) -> Log:
    return _World(population).run()


class _World:
    def __init__(self, population: Population) -> None:
        self.population = population
        self.random = random = np.random.default_rng(population.seed)
        users, items = population.users, population.items
        self.artists = -(-items // _TRACKS_PER_ARTIST)
        self.genres = min(len(_GENRES), self.artists)
        self.appeal = random.normal(0, 0.6, items)
        self.durations_ms = random.integers(120_000, 360_000, items)
        self.countries = random.integers(0, len(_COUNTRIES), users)
        local_taste = random.normal(0, 0.7, (len(_COUNTRIES), self.genres))
        self.tastes = local_taste[self.countries] + random.normal(0, 1.2, (users, self.genres))
        self.favourites = random.integers(0, self.artists, (users, _FAVOURITE_ARTISTS))
        self.eagerness = random.normal(0, 0.7, users)
        self.everyone = np.arange(users)
        self.times = _START_MS + random.integers(0, _SPAN_MS // 10, users)
        self.frames: list[pl.DataFrame] = []
        self.past: list[Ints] = []  # everyone's track at each step
        self.replayed = np.full(users, _NOT_REPLAYING)  # the step of their past that each is at
        # Each artist's last track comes out in the log's last third, or after its end.
        late = np.arange(
            _TRACKS_PER_ARTIST - 1, items if population.launches else 0, _TRACKS_PER_ARTIST
        )
        self.late_tracks = late
        self.releases_ms = _START_MS + np.linspace(0.65, 1.5, len(late)) * _SPAN_MS

    def run(self) -> Log:
        population, random = self.population, self.random
        tracks = self._track_of(self._artist_by_taste())
        pause_ms = _SPAN_MS * _MEAN_SESSION / max(population.steps, _MEAN_SESSION)
        for _ in range(population.steps):
            if population.impressions:
                self._offer_something_else()
            tracks = self._on_offer(tracks)
            self._listen(tracks)
            self.past.append(tracks)
            new_session = self._chance(1 / _MEAN_SESSION)
            self.times += np.where(
                new_session, random.exponential(pause_ms, len(tracks)), 0
            ).astype(int)
            tracks = self._next_tracks(tracks, new_session)
            if population.routines:
                tracks = self._with_routines(tracks, new_session)
            if population.launches:
                tracks = self._with_launches(tracks)
        events = pl.concat(self.frames).sort("timestamp", maintain_order=True)
        events = events.with_columns(
            user_id=pl.format("u{}", "user_id"), item_id=pl.format("t{}", "item_id")
        )
        users = [User(f"u{n}", {"country": _COUNTRIES[c]}) for n, c in enumerate(self.countries)]
        return Log(
            events.cast(EVENT_COLUMNS), list(map(self._item, range(population.items))), users
        )

    def _next_tracks(self, tracks: Ints, new_session: Flags) -> Ints:
        artists, random = tracks // _TRACKS_PER_ARTIST, self.random
        along = (
            artists * _TRACKS_PER_ARTIST
            + (tracks + random.geometric(0.7, len(tracks))) % _TRACKS_PER_ARTIST
        )
        favourite = self.favourites[
            self.everyone, random.integers(0, _FAVOURITE_ARTISTS, len(tracks))
        ]
        fresh = np.where(self._chance(self.population.loyalty), favourite, self._artist_by_taste())
        artists = np.where(new_session, fresh, self._artist_in(artists % self.genres))
        stays = ~new_session & self._chance(0.6)
        return np.where(stays, along % self.population.items, self._track_of(artists))

    def _with_routines(self, tracks: Ints, new_session: Flags) -> Ints:
        starts = self.random.integers(0, len(self.past), len(tracks))
        starts[~self._chance(self.population.routines)] = _NOT_REPLAYING
        goes_on = np.where(self.replayed == _NOT_REPLAYING, _NOT_REPLAYING, self.replayed + 1)
        self.replayed = np.where(new_session, starts, goes_on)
        own = np.array(self.past)[self.replayed, self.everyone]
        return np.where(self.replayed == _NOT_REPLAYING, tracks, own)

    def _with_launches(self, tracks: Ints) -> Ints:
        released = np.searchsorted(self.releases_ms, self.times)
        latest = released - self.random.geometric(0.6, len(tracks))
        flocks = self._chance(self.population.launches) & (latest >= 0)
        return np.where(flocks, self.late_tracks[latest.clip(0)], tracks)

    def _on_offer(self, tracks: Ints) -> Ints:
        """Replaces a track that is not out yet with the one before it."""
        if not self.population.launches:
            return tracks
        is_late = np.isin(tracks, self.late_tracks)
        release_ms = self.releases_ms[np.where(is_late, tracks // _TRACKS_PER_ARTIST, 0)]
        on_offer: Ints = tracks - (is_late & (self.times < release_ms))
        return on_offer

    def _offer_something_else(self) -> None:
        tracks = self._on_offer(self.random.integers(0, self.population.items, len(self.everyone)))
        clicked = self._chance(_sigmoid(self._liking(tracks) - 3))
        self._emit(EventType.IMPRESSION, tracks, ~clicked)
        self.times += 2000
        self._listen(tracks, clicked)

    def _listen(self, tracks: Ints, who: Flags | None = None) -> None:
        who = np.ones(len(tracks), np.bool_) if who is None else who
        liking = self._liking(tracks)
        if self.population.impressions:
            self._emit(EventType.IMPRESSION, tracks, who)
        self.times += 1500
        self._emit(EventType.CLICK, tracks, who)
        played = who & self._chance(_sigmoid(liking - 0.5))
        share = _sigmoid(liking + self.random.normal(0, 1, len(tracks)))
        watch_ms = np.where(played, share * self.durations_ms[tracks], 0).astype(int)
        self.times += 1000 + watch_ms
        self._emit(EventType.PLAY, tracks, played, watch_ms)
        self.times += 500
        self._emit(EventType.FAVOURITE, tracks, played & self._chance(_sigmoid(liking - 4)))
        self._emit(EventType.DISLIKE, tracks, who & ~played & self._chance(_sigmoid(-liking - 3)))

    def _liking(self, tracks: Ints) -> Floats:
        artists = tracks // _TRACKS_PER_ARTIST
        loved = (self.favourites == artists[:, None]).any(1)
        taste = self.tastes[self.everyone, artists % self.genres]
        liking: Floats = 0.6 * taste + 2.5 * loved + self.appeal[tracks] + self.eagerness
        return liking

    def _artist_by_taste(self) -> Ints:
        return self._artist_in((self.tastes + self.random.gumbel(size=self.tastes.shape)).argmax(1))

    def _artist_in(self, genres: Ints) -> Ints:
        """A genre's first artists are its most popular."""
        in_genre = (self.artists - 1 - genres) // self.genres + 1
        ranks = (in_genre * self.random.random(len(genres)) ** 2).astype(int)
        artists: Ints = genres + self.genres * ranks
        return artists

    def _track_of(self, artists: Ints) -> Ints:
        places = (self.random.geometric(0.35, len(artists)) - 1) % _TRACKS_PER_ARTIST
        tracks: Ints = artists * _TRACKS_PER_ARTIST + places
        return tracks % self.population.items

    def _chance(self, probability: float | Floats) -> Flags:
        return self.random.random(len(self.everyone)) < probability

    def _emit(
        self, kind: EventType, tracks: Ints, who: Flags, watch_ms: Ints | None = None
    ) -> None:
        nothing = pl.lit(None, pl.Int64)
        frame = pl.DataFrame({"user_id": self.everyone[who], "item_id": tracks[who]})
        self.frames.append(
            frame.with_columns(
                type=pl.lit(int(kind), pl.Int8),
                timestamp=self.times[who],
                watch_ms=nothing if watch_ms is None else watch_ms[who],
                duration_ms=nothing if watch_ms is None else self.durations_ms[tracks[who]],
            )
        )

    def _item(self, track: int) -> Item:
        artist = track // _TRACKS_PER_ARTIST
        names = len(_ADJECTIVES) * len(_ANIMALS)
        creator = f"The {_ADJECTIVES[artist % len(_ADJECTIVES)]} {_ANIMALS[artist % len(_ANIMALS)]}"
        creator += f" {artist // names + 1}" if artist >= names else ""
        title = f"{_ADJECTIVES[7 * track % len(_ADJECTIVES)]} {_THINGS[track % len(_THINGS)]}"
        genre = _GENRES[artist % self.genres]
        return Item(
            f"t{track}",
            f"{title}, by {creator} ({genre})",
            [genre],
            creator,
            int(self.durations_ms[track]),
        )


def _sigmoid(x: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-x)))
