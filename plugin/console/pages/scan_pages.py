"""What the viewer fetches: a scan's grid and outlines, and its slices in Hounsfield units."""

from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Depends, Query, Response
from fastapi.responses import JSONResponse

from pulmonode.dicom_node.objects.seg import color_of
from pulmonode.dicom_node.provenance import frame_number_of, image_number_of
from pulmonode.dicom_node.series.frames import Frame
from pulmonode.models.imaging.volume import Floats, Volume
from pulmonode.plugin.audit import Action
from pulmonode.plugin.config.errors import NotFoundError
from pulmonode.plugin.console.access import Permission, User, page_for
from pulmonode.plugin.console.parameters import Id
from pulmonode.plugin.console.state import AppStateDep
from pulmonode.plugin.export.mpr import EDGES, MprView, Plane
from pulmonode.plugin.workflow.results.open_scans import OpenScan
from pulmonode.plugin.workflow.results.stored import StoredRevision
from pulmonode.plugin.workflow.study_detail import find_revision
from pulmonode.schema.findings import Finding
from pulmonode.schema.segment import Segment

_MAX_SLICES = 256

router = APIRouter()


def _revision(
    site: AppStateDep, user: Annotated[User, page_for(Permission.SEE_STUDIES)], revision_id: Id
) -> StoredRevision:
    with site.database.read() as session:
        revision = find_revision(session, revision_id)
        stored = site.scans.stored(revision)
    site.note_once(Action.VIEW, revision.study_id, what="images", **user.who)
    return stored


Shown = Annotated[StoredRevision, Depends(_revision)]


@router.get("/scans/{revision_id}")
def geometry(site: AppStateDep, revision: Shown) -> Response:
    """The viewer's axes run to the feet, the back and the patient's left."""
    scan = site.scans.open(revision)
    upright = _upright(scan)
    levels = _source_levels(scan, range(len(upright.hu)))
    segments = revision.segments_on(scan.stack, scan.volume)
    return JSONResponse(
        {
            "shape": upright.hu.shape,
            "spacing_mm": upright.spacing_mm.tolist(),
            "to_lps": upright.affine[:3].tolist(),
            "to_index": np.linalg.inv(upright.affine)[:3].tolist(),
            "edges": [EDGES[plane] for plane in Plane],
            "image_names": [_image_name(scan.stack.frames[level]) for level in levels],
            "nodules": drawings(scan, revision.findings.all_nodules, segments, {}),
        }
    )


@router.get("/scans/{revision_id}/slices")
def slices(
    site: AppStateDep,
    revision: Shown,
    first: Annotated[int, Query(ge=0)],
    count: Annotated[int, Query(ge=1, le=_MAX_SLICES)] = 1,
) -> Response:
    """Axial slices, one after another, as little-endian 16-bit integers."""
    scan = site.scans.open(revision)
    if first + count > len(scan.volume.hu):
        raise NotFoundError("the scan has no such slice")
    scan.decode(_source_levels(scan, range(first, first + count)))
    hu = _upright(scan).hu[first : first + count]
    return Response(hu.astype("<i2", copy=False).tobytes(), media_type="application/octet-stream")


def drawings(
    scan: OpenScan, nodules: list[Finding], segments: dict[int, Segment], keys: dict[int, int]
) -> list[dict[str, Any]]:
    """Each nodule's centre, callipers, and outlines as SVG paths by plane and slice. `key` names its card."""
    view = MprView(scan.volume, nodules, segments)
    drawn = []
    for shape, center in zip(view.shapes, view.centers, strict=True):
        finding = shape.finding
        callipers = filter(None, [finding.callipers, finding.solid_callipers])
        lines = [line for pair in callipers for line in (pair.long_lps_mm, pair.short_lps_mm)]
        paths = [{index: _path(shape.outline(plane, index)) for index in shape.slice_indices(plane)} for plane in Plane]
        drawn.append(
            {
                "key": str(keys.get(finding.number, finding.number)),
                "number": finding.number,
                "uid": finding.tracking_uid,
                "color": "#{:02x}{:02x}{:02x}".format(*color_of(finding)),
                "size_mm": finding.long_axis_mm,
                "center": center.tolist(),
                "isRejected": finding.accepted is False,
                "callipers": [view.volume.to_index(line).tolist() for line in lines],
                "paths": paths,
            }
        )
    return drawn


def _upright(scan: OpenScan) -> Volume:
    return MprView(scan.volume, [], {}).volume


def _source_levels(scan: OpenScan, viewer_levels: range) -> list[int]:
    corners = _upright(scan).to_lps([(level, 0, 0) for level in viewer_levels])
    return [round(level) for level in scan.volume.to_index(corners)[:, 0].tolist()]


def _image_name(frame: Frame) -> str:
    """As a PACS numbers it."""
    image = image_number_of(frame.image.header)
    name = f"z {frame.position_mm[2]:.1f} mm" if image is None else f"Image {image}"
    number = frame_number_of(frame)
    return name if number is None else f"{name}, frame {number}"


def _path(lines: list[Floats]) -> str:
    return "".join("M" + "L".join(f"{x:g} {y:g}" for x, y in line.tolist()) + "Z" for line in lines)
