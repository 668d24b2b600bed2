"""The model store: a folder for each version, on disk or behind any fsspec URL."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import fsspec

from engine.runtime.bundle import MANIFEST, Bundle, BundleError, Manifest, files_of, read_manifest
from schemas.errors import StreamrecError
from stream_app.settings import Settings
from stream_app.store.registry import Origin, Registry, State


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
        with _reaching():
            self._files.makedirs(f"{self._root}/{version}", exist_ok=True)
            for name in (*files_of(manifest.config), MANIFEST):
                self._files.put_file(str(folder / name), f"{self._root}/{version}/{name}")
        self._registry.register(version, manifest, origin)
        return version

    def has(self, version: int) -> bool:
        with _reaching(), suppress(FileNotFoundError):
            return bool(self._files.info(f"{self._root}/{version}"))
        return False

    def load(self, version: int) -> Bundle:
        registered = self._registry.version(version)
        if registered.pruned:
            raise StreamrecError(f"version {version} has been pruned")
        with TemporaryDirectory() as folder:
            # The manifest first, since a newer format may have other files.
            manifest = read_manifest(self._fetch(version, MANIFEST, Path(folder)).read_bytes())
            for name in files_of(manifest.config):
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
        raise BundleError(f"the model store has no {version}/{name}")


@contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each file system has errors of its own
        raise StreamrecError(f"cannot use the model store: {error or repr(error)}") from None
