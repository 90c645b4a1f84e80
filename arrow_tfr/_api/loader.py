"""The training loader."""

import atexit
import contextlib
import functools
import hashlib
import itertools
import math
import numbers
import random
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any, Literal, Unpack

import numpy as np

from arrow_tfr_errors import OptionError, check_format_version, choose, flag

from .._options import checks
from .._options.checks import mapping, whole_number
from .._options.declared import Names, Reading, Source
from .._options.resolve import read_options
from .._options.signatures import spelled_out
from .._training.batching import Batcher
from .._training.epochs import BatchLayout, Epochs, Position
from .._training.images import ImageSpec
from .._training.orders import BLOCKS, ROWS
from .dataset import dataset_of

_STATE_VERSION = 2
# Loops that are still open at exit are closed while their threads can still be joined.
_OPEN_LOOPS: weakref.WeakSet[Generator[Any, None, None]] = weakref.WeakSet()

Batches = Generator[Any, None, None]


@atexit.register
def _close_open_loops() -> None:
    for loop in list(_OPEN_LOOPS):
        with contextlib.suppress(ValueError):  # Another thread is running it.
            loop.close()


class Loader:
    """An iterable of training batches, as dicts of NumPy arrays.

    Each row comes once an epoch, and every rank gets the same number of batches. On one rank, each loop over
    a shuffled loader is a new epoch. On several, call `set_epoch` before each loop.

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
        weights: Each source's share of the rows. No row of a source repeats before all of them were seen.
        transform: A function that is applied to each batch. The global random generators are seeded for it.
        pad_last: Fill the last batches with repeated rows, and add the column `is_padding` to every batch.
        epoch_size: The number of rows in an epoch. The default is that of all the sources together.
        stack: Matrices to make of scalar columns, as in `{"dense": "I*"}`. A list gives the columns' order.
        decode: The columns of images to decode, each with its `ImageSpec`.

    Raises:
        OptionError: An argument is not valid, or the rows cannot be divided among the ranks.
        SchemaError: While iterating, a row has a null with no `fill`, or an image that cannot be decoded.

    Examples:
        >>> _ = tfr.write_table(pa.table({"id": [1, 2, 3]}), "ids.tfrecord")
        >>> [batch["id"].tolist() for batch in tfr.Loader("ids.tfrecord", 2, shuffle=False)]
        [[1, 2], [3]]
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
        *,
        pad_last: bool = False,
        epoch_size: int | None = None,
        stack: Mapping[str, Names] | None = None,
        decode: Mapping[str, ImageSpec] | None = None,
        **options: Unpack[Reading],
    ) -> None:
        read = read_options(options)
        self.batch_size, self.seed = whole_number("batch_size", batch_size), whole_number("seed", seed, 0)
        self._given_place = whole_number("rank", rank, 0), whole_number("world_size", world_size)
        self._drop_last, self._pad_last = flag("drop_last", drop_last), flag("pad_last", pad_last)
        if drop_last and pad_last:
            raise OptionError("drop_last and pad_last exclude each other. Choose one.")
        self._transform, self._threads = transform and checks.function("transform", transform), read.threads
        self._batcher = functools.partial(
            Batcher,
            fill=mapping("fill", fill, '{"age": 0}'),
            stack={
                name: checks.column_names("stack", names)
                for name, names in mapping("stack", stack, '{"dense": "I*"}').items()
            },
            images=mapping("decode", decode, '{"image": tfr.ImageSpec()}'),
            pads=self._pad_last,
        )
        order: Any = shuffle if shuffle in (True, False) else choose("shuffle", shuffle, (ROWS, BLOCKS))
        self._shares = [1.0] if weights is None else _normalized_weights(weights, source)
        self._datasets = [dataset_of(part, read) for part in ([source] if weights is None else source)]  # type: ignore[union-attr]
        if any(share and not len(dataset) for dataset, share in zip(self._datasets, self._shares)):
            raise OptionError(
                f"there are no rows to load{' in one of the sources' * (len(self._shares) > 1)}."
            )
        self._epoch_size = (
            sum(map(len, self._datasets)) if epoch_size is None else whole_number("epoch_size", epoch_size)
        )
        if order and order not in (ROWS, BLOCKS):
            order = BLOCKS if any(dataset._rows.prefers_runs for dataset in self._datasets) else ROWS
        self.shuffle: Any = order or False
        self._shuffle_is_automatic = shuffle is True
        self._epochs = self._make_epochs()
        len(self)  # This raises if the rows cannot be divided.
        self._position = Position(0)
        self._resume_pending = False  # A state was loaded, and no loop has begun from it.
        self._is_epoch_chosen = False  # `set_epoch` has been called.
        self._is_epoch_used = False  # A loop has taken more than one batch of this epoch, or ended.

    def _place(self) -> tuple[int, int]:
        """Return this process's rank and the world size."""
        return self._given_place

    @property
    def rank(self) -> int:
        """The number of this process, from 0."""
        return self._place()[0]

    @property
    def world_size(self) -> int:
        """The number of processes that share the rows."""
        return self._place()[1]

    @property
    def _layout(self) -> BatchLayout:
        """The present settings that divide rows into batches. Raises if the rank is out of range."""
        rank, world_size = self._place()
        if rank >= world_size:
            raise OptionError(f"rank={rank} is not valid with world_size={world_size}. Ranks count from 0.")
        return BatchLayout(world_size, self.batch_size, self._drop_last, self._pad_last)

    def _make_epochs(self) -> Epochs:
        """Create the object that fetches and converts the batches of any epoch."""
        sources = [(dataset._rows, dataset._selection) for dataset in self._datasets]
        return Epochs(sources, self._shares, self.shuffle or None, self.seed, self._epoch_size, self._batcher)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_epochs"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._epochs = self._make_epochs()

    def __len__(self) -> int:
        """Return the number of batches in a whole epoch, which is the same on every rank."""
        [(segment, _)] = self._epochs.segments(Position(0).continued_with(self._layout))
        if not segment.steps:
            raise OptionError(
                f"{self._epoch_size:,} rows do not fill a batch of {self.batch_size:,} on each of "
                f"{self.world_size:,} ranks, so drop_last would drop them all. Use a smaller batch_size, or "
                "fewer ranks."
            )
        return segment.steps

    @property
    def epoch(self) -> int:
        """The number of the current epoch, from 0.

        After restoring a state that was saved at the end of an epoch, this is the number of the next one.
        """
        return self._position.epoch + self._resumes_at_next_epoch()

    def _resumes_at_next_epoch(self) -> bool:
        """Tell whether a state was just restored that had finished its epoch, and no epoch was chosen."""
        if self._is_epoch_chosen or not self._resume_pending:
            return False
        segment, done = self._epochs.segments(self._position.continued_with(self._layout))[-1]
        return done >= segment.steps

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch, which determines the order of the next loop.

        From then on the loader begins no epoch by itself. If a state of this same epoch was just loaded, the
        loop still resumes where that state left off.

        Args:
            epoch: The epoch's number, from 0. Every rank must give the same one.

        Examples:
            >>> _ = tfr.write_table(pa.table({"id": range(10)}), "ids.tfrecord")
            >>> loader = tfr.Loader("ids.tfrecord", 4, rank=0, world_size=2)
            >>> for epoch in range(2):
            ...     loader.set_epoch(epoch)
            ...     print(sum(len(batch["id"]) for batch in loader))
            5
            5
        """
        self._is_epoch_chosen = True
        if whole_number("epoch", epoch, 0) != self._position.epoch or not self._resume_pending:
            self._position, self._resume_pending = Position(int(epoch)), False

    def __iter__(self) -> Batches:
        """Iterate over one epoch. The first loop after `load_state_dict` resumes from that state."""
        return self._loop(self._start() if self._is_epoch_chosen else None)

    def _loop(self, start: Position | None, *, may_advance: bool = False) -> Batches:
        """Return a loop from `start`. None stands for wherever the loader is at the first batch."""
        _OPEN_LOOPS.add(loop := self._tracked_batches(start, may_advance))
        return loop

    def _start(self, may_advance: bool = False) -> Position:
        """Move to where a new loop begins, and return that position."""
        position, is_automatic = self._position, not self._is_epoch_chosen
        if self._resume_pending:
            if self._resumes_at_next_epoch():
                position = Position(self.epoch)
        else:
            advances = is_automatic and self._is_epoch_used and bool(self.shuffle or may_advance)
            if advances and self.world_size > 1 and not may_advance:
                raise OptionError(
                    f"this is a second loop over epoch {self.epoch}. With several ranks, call "
                    f"loader.set_epoch(epoch) before each loop, so that they stay in step."
                )
            position = Position(self.epoch + advances)
        self._position, self._is_epoch_used = position.continued_with(self._layout), False
        return self._position

    def _tracked_batches(self, position: Position | None, may_advance: bool) -> Batches:
        """Yield the batches from `position` on, and record the progress for `state_dict`."""
        # This runs at the first batch, so an iterator that is never used does not use up a loaded state.
        position = position or self._start(may_advance)
        if self._position is position:
            self._resume_pending = False
        source = self._epochs.batches(position, self.rank, self._threads)
        with contextlib.closing(source), contextlib.closing(self._postprocessed(source, position)) as batches:
            for batch in batches:
                # Stop recording progress once another loop, set_epoch or load_state_dict has taken over.
                is_current = self._position is position
                position = position.advanced()
                if is_current:
                    self._position, self._is_epoch_used = (
                        position,
                        sum(done for _, done in position.segments) > 1,
                    )
                yield batch
        self._is_epoch_used |= self._position is position

    def _seeds(self, position: Position) -> Iterator[int]:
        """Yield a seed for each batch from `position` on, which is the same after a resume."""
        for step in itertools.count(position.segments[-1][1]):
            entropy = [self.seed, position.epoch, self.rank, step, len(position.segments)]
            yield int(np.random.SeedSequence(entropy).generate_state(1)[0])

    def _postprocessed(self, batches: Batches, position: Position) -> Batches:
        """Yield each batch after the transform. The PyTorch loader overrides this."""
        if not self._transform:
            yield from batches
            return
        for batch, seed in zip(batches, self._seeds(position)):
            with seeded(seed):
                batch = self._transform(batch)
            yield batch

    def to_tf_dataset(self) -> Any:
        """Wrap the loader for Keras and TensorFlow. This imports TensorFlow.

        Lists become ragged tensors, and times int64. For Keras, let `transform` return `(inputs, labels)`.

        Returns:
            A `tf.data.Dataset`, each pass over which is a new epoch. It knows its length, unless it begins by
            resuming in the middle of an epoch.

        Examples:
            >>> _ = tfr.write_table(pa.table({"id": range(10)}), "ids.tfrecord")
            >>> len(tfr.Loader("ids.tfrecord", 4).to_tf_dataset())
            3
        """
        from .._training.tf_dataset import as_tf_dataset

        start = Position(0).continued_with(self._layout)
        with contextlib.closing(self._epochs.batches(start, self.rank, 1)) as batches:
            samples = list(itertools.islice(Loader._postprocessed(self, batches, start), 4))
        segment, done = self._epochs.segments(self._position.continued_with(self._layout))[-1]
        is_partial = self._resume_pending and 0 < segment.steps - done != len(self)
        passes = functools.partial(
            self._loop, None, may_advance=bool(self.shuffle) or self._epoch_size != len(self._datasets[0])
        )
        return as_tf_dataset(
            passes, samples, self._drop_last or self._pad_last, None if is_partial else len(self)
        )

    def _identity(self) -> dict[str, Any]:
        """Return what a saved state must match: a digest of the data, the seed and the shuffle."""
        data = ascii([(dataset._fingerprint, share) for dataset, share in zip(self._datasets, self._shares)])
        if self._epoch_size != sum(map(len, self._datasets)):
            data += f" in epochs of {self._epoch_size}"
        return {
            "data": hashlib.sha256(data.encode()).hexdigest()[:16],
            "seed": self.seed,
            "shuffle": self.shuffle,
        }

    def state_dict(self) -> dict[str, Any]:
        """Describe how far the loader has come, so that `load_state_dict` can resume from there.

        It counts the batches that were yielded, and not those that were read ahead.

        Returns:
            A small dict that can be saved as JSON. It is the same on every rank.

        Examples:
            >>> _ = tfr.write_table(pa.table({"id": range(10)}), "ids.tfrecord")
            >>> tfr.Loader("ids.tfrecord", 4).state_dict()["epoch"]
            0
        """
        return {
            "format_version": 1 if self._position.is_of_format_1 else _STATE_VERSION,
            **self._identity(),
            "versions": [dataset.version for dataset in self._datasets],
            "epoch": self._position.epoch,
            "legs": [
                [*layout[:3], steps, *[True] * layout.pad_last]
                for layout, steps in self._position.segments
                if steps
            ],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore a saved state, so that the next loop resumes at the next batch.

        Args:
            state: What `state_dict` returned. The number of ranks may have been another.

        Raises:
            OptionError: The state is from other data, or from another seed or kind of shuffle.

        Examples:
            >>> _ = tfr.write_table(pa.table({"id": [1, 2, 3]}), "ids.tfrecord")
            >>> stopped, resumed = (tfr.Loader("ids.tfrecord", 2, shuffle=False) for _ in range(2))
            >>> _ = next(iter(stopped))
            >>> resumed.load_state_dict(stopped.state_dict())
            >>> [batch["id"].tolist() for batch in resumed]
            [[3]]
        """
        if isinstance(state, str | bytes):
            raise OptionError("the state is text, but a dict is needed. Call json.loads on it first.")
        try:
            check_format_version(state, _STATE_VERSION, "loader state")
            self._reconcile_with(state)
            segments = [
                (
                    BatchLayout(
                        whole_number("legs", ranks),
                        whole_number("legs", size),
                        flag("legs", drops),
                        pads == [True],
                    ),
                    whole_number("legs", steps),
                )
                for ranks, size, drops, steps, *pads in state["legs"]
            ]
            position = Position(
                whole_number("epoch", state["epoch"], 0), tuple(segments), state["format_version"] == 1
            )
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
                "this state is from other data: the files, filters, split, weights or epoch_size have "
                f"changed. Keep the data as a dataset folder and pin it with {pinned or 'version='} or a "
                "tag, or call set_epoch() instead, to begin an epoch of the new data."
            )
        if self._shuffle_is_automatic and state["shuffle"] in (ROWS, BLOCKS) and state["seed"] == self.seed:
            if state["shuffle"] != self.shuffle:  # The data was moved to another kind of store.
                self.shuffle = state["shuffle"]
                self._epochs = self._make_epochs()
            return
        for name in ("seed", "shuffle"):
            if state[name] != own[name]:
                raise OptionError(f"this state is from {name}={state[name]!r}, not {own[name]!r}. Pass that.")


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed Python's and NumPy's global generators for a block, and then put back their states."""
    states = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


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
