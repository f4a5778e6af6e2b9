"""Serve the console on the listening socket that the service hands down. The second socket is the STOW-RS relay."""

import socket
import sys

import uvicorn

from pulmonode.plugin.config.from_parent import settings_from_parent
from pulmonode.plugin.console.app import build_app

settings = settings_from_parent()
config = uvicorn.Config(
    build_app(settings, socket.socket(fileno=int(sys.argv[2]))),
    ssl_certfile=settings.console.certificate,
    ssl_keyfile=settings.console.key,
    ssl_ciphers="ECDHE+AESGCM",
    proxy_headers=bool(settings.console.proxies),
    forwarded_allow_ips=settings.console.proxies,
    access_log=False,  # A search's address holds patient data.
    log_config=None,
    server_header=False,
)
uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
