"""Tokens and leavers, and forms that are old, reloaded or sent twice."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from pulmonode.plugin.config.choices import Role
from tests.site import HTML, PASSWORD, Client, Site
from tests.support import PULMONODE, run

NEW = {"password": "another long password", "again": "another long password"}


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def hidden(client, path):
    """What every form on a page sends along."""
    text = client.get(path).text
    return {name: re.search(rf'name="{name}"[^>]* value="([^"]+)"', text)[1] for name in ("csrf_token", "form_id")}


def secret_in(answer):
    found = re.search(r'class="secret">([^<]+)', answer.text)
    return found and found[1]


def works(client, token):
    return client.get("/metrics", headers={"authorization": f"Bearer {token}"}).status_code == 200


def revoke_actions(client, path):
    return re.findall(r'action="([^"]+/revoke)"', client.get(path).text)


def test_a_new_password_ends_the_tokens_and_a_reset_ends_the_lockout(site):
    boss = site.user("boss", Role.ADMINISTRATOR)
    ada = site.user("ada", Role.READER)
    ada.submit("/account/password", current=PASSWORD, **NEW)
    assert ada.get("/metrics", headers=ada.bearer).status_code == 401

    token = secret_in(ada.submit("/account/tokens", label="ris"))
    assert works(ada, token)
    assert [Client(site.app).sign_in("ada", "wrong").status_code for _ in range(6)][-1] == 429
    link = secret_in(boss.submit("/users/invite", name="ada")).split("11180")[1]
    Client(site.app).submit(link, link, password=PASSWORD, again=PASSWORD)
    assert not works(ada, token)
    assert Client(site.app).sign_in("ada").url.path == "/worklist"
    assert boss.get("/metrics", headers=boss.bearer).status_code == 200


def test_an_administrator_sees_and_revokes_any_token_and_others_only_their_own(site):
    ada = site.user("ada", Role.READER)
    boss = site.user("boss", Role.ADMINISTRATOR)
    of_ada, of_boss = revoke_actions(boss, "/users")
    assert "already ended" in ada.submit(of_boss.replace("users", "account")).text
    assert "is revoked" in boss.submit(of_ada).text
    assert [user.get("/metrics", headers=user.bearer).status_code for user in (ada, boss)] == [401, 200]
    assert (site.events("account")[-1].actor, '"user": "ada"' in site.events("account")[-1].detail) == ("boss", True)

    handle = of_boss.split("/")[-2]
    assert re.search(
        f"{handle} +boss +test", run(*PULMONODE, "users", "tokens", "--data-dir", site.settings.data_dir).stdout
    )
    run(*PULMONODE, "users", "revoke", handle, "--data-dir", site.settings.data_dir)
    assert boss.get("/metrics", headers=boss.bearer).status_code == 401


def test_a_leaver_is_disabled_without_a_role_and_an_older_page_cannot_undo_that(site):
    boss = site.user("boss", Role.ADMINISTRATOR)
    ada = site.user("ada", Role.READER)
    seen = re.search(r'value="ada"><input type="hidden" name="seen" value="([^"]+)"', boss.get("/users").text)[1]
    assert "Disabled ada" in boss.submit("/users/change", name="ada", disabled="1", seen=seen).text
    answer = boss.submit("/users/change", name="ada", roles=["reader", "auditor"], seen=seen)
    assert (answer.status_code, "was changed after you opened" in answer.text) == (400, True)
    assert "is disabled" in boss.submit("/users/invite", name="ada").text
    assert ada.sign_in("ada").status_code == 401


def test_revoke_on_an_older_page_spares_a_newer_token(site):
    ada = site.user("ada", Role.READER)
    ada.submit("/account/tokens", label="old")
    action = revoke_actions(ada, "/account")[-1]
    ada.submit(action)
    newer = secret_in(ada.submit("/account/tokens", label="new"))
    assert "already ended" in ada.submit(action).text
    assert works(ada, newer)


def test_a_double_click_acts_once_and_a_reload_repeats_nothing(site):
    boss = site.user("boss", Role.ADMINISTRATOR)
    for path, fields, events in [
        ("/users", {"name": "ada", "roles": "reader"}, 2),
        ("/users/invite", {"name": "ada"}, 1),
        ("/account/tokens", {"label": "ris"}, 1),
    ]:
        form = hidden(boss, "/users") | fields
        before = len(site.events("account"))
        with boss, ThreadPoolExecutor() as pool:
            clicks = [pool.submit(boss.post, path, data=form, follow_redirects=False) for _ in range(2)]
        assert [click.result().status_code for click in clicks] == [303, 303]
        shown = boss.get(clicks[1].result().headers["location"])
        assert secret_in(shown) and not secret_in(boss.get(shown.url))
        assert len(site.events("account")) == before + events
        assert Client(site.app).post(path, data=form, headers=HTML).status_code == 403
    assert works(boss, secret_in(shown))


@pytest.mark.parametrize("first_cookie_arrives", [False, True])
def test_a_double_click_on_a_one_time_link_signs_in(site, first_cookie_arrives):
    link = secret_in(site.user("boss", *Role).submit("/users", name="ada", roles="reader")).split("11180")[1]
    client = Client(site.app)
    form = hidden(client, link) | NEW
    first = client if first_cookie_arrives else Client(site.app, cookies=dict(client.cookies))
    first.post(link, data=form)
    assert client.post(link, data=form).url.path == "/worklist"


def test_an_error_stands_at_its_field_and_what_was_entered_stays(site):
    boss = site.user("boss", Role.ADMINISTRATOR)
    for path, fields, field, words in [
        ("/users", {"name": "boss", "roles": "auditor"}, 'name" value="boss', "is taken"),
        ("/users", {"name": "", "roles": "auditor"}, 'name" value="', "1 to 64"),
        ("/account/tokens", {"label": "ris", "days": "0"}, 'days" value="0', "1 to 3650"),
        ("/account/password", {"current": PASSWORD, "password": PASSWORD, "again": "x"}, 'again" value="', "differ"),
        ("/account/password", {"current": "wrong", **NEW}, 'current" value="', "not your password"),
    ]:
        answer = boss.submit(path, **fields)
        assert answer.status_code == 400
        assert re.search(rf'name="{field}"[^>]*aria-invalid[^>]*><small class="fault"[^>]*>[^<]*{words}', answer.text)
        assert PASSWORD not in answer.text


def test_a_search_leaves_no_name_in_an_address_and_outlasts_a_sign_in(site):
    site.user("ada", Role.READER)
    client = Client(site.app)
    for asked in (
        client.post("/find/worklist", data={"q": "Lovelace", "only": "held"}),
        client.get("/worklist?q=Lovelace&only=held"),
    ):
        assert asked.url.path == "/sign-in" and "Lovelace" not in str(asked.url)
    found = client.submit(str(asked.url), "/sign-in", name="ada", password=PASSWORD)
    assert (found.url.path, found.url.params["only"]) == ("/worklist", "held")
    assert found.text.count("Lovelace") == 1 and 'value="Lovelace"' in found.text
    assert "search again" in client.get(str(found.url)[:-9], headers=HTML).text
    assert client.post("/find//example.invalid", follow_redirects=False).status_code == 404
