"""Decoding records into features: Arrow arrays in the wire's own types, before any schema is applied."""

import abc
import bisect
import dataclasses
import functools
import itertools
import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from arrow_tfr_errors import SchemaError
from arrow_tfr_registry.compatibility import is_plain_number
from arrow_tfr_registry.field import Field
from arrow_tfr_registry.layout import Claims, Leaf
from arrow_tfr_registry.nesting import BYTES, FLOAT, INT64, VARIABLE, axes_of, plain_type, wire_kind
from arrow_tfr_registry.record_types import EXAMPLE
from arrow_tfr_registry.type_text import format_type

from .._io.embedding import FileHeader
from .._io.files import File
from .._wire import decode
from .._wire.batch import Columns
from .._wire.decode import Status, Target
from .._wire.extension import Section
from .batches import KINDS, Batch, Directory, Features, MapPlace, Origin, Place
from .leniency import NULL_ADVICE, Conformed, Leniency
from .null_containers import parse_sections

LIST_NAMES = {BYTES: "BytesList", FLOAT: "FloatList", INT64: "Int64List"}

_MAX_SLOTS = 1 << 22  # rows x columns in a batch: sparse records are much larger as columns
_MAX_CELLS = 1 << 22  # rows x the values that a schema gives each
_MAX_KEYS = 1 << 20  # A core decoder that has seen more keys is replaced, so that memory stays bounded.
# Whether buffers may share an allocation. The fuzzer turns this off, so that the sanitizer sees their ends.
SHARES_BLOCKS = True


class NotAnExampleError(SchemaError):
    """A record has a valid frame, but its payload is neither an Example nor a SequenceExample."""


class SerializedRecords(Protocol):
    """Serialized records in one buffer."""

    @property
    def data(self) -> Any: ...
    @property
    def starts(self) -> np.ndarray: ...
    @property
    def ends(self) -> np.ndarray: ...

    def where(self, index: int) -> dict[str, Any]:
        """Return the path, record number and offset of the record at `index`, for an error."""


@dataclasses.dataclass(frozen=True)
class Request:
    """Which keys a decoder is to decode, and how."""

    leaves: tuple[Leaf, ...] = ()
    ignored: tuple[Leaf, ...] = ()  # leaves to skip, whose keys no map may gather either
    keys: tuple[Place, ...] = ()  # keys to decode whose type is not known yet
    gather: bool = False  # all other features of the context go into a map for each kind
    discover: bool = False  # any key that is left becomes a column
    max_columns: int = 10_000
    record_type: str | None = None  # None takes both Examples and SequenceExamples.
    leniency: Leniency = dataclasses.field(default_factory=Leniency)
    fields: Sequence[Field] = ()  # those of `leaves`, for the formats whose records are not plain features


class Decoder(abc.ABC):
    """Decodes the records of one format, as a request asks. Threads may share it."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.width = 0  # the most columns that a batch has had
        self.row_cells = 1  # the values that each row takes, even where its keys are absent

    @abc.abstractmethod
    def batches(self, records: SerializedRecords, origin: Origin) -> Iterator[Batch]:
        """Decode the records. `origin` locates them in errors, and does not keep their bytes alive."""

    def chunk_size(self) -> int:
        """Return how many bytes of records are best decoded at a time."""
        return 1 << 20

    def size_of(self, batch: Batch, records: SerializedRecords) -> int:
        """Estimate the memory that a batch of these records takes as columns."""
        on_the_wire = int(records.starts[batch.first + batch.rows - 1] - records.starts[batch.first])
        return on_the_wire + 8 * batch.rows * max(self.width, self.row_cells)


class FeatureDecoder(Decoder):
    """Decodes Examples and SequenceExamples with the core."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._local = threading.local()
        # A fixed shape takes its room in every row, even where the key is absent.
        cells = sum(map(fixed_size, request.leaves))
        self.row_cells = cells
        self._max_rows = max(_MAX_CELLS // (cells or 1), 1)

        self._claims = claims = Claims([*request.leaves, *request.ignored])
        keys: dict[Place, Target] = {}
        prefixes: dict[Place, Target] = {}
        for leaves, target in ((request.ignored, Target.SKIP), (request.leaves, Target.NEW_COLUMN)):
            for leaf in leaves:
                for key in leaf.all_keys:
                    (prefixes if leaf.is_map else keys)[key, leaf.in_lists] = target
        for key, in_lists in list(keys):
            # Look for the key in both the context and the feature lists, so that a field in the wrong place
            # is an error and not a column of nulls.
            unclaimed = claims.owner(key, not in_lists) is None and not (request.gather and in_lists)
            if keys[key, in_lists] != Target.SKIP and unclaimed:
                keys[key, not in_lists] = Target.NEW_COLUMN
        lists = (leaf for leaf in request.leaves if leaf.shape and leaf.is_direct and not leaf.is_map)
        keys |= {(key, leaf.in_lists): Target.NEW_LIST for leaf in lists for key in leaf.keys}
        keys |= {key: Target.NEW_COLUMN for key in request.keys if keys.get(key) != Target.NEW_LIST}
        if request.gather or prefixes.get(("", False)) == Target.NEW_COLUMN:
            prefixes["", False] = Target.BY_KIND

        self._keys = [(key.encode(), in_lists, target) for (key, in_lists), target in keys.items()]
        self._prefixes = []
        self._maps: list[MapPlace] = []
        for (prefix, in_lists), target in sorted(prefixes.items(), key=lambda item: -len(item[0][0])):
            self._prefixes.append((prefix.encode(), in_lists, target, True))
            kinds = {Target.SKIP: (), Target.NEW_COLUMN: (None,), Target.BY_KIND: KINDS[1:]}[target]
            self._maps += [(prefix, in_lists, kind) for kind in kinds]
        if request.discover:
            self._prefixes += [(b"", in_lists, Target.NEW_COLUMN, False) for in_lists in (False, True)]

    def batches(self, records: SerializedRecords, origin: Origin) -> Iterator[Batch]:
        first, source = 0, records
        kinds: dict[str, str] = {}
        while first < len(records.starts):
            try:
                batch = self._decode(source, origin, first)
            except SchemaError as error:
                # An error that names a column is about a key with two kinds. If the key's type is
                # declared, rewrite the records to give it that kind, and try again.
                if (
                    (key := error.column) is None
                    or key in kinds
                    or not (kind := self._declaration_of(key)[1])
                ):
                    raise
                kinds[key] = kind
                unsigned = {key for key in kinds if "uint64" in self._declaration_of(key)[2]}
                source = Conformed.of(records, first, kinds, unsigned)
                continue
            if isinstance(source, Conformed):
                self._report_mismatches(source, batch)
            yield batch
            first += batch.rows

    def _declaration_of(self, key: str) -> tuple[str, str | None, str]:
        """Return a key's column, the kind that its features may be converted to, and its type as text.

        The kind is None unless the user has declared the type, and that is text, bytes or a plain number.
        """
        leniency = self.request.leniency
        if leaf := self._claims.owner(key, False) or self._claims.owner(key, True):
            is_declared = leaf.column in leniency.columns and key in leaf.keys and not leaf.is_untyped
            column, type_, kind = leaf.column, leaf.value_type, leaf.kind if is_declared else None
        else:
            column, type_ = key, axes_of(leniency.stated.type_of(key) or pa.null())[1]
            kind = wire_kind(type_)
        return (
            column,
            kind if kind == BYTES or is_plain_number(plain_type(type_)) else None,
            format_type(type_),
        )

    def _report_mismatches(self, records: Conformed, batch: Batch) -> None:
        """Raise for values that did not fit their declared kind, or count them if they may be null."""
        for key, rows in records.misfits.items():
            column, _, type_ = self._declaration_of(key)
            count = bisect.bisect_left(rows, batch.first + batch.rows) - bisect.bisect_left(rows, batch.first)
            if count:
                if not self.request.leniency.nulls:
                    message = f"{key!r} {records.found[key]}, but its declared type is {type_}. {NULL_ADVICE}"
                    raise SchemaError(message, column=column, **records.where(rows[0]))
                batch.nulled[column] = batch.nulled.get(column, 0) + count

    def _thread_decoder(self) -> tuple[decode.Decoder, Directory]:
        """Return this thread's core decoder and its directory, creating them if need be."""
        cached = getattr(self._local, "core", None)
        if cached is None or cached[0].num_keys > _MAX_KEYS + len(self._keys):
            core = decode.Decoder(self._keys, self._prefixes, self.request.max_columns)
            for leaf in filter(_has_narrow_lists, self.request.leaves):
                sign = -1 if pa.types.is_signed_integer(leaf.value_type) else 1
                core.narrow(leaf.key.encode(), leaf.in_lists, sign * leaf.value_type.byte_width)
            cached = self._local.core = core, Directory()
        return cached

    def plain_record(self, payload: bytes) -> tuple[Columns, Directory] | None:
        """Decode a single Example by a fast path.

        Return None if it is invalid, or has feature lists or a key that is new to this thread. The caller
        then falls back on `batches`.
        """
        core, directory = self._thread_decoder()
        columns = core.decode_one(payload, len(directory.places), bytearray)
        return None if columns is None else (columns, directory)

    def _decode(self, records: SerializedRecords, origin: Origin, first: int) -> Batch:
        """Decode one batch, from the record at index `first` until the records end or it is full."""
        core, directory = self._thread_decoder()
        try:
            columns, has_lists_field, first_list_row, sections = core.decode(
                records.data,
                records.starts,
                records.ends,
                first,
                self._max_rows,
                _MAX_SLOTS,
                pa.allocate_buffer,
                SHARES_BLOCKS,
            )
        except decode.DecodeFailure as failure:
            raise self._error_for(records, first, *failure.args) from None
        if self.request.record_type == EXAMPLE and first_list_row >= 0:
            raise SchemaError(
                "it has feature lists, which reading it as an Example would drop. Leave record_type out, "
                'or pass record_type="SequenceExample".',
                **records.where(first + first_list_row),
            )
        for key in core.places(len(directory.places)):
            indexes: dict[Any, int] = directory.maps if key is None else directory.features
            place = key or self._maps[len(directory.maps)]
            indexes[place] = len(directory.places)
            directory.places.append(place)
        self.width = max(self.width, columns.num_seen)
        features, maps = Features(columns, directory.features), Features(columns, directory.maps)
        batch = Batch(columns.rows, features, maps, has_lists_field, origin, first, (columns, directory))
        if sections:
            batch.null_containers = parse_sections(sections)
            batch.headers = list(_headers(sections, records, origin, first))
        return batch

    @functools.cached_property
    def _num_nested_leaves(self) -> int:
        """The number of leaves whose list levels are assembled in Python."""
        leaves = self.request.leaves
        return sum(leaf.nesting is not None or len(leaf.shape) > 1 or leaf.shared_axes > 0 for leaf in leaves)

    def chunk_size(self) -> int:
        """Return a size that fits a CPU's cache, or more where the overhead per column outweighs that."""
        return min(max(1 << 20, self.width << 13, self._num_nested_leaves << 21), 16 << 20)

    def _error_for(
        self, records: SerializedRecords, first: int, status: Status, row: int, *clash: Any
    ) -> SchemaError:
        """Return the error for a failure that the core reported."""
        where = records.where(first + row)
        if status == Status.TWO_KINDS:
            key, kind, earlier_kind, earlier_row = clash
            return two_kinds(key, KINDS[kind], where, KINDS[earlier_kind], records.where(first + earlier_row))
        if status == Status.TOO_MANY_COLUMNS:
            return too_many_columns(self.request.max_columns, where)
        if status == Status.NEWER_EXTENSION:
            return SchemaError("its extension field has a newer format version. Upgrade arrow-tfr.", **where)
        if status == Status.TOO_LONG:
            return too_long(where)
        start = records.starts[first + row]
        opening = bytes(records.data[start : min(start + 24, records.ends[first + row])])
        return NotAnExampleError(
            f"its frame is sound, but it is not an Example or a SequenceExample (it begins {opening!r}). "
            'Name its protobuf type with message=, or pass record_type="ELWC" for ranking lists or '
            'record_type="raw" for bytes.',
            **where,
        )


def _headers(
    sections: Mapping[tuple[int, bytes], list[int]], records: SerializedRecords, origin: Origin, first: int
) -> Iterator[tuple[int, File, FileHeader]]:
    """Yield the `headers` of a batch that has these sections and begins at the record `first`."""
    for (kind, content), rows in sections.items():
        for row in rows if kind == Section.SCHEMA else ():
            file = origin.file_at(first + row)
            if file and file.header and file.header.is_repeated_by(content):
                continue
            if file and (file.header or not file.is_known):
                record = memoryview(records.data)[records.starts[first + row] : records.ends[first + row]]
                if header := FileHeader.of_section(content, record):
                    yield row, file, header


def _has_narrow_lists(leaf: Leaf) -> bool:
    """Tell whether the core can decode a leaf straight to integers of under 64 bits."""
    is_plain_list = leaf.shape and leaf.is_direct and not (leaf.is_map or leaf.aliases)
    return bool(is_plain_list) and pa.types.is_integer(leaf.value_type) and leaf.value_type.bit_width < 64


def two_kinds(
    key: str, kind: Any, where: dict[str, Any], earlier_kind: Any, earlier: dict[str, Any]
) -> SchemaError:
    """Return the error for a key that has different kinds in two records."""
    other_file = f" of {earlier['path']}" if earlier["path"] != where["path"] else ""
    return SchemaError(
        f"{key!r} is a {LIST_NAMES[kind]} here, but its column is a {LIST_NAMES[earlier_kind]} in record "
        f"{earlier['record']}{other_file}. A column has one kind: declare it with types=, leave it out with "
        'columns=, or gather a map for each kind with dynamic={"ints": pa.int64(), "floats": '
        'pa.float32(), "text": pa.string()}.',
        column=key,
        **where,
    )


def too_many_columns(limit: int, where: dict[str, Any]) -> SchemaError:
    """Return the error for records that have more than `limit` different keys."""
    return SchemaError(
        f"the records have more than {limit:,} different keys, too many for a column each. Gather them in "
        'one map with dynamic="features", choose some with columns=, or raise max_columns.',
        **where,
    )


def too_long(where: dict[str, Any]) -> SchemaError:
    """Return the error for a record of 2 GiB or more."""
    return SchemaError("it is 2 GiB or more, past what protobuf and Arrow hold in one value.", **where)


def fixed_size(leaf: Leaf) -> int:
    """Return how many values a leaf takes in every row, even in one that lacks its key."""
    return math.prod(itertools.takewhile(VARIABLE.__ne__, leaf.axes))
