"""Time the console and the audit commands on a long history: python -m tests.benchmarks.audit [EVENTS [DAYS]]"""

import sys
import tempfile
from datetime import timedelta
from pathlib import Path

from pulmonode.plugin.config.choices import Role, WorklistFilter
from pulmonode.plugin.db.clock import now
from tests.benchmarks.history import EVENTS_A_STUDY, fill
from tests.benchmarks.measure import command, median_s
from tests.site import Site
from tests.support import PULMONODE


def measure(folder, events, days):
    site, month = Site(folder), f"first={now().date() - timedelta(30)}"
    fill(site.database, events // EVENTS_A_STUDY, days)
    client = site.user("benchmark", *Role)
    pages = ["/audit?patient=P7", "/reports/trail/export?patient=P7&format=html", "/audit?accession=A9"]
    pages += ["/audit", "/audit?action=view&outcome=failure", "/audit?actor=pulmonode&action=purge", f"/audit?{month}"]
    pages += [
        "/worklist",
        "/worklist?q=patient+p7",
        "/worklist?q=nobody",
        *(f"/worklist?only={one}" for one in WorklistFilter),
    ]
    pages += [f"/reports/{name}?{month}" for name in ("operations", "model", "trail")]
    pages += ["/destinations", "/users", "/account", "/pacs", "/metrics", "/api/v1/studies?limit=1000"]
    for path in pages:
        seconds = median_s(lambda path=path: client.get(path, headers=client.bearer).raise_for_status(), 5)
        print(f"{1000 * seconds:8.0f} ms  {path}")
    commands = [["audit", "verify"], ["audit", "checkpoint"], ["jobs", "list"], ["users", "list"], ["doctor"]]
    commands += [["audit", "report", "trail", "--out", folder / f"all.{form}"] for form in ("csv", "json")]
    commands += [
        ["audit", "report", "trail", "--patient", "P7"],
        ["audit", "report", "operations"],
        ["audit", "report", "model"],
    ]
    for words in commands:
        seconds, peak_mb = command(*PULMONODE, *words, "--data-dir", folder)
        print(f"{seconds:8.1f} s  {peak_mb:4.0f} MB  {' '.join(getattr(word, 'name', word) for word in words)}")


if __name__ == "__main__":
    given = [*map(int, sys.argv[1:]), *[1_000_000, 365][len(sys.argv) - 1 :]]
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(scratch), *given)
