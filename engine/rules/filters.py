"""Filters over items' fields, written as SQL's conditions. Only these few forms are ever read."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Literal

from schemas.errors import StreamrecError
from schemas.fields import quoted
from schemas.limits import MAX_FILTER_CHARACTERS, MAX_FILTER_COMPARISONS

if TYPE_CHECKING:
    from sqlglot.expressions import Expr

Operator = Literal["=", "<", "<=", ">", ">="]
Value = str | float | bool
Kind = Literal["text", "number", "boolean"]

_OPERATORS: dict[str, Operator] = {"eq": "=", "lt": "<", "lte": "<=", "gt": ">", "gte": ">="}
_MIRRORED: dict[Operator, Operator] = {"=": "=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_ALLOWED = "a filter takes only comparisons of a field with a value, IN, AND, OR and NOT"


class FilterError(StreamrecError):
    pass


def kind_of(value: object) -> Kind:
    return "boolean" if type(value) is bool else "number" if type(value) in (int, float) else "text"


@dataclass(frozen=True)
class Comparison:
    """An item that lacks the field passes neither a comparison nor its negation, as in SQL."""

    field: str
    operator: Operator
    values: tuple[Value, ...]  # more than one only for `IN`
    kind: Kind
    is_negated: bool = False


@dataclass(frozen=True)
class Junction:
    needs_all: bool  # of its parts, or else any
    parts: tuple[Filter, ...]


Filter = Comparison | Junction


def all_of(*filters: Filter | None) -> Filter | None:
    parts = tuple(each for each in filters if each)
    return Junction(True, parts) if len(parts) > 1 else next(iter(parts), None)


def comparisons(condition: Filter) -> Iterator[Comparison]:
    if isinstance(condition, Comparison):
        yield condition
    else:
        for part in condition.parts:
            yield from comparisons(part)


@lru_cache(1024)
def parse_filter(text: str) -> Filter:
    import sqlglot  # which takes a tenth of a second, and which most processes never need

    if len(text) > MAX_FILTER_CHARACTERS:
        raise FilterError(f"the filter is over the limit of {MAX_FILTER_CHARACTERS:,} characters")
    try:
        statements = sqlglot.Dialect().parse_into(sqlglot.exp.Condition, text)
        if len(statements) != 1 or statements[0] is None:
            raise FilterError("the filter must be one condition")
        condition = _converted(statements[0], is_negated=False)
    except sqlglot.ParseError as error:
        near = error.errors[0].get("highlight") if error.errors else None
        raise FilterError(f"the filter is not valid near {quoted(near)}: {_ALLOWED}") from None
    except sqlglot.TokenError:
        raise FilterError("the filter is not valid: is a quote left open?") from None
    except RecursionError:
        raise FilterError("the filter is nested too deeply") from None
    if sum(1 for _ in comparisons(condition)) > MAX_FILTER_COMPARISONS:
        raise FilterError(f"the filter has over {MAX_FILTER_COMPARISONS} comparisons")
    return condition


def _converted(node: Expr, is_negated: bool) -> Filter:
    """Moves every negation down to the comparisons, which keeps SQL's handling of nulls."""
    match node.key:
        case "paren":
            return _converted(node.this, is_negated)
        case "not":
            return _converted(node.this, not is_negated)
        case "and" | "or":
            parts = tuple(_converted(part, is_negated) for part in node.flatten())
            return Junction((node.key == "and") != is_negated, parts)
        case "column":
            return _comparison(node, "=", (True,), is_negated)
        case "in" if node.expressions:
            return _comparison(node.this, "=", tuple(map(_value, node.expressions)), is_negated)
        case "eq" | "neq" | "lt" | "lte" | "gt" | "gte":
            operator, is_negated = _OPERATORS.get(node.key, "="), is_negated != (node.key == "neq")
            field, value = node.this, node.expression
            if value.key == "column" and field.key != "column":
                field, value, operator = value, field, _MIRRORED[operator]
            return _comparison(field, operator, (_value(value),), is_negated)
    raise FilterError(f"{quoted(node.sql())} is not allowed: {_ALLOWED}")


def _comparison(
    column: Expr, operator: Operator, values: tuple[Value, ...], is_negated: bool
) -> Comparison:
    if column.key != "column" or column.this.key != "identifier":
        raise FilterError(f"{quoted(column.sql())} is not a field: {_ALLOWED}")
    field = ".".join(filter(None, map(column.text, ("catalog", "db", "table", "this"))))
    kind, *others = dict.fromkeys(map(kind_of, values))
    if others:
        raise FilterError(f"the values for {quoted(field)} mix {kind} and {others[0]}")
    if kind == "boolean" and operator != "=":
        raise FilterError(f"{quoted(field)} cannot be {operator} true or false")
    return Comparison(field, operator, values, kind, is_negated)


def _value(node: Expr) -> Value:
    if node.key == "boolean":
        return bool(node.this)
    if node.is_string:
        return str(node.this)
    if node.key == "neg" and node.this.key == "literal" and not node.this.is_string:
        return -_number(node.this)
    if node.key == "literal":
        return _number(node)
    hint = "put a text in single quotes" if node.key == "column" else _ALLOWED
    raise FilterError(f"{quoted(node.sql())} is not a value: {hint}")


def _number(literal: Expr) -> float:
    try:
        return float(literal.this)
    except ValueError:
        raise FilterError(f"{quoted(literal.this)} is not a number") from None
