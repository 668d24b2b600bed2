"""Keeps compiled loops on disk, under a fingerprint of all the source that they can depend on.

numba's own cache looks only at the file of the function that is called. A changed constant or
helper in another file would leave it running the old machine code.
"""

import hashlib
import inspect
import platform
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import llvmlite.binding
import numba
from numba.core import caching
from numba.misc.appdirs import AppDirs

_ENGINE = Path(__file__).parents[1]
PACKAGED = _ENGINE / "__pycache__" / "loops"
# The import rules keep these from depending on any other part.
_SOURCES = (
    "*.py",
    "loops/*.py",
    "history/*.py",
    "rules/*.py",
    "search/*.py",
    "text/ngrams.py",
    "../schemas/*.py",
)

# Code for a level runs on every processor that has it, so an image can bring it along.
X86_LEVELS = {
    "x86-64-v4": ("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"),
    "x86-64-v3": ("avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe"),
    "x86-64": (),
}


def is_x86() -> bool:
    return platform.machine() in ("x86_64", "AMD64")


def use_processor(level: str) -> None:
    """Takes effect only before numba has compiled anything."""
    config: Any = numba.config
    config.CPU_NAME, config.CPU_FEATURES = level, ""


def _choose_processor() -> None:
    if getattr(numba.config, "CPU_NAME", None) is None and is_x86():
        features = llvmlite.binding.get_host_cpu_features()
        use_processor(next(n for n, needs in X86_LEVELS.items() if all(map(features.get, needs))))


_choose_processor()


@cache
def _sources() -> list[Path]:
    return sorted(path.resolve() for pattern in _SOURCES for path in _ENGINE.glob(pattern))


@cache
def fingerprint() -> str:
    digest = hashlib.sha256(f"{numba.__version__} {llvmlite.__version__}".encode())
    for path in _sources():
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def require_fingerprinted(function: Callable[..., Any]) -> None:
    fingerprint()  # now, since the files may change under a running process
    if Path(inspect.getfile(function)).resolve() not in _sources():
        raise TypeError(f"{function.__qualname__} is outside the files that the cache watches")


class _Locator(caching._CacheLocator):  # noqa: SLF001
    """Finds a loop among those that came with the installation, or else in a writable folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get_cache_path(self) -> str:
        return str(self._folder)

    def get_source_stamp(self) -> str:
        return fingerprint()

    def get_disambiguator(self) -> str:
        return "loop"

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> _Locator | None:
        config: Any = numba.config
        name = Path(fingerprint(), config.CPU_NAME or llvmlite.binding.get_host_cpu_name())
        if any((PACKAGED / name).glob(f"{Path(file).stem}.{function.__qualname__}-*.nbi")):
            return cls(PACKAGED / name)
        for root in filter(None, [config.CACHE_DIR, PACKAGED, AppDirs("streamrec").user_cache_dir]):
            with suppress(OSError):
                (root / name).mkdir(parents=True, exist_ok=True)
                TemporaryFile(dir=root / name).close()
                return cls(root / name)
        return cls(PACKAGED / name)


class _Storage(caching.CompileResultCacheImpl):
    _locator_classes = (_Locator,)  # type: ignore[assignment]


class LoopCache(caching.FunctionCache):
    _impl_class = _Storage

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # then the next process compiles it again
            super().save_overload(signature, compiled)  # type: ignore[no-untyped-call]
