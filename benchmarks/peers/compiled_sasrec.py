"""RePlay's SasRecCompiled, alone and inside the worker that a user would write around it.

It runs in the peers' own environment. Weights are random, which changes nothing about its speed.
"""

import argparse
import asyncio
import json
import time
from collections import defaultdict
from pathlib import Path

import msgspec
import numpy as np
import torch
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from replay.data import FeatureHint, FeatureType
from replay.data.nn import TensorFeatureInfo, TensorSchema
from replay.models.nn.sequential import SasRec
from replay.models.nn.sequential.compiled import SasRecCompiled

TOP = 20


class Scorer:
    def __init__(self, items: int, window: int, batch: int) -> None:
        feature = TensorFeatureInfo(
            "item_id",
            FeatureType.CATEGORICAL,
            is_seq=True,
            cardinality=items,
            padding_value=items,
            feature_hint=FeatureHint.ITEM_ID,
        )
        model = SasRec(TensorSchema(feature), 4, 2, 64, window)
        self.items, self.window, self.batch = items, window, batch
        self.compiled = {
            size: SasRecCompiled.compile(model, "batch", size, num_threads=1) for size in {1, batch}
        }

    def top(self, histories: list[list[int]]) -> list[tuple[list[float], list[int]]]:
        padded = np.full((len(histories), self.window), self.items)
        for row, history in zip(padded, histories, strict=True):
            row[-len(history) :] = history[-self.window :]
        scores, whole = [], len(histories) // self.batch * self.batch
        for part, size in ((padded[:whole], self.batch), (padded[whole:], 1)):
            for start in range(0, len(part), size):
                items = torch.from_numpy(part[start : start + size])
                inputs = {"feature_tensor": {"item_id": items}, "padding_mask": items != self.items}
                scores.append(self.compiled[size].predict(inputs).topk(TOP))
        columns = (torch.cat(column).tolist() for column in zip(*scores, strict=True))
        return list(zip(*columns, strict=True))


def score(histories: list[list[int]], items: int, window: int) -> None:
    """Prints the microseconds a user at each batch size."""
    times = {}
    for batch in (1, 4, 16, 64):
        scorer = Scorer(items, window, batch)
        scorer.top(histories[:128])
        started = time.process_time()
        scorer.top(histories[:1536])
        times[batch] = (time.process_time() - started) / len(histories[:1536]) * 1e6
    print(json.dumps(times))


async def work(known: dict[str, list[int]], item_ids: list[str], flags: argparse.Namespace) -> None:
    """Histories in a dict: no durability and no ranker."""
    scorer, histories = Scorer(len(item_ids), flags.window, flags.batch), defaultdict(list, known)
    index_of = {item_id: index for index, item_id in enumerate(item_ids)}
    consumer = AIOKafkaConsumer(
        f"{flags.namespace}.events",
        bootstrap_servers=flags.brokers,
        group_id=f"{flags.namespace}.worker",
        auto_offset_reset="earliest",
    )
    async with consumer, AIOKafkaProducer(bootstrap_servers=flags.brokers) as producer:
        print("ready", flush=True)
        while True:
            latest = {}
            for records in (await consumer.getmany(timeout_ms=200, max_records=512)).values():
                for record in records:
                    event = msgspec.json.decode(record.value)
                    if event["type"] != "impression":
                        histories[event["user_id"]].append(index_of.get(event["item_id"], 0))
                        latest[event["user_id"]] = event["timestamp"]
            lists = scorer.top([histories[user] for user in latest]) if latest else []
            for (user, timestamp), (scores, items) in zip(latest.items(), lists, strict=True):
                listed = [
                    {"item_id": item_ids[item], "score": value}
                    for item, value in zip(items, scores, strict=True)
                ]
                message = {"user_id": user, "event_timestamp": timestamp, "items": listed}
                await producer.send(
                    f"{flags.namespace}.recommendations",
                    msgspec.json.encode(message),
                    user.encode(),
                )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("histories", type=Path, help="JSON: each user's item ids")
    parser.add_argument("--window", type=int, default=200)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--brokers", help="be the worker")
    parser.add_argument("--namespace")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    by_user = json.loads(arguments.histories.read_text())
    ids = sorted({item for own in by_user.values() for item in own})
    numbers = {item: number for number, item in enumerate(ids)}
    by_user = {user: [numbers[item] for item in own] for user, own in by_user.items()}
    if arguments.brokers:
        asyncio.run(work(by_user, ids, arguments))
    else:
        score(list(by_user.values()), len(ids), arguments.window)
