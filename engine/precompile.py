"""Compiles every loop, so that no process has to at its start: `python -m engine.precompile`."""

import argparse
import importlib
import pkgutil
import shutil
import subprocess
import sys

from engine.loops import load_all
from engine.loops.disk_cache import PACKAGED, X86_LEVELS, fingerprint, is_x86, use_processor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every-processor", action="store_true", help="for a container image")
    parser.add_argument("--processor", choices=list(X86_LEVELS), help="in place of this one")
    flags = parser.parse_args()
    for folder in PACKAGED.glob("*"):
        if folder.name != fingerprint():
            shutil.rmtree(folder)
    if flags.every_processor and is_x86():
        for level in X86_LEVELS:
            command = [sys.executable, "-P", "-m", "engine.precompile", f"--processor={level}"]
            subprocess.run(command, check=True)
        return
    if flags.processor:
        use_processor(flags.processor)
    for package in ("engine.history", "engine.rules", "engine.search", "engine.text"):
        for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
            importlib.import_module(f"{package}.{module.name}")
    load_all()


if __name__ == "__main__":
    main()
