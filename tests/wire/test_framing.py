import gzip
import random
import zlib

import pytest

import arrow_tfr as tfr
from arrow_tfr._wire import crc
from oracle import example, frames, header, load, masked_crc, save

RECORDS = [example(x=i, name="n" * i).SerializeToString() for i in range(1, 4)]
PACKERS = {"plain": bytes, "gzip": gzip.compress, "zlib": zlib.compress}


@pytest.mark.parametrize("hardware", [True, False], ids=["hardware", "portable"])
def test_checksums_equal_the_crc32c_package_at_every_length_and_alignment(hardware):
    data = random.Random(0).randbytes(10_000)
    try:
        if crc.use_hardware(hardware) != hardware:
            pytest.skip("this processor has no CRC instruction")
        for size in [*range(600), *range(3060, 3330), 9990]:
            assert crc.checksum(data[size % 9 :][:size]) == masked_crc(data[size % 9 :][:size])
    finally:
        crc.use_hardware(True)


def test_frames_are_those_of_tensorflows_writer(path):
    tfr.write_records([b"", b"abc"], path)
    assert path.read_bytes().hex() == "000000000000000029039807d8ea82a20300000000000000b099490e6162636e57f121"


@pytest.mark.parametrize("packing", PACKERS)
def test_every_truncation_is_an_error_unless_a_plain_file_ends_between_records(path, packing):
    whole = PACKERS[packing](frames(RECORDS))
    boundaries = {len(frames(RECORDS[:n])): n for n in range(3)} if packing == "plain" else {0: 0}
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        if size in boundaries:
            assert list(tfr.read_records(path)) == RECORDS[: boundaries[size]]
        else:
            with pytest.raises(tfr.CorruptRecordError, match=path.name):
                tfr.read_table(path)


@pytest.mark.filterwarnings("ignore::arrow_tfr.TFRecordWarning")
@pytest.mark.parametrize("packing", PACKERS)
@pytest.mark.parametrize("flip", [0x01, 0x20, 0xFF])
def test_every_flipped_byte_gives_the_right_rows_or_our_error(path, packing, flip):
    whole = PACKERS[packing](frames(RECORDS))
    errors = 0
    for position in range(len(whole)):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ flip]) + whole[position + 1 :])
        try:
            assert tfr.read_table(path)["x"].to_pylist() == [1, 2, 3]
        except tfr.CorruptRecordError:
            errors += 1
        try:
            kept = list(tfr.read_records(path, on_corrupt="skip"))
        except tfr.CorruptRecordError:
            assert packing != "plain"
        else:
            assert kept == [record for record in RECORDS if record in kept]
            assert packing != "plain" or len(kept) == 2
    assert (
        errors == len(whole) if packing == "plain" else errors > len(whole) - 12
    )  # gzip has unchecked fields


def test_a_flipped_bit_is_located_and_can_be_skipped(path):
    data = bytearray(frames(RECORDS))
    offset = len(frames(RECORDS[:1]))
    data[offset + 15] ^= 4
    path.write_bytes(data)
    with pytest.raises(tfr.CorruptRecordError, match="on_corrupt") as caught:
        tfr.read_table(path)
    assert (caught.value.path, caught.value.record, caught.value.offset) == (path.as_posix(), 1, offset)
    with pytest.warns(
        tfr.TFRecordWarning, match=f"record 1, offset {offset}: skipped {len(RECORDS[1]) + 16} bytes"
    ):
        assert tfr.read_table(path, on_corrupt="skip")["x"].to_pylist() == [1, 3]


@pytest.mark.parametrize("position", [0, 3, 9])
def test_skipping_a_damaged_header_does_not_surface_the_frames_in_its_payload(path, position):
    data = bytearray(frames([b"one", frames([b"inner"] * 3), b"three"]))
    data[19 + position] ^= 0x10
    path.write_bytes(data)
    with pytest.warns(tfr.TFRecordWarning, match="record 1"):
        assert list(tfr.read_records(path, on_corrupt="skip")) == [b"one", b"three"]


@pytest.mark.parametrize("packing", PACKERS)
def test_skipping_resumes_after_a_long_stretch_of_noise(path, packing):
    path.write_bytes(PACKERS[packing](frames([b"one"]) + bytes(5_000_000) + frames([b"two"]) + b"tail"))
    with pytest.warns(tfr.TFRecordWarning) as caught:
        assert list(tfr.read_records(path, on_corrupt="skip")) == [b"one", b"two"]
    assert "5,000,000 bytes" in str(caught[0].message)
    assert "4 bytes" in str(caught[1].message)


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_max_record_size_holds_after_decompression_too(path, compression):
    save(path, [b"a", bytes(1001), b"c"], compression)
    assert tfr.count_records(path, max_record_size=1001) == 3
    with pytest.raises(tfr.CorruptRecordError, match="record 1.*1,001 bytes.*max_record_size"):
        tfr.count_records(path, max_record_size=1000)
    with pytest.warns(tfr.TFRecordWarning, match="max_record_size"):
        assert list(tfr.read_records(path, max_record_size="1kB", on_corrupt="skip")) == [b"a", b"c"]


@pytest.mark.parametrize("size", [2**29, 2**40, 2**64 - 1])
def test_a_length_is_never_taken_at_its_word(path, size):
    path.write_bytes(frames([b"a"]) + header(size) + b"short")
    with pytest.raises(tfr.CorruptRecordError, match="record 1, offset 17"):
        tfr.count_records(path)


@pytest.mark.parametrize("suffix", ["", ".gz", ".zlib"])
def test_records_larger_and_smaller_than_a_chunk_round_trip(tmp_path, suffix):
    records = [random.Random(size).randbytes(size) for size in (0, 5 << 20, 3, (4 << 20) - 28, 0, 1 << 20)]
    (file,) = tfr.write_records(records, tmp_path / f"big{suffix}").files
    assert load(file) == records == list(tfr.read_records(file))
