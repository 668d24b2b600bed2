from pathlib import Path
from tempfile import TemporaryDirectory

from engine.config import Config
from engine.runtime.bundle import Bundle
from engine.runtime.export import write_bundle
from engine.serving.model import ServedModel
from engine.training.pipeline import train
from engine.training.progress import Progress
from schemas.fields import wall_clock_ms
from stream_app.store.log_reader import read_log
from stream_app.store.stores import Stores


def train_version(stores: Stores, config: Config, progress: Progress) -> int:
    """Trains on the whole store and registers the result, if it passes its own probes."""
    model = train(read_log(stores.database, progress), config, wall_clock_ms(), progress)
    progress("Exporting", 0)
    with TemporaryDirectory() as folder:
        manifest = write_bundle(model, Path(folder))
        ServedModel("new", Bundle.load(Path(folder)), cache_bytes=0)
        version = stores.bundles.add(Path(folder), manifest)
    progress("Exporting", 1)
    return version
