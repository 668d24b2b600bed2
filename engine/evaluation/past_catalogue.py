"""The catalogue as it stood during a test, as far as today's records and the log can tell."""

from collections.abc import Iterable

from msgspec.structs import replace

from engine.evaluation.split import Split
from engine.rules.catalogue import Change


class PastCatalogue:
    """An item that the test's users took was on offer then, whatever its record says today.

    If it has no earlier event, its record is held back until its first, since it may not have
    existed before.
    """

    def __init__(self, split: Split) -> None:
        data, item_ids = split.data, split.data.catalogue.vocabulary.item_ids
        tested = set(item_ids[data.items[split.is_test]].tolist())
        later = tested - set(item_ids[data.items[~split.is_test]].tolist())
        self.at_the_cut: list[Change] = []
        self._held_back: dict[str, Change] = {}
        for item in split.log.items:
            record = replace(item, available=True) if item.item_id in tested else item
            if item.item_id in later and data.is_chronological:
                self._held_back[item.item_id] = Change(item.item_id, record)
            else:
                self.at_the_cut.append(Change(item.item_id, record))

    def released_by(self, item_ids: Iterable[str]) -> list[Change]:
        """Returns the records that these items' events bring with them."""
        return [self._held_back.pop(each) for each in item_ids if each in self._held_back]
