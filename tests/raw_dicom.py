"""A sender that writes its own bytes, so that it can stream objects of any size and break the rules."""

import socket
import struct
import zlib
from itertools import chain

from pydicom import Dataset, uid
from pynetdicom import build_context
from pynetdicom.dsutils import encode
from pynetdicom.pdu import A_ASSOCIATE_RQ
from pynetdicom.pdu_primitives import A_ASSOCIATE, ImplementationClassUIDNotification, MaximumLengthNotification

MIB = 1 << 20
PIECE = bytes(MIB // 2)
ACCEPTED, REJECTED, DATA = 2, 3, 4


class RawSender:
    def __init__(self, port, syntax=uid.ExplicitVRLittleEndian, sop_class=uid.CTImageStorage, title="CT", address=None):
        self.sop_class = sop_class
        self.socket = socket.create_connection(("127.0.0.1", port), 300, address and (address, 0))
        context = build_context(sop_class, syntax)
        context.context_id = 1
        implementation = ImplementationClassUIDNotification()
        implementation.implementation_class_uid = "1.2.3"
        request = A_ASSOCIATE()
        request.application_context_name = "1.2.840.10008.3.1.1.1"
        request.calling_ae_title, request.called_ae_title = title, "PULMONODE"
        request.presentation_context_definition_list = [context]
        request.user_information = [MaximumLengthNotification(), implementation]
        self.socket.sendall(A_ASSOCIATE_RQ(request).encode())
        self.is_accepted = self.read_pdu()[0] == ACCEPTED

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def read_pdu(self):
        """Its type and body, or None and nothing once the connection is closed."""
        if len(head := self.socket.recv(6, socket.MSG_WAITALL)) < 6:
            return None, b""
        kind, length = struct.unpack(">BxL", head)
        return kind, self.socket.recv(length, socket.MSG_WAITALL)

    def send_fragment(self, control, data):
        self.socket.sendall(struct.pack(">BxLLBB", DATA, len(data) + 6, len(data) + 2, 1, control) + data)

    def send_command(self, field=0x0001):
        command = Dataset()
        command.AffectedSOPClassUID, command.AffectedSOPInstanceUID = self.sop_class, "1.2.3.4"
        command.CommandField, command.MessageID, command.Priority, command.CommandDataSetType = field, 1, 0, 1
        self.send_fragment(0b11, encode(command, True, True))

    def store(self, pieces):
        """The status and the comment."""
        self.send_command()
        for piece in pieces:
            for start in range(0, len(piece), len(PIECE)):
                self.send_fragment(0b00, piece[start : start + len(PIECE)])
        self.send_fragment(0b10, b"")
        kind, body = self.read_pdu()
        assert kind == DATA
        values, at = {}, 6
        while at < len(body):
            _, element, length = struct.unpack_from("<HHI", body, at)
            values[element] = body[at + 8 : at + 8 + length]
            at += 8 + length
        return int.from_bytes(values[0x0900], "little"), values.get(0x0902, b"").decode().strip()


def header(**fields):
    """In explicit VR little endian, with new UIDs."""
    image = Dataset()
    image.SOPClassUID, image.PatientID = uid.CTImageStorage, "RAW"
    image.update({f"{level}InstanceUID": uid.generate_uid() for level in ("Study", "Series", "SOP")} | fields)
    return encode(image, False, True)


def zeros(tag, mib):
    """An element of that many MiB, in pieces."""
    head = struct.pack("<HH2sxxI", tag >> 16, tag & 0xFFFF, b"OW", min(mib * MIB, 2**32 - 2))
    return chain([head], (PIECE for _ in range(2 * mib)))


def image_of(mib, **fields):
    return chain([header(**fields)], zeros(0x7FE00010, mib))


def deflated(pieces):
    deflater = zlib.compressobj(6, wbits=-zlib.MAX_WBITS, strategy=zlib.Z_RLE)
    return [b"".join(map(deflater.compress, pieces)) + deflater.flush()]


def empty_items(count):
    """A sequence, early in the header, whose items take eight bytes each to send."""
    start = struct.pack("<HH2sxxI", 0x0008, 0x0006, b"SQ", 0xFFFFFFFF)
    return [start, struct.pack("<HHI", 0xFFFE, 0xE000, 0) * count, struct.pack("<HHI", 0xFFFE, 0xE0DD, 0)]
