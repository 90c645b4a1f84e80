"""The training loader."""

import contextlib
import hashlib
import math
import numbers
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, Literal, Unpack

from arrow_tfr_errors import OptionError, check_format_version, choose, flag

from .._options.checks import mapping, whole_number
from .._options.declared import Reading, Source
from .._options.resolve import read_options
from .._options.signatures import spelled_out
from .._training.epochs import BLOCKS, ROWS, BatchLayout, Epochs, Position
from .dataset import dataset_of

_STATE_VERSION = 1
Batches = Generator[Any, None, None]


class Loader:
    """An iterable of training batches, as dicts of NumPy arrays.

    Each row comes once an epoch, and every rank gets the same number of batches.

    Args:
        source: Anything that `read_table` reads, or a Dataset. With `weights`, a list of those.
        batch_size: The largest number of rows in one rank's batch.
        shuffle: "rows" permutes all the rows. "blocks" permutes runs of adjacent records and mixes the rows
            of many runs, which allows large reads. True picks "rows" for local uncompressed files, and
            "blocks" otherwise.
        seed: Together with the epoch number, it determines the order. All ranks must use the same seed.
        rank: The number of this process, from 0.
        world_size: The number of processes that share the rows.
        drop_last: Leave out the last rows if they do not fill a batch on every rank.
        fill: The values that replace nulls, by column name or glob. Any other null is an error.
        weights: Each source's share of the rows, which holds throughout an epoch. An epoch then has as many
            rows as all the sources together.
        transform: A function that is applied to each batch.
    """

    @spelled_out
    def __init__(
        self,
        source: Source | Sequence[Source],
        batch_size: int,
        shuffle: bool | Literal["rows", "blocks"] = True,
        seed: int = 0,
        rank: int = 0,
        world_size: int = 1,
        drop_last: bool = False,
        fill: Mapping[str, Any] | None = None,
        weights: Sequence[float] | None = None,
        transform: Callable[[dict[str, Any]], Any] | None = None,
        **options: Unpack[Reading],
    ) -> None:
        read = read_options(options)
        self.batch_size, self.seed = whole_number("batch_size", batch_size), whole_number("seed", seed, 0)
        self.rank, self.world_size = whole_number("rank", rank, 0), whole_number("world_size", world_size)
        if self.rank >= self.world_size:
            raise OptionError(f"rank={rank} is not valid with world_size={world_size}. Ranks count from 0.")
        if not (transform is None or callable(transform)):
            raise OptionError(f"transform={transform!r} is not valid. Use a function of one batch.")
        order: Any = shuffle if shuffle in (True, False) else choose("shuffle", shuffle, (ROWS, BLOCKS))
        self._layout = BatchLayout(self.world_size, self.batch_size, flag("drop_last", drop_last))
        self._transform, self._threads = transform, read.threads
        fill = mapping("fill", fill, '{"age": 0}')
        shares = [1.0] if weights is None else _normalized_weights(weights, source)

        datasets = [dataset_of(part, read) for part in ([source] if weights is None else source)]  # type: ignore[union-attr]
        for dataset, share in zip(datasets, shares):
            if share and not len(dataset):
                where = " in one of the sources" if len(shares) > 1 else ""
                raise OptionError(f"there are no rows to load{where}.")
        if order and order not in (ROWS, BLOCKS):
            order = BLOCKS if any(dataset._rows.is_packed for dataset in datasets) else ROWS
        self.shuffle: Any = order or False
        self._shuffle_is_automatic = shuffle is True
        self._datasets, self._shares, self._fill = datasets, shares, fill
        self._epochs = self._make_epochs()
        [(whole_epoch, _)] = self._epochs.segments(Position(0).continued_with(self._layout))
        self._steps = whole_epoch.steps
        if not self._steps:
            raise OptionError(
                f"{self._epochs.rows:,} rows do not fill a batch of {batch_size:,} on each of {world_size:,} "
                "ranks, so drop_last would drop them all. Use a smaller batch_size, or fewer ranks."
            )
        self._position, self._resume_pending = Position(0), False

    def _make_epochs(self) -> Epochs:
        views = [(dataset._rows, dataset._selection) for dataset in self._datasets]
        return Epochs(views, self._shares, self.shuffle or None, self.seed, self._fill)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_epochs"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._epochs = self._make_epochs()

    def __len__(self) -> int:
        """Return the number of batches in a whole epoch, which is the same on every rank."""
        return self._steps

    @property
    def epoch(self) -> int:
        """The number of the current epoch, from 0."""
        return self._position.epoch

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch, which determines the order of the next loop.

        If a state of this same epoch was just loaded, the loop still resumes where that state left off.
        """
        if whole_number("epoch", epoch, 0) != self.epoch or not self._resume_pending:
            self._position, self._resume_pending = Position(int(epoch)), False

    def __iter__(self) -> Batches:
        """Iterate over the current epoch. The first loop after `load_state_dict` resumes from that state."""
        position = (self._position if self._resume_pending else Position(self.epoch)).continued_with(
            self._layout
        )
        self._position = position
        return self._tracked_batches(position)

    def _tracked_batches(self, position: Position) -> Batches:
        """Yield the batches from `position` on, and record the progress for `state_dict`."""
        # This runs at the first batch, so an iterator that is never used does not use up a loaded state.
        if self._position is position:
            self._resume_pending = False
        source = self._epochs.batches(position, self.rank, self._threads)
        with contextlib.closing(source), contextlib.closing(self._postprocessed(source, position)) as batches:
            for batch in batches:
                # Stop recording progress once another loop, set_epoch or load_state_dict has taken over.
                is_current = self._position is position
                position = position.advanced()
                if is_current:
                    self._position = position
                yield batch

    def _postprocessed(self, batches: Batches, position: Position) -> Batches:
        """Yield each batch after the transform. The PyTorch loader overrides this, and uses `position`."""
        for batch in batches:
            yield self._transform(batch) if self._transform else batch

    def _identity(self) -> dict[str, Any]:
        """Return what a saved state must match: a digest of the data, the seed and the shuffle."""
        data = ascii([(dataset._fingerprint, share) for dataset, share in zip(self._datasets, self._shares)])
        return {
            "data": hashlib.sha256(data.encode()).hexdigest()[:16],
            "seed": self.seed,
            "shuffle": self.shuffle,
        }

    def state_dict(self) -> dict[str, Any]:
        """Return the loader's progress as a small dict that can be saved as JSON.

        It is the same on every rank. It counts the batches that were yielded, and not those that were read
        ahead.
        """
        return {
            "format_version": _STATE_VERSION,
            **self._identity(),
            "versions": [dataset.version for dataset in self._datasets],
            "epoch": self.epoch,
            "legs": [[*layout, steps] for layout, steps in self._position.segments if steps],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore a saved state, so that the next loop resumes at the next batch.

        The number of ranks may differ from when the state was saved. The data and the seed must be the same.
        """
        try:
            check_format_version(state, _STATE_VERSION, "loader state")
            self._reconcile_with(state)
            segments = [
                (
                    BatchLayout(whole_number("legs", ranks), whole_number("legs", size), flag("legs", drops)),
                    whole_number("legs", steps),
                )
                for ranks, size, drops, steps in state["legs"]
            ]
            position = Position(whole_number("epoch", state["epoch"], 0), tuple(segments))
        except (KeyError, TypeError, ValueError) as error:
            if isinstance(error, OptionError):
                raise
            raise OptionError(f"this is not what Loader.state_dict() returned: {error!r}") from None
        if any(
            steps > segment.steps
            for segment, steps in self._epochs.segments(position.continued_with(self._layout))
        ):
            raise OptionError("this state has come further than an epoch goes, so it was changed.")
        self._position, self._resume_pending = position, True

    def _reconcile_with(self, state: Mapping[str, Any]) -> None:
        """Raise OptionError unless a state has this loader's data, seed and shuffle.

        A loader that was made with `shuffle=True` switches to the state's kind of shuffle instead of refusing
        it.
        """
        own = self._identity()
        if state["data"] != own["data"]:
            pinned = next((f"version={number}" for number in state["versions"] if number), None)
            raise OptionError(
                "this state is from other data: the files, filters, split or weights have changed. Pin the "
                f"data with {pinned or 'a Dataset that is pickled with the state, or with version='}, or "
                "call set_epoch() instead, to begin an epoch of the new data."
            )
        if self._shuffle_is_automatic and state["shuffle"] in (ROWS, BLOCKS) and state["seed"] == self.seed:
            if state["shuffle"] != self.shuffle:  # The data was moved to another kind of store.
                self.shuffle = state["shuffle"]
                self._epochs = self._make_epochs()
            return
        for name in ("seed", "shuffle"):
            if state[name] != own[name]:
                raise OptionError(f"this state is from {name}={state[name]!r}, not {own[name]!r}. Pass that.")


def _normalized_weights(weights: Any, source: Any) -> list[float]:
    """Check that there is a valid weight for each source, and return them scaled to add up to 1."""
    values = list(weights) if hasattr(weights, "__len__") else []
    if not (isinstance(source, list | tuple) and len(values) == len(source)):
        raise OptionError(f"weights={weights!r} is not valid. Give a list of sources, and a number for each.")
    if not all(
        isinstance(value, numbers.Real) and 0 <= float(value) < math.inf for value in values
    ) or not sum(values):
        raise OptionError(f"weights={weights!r} is not valid. Use numbers from 0 up, not all of them 0.")
    return [round(float(value / sum(values)), 12) for value in values]
