"""Random queries, and a table with nulls and NaN for them."""

import datetime

import numpy as np
import pyarrow as pa

DAYS = [datetime.date(2026, 1, day) for day in (1, 2, 3)]
VALUES = {
    "day": DAYS,
    "kind": ["a", "b/c"],
    "n": [-1, 0, 7],
    "f": [-0.5, 0.0, 0.25, float("nan"), float("inf")],
    "s": ["", "é", "it's"],
    "b": [False, True],
}


def table(rows=300):
    """In the order in which its partitions are read."""
    chance = np.random.default_rng(0)
    columns = {
        name: [[*values, None][i] for i in chance.integers(len(values) + 1, size=rows)]
        for name, values in VALUES.items()
    }
    return pa.table(
        columns
        | {
            "f": pa.array(columns["f"], pa.float32()),
            "id": range(rows),
            "v": [[i] * (i % 3) for i in range(rows)],
        }
    )


def _literal(value):
    if isinstance(value, float):
        return f"CAST('{str(value).replace('nan', 'NaN').replace('inf', 'Infinity')}' AS FLOAT)"
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return f"DATE '{value}'" if isinstance(value, datetime.date) else str(value)


def predicate(chance, depth=2):
    """As a tree: (operator, *operands)."""
    if depth and chance.random() < 0.6:
        operator = chance.choice(["AND", "AND", "OR", "NOT"])
        return operator, *(predicate(chance, depth - 1) for _ in range(1 + (operator != "NOT")))
    name = chance.choice(list(VALUES))
    operator = chance.choice(["=", "<>", "<", ">=", ">", "IN", "IS NULL"])
    return operator, name, chance.sample(VALUES[name], 2) if operator == "IN" else chance.choice(VALUES[name])


def as_sql(tree):
    match tree:
        case "NOT", inner:
            return f"(NOT {as_sql(inner)})"
        case ("AND" | "OR") as operator, left, right:
            return f"({as_sql(left)} {operator} {as_sql(right)})"
        case "IN", name, values:
            return f"({name} IN ({', '.join(map(_literal, values))}))"
        case operator, name, value:
            return f"({name} {operator} {'' if operator == 'IS NULL' else _literal(value)})"


def as_expression(tree, column, is_in):
    match tree:
        case "NOT", inner:
            return ~as_expression(inner, column, is_in)
        case ("AND" | "OR") as operator, left, right:
            left, right = as_expression(left, column, is_in), as_expression(right, column, is_in)
            return left & right if operator == "AND" else left | right
        case "IN", name, values:
            return is_in(column(name), values)
        case operator, name, value:
            own = column(name)
            return {
                "=": own == value,
                "<>": own != value,
                "<": own < value,
                ">=": own >= value,
                ">": own > value,
                "IS NULL": own.is_null(),
            }[operator]


def projection(chance):
    return chance.sample([*VALUES, "id", "v"], chance.randint(1, 4))
