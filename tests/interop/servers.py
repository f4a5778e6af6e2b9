"""PostgreSQL, Redis and RabbitMQ from the system's packages, on free loopback ports."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psycopg

from pulmonode.plugin.demo.peers import free_port
from tests.support import missing, program, run, wait_for


class Server:
    """Can be stopped abruptly and started again. As root it runs as nobody, which PostgreSQL demands."""

    stop_signal = signal.SIGKILL

    def __init__(self):
        self.port, self.folder = free_port(), Path(tempfile.mkdtemp(prefix="pulmonode-test-"))
        self.options = {"cwd": self.folder} | ({"user": "nobody"} if os.geteuid() == 0 else {})
        if "user" in self.options:
            shutil.chown(self.folder, "nobody")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        command = [str(part) for part in self.command]
        self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0, **self.options)
        wait_for(lambda: self.process.poll() is not None or self.answers())
        assert self.process.poll() is None

    def stop(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, self.stop_signal)
        self.process.wait(60)

    def answers(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True


class Postgres(Server):
    stop_signal = signal.SIGQUIT  # No shutdown checkpoint: the next start recovers as from a crash.

    def __init__(self):
        binaries = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
        binaries or missing("needs PostgreSQL: install the package postgresql")
        super().__init__()
        self.url = f"postgresql://pulmonode:secret@127.0.0.1:{self.port}/postgres"
        run(
            binaries / "initdb",
            "-D",
            "data",
            "-U",
            "pulmonode",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-sync",
            **self.options,
        )
        self.command = [binaries / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", self.folder]

    def answers(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self.url):
            return True


class Redis(Server):
    def __init__(self):
        binary = program("redis-server", "redis-server")
        super().__init__()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.command = [binary, "--bind", "127.0.0.1", "--port", self.port, "--save", "", "--loglevel", "warning"]


class RabbitMq(Server):
    def __init__(self):
        binary = Path("/usr/lib/rabbitmq/bin/rabbitmq-server")
        binary.exists() or missing("needs RabbitMQ: install the package rabbitmq-server")
        super().__init__()
        self.url = f"amqp://guest:guest@127.0.0.1:{self.port}//"
        rabbit = {
            "NODE_IP_ADDRESS": "127.0.0.1",
            "NODE_PORT": self.port,
            "DIST_PORT": free_port(),
            "NODENAME": "test@localhost",
        }
        rabbit |= {name: self.folder / name for name in ("MNESIA_BASE", "LOG_BASE", "ENABLED_PLUGINS_FILE")}
        rabbit["SERVER_ADDITIONAL_ERL_ARGS"] = "-kernel inet_dist_use_interface {127,0,0,1}"
        names = {f"RABBITMQ_{name}": value for name, value in rabbit.items()}
        names |= {
            "HOME": self.folder,
            "PATH": "/usr/bin:/bin",
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": free_port(),
        }
        self.options["env"] = {name: str(value) for name, value in names.items()}
        # Started by hand, Erlang's port mapper stays in the process group and ends with it.
        self.command = ["sh", "-c", f"epmd & sleep 0.5; exec {binary}"]
