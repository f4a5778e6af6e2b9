"""Query a PACS by QIDO-RS, and retrieve from it by WADO-RS."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from urllib.parse import quote, urlsplit

import requests
from dicomweb_client import DICOMwebClient
from pydicom import Dataset, uid
from pydicom.tag import Tag

from pulmonode.dicom_node.net.archive import Find, Matches
from pulmonode.dicom_node.net.association import SUCCESS, PeerError, UnreachableError
from pulmonode.dicom_node.net.find_ranges import Keys
from pulmonode.dicom_node.net.incoming import Staging
from pulmonode.dicom_node.net.storage_scp import Caller, Sink
from pulmonode.dicom_node.series.files import text
from pulmonode.dicom_node.web import WADO
from pulmonode.dicom_node.web.parts import CHUNK_BYTES, DICOM, BodyError, BodyReception
from pulmonode.dicom_node.web.remote import TIMEOUTS_S, RemoteService, peer_error

_AS_STORED = f'multipart/related; type="{DICOM}"; transfer-syntax=*'
_UNIQUE_KEYS = {"STUDY": "StudyInstanceUID", "SERIES": "SeriesInstanceUID", "IMAGE": "SOPInstanceUID"}
_MAX_MATCHES = 100_000


class WebArchive:
    def __init__(self, remote: RemoteService) -> None:
        self._remote = remote

    def echo(self) -> None:
        """DICOMweb has no echo, so it is asked for a study that cannot exist."""
        with self.queries() as find:
            find("STUDY", {"StudyInstanceUID": uid.generate_uid(None)})

    @contextmanager
    def queries(self) -> Iterator[Find]:
        with self._remote.connect() as session:
            yield _Queries(self._remote.client(session), session).find

    def retrieve(self, study_uid: str, series_uid: str | None, sink: Sink, staging: Staging) -> str | None:
        """dicomweb-client would hold each object in memory and encode it anew, so the body is streamed here."""
        url = f"{self._remote.url}/studies/{quote(study_uid, safe='')}"
        if series_uid:
            url += f"/series/{quote(series_uid, safe='')}"
        host = urlsplit(url).hostname or ""
        reception = BodyReception(sink, staging, Caller(host, host, WADO), study_uid)
        with (
            self._remote.connect() as session,
            session.get(url, headers={"Accept": _AS_STORED}, stream=True, timeout=TIMEOUTS_S) as response,
        ):
            try:
                response.raise_for_status()
                receipts = reception.take(response.headers.get("Content-Type", ""), response.iter_content(CHUNK_BYTES))
            except requests.HTTPError as error:
                if response.status_code in (requests.codes.unauthorized, requests.codes.service_unavailable):
                    raise peer_error(error) from None
                return f"WADO-RS was answered with HTTP {response.status_code}"
            except requests.RequestException:
                return "the answer to WADO-RS broke off"
            except BodyError as error:
                return f"in the answer to WADO-RS, {error}"
        return next((receipt.answer.comment for receipt in receipts if receipt.answer.status != SUCCESS), None)


class _Queries:
    def __init__(self, client: DICOMwebClient, session: requests.Session) -> None:
        self._client = client
        self._says_more = False
        session.hooks = {"response": [self._note_warning]}

    def find(self, level: str, keys: Keys) -> Matches:
        """Archives cap a page without saying so. So pages are asked for until one brings nothing new."""
        found: dict[str, Dataset] = {}
        offset = 0
        while offset < _MAX_MATCHES:
            page = self._page(level, keys, offset)
            known = len(found)
            found |= {text(match, _UNIQUE_KEYS[level]): match for match in page}
            if len(found) == known:
                return Matches(list(found.values()), complete=not (page and self._says_more))
            offset += len(page)
        return Matches(list(found.values()), complete=False)

    def _page(self, level: str, keys: Keys, offset: int) -> list[Dataset]:
        filters = {keyword: wanted for keyword, wanted in keys.items() if wanted}
        search: Any = self._client.search_for_studies
        if level == "SERIES":
            search = partial(self._client.search_for_series, filters.pop("StudyInstanceUID"))
        elif level == "IMAGE":
            parents = filters.pop("StudyInstanceUID"), filters.pop("SeriesInstanceUID")
            search = partial(self._client.search_for_instances, *parents)
        tags = [f"{Tag(keyword):08X}" for keyword in keys]
        try:
            matches = search(search_filters=filters, fields=tags, offset=offset or None)
        except requests.HTTPError as error:
            if (
                level != "STUDY"
                and error.response is not None
                and error.response.status_code == requests.codes.not_found
            ):
                return []
            raise
        except requests.RequestException:
            raise
        except ValueError:
            raise PeerError("a UID is not fit for a DICOMweb URL") from None
        if not isinstance(matches, list) or not all(isinstance(match, dict) for match in matches):
            raise UnreachableError("the answer is not DICOM JSON: check that the URL is the DICOMweb root")
        return [_dataset(match, tags) for match in matches]

    def _note_warning(self, response: requests.Response, **_: object) -> None:
        warning = response.headers.get("Warning", "")
        self._says_more = "additional results" in warning or "exceeded the maximum" in warning


def _dataset(match: dict[str, Any], tags: list[str]) -> Dataset:
    """The attributes that were asked for. One that is malformed costs only itself."""
    dataset = Dataset()
    for tag, element in match.items():
        if tag.upper() in tags:
            with suppress(ValueError, TypeError, LookupError, AttributeError):
                dataset.update(Dataset.from_json({tag: element}))
    return dataset
