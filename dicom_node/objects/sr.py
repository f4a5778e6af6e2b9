"""Write a result as a Comprehensive 3D SR after TID 1500."""

from typing import Any

import highdicom as hd
import numpy as np
from pydicom import Dataset, uid
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from pulmonode.dicom_node import PRODUCT
from pulmonode.dicom_node.objects.context import ResultContext, frame_numbers, sop_uids
from pulmonode.dicom_node.objects.seg import morphology_of
from pulmonode.dicom_node.references import reference_to
from pulmonode.dicom_node.series.files import text
from pulmonode.schema import DISCLAIMER
from pulmonode.schema.edits import Aspect
from pulmonode.schema.findings import Finding, Origin
from pulmonode.schema.report_text import paragraphs

_DEVICE_UID = "2.25.145839027761934502817366459120384756201"
_PRIVATE = "99PULMONODE"
_CT = Code("25045-6", "LN", "CT unspecified body region")
_MM = Code("mm", "UCUM", "millimeter")
_MM3 = Code("mm3", "UCUM", "cubic millimeter")
_HU = Code("[hnsf'U]", "UCUM", "Hounsfield unit")
_PERCENT = Code("%", "UCUM", "percent")
_BOX = Code("75958009", "SCT", "Bounded by")
_ATTENUATION = Code("RID6037", "RADLEX", "Attenuation characteristic")
_TYPES = {
    "solid": Code("RID50151", "RADLEX", "solid pulmonary nodule"),
    "part-solid": Code("RID50152", "RADLEX", "part-solid pulmonary nodule"),
    "non-solid": Code("RID50153", "RADLEX", "non-solid pulmonary nodule"),
}
_SIDES = {"left": codes.SCT.Left, "right": codes.SCT.Right}
_UPPER_LOBE = Code("45653009", "SCT", "Upper lobe of lung")
_MIDDLE_LOBE = Code("72481006", "SCT", "Middle lobe of right lung")
_LOWER_LOBE = Code("90572001", "SCT", "Lower lobe of lung")
_LOBES = {"RUL": _UPPER_LOBE, "RML": _MIDDLE_LOBE, "RLL": _LOWER_LOBE, "LUL": _UPPER_LOBE, "LLL": _LOWER_LOBE}
_SPICULATION = Code("112136", "DCM", "Spiculated")
_BENIGN_CALCIFICATION = Code("BENIGNCALC", _PRIVATE, "Benign pattern of calcification")
_MEAN_DIAMETER = Code("MEANDIAM", _PRIVATE, "Mean of long and short axis")
_SOLID_VOLUME = Code("SOLIDVOL", _PRIVATE, "Volume of solid core")
_SOLID_LONG_AXIS = Code("SOLIDAXIS", _PRIVATE, "Long axis of solid core")
_SOLID_SHORT_AXIS = Code("SOLIDSHORT", _PRIVATE, "Short axis of solid core")
_CALCIFICATION = Code("CALCIFIED", _PRIVATE, "Calcification suspected")
_LUNG_RADS = Code("LUNGRADS", _PRIVATE, "Suggested Lung-RADS category")
_BROCK_LOW = Code("BROCKLOW", _PRIVATE, "Brock risk, at least")
_BROCK_HIGH = Code("BROCKHIGH", _PRIVATE, "Brock risk, at most")
_MARKED_BY = Code("MARKEDBY", _PRIVATE, "Marked by")
_MARKERS = {Origin.MODEL: codes.DCM.Device, Origin.READER: codes.DCM.Person}
_SET_BY_READER = Code("SETBYREADER", _PRIVATE, "Set by a reader")
_DAYS = Code("d", "UCUM", "day")
_COURSE = Code("COURSE", _PRIVATE, "Change since the prior")
_PRIOR_VOLUME = Code("PRIORVOL", _PRIVATE, "Volume in the prior")
_VOLUME_CHANGE = Code("VOLCHANGE", _PRIVATE, "Change in volume")
_DIAMETER_CHANGE = Code("DIAMCHANGE", _PRIVATE, "Change in mean diameter")
_DOUBLING_TIME = Code("DOUBLING", _PRIVATE, "Volume doubling time")
_EVALUATIONS = Code("C0034375", "UMLS", "Qualitative Evaluations")
_CAD_SUMMARY = Code("111017", "DCM", "CAD Processing and Findings Summary")
_CLEAR = Code("111241", "DCM", "All algorithms succeeded; without findings")
_FOUND = Code("111242", "DCM", "All algorithms succeeded; with findings")
_NOT_ANALYZED = Code("111245", "DCM", "No algorithms succeeded; without findings")
_BOX_MARGIN_MM = 3


def search_range(report: ResultContext) -> list[str]:
    """What the model looks for, unless it did not look."""
    return (
        [] if report.refusal else ["The search covers nodules and masses of {} to {} mm.".format(*report.size_range_mm)]
    )


def build_sr(report: ResultContext, seg: Dataset | None) -> Dataset:
    """Two groups for each nodule: viewers tabulate the volumetric one and draw the planar one.

    OHIF draws nothing if any group lacks coordinates, so the summary is a group only where there is no other.
    """
    summary = hd.sr.MeasurementsAndQualitativeEvaluations(
        hd.sr.TrackingIdentifier(uid.generate_uid(None), "Summary"), algorithm_id=_algorithm(report)
    )
    groups: list[Any] = []
    library = []
    if report.stack:
        key_slices = [report.segments[finding.number].key_slice for finding in report.nodules] or [0]
        frames = {report.stack.frames[index].image: report.stack.frames[index] for index in key_slices}
        library = [report.source_slice(frame) for frame in frames.values()]
    for number, finding in enumerate(report.nodules, 1):
        if seg:
            groups += [_volume_group(report, number, finding, seg), _box_group(report, finding)]
    images = library or [report.source(report.header)]
    # highdicom copies and re-reads the content that it is given, which takes longer than all the rest. So it is given
    # an empty group, and the whole content is put in afterwards.
    sr = hd.sr.Comprehensive3DSR(
        evidence=images,
        record_evidence=False,
        content=_content([summary], [], None),
        is_complete=True,
        previous_versions=_predecessors(report),
        coding_schemes=[hd.coding_schemes.CodingSchemeIdentificationItem(_PRIVATE, name=f"{PRODUCT} codes")],
        **report.new_series(1, "NOT ANALYZED" if report.refusal else "lung nodules"),
    )
    if groups:
        evaluations = hd.sr.ContainerContentItem(_EVALUATIONS, relationship_type="CONTAINS")
        evaluations.ContentSequence = hd.sr.ContentSequence(_summary_items(report))
        sr.ContentSequence = [*_content(groups, library, report.reviewer_name)[0].ContentSequence, evaluations]
    else:
        summary[0].ContentSequence.extend(_summary_items(report))
        sr.ContentSequence = list(_content([summary], library, report.reviewer_name)[0].ContentSequence)
    study = Dataset()
    study.StudyInstanceUID = sr.StudyInstanceUID
    study.ReferencedSeriesSequence = [_series_reference(images)]
    if seg:
        study.ReferencedSeriesSequence.append(_series_reference([seg]))
    sr.CurrentRequestedProcedureEvidenceSequence = [study]
    return sr


def _series_reference(instances: list[Dataset]) -> Dataset:
    series = Dataset()
    series.SeriesInstanceUID = instances[0].SeriesInstanceUID
    series.ReferencedSOPSequence = [reference_to(*sop_uids(instance)) for instance in instances]
    return series


def _content(groups: list[Any], library: list[Dataset], reviewer: str | None) -> hd.sr.MeasurementReport:
    person = None
    if reviewer:
        person = hd.sr.ObserverContext(codes.DCM.Person, hd.sr.PersonObserverIdentifyingAttributes(reviewer))
    observer = hd.sr.DeviceObserverIdentifyingAttributes(_DEVICE_UID, name=PRODUCT, model_name=PRODUCT)
    content = hd.sr.MeasurementReport(
        observation_context=hd.sr.ObservationContext(
            observer_person_context=person, observer_device_context=hd.sr.ObserverContext(codes.DCM.Device, observer)
        ),
        procedure_reported=_CT,
        imaging_measurements=groups,
        referenced_images=library,
    )
    if not library:  # Some viewers fail on a report without an image library, even an empty one.
        empty = hd.sr.ContainerContentItem(codes.DCM.ImageLibrary, relationship_type="CONTAINS")
        content[0].ContentSequence.insert(len(content[0].ContentSequence) - 1, empty)
    return content


def _summary_items(report: ResultContext) -> list[hd.sr.ContentItem]:
    outcome = _NOT_ANALYZED if report.refusal else _FOUND if report.nodules else _CLEAR
    number = report.findings.series_number
    source = [] if number is None else [f"Source: series {number}."]
    lines = (*paragraphs(report.findings), *search_range(report), *source, DISCLAIMER)
    guidance = report.findings.guidance
    categories = [_category(guidance.category)] if guidance and guidance.category else []
    return [
        hd.sr.CodeContentItem(_CAD_SUMMARY, outcome, relationship_type="CONTAINS"),
        *(hd.sr.CodeContentItem(_LUNG_RADS, category, relationship_type="CONTAINS") for category in categories),
        *(hd.sr.TextContentItem(codes.DCM.Comment, line, relationship_type="CONTAINS") for line in lines),
    ]


def _volume_group(
    report: ResultContext, number: int, finding: Finding, seg: Dataset
) -> hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations:
    measurements = [
        hd.sr.Measurement(
            codes.SCT.Volume, finding.volume_mm3, _MM3, method=codes.DCM.SumOfSegmentedVoxelMethodForVolume
        ),
        *_axes(finding),
        hd.sr.Measurement(_MEAN_DIAMETER, finding.mean_diameter_mm, _MM),
        hd.sr.Measurement(codes.DCM.AttenuationCoefficient, finding.mean_hu, _HU, derivation=codes.SCT.Mean),
    ]
    if not finding.was_missed:
        measurements.append(hd.sr.Measurement(codes.DCM.CertaintyOfFinding, round(100 * finding.score, 1), _PERCENT))
    if finding.solid_volume_mm3 is not None:
        measurements.append(hd.sr.Measurement(_SOLID_VOLUME, finding.solid_volume_mm3, _MM3))
    if finding.solid_long_axis_mm is not None:
        measurements.append(hd.sr.Measurement(_SOLID_LONG_AXIS, finding.solid_long_axis_mm, _MM))
    if finding.solid_short_axis_mm is not None:
        measurements.append(hd.sr.Measurement(_SOLID_SHORT_AXIS, finding.solid_short_axis_mm, _MM))
    evaluations = [hd.sr.QualitativeEvaluation(_ATTENUATION, _TYPES[finding.type]), *_authorship(finding)]
    features = (
        (_CALCIFICATION, finding.calcified),
        (_BENIGN_CALCIFICATION, finding.calcification == "benign pattern" if finding.calcification else None),
        (_SPICULATION, finding.spiculated),
    )
    for name, is_present in features:
        if is_present is not None:
            evaluations.append(hd.sr.QualitativeEvaluation(name, codes.SCT.Yes if is_present else codes.SCT.No))
    if finding.category:
        evaluations.append(hd.sr.QualitativeEvaluation(_LUNG_RADS, _category(finding.category)))
    if finding.brock:
        measurements += [
            hd.sr.Measurement(_BROCK_LOW, finding.brock.low_percent, _PERCENT),
            hd.sr.Measurement(_BROCK_HIGH, finding.brock.high_percent, _PERCENT),
        ]
    if change := finding.change:
        evaluations.append(
            hd.sr.QualitativeEvaluation(_COURSE, Code(change.course.name, _PRIVATE, change.course.capitalize()))
        )
        changes = (
            (_PRIOR_VOLUME, change.prior.volume_mm3 if change.prior else None, _MM3),
            (_VOLUME_CHANGE, change.volume_percent, _PERCENT),
            (_DIAMETER_CHANGE, change.diameter_mm, _MM),
            (_DOUBLING_TIME, change.doubling_days, _DAYS),
        )
        measurements += [hd.sr.Measurement(name, value, unit) for name, value, unit in changes if value is not None]
    source = hd.sr.SourceSeriesForSegmentation(text(report.header, "SeriesInstanceUID"))
    return hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
        tracking_identifier=hd.sr.TrackingIdentifier(finding.tracking_uid, finding.label),
        referenced_segment=hd.sr.ReferencedSegment(seg.SOPClassUID, seg.SOPInstanceUID, number, source_series=source),
        finding_type=morphology_of(finding),
        finding_sites=[_site(finding)],
        algorithm_id=_algorithm(report),
        measurements=measurements,
        qualitative_evaluations=evaluations,
    )


def _authorship(finding: Finding) -> list[hd.sr.QualitativeEvaluation]:
    """Who marked the nodule, and each aspect that a reader has set. The report's text has the names."""
    aspects = [edit.aspect for edit in finding.edits if edit.aspect is not Aspect.ADDED]
    return [
        hd.sr.QualitativeEvaluation(_MARKED_BY, _MARKERS[finding.origin]),
        *(
            hd.sr.QualitativeEvaluation(_SET_BY_READER, Code(aspect.name, _PRIVATE, aspect.capitalize()))
            for aspect in aspects
        ),
    ]


def _box_group(report: ResultContext, finding: Finding) -> hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations:
    assert report.stack
    segment = report.segments[finding.number]
    frame = report.stack.frames[segment.key_slice]
    pixels = segment.pixels_in(segment.key_slice)
    margin = np.round(_BOX_MARGIN_MM / frame.pixel_mm)
    top, left = np.maximum(pixels.min(axis=0) - margin, 0)
    bottom, right = np.minimum(pixels.max(axis=0) + 1 + margin, frame.shape)
    corners = np.array([[left, top], [right, top], [right, bottom], [left, bottom], [left, top]])
    image = hd.sr.SourceImageForRegion(*sop_uids(frame.image.header), frame_numbers(frame))
    return hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations(
        tracking_identifier=hd.sr.TrackingIdentifier(finding.tracking_uid, finding.label),
        referenced_region=hd.sr.ImageRegion("POLYLINE", corners, image),
        geometric_purpose=_BOX,
        finding_type=morphology_of(finding),
        finding_sites=[_site(finding)],
        measurements=_axes(finding),
    )


def _axes(finding: Finding) -> list[hd.sr.Measurement]:
    return [
        hd.sr.Measurement(codes.SCT.LongAxis, finding.long_axis_mm, _MM),
        hd.sr.Measurement(codes.SCT.ShortAxis, finding.short_axis_mm, _MM),
    ]


def _category(category: str) -> Code:
    return Code(f"LUNGRADS{category}", _PRIVATE, f"Lung-RADS {category}")


def _site(finding: Finding) -> hd.sr.FindingSite:
    lobe = finding.lobe if not finding.near_fissure else None
    return hd.sr.FindingSite(_LOBES[lobe] if lobe else codes.SCT.Lung, _SIDES[finding.side] if finding.side else None)


def _algorithm(report: ResultContext) -> hd.sr.AlgorithmIdentification:
    return hd.sr.AlgorithmIdentification(
        PRODUCT, report.algorithm_version, [f"min_score={report.findings.min_score:g}"]
    )


def _predecessors(report: ResultContext) -> list[Dataset] | None:
    if not (predecessor := report.predecessors.get("sr")):
        return None
    earlier = Dataset()
    earlier.StudyInstanceUID = report.identity.StudyInstanceUID
    earlier.SeriesInstanceUID = predecessor.series_uid
    earlier.SOPInstanceUID = predecessor.sop_uid
    earlier.SOPClassUID = uid.Comprehensive3DSRStorage
    return [earlier]
