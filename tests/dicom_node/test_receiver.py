"""The listening node alone: its slots, its limits, and the bytes that it writes by hand."""

import socket
from contextlib import ExitStack, suppress
from io import BytesIO
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import dcmread, uid
from pydicom.dataset import FileMetaDataset
from pydicom.filewriter import write_file_meta_info
from pynetdicom import AE, PYNETDICOM_IMPLEMENTATION_UID
from pynetdicom.dimse_messages import C_STORE_RSP
from pynetdicom.dimse_primitives import C_STORE

from pulmonode.dicom_node.net import incoming
from pulmonode.dicom_node.net.pynetdicom_patches import StoreAnswer, StoreRequest, store_response
from pulmonode.dicom_node.net.scp import Receiver
from pulmonode.dicom_node.net.storage_scp import TRANSFER_SYNTAXES, file_header
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.demo.peers import free_port, push
from pulmonode.plugin.workflow.outbound.peers import policy_of
from tests.raw_dicom import MIB, PIECE, RawSender, deflated, empty_items, header, image_of, zeros
from tests.support import wait_for

UIDS = st.from_regex(r"[1-9](\.[1-9][0-9]{0,7}){1,6}", fullmatch=True)
DEFLATED = uid.DeflatedExplicitVRLittleEndian


class Node:
    """A receiver, and the sink that it hands its objects to."""

    def __init__(self, policy):
        self.port, self.staging = free_port(), policy.staging.folder
        self.files, self.streamed, self.refusals = [], [], []
        self.receiver = Receiver(policy, self, None, None)
        self.receiver.listen("127.0.0.1", self.port)

    def store(self, arrival):
        self.streamed.append(isinstance(arrival.data, Path))
        self.files.append(arrival.data.read_bytes() if self.streamed[-1] else arrival.data)
        return True

    def ended(self, association, released):
        pass

    def turned_away(self, caller, why):
        self.refusals.append(why)

    def staged(self):
        return list(self.staging.glob("*"))


@pytest.fixture
def start(tmp_path):
    with ExitStack() as nodes:

        def start(**settings):
            node = Node(policy_of(Settings(data_dir=tmp_path, **{"min_free_gb": 0} | settings)))
            nodes.callback(node.receiver.stop)
            return node

        yield start


@given(UIDS, UIDS, st.sampled_from(TRANSFER_SYNTAXES))
def test_the_file_header_is_what_pydicom_writes(sop_class, sop_uid, syntax):
    meta = FileMetaDataset()
    meta.FileMetaInformationGroupLength, meta.FileMetaInformationVersion = 0, b"\0\1"
    meta.MediaStorageSOPClassUID, meta.MediaStorageSOPInstanceUID = sop_class, sop_uid
    meta.TransferSyntaxUID, meta.ImplementationClassUID = syntax, PYNETDICOM_IMPLEMENTATION_UID
    write_file_meta_info(written := BytesIO(), meta, enforce_standard=False)
    assert file_header(sop_class, sop_uid, syntax) == bytes(128) + b"DICM" + written.getvalue()


@given(st.integers(0, 0xFFFF), UIDS, UIDS, st.integers(0, 0xFFFF), st.text("abc ;", max_size=64).map(str.strip))
def test_the_store_response_is_what_pynetdicom_writes(message_id, sop_class, sop_uid, status, comment):
    response = C_STORE()
    response.MessageIDBeingRespondedTo, response.Status, response.ErrorComment = message_id, status, comment or None
    response.AffectedSOPClassUID, response.AffectedSOPInstanceUID = sop_class, sop_uid
    message = C_STORE_RSP()
    message.primitive_to_message(response)
    ((_, fragment),) = next(message.encode_msg(1, 0)).presentation_data_value_list
    request = StoreRequest(message_id, sop_class, sop_uid, uid.ExplicitVRLittleEndian)
    assert store_response(request, StoreAnswer(status, comment)) == fragment[1:]


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, DEFLATED])
@pytest.mark.parametrize("mib", [1, 6])
def test_an_object_arrives_whole_in_memory_or_through_a_file(start, syntax, mib):
    node, pieces = start(), list(image_of(mib))
    pieces[-1] = bytes(range(256)) * (len(PIECE) // 256)
    with RawSender(node.port, syntax) as sender:
        assert sender.store(deflated(pieces) if syntax == DEFLATED else pieces) == (0, "")
    assert node.streamed == [mib > 4]
    assert node.files[0].endswith(b"".join(pieces))
    assert len(dcmread(BytesIO(node.files[0])).PixelData) == mib * MIB
    assert node.staged() == []


@pytest.mark.parametrize(
    ("syntax", "pieces", "comment"),
    [
        (uid.ExplicitVRLittleEndian, lambda: image_of(33), "the object is over"),
        (DEFLATED, lambda: deflated(image_of(9)), "inflates to over 8 MiB"),
        (DEFLATED, lambda: [deflated(image_of(1))[0][:-20]], "cannot be parsed"),
        (DEFLATED, lambda: [b"\xff" * 100], "cannot be parsed"),
        (uid.ExplicitVRLittleEndian, lambda: [*zeros(0x00070010, 17), header()], "too many or too long"),
        (uid.ExplicitVRLittleEndian, lambda: [*empty_items(200_000), header()], "too many or too long"),
    ],
    ids=["plain", "deflated", "cut short", "not deflated", "long header", "many items"],
)
def test_an_object_past_a_limit_is_refused_and_the_next_is_taken(start, monkeypatch, syntax, pieces, comment):
    monkeypatch.setattr(incoming, "MAX_OBJECT_BYTES", 32 * MIB)
    monkeypatch.setattr(incoming, "MAX_INFLATED_BYTES", 8 * MIB)
    node = start()
    with RawSender(node.port, syntax) as sender:
        status, said = sender.store(pieces())
        assert status == 0xC000 and comment in said and node.refusals == [said]
        assert sender.store(deflated(image_of(1)) if syntax == DEFLATED else image_of(1)) == (0, "")
    assert (len(node.files), node.staged()) == (1, [])


def test_a_large_object_does_not_take_the_disk_past_its_watermark(start):
    with RawSender(start(min_free_gb=1e9).port) as sender:
        assert sender.store(image_of(6))[0] == 0xA700


def test_a_large_object_that_breaks_off_leaves_no_file(start):
    node = start()
    with RawSender(node.port) as sender:
        sender.send_command()
        for piece in image_of(6):
            sender.send_fragment(0, piece)
        wait_for(node.staged)
    wait_for(lambda: not node.staged())
    assert node.files == []


@pytest.mark.parametrize("what", ["PDU", "command", "query"])
def test_an_overlong_message_ends_the_association(start, what):
    with RawSender(start().port, sop_class="1.2.840.10008.5.1.4.1.2.2.1") as sender, suppress(ConnectionError):
        if what == "PDU":
            sender.socket.sendall(b"\4\0\xff\xff\xff\xf0")
        else:
            if what == "query":
                sender.send_command(field=0x0020)
            for _ in range(3):
                sender.send_fragment(int(what == "command"), PIECE)
        assert sender.read_pdu()[0] in (None, 7)


@pytest.mark.parametrize("stay_open", [False, True])
def test_connections_from_a_stranger_lock_out_no_scanner(start, stay_open):
    node = start(allowed_callers=["CT@127.0.0.1"])
    with ExitStack() as strangers:
        for _ in range(40):
            connection = strangers.enter_context(
                socket.create_connection(("127.0.0.1", node.port), 60, ("127.0.0.2", 0))
            )
            if not stay_open:
                connection.close()
        with RawSender(node.port) as sender:
            assert sender.is_accepted and sender.store(image_of(1)) == (0, "")


def test_a_small_limit_holds_and_an_idle_association_is_ended(start):
    node = start(max_associations=2)
    with RawSender(node.port) as first, RawSender(node.port) as second, RawSender(node.port) as third:
        assert [sender.is_accepted for sender in (first, second, third)] == [True, True, False]
    with RawSender(start(idle_s=1).port) as idle:
        assert idle.read_pdu()[0] in (None, 7)


def test_one_caller_or_one_host_cannot_hold_every_slot(start):
    node = start(max_associations=8)
    with ExitStack() as held:

        def accepted(title, address="127.0.0.1"):
            return held.enter_context(RawSender(node.port, title=title, address=address)).is_accepted

        assert [accepted("GREEDY") for _ in range(7)] == [True] * 6 + [False]
        assert [accepted(title) for title in ("SECOND", "THIRD")] == [True, False]
        assert [accepted("CT", address) for address in ("127.0.0.2", "127.0.0.3")] == [True, False]
    assert all("limit" in why for why in node.refusals)

    def is_free():
        with RawSender(node.port, title="GREEDY") as sender:
            return sender.is_accepted

    wait_for(is_free)


@pytest.mark.parametrize("syntax", [uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K])
def test_high_throughput_jpeg_2000_is_accepted(start, syntax):
    node = start()
    with RawSender(node.port, syntax) as sender:
        assert sender.store([header()]) == (0, "")
    assert dcmread(BytesIO(node.files[0])).file_meta.TransferSyntaxUID == syntax


def test_what_is_turned_down_is_logged_once(start, caplog, new_study):
    node = start()
    kinds = [(uid.CTImageStorage, uid.MPEG2MPML), ("1.2.3.99", uid.ExplicitVRLittleEndian)]
    for _ in range(2):
        push(new_study()[:1], [*kinds, (uid.CTImageStorage, uid.ExplicitVRLittleEndian)], node.port)
    assert [record.message.split("proposed ")[1] for record in caplog.records if "proposed" in record.message] == [
        "'CT Image Storage' in 'MPEG2 Main Profile / Main Level', which is not accepted",
        "'1.2.3.99', which is not accepted",
    ]
    assert node.refusals == []
    ae = AE("SCANNER")
    ae.add_requested_context(*kinds[0])
    assert not ae.associate("127.0.0.1", node.port).is_established
    assert "none of its SOP classes" in wait_for(lambda: node.refusals)[0]
