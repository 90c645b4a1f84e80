"""The shared options, each declared once with its type, default, check, text syntax and description.

The TypedDict classes group the options that functions take together. Signatures, docstrings, CLI flags and
Spark options are all generated from these declarations.
"""

import dataclasses
import datetime
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, BinaryIO, Literal, TypeAlias, TypedDict

import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_errors import flag
from arrow_tfr_registry.record_types import RECORD_TYPES
from arrow_tfr_registry.schema import Schema
from arrow_tfr_registry.store import Registry

from .._dataset.snapshot import Resolved
from .._filter.predicate import parse_filter
from .._write.options import INFER, MODES
from . import checks, text

Path: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = Path | Resolved | Sequence[Path | Resolved] | BinaryIO
Names: TypeAlias = Sequence[str] | str
Test: TypeAlias = tuple[str, str, Any]
Filters: TypeAlias = Sequence[Test] | Sequence[Sequence[Test]] | pc.Expression
DtypeBackend: TypeAlias = Literal["numpy_nullable", "pyarrow"]


@dataclasses.dataclass(frozen=True)
class Option:
    """The declaration of one option. `check` takes its name and value, and is usually from `checks.py`."""

    description: str
    check: Callable[[str, Any], Any]
    syntax: text.Syntax | None  # None if the option cannot be given as text
    default: Any = None
    aliases: tuple[str, ...] = ()  # other spellings of its flag

    def checked(self, name: str, value: Any) -> Any:
        """Validate a value and return its normal form. None is accepted if the default is None."""
        return None if value is None and self.default is None else self.check(name, value)


class Threads(TypedDict, total=False):
    threads: Annotated[
        int | None,
        Option(
            "How many threads to use. The default is all the cores, or one in a Dask or Spark task.",
            checks.whole_number,
            text.NUMBER,
        ),
    ]


class Storage(TypedDict, total=False):
    storage_options: Annotated[
        Mapping[str, Any] | None,
        Option(
            "Options for the fsspec filesystem, such as credentials.",
            checks.mapping,
            text.SETTINGS,
            aliases=("--storage-option",),
        ),
    ]


class SingleWriter(TypedDict, total=False):
    single_writer: Annotated[
        bool,
        Option(
            "Promise that nobody else writes meanwhile. A store with no exclusive create, such as SFTP, "
            "needs that.",
            flag,
            text.SWITCH,
            False,
        ),
    ]


class Committing(Storage, SingleWriter, total=False):
    """The options of every call that commits to a dataset."""

    metadata: Annotated[
        Mapping[str, Any] | None,
        Option(
            "A little JSON to store with the commit, such as a job id. `history` shows it.",
            checks.metadata,
            text.SETTINGS,
        ),
    ]


class Vacuuming(Storage, SingleWriter, total=False):
    """The options of `vacuum`."""


class Locating(Storage, total=False):
    """The options that say how to reach a source, and which version or split of it to use."""

    version: Annotated[
        int | str | datetime.date | None,
        Option(
            "The version of a dataset folder to read, as a number, a tag or a time. A time with no zone is "
            "in UTC. The default is the newest.",
            checks.version_of,
            text.Syntax("WHEN"),
        ),
    ]
    since_version: Annotated[
        int | str | datetime.date | None,
        Option(
            "Read only the rows that appends and upserts wrote after this version.",
            functools.partial(checks.version_of, least=0),
            text.Syntax("WHEN"),
        ),
    ]
    split: Annotated[
        str | None,
        Option(
            'The split of a TFDS folder to read, such as "train" or "train[:10%]".',
            checks.split_expression,
            text.Syntax("SPLIT"),
        ),
    ]


class Registered(TypedDict, total=False):
    """The options that give the schema."""

    schema: Annotated[
        Schema | pa.Schema | str | None,
        Option(
            'The schema, or its name in the registry, such as "clicks" or "clicks:3". By default it is '
            "stored with the data or inferred from it.",
            checks.schema,
            text.Syntax("REF"),
        ),
    ]
    registry: Annotated[
        Registry | Path | None,
        Option(
            "The registry, or its folder or URL. The default is $ARROW_TFR_REGISTRY, or else a folder in "
            "your home.",
            checks.registry,
            text.Syntax("URL"),
        ),
    ]


class Types(Registered, total=False):
    """The options that give the schema, or the types of some columns."""

    types: Annotated[
        Mapping[str, pa.DataType | str] | None,
        Option(
            "The types of some columns, by name or glob, such as list<float32>.",
            checks.types,
            text.PAIRS,
            aliases=("--type",),
        ),
    ]
    shapes: Annotated[
        Mapping[str, Sequence[int] | int] | None,
        Option(
            "The shapes of some columns, by name or glob. The first size may be -1.",
            checks.shapes,
            text.SHAPES,
            aliases=("--shape",),
        ),
    ]
    encodings: Annotated[
        Mapping[str, str] | None,
        Option(
            "How some columns are stored, by name or glob: raw, zlib, tensor, exact or ragged.",
            checks.encodings,
            text.PAIRS,
        ),
    ]


class RecordTyping(TypedDict, total=False):
    """The option that says which kind of record the files hold."""

    record_type: Annotated[
        str | None,
        Option(
            'The kind of record: "Example", "SequenceExample", "ELWC" for ranking lists, or "raw" for '
            "one binary column. By default it follows from the data.",
            checks.one_of(*RECORD_TYPES),
            text.Syntax("TYPE"),
        ),
    ]


class Typing(Types, RecordTyping, total=False):
    """The options that say how records map to columns, for both reading and writing."""

    message: Annotated[
        Any,
        Option(
            "The protobuf type of the records: a message class, a descriptor, or a name in `descriptors`.",
            checks.message,
            text.Syntax("NAME"),
        ),
    ]
    descriptors: Annotated[
        Path | None,
        Option(
            "A file with the descriptor set that `message` names a type in.",
            checks.folder,
            text.Syntax("FILE"),
        ),
    ]
    dynamic: Annotated[
        str | Mapping[str, pa.DataType | str | None] | None,
        Option(
            "The map column whose entries are features under their bare keys, or several such columns with "
            "the types of their values.",
            checks.dynamic_maps,
            text.MAPS,
        ),
    ]


class Compression(TypedDict, total=False):
    compression: Annotated[
        Literal["infer", "gzip", "zlib"] | None,
        Option(
            '"gzip", "zlib" or none. A write infers it from the suffix. A read detects it from the content, '
            "and raises if you have named another.",
            checks.compression,
            text.CHOICE,
            INFER,
        ),
    ]


class Framing(Locating, Compression, total=False):
    """The options for finding files and splitting them into verified records."""

    on_corrupt: Annotated[
        Literal["error", "skip"],
        Option(
            'Whether a damaged record is an "error", or is left out with a warning ("skip").',
            checks.one_of("error", "skip"),
            text.CHOICE,
            "error",
        ),
    ]
    max_record_size: Annotated[
        int | str,
        Option(
            'The size of the largest record to accept, in bytes or as text such as "2GiB".',
            checks.byte_size,
            text.SIZE,
            1 << 30,
        ),
    ]


class Filtering(TypedDict, total=False):
    filters: Annotated[
        Filters | None,
        Option(
            "The tests that rows must pass, as for read_parquet, or a pyarrow expression. As text, a test "
            "looks like 'day>=2026-01-01'.",
            lambda _, value: parse_filter(value),
            text.FILTERS,
            aliases=("--filter",),
        ),
    ]


class Limiting(TypedDict, total=False):
    limit: Annotated[
        int | None,
        Option(
            "The most rows to read, counted after the filters.",
            checks.from_zero,
            text.NUMBER,
            aliases=("-n",),
        ),
    ]


class Listing(Locating, Filtering, total=False):
    """The options of `list_files`."""


class Counting(Framing, Filtering, Threads, total=False):
    """The options of `count_records`."""


class Streaming(Framing, Limiting, total=False):
    """The options of `read_records`."""


class MessageStreaming(Streaming, RecordTyping, total=False):
    """The options of `read_examples`."""


class Decoding(Typing, Filtering, Threads, total=False):
    """The options of `decode`, which turns records into a table without any files."""

    columns: Annotated[
        Names | None,
        Option(
            "The columns to read, by name or glob. The default is all of them.",
            checks.column_names,
            text.NAMES,
            aliases=("-c",),
        ),
    ]
    max_columns: Annotated[
        int, Option("The most columns to infer.", checks.whole_number, text.NUMBER, 10_000)
    ]
    on_mismatch: Annotated[
        Literal["error", "null"],
        Option(
            'Whether a value that does not fit its declared type is an "error", or is read as "null" with a '
            "warning.",
            checks.one_of("error", "null"),
            text.CHOICE,
            "error",
        ),
    ]


class Inferring(Decoding, Framing, total=False):
    """The options of `infer_schema`."""

    infer: Annotated[
        Literal["sample", "all"] | None,
        Option(
            'Whether types are inferred from "all" the records or from a "sample". Calls that stream use a '
            "sample by default.",
            checks.one_of("sample", "all"),
            text.CHOICE,
        ),
    ]


class Reading(Inferring, Limiting, total=False):
    """The options of every function that reads files into tables or batches."""

    index_dir: Annotated[
        Path | None,
        Option(
            "A folder or URL for the indexes of other tools' files, which processes and machines can "
            "share. The default is a private cache.",
            checks.folder,
            text.Syntax("URL"),
        ),
    ]
    include_path_column: Annotated[
        bool | str,
        Option(
            'Add a column with the path of each row\'s file. It is named "path", unless a name is given.',
            checks.path_column,
            text.SWITCH,
            False,
        ),
    ]


class Precision(TypedDict, total=False):
    """The option that says how doubles and decimals are stored."""

    float64: Annotated[
        Literal["float32", "exact"] | None,
        Option(
            "How doubles and decimals are stored. By default TensorFlow sees float32, and we read back every "
            'digit. "float32" rounds them for good, and "exact" stores them as bytes.',
            checks.precision,
            text.CHOICE,
        ),
    ]


class Layout(Typing, Precision, total=False):
    """The options that decide how a table's columns are stored in records. `schema_of` takes these."""

    drop_unknown_fields: Annotated[
        bool,
        Option(
            "Allow writing messages that lost, when they were read, fields which their descriptor lacks.",
            flag,
            text.SWITCH,
            False,
        ),
    ]
    sequence: Annotated[
        Names | None,
        Option(
            "The list columns to write as the feature lists of a SequenceExample.",
            checks.column_names,
            text.NAMES,
        ),
    ]


class TableEncoding(Layout, Threads, total=False):
    """The options of `encode`."""


class Output(Storage, Threads, total=False):
    """The options for the destination that both TFRecord and TFDS writes take."""

    mode: Annotated[
        Literal["error", "overwrite", "append", "overwrite_partitions", "upsert", "ignore"] | None,
        Option(
            'What to do if the destination holds data: "error", "overwrite", "append", "upsert", '
            '"overwrite_partitions" or "ignore". By default the write is refused, except that in Python a '
            "single file is replaced.",
            checks.one_of(*MODES),
            text.Syntax("MODE"),
        ),
    ]
    max_rows_per_file: Annotated[
        int | None, Option("Begin a new file after this many rows.", checks.whole_number, text.NUMBER)
    ]
    max_bytes_per_file: Annotated[
        int | str | None,
        Option(
            'Begin a new file at this size before compression, such as "256MB".', checks.byte_size, text.SIZE
        ),
    ]


class Writing(TableEncoding, Output, Compression, Committing, total=False):
    """The options of every function that writes TFRecord files."""

    on: Annotated[Names | None, Option('The key columns for mode="upsert".', checks.column_names, text.NAMES)]
    idempotency_key: Annotated[
        str | None,
        Option(
            "A name for this write. Another write to the dataset with the same key commits nothing, so a "
            "retry is safe.",
            checks.key_digest,
            text.Syntax("KEY"),
        ),
    ]

    partition_on: Annotated[
        Names | None, Option("The columns whose values name Hive folders.", checks.column_names, text.NAMES)
    ]
    compression_level: Annotated[
        int | None,
        Option(
            "A zlib level from 0 to 9. The default is faster than any of them.",
            checks.compression_level,
            text.NUMBER,
        ),
    ]
    manifest: Annotated[
        bool, Option("Whether a manifest is written beside the data files.", flag, text.SWITCH, True)
    ]
    if_version: Annotated[
        int | None,
        Option("Commit only if the dataset is still at this version.", checks.from_zero, text.NUMBER),
    ]
    keep_history: Annotated[
        bool | None,
        Option(
            "Whether the files that an overwrite of a dataset replaces stay until a vacuum. By default "
            "they do.",
            flag,
            text.SWITCH,
        ),
    ]
    embed_schema: Annotated[
        bool,
        Option(
            "Whether a file's first record carries the schema, if inference would not find it.",
            flag,
            text.SWITCH,
            True,
        ),
    ]


class TfdsWriting(Types, Precision, Output, total=False):
    """The options of `write_tfds`."""


class Progress(TypedDict, total=False):
    progress: Annotated[
        Callable[[int], None] | None,
        Option(
            "A function that is called with the number of rows in each part that is done.",
            checks.function,
            None,
        ),
    ]


class ReadingWithProgress(Reading, Progress, total=False):
    """The options of the calls that read a whole source in this process."""


class WritingWithProgress(Writing, Progress, total=False):
    """The options of the calls that write in this process."""


class Upkeep(Committing, Threads, Progress, total=False):
    """The options of the calls that rewrite a dataset's files."""

    dry_run: Annotated[bool, Option("Say what would be done, and change nothing.", flag, text.SWITCH, False)]


class ColumnEditing(Upkeep, Registered, total=False):
    """The options of `add_columns` and `drop_columns`."""


def options_in(*groups: Any) -> dict[str, Option]:
    """Return the declarations of the options in some of the classes above, by name."""
    return {name: type_.__metadata__[0] for group in groups for name, type_ in group.__annotations__.items()}


OPTIONS = options_in(Reading, Writing, Upkeep)
