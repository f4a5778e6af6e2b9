"""Reach a DICOMweb service, or say why that failed."""

import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import requests
from dicomweb_client import DICOMwebClient
from requests.adapters import HTTPAdapter

from pulmonode.dicom_node.net.association import CONNECT_S, BusyError, PeerError, UnreachableError

TIMEOUTS_S = (CONNECT_S, 120)
"""To connect, and of silence afterwards."""
_NOT_NOW = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
_DOWN = (HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.GATEWAY_TIMEOUT)


@dataclass(frozen=True)
class RemoteService:
    """`authorization` gives that header's value anew for each connection, as a cloud's tokens are short-lived."""

    url: str
    tls: ssl.SSLContext | None
    authorization: Callable[[], str | None]
    proxy: str | None = None

    @contextmanager
    def connect(self) -> Iterator[requests.Session]:
        """The errors of requests are replaced, as they quote the URL, which may hold a patient's ID."""
        with _Session() as session:
            session.trust_env = False
            session.max_redirects = 0  # A redirected POST becomes a GET, whose success would pass for ours.
            session.mount("https://", _TlsAdapter(self.tls))
            if self.proxy:
                session.proxies = {"http": self.proxy, "https": self.proxy}
            if authorization := self.authorization():
                session.headers["Authorization"] = authorization
            try:
                yield session
            except requests.RequestException as error:
                raise peer_error(error) from None

    def client(self, session: requests.Session) -> DICOMwebClient:
        client = DICOMwebClient(self.url, session, permissive_uid=True, timeout=TIMEOUTS_S)
        client.set_http_retry_params(retry=False)
        return client


def peer_error(error: requests.RequestException) -> PeerError:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return status_error(error.response.status_code)
    if isinstance(error, requests.TooManyRedirects):
        return UnreachableError("it redirects elsewhere: give the final URL, and check the credentials")
    if isinstance(error, requests.exceptions.SSLError):
        return UnreachableError("TLS failed: check that both sides trust the other's certificate for this host")
    if isinstance(error, requests.JSONDecodeError):
        return UnreachableError("the answer is not DICOM JSON: check that the URL is the DICOMweb root")
    return UnreachableError("no answer: check that the peer runs at this host and port")


def status_error(status: int) -> PeerError:
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.PROXY_AUTHENTICATION_REQUIRED):
        return UnreachableError(f"HTTP {status}: check the credentials, and what they may do there")
    if status in (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED):
        return UnreachableError(f"HTTP {status}: check that the URL is the DICOMweb root")
    if status in (*_NOT_NOW, *_DOWN):
        return UnreachableError(f"HTTP {status}: it is down or overloaded")
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return BusyError(f"HTTP {status}")
    return PeerError(f"HTTP {status}")


class _Session(requests.Session):
    def prepare_request(self, request: requests.Request) -> requests.PreparedRequest:
        prepared = super().prepare_request(request)
        prepared.headers.pop("Host", None)  # dicomweb-client's lacks the port.
        return prepared


class _TlsAdapter(HTTPAdapter):
    """Trusts what our context trusts, without the authorities that requests would add."""

    def __init__(self, context: ssl.SSLContext | None) -> None:
        super().__init__()
        self._context = context

    def build_connection_pool_key_attributes(self, *arguments: Any, **options: Any) -> Any:
        host, _ = super().build_connection_pool_key_attributes(*arguments, **options)
        return host, {"ssl_context": self._context}

    def cert_verify(self, *arguments: Any, **options: Any) -> None:
        """The context does that."""
