"""The last few seconds of a worker, for `streamrec status`."""

import time
from collections import deque
from typing import NamedTuple

import numpy as np

from stream_app.store.deployment import WorkerReport

_SECONDS = 10.0


class BatchSummary(NamedTuple):
    events: int
    lists: int
    latency_ms: float  # from its oldest record's time to the acknowledgement of its lists
    cache_hits: int
    cache_misses: int


class Activity:
    def __init__(self) -> None:
        self.partitions = self.lag = 0
        self._started = time.monotonic()
        self._batches: deque[tuple[float, BatchSummary]] = deque(maxlen=100_000)

    def add(self, batch: BatchSummary) -> None:
        self._batches.append((time.monotonic(), batch))

    def report(self) -> WorkerReport:
        now, report = time.monotonic(), WorkerReport(partitions=self.partitions, lag=self.lag)
        while self._batches and self._batches[0][0] < now - _SECONDS:
            self._batches.popleft()
        if not self._batches:
            return report
        columns = zip(*(batch for _, batch in self._batches), strict=True)
        events, lists, latencies, hits, misses = columns
        seconds = min(_SECONDS, now - self._started)
        report.events_per_second = round(sum(events) / seconds, 1)
        report.lists_per_second = round(sum(lists) / seconds, 1)
        quantiles = np.quantile(latencies, [0.5, 0.99], weights=events, method="inverted_cdf")
        report.median_ms, report.p99_ms = map(float, quantiles)
        if lookups := sum(hits) + sum(misses):
            report.cache_hit_rate = round(sum(hits) / lookups, 3)
        return report
