"""Ragged: a batch of lists that differ in length."""

import dataclasses
import functools
import numbers
import sys
from typing import Any

import numpy as np


@functools.cache
def _register_with_jax() -> None:
    sys.modules["jax"].tree_util.register_dataclass(Ragged, ["values", "offsets", "mask"], [])


@dataclasses.dataclass(eq=False)
class Ragged:
    """A batch of lists that differ in length. Row i is `values[offsets[i]:offsets[i + 1]]`.

    Once JAX has been imported, a Ragged is a pytree.

    Args:
        values: The values of all the rows, end to end. For a list of lists, this is a Ragged too.
        offsets: Where each row begins in `values`, and then where the last one ends.
        mask: True for each row that is null, and therefore empty. It is None if no row is.

    Examples:
        >>> lists = tfr.Ragged(np.array([1, 2, 3]), np.array([0, 2, 3]))
        >>> lists[0].tolist(), lists.lengths.tolist()
        ([1, 2], [2, 1])
    """

    values: Any
    offsets: Any
    mask: Any = None

    def __post_init__(self) -> None:
        if hasattr(sys.modules.get("jax"), "tree_util"):
            _register_with_jax()

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int | slice) -> Any:
        rows = range(len(self))[row]
        if isinstance(rows, int):
            return self.values[self.offsets[rows] : self.offsets[rows + 1]]
        if rows.step != 1:
            raise IndexError("a Ragged takes only slices with a step of 1")
        offsets = self.offsets[rows.start : rows.start + len(rows) + 1]
        mask = None if self.mask is None else self.mask[row]
        return Ragged(self.values[offsets[0] : offsets[-1]], offsets - offsets[0], mask)

    @property
    def lengths(self) -> np.ndarray:
        """The length of each row."""
        return self.offsets[1:] - self.offsets[:-1]

    def to(self, *arguments: Any, **keywords: Any) -> "Ragged":
        """Move a Ragged of PyTorch tensors to a device, or change the type of its values.

        Args:
            arguments: As for `torch.Tensor.to`.
            keywords: As for `torch.Tensor.to`.

        Returns:
            A new `Ragged`. Its offsets follow to the device, and keep their type.

        Examples:
            >>> import torch
            >>> tfr.Ragged(torch.ones(3), torch.tensor([0, 2, 3])).to(torch.bfloat16).offsets.dtype
            torch.int64
        """
        device = self.offsets.new_empty(0).to(*arguments, **keywords).device
        values = self.values if type(self.values) is list else self.values.to(*arguments, **keywords)
        return Ragged(values, self.offsets.to(device, non_blocking=keywords.get("non_blocking", False)))

    def pin_memory(self) -> "Ragged":
        """Return a copy whose tensors are in pinned memory. PyTorch calls this for `pin_memory=True`."""
        return Ragged(
            self.values if type(self.values) is list else self.values.pin_memory(), self.offsets.pin_memory()
        )

    def to_padded(self, fill: Any = None, length: int | None = None, truncate: bool = False) -> Any:
        """Pad the rows to one length.

        Args:
            fill: The padding. The default is zero or an empty string.
            length: The length of the rows. The default is that of the longest.
            truncate: Cut the rows that are longer than `length`.

        Returns:
            A NumPy array. If this holds PyTorch tensors, the result is a tensor, or nested lists for text.

        Raises:
            ValueError: A row would be cut without `truncate`, or `fill` does not fit the values' type.

        Examples:
            >>> tfr.Ragged(np.array([1, 2, 3]), np.array([0, 2, 3])).to_padded(-1).tolist()
            [[1, 2], [3, -1]]
        """
        is_torch = hasattr(self.offsets, "new_tensor")
        offsets = self.offsets.numpy(force=True) if is_torch else np.asarray(self.offsets)
        lengths, values = (
            np.diff(offsets),
            self.values.to_padded(fill) if isinstance(self.values, Ragged) else self.values,
        )
        longest = int(lengths.max(initial=0))
        width = longest if length is None else length
        if width < longest and not truncate:
            raise ValueError(
                f"length={length} would cut a row of {longest} values. Pass truncate=True to allow that."
            )
        is_real = np.arange(width) < lengths[:, None]
        kept = (
            slice(offsets[0], offsets[-1])
            if width >= longest
            else (offsets[:-1, None] + np.arange(width))[is_real]
        )
        if is_torch and type(values) is not list:
            return _padded_tensor(values[kept], is_real, fill)
        padded = _padded_array(
            (np.array(values, object) if is_torch else np.asanyarray(values))[kept], is_real, fill
        )
        return padded.tolist() if is_torch else padded


def _check_fill(fill: Any, dtype: Any, limits: Any) -> None:
    """Raise if an integer for padding is outside the range of the values' type."""
    if isinstance(fill, numbers.Integral) and not limits.min <= int(fill) <= limits.max:
        raise ValueError(
            f"fill={fill} does not fit values of {dtype}. Read them as a wider type with types=."
        )


def _padded_array(values: np.ndarray, is_real: np.ndarray, fill: Any) -> np.ndarray:
    """Spread NumPy values over the places where `is_real` is true, and put `fill` in the others."""
    if fill is None and values.dtype == object:
        fill = b"" if values.size and isinstance(values.flat[0], bytes) else ""
    if values.dtype.kind in "iu":
        _check_fill(fill, values.dtype, np.iinfo(values.dtype))
    dtype = np.result_type(values.dtype, fill) if isinstance(fill, float | np.floating) else values.dtype
    padded = np.zeros((*is_real.shape, *values.shape[1:]), dtype)
    if fill is not None:
        padded[...] = fill
    padded = np.ma.array(padded) if np.ma.isMaskedArray(values) else padded
    padded[is_real] = values
    return padded


def _padded_tensor(values: Any, is_real: np.ndarray, fill: Any) -> Any:
    """Spread PyTorch values over the places where `is_real` is true, and put `fill` in the others."""
    torch = sys.modules["torch"]
    if not values.is_floating_point() and values.dtype != torch.bool:
        _check_fill(fill, values.dtype, torch.iinfo(values.dtype))
        values = values.double() if isinstance(fill, float | np.floating) else values
    places = torch.from_numpy(np.where(is_real, is_real.cumsum().reshape(is_real.shape), 0))
    padding = torch.full(
        (1, *values.shape[1:]), np.asarray(fill or 0).item(), dtype=values.dtype, device=values.device
    )
    return torch.cat([padding, values])[places]
