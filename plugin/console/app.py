"""Put the console together: its routes, its guards, and how errors are shown."""

import logging
import socket
from collections.abc import Awaitable, Callable

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.middleware.sessions import SessionMiddleware

from pulmonode import __version__
from pulmonode.dicom_node import PRODUCT
from pulmonode.dicom_node.net.association import PeerError
from pulmonode.plugin.analysis.corrections import EditError
from pulmonode.plugin.auth.passwords import PasswordChecker
from pulmonode.plugin.config.errors import NotFoundError, UserError
from pulmonode.plugin.config.logs import describe
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.console.access import SignInError, check_csrf
from pulmonode.plugin.console.api import dicomweb, monitoring, reviews, routes
from pulmonode.plugin.console.pages import (
    addresses,
    audit_pages,
    peer_pages,
    review_pages,
    scan_pages,
    sign_in,
    sign_on,
    study_pages,
    user_pages,
)
from pulmonode.plugin.console.pages.double_clicks import DoubleClicks
from pulmonode.plugin.console.pages.responses import page
from pulmonode.plugin.console.pages.templating import STATIC
from pulmonode.plugin.console.state import AppState
from pulmonode.schema import DISCLAIMER

_MAX_BODY_BYTES = 1 << 20
_HEADERS = {
    "Content-Security-Policy": ("default-src 'self'; frame-ancestors 'none'; form-action 'self'; base-uri 'none'"),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}

log = logging.getLogger(__name__)


def build_app(settings: Settings, stow_relay: socket.socket | None = None) -> FastAPI:
    app = FastAPI(
        title=PRODUCT,
        description=DISCLAIMER,
        version=__version__,
        openapi_url=None,
        max_body_size=_MAX_BODY_BYTES,
        telemetry={"tracing": False, "metrics": False, "logs": False},  # Addresses and errors may hold patient data.
    )
    app.state.site = site = AppState(settings)
    app.state.password_checker = PasswordChecker()
    app.state.metrics = monitoring.Metrics(site)
    app.state.stow = dicomweb.StowEntrance(settings, stow_relay)
    for pages in (sign_in, sign_on, study_pages, scan_pages, review_pages, peer_pages, audit_pages, user_pages):
        app.include_router(pages.router, dependencies=[Depends(check_csrf)], include_in_schema=False)
    app.include_router(addresses.router, include_in_schema=False)
    app.include_router(reviews.router)
    app.include_router(routes.router)
    app.include_router(monitoring.router)
    app.include_router(dicomweb.router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=STATIC, packages=[("pulmonode.plugin.reports", "static")]))
    for kind in (SignInError, HTTPException, RequestValidationError, UserError, PeerError):
        app.add_exception_handler(kind, _explain)

    double_clicks = DoubleClicks()

    @app.middleware("http")
    async def guard(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        if settings.console.is_https and request.url.scheme != "https" and request.url.path != "/healthz":
            return PlainTextResponse("The console is served over HTTPS only, through its proxy.", 403)
        try:
            addresses.unseal(request)
            response = await double_clicks.answer(request, call_next)
        except (UserError, HTTPException) as error:
            response = _explain(request, error)
        except Exception as error:
            log.error("a request failed: %s", describe(error))
            response = _explain(request, HTTPException(500, "something went wrong; the service's log has the place"))
        response.headers.update(_HEADERS)
        response.headers["Cache-Control"] = "no-cache" if request.url.path.startswith("/static/") else "no-store"
        return response

    app.add_middleware(
        SessionMiddleware,
        secret_key=site.cookie_key.hex(),
        session_cookie="pulmonode",
        max_age=None,
        https_only=settings.console.is_https,
    )
    return app


def _explain(request: Request, error: Exception) -> Response:
    from_page = "text/html" in request.headers.get("accept", "")
    headers = None
    match error:
        case SignInError() if request.headers.get("sec-fetch-mode", "navigate") == "navigate":
            return RedirectResponse(sign_in.address(request), 303)
        case SignInError():
            status = 401
            message = "sign in again"
        case HTTPException():
            status = error.status_code
            message = error.detail
            headers = error.headers
        case RequestValidationError():
            status = 422
            message = "; ".join(f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors())
        case EditError():
            status = 422
            message = str(error)
        case _:
            status = 404 if isinstance(error, NotFoundError) else 502 if isinstance(error, PeerError) else 400
            message = str(error)
    if from_page and not request.url.path.startswith(("/api/", "/dicomweb/")):
        return page(request, "error.html", status, problem=message, code=status)
    return JSONResponse({"detail": message}, status, headers)
