"""Work out what a reader's verdicts and edits make of a result: outlines, comparison, numbers and advice."""

from dataclasses import dataclass, replace
from functools import partial
from math import dist

import numpy as np

from pulmonode.dicom_node.identity import age_years, sex_of
from pulmonode.dicom_node.provenance import descriptions_of, frame_number_of, image_number_of
from pulmonode.plugin.analysis import outlines
from pulmonode.plugin.analysis.change import Pairings, change_since, pairings_of
from pulmonode.plugin.analysis.corrections import EditError, corrected, noted
from pulmonode.plugin.analysis.measured import measured_again
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.clock import now
from pulmonode.plugin.guidelines import with_guidance
from pulmonode.plugin.guidelines.importance import by_importance, renumbered, without_small_nodules
from pulmonode.plugin.workflow.results.open_scans import OpenScans
from pulmonode.plugin.workflow.results.priors import COMPARED_LATER, PriorRef
from pulmonode.plugin.workflow.results.stored import StoredRevision, read_series
from pulmonode.schema.edits import Aspect, FaintMark
from pulmonode.schema.findings import Findings, Origin, Review
from pulmonode.schema.review_request import Addition, Correction, ReviewRequest
from pulmonode.schema.segment import Segment

_MAX_MARKS = 20
_SAME_MARK_MM = 2


@dataclass(frozen=True)
class Case:
    """The revision under review, copied out of the database.

    `prior` is None if there is none, or its images are gone. The comparison `is_outdated` if that prior has come, or
    has been reviewed, since it was made.
    """

    stored: StoredRevision
    prior: PriorRef | None
    is_outdated: bool
    prior_thickness_mm: float


@dataclass(frozen=True)
class Read:
    """`keys` has each nodule's number in the request, by its new one. Added nodules follow the others there."""

    findings: Findings
    segments: dict[int, Segment]
    keys: dict[int, int]
    prior_id: int | None


class Reading:
    """One request, worked out. Nothing is stored. Nodules go by their numbers in the request until the last step."""

    def __init__(self, case: Case, scans: OpenScans, settings: Settings) -> None:
        self.scan = scans.open(case.stored)
        self.prior_id = case.prior.study_id if case.prior else None
        self._case = case
        self._scans = scans
        self._settings = settings
        self._issued = case.stored.findings
        self._nodules = {finding.number: finding for finding in self._issued.all_nodules}
        self._segments = dict(case.stored.segments_on(self.scan.stack, self.scan.volume))

    def warm_up(self) -> None:
        """Do ahead of time what the first edit would have to wait for."""
        self._scans.workbench(self.scan)
        if self._case.prior:
            self._compared(self._issued, self._case.prior, {})

    def marks(self) -> list[FaintMark]:
        """The best of the search's marks that the result does not list."""
        segments = self._segments.values()
        return [
            mark
            for mark in self._scans.workbench(self.scan).marks()
            if all(self._distance_mm(segment, mark.center_lps_mm) > _SAME_MARK_MM for segment in segments)
        ][:_MAX_MARKS]

    def work_out(self, request: ReviewRequest, reader: str) -> Read:
        self._judge(request)
        corrections: dict[int, Correction] = dict(request.corrected)
        for addition in request.added:
            corrections[self._add(addition, reader)] = addition
        for number, correction in corrections.items():
            self._correct(number, correction, reader)
        self._check_overlaps()

        warnings = [warning for warning in self._issued.warnings if warning != COMPARED_LATER]
        findings = replace(self._issued, review=Review(reader, now(), []), warnings=warnings)
        findings = findings.with_nodules(list(self._nodules.values()))
        prior = self._case.prior
        prior_id = self._case.stored.basis.prior_id
        pairings = {number: correction.prior for number, correction in corrections.items() if correction.prior}
        if prior and (pairings or self._needs_comparing(request, prior)):
            chosen = pairings_of(self._issued.all_nodules) | pairings
            findings = self._compared(findings, prior, {number: to for number, to in chosen.items() if to != "auto"})
            prior_id = prior.study_id
        if pairings and not (prior and findings.comparison and not findings.comparison.why_not):
            raise EditError("there are no images of an earlier CT to pair a nodule with")

        segments = self._segments
        keys = {number: number for number in self._nodules}
        if corrections:
            keys = {number: finding.number for number, finding in enumerate(by_importance(findings), 1)}
            findings, segments = renumbered(findings, segments)
        header = self.scan.stack.slices[0].image.header
        rules = self._settings.guidance
        findings = with_guidance(findings, rules, descriptions_of(header), age_years(header), sex_of(header))
        return Read(findings, segments, keys, prior_id)

    def _needs_comparing(self, request: ReviewRequest, prior: PriorRef) -> bool:
        """Otherwise the pairs stand, and so do the prior's measurements."""
        has_readers_sizes = any(nodule.as_read for nodule in prior.tracked)
        return bool(self._case.is_outdated or request.added or (request.corrected and has_readers_sizes))

    def _judge(self, request: ReviewRequest) -> None:
        verdicts = dict.fromkeys(request.accepted, True) | dict.fromkeys(request.rejected, False)
        if unknown := {*verdicts, *request.corrected} - set(self._nodules):
            raise UserError(f"revision {request.revision} has no nodule {min(unknown)}")
        for number, accepted in verdicts.items():
            self._nodules[number] = replace(self._nodules[number], accepted=accepted)

    def _add(self, addition: Addition, reader: str) -> int:
        for number, segment in self._standing().items():
            if self._distance_mm(segment, addition.at_lps_mm) == 0:
                raise EditError(f"that place is in {self._named(number)} already")
        finding, segment = self._scans.workbench(self.scan).outline_at(addition.at_lps_mm, addition.diameter_mm)
        for other in self._nodules.values():
            apart_mm = dist(other.center_lps_mm, finding.center_lps_mm)
            if apart_mm == 0 or (apart_mm < _SAME_MARK_MM and not addition.diameter_mm):
                raise EditError(f"that is {self._named(other.number)}: accept or correct it instead")
        is_free = segment.mask & ~outlines.voxels_in(segment.box, self._standing().values())
        if 2 * is_free.sum() <= segment.mask.sum():
            raise EditError("what stands out there is mostly another nodule: drag across it, to give its size")
        if is_free.sum() < segment.mask.sum():
            segment = outlines.segment_of(self.scan.volume, segment.box, is_free)
            finding = measured_again(finding, self.scan.volume.crop(segment.box), segment.mask)
        number = max(self._nodules, default=0) + 1
        finding = replace(finding, number=number, origin=Origin.READER, accepted=True)
        self._nodules[number] = noted(finding, Aspect.ADDED, reader)
        self._segments[number] = segment
        return number

    def _correct(self, number: int, correction: Correction, reader: str) -> None:
        others = [segment for other, segment in self._standing().items() if other != number]
        volume = self.scan.whole()
        finding, segment = corrected(self._nodules[number], self._segments[number], correction, volume, others, reader)
        frame = self.scan.stack.frames[segment.key_slice]
        finding = replace(
            finding, image_number=image_number_of(frame.image.header), frame_number=frame_number_of(frame)
        )
        if finding.change and finding.change.prior:
            thickness_mm = max(self.scan.stack.thickness_mm, self._case.prior_thickness_mm)
            days = self._issued.days_since_prior
            change = change_since(finding.change.prior, finding.change.prior_center_lps_mm, finding, days, thickness_mm)
            finding = replace(finding, change=change)
        self._nodules[number] = finding
        self._segments[number] = segment

    def _check_overlaps(self) -> None:
        """An outline may have taken the place of a rejected nodule, which is now wanted again."""
        standing = self._standing()
        for number, segment in standing.items():
            for other in standing.keys() - {number} if self._nodules[number].edits else ():
                if (outlines.voxels_in(segment.box, [standing[other]]) & segment.mask).any():
                    raise EditError(f"{self._named(number)} overlaps {self._named(other)}: reject one of them")

    def _compared(self, findings: Findings, prior: PriorRef, pairings: Pairings) -> Findings:
        read_prior = partial(read_series, prior.study_uid, prior.images, prior.patient)
        workbench = self._scans.workbench(self.scan)
        nodules, comparison = workbench.compare(
            findings.all_nodules, tuple(prior.images), read_prior, prior.tracked, pairings
        )
        listed = without_small_nodules(replace(findings, comparison=comparison), findings.min_diameter_mm)
        return replace(findings.with_nodules(nodules), comparison=listed.comparison)

    def _standing(self) -> dict[int, Segment]:
        """The outlines of the nodules that are not rejected."""
        return {key: segment for key, segment in self._segments.items() if self._nodules[key].accepted is not False}

    def _distance_mm(self, segment: Segment, point_lps_mm: tuple[float, ...]) -> float:
        return outlines.distance_mm(self.scan.volume, segment, np.array(point_lps_mm))

    def _named(self, number: int) -> str:
        """By its image, as the page may show it under a new number."""
        finding = self._nodules[number]
        image = "" if finding.image_number is None else f" in image {finding.image_number}"
        return f"the {finding.mean_diameter_mm} mm nodule{image}"
