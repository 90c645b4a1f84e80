"""Decoding, cropping and resizing the images of a batch, with OpenCV."""

import dataclasses
import math
import numbers
import random
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from arrow_tfr_errors import OptionError, choose, flag, near_matches
from arrow_tfr_registry.nesting import is_bytes
from arrow_tfr_registry.type_text import format_type

from .._codec.levels import Mismatch
from .._objects.images import image_header
from .._objects.ragged import Ragged
from .fill import nullable_parts

MAX_PIXELS = 100_000_000


@dataclasses.dataclass(frozen=True)
class ImageSpec:
    """How a loader turns a column of JPEG or PNG files into uint8 arrays of (rows, height, width, 3), in RGB.

    Args:
        size: The height and the width.
        crop: "center" takes the largest central part of that shape. "random" takes 8% to 100% of the area,
            with an aspect ratio from 3/4 to 4/3. None takes the whole image.
        flip: Mirror half of the images from left to right, at random.

    Examples:
        >>> tfr.ImageSpec(64, crop="random")
        ImageSpec(size=(64, 64), crop='random', flip=False)
    """

    size: tuple[int, int] = (224, 224)
    crop: Literal["center", "random"] | None = "center"
    flip: bool = False

    def __post_init__(self) -> None:
        size = tuple(self.size) if isinstance(self.size, Iterable) else (self.size, self.size)
        if len(size) != 2 or not all(
            isinstance(side, numbers.Integral) and 0 < int(side) <= 10_000 for side in size
        ):
            raise OptionError(f"size={self.size!r} is not valid. Use (height, width), each from 1 to 10,000.")
        crop = None if self.crop is None else choose("crop", self.crop, ("center", "random"))
        vars(self).update(size=tuple(map(int, size)), crop=crop, flip=flag("flip", self.flip))

    def _box(self, height: int, width: int, chance: random.Random) -> tuple[int, int, int, int]:
        """Return the top, left, height and width of the part to take."""
        for _ in range(10 if self.crop == "random" else 0):
            area, ratio = height * width * chance.uniform(0.08, 1), (4 / 3) ** chance.uniform(-1, 1)
            tall, wide = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < tall <= height and 0 < wide <= width:
                return (
                    int(chance.random() * (height - tall + 1)),
                    int(chance.random() * (width - wide + 1)),
                    tall,
                    wide,
                )
        scale = min(height / self.size[0], width / self.size[1])
        tall, wide = (max(round(side * scale), 1) for side in self.size) if self.crop else (height, width)
        return (height - tall) // 2, (width - wide) // 2, tall, wide


class ImageDecoder:
    """Replaces some columns of bytes with pixels. A struct's child is named "parent/child"."""

    def __init__(self, schema: pa.Schema, specs: Mapping[str, ImageSpec]) -> None:
        try:
            import cv2
        except ImportError as error:
            raise ImportError("decode= needs the images extra: pip install opencv-python-headless") from error
        self._cv2, self._specs = cv2, specs
        types = dict(part for field in schema for part in nullable_parts(field.name, field.type))
        for name, spec in specs.items():
            if name not in types or not isinstance(spec, ImageSpec):
                raise OptionError(
                    f"decode= takes a column and an ImageSpec, not {name!r}: {spec!r}. "
                    f"{near_matches(name, types)}"
                )
            if not is_bytes(types[name]):
                raise OptionError(
                    f"{name!r} holds {format_type(types[name])}, and not the bytes of images.", column=name
                )

    def decoded(self, arrays: dict[str, Any], seeds: Sequence[str], prefix: str = "") -> dict[str, Any]:
        """Return converted rows with their images decoded. Each row's random choices follow from its seed.

        An image that cannot be decoded raises Mismatch, with its row.
        """
        return {
            key: self._column(prefix + key, value, seeds, np.arange(len(seeds)))
            if prefix + key in self._specs
            else self.decoded(value, seeds, f"{prefix}{key}/")
            if isinstance(value, dict)
            else value
            for key, value in arrays.items()
        }

    def _column(self, name: str, cells: Any, seeds: Sequence[str], rows: np.ndarray) -> Any:
        """Return the pixels of a column's images. `rows` gives the row of each of the `cells`."""
        if isinstance(cells, Ragged):
            return Ragged(
                self._column(name, cells.values, seeds, np.repeat(rows, cells.lengths)), cells.offsets
            )
        spec = self._specs[name]
        pixels = np.empty((*cells.shape, *spec.size, 3), np.uint8)
        for place, data in np.ndenumerate(cells):
            row = int(rows[place[0]])
            try:
                self._decode(data, spec, random.Random(f"{seeds[row]} {name}"), pixels[place])
            except ValueError as error:
                raise Mismatch(row, name, str(error)) from None
        return pixels

    def _decode(self, data: bytes, spec: ImageSpec, chance: random.Random, target: np.ndarray) -> None:
        """Decode, crop and resize one image into `target`. Raise ValueError if it cannot be decoded."""
        cv2, header = self._cv2, image_header(data)
        if header is None or not 0 < header.height * header.width <= MAX_PIXELS:
            raise ValueError(
                f"has {header.height} x {header.width} pixels, and the limit is {MAX_PIXELS:,}"
                if header
                else "is neither a JPEG nor a PNG image"
            )
        top, left, tall, wide = spec._box(header.height, header.width, chance)
        # JPEG can be decoded at a half, a quarter or an eighth of its size, which is much faster.
        spare = min(tall // spec.size[0], wide // spec.size[1], 8) if data.startswith(b"\xff") else 1
        shift = max(spare.bit_length() - 1, 0)
        flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION | (8 << shift if shift else 0)
        if (image := cv2.imdecode(np.frombuffer(data, np.uint8), flags)) is None:
            raise ValueError("is a damaged image")
        part = image[top >> shift : (top + tall) >> shift, left >> shift : (left + wide) >> shift]
        shrinks_much = part.shape[0] > 2 * spec.size[0] or part.shape[1] > 2 * spec.size[1]
        cv2.resize(
            part, spec.size[::-1], target, interpolation=cv2.INTER_AREA if shrinks_much else cv2.INTER_LINEAR
        )
        if spec.flip and chance.random() < 0.5:
            cv2.flip(target, 1, target)
