"""Finds our messages in records of the user's own shape. Topics and files share these rules."""

from schemas.mapping.catalogue import CatalogueMapping
from schemas.mapping.events import EventMapping
from schemas.mapping.paths import SkippedError

__all__ = ["CatalogueMapping", "EventMapping", "SkippedError"]
