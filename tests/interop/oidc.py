"""A real OpenID Connect provider on a free loopback port, and a user's way through its pages."""

import json
import re
import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx

from pulmonode.plugin.demo.peers import free_port
from tests.support import missing, wait_for

HERE = Path(__file__).with_name("provider")
SECRET = "a secret & more"


class OidcProvider:
    def __init__(self, folder, console_url, claims_in_id_token=False):
        if not shutil.which("node") or not (HERE / "node_modules").is_dir():
            missing("needs Node.js and oidc-provider: run tests/install-peers.sh")
        folder.mkdir(parents=True)
        self.folder, self.port = folder, free_port()
        self.issuer = f"http://127.0.0.1:{self.port}"
        client = {
            "client_id": "pulmonode",
            "client_secret": SECRET,
            "redirect_uris": [f"{console_url}/sign-on/callback"],
        }
        self._settings = {"port": self.port, "client": client, "claimsInIdToken": claims_in_id_token, "people": {}}
        self.set_person("nobody", "nobody")
        (folder / "secret").write_text(f"{SECRET}\n")
        self.sign_on = {
            "issuer": self.issuer,
            "client_id": "pulmonode",
            "client_secret_file": folder / "secret",
            "roles": {"reader": ["Radiologists"], "administrator": "PACS Admins"},
        }

    def __enter__(self):
        with (self.folder / "log").open("w") as log:
            command = ["node", HERE / "provider.js", self.folder / "provider.json"]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        wait_for(lambda: self.process.poll() is not None or self._answers())
        assert self.process.poll() is None, (self.folder / "log").read_text()
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def set_person(self, subject, name, *groups, **claims):
        self._settings["people"][subject] = {"preferred_username": name, "groups": groups} | claims
        (self.folder / "provider.json").write_text(json.dumps(self._settings))

    def visit(self, url, subject):
        """Fill in the provider's pages. Returns the console's address that they lead to."""
        with httpx.Client(trust_env=False, timeout=60) as browser:
            response = browser.get(url)
            for _ in range(10):
                if not response.is_redirect:
                    prompt = re.search(r'name="prompt" value="(\w+)"', response.text)[1]
                    action = re.search(r'action="([^"]+)"', response.text)[1]
                    response = browser.post(action, data={"prompt": prompt, "login": subject, "password": "any"})
                elif str(response.next_request.url).startswith(self.issuer):
                    response = browser.send(response.next_request)
                else:
                    return response.headers["location"]
        raise AssertionError("the provider does not lead back")

    def _answers(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
