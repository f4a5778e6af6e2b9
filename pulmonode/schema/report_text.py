"""A result in the words of a radiology report. The SR, the PDF, the terminal, the API and the console all quote it."""

import math

from pulmonode.schema import DISCLAIMER
from pulmonode.schema.change import GROWTH_MM, IntervalChange, PriorMeasurement
from pulmonode.schema.edits import edits_in_words
from pulmonode.schema.findings import Finding, Findings

_DAYS_IN_MONTH = 30.44


def report_text(findings: Findings) -> str:
    """The whole report, with a line for each paragraph and no identity. Rejected nodules are left out."""
    return "\n".join([*paragraphs(findings), DISCLAIMER])


def paragraphs(findings: Findings) -> list[str]:
    return [summary(findings), *warnings(findings), *nodule_lines(findings), *conclusions(findings)]


def summary(findings: Findings) -> str:
    if findings.refusal:
        return (
            f"NOT ANALYZED ({findings.refusal.reason}): {findings.refusal.detail}. "
            "This says nothing about whether there are nodules."
        )
    reported = findings.reported
    if not reported:
        verb = "accepted" if findings.review and findings.review.rejected else "detected"
        sentence = f"No candidates {verb}; this does not exclude nodules."
    elif findings.review:
        sentence = f"{_counted(reported, 'nodule')} accepted; this does not exclude other nodules."
    else:
        sentence = f"{_counted(reported, 'nodule candidate')} detected; this does not exclude other nodules."
    if findings.unlisted:
        marks = "1 mark" if findings.unlisted == 1 else f"{findings.unlisted} marks"
        sentence += f" Not listed: {marks} under {findings.min_diameter_mm:g} mm."
    return sentence


def _counted(findings: list[Finding], nodule: str) -> str:
    """Such as "1 mass and 2 nodules"."""
    masses = sum(finding.is_mass for finding in findings)
    counts = ((masses, "mass", "masses"), (len(findings) - masses, nodule, f"{nodule}s"))
    return " and ".join(f"{count} {many if count > 1 else one}" for count, one, many in counts if count)


def warnings(findings: Findings) -> list[str]:
    return [f"Warning: {warning}." for warning in findings.warnings]


def nodule_lines(findings: Findings) -> list[str]:
    return [f"{finding.label}. {nodule_text(finding, findings)}" for finding in findings.reported]


def conclusions(findings: Findings) -> list[str]:
    """The comparison, the suggestion, who reviewed, and what readers have made or changed."""
    parts = [str(part) for part in (findings.comparison, findings.guidance, findings.review) if part]
    edited = [f"{finding.label}: {edits_in_words(finding.edits)}." for finding in findings.reported if finding.edits]
    return [*parts, " ".join(edited)] if edited else parts


def nodule_text(finding: Finding, findings: Findings) -> str:
    """Such as "Right upper lobe, series 3, image 112: solid, 8 x 6 mm, 190 mm3, grown from 6 x 5 mm in 12 months."."""
    facts = [finding.appearance, _axes(finding), f"{finding.volume_mm3:.0f} mm3"]
    if finding.solid_long_axis_mm:
        facts.append(f"solid part {_size(finding.solid_long_axis_mm, finding.solid_short_axis_mm)}")
    if finding.change:
        facts.append(_course(finding, findings.days_since_prior))
    sentences = [f"{place_text(finding, findings)}: {', '.join(facts)}."]
    if finding.change and finding.change.doubling_days:
        sentences.append(f"Volume doubling time {finding.change.doubling_days} days.")
    if finding.category:
        sentences.append(f"Mean diameter {finding.mean_diameter_mm:.1f} mm, Lung-RADS {finding.category}.")
    if finding.followed and not finding.accepted:
        sentences.append("The search missed it: it is outlined where a reader marked it before, and needs a look.")
    elif finding.is_doubtful:
        sentences.append(f"A doubtful mark, with a score of {finding.score:.2f}.")
    return " ".join(sentences)


def place_text(finding: Finding, findings: Findings) -> str:
    """Where a PACS shows it. A source that numbers no images has only coordinates."""
    parts = [finding.location or "lung"]
    if findings.series_number is not None:
        parts.append(f"series {findings.series_number}")
    if finding.image_number is not None:
        parts.append(f"image {finding.image_number}")
    if finding.frame_number is not None:
        parts.append(f"frame {finding.frame_number}")
    if finding.image_number is None and finding.frame_number is None:
        parts.append(f"at LPS ({', '.join(str(round(mm)) for mm in finding.center_lps_mm)}) mm")
    place = ", ".join(parts)
    return place[0].upper() + place[1:]


def _course(finding: Finding, days: int) -> str:
    assert finding.change
    course = finding.change.course
    prior = finding.change.prior
    interval = _interval(days)
    if not prior:
        return f"new since the CT {interval} earlier" if course is IntervalChange.NEW else "outside the earlier CT"
    if course is not IntervalChange.STABLE:
        return f"{course} from {_as_it_was(finding, prior)} in {interval}"
    if _looks_the_same(finding, prior):
        return f"stable for {_interval(days + prior.stable_days)}"
    return f"changed from {_as_it_was(finding, prior)} in {interval}, though the volume is within the repeat error"


def _looks_the_same(finding: Finding, prior: PriorMeasurement) -> bool:
    """A stable volume can hide a change that the guidelines count."""
    gains_mm = [
        finding.mean_diameter_mm - prior.mean_diameter_mm,
        (finding.solid_long_axis_mm or 0) - (prior.solid_long_axis_mm or 0),
    ]
    if finding.solid_short_axis_mm and prior.solid_short_axis_mm:
        gains_mm.append((gains_mm[1] + finding.solid_short_axis_mm - prior.solid_short_axis_mm) / 2)
    return finding.type == prior.type and round(max(gains_mm), 1) <= GROWTH_MM


def _as_it_was(finding: Finding, prior: PriorMeasurement) -> str:
    """Its size, with whatever else it takes to see the difference."""
    if prior.long_axis_mm and prior.short_axis_mm:
        size = _size(prior.long_axis_mm, prior.short_axis_mm)
    else:
        size = f"a mean of {prior.mean_diameter_mm:.1f} mm"
    details = []
    if prior.type != finding.type:
        details.append(prior.type)
    if size == _axes(finding):
        details.append(f"{prior.volume_mm3:.0f} mm3")
    if prior.solid_long_axis_mm:
        details.append(f"solid part {_size(prior.solid_long_axis_mm, prior.solid_short_axis_mm)}")
    return f"{size} ({', '.join(details)})" if details else size


def _axes(finding: Finding) -> str:
    return _size(finding.long_axis_mm, finding.short_axis_mm)


def _size(long_mm: float, short_mm: float | None) -> str:
    """To the nearest millimetre, as it is dictated."""
    lengths = [max(math.floor(length_mm + 0.5), 1) for length_mm in (long_mm, short_mm) if length_mm]
    return f"{' x '.join(map(str, lengths))} mm"


def _interval(days: int) -> str:
    if days < 60:
        return "1 day" if days == 1 else f"{days} days"
    return f"{round(days / _DAYS_IN_MONTH)} months"
