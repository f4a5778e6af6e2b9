"""`pulmonode serve` in a process of its own."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack

from sqlalchemy import text

from pulmonode.plugin.config.settings import load_settings
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.demo.peers import free_port, push
from tests.support import PULMONODE, ROOT, run, wait_for


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value, default=str)


class Service:
    def __init__(self, folder, *options, command=PULMONODE, port=None, faulty=False, **settings):
        """In a `faulty` one, writing to `worker_fault` makes the next analysis go wrong."""
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.data, self.log = folder, folder / "data", folder / "service.log"
        self.port, self.config = port or free_port(), folder / "settings.toml"
        if "http_port" not in settings:  # Most tests do without the console's process.
            settings["console"] = {"enabled": False}
        self.options = ["--data-dir", self.data, "--config", self.config]
        self.command = [*command, "serve", *self.options, "--port", self.port, *options]
        self.config.write_text("".join(f"{key} = {toml(value)}\n" for key, value in settings.items()))
        self.database = Database(load_settings(self.config, self.data))
        self.worker_fault = folder / "worker-fault"
        path = os.pathsep.join(filter(None, [str(ROOT / "tests/worker_faults"), os.environ.get("PYTHONPATH")]))
        self.env = os.environ | {"PYTHONPATH": path, "WORKER_FAULT_FILE": str(self.worker_fault)} if faulty else None
        self.log.touch()

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [str(part) for part in self.command], stderr=log, cwd=self.folder, env=self.env
            )

    def __enter__(self):
        starts = self.log.read_text().count("is listening")
        self.start()
        with ExitStack() as unless_ready:
            unless_ready.callback(self.process.kill)
            wait_for(lambda: self.log.read_text().count("is listening") > starts or self.process.poll() is not None)
            unless_ready.pop_all()
        assert self.process.poll() is None, self.log.read_text()
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait(60)
        self.database.engine.dispose()
        print(self.log.read_text(), file=sys.stderr)

    def cli(self, *words, ok=(0,)):
        return run(*PULMONODE, *words, *self.options, ok=ok)

    def worker_pid(self):
        return int(re.findall(r"worker (\d+) runs", self.log.read_text())[-1])

    def push(self, images):
        push(images, {(image.SOPClassUID, image.file_meta.TransferSyntaxUID) for image in images}, self.port)

    def query(self, sql, **parameters):
        with self.database.read() as session:
            return session.execute(text(sql), parameters).mappings().all()

    def events(self, action, study=None):
        rows = self.query("SELECT * FROM audit_event WHERE action = :action ORDER BY id", action=action)
        return [dict(row) | json.loads(row["detail"]) for row in rows if study in (None, row["study_uid"])]
