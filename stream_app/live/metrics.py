from prometheus_client import Counter, Gauge, Histogram

from schemas.event_types import BUILT_IN, WITHOUT_ITEM

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60)

EVENTS = Counter("streamrec_events", "Events stored.", ["type"])
IDENTIFIES = Counter("streamrec_identifies", "Identify events, by their outcome.", ["outcome"])
REPEATS = Counter("streamrec_repeated_events", "Valid events that were already stored.")
CATALOGUE = Counter("streamrec_catalogue_records", "Item and user records applied.", ["kind"])
SKIPPED = Counter("streamrec_skipped_records", "Records that the mapping makes no event of.")
FAILURES = Counter("streamrec_failures", "Failed attempts that were waited out.", ["part"])
DEAD_LETTERS = Counter("streamrec_dead_letters", "Invalid records published as dead letters.")
LISTS = Counter("streamrec_lists", "Lists that Kafka has acknowledged.", ["strategy"])
SHORTENED = Counter("streamrec_shortened_lists", "Lists that were cut to fit their topic.")
ADOPTED = Counter("streamrec_adopted_lists", "Lists published again for a process that is gone.")
REPLACED = Counter("streamrec_replaced_lists", "Lists replaced for holding a withdrawn item.")
LOOKUPS = Counter("streamrec_cache_lookups", "Lookups of a user.", ["cache", "result"])
REFUSALS = Counter("streamrec_model_refusals", "Failures to load a model version.")
JUDGED = Counter("streamrec_judged_lists", "Lists whose user went on to another item.", ["arm"])
HITS = Counter("streamrec_list_hits", "Judged lists whose first ten held that item.", ["arm"])
MODEL_VERSION = Gauge("streamrec_model_version", "The version being served; 0 for none.")
MODEL_DATA_TIME = Gauge(
    "streamrec_model_data_timestamp_seconds", "The newest event that the model learned."
)
CATALOGUE_LAG = Gauge("streamrec_catalogue_lag_records", "Item and user records waiting.")
PARTITIONS = Gauge("streamrec_partitions", "Event partitions that this worker owns.")
LAG = Gauge("streamrec_lag_records", "Event records waiting on this worker's partitions.")
BATCH_SECONDS = Histogram(
    "streamrec_batch_seconds", "From taking a batch to its acknowledgements.", buckets=_SECONDS
)
LATENCY = Histogram(
    "streamrec_latency_seconds", "From a batch's oldest record to its lists.", buckets=_SECONDS
)

# A series that begins with its first increase has no rate for that increase.
for counter, labels in (
    (EVENTS, [kind.label for kind in BUILT_IN if kind not in WITHOUT_ITEM]),
    (LISTS, ["model", "profile", "trending"]),
    (FAILURES, ["database", "events", "catalogue"]),
    (JUDGED, ["active", "canary"]),
    (HITS, ["active", "canary"]),
):
    for label in labels:
        counter.labels(label)
