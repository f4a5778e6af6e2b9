"""Sends, resends, corrections, collisions, reviews, purges and restarts under one study UID, in any order.

RUNS=500 in the environment makes a longer search.
"""

import os
import shutil
import tempfile
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

import numpy as np
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from pydicom import Dataset, dcmread
from sqlalchemy import select

from pulmonode.dicom_node.net.storage_scp import Arrival, Caller
from pulmonode.dicom_node.provenance import provenance_of
from pulmonode.dicom_node.series.files import Series
from pulmonode.dicom_node.series.pixels import decode
from pulmonode.dicom_node.series.stack import Stack
from pulmonode.dicom_node.series.stacks import build_stack, find_fault
from pulmonode.models.imaging.volume import Volume
from pulmonode.plugin.analysis.analyzer import Analysis, Analyzer
from pulmonode.plugin.analysis.series_selection import Selection
from pulmonode.plugin.config.choices import Settlement
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.engine import FILE, Database
from pulmonode.plugin.db.tables import Conflict, JobState, Study
from pulmonode.plugin.demo import phantom
from pulmonode.plugin.workflow.inbound.intake import Intake
from pulmonode.plugin.workflow.outbound.catalogue import Catalogue
from pulmonode.plugin.workflow.results import conflicts, priors, processing
from pulmonode.plugin.workflow.results.open_scans import OpenScans
from pulmonode.plugin.workflow.results.retention import purge_due
from pulmonode.plugin.workflow.results.review import Reviews
from pulmonode.plugin.workflow.results.stored import StoredRevision
from pulmonode.plugin.workflow.study_detail import detail_of, find_revision
from pulmonode.schema.findings import Finding, Findings, Provenance
from pulmonode.schema.reasons import NotAnalyzed, Reason
from pulmonode.schema.review_request import ReviewRequest
from pulmonode.schema.segment import Segment
from tests.site import Site, encoded

SLICES = 8
CHESTS = st.sampled_from([1, 2, 3])
PATIENTS = st.sampled_from(["A", "B", "C"])
PARTS = {"whole": slice(None), "one image": slice(3, 4), "the start": slice(6), "the rest": slice(6, None)}


@cache
def images_of(chest, patient, own_uids):
    """A few slices. Each has in its corner the chest's number."""
    affine = np.array([[0, 0, 2, 0], [0, 2, 0, 0], [3.5, 0, 0, 0], [0, 0, 0, 1]])
    hu = np.full((SLICES, 16, 16), -1000, np.int16)
    hu[:, :8, :8] = chest
    images = phantom.slices(Volume(hu, affine))
    series_uid = f"1.2.{chest}" if own_uids else "1.2"
    for number, image in enumerate(images):
        image.update(
            {"PatientID": patient, "PatientName": f"{patient * 3}^Test", "FrameOfReferenceUID": f"1.9.{chest}"}
        )
        image.update({"StudyInstanceUID": "1.1", "SeriesInstanceUID": series_uid})
        image.SOPInstanceUID = f"{series_uid}.0.{number}"
    return [(image, encoded(image)) for image in images]


def chest_of(volume):
    """0 for the start of one chest and the rest of another in one patient's series, which nothing shows."""
    numbers = set(volume.hu[:, 0, 0].tolist())
    return numbers.pop() if len(numbers) == 1 else 0


def chest_in(findings):
    return round(findings.all_nodules[0].score * 10)


@dataclass
class TinyScan:
    series: Series
    stack: Stack
    source: Volume
    header: Dataset
    provenance: Provenance
    lungs_whole: bool
    thickness_mm: float = 3.5
    source_warnings: tuple = ()
    descriptions: tuple = ()
    part: None = None
    age_years: None = None


def select_longest(study, **_):
    """The real geometry and pixels, without the search for lungs: they are whole if every slice is there."""
    selection = Selection(study)
    for series in sorted(study, key=lambda series: -len(series.images)):
        stack = build_stack(series)
        verdict = stack if isinstance(stack, NotAnalyzed) else find_fault(stack) or decode(stack).fault
        if verdict or selection.scan:
            selection.excluded_series[series.uid] = verdict or NotAnalyzed(Reason.BETTER_SERIES, "")
        else:
            volume, header = Volume(decode(stack).hu, stack.affine), stack.slices[0].image.header
            selection.scan = TinyScan(series, stack, volume, header, provenance_of(header), len(volume.hu) == SLICES)
    return selection


class StandIn(Analyzer):
    """In place of the networks. It finds one nodule, whose score is a tenth of the chest's number."""

    def analyze(self, scan, *_):
        sizes = dict.fromkeys(["volume_mm3", "long_axis_mm", "short_axis_mm", "mean_diameter_mm", "mean_hu"], 5.0)
        kind = {"side": None, "type": "solid", "solid_volume_mm3": None, "solid_long_axis_mm": None, "calcified": False}
        score = chest_of(scan.source) / 10
        nodule = Finding(number=1, tracking_uid="1.7", score=score, center_lps_mm=(0, 0, 0), **sizes, **kind)
        extent = {"lungs_whole": scan.lungs_whole, "slices": len(scan.source.hu), "slice_thickness_mm": 3.5}
        findings = Findings(**asdict(scan.provenance), **extent, model_version="0", min_score=0, nodules=[nodule])
        return Analysis(findings, {1: Segment((slice(1, 2),) * 3, np.ones((1, 1, 1), bool), 1)})


class Hospital(RuleBasedStateMachine):
    """`senders` has everyone under whose name a chest came, and `verdicts` its last review."""

    def __init__(self, analyzer, template):
        super().__init__()
        self.analyzer = analyzer
        self.folder = Path(tempfile.mkdtemp(dir=template.parent))
        shutil.copy(template / FILE, self.folder)
        self.senders = {0: {"A", "B", "C"}}
        self.verdicts = {}
        self.acknowledged = set()
        self.is_idle = True
        self.start()

    def start(self):
        self.site = Site(self.folder, self.analyzer, keep_images_days=0, objects=["sr"])
        self.intake = Intake(self.site.database, self.site.settings)
        self.intake.recover()
        self.reviews = Reviews(self.site.database, self.site.settings, OpenScans(self.site.settings))

    def teardown(self):
        self.site.database.engine.dispose()
        shutil.rmtree(self.folder)

    def store(self, chest, patient, own_uids, part):
        for image, data in images_of(chest, patient, own_uids)[PARTS[part]]:
            uids = image.StudyInstanceUID, image.SeriesInstanceUID, image.SOPInstanceUID
            assert self.intake.store(Arrival(Caller("CT", "::1"), 1, *uids, True, image, data))
            self.acknowledged.add(data)
        self.senders.setdefault(chest, set()).add(patient)
        self.is_idle = False

    def studies(self, session):
        return session.scalars(select(Study)).all()

    @initialize()
    def first_scan(self):
        self.send(1, "A", own_uids=False, part="whole", then_work=True)

    @rule(
        chest=CHESTS,
        patient=PATIENTS,
        own_uids=st.booleans(),
        part=st.sampled_from(["whole", "whole", *PARTS]),
        then_work=st.sampled_from([True, True, False]),
    )
    def send(self, chest, patient, own_uids, part, then_work):
        """A first send, a resend, a correction or a collision, as the draw falls."""
        self.store(chest, patient, own_uids, part)
        self.intake.ended(1, released=True)
        self.intake.close_idle()
        if then_work:
            self.work()
            if part == "whole":
                self.check_that_it_is_theirs(chest, patient)

    @rule(patient=PATIENTS, own_uids=st.booleans())
    def correct(self, patient, own_uids):
        self.send(1, patient, own_uids, "whole", then_work=True)

    @rule(chest=CHESTS, patient=PATIENTS, part=st.sampled_from(list(PARTS)))
    def restart_in_a_transfer(self, chest, patient, part):
        self.store(chest, patient, False, part)
        self.site.database.engine.dispose()
        self.start()
        self.work()

    @rule(index=st.integers(0, 2), accepts=st.booleans())
    def review(self, index, accepts):
        self.work()
        with self.site.database.read() as session:
            reviewable = [row for row in map(priors.analysis_of, self.studies(session)) if row and row.has_images]
        if reviewable:
            revision = reviewable[index % len(reviewable)]
            accepted, rejected = ([1], []) if accepts else ([], [1])
            request = ReviewRequest(revision=revision.number, accepted=accepted, rejected=rejected)
            self.reviews.send(revision.study_id, request, {"actor": "ada"})
            self.verdicts[chest_in(revision.findings), revision.findings.slices] = accepts
            self.work()

    @rule(index=st.integers(0, 2), settlement=st.sampled_from(Settlement))
    def settle(self, index, settlement):
        self.work()
        with self.site.database.write() as session:
            in_conflict = [study for study in self.studies(session) if study.conflict == Conflict.OPEN]
            if in_conflict:
                assert conflicts.settle(session, in_conflict[index % len(in_conflict)], settlement, None)
        self.work()

    @rule()
    def purge(self):
        before = len(self.site.events("purge"))
        purge_due(self.site.database, self.site.settings)
        if len(self.site.events("purge")) > before:
            assert self.is_idle
            self.acknowledged.clear()

    def work(self):
        self.site.work()
        self.is_idle = True

    def open_revision(self, revision_id):
        with self.site.database.read() as session:
            stored = StoredRevision.of(find_revision(session, revision_id), self.site.settings)
        return stored.open()

    def check_that_it_is_theirs(self, chest, patient):
        """The patient under whom a chest has just come has a result. If another still has this chest, it is shown."""
        with self.site.database.read() as session:
            (study,) = [study for study in self.studies(session) if study.patient_id == patient]
            assert priors.analysis_of(study).findings.lungs_whole
            for other in self.studies(session):
                result = priors.analysis_of(other)
                if other is not study and result and result.findings.lungs_whole and chest_in(result.findings) == chest:
                    assert study.conflict and not result.has_images

    @invariant()
    def no_result_is_offered_under_another_identity(self):
        for entry in Catalogue(self.site.database, self.site.settings).search({}, 100):
            assert dcmread(entry.path, specific_tags=["PatientID"]).PatientID == entry.values["PatientID"]
        with self.site.database.read() as session:
            for study in self.studies(session):
                detail = detail_of(session, study)
                if detail.findings:
                    assert detail.findings.patient_id == study.patient_id == study.latest.patient_id
                if detail.findings and detail.findings.nodules:
                    assert study.patient_id in self.senders[chest_in(study.latest.findings)]
                if detail.findings and detail.findings.nodules and detail.has_images:
                    opened = self.open_revision(detail.analysis_id)
                    assert {frame.image.header.PatientID for frame in opened.stack.slices} == {study.patient_id}
                    assert chest_of(opened.volume) == chest_in(study.latest.findings)

    @invariant()
    def no_acknowledged_image_is_lost(self):
        assert self.acknowledged == {path.read_bytes() for path in self.site.settings.spool_dir.glob("*/*/*")}

    @invariant()
    def no_review_is_lost(self):
        with self.site.database.read() as session:
            for result in filter(None, map(priors.analysis_of, self.studies(session))):
                key = chest_in(result.findings), result.findings.slices
                if key[0] and key in self.verdicts and result.findings.lungs_whole:
                    assert [nodule.accepted for nodule in result.findings.all_nodules] == [self.verdicts[key]]

    @invariant()
    def every_series_ends_with_a_status(self):
        if self.is_idle:
            with self.site.database.read() as session:
                studies = self.studies(session)
                assert all(study.job.state == JobState.DONE for study in studies)
                assert all(series.status for study in studies for series in study.series)
                assert len({study.patient_id for study in studies}) == len(studies)
                standing = conflicts.standing(list(studies))
                assert all(bool(study.conflict) == (len(standing) > 1) for study in standing)


def test_nothing_is_misfiled_or_lost_in_any_order(tmp_path, analyzer, monkeypatch):
    monkeypatch.setattr(processing, "select", select_longest)
    template = tmp_path / "template"
    template.mkdir()
    database = Database(Settings(data_dir=template))
    database.migrate()
    runs = int(os.environ.get("RUNS", 10))
    run_state_machine_as_test(
        lambda: Hospital(StandIn(analyzer.pipeline, 0), template),
        settings=settings(
            max_examples=runs, stateful_step_count=10, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
        ),
    )
