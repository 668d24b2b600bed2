"""All that talks to the outside: Kafka, SQL, files, HTTP and the command line."""

import os

# Each is read when their library is first imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # our products are too small to share out
# PyTorch's idle threads otherwise spin so long that a busy neighbour slows training fivefold.
os.environ.setdefault("GOMP_SPINCOUNT", "5000")
