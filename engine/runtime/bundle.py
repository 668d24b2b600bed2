"""A trained model as a folder of plain files. Nothing in it is pickled."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import msgspec
from safetensors.numpy import load_file

from engine.arrays import Array
from engine.config import Config
from engine.runtime.tables import Tables
from engine.search.index import ItemIndex
from engine.vocabulary import Names, Vocabulary
from schemas.errors import StreamrecError
from schemas.recommendation import ScoresGiven

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
VOCABULARY = "vocabulary.json"
WEIGHTS = "weights.safetensors"
TABLES = "tables.safetensors"
PROBES = "probes.safetensors"
INDEX = "index.safetensors"


class BundleError(StreamrecError):
    pass


def files_of(config: Config) -> list[str]:
    """All but the manifest."""
    return [
        VOCABULARY,
        WEIGHTS,
        TABLES,
        PROBES,
        INDEX,
        *(f"{each}.onnx" for each in config.model.graphs),
    ]


class Facts(msgspec.Struct):
    """What training found out about the log and the model."""

    events: int
    users: int
    items: int
    newest_timestamp: int
    repeat_share: float
    exclude_seen: bool
    scores_given: ScoresGiven
    tasks: list[str]
    metrics: dict[str, float]
    requested: Config  # before the data chose what it left open


class Manifest(msgspec.Struct):
    format_version: int
    config: Config
    facts: Facts
    checksums: dict[str, str]


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    vocabulary: Vocabulary
    tables: Tables
    graphs: dict[str, bytes]
    weights: dict[str, Array]
    probes: dict[str, Array]
    index: ItemIndex | None  # left unread where an exact product is faster

    @classmethod
    def load(cls, folder: Path) -> "Bundle":
        manifest = verified_manifest(folder)
        config = manifest.config
        indexed = config.retrieval.uses_index(manifest.facts.items)
        tables = Tables.of(load_file(folder / TABLES))
        return cls(
            manifest,
            Vocabulary(msgspec.json.decode((folder / VOCABULARY).read_bytes(), type=Names)),
            tables,
            {graph: (folder / f"{graph}.onnx").read_bytes() for graph in config.model.graphs},
            load_file(folder / WEIGHTS),
            load_file(folder / PROBES),
            load_index(folder, tables) if indexed else None,
        )


def load_index(folder: Path, tables: Tables) -> ItemIndex:
    return ItemIndex.of(tables.rank.item_vectors, load_file(folder / INDEX)["cells"])


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class _Format(msgspec.Struct):
    format_version: int


def read_manifest(text: bytes | str) -> Manifest:
    try:
        version = msgspec.json.decode(text, type=_Format).format_version
        if version > FORMAT_VERSION:
            raise BundleError(
                f"the bundle has format {version}, and this streamrec reads up to {FORMAT_VERSION}"
            )
        return msgspec.json.decode(text, type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BundleError(f"the bundle's {MANIFEST} is damaged: {error}") from None


def verified_manifest(folder: Path) -> Manifest:
    def present(name: str) -> Path:
        if not (folder / name).is_file():
            raise BundleError(f"the bundle has no {name}")
        return folder / name

    manifest = read_manifest(present(MANIFEST).read_bytes())
    for name in files_of(manifest.config):
        if checksum(present(name)) != manifest.checksums.get(name):
            raise BundleError(f"the bundle's {name} does not match its checksum")
    return manifest
