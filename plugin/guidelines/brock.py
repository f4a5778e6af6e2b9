"""The Brock (PanCan) risk that a nodule is cancer: the full model with spiculation, doi:10.1056/NEJMoa1214726."""

import math
from collections.abc import Sequence

from pulmonode.plugin.guidelines.progression import grew_earlier, has_advanced, is_granuloma
from pulmonode.schema.findings import BrockRisk, Finding

_ADULT_AGES = (18, 90)
_BY_TYPE = {"solid": 0, "part-solid": 0.3770, "non-solid": -0.1276}


def brock_risk(finding: Finding, findings: Sequence[Finding], age: int | None, sex: str | None) -> BrockRisk | None:
    """From the least to the most that the unknowns allow. `findings` are all of the exam's.

    The model knows nothing of change, and would understate a nodule that has grown.
    """
    if finding.is_mass or is_granuloma(finding) or has_advanced(finding) or grew_earlier(finding):
        return None
    others = [other for other in findings if other.number != finding.number and not is_granuloma(other)]
    counts = (1 + len(others), 1 + sum(not other.is_doubtful for other in others))
    is_female = {"F": True, "M": False}.get(sex or "")
    is_upper = None if finding.near_fissure or not finding.lobe else finding.lobe in ("RUL", "LUL")
    # Each is the least and the most that a predictor adds to the log odds.
    terms = {
        "age": [0.0287 * (years - 62) for years in (_ADULT_AGES if age is None else (age,))],
        "sex": _term(0.6011, is_female),
        "family history": _term(0.2961, None),
        "emphysema": _term(0.2953, None),
        "lobe": _term(0.6581, is_upper),
        "spiculation": _term(0.7729, finding.spiculated),
        "nodule count": [-0.0824 * (count - 4) for count in counts],
    }
    known = -6.7892 - 5.3854 * ((finding.long_axis_mm / 10) ** -0.5 - 1.58113883) + _BY_TYPE[finding.type]
    return BrockRisk(
        low_percent=_percent(known + sum(map(min, terms.values()))),
        high_percent=_percent(known + sum(map(max, terms.values()))),
        unknown=[name for name, values in terms.items() if min(values) < max(values)],
    )


def _term(coefficient: float, is_present: bool | None) -> list[float]:
    if is_present is None:
        return [0, coefficient]
    return [coefficient] if is_present else [0]


def _percent(log_odds: float) -> float:
    return round(100 / (1 + math.exp(-log_odds)), 1)
