"""Each graph's tensors, and the range of sizes that a device must be ready for."""

from dataclasses import dataclass
from typing import NamedTuple

from engine import features as f
from engine.arrays import power_of_two
from engine.config import Config
from engine.runtime.tables import RankTables
from schemas.recommendation import TASKS

Shape = tuple[int, ...]

_FEW_CANDIDATES, _MOST_CANDIDATES = 64, 4096
_ATTENTION_CELLS = 1 << 24  # of one head in a prefill


class Size(NamedTuple):
    users: int
    length: int  # tokens, or candidates


class Profile(NamedTuple):
    smallest: Size
    usual: Size
    largest: Size


class Spec(NamedTuple):
    shape: Shape
    dtype: str


@dataclass(frozen=True)
class Signatures:
    config: Config
    items: int
    slots: int
    users: int  # in the largest batch

    def profiles(self, graph: str) -> list[Profile]:
        """Ranges of lengths that follow one another. The longer takes fewer users."""
        one, usual = Size(1, 1), min(self.users, 256)
        if graph == "step":
            return [Profile(one, Size(usual, 1), Size(self.users, 1))]
        if graph == "prefill":
            reach = self.config.model.reach()
            users = min(self.users, max(1, _ATTENTION_CELLS // power_of_two(reach) ** 2))
            return [Profile(one, Size(min(users, 16), reach), Size(users, reach))]
        few = max(1, self.users * _FEW_CANDIDATES // _MOST_CANDIDATES)
        return [
            Profile(one, Size(usual, 48), Size(self.users, _FEW_CANDIDATES)),
            Profile(Size(1, _FEW_CANDIDATES + 1), Size(1, 256), Size(few, _MOST_CANDIDATES)),
        ]

    def profile_of(self, graph: str, length: int) -> int:
        return sum(length > profile.largest.length for profile in self.profiles(graph))

    def batch(self, graph: str, size: Size) -> dict[str, Spec]:
        """The inputs that change with each batch."""
        users, matches = size.users, (*size, self.config.gsu.events)
        if graph == "rank":
            return {
                "user_vectors": Spec((users, self.config.model.width), "float32"),
                "counts": Spec((users, f.USER_COUNTS), "float32"),
                "profiles": Spec((users, f.MAX_ATTRIBUTES), "int32"),
                "candidates": Spec(size, "int32"),
                "match_items": Spec(matches, "int32"),
                "match_contexts": Spec(matches, "int32"),
                "match_similarities": Spec(matches, "float32"),
                "signals": Spec((*size, f.SIGNALS), "float32"),
            }
        return {
            "tokens": Spec((*size, f.TOKEN_MINUTE), "int32"),
            "positions": Spec(size, "int32"),
            "slots": Spec((users,), "int32"),
        }

    def resident(self) -> dict[str, Spec]:
        """The inputs that stay on the device."""
        model = self.config.model
        widths = (model.width, self.config.ranker.width, f.ITEM_STATISTICS)
        slots, rows, *row = model.cache_shape(self.slots)
        return {"cache": Spec((slots * rows, *row), model.cache_dtype)} | {
            name: Spec((self.items, width), "float32")
            for name, width in zip(RankTables._fields, widths, strict=True)
        }

    def outputs(self, graph: str, size: Size) -> dict[str, Spec]:
        """Those that return to the host."""
        if graph != "rank":
            return {"vectors": Spec((size.users, self.config.model.width), "float32")}
        return {
            "scores": Spec((*size, 1 + len(TASKS)), "float32"),
            "attention": Spec((*size, self.config.ranker.heads, self.config.gsu.events), "float32"),
        }

    def entries(self, size: Size) -> Spec:
        """The encoder's other output, which goes into the cache."""
        users, rows, heads, window, head_width = self.config.model.cache_shape(size.users)
        return Spec(
            (users, rows, heads, min(window, size.length), head_width),
            self.config.model.cache_dtype,
        )
