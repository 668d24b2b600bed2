"""The model store: a folder for each version, on disk or behind any fsspec URL."""

from pathlib import Path
from tempfile import TemporaryDirectory

import fsspec

from engine.runtime.bundle import FILES, MANIFEST, Bundle, BundleError, Manifest
from schemas.errors import StreamrecError
from stream_app.settings import Settings
from stream_app.store.registry import Registry


class BundleStore:
    def __init__(self, settings: Settings, registry: Registry) -> None:
        self._registry = registry
        store = settings.model_store
        try:
            self._files, self._root = fsspec.url_to_fs(
                store.get_secret_value() if store else str(settings.home / "models")
            )
        except (ImportError, ValueError) as error:
            raise StreamrecError(f"cannot open the model store: {error}") from None

    def add(self, folder: Path, manifest: Manifest) -> int:
        """Copies a bundle in, then registers it. Another database's bundle is never overwritten."""
        while self._files.exists(f"{self._root}/{(version := self._registry.reserve())}"):
            pass
        self._files.makedirs(f"{self._root}/{version}", exist_ok=True)
        for name in (*FILES, MANIFEST):
            self._files.put_file(str(folder / name), f"{self._root}/{version}/{name}")
        self._registry.register(version, manifest)
        return version

    def load(self, version: int) -> Bundle:
        registered = self._registry.version(version).manifest
        with TemporaryDirectory() as folder:
            for name in (MANIFEST, *FILES):
                try:
                    self._files.get_file(f"{self._root}/{version}/{name}", f"{folder}/{name}")
                except FileNotFoundError:
                    raise BundleError(f"the model store has no {version}/{name}") from None
            bundle = Bundle.load(Path(folder))
        if bundle.manifest != registered:
            raise BundleError(f"the model store's {version}/{MANIFEST} is not the registered one")
        return bundle
