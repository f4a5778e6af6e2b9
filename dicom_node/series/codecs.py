"""imagecodecs as a pydicom decoder of JPEG-LS and JPEG 2000. Unlike the usual plugins, it lets other threads run."""

import imagecodecs
from pydicom import uid
from pydicom.pixels.decoders.base import DecodeRunner, get_decoder

PLUGIN = "pulmonode"
DECODER_DEPENDENCIES = dict.fromkeys([*uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes], ("imagecodecs",))


def is_available(syntax: str) -> bool:
    return syntax in DECODER_DEPENDENCIES


def decode_frame(stream: bytes, runner: DecodeRunner) -> bytes:
    is_ls = runner.transfer_syntax in uid.JPEGLSTransferSyntaxes
    plane = imagecodecs.jpegls_decode(stream) if is_ls else imagecodecs.jpeg2k_decode(stream)
    return plane.astype(f"<{plane.dtype.kind}{runner.bits_allocated // 8}", copy=False).tobytes()


for _syntax in (
    uid.JPEGLSLossless,
    uid.JPEGLSNearLossless,
    uid.JPEG2000Lossless,
    uid.JPEG2000,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
    uid.HTJ2K,
):
    get_decoder(_syntax).add_plugin(PLUGIN, (__name__, decode_frame.__name__))
