"""The figures of docs/speed.md: `make bench`, or `python -m benchmarks.speed [PART...]`."""

import argparse
from contextlib import ExitStack
from functools import partial

import stream_app  # noqa: F401  It sets the environment that our libraries read on import.
from benchmarks.speed import commands, fidelity, operations, scoring, workers
from benchmarks.speed.rig import Rig

PARTS = {
    "next-item": scoring.next_item,
    "worker-ml-1m": partial(workers.workers, name="ml-1m"),
    "many-users": workers.many_users,
    "worker-kuairand": partial(workers.workers, name="kuairand"),
    "features": scoring.features,
    "history": scoring.history_length,
    "catalogue": scoring.catalogue_size,
    "rules": scoring.rule_changes,
    "cold-user": scoring.cold_user,
    "fidelity": fidelity.fidelity,
    "swaps": operations.swaps,
    "memory": operations.memory,
    "capacity": operations.capacity,
    "start-up": operations.start_up,
    "flood": operations.flood,
    "import": commands.imports,
    "commands": commands.commands,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
with ExitStack() as stack:
    rig = Rig(stack)
    for name in parser.parse_args().parts or PARTS:
        print(name, flush=True)
        PARTS[name](rig)
