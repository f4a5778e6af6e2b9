"""The patient and study of a source image, cleaned so that results can be written strictly."""

import re
import unicodedata
from dataclasses import replace
from datetime import date, datetime
from typing import NamedTuple

from pydicom import Dataset

from pulmonode.dicom_node.series.files import Series, text
from pulmonode.dicom_node.series.frames import frames_of

OrderIdentity = tuple[str, str, str]
"""ID, name and accession number."""

ADULT_YEARS = 18
_ABSURD_LENGTH = 256
_DAYS_IN = {"D": 1, "W": 7, "M": 30.44, "Y": 365.25}


class PatientIdentity(NamedTuple):
    """Who a study is about. None stands for what was never recorded, unlike what the images leave empty."""

    id: str
    issuer: str | None
    name: str
    birth_date: str | None


def identity(header: Dataset) -> Dataset:
    """What a result copies from its source. A value that cannot be made valid is left empty."""
    clean = Dataset()
    clean.StudyInstanceUID = text(header, "StudyInstanceUID")
    clean.PatientID, clean.PatientName, clean.AccessionNumber = patient_of(header)
    clean.StudyID = _one_line(text(header, "StudyID"))[:16]
    for keyword in ("IssuerOfPatientID", "StudyDescription"):
        if found := _one_line(text(header, keyword))[:64]:
            setattr(clean, keyword, found)
    clean.ReferringPhysicianName = _name(text(header, "ReferringPhysicianName"))
    for keyword in ("PatientBirthDate", "StudyDate"):
        day = parse_date(text(header, keyword))
        setattr(clean, keyword, day.isoformat().replace("-", "") if day else "")
    time = re.fullmatch(r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?", text(header, "StudyTime").replace(":", ""))
    clean.StudyTime = time[0] if time else ""
    sex = text(header, "PatientSex").upper()
    clean.PatientSex = sex[0] if sex in ("M", "F", "O", "MALE", "FEMALE") else ""
    if not all(str(element.value).isascii() for element in clean):
        clean.SpecificCharacterSet = "ISO_IR 192"
    return clean


def patient_of(header: Dataset) -> OrderIdentity:
    patient_id, accession_number = (_identifier(header, keyword) for keyword in ("PatientID", "AccessionNumber"))
    return patient_id, _name(text(header, "PatientName")), accession_number


def scanner_of(header: Dataset) -> str:
    """The maker, model and station, as far as the header gives them."""
    maker, model, station = (
        _one_line(text(header, key))[:64] for key in ("Manufacturer", "ManufacturerModelName", "StationName")
    )
    return " ".join(filter(None, [maker, model, station and f"({station})"]))


def without_superseded(series: Series, current: OrderIdentity) -> Series:
    """Drop the images of a former identity, if every one of their slices was sent again under the current one."""
    ours = [image for image in series.images if patient_of(image.header) == current]
    if len(ours) in (0, len(series.images)):
        return series
    places = [
        {tuple(frame.position_mm) for image in images for frame in frames_of(image)} for images in (ours, series.images)
    ]
    return replace(series, images=ours) if places[0] == places[1] else series


def parse_date(written: str) -> date | None:
    """A date that starts with its year, with or without separators."""
    match = re.fullmatch(r"(\d{4})[-./]?(\d\d)[-./]?(\d\d)", written)
    try:
        return date(*map(int, match.groups())) if match else None
    except ValueError:
        return None


def moment_of(day: str, time: str) -> datetime | None:
    """A missing time counts as midnight."""
    digits = re.match(r"([01]\d|2[0-3])([0-5]\d)?([0-5]\d)?", time.replace(":", ""))
    hour, minute, second = (int(part or 0) for part in (digits.groups() if digits else (0, 0, 0)))
    return datetime(found.year, found.month, found.day, hour, minute, second) if (found := parse_date(day)) else None


def scanned_at(header: Dataset) -> datetime | None:
    return moment_of(text(header, "StudyDate"), text(header, "StudyTime"))


def person_of(header: Dataset) -> PatientIdentity:
    clean = identity(header)
    return PatientIdentity(
        *(text(clean, key) for key in ("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate"))
    )


def conflict(one: PatientIdentity, other: PatientIdentity) -> str | None:
    """Why two records may not be one patient's. A missing birth date or a shorter name is no conflict."""
    if not one.id or one.id != other.id:
        return "has another patient ID, or none"
    if None not in (one.issuer, other.issuer) and one.issuer != other.issuer:
        return "has another issuer of its ID"
    if len({parse_date(person.birth_date or "") for person in (one, other)} - {None}) > 1:
        return "has another birth date"
    ours, theirs = (
        re.findall(r"\w+", searchable("^".join(_first_group(person.name).split("^")[:3]))) for person in (one, other)
    )
    return None if _all_among(ours, theirs) or _all_among(theirs, ours) else "has another name"


def _all_among(words: list[str], others: list[str]) -> bool:
    """An initial stands for a whole name."""
    left = list(others)
    for word in sorted(words, key=len, reverse=True):
        if not (fitting := [other for other in left if word in (other, other[0])]):
            return False
        left.remove(fitting[0])
    return True


def searchable(*values: str) -> str:
    """Text without case, accents and the carets of names."""
    letters = unicodedata.normalize("NFKD", " ".join(values).casefold().replace("^", " "))
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def spoken_name(name: str) -> str:
    """The family name, then the rest."""
    family, *rest = _first_group(name).split("^")
    return ", ".join(filter(None, [family, " ".join(filter(None, rest))])) or "No name"


def _first_group(name: str) -> str:
    return next(filter(None, name.split("=")), "")


def is_child(header: Dataset) -> bool:
    age = age_years(header)
    return age is not None and age < ADULT_YEARS


def age_years(header: Dataset) -> int | None:
    """The greater of what the birth date and the age say. An age of zero is a placeholder, not knowledge."""
    ages = []
    born, scanned = (parse_date(text(header, keyword)) for keyword in ("PatientBirthDate", "StudyDate"))
    if born and scanned and born < scanned:
        ages.append(scanned.year - born.year - ((scanned.month, scanned.day) < (born.month, born.day)))
    # An age without its unit is read as years, which is the most that it can mean.
    age = re.fullmatch(r"(\d{1,3})(?:[.,]\d*)? *(?:([DWMY])[A-Z]*)?", text(header, "PatientAge").upper())
    if age and int(age[1]):
        ages.append(int(int(age[1]) * _DAYS_IN[age[2] or "Y"] / _DAYS_IN["Y"]))
    return max(ages, default=None)


def _identifier(header: Dataset, keyword: str) -> str:
    """Kept even if it is longer than the standard allows: cut short, it could name another patient or order."""
    return _one_line(text(header, keyword))[:_ABSURD_LENGTH]


def _one_line(written: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f]", " ", written).strip()


def _name(written: str) -> str:
    groups = _one_line(written).split("\\")[0].split("=")[:3]
    return "=".join("^".join(group.split("^")[:5])[:64] for group in groups)
