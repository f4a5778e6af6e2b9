"""Pulmonode finds lung nodules in chest CT. It is research software, not a certified medical device.

The names below are the Python API. They are imported on first use, as torch takes seconds to load.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.3.0"
__all__ = ["Analyzer", "Finding", "Findings", "UserError", "__version__", "analyze", "report_text"]

_HOMES = {
    "analyze": "pulmonode.api",
    "Analyzer": "pulmonode.api",
    "Finding": "pulmonode.schema.findings",
    "Findings": "pulmonode.schema.findings",
    "report_text": "pulmonode.schema.report_text",
    "UserError": "pulmonode.plugin.config.errors",
}

if TYPE_CHECKING:
    from pulmonode.api import Analyzer, analyze
    from pulmonode.plugin.config.errors import UserError
    from pulmonode.schema.findings import Finding, Findings
    from pulmonode.schema.report_text import report_text
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'pulmonode' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
