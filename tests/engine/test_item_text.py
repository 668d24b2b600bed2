"""A new item finds its users by its title, its attributes or the user's own embedding."""

import json
import random

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from engine.log import Log
from engine.rules.catalogue import Change
from engine.rules.policy import Policy
from engine.text import ngrams
from engine.text.encoder import TextEncoder, unit
from engine.text.item_text import ItemText
from engine.text.sentence_model import SentenceModel
from engine.training.data.item_attributes import chosen_attributes
from engine.training.data.text_encoding import encode_texts
from engine.training.warm_start import UnlikeParentError, warm_start
from engine.vocabulary import Names, Vocabulary
from schemas.catalogue import Item
from schemas.errors import StreamrecError
from schemas.event import Event
from schemas.event_types import EventType
from tests.support.models import NOW_MS, bundle_of, history_of, recommender_of, small_config

TOPICS = ("toy story", "chainsaw massacre", "space voyage", "garden diary")
WORDS = ["[UNK]", *" ".join(TOPICS).split()]
BRIEF = {"training__max_epochs": 2, "ranker__max_epochs": 1}


def item(kind, topic, number):
    """Only one of its fields tells its topic."""
    item_id = f"{topic}-{number}"
    if kind == "description":
        return Item(item_id, f"Film {number}", description=f"All about a {TOPICS[topic]}.")
    if kind == "embedding":
        noise = np.random.default_rng(100 * topic + number).normal(0, 0.03, 300)
        return Item(item_id, "Film", embedding=(np.eye(300)[topic] + noise + 1).tolist())
    if kind == "attributes":
        return Item(item_id, attributes={"age": 5 * topic + number / 99, "url": item_id})
    return Item(item_id, f"{TOPICS[topic].title()} {number}")


def clicks(user, item_ids):
    return [Event(user, item_id, EventType.CLICK, 0) for item_id in item_ids]


def log_of(kind):
    chance, events = random.Random(0), []
    for user in range(300):
        events += clicks(f"u{user}", (f"{user % 4}-{n}" for n in chance.sample(range(25), 8)))
    return Log.of(events, [item(kind, topic, n) for topic in range(4) for n in range(25)])


@pytest.fixture(scope="module")
def model_folder(tmp_path_factory):
    """The smallest sentence model: a random vector for each word."""
    folder = tmp_path_factory.mktemp("sentence-model")
    table = np.random.default_rng(0).normal(size=(len(WORDS), 12)).astype(np.float32)
    inputs = [
        helper.make_tensor_value_info(name, onnx.TensorProto.INT64, ["texts", "tokens"])
        for name in ("input_ids", "attention_mask")
    ]
    output = helper.make_tensor_value_info("states", onnx.TensorProto.FLOAT, None)
    look_up = helper.make_node("Gather", ["table", "input_ids"], ["states"])
    graph = helper.make_graph(
        [look_up], "", inputs, [output], [numpy_helper.from_array(table, "table")]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    onnx.save(model, folder / "model.onnx")
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder


@pytest.mark.parametrize(
    ("kind", "source"),
    [
        ("title", "n-grams"),
        pytest.param("description", "n-grams", marks=pytest.mark.slow),
        ("embedding", "embedding"),
        ("attributes", None),
        ("model", "sentence model"),
    ],
)
def test_an_item_that_arrives_after_training_goes_to_its_topics_users(
    kind, source, model_folder, tmp_path
):
    named = {"text__model": str(model_folder)} if kind == "model" else {}
    bundle = bundle_of(log := log_of(kind), config := small_config(**BRIEF, **named), tmp_path)
    assert bundle.manifest.facts.text == source
    recommender = recommender_of(bundle, policy=Policy(exploration=0.05))
    changes = [Change(each.item_id, each) for each in (item(kind, topic, 26) for topic in range(4))]
    recommender.prepare_catalogue(changes[:2])
    recommender.update_catalogue(changes)
    for topic in range(4):
        user = history_of("u", clicks("u", [f"{topic}-{n}" for n in range(4)]))
        (served,) = recommender.recommend([user], 20)
        assert next(i.item_id for i in served.items if i.item_id.endswith("-26")) == f"{topic}-26"

    if source:
        later = Log(log.events, [*log.items, changes[0].record])
        known = np.arange(len(log.events)) < 2000
        child = warm_start(bundle, later, known, config, NOW_MS)
        row = 1 + child.names.items.index("0-26")
        served_row = recommender.model.items.numbers.find(["0-26"])[0]
        vectors = (
            child.tables.search.text_vectors[row],
            recommender.model.items.search_tables.text_vectors[served_row],
        )
        # The weights of n-grams are counted again, so only a projection gives the same vector.
        assert vectors[0].any() if source == "n-grams" else np.array_equal(*vectors)
        with pytest.raises(UnlikeParentError, match="another kind of text"):
            warm_start(bundle, Log(log.events), known, config, NOW_MS)


@pytest.mark.parametrize(
    ("first", "alike", "other"),
    [
        ("Toy Story", "TOY STORY 6: Toys' return", "Chainsaw Massacre 9"),
        ("玩具总动员", "玩具总动员第六部", "德州电锯杀人狂"),
        ("История игрушек", "Новая история игрушки", "Резня бензопилой"),
        ("खिलौनों की कहानी", "खिलौनों की दुनिया", "भयानक रात"),
        ("ทอยสตอรี่", "ทอยสตอรี่ภาคหก", "สิงหาสับ"),
    ],
)
def test_the_default_tells_titles_apart_in_any_script(first, alike, other):
    encoder = TextEncoder("n-grams", ngrams.rarities([first, other, "", "x"]))
    vectors = (
        encoder.encode([ItemText(title, "", None) for title in (first, alike, other, "")]) / 127
    )
    assert vectors[0] @ vectors[1] > 0.6 > 0.3 > abs(vectors[2] @ vectors[1])
    assert not vectors[3].any()


def test_a_texts_vector_does_not_depend_on_its_batch(model_folder):
    texts = ["garden", "", "\U0001f600 toy story " * 40, "space, voyage!"]
    model, weights = SentenceModel.fetch(str(model_folder), 1), ngrams.rarities(texts)
    for encode in (lambda own: ngrams.ngram_vectors(own, weights), model.vectors):
        filled = [text or "." for text in texts]
        alone = np.concatenate([encode([text]) for text in filled])
        np.testing.assert_allclose(encode(filled), alone, atol=1e-4)


def test_an_embedding_of_another_length_is_left_out_and_spoils_nothing():
    items = [*(item("embedding", 0, n) for n in range(12)), Item("odd", embedding=[1.0, 2.0])]
    vocabulary = Vocabulary(Names([each.item_id for each in items], [], []))
    texts = encode_texts(items, vocabulary, small_config().text)
    assert texts.vectors.any(1).tolist() == [False, *[True] * 12, False]


def test_ids_and_constants_are_not_among_the_attributes_that_a_model_reads():
    fields = [{"url": f"/{n}", "shop": "a", "new": n < 9, "price": n * 1.5} for n in range(48)]
    chosen = chosen_attributes([Item(str(n), attributes=own) for n, own in enumerate(fields)])
    assert (set(chosen), chosen["new"], len(chosen["price"])) == ({"new", "price"}, [], 11)


def test_a_folder_without_a_model_and_a_broken_model_are_named(model_folder, tmp_path):
    with pytest.raises(StreamrecError, match=r"text.model: .* onnx/model.onnx or model.onnx"):
        SentenceModel.fetch(str(tmp_path), 1)
    (tmp_path / "tokenizer.json").write_bytes((model_folder / "tokenizer.json").read_bytes())
    (tmp_path / "model.onnx").write_text("no graph")
    with pytest.raises(StreamrecError, match="cannot be run"):
        SentenceModel.fetch(str(tmp_path), 1)


@pytest.mark.slow
def test_a_model_from_the_hub_knows_what_words_mean():
    model = SentenceModel.fetch("Xenova/all-MiniLM-L6-v2", 1)
    puppy, dog, tax = unit(model.vectors(["a playful puppy", "a young dog", "the tax return"]))
    assert puppy @ dog > puppy @ tax + 0.3
