"""Compiles every loop, so that no process has to at its start: `python -m engine.precompile`."""

import importlib
import pkgutil
import shutil

from engine.loops import load_all
from engine.loops.disk_cache import PACKAGED, fingerprint

if __name__ == "__main__":
    for folder in PACKAGED.glob("*"):
        if folder.name != fingerprint():
            shutil.rmtree(folder)
    for package in ("engine.history", "engine.rules", "engine.search"):
        for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
            importlib.import_module(f"{package}.{module.name}")
    load_all()
