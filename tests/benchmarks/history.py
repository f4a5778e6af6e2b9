"""Fill a database with a made-up history of studies, quickly and with a sound chain."""

import json
from collections import defaultdict
from datetime import timedelta

import numpy as np
from sqlalchemy import insert

from pulmonode.dicom_node.identity import searchable
from pulmonode.plugin.audit import chain
from pulmonode.plugin.audit.tallies import key_of
from pulmonode.plugin.db.clock import now
from pulmonode.plugin.db.tables import Base
from pulmonode.schema.findings import Finding, Findings
from pulmonode.schema.reasons import Reason

SCANNERS = ["Maker A, 64 rows (CT1)", "Maker B, 128 rows (CT2)", "Maker B, 256 rows (CT3)"]
_STEPS = ("receive", "claim", "analyze", "issue", "deliver", "deliver", "view", "purge")
EVENTS_A_STUDY = len(_STEPS)


def fill(database, studies, days):
    rng, start, rows = np.random.default_rng(0), now() - timedelta(days), defaultdict(list)
    link = chain.Link(0, "")
    for number in range(1, studies + 1):
        time = start + timedelta(days * number / studies)
        patient, refused = f"P{rng.integers(studies // 3)}", rng.random() < 0.02
        names = {"patient_id": patient, "accession_number": f"A{number}"}
        uid, model = f"2.25.{rng.integers(1 << 62)}{number}", "b" * 12 if 2 * number > studies else "a" * 12
        _study(rows, rng, number, uid, names, time, model, refused, waiting=number > studies - 20)
        for step in _STEPS:
            failed = refused and step == "analyze"
            detail = {"reason": "missing_slices"} if failed else {"kind": "sr", "sop_uid": f"{uid}.9", "attempt": 1}
            event = {"id": link.event + 1, "time": time, "action": "refuse" if failed else step}
            event |= {"outcome": "failure" if failed else "success", "actor": "pulmonode", "address": "PACS", **names}
            event |= {"study_uid": uid, "series_uid": f"{uid}.1", "model_version": model, "detail": json.dumps(detail)}
            if step == "view" and number % 20 == 0:  # A page of the whole log, which each trail has to consider.
                seen = {"report": "trail", "period": "all time", "terms": {}, "shown": [link.event - 99, link.event]}
                event |= dict.fromkeys([*names, "study_uid", "series_uid"])
                event |= {"action": "report", "detail": json.dumps(seen)}
            link = chain.Link(event["id"], chain.hash_of(list(event.values()), link.hash))
            rows["audit_event"].append(event | {"hash": link.hash})
        if number % 2000 == 0 or number == studies:
            with database.write() as session:
                for table in Base.metadata.sorted_tables:
                    if batch := rows.pop(table.name, None):
                        session.execute(insert(table), batch)


def _study(rows, rng, number, uid, names, time, model, refused, waiting):
    status, name, own = (
        "refused" if refused else "analyzed",
        f"Patient^{names['patient_id']}",
        {"id": number, "study_id": number},
    )
    dates = {"study_date": f"{time:%Y%m%d}", "study_time": "", "dicom_study_id": ""}
    rows["study"].append(
        {
            "id": number,
            "uid": uid,
            "patient_name": name,
            "search_text": searchable(name, *names.values()),
            **names,
            **dates,
        }
    )
    sender = {"sender": "CT", "sender_address": "::1", "scanner": SCANNERS[number % 3], "received_at": time}
    rows["series"].append({**own, **sender, "uid": f"{uid}.1", "is_ct": True, "receiving": False, "status": status})
    tally = {"key": key_of(uid, f"{uid}.1"), "counted_at": time, "valid_from": time, "scanner": sender["scanner"]}
    rows["series_tally"].append(tally | {"status": status})
    rows["job"].append({**own, "state": "done", "quiet_at": time, "stale": False, "attempts": 0})
    nodules, verdicts = [], []
    for index in range(0 if refused else rng.poisson(2.5)):
        score, size_mm = rng.beta(2, 0.6), round(rng.lognormal(1.9, 0.45), 1)
        verdicts.append(bool(rng.random() < score))
        rows["nodule_tally"].append({"scan_id": number, "score": score, "diameter_mm": size_mm})
        sizes = dict.fromkeys(["long_axis_mm", "short_axis_mm", "mean_diameter_mm", "volume_mm3", "mean_hu"], size_mm)
        kind = {
            "type": "solid",
            "side": "left",
            "calcified": False,
            "solid_volume_mm3": None,
            "solid_long_axis_mm": None,
        }
        nodules.append(
            Finding(number=index + 1, tracking_uid=uid, score=score, center_lps_mm=(0, 0, 0), **sizes, **kind)
        )
    summary = Findings(
        reason=Reason.MISSING_SLICES if refused else None, nodules=nodules, model_version=model, min_score=0
    )
    seconds = rng.lognormal(1.3, 0.3)
    for milestone in ("result", "delivery"):
        rows["turnaround_tally"].append({"counted_at": time, "milestone": milestone, "seconds": seconds})
    if not refused:
        rows["scan_tally"].append(tally | {"id": number, "model_version": model})
    if not refused and number % 2:
        counts = {"accepted": sum(verdicts), "rejected": verdicts.count(False), "missed": int(rng.random() < 0.1)}
        rows["review_tally"].append(tally | counts | {"model_version": model})
    flags = {"hold": "routed", "latest": True, "result_s": seconds, "delivery_s": seconds + 0.3}
    rows["revision"].append(
        {
            **own,
            **flags,
            **names,
            "number": 1,
            "series_id": number,
            "created_at": time,
            "status": status,
            "model_version": model,
            "fingerprint": "f" * 64,
            "summary": summary,
        }
    )
    for index, kind in enumerate(("seg", "sr")):
        key, text = (
            2 * number + index,
            dict.fromkeys(["series_uid", "series_description", "sop_class_uid", "sop_uid", "path"], f"{uid}.{index}"),
        )
        rows["result_object"].append({"id": key, "revision_id": number, "kind": kind, "series_number": 9011, **text})
        fate = {"due_at": time if waiting else None, "delivered_at": None if waiting else time}
        fate["state"] = "pending" if waiting else "delivered"
        rows["delivery"].append({"object_id": key, "destination": "PACS", "attempts": 1, **fate})
