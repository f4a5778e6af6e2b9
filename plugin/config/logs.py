"""Logging that cannot carry patient data."""

import logging
import traceback
import warnings
from pathlib import Path

_QUOTING_LIBRARIES = (
    "pydicom",
    "pynetdicom",
    "highdicom",
    "dicomweb_client",
    "retrying",
    "urllib3",
    "python_multipart",
    "hl7",
)


def silence_libraries() -> None:
    """These libraries quote header values, or URLs that hold them, in their warnings and logs."""
    warnings.simplefilter("ignore")
    for name in _QUOTING_LIBRARIES:
        logger = logging.getLogger(name)
        logger.setLevel(logging.CRITICAL + 1)
        logger.propagate = False


def start_logging() -> None:
    silence_libraries()
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("kombu.connection").setLevel(logging.ERROR)  # It warns that a folder has no host name.
    logging.getLogger("pulmonode").setLevel(logging.INFO)


def describe(error: BaseException) -> str:
    """An error's type and where it arose. Its message is left out: it may quote a header or a path."""
    places = [f"{Path(frame.filename).name}:{frame.lineno}" for frame in traceback.extract_tb(error.__traceback__)]
    cause = f" ({error.strerror})" if isinstance(error, OSError) and error.strerror else ""
    kind = f"{type(error).__module__.partition('.')[0]}.{type(error).__name__}".removeprefix("builtins.")
    return f"{kind}{cause} at {' > '.join(places[:4] + places[4:][-2:])}"
