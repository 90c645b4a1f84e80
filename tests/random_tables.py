"""Random types and tables, from a seeded `random.Random`."""

import decimal
import struct

import pyarrow as pa

from arrow_tfr_registry.nesting import axes_of

INTEGERS = [getattr(pa, f"{sign}int{bits}")() for sign in ("", "u") for bits in (8, 16, 32, 64)]
MOMENTS = [
    *(pa.date32(), pa.date64(), pa.time32("ms"), pa.time64("us"), pa.duration("us")),
    *(pa.timestamp("us"), pa.timestamp("ms", "Europe/Oslo"), pa.timestamp("ns", "UTC")),
]
FLOATS = [pa.float32(), pa.float64()]
BYTES = [pa.string(), pa.large_string(), pa.binary(), pa.large_binary(), pa.binary(3)]
SCALARS = [pa.bool_(), *INTEGERS, *MOMENTS, *FLOATS, *FLOATS, pa.decimal128(12, 3), *BYTES]
KEYS = ["a", "b", "", "é", "k/1", "a longer key than sixteen bytes"]


def random_type(random, depth=0):
    choice = random.random()
    if depth > 2 or choice < 0.3 + 0.2 * depth:
        return random.choice(SCALARS)
    inner = random_type(random, depth + 1)
    return random.choice(
        [
            *[pa.list_(inner)] * 3,
            pa.large_list(inner),
            pa.list_(inner, random.randint(1, 3)),
            pa.struct({"x": inner, "y": random_type(random, depth + 1)}),
            pa.map_(pa.string(), inner),
        ]
    )


def random_value(random, type_, nulls=0.0, inner_nulls=0.0):
    if random.random() < nulls:
        return None

    def inner(child):
        return random_value(random, child, inner_nulls, inner_nulls)

    if pa.types.is_map(type_):
        return [(key, inner(type_.item_type)) for key in random.sample(KEYS, random.randint(0, 3))]
    if pa.types.is_struct(type_):
        return {child.name: inner(child.type) for child in type_}
    if axes := axes_of(type_)[0]:
        return [inner(type_.value_type) for _ in range(axes[0] if axes[0] >= 0 else random.randint(0, 3))]
    if pa.types.is_boolean(type_):
        return random.random() < 0.5
    if pa.types.is_integer(type_):
        low = -(2 ** (type_.bit_width - 1)) if pa.types.is_signed_integer(type_) else 0
        return random.choice([low, low + 2**type_.bit_width - 1, 0, random.getrandbits(type_.bit_width - 1)])
    if pa.types.is_temporal(type_):
        return random.randrange(20_000) * (86_400_000 if type_ == pa.date64() else 1)
    if pa.types.is_floating(type_):
        value = random.choice([0.0, float("inf"), random.uniform(-1e6, 1e6), random.random()])
        return value if type_ == pa.float64() else struct.unpack("f", struct.pack("f", value))[0]
    if pa.types.is_decimal(type_):
        return decimal.Decimal(random.randrange(-(10**9), 10**9)).scaleb(-3)
    if pa.types.is_fixed_size_binary(type_):
        return random.randbytes(3)
    text = "".join(random.choices("ab \0é中", k=random.choice([0, 1, 5, 200])))
    return text if "string" in str(type_) else random.randbytes(len(text))


def random_column(random, type_, rows, nulls=0.2, inner_nulls=0.0):
    """In two chunks, each a slice of something longer."""
    values = [random_value(random, type_, nulls, inner_nulls) for _ in range(rows + 2)]
    array, cut = pa.array(values, type_), random.randint(0, rows)
    return pa.chunked_array([array.slice(1, cut), array.slice(1 + cut, rows - cut)])
