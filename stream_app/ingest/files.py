"""Finds and opens files: local or behind an fsspec URL, plain or compressed."""

import gzip
import lzma
import re
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import NamedTemporaryFile
from typing import IO, Any

import fsspec
from fsspec.compression import compr as decompressors
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import infer_compression

from schemas.errors import StreamrecError

_DAMAGE = (EOFError, gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile, zlib.error)
_SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers")


@dataclass(frozen=True)
class File:
    system: Any
    path: str
    name: str  # without what a URL may hold of secrets

    def __str__(self) -> str:
        return self.name

    @property
    def _plain_name(self) -> PurePosixPath:
        return PurePosixPath(self.name.lower())

    @contextmanager
    def open(self) -> Iterator[tuple[IO[bytes], str, Callable[[], float]]]:
        """Its uncompressed bytes, the suffix that tells their format, and how far it is read."""
        name, compression = self._plain_name, infer_compression(self._plain_name.name)
        with ExitStack() as stack:
            raw = content = stack.enter_context(self._raw())
            size = max(1, raw.seek(0, 2))
            raw.seek(0)
            try:
                if compression == "zip":
                    archive = stack.enter_context(zipfile.ZipFile(raw))
                    member = _only_member(archive)
                    content, name = archive.open(member), PurePosixPath(member.lower())
                elif compression:
                    content, name = decompressors[compression](raw, mode="rb"), name.with_suffix("")
                if name.suffix in (*_SPREADSHEETS, ".tar", ".tgz"):
                    raise StreamrecError(
                        f"{name.suffix} files are not read: use CSV, TSV, JSON Lines or Parquet"
                    )
                yield content, name.suffix, lambda: min(1, raw.tell() / size)
            except Exception as error:
                is_bz2_damage = compression == "bz2" and type(error) is OSError and not error.errno
                if not (
                    isinstance(error, _DAMAGE)
                    or is_bz2_damage
                    or type(error).__name__ == "ZstdError"
                ):
                    raise
                raise StreamrecError(f"it cannot be decompressed: {error}") from None

    @contextmanager
    def on_disk(self, content: IO[bytes]) -> Iterator[Path]:
        """For a format that is not read from front to back."""
        if isinstance(self.system, LocalFileSystem) and not infer_compression(
            self._plain_name.name
        ):
            yield Path(self.path)
            return
        with NamedTemporaryFile() as copy:
            shutil.copyfileobj(content, copy)
            copy.flush()
            yield Path(copy.name)

    def _raw(self) -> IO[bytes]:
        if isinstance(self.system, LocalFileSystem):
            raw: IO[bytes] = Path(self.name).open("rb")  # noqa: SIM115
        else:
            with _reaching("it"):
                raw = self.system.open(self.path, "rb")
        if not raw.seekable():
            raw.close()
            raise StreamrecError("a pipe cannot be read: save it to a file first")
        return raw


def _only_member(archive: zipfile.ZipFile) -> str:
    members = [
        name
        for name in archive.namelist()
        if not name.endswith("/") and not name.startswith("__MACOSX/")
    ]
    if len(members) != 1:
        raise StreamrecError(
            f"the archive holds {len(members)} files: unpack it, or zip each alone"
        )
    return members[0]


def find_files(patterns: Iterable[str | Path]) -> list[File]:
    """A pattern's files in the order of their names."""
    files = []
    for pattern in map(str, patterns):
        if Path(pattern).exists() or not ("://" in pattern or fsspec.core.has_magic(pattern)):
            files.append(File(LocalFileSystem(), pattern, pattern))
            continue
        shown = _without_secrets(pattern)
        with _reaching(shown):
            system, path = fsspec.url_to_fs(pattern)
            is_glob = "*" in path or ("://" not in pattern and fsspec.core.has_magic(path))
            paths = sorted(filter(system.isfile, system.glob(path))) if is_glob else [path]
        if not paths:
            raise StreamrecError(f"no file matches {shown}")
        local = isinstance(system, LocalFileSystem)
        files += [
            File(system, each, each if local else _without_secrets(system.unstrip_protocol(each)))
            for each in paths
        ]
    return files


def one_file(pattern: str | Path) -> File:
    first, *others = find_files([pattern])
    if others:
        raise StreamrecError(f"{1 + len(others)} files match, and this takes one")
    return first


def _without_secrets(url: str) -> str:
    return re.sub(r"(?<=://)[^/]*@", "", url).partition("?")[0] if "://" in url else url


@contextmanager
def _reaching(shown: str) -> Iterator[None]:
    try:
        yield
    except (ImportError, ValueError) as error:
        raise StreamrecError(f"{shown} cannot be opened: {error}") from None
    except Exception as error:  # each file system has its own, whose text may repeat the URL
        raise StreamrecError(f"{shown} cannot be opened: {type(error).__name__}") from None
