"""An MLLP listener, as a RIS has one. hl7apy, which we do not send with, validates each message."""

import socketserver
from contextlib import suppress
from threading import Thread

from hl7apy.consts import VALIDATION_LEVEL
from hl7apy.parser import parse_message

from pulmonode.plugin.demo.peers import free_port

HANG_UP = "hang up"


class Message:
    def __init__(self, text):
        self.text = text
        self.segments = [line.split("|") for line in text.split("\r") if line]
        self.segments[0].insert(1, "|")

    def all(self, segment, number):
        return [fields[number] if number < len(fields) else "" for fields in self.segments if fields[0] == segment]

    def field(self, segment, number):
        (value,) = self.all(segment, number)
        return value

    @property
    def report(self):
        return "\n".join(self.all("OBX", 5)[1:])

    @property
    def summary(self):
        """The patient, the accession number, and the status of the report and of its lines."""
        (line_status,) = set(self.all("OBX", 11))
        return self.field("PID", 3).split("^")[0], self.field("OBR", 3), self.field("OBR", 25), line_status

    def validate(self):
        assert parse_message(self.text, validation_level=VALIDATION_LEVEL.STRICT).validate()


class Ris:
    """`answers` are used up one for each message: a code, HANG_UP, or a function from the control ID to raw bytes."""

    def __init__(self, tls=None):
        self.port, self.tls = free_port(), tls
        self.address = f"mllp://127.0.0.1:{self.port}"
        self.offered, self.filed, self.answers = [], [], []

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        for message in self.offered:
            message.validate()

    def start(self):
        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", self.port), self._serve, bind_and_activate=False)
        self._server.allow_reuse_address = self._server.daemon_threads = True
        self._server.server_bind()
        self._server.server_activate()
        Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def _serve(self, plain, *_):
        with suppress(OSError), self.tls.wrap_socket(plain, server_side=True) if self.tls else plain as connection:
            block = b""
            while not block.endswith(b"\x1c\r"):
                if not (more := connection.recv(1 << 16)):
                    return
                block += more
            assert block.startswith(b"\x0b")
            message = Message(block[1:-2].decode())
            self.offered.append(message)
            answer = self.answers.pop(0) if self.answers else "AA"
            if answer in ("AA", "CA", HANG_UP):
                self.filed.append(message)
            control_id = message.field("MSH", 10)
            if answer != HANG_UP:
                connection.sendall(answer(control_id) if callable(answer) else acknowledgement(answer, control_id))


def acknowledgement(code, control_id):
    text = f"MSH|^~\\&|RIS||PULMONODE||20270101000000||ACK^R01^ACK|1|P|2.5.1\rMSA|{code}|{control_id}|Doe^Jane\r"
    return b"\x0b" + text.encode() + b"\x1c\r"
