"""A trained model as a folder of plain files. Nothing in it is pickled."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import msgspec
from safetensors.numpy import load_file

from engine.arrays import Array, Floats
from engine.config import Config
from engine.features import Layout
from engine.runtime import format_1
from engine.runtime.tables import Tables
from engine.search.index import ItemIndex
from engine.search.mixture import Source, fixed_turns
from engine.text import sentence_model
from engine.text.encoder import TextEncoder, TextSource
from engine.vocabulary import Names, Vocabulary
from schemas.errors import StreamrecError
from schemas.recommendation import ScoresGiven

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
VOCABULARY = "vocabulary.json"
WEIGHTS = "weights.safetensors"
TABLES = "tables.safetensors"
PROBES = "probes.safetensors"
INDEX = "index.safetensors"


class BundleError(StreamrecError):
    pass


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
    sources: list[tuple[Source, int]] = []  # the turns in which they give candidates
    live_counts: bool = False
    text: TextSource | None = None
    items_with_text: int = 0


class Manifest(msgspec.Struct):
    format_version: int
    config: Config
    facts: Facts
    checksums: dict[str, str]
    layout: Layout = format_1.LAYOUT

    @property
    def graph_files(self) -> dict[str, str]:
        encode = format_1.ENCODE_GRAPH if self.format_version == 1 else "encode.onnx"
        return {"encode": encode, "rank": "rank.onnx"}

    @property
    def files(self) -> list[str]:
        """All that are read, but the manifest."""
        own = [VOCABULARY, WEIGHTS, TABLES, PROBES, INDEX, *self.graph_files.values()]
        return own + self.text_files

    @property
    def text_files(self) -> list[str]:
        return list(sentence_model.FILES) if self.facts.text == "sentence model" else []


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    vocabulary: Vocabulary
    tables: Tables
    input_vectors: Floats  # the items as the encoder's graph takes them
    graphs: dict[str, bytes]
    weights: dict[str, Array]
    probes: dict[str, Array]
    index: ItemIndex | None  # left unread where an exact product is faster
    text_encoder: TextEncoder | None

    @classmethod
    def load(cls, folder: Path) -> Bundle:
        manifest = verified_manifest(folder)
        config, is_old = manifest.config, manifest.format_version == 1
        indexed = config.retrieval.uses_index(manifest.facts.items)
        arrays, probes = load_file(folder / TABLES), load_file(folder / PROBES)
        tables = Tables.of(format_1.upgraded_tables(arrays) if is_old else arrays)
        return cls(
            manifest,
            Vocabulary(msgspec.json.decode((folder / VOCABULARY).read_bytes(), type=Names)),
            tables,
            arrays.get("input_vectors", tables.rank.item_vectors),
            {graph: (folder / file).read_bytes() for graph, file in manifest.graph_files.items()},
            load_file(folder / WEIGHTS),
            format_1.upgraded_probes(probes) if is_old else probes,
            load_index(folder, tables) if indexed else None,
            _text_encoder(folder, manifest, tables),
        )


def _text_encoder(folder: Path, manifest: Manifest, tables: Tables) -> TextEncoder | None:
    if not manifest.facts.text:
        return None
    files = {name: (folder / name).read_bytes() for name in manifest.text_files}
    model = sentence_model.SentenceModel(files) if files else None
    return TextEncoder(manifest.facts.text, tables.text_weights, model)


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
        manifest = msgspec.json.decode(text, type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BundleError(f"the bundle's {MANIFEST} is damaged: {error}") from None
    if version == 1:
        manifest.config = format_1.upgraded_config(manifest.config)
        manifest.facts.requested = format_1.upgraded_request(manifest.facts.requested)
        manifest.facts.sources = fixed_turns(manifest.config.retrieval)
    return manifest


def verified_manifest(folder: Path) -> Manifest:
    def present(name: str) -> Path:
        if not (folder / name).is_file():
            raise BundleError(f"the bundle has no {name}")
        return folder / name

    manifest = read_manifest(present(MANIFEST).read_bytes())
    for name in manifest.files:
        if checksum(present(name)) != manifest.checksums.get(name):
            raise BundleError(f"the bundle's {name} does not match its checksum")
    return manifest
