"""The patient and study of a source image, cleaned so that results can be written strictly."""

import re
import unicodedata
from datetime import date, datetime
from typing import NamedTuple

from pydicom import Dataset
from pydicom.tag import Tag

from pulmonode.dicom_node.series.files import text

ADULT_YEARS = 18
ORDER_TAGS = [
    Tag(keyword) for keyword in ("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate", "AccessionNumber")
]
"""What an `OrderIdentity` is read from."""

_ABSURD_LENGTH = 256
_DAYS_IN = {"D": 1, "W": 7, "M": 30.44, "Y": 365.25}
_UNACCENTED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ð": "d", "\u0131": "i", "æ": "ae", "œ": "oe", "þ": "th"})
_SPELLED_OUT = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "å": "aa", "ø": "oe"})


class PatientIdentity(NamedTuple):
    """Who a study is about. None stands for what was never recorded, unlike what the images leave empty."""

    id: str
    issuer: str | None
    name: str
    birth_date: str | None


class OrderIdentity(NamedTuple):
    """What an image is filed under, and what a correction changes."""

    patient: PatientIdentity
    accession_number: str

    def same_patient(self, other: "OrderIdentity") -> bool:
        return same_patient(self.patient, other.patient)


def identity(header: Dataset) -> Dataset:
    """What a result copies from its source. A value that cannot be made valid is left empty."""
    clean = Dataset()
    clean.StudyInstanceUID = text(header, "StudyInstanceUID")
    clean.PatientID = _identifier(header, "PatientID")
    clean.PatientName = _name(text(header, "PatientName"))
    clean.AccessionNumber = _identifier(header, "AccessionNumber")
    clean.StudyID = _one_line(text(header, "StudyID"))[:16]
    for keyword in ("IssuerOfPatientID", "StudyDescription"):
        if found := _one_line(text(header, keyword))[:64]:
            setattr(clean, keyword, found)
    clean.ReferringPhysicianName = _name(text(header, "ReferringPhysicianName"))
    for keyword in ("PatientBirthDate", "StudyDate"):
        setattr(clean, keyword, _date(header, keyword))
    time = re.fullmatch(r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?", text(header, "StudyTime").replace(":", ""))
    clean.StudyTime = time[0] if time else ""
    clean.PatientSex = sex_of(header) or ""
    if not all(str(element.value).isascii() for element in clean):
        clean.SpecificCharacterSet = "ISO_IR 192"
    return clean


def person_of(header: Dataset) -> PatientIdentity:
    return PatientIdentity(
        id=_identifier(header, "PatientID"),
        issuer=_one_line(text(header, "IssuerOfPatientID"))[:64].strip(),
        name=_name(text(header, "PatientName")).strip(),
        birth_date=_date(header, "PatientBirthDate"),
    )


def order_of(header: Dataset) -> OrderIdentity:
    return OrderIdentity(person_of(header), _identifier(header, "AccessionNumber"))


def scanner_of(header: Dataset) -> str:
    """The maker, model and station, as far as the header gives them."""
    maker, model, station = (
        _one_line(text(header, key))[:64] for key in ("Manufacturer", "ManufacturerModelName", "StationName")
    )
    return " ".join(filter(None, [maker, model, station and f"({station})"]))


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
    found = parse_date(day)
    return datetime(found.year, found.month, found.day, hour, minute, second) if found else None


def scanned_at(header: Dataset) -> datetime | None:
    return moment_of(text(header, "StudyDate"), text(header, "StudyTime"))


def conflict(patient: PatientIdentity, other: PatientIdentity) -> str | None:
    """Why two studies may not be one patient's. A missing birth date or a shorter name is no conflict."""
    if not patient.id or patient.id != other.id:
        return "has another patient ID, or none"
    if None not in (patient.issuer, other.issuer) and patient.issuer != other.issuer:
        return "has another issuer of its ID"
    if _differ(parse_date(patient.birth_date or ""), parse_date(other.birth_date or "")):
        return "has another birth date"
    return None if same_name(patient.name, other.name) else "has another name"


def same_patient(patient: PatientIdentity, other: PatientIdentity) -> bool:
    """For images under one study UID, which are one patient's unless something that both state differs."""
    if _differ(patient.id, other.id) or _differ(patient.issuer, other.issuer):
        return False
    return not _differ(patient.birth_date, other.birth_date) and same_name(patient.name, other.name)


def same_name(name: str, other: str) -> bool:
    """Case, accents, order, initials and missing parts do not matter, nor does what a character set did to a name."""
    for words in _spellings(name):
        for other_words in _spellings(other):
            if _all_among(words, other_words) or _all_among(other_words, words):
                return True
    # What is left of a mangled name may be little, so it has to match in full.
    return _words(other) in map(_words, _mangled(name)) or _words(name) in map(_words, _mangled(other))


def _differ(value: object, other: object) -> bool:
    return bool(value and other and value != other)


def _words(name: str) -> list[str]:
    """Of the family, given and middle names. A question mark stands where a letter was lost."""
    letters = searchable("^".join(_first_group(name).split("^")[:3])).translate(_UNACCENTED)
    return re.findall(r"[\w?]+", letters.replace("\ufffd", "?"))


def _spellings(name: str) -> list[list[str]]:
    """Müller is also Mueller, and O'Brien is OBrien."""
    lower = unicodedata.normalize("NFC", name).lower()
    return [_words(name), _words(lower.translate(_SPELLED_OUT)), _words(re.sub(r"['\u2019-]", "", name))]


def _mangled(name: str) -> list[str]:
    """As archives give a name back: without the letters that their character set lacks, or in the wrong one."""
    narrowed = [
        name.encode(encoding, errors).decode(encoding)
        for encoding in ("latin-1", "ascii")
        for errors in ("ignore", "replace")
    ]
    return [*narrowed, name.encode(errors="replace").decode("latin-1")]


def _all_among(words: list[str], others: list[str]) -> bool:
    """An initial stands for a whole name."""
    left = list(others)
    for word in sorted(words, key=len, reverse=True):
        fitting = [other for other in left if word in (other, other[0])]
        if not fitting:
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


def sex_of(header: Dataset) -> str | None:
    """M, F or O."""
    sex = text(header, "PatientSex").upper()
    return sex[0] if sex in ("M", "F", "O", "MALE", "FEMALE") else None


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


def _date(header: Dataset, keyword: str) -> str:
    day = parse_date(text(header, keyword))
    return day.isoformat().replace("-", "") if day else ""


def _one_line(written: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f]", " ", written).strip()


def _name(written: str) -> str:
    groups = _one_line(written).split("\\")[0].split("=")[:3]
    return "=".join("^".join(group.split("^")[:5])[:64] for group in groups)
