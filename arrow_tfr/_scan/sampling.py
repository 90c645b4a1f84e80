"""Looking at the first records of a few files, for a schema that has to be known before the rest is read."""

import itertools
from collections.abc import Sequence

from arrow_tfr_registry.errors import CorruptRecordError
from arrow_tfr_registry.parallel import ordered_map

from .._codec.decoder import Decoder, Request
from .._codec.inference import Observations
from .._dataset.snapshot import spread_over
from .._io.files import File, requests_at_once
from .._io.frames import CHUNK, ReadRules, read_frames

SAMPLE_FILES = 32
SAMPLE_BYTES = 8 << 20


def observe_sample(files: Sequence[File], request: Request, rules: ReadRules, seen: Observations) -> bool:
    """Returns whether any records were left out."""
    decoder = Decoder(request)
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
            for unverified in read_frames(file, rules, chunk_size=lambda: min(budget, CHUNK)):
                if unverified.positions.base >= budget - 4096:
                    partial = True
                    break
                records, error = unverified.verified(rules.skip)
                for batch in decoder.batches(records, records.positions):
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
    return partial
