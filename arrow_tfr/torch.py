"""The training loader for PyTorch."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any, Literal, Unpack

import torch
from torch.multiprocessing.reductions import reduce_tensor
from torch.utils.data import DataLoader

from arrow_tfr_errors import flag

from ._api import loader
from ._objects.arrays import times_as_integers
from ._objects.ragged import Ragged
from ._options.checks import whole_number
from ._options.declared import Names, Reading, Source
from ._options.signatures import spelled_out
from ._training.epochs import Position
from ._training.images import ImageSpec

__all__ = ["Loader"]


def _to_tensors(value: Any) -> Any:
    """Convert a NumPy batch, or a part of one, to tensors. Times become int64, and objects become lists."""
    if isinstance(value, dict):
        return {name: _to_tensors(item) for name, item in value.items()}
    if isinstance(value, Ragged):
        return Ragged(_to_tensors(value.values), torch.from_numpy(value.offsets))
    if (value := times_as_integers(value)).dtype == object:
        return value.tolist()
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
        if not self._transform:
            return _to_tensors(batch)
        with loader.seeded(seed), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return self._transform(_to_tensors(batch))


def _identity(batch: Any) -> Any:
    """Return a batch as it is. As a `collate_fn`, this keeps DataLoader from converting it."""
    return batch


def _send_small_tensors_inline(_: int) -> None:
    """Make a worker send small tensors through its pipe. Shared memory costs a millisecond for each."""

    def reduce(tensor: Any) -> Any:
        is_plain = tensor.is_cpu and tensor.layout == torch.strided and not tensor.requires_grad
        if is_plain and tensor.dtype != torch.bfloat16 and tensor.nbytes < 1 << 20:
            with contextlib.suppress(TypeError, RuntimeError):  # NumPy lacks some of PyTorch's types.
                return torch.from_numpy, (tensor.numpy(),)
        return reduce_tensor(tensor)

    ForkingPickler.register(torch.Tensor, reduce)


class _Sampler:
    """What Lightning tells of each new epoch, as it would a DataLoader's sampler."""

    def __init__(self, owner: "Loader") -> None:
        self._owner = owner

    def set_epoch(self, epoch: int) -> None:
        """Set the loader's epoch, and note that Lightning is in charge of it."""
        self._owner._is_driven = True
        self._owner.set_epoch(epoch)


class Loader(loader.Loader):
    """An `arrow_tfr.Loader` that yields PyTorch tensors. Times are int64, and text and bytes are lists.

    `rank` and `world_size` come from `torch.distributed` as it is when a loop begins, unless they are given.
    It needs no `DataLoader` around it. See `arrow_tfr.Loader` for the other arguments.

    Args:
        num_workers: The number of processes that run `transform`. It never changes the order of the batches.
        pin_memory: Put the tensors in pinned memory, from which they are copied to a GPU faster.
        multiprocessing_context: How the workers are started, as for PyTorch's `DataLoader`.

    Examples:
        >>> import arrow_tfr.torch
        >>> _ = tfr.write_table(pa.table({"id": [1, 2, 3]}), "ids.tfrecord")
        >>> next(iter(arrow_tfr.torch.Loader("ids.tfrecord", 2, shuffle=False)))
        {'id': tensor([1, 2])}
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
        *,
        pad_last: bool = False,
        epoch_size: int | None = None,
        stack: Mapping[str, Names] | None = None,
        decode: Mapping[str, ImageSpec] | None = None,
        **options: Unpack[Reading],
    ) -> None:
        self.num_workers = whole_number("num_workers", num_workers, 0)
        self.pin_memory, self._context = flag("pin_memory", pin_memory), multiprocessing_context
        self._finds_rank, self._finds_world_size = rank is None, world_size is None
        self._is_driven = False  # Lightning sets the epoch, which it may do after it has made the iterator.
        super().__init__(
            source,
            batch_size,
            shuffle,
            seed,
            0 if rank is None else rank,
            1 if world_size is None else world_size,
            drop_last,
            fill,
            weights,
            transform,
            pad_last=pad_last,
            epoch_size=epoch_size,
            stack=stack,
            decode=decode,
            **options,
        )

    def _place(self) -> tuple[int, int]:
        """Return the rank and the world size. Those that were not given come from torch.distributed."""
        (rank, world_size), group = self._given_place, torch.distributed
        if not (group.is_available() and group.is_initialized()):
            return rank, world_size
        world_size = group.get_world_size() if self._finds_world_size else world_size
        return group.get_rank() if self._finds_rank and world_size > 1 else rank, world_size

    @property
    def sampler(self) -> _Sampler:
        """The object on which Lightning calls `set_epoch`."""
        return _Sampler(self)

    def __iter__(self) -> loader.Batches:
        return self._loop(None) if self._is_driven else super().__iter__()

    def _postprocessed(self, batches: loader.Batches, position: Position) -> loader.Batches:
        """Yield each batch as tensors, after the transform. A DataLoader runs any workers or pinning."""
        converter = _BatchConverter(self._transform)
        processes = self.num_workers if self._transform else 0
        seeds = self._seeds(position) if self._transform else itertools.repeat(0)
        if not (processes or self.pin_memory):
            yield from (converter[seed, batch] for batch, seed in zip(batches, seeds))
            return
        errors: list[Exception] = []

        def seeded_batches() -> Iterator[tuple[int, dict[str, Any]]]:
            """Yield each batch with its seed. An error is saved, to be raised after the batches before it.

            Raising it here could also leave the DataLoader half started.
            """
            try:
                yield from zip(seeds, batches)
            except Exception as error:
                errors.append(error)

        workers: Any = iter(
            DataLoader(
                converter,
                batch_size=None,
                sampler=seeded_batches(),
                num_workers=processes,
                worker_init_fn=_send_small_tensors_inline,
                collate_fn=_identity,
                pin_memory=self.pin_memory,
                multiprocessing_context=self._context if processes else None,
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
