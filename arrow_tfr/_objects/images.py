"""Reading the headers of PNG and JPEG images."""

import struct

_PNG_CHANNELS = {0: 1, 2: 3, 3: 3, 4: 4, 6: 4}  # by colour type, as TensorFlow can decode it


def image_form(data: bytes) -> tuple[int, str] | None:
    """Return a PNG's or a JPEG's number of channels and the dtype of its pixels, or None for other bytes."""
    if data.startswith(b"\x89PNG\r\n\x1a\n") and len(data) > 25 and data[25] in _PNG_CHANNELS:
        return _PNG_CHANNELS[data[25]], "uint16" if data[24] == 16 else "uint8"
    position = 2 if data.startswith(b"\xff\xd8\xff") else len(data)
    while position + 10 <= len(data) and data[position] == 0xFF:
        marker, size = struct.unpack_from(">BH", data, position + 1)
        if 0xC0 <= marker <= 0xCF and marker not in (0xC4, 0xC8, 0xCC):  # the start of the frame
            return 1 if data[position + 9] == 1 else 3, "uint8"
        position += 1 if marker == 0xFF else 2 + size
    return None
