"""Each graph's tensors, and the range of sizes that a device must be ready for."""

from dataclasses import dataclass
from typing import NamedTuple

from engine import features as f
from engine.arrays import power_of_two
from engine.config import Config
from engine.runtime.tables import RankTables

Shape = tuple[int, ...]

RESIDENT = ("input_vectors", *RankTables._fields)
OUTPUTS = {"encode": ["vectors"], "rank": ["scores", "attention"]}

_FEW_CANDIDATES, _MOST_CANDIDATES = 64, 4096
_ATTENTION_CELLS = 1 << 24  # of one head in a batch of self-attention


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
    layout: f.Layout
    items: int  # with the unknown one and the rows for new items
    users: int  # in the largest batch

    def profiles(self, graph: str) -> list[Profile]:
        """Ranges of lengths that follow one another. The longer takes fewer users."""
        one, usual = Size(1, 1), min(self.users, 256)
        if graph == "encode":
            model = self.config.model
            reach = model.reach()
            cells = reach * (model.width if model.attention == "inputs" else power_of_two(reach))
            users = min(self.users, max(1, _ATTENTION_CELLS // cells))
            smallest = Size(1, model.shortest_input)
            return [Profile(smallest, Size(min(users, usual), reach), Size(users, reach))]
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
                "counts": Spec((users, len(self.layout.counts)), "float32"),
                "profiles": Spec((users, f.MAX_ATTRIBUTES + len(self.layout.situations)), "int32"),
                "candidates": Spec(size, "int32"),
                "match_items": Spec(matches, "int32"),
                "match_contexts": Spec(matches, "int32"),
                "match_similarities": Spec(matches, "float32"),
                "signals": Spec((*size, len(self.layout.signals)), "float32"),
            }
        return {
            "tokens": Spec((*size, 1 + len(self.layout.token_limits)), "int32"),
            "positions": Spec(size, "int32"),
        }

    def resident(self) -> dict[str, Spec]:
        """The inputs that stay on the device."""
        width = self.config.model.width
        widths = (width, width, self.config.ranker.width, self.layout.item_statistics)
        return {
            name: Spec((self.items, columns), "float32")
            for name, columns in zip(RESIDENT, widths, strict=True)
        }

    def outputs(self, graph: str, size: Size) -> dict[str, Spec]:
        """Those that return to the host."""
        if graph != "rank":
            return {"vectors": Spec((size.users, self.config.model.width), "float32")}
        return {
            "scores": Spec((*size, 1 + len(self.layout.tasks)), "float32"),
            "attention": Spec((*size, self.config.ranker.heads, self.config.gsu.events), "float32"),
        }
