"""Signing in, and each role kept to its pages and API routes."""

import re

import pytest

from pulmonode.plugin.auth import accounts
from pulmonode.plugin.config.choices import Role
from pulmonode.plugin.console.api import monitoring, reviews
from pulmonode.plugin.console.api import routes as api
from pulmonode.plugin.console.pages import (
    audit_pages,
    peer_pages,
    review_pages,
    scan_pages,
    sign_in,
    study_pages,
    user_pages,
)
from tests.site import HTML, PASSWORD, Client, Site
from tests.support import PULMONODE, run

# Who may: a(dministrator), r(eader), (a)u(ditor).
PAGES = {
    "aru": "GET /, GET /account, GET /account/openapi.json, POST /account/password, POST /account/tokens, "
    "POST /account/tokens/9/revoke, GET /reports/model, GET /reports/model/export",
    "ar": "GET /worklist, GET /studies/9, GET /studies/9/state, POST /studies/9/release, GET /studies/9/objects/9, "
    "GET /scans/9, GET /scans/9/slices, GET /pacs, POST /pacs/retrieve, "
    "POST /pacs/retry, POST /pacs/dismiss",
    "au": "GET /audit, POST /audit/verify, POST /audit/checkpoint, GET /reports/trail, GET /reports/trail/export, "
    "GET /reports/operations, GET /reports/operations/export",
    "a": "POST /studies/9/retry, GET /destinations, POST /destinations/echo, POST /destinations/retry, GET /users, "
    "POST /users, POST /users/invite, POST /users/change, POST /users/tokens/9/revoke, POST /studies/9/conflict",
    "r": "POST /studies/9/review, POST /studies/9/preview, GET /studies/9/marks, GET /studies/9/ready",
}
API = {
    "aru": "GET /api/v1/openapi.json, GET /api/v1/reports/model, GET /metrics",
    "ar": "GET /api/v1/studies, GET /api/v1/studies/9, GET /api/v1/studies/9/objects/9, "
    "POST /api/v1/studies/9/release, GET /api/v1/pacs/studies, POST /api/v1/pacs/retrievals, "
    "GET /api/v1/pacs/retrievals, POST /api/v1/pacs/retrievals/retry, POST /api/v1/pacs/retrievals/dismiss",
    "au": "GET /api/v1/audit/events, POST /api/v1/audit/verify, POST /api/v1/audit/checkpoint, "
    "GET /api/v1/reports/trail, GET /api/v1/reports/operations",
    "a": "POST /api/v1/studies/9/retry, GET /api/v1/destinations, POST /api/v1/destinations/echo, "
    "POST /api/v1/destinations/retry, POST /api/v1/studies/9/conflict",
    "r": "POST /api/v1/studies/9/review, POST /api/v1/studies/9/preview, GET /api/v1/studies/9/marks",
}
ROLES = {"a": Role.ADMINISTRATOR, "r": Role.READER, "u": Role.AUDITOR}


def routes(table):
    return [(*route.split(), allowed) for allowed, listed in table.items() for route in listed.split(", ")]


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def test_the_tables_above_name_every_route():
    listed = routes(PAGES) + routes(API)
    modules = (
        api,
        reviews,
        review_pages,
        scan_pages,
        audit_pages,
        monitoring,
        peer_pages,
        sign_in,
        study_pages,
        user_pages,
    )
    unlisted = {
        route.path
        for module in modules
        for route in module.router.routes
        if not any(method in route.methods and route.path_regex.match(path) for method, path, _ in listed)
    }
    assert unlisted == {"/sign-in", "/sign-out", "/welcome/{secret}", "/healthz"}


@pytest.mark.parametrize("letter", ROLES)
def test_each_role_is_kept_to_its_pages_and_routes(site, letter):
    client = site.user("someone", ROLES[letter])
    for method, path, allowed in routes(PAGES):
        status = (client.get(path) if method == "GET" else client.submit(path)).status_code
        assert status in ((200, 400, 404, 422) if letter in allowed else (403,)), path
    for method, path, allowed in routes(API):
        status = client.request(method, path, headers=client.bearer).status_code
        assert status in ((200, 400, 404, 422) if letter in allowed else (403,)), path
    assert {event.actor for event in site.events("deny")} == {"someone"}


def test_nothing_opens_without_a_sign_in_and_a_cookie_is_no_token(site):
    stranger, user = Client(site.app), site.user("someone", *Role)
    for method, path, _ in routes(PAGES):
        answer = stranger.get(path, headers=user.bearer) if method == "GET" else stranger.submit(path, "/sign-in")
        assert answer.url.path == "/sign-in", path
    for method, path, _ in routes(API):
        assert user.request(method, path).status_code == 401, path
        assert user.request(method, path, headers={"authorization": "Bearer wrong"}).status_code == 401, path


def test_a_form_needs_this_sign_ins_csrf_token(site):
    user, other = site.user("someone", *Role), site.user("other", *Role)
    foreign = re.search(r'name="csrf_token"[^>]* value="([^"]+)"', other.get("/account").text)[1]
    for method, path, _ in [*routes(PAGES), ("POST", "/sign-in", ""), ("POST", "/sign-out", "")]:
        if method == "POST":
            assert user.post(path).status_code == user.post(path, data={"csrf_token": foreign}).status_code == 403


def test_the_set_up_link_works_once_and_there_is_no_other_way_in(site):
    with site.database.write() as session:
        stale, link = (accounts.link("", accounts.offer_set_up(session)) for _ in range(2))
    client = Client(site.app)
    assert client.sign_in("admin", "admin").status_code == 401
    assert client.get(stale).status_code == 404
    assert "12 to 256" in client.submit(link, link, name="Ada", password="short", again="short").text
    assert client.submit(link, link, name="Ada", password=PASSWORD, again=PASSWORD).url.path == "/worklist"
    assert client.get(link).status_code == 404
    with site.database.write() as session:
        assert accounts.offer_set_up(session) is None
        assert accounts.named(session, "ada").password_hash.startswith("$argon2id$")


def test_sign_in_attempts_are_limited_and_a_mistyped_password_is_not_recorded(site):
    site.user("ada", Role.READER)
    client = Client(site.app)
    assert client.sign_in(PASSWORD).status_code == 401
    assert [client.sign_in("ADA", "wrong").status_code for _ in range(6)] == [401] * 5 + [429]
    assert client.sign_in("ada").status_code == 429
    assert [event.actor for event in site.events("sign_in") if event.outcome == "failure"] == [""] + ["ada"] * 6


@pytest.mark.parametrize(("onward", "reached"), [("/pacs", "/pacs"), ("//example.invalid", "/worklist")])
def test_sign_in_leads_back_to_pages_of_ours_only(site, onward, reached):
    site.user("ada", Role.READER)
    answer = Client(site.app).submit(f"/sign-in?next={onward}", "/sign-in", name="ada", password=PASSWORD)
    assert (answer.url.host, answer.url.path) == ("testserver", reached)


def test_a_copied_cookie_ends_with_the_sign_out(site):
    user = site.user("ada", Role.READER)
    copy = Client(site.app, cookies=dict(user.cookies))
    assert copy.get("/worklist").url.path == "/worklist"
    user.submit("/sign-out")
    assert copy.get("/worklist").url.path == "/sign-in"


def test_changes_to_an_account_hold_at_once_for_its_cookies_and_tokens(site):
    boss, ada = site.user("boss", Role.ADMINISTRATOR), site.user("ada", Role.READER)
    assert ada.submit("/account/tokens", label="more", roles="administrator").status_code == 400
    boss.submit("/users/change", name="ada", roles="auditor", seen="enabled reader")
    assert ada.get("/worklist").status_code == ada.get("/api/v1/studies", headers=ada.bearer).status_code == 403
    boss.submit("/users/change", name="ada", roles="auditor", disabled="1", seen="enabled auditor")
    assert ada.get("/audit").url.path == "/sign-in"
    assert ada.get("/metrics", headers=ada.bearer).status_code == ada.sign_in("ada").status_code == 401
    answer = boss.submit("/users/change", name="boss", roles="reader", seen="enabled administrator")
    assert "no administrator" in answer.text


def test_a_new_password_ends_the_other_sign_ins(site):
    first, second = site.user("ada", Role.READER), Client(site.app)
    second.sign_in("ada")
    new = {"password": PASSWORD[::-1], "again": PASSWORD[::-1]}
    assert "not your password" in first.submit("/account/password", current="wrong", **new).text
    assert "is changed" in first.submit("/account/password", current=PASSWORD, **new).text
    assert second.get("/worklist").url.path == "/sign-in"
    assert second.sign_in("ada", PASSWORD[::-1]).url.path == "/worklist"


def test_the_command_line_invites_and_makes_a_token_for_metrics(site):
    def users(*words):
        return run(*PULMONODE, "users", *words, "--data-dir", site.settings.data_dir).stdout.strip()

    client = Client(site.app)
    assert "Choose your password" in client.get(users("invite", "ada", "--role", "reader").split("11180")[1]).text
    bearer = {"authorization": f"Bearer {users('token', 'ada', '--label', 'prometheus')}"}
    assert 'pulmonode_events_total{action="account",outcome="success"} 3' in client.get("/metrics", headers=bearer).text
    assert client.get("/api/v1/studies", headers=bearer).status_code == 403
    assert re.search(r"ada +reader +invited", users("list"))


def test_an_oversized_request_is_refused_and_a_crash_quotes_nothing(site, monkeypatch, caplog):
    user = site.user("ada", *Role)
    assert user.post("/sign-in", data={"name": "x" * 2**21}).status_code == 413
    monkeypatch.setattr("pulmonode.plugin.console.studies.entries", lambda *_, **words: {}[words["search"]])
    answer = user.get("/worklist?q=Lovelace", headers=HTML)
    assert (answer.status_code, answer.headers["cache-control"]) == (500, "no-store")
    assert "KeyError" in caplog.text
    assert "Lovelace" not in "".join(one.message for one in caplog.records if one.name.startswith("pulmonode"))
