"""Column types that keep a result's records as JSON."""

import base64
import zlib
from typing import Any

import numpy as np
from sqlalchemy import JSON, Dialect, TypeDecorator

from pulmonode.schema.findings import Findings
from pulmonode.schema.segment import Segment


class FindingsJson(TypeDecorator[Findings]):
    """`Findings`, stored as the content of findings.json."""

    impl = JSON
    cache_ok = True

    def process_bind_param(self, value: Findings | None, dialect: Dialect) -> dict[str, Any] | None:
        return value.to_dict() if value else None

    def process_result_value(self, value: dict[str, Any] | None, dialect: Dialect) -> Findings | None:
        return Findings.from_dict(value) if value else None


class SegmentsJson(TypeDecorator[dict[int, Segment]]):
    """Outlines by their nodules' numbers. A mask is its bits in C order, deflated, in base64."""

    impl = JSON
    cache_ok = True

    def process_bind_param(self, value: dict[int, Segment] | None, dialect: Dialect) -> dict[str, Any] | None:
        return None if value is None else {str(number): _pack(segment) for number, segment in value.items()}

    def process_result_value(self, value: dict[str, Any] | None, dialect: Dialect) -> dict[int, Segment] | None:
        return None if value is None else {int(number): _unpack(packed) for number, packed in value.items()}


def _pack(segment: Segment) -> dict[str, Any]:
    return {
        "corner": [int(side.start) for side in segment.box],
        "shape": segment.mask.shape,
        "key_slice": segment.key_slice,
        "mask": base64.b64encode(zlib.compress(np.packbits(segment.mask).tobytes())).decode(),
    }


def _unpack(packed: dict[str, Any]) -> Segment:
    shape = packed["shape"]
    bits = np.frombuffer(zlib.decompress(base64.b64decode(packed["mask"])), np.uint8)
    mask = np.unpackbits(bits, count=int(np.prod(shape))).astype(bool).reshape(shape)
    box = tuple(slice(start, start + length) for start, length in zip(packed["corner"], shape, strict=True))
    return Segment(box, mask, packed["key_slice"])
