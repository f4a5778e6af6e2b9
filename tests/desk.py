"""A site as its users and its PACS see it."""

from copy import deepcopy

from pydicom import dcmread

from pulmonode.plugin.config.choices import Role
from pulmonode.plugin.workflow.outbound.catalogue import Catalogue
from pulmonode.plugin.workflow.results.retention import purge_due


def relabelled(images, **fields):
    images = deepcopy(images)
    for image in images:
        image.update(fields)
    return images


def offered(site, patient_id):
    """What C-FIND and C-MOVE give for a patient, by modality."""
    found = Catalogue(site.database, site.settings).search({"PatientID": patient_id}, 100)
    objects = {entry.values["Modality"]: dcmread(entry.path) for entry in found}
    assert {dataset.PatientID for dataset in objects.values()} <= {patient_id}
    return objects


def received(pacs):
    objects = []
    while not pacs.arrived.empty():
        objects.append(dcmread(pacs.arrived.get()))
    return objects


class Desk:
    """A site, and a user of its API who has every role."""

    def __init__(self, site, name="ada"):
        self.site = site
        self.client = site.user(name, *Role)

    def get(self, path):
        return self.client.get(f"/api/v1/{path}", headers=self.client.bearer).raise_for_status().json()

    def post(self, path, **body):
        return self.client.post(f"/api/v1/{path}", json=body, headers=self.client.bearer)

    def worklist(self, query=""):
        entries = self.get(f"studies{query}")
        return [(entry["patient_id"], entry["state"], entry["conflict"]) for entry in reversed(entries)]

    def reject_all(self, study):
        detail = self.get(f"studies/{study}")
        numbers = [nodule["number"] for nodule in detail["findings"]["nodules"]]
        assert numbers
        self.post(f"studies/{study}/review", revision=detail["study"]["revision"], rejected=numbers).raise_for_status()
        self.site.work()
        return numbers

    def purge(self):
        purge_due(self.site.database, self.site.settings)
