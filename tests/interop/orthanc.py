"""A real Orthanc on free loopback ports."""

import json
import subprocess
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from pulmonode.plugin.demo.peers import free_port
from tests.support import missing, program, wait_for


class Orthanc:
    def __init__(self, folder, **settings):
        folder.mkdir(parents=True)
        self.folder, self.port, self._http_port = folder, free_port(), free_port()
        self.destination = f"ORTHANC@127.0.0.1:{self.port}"
        self.url = f"http://127.0.0.1:{self._http_port}"
        storage = str(folder / "storage")
        settings |= {"DicomAet": "ORTHANC", "DicomPort": self.port, "HttpPort": self._http_port}
        settings |= {"StorageDirectory": storage, "IndexDirectory": storage, "RemoteAccessAllowed": False}
        (folder / "orthanc.json").write_text(json.dumps(settings))

    def __enter__(self):
        with (self.folder / "orthanc.log").open("a") as log:
            self.process = subprocess.Popen([program("Orthanc", "orthanc"), self.folder / "orthanc.json"], stderr=log)
        wait_for(self._answers)
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait(60)

    def request(self, path, data=None):
        with build_opener(ProxyHandler({})).open(f"{self.url}/{path}", data, 60) as answer:
            return answer.read()

    def find(self, **query):
        return json.loads(self.request("tools/find", json.dumps({"Level": "Instance", "Query": query}).encode()))

    def download(self, instance):
        path = self.folder / f"{instance}.dcm"
        path.write_bytes(self.request(f"instances/{instance}/file"))
        return path

    def _answers(self):
        with suppress(OSError):
            return self.request("system")


class WebOrthanc(Orthanc):
    """It speaks DICOMweb, and no DIMSE."""

    def __init__(self, folder, **settings):
        plugin = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
        plugin.exists() or missing("needs Orthanc's DICOMweb plugin: install the package orthanc-dicomweb")
        super().__init__(folder, Plugins=[str(plugin)], DicomServerEnabled=False, DefaultEncoding="Utf8", **settings)
        self.web_url = f"{self.url}/dicom-web"
