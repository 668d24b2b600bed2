"""Finds and opens files: local or behind an fsspec URL, plain or compressed."""

import lzma
import re
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from compression.zstd import ZstdError
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from tempfile import NamedTemporaryFile
from typing import IO, Any, NamedTuple
from urllib.parse import unquote

import fsspec
from fsspec.compression import compr as decompressors
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import infer_compression

from schemas.errors import StreamrecError

_DAMAGE = (EOFError, OSError, lzma.LZMAError, zipfile.BadZipFile, zlib.error, ZstdError)
_REFUSED = (".xlsx", ".xls", ".ods", ".numbers", ".tar", ".tgz", ".avro", ".orc")
_MARKER = re.compile(r"(^|/)[._][^/=]*(/|$)|_\$folder\$$")  # such as _SUCCESS and checksums
_TABLE_LOG = re.compile(r"/(_delta_log|\.hoodie)/|\.metadata\.json$")


class File(NamedTuple):
    system: Any  # None for a local one
    path: str
    name: str  # without what a URL may hold of secrets

    @property
    def partitions(self) -> dict[str, str]:
        """The columns that folders named `key=value` give to every row."""
        pairs = re.findall(r"(?:^|/)([^/=]+)=([^/]+)(?=/)", self.name)
        return {key: unquote(value) for key, value in pairs if "__HIVE_DEFAULT" not in value}

    @contextmanager
    def open(self) -> Iterator[tuple[IO[bytes], str, Callable[[], float]]]:
        """Gives its uncompressed bytes, the suffix of their format, and how far it is read."""
        name, compression = PurePosixPath(self.name.lower()), infer_compression(self.name.lower())
        with ExitStack() as stack:
            with _reaching("it") if self.system else ExitStack():
                opened = self.system.open(self.path) if self.system else Path(self.path).open("rb")  # noqa: SIM115
            raw = content = stack.enter_context(opened)
            if not raw.seekable():
                raise StreamrecError("a pipe cannot be read: save it to a file first")
            size = max(1, raw.seek(0, 2))
            raw.seek(0)
            try:
                if compression == "zip":
                    content = _only_member(stack.enter_context(zipfile.ZipFile(raw)))
                    name = PurePosixPath(content.name.lower())
                elif compression:
                    content, name = decompressors[compression](raw, mode="rb"), name.with_suffix("")
                if name.suffix in _REFUSED:
                    raise StreamrecError(
                        f"{name.suffix} files are not read: use CSV, TSV, JSON or Parquet"
                    )
                yield content, name.suffix, lambda: min(1, raw.tell() / size)
            except _DAMAGE as error:
                if not compression or getattr(error, "errno", None):
                    raise
                raise StreamrecError(f"it cannot be decompressed: {error}") from None

    @contextmanager
    def on_disk(self, content: IO[bytes]) -> Iterator[Path]:
        """Gives a local path, for a format that is not read from front to back."""
        if not self.system and not infer_compression(self.name.lower()):
            yield Path(self.path)
            return
        with NamedTemporaryFile() as copy:
            shutil.copyfileobj(content, copy)
            copy.flush()
            yield Path(copy.name)


def _only_member(archive: zipfile.ZipFile) -> IO[bytes]:
    names = [name for name in archive.namelist() if not re.search("/$|^__MACOSX/", name)]
    if len(names) != 1:
        raise StreamrecError(f"the archive holds {len(names)} files: unpack it, or zip each alone")
    return archive.open(names[0])


def is_glob(pattern: str) -> bool:
    magic = "*" in pattern if "://" in pattern else fsspec.core.has_magic(pattern)
    return magic and not Path(pattern).exists()


def find_files(pattern: str | Path) -> list[File]:
    """Returns a file, or those in a folder or that match a glob, in the order of their names."""
    pattern, shown = str(pattern), without_secrets(pattern)
    if not (is_glob(pattern) or "://" in pattern or Path(pattern).is_dir()):
        return [File(None, pattern, pattern)]
    with _reaching(shown):
        system, path = fsspec.url_to_fs(pattern)
        if is_glob(pattern):
            matches = _without_markers(system.glob(path), re.sub(r"[^/]*[*?[].*", "", path))
            paths = list(filter(system.isfile, matches)) or _inside(system, matches)
        else:
            is_folder = not pattern.startswith("http") and system.isdir(path)
            paths = _inside(system, [path]) if is_folder else [path]
    if not paths:
        raise StreamrecError(f"no file matches {shown}")
    if isinstance(system, LocalFileSystem):
        return [File(None, each, each) for each in paths]
    return [File(system, each, without_secrets(system.unstrip_protocol(each))) for each in paths]


def _inside(system: Any, folders: Iterable[str]) -> list[str]:
    paths = []
    for folder in folders:
        sizes = {path: own["size"] for path, own in system.find(folder, detail=True).items()}
        if any(map(_TABLE_LOG.search, sizes)):
            raise ValueError("a Delta, Hudi or Iceberg table keeps deleted rows, so export it")
        paths += _without_markers(filter(sizes.get, sizes), folder)
    return paths


def _without_markers(paths: Iterable[str], folder: str) -> list[str]:
    return sorted(path for path in paths if not _MARKER.search(path.removeprefix(folder)))


def without_secrets(pattern: str | Path) -> str:
    url = str(pattern)
    return re.sub(r"(?<=://)[^/]*@", "", url).partition("?")[0] if "://" in url else url


@contextmanager
def _reaching(shown: str) -> Iterator[None]:
    try:
        yield
    except (ImportError, ValueError) as error:
        raise StreamrecError(f"{shown} cannot be opened: {error}") from None
    except Exception as error:  # each file system has its own, whose text may repeat the URL
        raise StreamrecError(f"{shown} cannot be opened: {type(error).__name__}") from None
