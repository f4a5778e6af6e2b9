"""The site's OpenID Connect provider: the authorization code flow, with PKCE."""

import re
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypedDict

import requests
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client import BaseApp, FrameworkIntegration, OAuth2Mixin, OpenIDMixin
from authlib.integrations.requests_client import OAuth2Session
from joserfc.errors import JoseError

from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.config.secrets import read_credential
from pulmonode.plugin.config.settings import SignOn

CALLBACK_PATH = "/sign-on/callback"
_TIMEOUT_S = 10


class ProviderError(UserError):
    """The provider did not vouch for anybody. The message holds none of its own text."""


class Departure(TypedDict):
    """What the browser must come back with. It is kept in the cookie meanwhile."""

    state: str
    nonce: str
    code_verifier: str


@dataclass(frozen=True)
class Person:
    """`subject` never changes or passes to someone else, unlike `name`."""

    subject: str
    name: str
    groups: frozenset[str]


class _Client(OAuth2Mixin[requests.Response], OpenIDMixin, BaseApp[requests.Response]):
    client_cls = OAuth2Session


class Provider:
    """Its description and keys are fetched for each sign-in, so a change there needs no restart here."""

    def __init__(self, settings: SignOn, console_url: str) -> None:
        self._settings = settings
        self.redirect_uri = console_url + CALLBACK_PATH

    def check(self) -> None:
        with self._client() as client:
            client.fetch_jwk_set()

    def depart(self, ask_again: bool) -> tuple[str, Departure]:
        """Where to send the browser. With `ask_again`, the provider may not go by its own earlier sign-in."""
        with self._client() as client:
            made = client.create_authorization_url(self.redirect_uri, **({"prompt": "login"} if ask_again else {}))
        return made["url"], Departure(state=made["state"], nonce=made["nonce"], code_verifier=made["code_verifier"])

    def identify(self, answer: Mapping[str, str], departure: Departure) -> Person:
        """`answer` is the query with which the browser came back."""
        if "code" not in answer:
            raise ProviderError(f"the provider refused the sign-in ({_error_code(answer.get('error'))})")
        with self._client() as client:
            token = client.fetch_access_token(
                self.redirect_uri, code=answer["code"], code_verifier=departure["code_verifier"]
            )
            claims = client.parse_id_token(token, departure["nonce"])
            if not claims:
                raise ProviderError("the provider gave no ID token")
            wanted = self._settings.name_claim, self._settings.groups_claim
            is_lacking = any(_claim(claims, name) is None for name in wanted)
            if is_lacking and "userinfo_endpoint" in client.server_metadata:
                token["userinfo"] = claims  # So that the two subjects are compared.
                claims.update(client.userinfo(token=token) | claims)
        return self._person(claims)

    def _person(self, claims: Mapping[str, Any]) -> Person:
        name = _claim(claims, self._settings.name_claim)
        if not name or not isinstance(name, str):
            raise ProviderError(f"the provider gave no {self._settings.name_claim}: check name_claim and scopes")
        groups = _claim(claims, self._settings.groups_claim) or []
        listed = groups if isinstance(groups, list | dict) else [groups]
        return Person(f"{claims['iss']} {claims['sub']}", name, frozenset(map(str, listed)))

    @contextmanager
    def _client(self) -> Iterator[_Client]:
        settings = self._settings
        system = ssl.get_default_verify_paths()
        options = {
            "scope": " ".join(dict.fromkeys(["openid", *settings.scopes])),
            "code_challenge_method": "S256",
            "default_timeout": _TIMEOUT_S,
            "trust_env": False,
            "proxies": {"https": settings.proxy} if settings.proxy else {},
            "verify": str(settings.trusted or system.cafile or system.openssl_capath),
        }
        try:
            client = _Client(
                FrameworkIntegration("provider"),
                client_id=settings.client_id,
                client_secret=read_credential(settings.client_secret_file) if settings.client_secret_file else None,
                server_metadata_url=f"{settings.issuer.rstrip('/')}/.well-known/openid-configuration",
                client_kwargs=options,
            )
            yield client
        except (AuthlibBaseError, JoseError) as error:
            raise ProviderError(f"the provider's answer was not accepted ({_error_code(error.error)})") from None
        except requests.exceptions.SSLError:
            raise ProviderError("the provider's certificate is not trusted: check sign_on.trusted") from None
        except (requests.HTTPError, requests.JSONDecodeError):
            raise ProviderError("the provider does not answer as one: check sign_on.issuer") from None
        except requests.RequestException:
            raise ProviderError("the provider does not answer") from None
        except OSError:
            raise ProviderError("sign_on.trusted cannot be read") from None


def _claim(claims: Mapping[str, Any], name: str) -> Any:
    """A name such as realm_access.roles is a path, unless a claim has that very name."""
    if name in claims:
        return claims[name]
    found: Any = claims
    for key in name.split("."):
        found = found.get(key) if isinstance(found, Mapping) else None
    return found


def _error_code(given: str | None) -> str:
    """Anybody can put words into the address that the browser comes back to."""
    return given if given and re.fullmatch(r"[a-z_]{1,40}", given) else "no reason given"
