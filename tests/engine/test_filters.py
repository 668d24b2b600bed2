"""Filters agree with SQLite on which items pass, and read nothing but items' fields."""

import sqlite3

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.rules.catalogue import Change, LiveCatalogue
from engine.rules.filters import FilterError, parse_filter
from engine.rules.selections import Selections
from schemas.catalogue import Item

VALUES = {
    "price": st.sampled_from([-1, 0, 2.5, 20]),
    "brand": st.sampled_from(["a", "b", "it's"]),
    "new": st.booleans(),
}
records = st.fixed_dictionaries({}, optional=VALUES)


def literal(value):
    return "'{}'".format(value.replace("'", "''")) if isinstance(value, str) else str(value).lower()


@st.composite
def comparisons(draw):
    field = draw(st.sampled_from(list(VALUES)))
    first, second = (literal(draw(VALUES[field])) for _ in range(2))
    operator = draw(st.sampled_from(["=", "!=", "<>", *["<", "<=", ">", ">="] * (field != "new")]))
    forms = [f"{field} {operator} {first}", f"{first} {operator} {field}"]
    forms += [f"{field} {words} ({first}, {second})" for words in ("in", "NOT IN")]
    return draw(st.sampled_from(forms))


conditions = st.recursive(
    comparisons(),
    lambda parts: (
        st.builds("NOT ({})".format, parts)
        | st.builds("{} AND {}".format, parts, parts)
        | st.builds("({} or {})".format, parts, parts)
        | st.builds("NOT {} OR {}".format, comparisons(), parts)
    ),
    max_leaves=5,
)


def passed(selections, catalogue, text):
    return {catalogue.item_ids[row] for row in selections.of(parse_filter(text)).rows}


@settings(max_examples=150)
@given(conditions, st.lists(st.dictionaries(st.sampled_from("pqrstu"), records), max_size=4))
def test_the_same_items_pass_as_in_sql_while_the_catalogue_changes(text, pages):
    catalogue, database = LiveCatalogue(), sqlite3.connect(":memory:")
    following = Selections(catalogue)
    database.execute("CREATE TABLE items (id PRIMARY KEY, price, brand, new)")
    for page in pages:
        catalogue.apply(Change(each, Item(each, attributes=own)) for each, own in page.items())
        rows = [(each, *map(own.get, VALUES)) for each, own in page.items()]
        database.executemany("REPLACE INTO items VALUES (?, ?, ?, ?)", rows)
        expected = {each for (each,) in database.execute(f"SELECT id FROM items WHERE {text}")}
        assert passed(following, catalogue, text) == expected
        assert passed(following, catalogue, f"({text}) AND item_id != '{len(rows)}'") == expected
    database.close()


@pytest.fixture
def stocked():
    catalogue = LiveCatalogue()
    items = [
        Item("A", "x", ["Jazz", "Folk"], "Ann", 1000, attributes={"a.b": 1, "on sale": True}),
        Item("b", "y", [], None, attributes={"sizes": ["S", "M"], "price": 3}),
    ]
    catalogue.apply(Change(item.item_id, item) for item in items)
    return Selections(catalogue), catalogue


@pytest.mark.parametrize(
    ("text", "item_ids"),
    [
        ("categories = 'jazz' AND creator = 'ANN' AND duration_ms < 2e3", "A"),
        ("categories != 'Folk'", "b"),
        ("sizes IN ('m', 'l')", "b"),
        ('a.b = 1 AND "on sale"', "A"),
        ("item_id IN ('a', 'b')", "b"),
    ],
)
def test_a_list_matches_by_any_element_and_only_ids_have_a_letter_case(stocked, text, item_ids):
    assert passed(*stocked, text) == set(item_ids)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("prise < 3", "no filter can read 'prise'; the fields are .*price"),
        ("title = 'x'", "no filter can read 'title'"),
        ("price = 'cheap'", "'price' holds a number, but the filter compares it with a text"),
        ("creator > 3", "'creator' holds a text"),
        ("price IN (1, 'a')", "mix number and text"),
        ('creator = "Ann"', "single quotes"),
        ("price < 3; DROP TABLE items", "one condition|not valid"),
        ("price IN (SELECT 1)", "not allowed"),
        ("lower(creator) = 'a'", "is not a field"),
        ("price + 1 < 3", "is not a field"),
        ("price < price", "is not a value"),
        ("1 = 1", "is not a field"),
        ("creator LIKE 'a%'", "not allowed"),
        ("creator = NULL", "is not a value"),
        ("__import__('os').system('true')", "not allowed|not valid"),
        ("SELECT * FROM items", "not allowed|not valid"),
        ("price <", "not valid"),
        ("creator = 'open", "quote"),
        ("-- nothing", "one condition|not valid"),
        pytest.param(
            "(" * 3000 + "price < 3" + ")" * 3000, "nested too deeply|not valid near", id="deep"
        ),
        pytest.param(" OR ".join(["price < 3"] * 65), "over 64 comparisons", id="wide"),
        pytest.param("x" * 20_000, "16,384 characters", id="long"),
    ],
)
def test_anything_else_is_refused_with_its_cause(stocked, text, cause):
    with pytest.raises(FilterError, match=cause):
        stocked[0].check(parse_filter(text))
