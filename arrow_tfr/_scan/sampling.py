"""Sampling the first records of a few files, to infer or check a schema before the rest is read."""

import contextlib
import difflib
import itertools
import re
from collections.abc import Sequence

from arrow_tfr_errors import CorruptRecordError, SchemaError, TFRecordError
from arrow_tfr_registry.layout import Claims, leaves_of
from arrow_tfr_registry.record_types import has_features
from arrow_tfr_storage.threads import ordered_map

from .._codec.decoder import Request
from .._codec.inference import Observations
from .._codec.record_formats import decoder_for
from .._dataset.snapshot import DataFile, spread_over
from .._io.files import File, requests_at_once
from .._io.frames import CHUNK, FrameOptions, read_frames
from .conversion import Conversion
from .options import ReadOptions

SAMPLE_FILES = 32
SAMPLE_BYTES = 8 << 20


def observe_sample(files: Sequence[File], request: Request, options: ReadOptions, seen: Observations) -> bool:
    """Observe the first records of a few files, and return whether any records were left out."""
    decoder, frame_options = decoder_for(request), options.frame_options
    files = [file for file in files if file.size]
    chosen = spread_over(range(len(files)), SAMPLE_FILES)
    budget = SAMPLE_BYTES // max(len(chosen), 1)
    picked = [files[position] for position in chosen]
    fetched = ordered_map(lambda file: file.fetched(budget + (1 << 16)), picked, requests_at_once(picked))
    others = (file for position, file in enumerate(files) if position not in chosen)
    partial = len(chosen) < len(files)
    rows = 0
    for count, file in enumerate(itertools.chain(fetched, others)):
        if rows and count >= len(chosen):  # The others are needed only if all the chosen are empty.
            break
        try:
            for unverified in read_frames(file, frame_options, chunk_size=lambda: min(budget, CHUNK)):
                if unverified.positions.base >= budget - 4096:
                    partial = True
                    break
                records, error = unverified.verified(frame_options.skip)
                # Records within the limit are decoded separately, so that an error after the limit cannot
                # hide their types.
                cut = max((options.limit or 0) - rows, 0)
                for part in (records[:cut], records[cut:]) if cut else (records,):
                    for batch in decoder.batches(part, part.positions):
                        seen.add(batch)
                        rows += batch.rows
                if error:
                    raise error
                if budget - 4096 <= unverified.end < file.size:  # so that a large record is not read in vain
                    partial = True
                    break
        except CorruptRecordError:  # The read itself will raise it, if it gets that far.
            if not rows:
                raise
            partial = True
        except SchemaError:
            if not options.limit or rows < options.limit:
                raise
            return True
    return partial


def misspelt_keys(
    conversion: Conversion, names: Sequence[str], files: Sequence[DataFile], frame_options: FrameOptions
) -> list[str]:
    """Return a warning for each field that the data lacks while it has an unclaimed key spelt much the same.

    `names` are all the fields that the user gave, whether or not they are read.
    """
    leaves = leaves_of(conversion.fields)
    stored = {file.description.schema for file in files if file.description}
    keys = {key for schema in filter(None, stored) for leaf in leaves_of(schema) for key in leaf.all_keys}
    untyped = [file for file in files if file.size and not (file.description and file.description.schema)]
    for file in untyped[:1]:
        with contextlib.suppress(TFRecordError):  # The read itself will report it.
            for records in itertools.islice(read_frames(file, frame_options, chunk_size=lambda: 1 << 16), 1):
                decoder = decoder_for(Request(discover=True))
                keys.update(
                    key for batch in decoder.batches(records, records.positions) for key, _ in batch.features
                )
    given = set(names)
    claims = Claims([*leaves, *(leaf for leaf in conversion.ignored if leaf.column in given)])
    unclaimed = {
        _normalize_key(key): key for key in keys if not (claims.owner(key, False) or claims.owner(key, True))
    }
    absent = [leaf for leaf in leaves if unclaimed and not leaf.is_map and keys.isdisjoint(leaf.keys)]
    if not has_features(conversion.fields.record_type):
        return []
    warnings = []
    for leaf in absent:
        normalized, digits = _normalize_key(leaf.key), re.findall(r"\d+", leaf.key)
        close = []
        if normalized in unclaimed:
            close = [normalized]
        elif len(absent) * len(unclaimed) < 10_000:
            close = difflib.get_close_matches(normalized, unclaimed, 1, 0.87)
        if not close:
            continue
        key = unclaimed[close[0]]
        if re.findall(r"\d+", key) == digits:
            warnings.append(
                f"{conversion.authority} has {leaf.key!r}, which the data seems to lack, and the data has "
                f"{key!r}. If that is the same, give the field key={key!r}; else it reads as null."
            )
    return warnings[:10]


def _normalize_key(key: str) -> str:
    """Return a key in lower case, with only its letters and digits."""
    return re.sub(r"[\W_]", "", key.casefold())
