"""A whole sign-in over the console's own TLS and behind a proxy, against its real process."""

import re
import socket
import ssl
from contextlib import closing, contextmanager

import httpx
import pytest
import trustme

from pulmonode.plugin.auth import accounts
from pulmonode.plugin.config.choices import Role
from pulmonode.plugin.demo.peers import free_port
from pulmonode.plugin.service.console_process import console_process
from pulmonode.plugin.workflow.inbound.stow_relay import StowRelay
from tests.site import HTML, PASSWORD, Site

PROXY = "127.0.0.2"


@contextmanager
def serving(folder, **console):
    """Yields the site, and the path at which its one user sets a password."""
    site = Site(folder, http_port=free_port(), console=console)
    with site.database.write() as session:
        link = accounts.link("", accounts.invite(session, accounts.create(session, "ada", [Role.READER])))
    with closing(StowRelay()) as relay, console_process(site.database, site.settings, relay.console_end):
        yield site, link


def set_password(client, link):
    """The cookie is passed on by hand, as a proxy does over its plain connection."""
    page = client.get(link)
    token = re.search(r'name="csrf_token"[^>]* value="([^"]+)"', page.text)[1]
    fields = {"csrf_token": token, "password": PASSWORD, "again": PASSWORD}
    return client.post(link, data=fields, headers=HTML | cookie_of(page))


def cookie_of(answer):
    assert "secure" in answer.headers["set-cookie"]
    return {"cookie": answer.headers["set-cookie"].partition(";")[0]}


def test_own_tls_signs_in_and_refuses_plain_http_and_weak_ciphers(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "console.pem")
    authority.configure_trust(context)
    with serving(tmp_path, certificate=pem, key=pem) as (site, link):
        port = site.settings.http_port
        claims = {"x-forwarded-for": "192.0.2.7"}
        options = {"verify": context, "trust_env": False, "timeout": 120, "headers": claims}
        with httpx.Client(base_url=f"https://127.0.0.1:{port}", **options) as client:
            assert "Worklist" in client.get("/worklist", headers=cookie_of(set_password(client, link))).text
        assert [event.address for event in site.events("sign_in")] == ["127.0.0.1"]
        with pytest.raises(httpx.TransportError):
            httpx.get(f"http://127.0.0.1:{port}/sign-in", trust_env=False, timeout=60)

        def handshake(ciphers):
            context.maximum_version = ssl.TLSVersion.TLSv1_2
            context.set_ciphers(ciphers)
            with socket.create_connection(("127.0.0.1", port)) as plain:
                context.wrap_socket(plain, server_hostname="127.0.0.1").close()

        handshake("ECDHE+AESGCM")
        with pytest.raises(OSError):
            handshake("ECDHE+AES:!AESGCM")


def test_behind_a_proxy_the_user_is_audited_by_the_address_that_it_saw(tmp_path):
    with serving(tmp_path, proxies=PROXY, url="https://pulmonode.invalid") as (site, link):
        forwarded = {"x-forwarded-proto": "https", "x-forwarded-for": "192.0.2.1, 192.0.2.7"}
        options = {"base_url": f"http://127.0.0.1:{site.settings.http_port}", "trust_env": False, "timeout": 120}
        with httpx.Client(transport=httpx.HTTPTransport(local_address=PROXY), headers=forwarded, **options) as proxy:
            answer = set_password(proxy, link)
            assert answer.headers["location"].startswith("/")
            assert "Worklist" in proxy.get("/worklist", headers=cookie_of(answer)).text
        with httpx.Client(headers=forwarded, **options) as around_it:
            assert around_it.get("/worklist", headers=cookie_of(answer)).status_code == 403
    assert [event.address for event in site.events("sign_in")] == ["192.0.2.7"]
