"""Encoding Arrow columns as records, under a schema."""

import abc
import dataclasses
import functools
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_errors import SchemaError, listing
from arrow_tfr_registry.field import Field
from arrow_tfr_registry.layout import Claims, Leaf, keys_of, leaves_of
from arrow_tfr_registry.nesting import BYTES, FLOAT, INT64, plain_type
from arrow_tfr_registry.record_types import SEQUENCE_EXAMPLE
from arrow_tfr_registry.schema import Schema

from .._io.writer import Block
from .._wire.encode import Child, RecordTooLong, Source, encode
from . import encodings, nested
from .assemble import default_array
from .casts import cast_losslessly, check_rounded_decimals, to_float32, to_int64
from .checking import check_rules
from .diagnostics import Diagnostics
from .direct import KIND_NUMBERS, as_child
from .exact import is_wide, nearest_doubles, needs_corrections, rests_of
from .flatten import Flattener, Part, numbered
from .levels import Level, Mismatch, collapse, first_failure, first_true, flat_view, mask_of, plain
from .null_containers import NullContainers, sections_for

_OFFSET_TYPES = {
    pa.string().id: np.int32,
    pa.binary().id: np.int32,
    pa.large_string().id: np.int64,
    pa.large_binary().id: np.int64,
}


@dataclasses.dataclass(frozen=True)
class Encoder(abc.ABC):
    """Encodes record batches as the records of one format. Threads may share it."""

    schema: Schema
    diagnostics: Diagnostics
    authority: str = "the schema"  # how errors name the schema
    rounds: bool = False  # whether doubles and decimals are rounded to float32 with no corrections
    warns_of_narrowing: bool = False  # whether it is a surprise that doubles go into a float32 field

    @functools.cached_property
    def is_exact(self) -> bool:
        """Whether the records have doubles or decimals, with the corrections that restore them."""
        return not self.rounds and any(map(needs_corrections, leaves_of(self.schema)))

    def afresh(self) -> Self:
        """Return a copy for encoding other data, with its own diagnostics that start with these losses."""
        copy = object.__new__(type(self))  # `dataclasses.replace` is slow beside the encoding of one row.
        vars(copy).update(vars(self), diagnostics=Diagnostics(set(self.diagnostics.losses)))
        return copy

    def encode(self, batch: pa.RecordBatch, *, framed: bool, ruled: Sequence[Field] | None = None) -> Block:
        """Check a batch against the schema's rules, and return its records.

        `ruled` has the fields whose rules are still to be checked, if that is not all of them.
        """
        records = self.records(batch, framed)
        if ruled := self.schema._with_rules if ruled is None else ruled:
            check_rules(ruled, batch, self.authority)
        return records

    @abc.abstractmethod
    def records(self, batch: pa.RecordBatch, framed: bool) -> Block:
        """Return the records, which have no frames unless `framed`.

        Errors count rows from the batch's first.
        """


@dataclasses.dataclass(frozen=True)
class FeatureEncoder(Encoder):
    """Encodes Examples and SequenceExamples with the core."""

    keys_are_distinct: bool = False  # True skips the check of the keys of maps.
    _bindings: dict[str, "_Binding"] = dataclasses.field(default_factory=dict)  # a cache that copies share

    @functools.cached_property
    def claims(self) -> Claims:
        """The lookup of which leaf of the schema owns each key."""
        return Claims(leaves_of(self.schema))

    def _binding(self, types: pa.Schema) -> "_Binding":
        """Return the binding for batches of these types, reusing the last one if they are the same."""
        known = self._bindings.get("last")
        if known is None or not (known.types is types or known.types.equals(types)):
            known = self._bindings["last"] = _Binding.of(self.schema, types, not self.rounds)
        return known

    def records(self, batch: pa.RecordBatch, framed: bool) -> Block:
        binding = self._binding(batch.schema)
        batch.validate()
        encoded = self._encode(binding.children, binding.others, batch, framed)
        if encoded is None:
            # A column has a value, or just a validity bitmap, that its field does not allow. The general path
            # tells the two apart.
            encoded = self._encode([], self.schema.fields, batch, framed)
        self.diagnostics.with_nulls.update(map(binding.names.__getitem__, encoded[2]))
        bounds, rows = np.frombuffer(encoded[1], np.int64), np.arange(len(batch)) if framed else None
        return Block(encoded[0], bounds, columns=encoded[3], rows=rows)

    def _encode(
        self,
        children: Sequence[tuple[bytes, Child]],
        others: Sequence[Field],
        batch: pa.RecordBatch,
        framed: bool,
    ) -> Any:
        """Encode a batch, of which the core takes `children` directly and the `others` after conversion."""
        columns = {f.name: batch[f.name] for f in others if batch.schema.get_field_index(f.name) >= 0}
        nulls: list[NullContainers] = []
        sources = [pair for f in others for pair in self.sources(f, columns.get(f.name), len(batch), nulls)]
        if len(columns) > 1:
            self._check_dynamic_maps(columns)
        inputs: list[Source | Child] = (
            _sorted_by_key([*children, *sources]) if sources else [child for _, child in children]
        )
        suffixes = sections_for(nulls, len(batch))
        return _encode(inputs, len(batch), self.schema.record_type, framed, batch._export_to_c, suffixes)

    def sources(
        self, field: Field, array: pa.Array | None, rows: int, nulls: list[NullContainers]
    ) -> list[tuple[bytes, Source]]:
        """Check a column against its field, and return the core's inputs for it, each with its key.

        `array` is None if the data lacks the column. The field's default is then written, if it has one.
        The column's null structs and maps are added to `nulls`.
        """
        if array is None:
            self.diagnostics.with_nulls.add(field.name)
            if field.default is None:
                return []
            array = default_array(field).take(np.zeros(rows, np.int32))
        flattener = Flattener()
        try:
            array = plain(array)
            if array.null_count:
                self.diagnostics.with_nulls.add(field.name)
                if not field.nullable:
                    raise _null_mismatch(
                        mask_of(array), "a value in every row", "Fill it, or make the field nullable."
                    )
            parts = list(flattener.parts(array, field.type, path=keys_of(field)[0]))
            sources = [
                pair
                for leaf, part in zip(leaves_of(field), parts)
                for pair in self._leaf_sources(leaf, part, rows)
            ]
        except Mismatch as mismatch:
            message = mismatch.sentence(field.name, self.authority)
            raise SchemaError(message, record=mismatch.index, column=field.name)._in_table() from None
        nulls += flattener.null_containers
        if flattener.missing_children:
            self.diagnostics.add("missing", *(f"{field.name}/{name}" for name in flattener.missing_children))
        return sources

    def _leaf_sources(self, leaf: Leaf, part: Part, rows: int) -> list[tuple[bytes, Source]]:
        """Return the core's inputs for one leaf. Only a leaf in TFDS's layout can have several."""
        try:
            part = Part(part.levels, numbered(part.values, leaf.labels)) if leaf.labels else part
        except Mismatch as mismatch:
            raise mismatch.under(part.levels) from None
        _check_nulls(leaf, part)
        try:
            values, exact = self._wire_values(leaf, part.values)
        except Mismatch as mismatch:
            raise mismatch.under(part.levels) from None
        if leaf.nesting is None:
            return [self._source(leaf, part, values, rows, exact)]
        sources = []
        for number, (key, (level, flat)) in enumerate(
            zip(leaf.all_keys, nested.flatten(leaf, part.levels, values))
        ):
            kind = INT64 if number else leaf.kind
            offsets, data = value_buffers(flat, kind)
            arguments = {"value_offsets": offsets, "offsets": level.offsets, "mask": _mask_bytes(level.mask)}
            arguments |= {} if number else exact
            sources.append((key.encode(), Source(rows, key.encode(), KIND_NUMBERS[kind], data, **arguments)))
        return sources

    def _source(
        self, leaf: Leaf, part: Part, values: pa.Array, rows: int, exact: dict[str, Any]
    ) -> tuple[bytes, Source]:
        """Return the key and the core's input for a leaf, given the results of `_wire_values`."""
        depth = leaf.is_map + leaf.in_lists
        outer, cell = part.levels[:depth], part.levels[depth:]
        arguments = dict(exact)
        if part.keys is not None:
            self._check_keys(leaf, outer[0], part.keys)
            arguments["map_offsets"] = outer[0].offsets
            arguments["key_offsets"], arguments["key_bytes"] = bytes_buffers(part.keys)
        if leaf.in_lists:
            arguments["list_offsets"], arguments["list_mask"] = outer[-1].offsets, _mask_bytes(outer[-1].mask)

        if leaf.is_packed:
            try:
                cell, values = [], encodings.pack(leaf, cell, values)
            except Mismatch as mismatch:
                raise mismatch.under(outer) from None
        if cell:
            slots = collapse(cell)
            arguments["offsets"], arguments["mask"] = slots.offsets, _mask_bytes(slots.mask)
        else:
            arguments["mask"] = _mask_bytes(mask_of(values))
        arguments["value_offsets"], data = value_buffers(values, leaf.kind)
        key = leaf.key.encode()
        return key, Source(rows, key, KIND_NUMBERS[leaf.kind], data, **arguments)

    def _wire_values(self, leaf: Leaf, values: pa.Array) -> tuple[pa.Array, dict[str, Any]]:
        """Cast a leaf's flat values to the type in which they are stored.

        Also return the arguments of a Source from which the core makes their corrections, if they need any.
        """
        type_ = plain_type(leaf.value_type)
        is_narrowed = leaf.kind == FLOAT and type_ == pa.float32() and is_wide(values.type)
        values = values if is_narrowed else cast_losslessly(values, type_)
        if leaf.encoding:
            return _as_text(values) if leaf.encoding == "text" else values, {}
        if leaf.kind == INT64:
            return values.cast(pa.int64()) if leaf.is_untyped else to_int64(values), {}
        if not is_wide(values.type):
            return values.cast(pa.float32()) if leaf.kind == FLOAT else values, {}
        doubles, is_decimal = nearest_doubles(values), pa.types.is_decimal(type_)
        floats = to_float32(doubles)
        if not (is_narrowed or self.rounds):
            rests = rests_of(values, doubles) if is_decimal else None
            return floats, {"doubles": flat_view(doubles, np.float64), "rests": rests}
        if is_decimal:
            check_rounded_decimals(floats, type_)
        if (
            is_narrowed
            and self.warns_of_narrowing
            and pc.any(pc.greater(pc.abs(pc.subtract(doubles, floats)), 0)).as_py()
        ):
            self.diagnostics.add("rounded", leaf.column)
        return floats, {}

    def _check_keys(self, leaf: Leaf, entries: Level, keys: pa.Array) -> None:
        """Refuse a map's key if it occurs twice in a row, or if a reader would give it to another column."""
        if self.keys_are_distinct or not len(keys):
            return
        encoded = pc.dictionary_encode(keys)
        distinct, codes = encoded.dictionary, encoded.indices.to_numpy()
        pairs = np.sort(np.repeat(np.arange(len(entries)) * len(distinct), entries.lengths) + codes)
        if (duplicate := first_true(pairs[1:] == pairs[:-1])) is not None:
            row, code = divmod(int(pairs[duplicate]), len(distinct))
            raise Mismatch(row, f"has the key {distinct[code].as_py()!r} twice", "each key once")

        start = len(leaf.key)
        exact = [
            k[start:]
            for k, in_lists in self.claims.exact
            if in_lists == leaf.in_lists and k.startswith(leaf.key)
        ]
        is_claimed = pc.is_in(distinct, pa.array(exact, distinct.type))
        for prefix, other in self.claims.prefixes:
            if other.in_lists == leaf.in_lists and len(prefix) > start and prefix.startswith(leaf.key):
                is_claimed = pc.or_(is_claimed, pc.starts_with(distinct, prefix[start:]))
        if (bad := first_true(is_claimed.to_numpy(zero_copy_only=False)[codes])) is not None:
            key = leaf.key + keys[bad].as_py()
            owner = self.claims.owner(key, leaf.in_lists)
            expected = f"that key to belong to {owner and owner.column!r}"
            raise Mismatch(bad, f"would write the key {key!r}", expected, "Rename one of them.").under(
                [entries]
            )

    def _check_dynamic_maps(self, columns: Mapping[str, pa.Array]) -> None:
        """Refuse a row in which two dynamic maps have one key: a reader would keep only the last."""
        names = [f.name for f in self.schema if f.dynamic and not f.sequence and f.name in columns]
        if len(names) < 2:
            return
        tables = []
        for name in names:
            part = next(Flattener().parts(columns[name], self.schema[name].type))
            rows = np.repeat(np.arange(len(part.levels[0])), part.levels[0].lengths)
            tables.append(pa.table({"row": rows, "key": pc.cast(part.keys, pa.large_string())}))
        counts = pa.concat_tables(tables).group_by(["row", "key"]).aggregate([([], "count_all")])
        for clash in counts.filter(pc.field("count_all") > 1).sort_by("row").slice(0, 1).to_pylist():
            message = f"two of {listing(names)} have the key {clash['key']!r}. Rename it in one of them."
            raise SchemaError(message, record=clash["row"], column=names[0])._in_table()


@dataclasses.dataclass(frozen=True)
class _Binding:
    """The split of a schema's fields, for batches of `types`, by whether the core can take them directly."""

    types: pa.Schema
    names: list[str]
    children: list[tuple[bytes, Child]]  # the columns that the core takes directly, sorted by their keys
    others: list[Field]  # the fields that need conversion, or that the batches lack

    @classmethod
    def of(cls, schema: Schema, types: pa.Schema, is_exact: bool) -> "_Binding":
        """Match a schema's fields to a batch's columns, and find those that the core can encode directly."""
        names, children, others = types.names, [], []
        found = dict(zip(names, enumerate(types.types)))
        for field in schema:
            if field.name in found and (child := as_child(field, *found[field.name], is_exact=is_exact)):
                children.append((leaves_of(field)[0].key.encode(), child))
            else:
                others.append(field)
        return cls(types, names, sorted(children, key=lambda pair: pair[0]), others)


def _sorted_by_key(sources: Iterable[tuple[bytes, Source | Child]]) -> list[Source | Child]:
    """Return the inputs of (key, input) pairs, sorted by key."""
    return [source for _, source in sorted(sources, key=operator.itemgetter(0))]


def _encode(
    inputs: list[Source | Child],
    rows: int,
    record_type: str,
    framed: bool,
    export: Any = None,
    suffixes: Any = None,
) -> Any:
    """Call the core's `encode`, and turn its error for a record of over 2 GiB into a SchemaError."""
    try:
        return encode(
            inputs, rows, record_type == SEQUENCE_EXAMPLE, framed, pa.allocate_buffer, export, suffixes
        )
    except RecordTooLong as error:
        message = "it would pass protobuf's limit of 2 GiB for one record. Split it into several rows."
        raise SchemaError(message, record=error.args[0])._in_table() from None


def encode_sources(
    sources: Iterable[tuple[bytes, Source]], rows: int, record_type: str, *, framed: bool
) -> tuple[pa.Buffer, np.ndarray]:
    """Encode (key, source) pairs as `rows` records. Return the records end to end, and their bounds."""
    data, bounds, *_ = _encode(_sorted_by_key(sources), rows, record_type, framed)
    return data, np.frombuffer(bounds, np.int64)


def _check_nulls(leaf: Leaf, part: Part) -> None:
    """Raise Mismatch for a null that the leaf forbids or that cannot be encoded.

    A null row is written as an absent key, and a null step as a feature with no kind. No other null can be
    written.
    """
    if not (part.levels or leaf.required):
        return
    masks: Sequence[np.ndarray | None] = [level.mask for level in part.levels] + [mask_of(part.values)]
    steps_depth = leaf.is_map + 1 if leaf.in_lists else None
    for depth, mask in enumerate(masks):
        if mask is None or (depth in (0, steps_depth) and not leaf.required):
            continue
        if depth in (0, steps_depth):
            mismatch = _null_mismatch(
                mask, f"a value for {leaf.key!r}", "Fill it, or make the field nullable."
            )
        else:
            mismatch = _null_mismatch(mask, "none there: a feature cannot hold one", "Fill it or drop it.")
            mismatch.found = f"has a null inside a {_container_and_place(part, depth, mismatch.index)}"
        raise mismatch.under(part.levels[:depth])


def _container_and_place(part: Part, depth: int, index: int) -> str:
    """Describe where the element at `index` of a depth lies in its row, as in "list, at [2][0]"."""
    steps = []
    for number, level in reversed(list(enumerate(part.levels[:depth]))):
        parent = int(np.searchsorted(level.offsets, index, "right")) - 1
        steps.append(
            part.keys[index].as_py() if part.keys and not number else index - int(level.offsets[parent])
        )
        index = parent
    container = "map" if part.keys and depth == 1 else "list"
    return f"{container}, at {''.join(f'[{step!r}]' for step in reversed(steps))}"


def _null_mismatch(mask: np.ndarray | None, expected: str, advice: str) -> Mismatch:
    """Return a Mismatch for the first null in a validity mask."""
    return Mismatch(0 if mask is None else mask.argmin(), "has a null", expected, advice)


def _mask_bytes(mask: np.ndarray | None) -> np.ndarray | None:
    """View a boolean mask as the bytes that the core takes. None stays None."""
    return None if mask is None else mask.view(np.uint8)


def value_buffers(values: pa.Array, kind: str) -> tuple[np.ndarray | None, np.ndarray]:
    """Return the offsets of the values, or None if they are numbers, and their bytes."""
    if kind == BYTES:
        return bytes_buffers(values)
    return None, flat_view(values, np.float32 if kind == FLOAT else np.int64).view(np.uint8)


def bytes_buffers(values: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return an int64 copy of a text or binary array's offsets, and the bytes that they point into."""
    if values.type.id not in _OFFSET_TYPES:
        values = values.cast(pa.large_binary())
    offsets = flat_view(values, _OFFSET_TYPES[values.type.id], 1).astype(np.int64)
    return offsets, np.frombuffer(values.buffers()[2] or b"", np.uint8)


def _as_text(values: pa.Array) -> pa.Array:
    """Cast decimals to text, and raise Mismatch for one that has more digits than its type allows.

    DuckDB can produce such a value, and it could not be read back.
    """

    def check(part: pa.Array) -> None:
        part.validate(full=True)

    try:
        check(values)
    except pa.ArrowInvalid:
        raise Mismatch(first_failure(values, check), "has too many digits", str(values.type)) from None
    return values.cast(pa.string())
