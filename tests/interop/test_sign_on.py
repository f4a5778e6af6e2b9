"""Single sign-on, against a real provider."""

import json
import re
import ssl
from urllib.parse import parse_qs, urlsplit

import pytest
import trustme

from pulmonode.plugin.auth import accounts, sign_on
from pulmonode.plugin.auth.provider import Provider
from pulmonode.plugin.config.choices import Role
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.config.settings import SignOn
from pulmonode.plugin.demo.peers import free_port
from pulmonode.plugin.service import doctor
from tests.interop.oidc import OidcProvider
from tests.interop.web_stand_in import stand_in
from tests.site import HTML, Client, Site

URL = "http://testserver"


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    with OidcProvider(tmp_path_factory.mktemp("oidc") / "provider", URL) as provider:
        yield provider


@pytest.fixture
def site_with(tmp_path, provider):
    return lambda **changes: Site(tmp_path, console={"url": URL}, sign_on=provider.sign_on | changes)


def depart(client, query=""):
    return client.get(f"/sign-on{query}", follow_redirects=False).headers["location"]


def signed_on(site, provider, subject, query=""):
    """A browser, whose `page` is where the sign-in ended."""
    client = Client(site.app, headers=HTML)
    client.page = client.get(provider.visit(depart(client, query), subject))
    return client


def is_in(client):
    return client.get("/account").url.path == "/account"


def users(site):
    with site.database.read() as session:
        return {account.name: account.roles for account in accounts.listed(session)}


def new_token(client, days):
    return client.submit("/account/tokens", label="script", roles="reader", days=days)


def test_roles_follow_the_groups_at_each_sign_in(site_with, provider):
    site = site_with()
    provider.set_person("s1", "Zoë.Müller", "radiologists", "Canteen")
    first = signed_on(site, provider, "s1", "?next=/reports/model")
    assert first.page.url.path == "/reports/model" and users(site) == {"zoe.muller": ["reader"]}
    assert first.get("/users").status_code == 403 and 'name="current"' not in first.get("/account").text
    (event,) = site.events("sign_in")
    assert (event.actor, json.loads(event.detail)["via"]) == ("zoe.muller", "OpenID Connect")
    assert new_token(first, 365).status_code == 400
    bearer = {"authorization": "Bearer " + re.search(r'class="secret">([^<]+)', new_token(first, 7).text)[1]}
    assert first.get("/api/v1/studies", headers=bearer).status_code == 200

    provider.set_person("s1", "zoe.married", "Radiologists", "PACS Admins")
    assert signed_on(site, provider, "s1").get("/users").status_code == 200
    assert users(site) == {"zoe.muller": ["administrator", "reader"]}

    provider.set_person("s1", "zoe.married", "Canteen")
    last = signed_on(site, provider, "s1")
    assert "None of your groups has a role" in last.page.text and not is_in(last)
    assert not is_in(first) and first.get("/api/v1/studies", headers=bearer).status_code == 401


def test_a_stranger_gets_no_account_and_a_disabled_user_no_sign_in(site_with, provider):
    site = site_with()
    admin = site.user("ada", Role.ADMINISTRATOR)
    provider.set_person("s2", "eve")
    assert "named none of your groups" in signed_on(site, provider, "s2").page.text and "eve" not in users(site)

    provider.set_person("s2", "eve", "Radiologists")
    eve = signed_on(site, provider, "s2")
    assert admin.submit("/users/invite", name="eve").status_code == 400
    admin.submit("/users/change", name="eve", seen="enabled reader", roles="administrator")
    assert users(site)["eve"] == ["reader"] and is_in(eve)
    admin.submit("/users/change", name="eve", seen="enabled reader", disabled="1")
    assert not is_in(eve) and "disabled" in signed_on(site, provider, "s2").page.text
    admin.submit("/users/change", name="eve", seen="disabled reader")
    assert is_in(signed_on(site, provider, "s2"))


def test_a_name_leads_into_an_existing_account_only_once_that_is_handed_over(site_with, provider):
    site = site_with()
    site.user("ada", Role.ADMINISTRATOR)
    rob = site.user("rob", Role.AUDITOR)
    with site.database.write() as session:
        sign_on.hand_over(session, accounts.existing(session, "rob"))
    for subject, name in [("s3", "ada"), ("s4", "Rob"), ("s5", "rob")]:
        provider.set_person(subject, name, "Radiologists")
        assert is_in(signed_on(site, provider, subject))
    assert users(site) == {"ada": ["administrator"], "ada-2": ["reader"], "rob": ["reader"], "rob-2": ["reader"]}
    assert not is_in(rob) and rob.sign_in("rob").status_code == 401


def test_the_way_back_works_once_and_only_in_the_browser_that_left(site_with, provider):
    site = site_with()
    provider.set_person("s6", "kim", "Radiologists")
    client, other = Client(site.app, headers=HTML), Client(site.app, headers=HTML)
    first_tab, second_tab = depart(client, "?next=//elsewhere.invalid"), depart(client)
    way_back = provider.visit(first_tab, "s6")
    assert "out of date" in other.get(way_back).text
    own_state = parse_qs(urlsplit(depart(other)).query)["state"][0]
    anothers_code = re.sub(r"state=[^&]+", f"state={own_state}", provider.visit(second_tab, "s6"))
    assert "invalid_grant" in other.get(anothers_code).text and not is_in(other)
    for _ in range(2):
        assert str(client.get(way_back).url) == f"{URL}/worklist"
    assert [event.outcome for event in site.events("sign_in")] == ["failure", "failure", "success"]


def test_after_a_sign_out_the_provider_asks_who_is_there(site_with, provider):
    site = site_with()
    provider.set_person("s7", "lee", "Radiologists")
    client = Client(site.app, headers=HTML)
    client.get(provider.visit(depart(client), "s7"))
    assert "prompt" not in depart(client)
    client.submit("/sign-out")
    assert "prompt=login" in depart(client)


def test_local_accounts_can_be_switched_off_and_their_programs_go_on(site_with, provider):
    before = site_with()
    ada = before.user("ada", Role.ADMINISTRATOR)
    with before.database.write() as session:
        link = accounts.link("", accounts.invite(session, accounts.existing(session, "ada")))
    assert 'type="password"' in ada.get("/sign-in").text
    site = site_with(local_accounts=False)
    client = Client(site.app, cookies=ada.cookies, headers=HTML)
    assert not is_in(client) and 'type="password"' not in client.get("/sign-in").text
    csrf = re.search(r'name="csrf_token"[^>]* value="([^"]+)"', ada.get("/account").text)[1]
    assert (
        client.post(
            "/sign-in", data={"name": "ada", "password": "correct horse battery", "csrf_token": csrf}
        ).status_code
        == 403
    )
    assert client.get(link).status_code == 403
    assert client.get("/api/v1/studies", headers=ada.bearer).status_code == 200


def test_groups_may_be_nested_in_the_id_token(tmp_path):
    with OidcProvider(tmp_path / "provider", URL, claims_in_id_token=True) as provider:
        provider.set_person("s9", "HOSPITAL\\ann", "PACS Admins", realm_access={"roles": ["Radiologists"]})
        site = Site(tmp_path, console={"url": URL}, sign_on=provider.sign_on | {"groups_claim": "realm_access.roles"})
        assert is_in(signed_on(site, provider, "s9")) and users(site) == {"hospital-ann": ["reader"]}


def test_the_providers_certificate_must_be_trusted(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").configure_cert(context)

    def description(_):
        return 200, {}, json.dumps({"issuer": url, "authorization_endpoint": f"{url}/auth"}).encode()

    with stand_in(description, context) as url:
        settings = {"issuer": url, "client_id": "pulmonode", "roles": {"reader": "Radiologists"}}
        with pytest.raises(UserError, match="not trusted"):
            Provider(SignOn(**settings), URL).depart(ask_again=False)
        trusting = Provider(SignOn(**settings, trusted=tmp_path / "ca.pem"), URL)
        assert trusting.depart(ask_again=False)[0].startswith(f"{url}/auth?")


def test_a_wrong_setting_or_an_outage_is_named(tmp_path, site_with, provider):
    def checked(site):
        return dict(doctor.checks(site.settings))["single sign-on"]()

    assert f"{URL}/sign-on/callback" in checked(site_with())
    for issuer, why in [(f"http://127.0.0.1:{free_port()}", "does not answer"), (f"{provider.issuer}/x", "issuer")]:
        site = site_with(issuer=issuer)
        assert why in Client(site.app, headers=HTML).get("/sign-on").text
        with pytest.raises(UserError, match=why):
            checked(site)
    (tmp_path / "wrong").write_text("not the secret")
    provider.set_person("s10", "ned", "Radiologists")
    assert "invalid_client" in signed_on(site_with(client_secret_file=tmp_path / "wrong"), provider, "s10").page.text
    assert "no upn" in signed_on(site_with(name_claim="upn"), provider, "s10").page.text
