"""Outline the nodule at a place that a reader has pointed at, whatever the detector makes of it."""

from dataclasses import replace

import numpy as np

from pulmonode.models.imaging import growth
from pulmonode.models.imaging.disease import find_masses
from pulmonode.models.imaging.measure import Outline, equivalent_diameter_mm, measure
from pulmonode.models.imaging.volume import Floats
from pulmonode.models.networks.detector import Mark
from pulmonode.models.networks.finder import Candidate
from pulmonode.models.pipeline import Nodule, Pipeline
from pulmonode.plugin.analysis import outlines
from pulmonode.plugin.analysis.corrections import EditError
from pulmonode.plugin.analysis.measured import finding_of
from pulmonode.plugin.analysis.scan import Scan
from pulmonode.schema.findings import MASS_MM, Finding
from pulmonode.schema.segment import Segment

_SEARCH_MM = 15
_AIM_MM = 2  # By how much a click may miss.
_FIRST_GUESS_MM = 8
_ROUNDS = 6
_SETTLED_SHARE = 0.15
_MIN_DIAMETER_MM = 2
_MIN_CONTRAST_HU = 80
_AS_DRAGGED = (0.6, 1.5)
_FOLLOWED_VOLUME_RATIO = (0.5, 8)


def outline_at(pipeline: Pipeline, scan: Scan, point_lps_mm: Floats, diameter_mm: float | None = None) -> Nodule:
    """Its score is that of the detector's mark there, or 0. Given a diameter, there is always an outline."""
    if not is_in_scan(scan, point_lps_mm):
        raise EditError("the point is outside the scan")
    if not scan.chest.side_of(point_lps_mm):
        raise EditError("the point is not in or near a lung")
    if diameter_mm:
        return _of_size(pipeline, scan, point_lps_mm, diameter_mm)
    if not scan.chest.in_region(point_lps_mm):
        raise EditError("the point is not in or near a lung as the model sees it: drag across the lesion")
    nodule = _marked(pipeline, scan, point_lps_mm) or _unmarked(pipeline, scan, point_lps_mm)
    if not (_reaches(scan, nodule, point_lps_mm) and _stands_out(scan, nodule)):
        raise EditError("no nodule stands out there: drag across it, to give its size")
    return nodule


def find_again(pipeline: Pipeline, scan: Scan, place_lps_mm: Floats, prior: Finding) -> Nodule | None:
    """A reader's nodule of the prior, at its registered place. Unless it is marked, it must be much as it was."""
    candidates = pipeline.finder.near(scan.chest, place_lps_mm, growth.reach_mm(prior.mean_diameter_mm))
    if candidates:
        return _outlined(pipeline, scan, candidates[0])
    nodule = _segmented(pipeline, scan, place_lps_mm, equivalent_diameter_mm(prior.volume_mm3))
    least, most = _FOLLOWED_VOLUME_RATIO
    is_as_large = least <= nodule.measures.volume_mm3 / prior.volume_mm3 <= most
    return nodule if is_as_large and _reaches(scan, nodule, place_lps_mm) and _stands_out(scan, nodule) else None


def is_in_scan(scan: Scan, point_lps_mm: Floats) -> bool:
    index = scan.source.to_index(point_lps_mm)
    return bool((index > -0.5).all() and (index < np.array(scan.source.hu.shape) - 0.5).all())


def as_finding(scan: Scan, nodule: Nodule) -> tuple[Finding, Segment]:
    segment = segment_of(scan, nodule)
    image_number = scan.image_numbers[segment.key_slice] if scan.image_numbers else None
    finding = replace(finding_of(nodule), image_number=image_number)
    place = scan.lobes.place(nodule.center_lps_mm) if scan.lungs_whole else None
    if place:
        finding = replace(finding, lobe=place.lobe, near_fissure=place.near_fissure)
    return finding, segment


def segment_of(scan: Scan, nodule: Nodule) -> Segment:
    return outlines.segment_of(scan.source, nodule.outline.box, nodule.outline.mask)


def _marked(pipeline: Pipeline, scan: Scan, point_lps_mm: Floats) -> Nodule | None:
    """As the search would have outlined it. A mass comes before the marks on its parts."""
    masses = [
        Candidate(Mark(mass.center_lps_mm, mass.diameter_mm, -np.inf), -np.inf, mass.probability, mass)
        for mass in find_masses(scan.chest)
        if mass.diameter_mm > MASS_MM
    ]
    for candidate in [*masses, *pipeline.finder.near(scan.chest, point_lps_mm, _SEARCH_MM)]:
        if np.linalg.norm(candidate.mark.center_lps_mm - point_lps_mm) <= candidate.mark.diameter_mm:
            nodule = _outlined(pipeline, scan, candidate)
            if _reaches(scan, nodule, point_lps_mm):
                return nodule
    return None


def _unmarked(pipeline: Pipeline, scan: Scan, point_lps_mm: Floats) -> Nodule:
    """The segmenter needs a centre and a size. Each outline gives better ones, until they settle."""
    diameter_mm: float = _FIRST_GUESS_MM
    nodule = _segmented(pipeline, scan, point_lps_mm, diameter_mm)
    for _ in range(_ROUNDS):
        diameter_mm = max(equivalent_diameter_mm(nodule.measures.volume_mm3), _MIN_DIAMETER_MM)
        better = _segmented(pipeline, scan, nodule.center_lps_mm, diameter_mm)
        if not _reaches(scan, better, point_lps_mm):
            break
        nodule = better
        if abs(equivalent_diameter_mm(nodule.measures.volume_mm3) / diameter_mm - 1) < _SETTLED_SHARE:
            break
    return nodule


def _of_size(pipeline: Pipeline, scan: Scan, center_lps_mm: Floats, diameter_mm: float) -> Nodule:
    """The segmenter's outline if that is of about this size, and else a ball."""
    nodule = _segmented(pipeline, scan, center_lps_mm, diameter_mm)
    least, most = _AS_DRAGGED
    if least <= nodule.measures.axes.long_mm / diameter_mm <= most and _reaches(scan, nodule, center_lps_mm):
        return nodule
    ball = outlines.ball(scan.source, center_lps_mm, diameter_mm)
    part = scan.source.crop(ball.box)
    measures = measure(part, ball.mask, pipeline.texture.judge(scan.chest.fine, part, ball.mask))
    return Nodule(0, center_lps_mm, scan.chest.side_of(center_lps_mm), Outline(ball.box, ball.mask), measures)


def _segmented(pipeline: Pipeline, scan: Scan, center_lps_mm: Floats, diameter_mm: float) -> Nodule:
    nodule = _outlined(pipeline, scan, Candidate(Mark(center_lps_mm, diameter_mm, -np.inf), -np.inf, 0))
    return replace(nodule, center_lps_mm=outlines.centroid_lps_mm(scan.source, segment_of(scan, nodule)))


def _outlined(pipeline: Pipeline, scan: Scan, candidate: Candidate) -> Nodule:
    (nodule,) = pipeline.outline(scan.source, scan.chest, [candidate])
    return nodule


def _reaches(scan: Scan, nodule: Nodule, point_lps_mm: Floats) -> bool:
    return outlines.distance_mm(scan.source, segment_of(scan, nodule), point_lps_mm) <= _AIM_MM


def _stands_out(scan: Scan, nodule: Nodule) -> bool:
    is_large_enough = equivalent_diameter_mm(nodule.measures.volume_mm3) >= _MIN_DIAMETER_MM
    return is_large_enough and outlines.contrast_hu(scan.source, segment_of(scan, nodule)) >= _MIN_CONTRAST_HU
