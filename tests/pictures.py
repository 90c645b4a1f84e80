"""Data for the report's tests."""

import io
import struct
import zlib

import pyarrow as pa

import arrow_tfr as tfr

MARKUP = """</script><script>document.title="ran"</script><img src=x onerror='document.title="ran"'>&amp;"""


def pets(path):
    """The second picture is cut short, and the third says that it has ten billion pixels."""
    from PIL import Image

    images = []
    for n in range(200):
        planes = [
            Image.radial_gradient("L"),
            Image.linear_gradient("L").rotate(40 * n),
            Image.linear_gradient("L"),
        ]
        Image.merge("RGB", planes).resize((64 + n, 64)).save(file := io.BytesIO(), "JPEG" if n % 2 else "PNG")
        images.append(file.getvalue())
    header = b"IHDR" + struct.pack(">II", 100_000, 100_000) + images[2][24:29]
    images[1:3] = (
        images[1][:200],
        images[2][:12] + header + struct.pack(">I", zlib.crc32(header)) + images[2][33:],
    )
    schema = tfr.Schema([tfr.Field("image", "binary"), tfr.Field("label", "int64", labels=["cat", "dog"])])
    tfr.write_table(
        pa.table({"image": images, "label": [n % 3 % 2 for n in range(200)]}), path, schema=schema
    )
