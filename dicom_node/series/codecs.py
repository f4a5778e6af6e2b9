"""Read one frame's stored values, in any transfer syntax, without reading the rest of its file.

imagecodecs does the decoding. Of pydicom's own codecs, one is under the GPL, one ends the process on a damaged header,
and none lets other threads run.
"""

import struct
from collections.abc import Callable
from io import BufferedReader
from typing import Any, BinaryIO, NamedTuple, cast

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.encaps import get_frame

from pulmonode.dicom_node.series.files import text
from pulmonode.dicom_node.series.frames import Frame
from pulmonode.dicom_node.series.numbers import whole_number

_PIXEL_DATA = (0x7FE0, 0x0010)
_UNDEFINED_LENGTH = 0xFFFFFFFF
_JPEG_LS_FRAME = 0xF7
_START_OF_FRAME = {0xC0, 0xC1, 0xC2, 0xC3, 0xC5, 0xC6, 0xC7, 0xC9, 0xCA, 0xCB, 0xCD, 0xCE, 0xCF, _JPEG_LS_FRAME}
_JPEG_START = b"\xff\xd8"
_JPEG_2000_START = b"\xff\x4f\xff\x51"


class UndecodableFrame(ValueError):
    """The message says why, and holds nothing from the file but sizes and a transfer syntax."""


class _Declared(NamedTuple):
    rows: int
    columns: int
    components: int
    precision: int
    decode: Callable[[bytes], NDArray[Any]]


def read_stored(frame: Frame) -> NDArray[Any]:
    """The frame's values before any rescale: the bits that its header calls stored, with their sign."""
    with frame.image.at_pixels() as (file, header):
        allocated = whole_number(header, "BitsAllocated", 16)
        if allocated not in (8, 16, 32) or whole_number(header, "SamplesPerPixel", 1) != 1:
            raise UndecodableFrame("the pixels are not single values of 8, 16 or 32 bits")
        word = np.dtype(f"u{allocated // 8}")
        length = _read_length(file, header)
        if length == _UNDEFINED_LENGTH:
            count = whole_number(header, "NumberOfFrames", 1)
            stream = get_frame(cast(BufferedReader, file), frame.index, number_of_frames=max(count, 1))
            words, precision = _decode(stream, text(header.file_meta, "TransferSyntaxUID"), frame.shape, word)
        else:
            words = _read_native(file, length, frame, word.newbyteorder(_byte_order(header)))
            precision = allocated
    return _stored_bits(words.astype(word, copy=False), header, precision)


def _byte_order(header: Dataset) -> Any:
    return "<" if header.original_encoding[1] else ">"


def _read_length(file: BinaryIO, header: Dataset) -> int:
    """Read up to the value of PixelData, and give its length."""
    order = _byte_order(header)
    start = file.read(8)
    if len(start) < 8 or struct.unpack(f"{order}HH", start[:4]) != _PIXEL_DATA:
        raise UndecodableFrame("there is no PixelData")
    # The transfer syntax may be wrong about this. As a length, each of these would be odd, which none is.
    is_explicit = start[4:] in (b"OB\0\0", b"OW\0\0", b"UN\0\0")
    return int(struct.unpack(f"{order}I", file.read(4) if is_explicit else start[4:])[0])


def _read_native(file: BinaryIO, length: int, frame: Frame, word: np.dtype[Any]) -> NDArray[Any]:
    size = frame.shape[0] * frame.shape[1] * word.itemsize
    file.seek(frame.index * size, 1)
    data = file.read(size)
    if length < (frame.index + 1) * size or len(data) < size:
        raise UndecodableFrame("PixelData is cut short")
    return np.frombuffer(data, word).reshape(frame.shape)


def _decode(stream: bytes, syntax: str, shape: tuple[int, int], word: np.dtype[Any]) -> tuple[NDArray[Any], int]:
    """The values, and how many bits the stream gives each. A stream of another size is not decoded at all."""
    if syntax == uid.RLELossless:
        room = shape[0] * shape[1] * word.itemsize
        planes = imagecodecs.dicomrle_decode(stream, word, out=bytearray(room))
        return np.frombuffer(planes, word).reshape(shape), 8 * word.itemsize
    if stream.startswith(_JPEG_START):
        declared = _jpeg_size(stream)
    elif _JPEG_2000_START in stream:
        stream = stream[stream.index(_JPEG_2000_START) :]  # Some scanners wrap it as a JP2 file.
        declared = _jpeg_2000_size(stream)
    else:
        raise UndecodableFrame(f"the frame is no JPEG, JPEG-LS or JPEG 2000; its transfer syntax is {syntax[:64]}")
    if (declared.rows, declared.columns, declared.components) != (*shape, 1):
        raise UndecodableFrame(
            f"the compressed frame declares {declared.rows} x {declared.columns} x {declared.components} values, "
            f"and the header {shape[0]} x {shape[1]}"
        )
    return declared.decode(stream).reshape(shape), declared.precision


def _jpeg_size(stream: bytes) -> _Declared:
    """From the first frame header of a JPEG or JPEG-LS stream."""
    offset = 2
    while offset + 10 <= len(stream) and stream[offset] == 0xFF:
        marker = stream[offset + 1]
        if marker in _START_OF_FRAME:
            precision, rows, columns, components = struct.unpack_from(">BHHB", stream, offset + 4)
            decode = imagecodecs.jpegls_decode if marker == _JPEG_LS_FRAME else imagecodecs.jpeg8_decode
            return _Declared(rows, columns, components, precision, decode)
        is_fill = marker == 0xFF
        offset += 1 if is_fill else 2 + struct.unpack_from(">H", stream, offset + 2)[0]
    raise UndecodableFrame("the compressed frame does not declare its size")


def _jpeg_2000_size(stream: bytes) -> _Declared:
    if len(stream) < 43:
        raise UndecodableFrame("the compressed frame does not declare its size")
    right, bottom, left, top = struct.unpack_from(">4I", stream, 8)
    components, depth = struct.unpack_from(">HB", stream, 40)
    return _Declared(bottom - top, right - left, components, (depth & 0x7F) + 1, imagecodecs.jpeg2k_decode)


def _stored_bits(words: NDArray[Any], header: Dataset, precision: int) -> NDArray[Any]:
    """Drop the bits above HighBit and below the stored ones, where old scanners keep overlays."""
    allocated = 8 * words.itemsize
    precision = min(precision, allocated)
    stored = min(whole_number(header, "BitsStored", allocated) or allocated, precision)
    below = whole_number(header, "HighBit", stored - 1) + 1 - stored
    # A HighBit that was left behind when the values were rewritten shows in low bits that are in use.
    if not 0 < below <= precision - stored or (words & (2**below - 1)).astype(bool).mean() > 0.4:
        below = 0
    kind = "i" if whole_number(header, "PixelRepresentation", 0) else "u"
    if stored == allocated:
        return words.view(f"{kind}{words.itemsize}")
    return np.asarray((words << (allocated - stored - below)).view(f"{kind}{words.itemsize}") >> (allocated - stored))
