"""Training on the store."""

import hashlib
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import polars as pl
import torch

from engine.config import Config
from engine.log import Log
from engine.runtime.bundle import Bundle
from engine.runtime.export import TrainedModel, write_bundle
from engine.serving.model import ServedModel
from engine.training.encoder import parallel
from engine.training.pipeline import train
from engine.training.progress import Progress
from schemas.errors import StreamrecError
from schemas.fields import wall_clock_ms
from stream_app.store.audit import operator_name
from stream_app.store.log_reader import NO_CAPS, Caps, read_capped_log
from stream_app.store.registry import Origin
from stream_app.store.stores import Stores

# polars knows a container's CPU limit, where PyTorch sees all the host's cores.
torch.set_num_threads(min(torch.get_num_threads(), pl.thread_pool_size()))


def train_bundle(
    log: Log, config: Config, folder: Path, progress: Progress, checkpoint: Path | None = None
) -> Bundle:
    return exported(train(log, config, wall_clock_ms(), progress, checkpoint), folder, progress)


def exported(model: TrainedModel, folder: Path, progress: Progress) -> Bundle:
    """Writes the bundle into `folder`, then reads and checks it as a worker would."""
    progress("Exporting", 0)
    write_bundle(model, folder)
    bundle = Bundle.load(folder)
    ServedModel("new", bundle, cache_bytes=0)
    progress("Exporting", 1)
    return bundle


def _join_torchrun() -> None:
    if torch.distributed.is_torchelastic_launched() and int(os.environ["WORLD_SIZE"]) > 1:
        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        torch.distributed.init_process_group("nccl" if torch.cuda.is_available() else "gloo")


def train_version(
    home: Path,
    stores: Stores,
    config: Config,
    progress: Progress,
    resume: bool = False,
    caps: Caps = NO_CAPS,
) -> int:
    """Trains on the store and registers the result, if it passes its own probes.

    A checkpoint is named after its config and its last event, so that `resume` reads the same
    events however the store has grown.
    """
    stores.bundles.require_writable()
    _join_torchrun()
    checkpoints = home / "checkpoints"
    checkpoints.mkdir(parents=True, exist_ok=True)
    name = hashlib.blake2b(msgspec.json.encode(config), digest_size=8).hexdigest()
    interrupted = [
        int(path.stem.removeprefix(f"{name}-")) for path in checkpoints.glob(f"{name}-*.pt")
    ]
    if resume and not interrupted:
        raise StreamrecError(
            f"{checkpoints} has no interrupted run with this preset and these settings"
        )
    last = parallel.agreed(max(interrupted) if resume else stores.events.last_arrival())

    log, _ = read_capped_log(stores, progress, last, caps)
    with TemporaryDirectory() as folder:
        bundle = train_bundle(
            log, config, Path(folder), progress, checkpoints / f"{name}-{last}.pt"
        )
        version = stores.bundles.add(Path(folder), bundle.manifest, Origin(operator_name(), last))
    for finished in {*interrupted, last}:
        (checkpoints / f"{name}-{finished}.pt").unlink(missing_ok=True)
    return version
