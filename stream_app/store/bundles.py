"""The model store: a folder for each version, on disk or behind any fsspec URL."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory

import fsspec

from engine.runtime.bundle import MANIFEST, Bundle, BundleError, Manifest, read_manifest
from schemas.errors import StreamrecError
from stream_app.settings import Settings
from stream_app.store.registry import Origin, Registry, State

_WRITE_TEST = "write-test"


class BundleStore:
    def __init__(self, settings: Settings, registry: Registry) -> None:
        self._registry = registry
        store = settings.model_store
        try:
            self._files, self._root = fsspec.url_to_fs(
                store.get_secret_value() if store else str(settings.home / "models"),
                use_listings_cache=False,  # other processes write here
            )
        except (ImportError, ValueError) as error:
            raise StreamrecError(f"cannot open the model store: {error}") from None

    def add(self, folder: Path, manifest: Manifest, origin: Origin) -> int:
        """Copies a bundle in, then registers it. Another database's bundle is never overwritten."""
        while self.has(version := self._registry.reserve()):
            pass
        self._registry.mark(version, State.UPLOADING)
        for name in (*manifest.files, MANIFEST):
            self._put(folder / name, f"{self._root}/{version}", name)
        self._registry.register(version, manifest, origin)
        return version

    def require_writable(self) -> None:
        """Fails now, and not after hours of training."""
        with NamedTemporaryFile() as empty:
            self._put(Path(empty.name), self._root, _WRITE_TEST)
        with suppress(Exception):  # only pruning needs the right to delete
            self._files.rm_file(f"{self._root}/{_WRITE_TEST}")

    def has(self, version: int) -> bool:
        return self._names(version) is not None

    def require_files(self, version: int) -> None:
        """Fails if one of a version's files is missing. It reads none of them."""
        present = self._names(version) or set()
        for name in (MANIFEST, *self._registry.version(version).manifest.files):
            if name not in present:
                raise _missing(version, name)

    def load(self, version: int) -> Bundle:
        registered = self._registry.version(version)
        if registered.pruned:
            raise StreamrecError(f"version {version} has been pruned")
        with TemporaryDirectory() as folder:
            # The manifest first, since a newer format may have other files.
            manifest = read_manifest(self._fetch(version, MANIFEST, Path(folder)).read_bytes())
            for name in manifest.files:
                self._fetch(version, name, Path(folder))
            bundle = Bundle.load(Path(folder))
        if bundle.manifest != registered.manifest:
            raise BundleError(f"the model store's {version}/{MANIFEST} is not the registered one")
        return bundle

    def delete_retired(self) -> None:
        for version in self._registry.retired():
            with _reaching(), suppress(FileNotFoundError):
                self._files.rm(f"{self._root}/{version}", recursive=True)
            self._registry.mark(version, State.PRUNED)

    def _fetch(self, version: int, name: str, folder: Path) -> Path:
        with _reaching(), suppress(FileNotFoundError):
            self._files.get_file(f"{self._root}/{version}/{name}", str(folder / name))
            return folder / name
        raise _missing(version, name)

    def _names(self, version: int) -> set[str] | None:
        """A listing needs no right beyond the store's own prefix, as asking for a key may."""
        with _reaching(), suppress(FileNotFoundError):
            paths = self._files.ls(f"{self._root}/{version}", detail=False)
            return {path.rpartition("/")[2] for path in paths}
        return None

    def _put(self, source: Path, folder: str, name: str) -> None:
        """Makes the folder only where one is needed. On S3 that would create the bucket."""
        with _reaching():
            try:
                self._files.put_file(str(source), f"{folder}/{name}")
            except FileNotFoundError:
                self._files.makedirs(folder, exist_ok=True)
                self._files.put_file(str(source), f"{folder}/{name}")


def _missing(version: int, name: str) -> BundleError:
    return BundleError(f"the model store has no {version}/{name}")


@contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each file system has errors of its own
        raise StreamrecError(f"cannot use the model store: {error or repr(error)}") from None
