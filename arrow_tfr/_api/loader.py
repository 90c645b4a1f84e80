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
from .._training.epochs import BLOCKS, ROWS, Epochs, Position
from .dataset import dataset_of

_STATE_VERSION = 1
Batches = Generator[Any, None, None]


class Loader:
    """Batches for training, as dicts of NumPy arrays: each row once an epoch, in equal steps on every rank.

    Args:
        source: Any source, or a Dataset; with `weights`, a list of those.
        batch_size: The most rows in one rank's batch.
        shuffle: "rows" permutes all the rows. "blocks" permutes runs of records and mixes many of those, in
            large reads. True is "rows" for local plain files, and else "blocks".
        seed: With the epoch, it fixes the order. All ranks need the same.
        drop_last: Leave out the rows that do not fill a batch on every rank.
        fill: What replaces nulls, by column name or glob. Any other null is an error.
        weights: The share that each source has throughout an epoch, which has as many rows as all of them.
        transform: Maps each batch.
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
        how: Any = shuffle if shuffle in (True, False) else choose("shuffle", shuffle, (ROWS, BLOCKS))
        self._dealing = self.world_size, self.batch_size, flag("drop_last", drop_last)
        self._transform, self._threads = transform, read.threads
        fill = mapping("fill", fill, '{"age": 0}')
        shares = [1.0] if weights is None else _shares(weights, source)

        datasets = [dataset_of(part, read) for part in ([source] if weights is None else source)]  # type: ignore[union-attr]
        for dataset, share in zip(datasets, shares):
            if share and not len(dataset):
                raise OptionError(f"there are no rows to load{' in one of the sources' * (len(shares) > 1)}.")
        if how in (True, False):
            how = (
                None if not how else BLOCKS if any(dataset._rows.is_packed for dataset in datasets) else ROWS
            )
        self.shuffle: Any = how or False
        self._is_free = shuffle is True
        self._datasets, self._shares, self._fill = datasets, shares, fill
        self._epochs = self._make_epochs()
        self._steps = self._epochs.legs(Position(0).continued(self._dealing))[0][0].steps
        if not self._steps:
            raise OptionError(
                f"{self._epochs.rows:,} rows do not fill a batch of {batch_size:,} on each of {world_size:,} "
                "ranks, so drop_last would drop them all. Use a smaller batch_size, or fewer ranks."
            )
        self._position, self._resumes = Position(0), False

    def _make_epochs(self) -> Epochs:
        views = [(dataset._rows, dataset._selection) for dataset in self._datasets]
        return Epochs(views, self._shares, self.shuffle or None, self.seed, self._fill)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_epochs"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._epochs = self._make_epochs()

    def __len__(self) -> int:
        """The steps of a whole epoch, which are as many on every rank."""
        return self._steps

    @property
    def epoch(self) -> int:
        return self._position.epoch

    def set_epoch(self, epoch: int) -> None:
        """Each epoch has its own order. The epoch of a state that was just loaded keeps its place."""
        if whole_number("epoch", epoch, 0) != self.epoch or not self._resumes:
            self._position, self._resumes = Position(int(epoch)), False

    def __iter__(self) -> Batches:
        """The epoch from its start or, once, from where a loaded state left it."""
        position = (self._position if self._resumes else Position(self.epoch)).continued(self._dealing)
        self._position = position
        return self._counted(position)

    def _counted(self, position: Position) -> Batches:
        self._resumes &= self._position is not position  # An iterator that is never used leaves the state.
        source: Any = self._epochs.batches(position, self.rank, self._threads)
        with contextlib.closing(source), contextlib.closing(self._finished(source, position)) as batches:
            for batch in batches:
                is_current = self._position is position  # Else another loop, epoch or state has taken over.
                position = position.advanced()
                self._position = position if is_current else self._position
                yield batch

    def _finished(self, batches: Batches, position: Position) -> Batches:
        for batch in batches:
            yield self._transform(batch) if self._transform else batch

    def _identity(self) -> dict[str, Any]:
        data = ascii([(dataset._fingerprint, share) for dataset, share in zip(self._datasets, self._shares)])
        return {
            "data": hashlib.sha256(data.encode()).hexdigest()[:16],
            "seed": self.seed,
            "shuffle": self.shuffle,
        }

    def state_dict(self) -> dict[str, Any]:
        """A little JSON, the same on every rank. It counts the batches that were handed out."""
        return {
            "format_version": _STATE_VERSION,
            **self._identity(),
            "versions": [dataset.version for dataset in self._datasets],
            "epoch": self.epoch,
            "legs": [[*dealing, steps] for dealing, steps in self._position.legs if steps],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next loop goes on at the next batch, on any number of ranks."""
        try:
            check_format_version(state, _STATE_VERSION, "loader state")
            self._check_same(state)
            legs = [
                (
                    (whole_number("legs", ranks), whole_number("legs", size), flag("legs", drops)),
                    whole_number("legs", steps),
                )
                for ranks, size, drops, steps in state["legs"]
            ]
            position = Position(whole_number("epoch", state["epoch"], 0), tuple(legs))
        except (KeyError, TypeError, ValueError) as error:
            if isinstance(error, OptionError):
                raise
            raise OptionError(f"this is not what Loader.state_dict() returned: {error!r}") from None
        if any(steps > leg.steps for leg, steps in self._epochs.legs(position.continued(self._dealing))):
            raise OptionError("this state has come further than an epoch goes, so it was changed.")
        self._position, self._resumes = position, True

    def _check_same(self, state: Mapping[str, Any]) -> None:
        own = self._identity()
        if state["data"] != own["data"]:
            pinned = next((f"version={number}" for number in state["versions"] if number), None)
            raise OptionError(
                "this state is from other data: the files, filters, split or weights have changed. Pin the "
                f"data with {pinned or 'a Dataset that is pickled with the state, or with version='}, or "
                "call set_epoch() instead, to begin an epoch of the new data."
            )
        if self._is_free and state["shuffle"] in (ROWS, BLOCKS) and state["seed"] == self.seed:
            if state["shuffle"] != self.shuffle:  # The data was moved to another kind of store.
                self.shuffle = state["shuffle"]
                self._epochs = self._make_epochs()
            return
        for name in ("seed", "shuffle"):
            if state[name] != own[name]:
                raise OptionError(f"this state is from {name}={state[name]!r}, not {own[name]!r}. Pass that.")


def _shares(weights: Any, source: Any) -> list[float]:
    values = list(weights) if hasattr(weights, "__len__") else []
    if not (isinstance(source, list | tuple) and len(values) == len(source)):
        raise OptionError(f"weights={weights!r} is not valid. Give a list of sources, and a number for each.")
    if not all(
        isinstance(value, numbers.Real) and 0 <= float(value) < math.inf for value in values
    ) or not sum(values):
        raise OptionError(f"weights={weights!r} is not valid. Use numbers from 0 up, not all of them 0.")
    return [round(float(value / sum(values)), 12) for value in values]
