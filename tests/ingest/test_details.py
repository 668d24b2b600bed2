"""Values, contexts, declared types and item attributes in files."""

import polars as pl
import pytest

from schemas.catalogue import Item
from schemas.event import Event
from schemas.event_types import EventType
from stream_app.settings import Settings

ROW = {"user": "u", "item": "a", "type": "purchase", "time": 5}


def test_every_field_of_an_event_is_read_in_every_format(in_every_format):
    bought = ROW | {"value": 19.9, "context": {"device": "tv"}, "surface": "home", "listId": "l"}
    login = {"user": "u", "type": "identify", "time": 6, "previous_id": "anon"}
    text = (
        "user,item,type,time,value,context,surface,listId,previous_id\n"
        'u,a,purchase,5,19.9,"{""device"": ""tv""}",home,l,\nu,,identify,6,,,,,anon\n'
    )
    details = {"value": 19.9, "context": {"device": "tv"}, "surface": "home", "list_id": "l"}
    for reader in in_every_format(pl.DataFrame([bought, login]), text):
        assert list(reader.events()) == [
            Event("u", "a", EventType.PURCHASE, 5000, **details),
            Event("u", "", EventType.IDENTIFY, 6000, previous_id="anon"),
        ]
        assert not reader.tally.ignored


def test_a_file_of_logins_needs_no_item_column(read):
    (event,) = read("user_id,previous_id,time\nu,anon,5\n", type="identify").events()
    assert event == Event("u", "", EventType.IDENTIFY, 5000, previous_id="anon")


def test_a_context_is_gathered_from_columns(in_every_format):
    frame = pl.DataFrame([ROW | {"context.region": 20, "platform": "tv"}])
    for reader in in_every_format(frame, columns={"context.device": "platform"}):
        assert next(reader.events()).context == {"region": "20", "device": "tv"}


@pytest.mark.parametrize("context", ["home page", '"{""page"": {""ip"": ""192.0.2.1""}}"'])
def test_another_kind_of_context_is_named_and_spoils_no_row(read, context):
    reader = read(f"user,item,type,time,context\nu,a,click,5,{context}\n")
    assert [event.context for event in reader.events()] == [None]
    assert reader.tally.ignored == {"context": 1}


@pytest.mark.parametrize(
    ("header", "value"), [("price,rating", 2), ("price,other", 9.5), ("rating,value", 2)]
)
def test_a_rating_or_a_price_is_the_value_unless_there_is_a_better_one(read, header, value):
    types = Settings(types={"rating": {"signal": "positive", "negative_below": 3}}).event_types
    (event,) = read(f"user,item,time,{header}\nu,a,5,9.5,2\n", type="Rating", types=types).events()
    signal = EventType.NEGATIVE if value < 3 else EventType.POSITIVE
    assert (event.name, event.value, event.type) == ("rating", value, signal)


def test_item_attributes_have_the_same_types_in_every_format(in_every_format):
    columns = {
        "price": [19.9, 5.0],
        "stock": [3, None],
        "sale": [True, False],
        "zip": ["007", "12"],
        "size": ["42", "M"],
        "colours": [["red", "blue"], ["red"]],
        "sizes": [["S", "M"], ["L"]],
    }
    text = (
        "id,description,embedding,price,stock,sale,zip,size,colours,sizes,maker\n"
        'a,Long,"[0.5, 1]",19.9,3,True,007,42,red|blue,"[""S"", ""M""]","{""id"": 1}"\n'
        'b,,,5.0,NULL,False,12,M,red,"[""L""]",\n'
    )
    standard = {"id": ["a", "b"], "description": ["Long", None], "embedding": [[0.5, 1.0], None]}
    frame = pl.DataFrame(standard | columns | {"maker": [{"id": 1}, None]})
    first, second = (
        {name: own[row] for name, own in columns.items() if own[row] is not None} for row in (0, 1)
    )
    expected = [
        Item("a", description="Long", embedding=[0.5, 1.0], attributes=first),
        Item("b", attributes=second),
    ]
    for reader in in_every_format(frame, text):
        assert repr(reader.items()) == repr(expected)  # as text, so that 1 is not True
        assert reader.tally.ignored == {"maker": 1}
