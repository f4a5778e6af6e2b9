"""STOW-RS. The sender's token is checked here, and the body goes on to the receiver's process as it streams in."""

import asyncio
import json
import socket
import sys
from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from pulmonode.dicom_node.web.parts import CHUNK_BYTES, DICOM_JSON
from pulmonode.dicom_node.web.stow_server import StowAnswer, refusal
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.console.access import Permission, User, api_for
from pulmonode.plugin.workflow.inbound.stow_relay import StowRequest, framed, handed_over

_RETRY_AFTER_S = 10

router = APIRouter(prefix="/dicomweb", max_body_size=sys.maxsize)  # The limits are on each object.
Sender = Annotated[User, api_for(Permission.SEND_IMAGES)]


class StowEntrance:
    def __init__(self, settings: Settings, relay: socket.socket | None) -> None:
        self._settings = settings
        self._relay = relay
        self._open_requests = 0

    async def store(self, request: Request, user: User, study_uid: str | None) -> StowAnswer:
        if request.headers.get("content-encoding", "identity") != "identity":
            return refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "the body must have no Content-Encoding")
        if not self._relay or self._open_requests >= self._settings.max_associations:
            return refusal(HTTPStatus.SERVICE_UNAVAILABLE, "the receiver is at its limit of open requests")
        content_type = request.headers.get("content-type", "")
        asked = StowRequest(user.name, user.token_label or "", user.address, content_type, study_uid)
        self._open_requests += 1
        try:
            with handed_over(self._relay, asked) as connection:
                connection.setblocking(False)
                await self._pass_body_on(request, connection)
                return await _read_answer(connection)
        except (TimeoutError, ClientDisconnect):
            return refusal(HTTPStatus.REQUEST_TIMEOUT, "the body stopped coming")
        except (OSError, json.JSONDecodeError):
            return refusal(HTTPStatus.SERVICE_UNAVAILABLE, "the objects could not be stored; send them again later")
        finally:
            self._open_requests -= 1

    async def _pass_body_on(self, request: Request, connection: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        async with asyncio.timeout(self._settings.idle_s) as patience:
            async for chunk in request.stream():
                if chunk:
                    await loop.sock_sendall(connection, framed(chunk))
                patience.reschedule(loop.time() + self._settings.idle_s)
            await loop.sock_sendall(connection, framed(b""))


@router.post("/studies")
async def store_instances(request: Request, user: Sender) -> JSONResponse:
    return _response(await request.app.state.stow.store(request, user, None))


@router.post("/studies/{study_uid}")
async def store_study(request: Request, user: Sender, study_uid: str) -> JSONResponse:
    return _response(await request.app.state.stow.store(request, user, study_uid))


async def _read_answer(connection: socket.socket) -> StowAnswer:
    answer = bytearray()
    while piece := await asyncio.get_running_loop().sock_recv(connection, CHUNK_BYTES):
        answer += piece
    return StowAnswer(*json.loads(answer))


def _response(answer: StowAnswer) -> JSONResponse:
    headers = {"Warning": f"299 pulmonode {json.dumps(answer.why)}"} if answer.why else {}
    if answer.status == HTTPStatus.SERVICE_UNAVAILABLE:
        headers["Retry-After"] = str(_RETRY_AFTER_S)
    return JSONResponse(answer.content, answer.status, headers, DICOM_JSON)
