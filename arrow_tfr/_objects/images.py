"""Reading the headers of PNG and JPEG images."""

import struct
from typing import NamedTuple

_PNG_CHANNELS = {0: 1, 2: 3, 3: 3, 4: 4, 6: 4}  # by colour type, as TensorFlow can decode it


class ImageHeader(NamedTuple):
    channels: int
    dtype: str
    height: int
    width: int


def image_header(data: bytes) -> ImageHeader | None:
    """Return what the header of a PNG or a JPEG says, or None for other bytes."""
    if data.startswith(b"\x89PNG\r\n\x1a\n") and len(data) > 25 and data[25] in _PNG_CHANNELS:
        width, height = struct.unpack_from(">II", data, 16)
        return ImageHeader(_PNG_CHANNELS[data[25]], "uint16" if data[24] == 16 else "uint8", height, width)
    position = 2 if data.startswith(b"\xff\xd8\xff") else len(data)
    while position + 10 <= len(data) and data[position] == 0xFF:
        marker, size, height, width, channels = struct.unpack_from(">BHxHHB", data, position + 1)
        if 0xC0 <= marker <= 0xCF and marker not in (0xC4, 0xC8, 0xCC):  # the start of the frame
            return ImageHeader(1 if channels == 1 else 3, "uint8", height, width)
        position += 1 if marker == 0xFF else 2 + size
    return None
