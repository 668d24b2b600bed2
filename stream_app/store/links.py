"""The rules by which `identify` joins ids. They only compute.

An id that has joined a user has a link to that user, and is among the user's aliases. A link never
leads to another link.
"""

from dataclasses import dataclass, field
from enum import Enum

import msgspec
from msgspec.structs import replace

from schemas.event import Event

MAX_IDS = 256  # of one user, with their own
MAX_MOVED_EVENTS = 250_000  # of a history that one transaction has to store anew


class Outcome(Enum):
    JOINED = "joined"
    REPEATED = "repeated"
    SHARED = "shared"
    BOTH_KNOWN = "both_known"
    TOO_MANY = "too_many"
    NOT_A_USER = "not_a_user"
    TOO_LONG = "too_long"


REFUSALS = {
    Outcome.BOTH_KNOWN: "user_id and previous_id are two known users, who are never joined",
    Outcome.TOO_MANY: f"the user would have over {MAX_IDS} ids",
    Outcome.NOT_A_USER: "user_id is an id that several users share",
    Outcome.TOO_LONG: f"the history of previous_id has over {MAX_MOVED_EVENTS:,} events",
}


class Link(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    to: str
    since_ms: int  # the time of the earliest identify
    shared_ms: int | None = None  # that of the earliest one by another user
    latest_ms: int = 0  # that of the latest one that was dated ahead, for an erasure's marker

    @property
    def is_shared(self) -> bool:
        return self.shared_ms is not None


decode_link = msgspec.json.Decoder(Link).decode


@dataclass
class Links:
    """What is known of some ids. An id that it does not name has no link and no aliases."""

    links: dict[str, Link] = field(default_factory=dict)
    aliases: dict[str, frozenset[str]] = field(default_factory=dict)
    too_long: set[str] = field(default_factory=set)  # the users whose events cannot be moved

    def copy(self) -> Links:
        return Links(dict(self.links), dict(self.aliases), self.too_long)

    def user_of(self, any_id: str) -> str:
        """Returns whose history an id stands for now. One that is shared stands for itself."""
        link = self.links.get(any_id)
        return link.to if link and not link.is_shared else any_id

    def owner_of(self, sent_as: str, own_ms: int) -> str:
        """Returns whose history an event belongs to."""
        link = self.links.get(sent_as)
        if link and (link.shared_ms is None or own_ms <= link.shared_ms):
            return link.to
        return sent_as

    def aliases_of(self, user_id: str) -> frozenset[str]:
        return self.aliases.get(user_id, frozenset())

    def differing(self, other: Links) -> set[str]:
        """Returns the ids whose link or aliases are not the same in both."""
        links = self.links.items() ^ other.links.items()
        aliases = self.aliases.items() ^ other.aliases.items()
        return {any_id for any_id, _ in (*links, *aliases)}

    def identify(self, event: Event, now_ms: int) -> Outcome:
        assert event.previous_id is not None
        previous, time_ms = event.previous_id, event.timestamp
        user_id = self.owner_of(event.user_id, time_ms)
        if previous in (user_id, event.user_id):
            return Outcome.REPEATED
        if user_id in self.links:
            return Outcome.NOT_A_USER
        if previous in self.links:
            outcome = self._claim_again(previous, user_id, time_ms)
        else:
            outcome = self._join(previous, user_id, time_ms)
        if time_ms > now_ms and (link := self.links.get(previous)):
            self.links[previous] = replace(link, latest_ms=max(link.latest_ms, time_ms))
        return outcome

    def unlink(self, alias: str) -> None:
        user_id = self.links.pop(alias).to
        if others := self.aliases.pop(user_id, frozenset()) - {alias}:
            self.aliases[user_id] = others

    def _join(self, previous: str, user_id: str, time_ms: int) -> Outcome:
        if previous in self.too_long:
            return Outcome.TOO_LONG
        followers = self.aliases_of(previous)
        if followers and self.aliases_of(user_id):
            return Outcome.BOTH_KNOWN
        if not self._has_room(user_id, 1 + len(followers)):
            return Outcome.TOO_MANY
        self.aliases.pop(previous, None)
        for alias in followers & self.links.keys():
            self._link(alias, replace(self.links[alias], to=user_id))
        self._link(previous, Link(user_id, time_ms))
        return Outcome.JOINED

    def _claim_again(self, previous: str, user_id: str, time_ms: int) -> Outcome:
        """The times decide who had an id first, and not the order in which workers get to them."""
        link = self.links[previous]
        if link.to == user_id:
            self.links[previous] = replace(link, since_ms=min(link.since_ms, time_ms))
            return Outcome.REPEATED
        if link.shared_ms is not None and time_ms >= link.shared_ms:
            return Outcome.REPEATED
        if link.to in self.too_long:
            return Outcome.TOO_LONG
        if time_ms >= link.since_ms:
            self.links[previous] = replace(link, shared_ms=time_ms)
            return Outcome.SHARED
        if not self._has_room(user_id, 1):
            return Outcome.TOO_MANY
        self.unlink(previous)
        self._link(previous, Link(user_id, time_ms, link.since_ms, link.latest_ms))
        return Outcome.SHARED

    def _has_room(self, user_id: str, more: int) -> bool:
        return 1 + len(self.aliases_of(user_id)) + more <= MAX_IDS

    def _link(self, alias: str, link: Link) -> None:
        self.links[alias] = link
        self.aliases[link.to] = self.aliases_of(link.to) | {alias}
