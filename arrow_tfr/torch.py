"""The training loader for PyTorch."""

import datetime
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, Unpack

import numpy as np
import pyarrow as pa
import torch
from torch.utils.data import DataLoader, get_worker_info

from arrow_tfr_errors import flag

from ._api import loader
from ._objects.arrays import Ragged
from ._options.checks import whole_number
from ._options.declared import Reading, Source
from ._options.signatures import spelled_out
from ._training.epochs import Position

__all__ = ["Loader"]


def _tensors(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _tensors(item) for name, item in value.items()}
    if isinstance(value, Ragged):
        return Ragged(_tensors(value.values), torch.from_numpy(value.offsets))
    if value.dtype == object and value.size and isinstance(value.flat[0], datetime.time):
        value = pa.array(value.ravel(), pa.time64("us")).view(pa.int64()).to_numpy().reshape(value.shape)
    if value.dtype == object:
        return value.tolist()
    if value.dtype.kind in "mM":
        value = value.view(np.int64)
    return torch.from_numpy(value if value.flags.writeable else value.copy())


class _Finisher:
    """To a DataLoader it is a dataset, whose keys are whole batches. So workers have no say in the order."""

    def __init__(self, transform: Callable[[dict[str, Any]], Any] | None) -> None:
        self._transform = transform

    def __getitem__(self, key: tuple[int, dict[str, Any]]) -> Any:
        seed, batch = key
        if self._transform and get_worker_info():  # What a transform draws is the same after a resume.
            random.seed(seed)
            np.random.seed(seed)
            torch.default_generator.manual_seed(seed)
        batch = _tensors(batch)
        return self._transform(batch) if self._transform else batch


def _as_it_is(batch: Any) -> Any:
    return batch


class Loader(loader.Loader):
    """As `arrow_tfr.Loader`, with tensors. Times are int64, and text and bytes are lists.

    `rank` and `world_size` come from `torch.distributed` unless they are given. With `num_workers`,
    `transform` runs in that many processes.
    """

    @spelled_out
    def __init__(
        self,
        source: Source | Sequence[Source],
        batch_size: int,
        shuffle: bool | Literal["rows", "blocks"] = True,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        drop_last: bool = False,
        fill: Mapping[str, Any] | None = None,
        weights: Sequence[float] | None = None,
        transform: Callable[[dict[str, Any]], Any] | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        multiprocessing_context: Any = None,
        **options: Unpack[Reading],
    ) -> None:
        self.num_workers = whole_number("num_workers", num_workers, 0)
        self.pin_memory, self._context = flag("pin_memory", pin_memory), multiprocessing_context
        group = torch.distributed
        found = (
            (group.get_rank(), group.get_world_size())
            if group.is_available() and group.is_initialized()
            else (0, 1)
        )
        world_size = found[1] if world_size is None else world_size
        rank = found[0] * (world_size != 1) if rank is None else rank
        super().__init__(
            source,
            batch_size,
            shuffle,
            seed,
            rank,
            world_size,
            drop_last,
            fill,
            weights,
            transform,
            **options,
        )

    def _finished(self, batches: loader.Batches, position: Position) -> loader.Batches:
        finisher = _Finisher(self._transform)
        if not (self.num_workers or self.pin_memory):
            yield from (finisher[0, batch] for batch in batches)
            return
        errors: list[Exception] = []

        def keys() -> Iterator[tuple[int, dict[str, Any]]]:
            """An error waits for the batches before it, and would leave a DataLoader half started."""
            try:
                for step, batch in enumerate(batches, position.legs[-1][1]):
                    entropy = [self.seed, position.epoch, self.rank, step, len(position.legs)]
                    yield int(np.random.SeedSequence(entropy).generate_state(1)[0]), batch
            except Exception as error:
                errors.append(error)

        workers: Any = iter(
            DataLoader(
                finisher,
                batch_size=None,
                sampler=keys(),
                num_workers=self.num_workers,
                collate_fn=_as_it_is,
                pin_memory=self.pin_memory,
                multiprocessing_context=self._context if self.num_workers else None,
                generator=torch.Generator(),  # Else each epoch would draw from the training loop's own.
            )
        )
        try:
            yield from workers
        finally:  # A traceback can keep the iterator alive, and so its processes.
            getattr(workers, "_shutdown_workers", lambda: None)()
        if errors:
            raise errors[0]
