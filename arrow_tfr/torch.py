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


def _to_tensors(value: Any) -> Any:
    """Convert a NumPy batch, or a part of one, to tensors. Times become int64, and objects become lists."""
    if isinstance(value, dict):
        return {name: _to_tensors(item) for name, item in value.items()}
    if isinstance(value, Ragged):
        return Ragged(_to_tensors(value.values), torch.from_numpy(value.offsets))
    if value.dtype == object and value.size and isinstance(value.flat[0], datetime.time):
        value = pa.array(value.ravel(), pa.time64("us")).view(pa.int64()).to_numpy().reshape(value.shape)
    if value.dtype == object:
        return value.tolist()
    if value.dtype.kind in "mM":
        value = value.view(np.int64)
    return torch.from_numpy(value if value.flags.writeable else value.copy())


class _BatchConverter:
    """A stand-in dataset for DataLoader that converts a batch to tensors and applies the transform.

    Its keys are (seed, batch) pairs. The batches are made in the main process, so workers cannot affect their
    order.
    """

    def __init__(self, transform: Callable[[dict[str, Any]], Any] | None) -> None:
        self._transform = transform

    def __getitem__(self, key: tuple[int, dict[str, Any]]) -> Any:
        seed, batch = key
        if self._transform and get_worker_info():
            # Seed each batch, so that a transform draws the same random numbers after a resume.
            random.seed(seed)
            np.random.seed(seed)
            torch.default_generator.manual_seed(seed)
        batch = _to_tensors(batch)
        return self._transform(batch) if self._transform else batch


def _identity(batch: Any) -> Any:
    return batch


class Loader(loader.Loader):
    """An `arrow_tfr.Loader` that yields PyTorch tensors. Times are int64, and text and bytes are lists.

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
        group_rank, group_size = 0, 1
        if group.is_available() and group.is_initialized():
            group_rank, group_size = group.get_rank(), group.get_world_size()
        if world_size is None:
            world_size = group_size
        if rank is None:
            rank = 0 if world_size == 1 else group_rank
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

    def _postprocessed(self, batches: loader.Batches, position: Position) -> loader.Batches:
        """Yield each batch as tensors, after the transform. A DataLoader runs any workers or pinning."""
        converter = _BatchConverter(self._transform)
        if not (self.num_workers or self.pin_memory):
            yield from (converter[0, batch] for batch in batches)
            return
        errors: list[Exception] = []

        def seeded_batches() -> Iterator[tuple[int, dict[str, Any]]]:
            """Yield each batch with its seed. An error is saved, to be raised after the batches before it.

            Raising it here could also leave the DataLoader half started.
            """
            try:
                for step, batch in enumerate(batches, position.segments[-1][1]):
                    entropy = [self.seed, position.epoch, self.rank, step, len(position.segments)]
                    yield int(np.random.SeedSequence(entropy).generate_state(1)[0]), batch
            except Exception as error:
                errors.append(error)

        workers: Any = iter(
            DataLoader(
                converter,
                batch_size=None,
                sampler=seeded_batches(),
                num_workers=self.num_workers,
                collate_fn=_identity,
                pin_memory=self.pin_memory,
                multiprocessing_context=self._context if self.num_workers else None,
                # Without its own generator, each epoch would consume the training loop's random numbers.
                generator=torch.Generator(),
            )
        )
        try:
            yield from workers
        finally:  # A traceback can keep the iterator and its worker processes alive, so stop them now.
            getattr(workers, "_shutdown_workers", lambda: None)()
        if errors:
            raise errors[0]
