"""All that talks to the outside: Kafka, SQL, files, HTTP and the command line."""

import os

# Both are read when their library is first imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # our products are too small to share out
