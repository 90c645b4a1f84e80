"""Gzip and zlib: detecting them, decompressing them, and compressing on several threads."""

import abc
import collections
import struct
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from typing import Any, BinaryIO

from isal import isal_zlib

from arrow_tfr_errors import OptionError

from .._wire import framing


class Codec(abc.ABC):
    """A container format for a deflate stream: gzip or zlib. TensorFlow reads no other compression."""

    suffixes: tuple[str, ...]  # The first is the one that we write.
    window_bits: int  # zlib's `wbits` argument for this format
    header: bytes
    checksum: Callable[..., int]

    @abc.abstractmethod
    def recognizes(self, head: bytes) -> bool:
        """Tell whether a file that begins with these 12 bytes is in this format."""

    @abc.abstractmethod
    def trailer(self, checksum: int, size: int) -> bytes:
        """Return the bytes that end a stream with this checksum and this uncompressed size."""


class _Gzip(Codec):
    suffixes = (".gz", ".gzip")
    window_bits = 31
    header = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
    checksum = staticmethod(isal_zlib.crc32)

    def recognizes(self, head: bytes) -> bool:
        return head.startswith(b"\x1f\x8b")

    def trailer(self, checksum: int, size: int) -> bytes:
        return struct.pack("<II", checksum, size % 2**32)


class _Zlib(Codec):
    suffixes = (".zlib", ".zz", ".deflate")
    window_bits = 15
    header = b"\x78\x9c"
    checksum = staticmethod(isal_zlib.adler32)

    def recognizes(self, head: bytes) -> bool:
        is_header = len(head) > 1 and head[0] & 0x8F == 8 and int.from_bytes(head[:2]) % 31 == 0
        return is_header and not head[1] & 32 and head[4:8] != bytes(4)

    def trailer(self, checksum: int, size: int) -> bytes:
        return checksum.to_bytes(4)


CODECS: dict[str, Codec] = {"gzip": _Gzip(), "zlib": _Zlib()}
UNKNOWN = "unknown"
# The uncompressed size of each independently compressed block. It is part of the stored format.
BLOCK = 1 << 20
_SIGNATURES = {
    b"version https://git-lfs": "a Git LFS pointer. Fetch the data with `git lfs pull`",
    b"PAR1": "Parquet",
    b"ARROW1": "an Arrow file",
    b"PK\x03\x04": "a zip archive. Unpack it first",
    b"\x28\xb5\x2f\xfd": "Zstandard. Unpack it first: TFRecord knows only gzip and zlib",
    b"\x83\xafp\xd1\r\x88J?": "ArrayRecord or Riegeli. Read it with that library, and pass its records to "
    "write_records()",
    b"\x04\x22\x4d\x18": "LZ4. Unpack it first: TFRecord knows only gzip and zlib",
    b"\xff\x06\0\0sNaPpY": "Snappy. Unpack it first: TFRecord knows only gzip and zlib",
    b"\x93NUMPY": "a NumPy array",
    b"BZh": "bzip2. Unpack it first: TFRecord knows only gzip and zlib",
    b"\xfd7zXZ": "xz. Unpack it first: TFRecord knows only gzip and zlib",
    b"\x1f\x8b": "gzip inside gzip. Unpack it once",
    b"\x89PNG": "a PNG image",
    b"\xff\xd8\xff": "a JPEG image",
    b"<": "HTML or XML, perhaps the error page of a download",
}


def suffix_of(compression: str | None) -> str:
    """Return the file name suffix for a compression, or "" for none."""
    return CODECS[compression].suffixes[0] if compression else ""


def from_suffix(*names: str) -> str | None:
    """Return the compression that the first recognized suffix among these names implies, or None.

    The suffix of an unsupported compression, such as ".bz2", raises OptionError.
    """
    for suffix in (name.rpartition(".")[2].lower() for name in names if "." in name):
        if suffix in ("bz2", "xz", "lzma", "zst", "zstd", "zip", "lz4", "snappy", "br", "7z"):
            raise OptionError(f"TFRecord files cannot be .{suffix}. Use .gz or .zlib, or state compression=.")
        for name, codec in CODECS.items():
            if f".{suffix}" in codec.suffixes:
                return name
    return None


def detect(head: bytes) -> str | None:
    """Return the compression of a file that begins with these 12 bytes: a name, None if plain, or UNKNOWN.

    A plain file is tested for first, since its first length can look like the start of either codec.
    """
    if not head or framing.find_header(head[:12], 0) == 0:
        return None
    return next((name for name, codec in CODECS.items() if codec.recognizes(head)), UNKNOWN)


def resemblance(head: bytes) -> str | None:
    """Describe, for an error message, the format that a non-TFRecord file seems to have, or return None."""
    for signature, name in _SIGNATURES.items():
        if head.startswith(signature) and head[4:8] != bytes(4):
            return name
    if codec := _hadoop_codec(head):
        return f"Hadoop's {codec}. Unpack it with Hadoop's codec, or write it again with gzip"
    if head[257:262] == b"ustar":
        return "a tar archive. Unpack it first"
    if all(byte >= 32 or byte in b"\t\r\n" for byte in head):
        return f"text that begins {head[:30]!r}"
    return None


def is_document(head: bytes) -> bool:
    """Tell whether a file that begins with `head` is text, HTML, an image, a NumPy array, a zip or a PDF.

    Formats that may stand for data, such as a Git LFS pointer or Zstandard, do not count.
    """
    if head.startswith(b"%PDF"):
        return True
    description = resemblance(head) or ""
    return description.startswith(("text", "HTML", "a PNG", "a JPEG", "a NumPy", "a zip"))


def _hadoop_codec(head: bytes) -> str | None:
    """Return the name of the Hadoop codec whose block header the file begins with, or None.

    A block begins with its uncompressed and compressed sizes, both big-endian. Snappy then repeats the
    uncompressed size as a varint.
    """
    raw_size, compressed_size = int.from_bytes(head[:4]), int.from_bytes(head[4:8])
    if len(head) < 12 or not 0 < compressed_size <= raw_size + raw_size // 6 + 32 or raw_size > 64 << 20:
        return None
    repeated = 0
    for position, byte in enumerate(head[8:12]):
        repeated |= (byte & 127) << 7 * position
        if byte < 128:
            break
    return "Snappy" if repeated == raw_size else "LZ4 or Snappy"


def _aligned(byte: bytes, used: int) -> bytes:
    """Put empty deflate blocks in the place of a byte's first `used` bits, so that inflating can begin there.

    An empty block with fixed codes has 10 bits. An odd number takes one with codes of its own, which has 95.
    """
    fields = [(4, 3), (0, 5), (1, 5), (15, 4), (1 << 6 | 1 << 51, 57), (0, 1), (255, 8), (213, 8), (8, 4)] * (
        used % 2
    )
    while sum(size for _, size in fields) % 8 != used:
        fields.append((2, 10))
    bits = count = 0
    for value, size in [*fields, (int.from_bytes(byte) >> used, 8 - used)]:
        bits, count = bits | value << count, count + size
    return bits.to_bytes(count // 8, "little")


class Inflater:
    """A reader that decompresses every member of a gzip or zlib file.

    At damage it ends early without raising, and sets `problem` to a description. A failed decompress call
    loses its output, so up to `step` bytes before the damage can be lost.
    """

    def __init__(
        self, file: BinaryIO, compression: str | None, step: int, restart: tuple[int, bytes] | None = None
    ) -> None:
        """Start at the file's current position, and decompress at most `step` bytes in each call.

        A `compression` of None means raw deflate: the file is positioned at a block that Deflater wrote.
        `restart` is for a block that another tool wrote. It has the bit at which the block begins in the next
        byte, and the bytes that were inflated before it.
        """
        self.problem: str | None = None
        self._window_bits = CODECS[compression].window_bits if compression else -15
        self._pieces = self._inflate(file, compression or "compressed", step, restart)
        self._piece = memoryview(b"")

    def _inflate(
        self, file: BinaryIO, compression: str, step: int, restart: tuple[int, bytes] | None
    ) -> Iterator[bytes]:
        """Yield the decompressed data in pieces of at most `step` bytes."""
        stream: Any = None
        is_padded, first, trailer = False, b"", 0
        if restart:
            stream, first = isal_zlib.decompressobj(-15, restart[1]), _aligned(file.read(1), restart[0])
            trailer = len(CODECS[compression].trailer(0, 0))
        while pending := first or file.read(min(step, 1 << 17)):
            piece = first = b""
            while pending or (stream and len(piece) == step):
                # Tapes and some copiers add zeros. But a raw block that is not compressed begins with one.
                if is_padded or not (stream or pending[0] or self._window_bits < 0):
                    if pending.count(0) < len(pending):
                        self.problem = f"its {compression} stream is damaged (data follows a run of zeros)"
                        return
                    is_padded = True
                    break
                stream = stream or isal_zlib.decompressobj(self._window_bits)
                try:
                    piece = stream.decompress(pending, step)
                except isal_zlib.error as error:  # type: ignore[misc]
                    self.problem = f"its {compression} stream is damaged ({error})"
                    return
                yield piece
                # The trailer's checksum covers blocks that were not read, so it is skipped. Each record has
                # its own checksum.
                if stream.eof and self._window_bits < 0:
                    return
                if stream.eof:
                    pending = stream.unused_data + file.read(trailer)
                    pending, stream, trailer = pending[trailer:], None, 0
                else:
                    pending = stream.unconsumed_tail
        if stream:
            self.problem = f"its {compression} stream is cut short"

    def read(self, count: int) -> bytes:
        """Return the next `count` bytes, or fewer at the end. Memory is taken only for bytes that exist."""
        pieces = []
        while count and self._has_more():
            pieces.append(self._piece[:count])
            self._piece, count = self._piece[count:], count - len(pieces[-1])
        return b"".join(pieces)

    def _has_more(self) -> bool:
        """Decompress another piece if the current one is used up. Return False at the end."""
        while not self._piece:
            if (piece := next(self._pieces, None)) is None:
                return False
            self._piece = memoryview(piece)
        return True

    def readinto(self, target: memoryview) -> int:
        if not self._has_more():
            return 0
        size = min(len(target), len(self._piece))
        target[:size], self._piece = self._piece[:size], self._piece[size:]
        return size


class Deflater:
    """A compressor that builds one gzip member or zlib stream from blocks compressed in parallel.

    This is how pigz works. There is only one member because TensorFlow can lose those after the first. Blocks
    have a fixed size, so the output depends neither on how the input arrives nor on the number of threads.
    """

    def __init__(self, compression: str, level: int | None, pool: Executor, threads: int) -> None:
        self._codec = CODECS[compression]
        self._level = level
        self._pool = pool
        self._max_pending = 2 * threads
        self._blocks: collections.deque[Future[bytes]] = collections.deque()
        self._partial_block = bytearray()
        self._size = 0
        self._checksum = self._codec.checksum(b"")
        self.header = self._codec.header
        self.starts = [len(self.header)]  # the file offset of each block so far

    def feed(self, data: memoryview) -> Iterator[bytes]:
        """Add data, and yield finished compressed blocks in order. The caller writes `header` first."""
        self._checksum = self._codec.checksum(data, self._checksum)
        self._size += len(data)
        while len(self._partial_block) + len(data) >= BLOCK:
            block, data = data[: BLOCK - len(self._partial_block)], data[BLOCK - len(self._partial_block) :]
            self._blocks.append(
                self._pool.submit(
                    self._deflate, self._partial_block + block if self._partial_block else block, False
                )
            )
            self._partial_block = bytearray()
            if len(self._blocks) > self._max_pending:
                yield self._take_oldest_block()
        self._partial_block += data

    def finish(self) -> Iterator[bytes]:
        """Yield the remaining compressed blocks and then the trailer."""
        last = self._deflate(self._partial_block, True)
        while self._blocks:
            yield self._take_oldest_block()
        yield last
        yield self._codec.trailer(self._checksum, self._size)

    def _take_oldest_block(self) -> bytes:
        """Wait for the oldest pending block, record where it ends, and return it."""
        block = self._blocks.popleft().result()
        self.starts.append(self.starts[-1] + len(block))
        return block

    def _deflate(self, block: bytearray | memoryview, last: bool) -> bytes:
        """Compress one block on its own, so that it can also be inflated on its own."""
        if self._level is None:
            stream: Any = isal_zlib.compressobj(2, wbits=-15)
        else:
            stream = zlib.compressobj(self._level, wbits=-15)
        return stream.compress(block) + stream.flush(zlib.Z_FINISH if last else zlib.Z_SYNC_FLUSH)
