"""The receiver's peak memory on oversized input, under a cap: python -m tests.benchmarks.oversized

The cap also counts the stacks that threads reserve and never touch, 16 MB for each sender. It writes up to 7 GB
to the temporary folder.
"""

import resource
import shutil
import struct
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from pathlib import Path

from pydicom import uid

from tests.benchmarks.measure import memory_mb
from tests.raw_dicom import PIECE, RawSender, deflated, empty_items, header, image_of, zeros
from tests.service import Service

CAP_MB = 500
DEFLATED = uid.DeflatedExplicitVRLittleEndian
STORED, REFUSED, CLOSED = "stored", "refused", "closed"


def store(port, *objects, **options):
    with RawSender(port, **options) as sender:
        (status,) = {sender.store(pieces)[0] for pieces in objects}
    return {0: STORED, 0xC000: REFUSED}[status]


def flood(port, control, **options):
    """A gigabyte that never ends its message."""
    with RawSender(port, **options) as sender, suppress(ConnectionError):
        if control is None:
            sender.socket.sendall(struct.pack(">BxL", 4, 2**32 - 16))
        elif not control:
            sender.send_command(field=0x0020)
        for _ in range(2048):
            sender.socket.sendall(PIECE) if control is None else sender.send_fragment(control, PIECE)
        return "taken"
    return CLOSED


def at_once(port, senders):
    with ThreadPoolExecutor(senders) as pool:
        (outcome,) = set(pool.map(lambda _: store(port, image_of(100)), range(senders)))
    return outcome


def inputs(port):
    """What each is, what must become of it, and how to send it."""
    series = {"StudyInstanceUID": uid.generate_uid(), "SeriesInstanceUID": uid.generate_uid()}
    same = series | {"SOPInstanceUID": uid.generate_uid()}
    enhanced = {"sop_class": uid.EnhancedCTImageStorage}
    yield "1 MB that inflates to 1 GiB", REFUSED, lambda: store(port, deflated(image_of(1024)), syntax=DEFLATED)
    yield "0.5 MB that inflates to 500 MiB", STORED, lambda: store(port, deflated(image_of(500)), syntax=DEFLATED)
    yield "1 GiB, and the same again", STORED, lambda: store(port, image_of(1024, **same), image_of(1024, **same))
    yield "1024 x 1024 x 1,500 in one object", STORED, lambda: store(port, image_of(3000), **enhanced)
    yield "the same in single frames", STORED, lambda: store(port, *(image_of(2, **series) for _ in range(1500)))
    yield "4.1 GiB", REFUSED, lambda: store(port, image_of(4200))
    yield "1 GiB before the UIDs", REFUSED, lambda: store(port, chain(zeros(0x00070010, 1024), [header()]))
    yield "ten million sequence items", REFUSED, lambda: store(port, [*empty_items(10**7), header()])
    yield "8 senders of 100 MiB", STORED, lambda: at_once(port, 8)
    yield "a PDU of 4 GiB", CLOSED, lambda: flood(port, None)
    yield "a command without end", CLOSED, lambda: flood(port, 1)
    yield "a query without end", CLOSED, lambda: flood(port, 0, sop_class="1.2.840.10008.5.1.4.1.2.2.1")


def main():
    with tempfile.TemporaryDirectory() as folder, Service(Path(folder), settle_s=3600, quiet_s=3600) as service:
        pid = service.process.pid
        resource.prlimit(pid, resource.RLIMIT_DATA, (CAP_MB * 10**6, resource.RLIM_INFINITY))
        print(f"at rest: {memory_mb(pid):.0f} MB")
        for what, expected, send in inputs(service.port):
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # Resets the peak.
            outcome = send()
            print(f"{what}: {outcome}, peak {memory_mb(pid):.0f} MB", flush=True)
            assert outcome == expected and memory_mb(pid) < CAP_MB
            for study in (service.data / "spool").glob("[0-9]*"):
                shutil.rmtree(study)
        assert store(service.port, image_of(1)) == STORED


if __name__ == "__main__":
    main()
