"""The settings: a TOML file, overridden by command-line options."""

import re
import socket
import ssl
from functools import cached_property
from ipaddress import ip_address, ip_network
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    model_validator,
)

from pulmonode.dicom_node.net.peers import AllowedCaller, Peer, check_ae_title, endpoint, parse_endpoint
from pulmonode.dicom_node.net.tls import tls_context
from pulmonode.plugin.config.addresses import AnyPeer, Hl7Peer, WebPeer, check_url, parse_address
from pulmonode.plugin.config.choices import Role
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.config.toml import checked, read_toml
from pulmonode.schema.outputs import DEFAULT_OUTPUTS, Output

Port = Annotated[int, Field(ge=1, le=65535)]
Seconds = Annotated[float, Field(gt=0, le=86400)]
Days = Annotated[float, Field(ge=0, le=36500)]
Title = Annotated[str, AfterValidator(check_ae_title)]
Address = Annotated[AnyPeer, PlainValidator(lambda written: parse_address(str(written))), PlainSerializer(str)]
Url = Annotated[str, AfterValidator(check_url)]
SenderName = Annotated[str, Field(pattern=r"^[ -\[\]-~]{1,255}$")]
Caller = Annotated[
    AllowedCaller, PlainValidator(lambda written: AllowedCaller.parse(str(written))), PlainSerializer(str)
]
Host = Annotated[str, AfterValidator(lambda host: str(ip_address(host)))]
Network = Annotated[str, AfterValidator(lambda written: str(ip_network(written, strict=False)))]
Pattern = Annotated[str, AfterValidator(lambda written: _compiles(written))]
_one_or_many = BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
Outputs = Annotated[list[Output], _one_or_many, Field(min_length=1)]
_PATHS = {
    None: ("data_dir", "model"),
    "tls": ("certificate", "key", "trusted"),
    "console": ("certificate", "key"),
    "audit": ("checkpoint_dir",),
    "sign_on": ("client_secret_file", "trusted"),
    "pacs": ("token_file", "password_file"),
    "destinations": ("token_file", "password_file"),
}
HTTP_PORT = 11180
MAX_POLL_DAYS = 30
SECRETS = {"database_url", "broker_url"}


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True)


class SelectionRules(_Section):
    """How to rank a study's series. Patterns are searched for without regard to case."""

    thickness_mm: Annotated[float, Field(gt=0, le=5)] = 1.0
    prefer: Annotated[list[Pattern], _one_or_many] = []
    avoid: Annotated[list[Pattern], _one_or_many] = [r"\b(MIP|MINIP|M(IN|AX)[ _]IP)\b"]


class Tls(_Section):
    certificate: Path
    key: Path
    trusted: Path
    port: Port | None = None
    only: bool = False

    def context(self, *, server: bool) -> ssl.SSLContext:
        for path in (self.certificate, self.key, self.trusted):
            if not path.is_file():
                raise UserError(f"tls: there is no file {path}")
        try:
            return tls_context(self.certificate, self.key, self.trusted, server=server)
        except OSError as error:
            raise UserError(
                f"tls: the files must be PEM, and the key unencrypted and the certificate's own ({error})"
            ) from error


class Remote(_Section):
    address: Address
    tls: bool = False
    token_file: Path | None = None
    user: str | None = None
    password_file: Path | None = None
    proxy: Url | None = None

    @model_validator(mode="after")
    def _fits_dicomweb(self) -> Self:
        if not isinstance(self.address, WebPeer):
            self._refuse("a DICOMweb address", "token_file", "user", "password_file", "proxy")
        elif self.tls and not self.address.is_https:
            raise ValueError("tls = true needs an address that starts with https://")
        if bool(self.user) != bool(self.password_file) or (self.user and self.token_file):
            raise ValueError("give either token_file, or both user and password_file")
        return self

    @property
    def is_encrypted(self) -> bool:
        return self.tls or (isinstance(self.address, WebPeer) and self.address.is_https)

    @property
    def protocol(self) -> str:
        return {Peer: "DIMSE", WebPeer: "DICOMweb", Hl7Peer: "HL7 v2"}[type(self.address)]

    def _refuse(self, whose: str, *names: str) -> None:
        for name in names:
            if getattr(self, name):
                raise ValueError(f"{name} is only for {whose}, which {self.address} is not")


class Destination(Remote):
    name: str = ""
    senders: Annotated[list[SenderName], _one_or_many] = []
    commitment: bool = False
    reject_replaced: bool = False
    objects: Outputs | None = None
    unreviewed: bool = False
    application: str = ""
    facility: str = ""

    @model_validator(mode="after")
    def _fits_protocol(self) -> Self:
        if not isinstance(self.address, Peer):
            self._refuse("a DIMSE address", "commitment")
        if self.is_hl7:
            self._refuse("a DICOM address", "reject_replaced", "objects")
        else:
            self._refuse("an HL7 address", "unreviewed", "application", "facility")
        return self

    @property
    def is_hl7(self) -> bool:
        return isinstance(self.address, Hl7Peer)


class Pacs(Remote):
    method: Literal["move", "get"] = "move"
    poll_s: Seconds | None = None
    poll_days: Annotated[int, Field(ge=0, le=MAX_POLL_DAYS)] = 1
    poll_description: Pattern = ""
    backfill_jobs: Annotated[int, Field(ge=1)] = 1

    @model_validator(mode="after")
    def _holds_images(self) -> Self:
        if isinstance(self.address, Hl7Peer):
            raise ValueError("an HL7 listener is no PACS: list it under [[destinations]]")
        return self


class Priors(_Section):
    enabled: bool = True
    fetch: bool = True
    wait_s: Seconds = 60
    skip_description: Pattern = (
        r"head|brain|sinus|orbit|facial|dental|extremit|shoulder|knee|ankle|foot|wrist|hand|\bhip"
    )


class GuidanceRule(_Section):
    system: Literal["lung-rads", "fleischner", "bts", "none"]
    description: Pattern = ""
    risk: Literal["low", "high"] | None = None


class Console(_Section):
    enabled: bool = True
    host: Host = "127.0.0.1"
    certificate: Path | None = None
    key: Path | None = None
    proxies: Annotated[list[Network], _one_or_many] = []
    url: Annotated[str, Field(pattern=r"^https?://[^/\s]+/?$")] | None = None
    session_hours: Annotated[float, Field(gt=0, le=24 * 30)] = 12

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if bool(self.certificate) != bool(self.key):
            raise ValueError("give both certificate and key")
        if not ip_address(self.host).is_loopback and not self.is_https:
            raise ValueError(f"to listen on {self.host}, give certificate and key, or the proxies that provide TLS")
        if self.proxies and not (self.url or "").startswith("https:"):
            raise ValueError('proxies needs the url that users open, such as url = "https://pulmonode.example.org"')
        return self

    @property
    def is_https(self) -> bool:
        return bool(self.certificate or self.proxies)

    def url_for(self, port: int) -> str:
        host = socket.gethostname() if ip_address(self.host).is_unspecified else self.host
        scheme = "https" if self.is_https else "http"
        return self.url.rstrip("/") if self.url else f"{scheme}://{endpoint(host, port)}"


class SignOn(_Section):
    """`roles` has for each role the provider's groups that get it."""

    issuer: Url
    client_id: Annotated[str, Field(min_length=1)]
    client_secret_file: Path | None = None
    roles: Annotated[dict[Role, Annotated[list[str], _one_or_many]], Field(min_length=1)]
    scopes: Annotated[list[str], _one_or_many] = ["profile"]
    name_claim: str = "preferred_username"
    groups_claim: str = "groups"
    local_accounts: bool = True
    trusted: Path | None = None
    proxy: Url | None = None

    @model_validator(mode="after")
    def _agree(self) -> Self:
        issuer = urlsplit(self.issuer)
        if issuer.scheme != "https" and issuer.hostname not in ("localhost", "127.0.0.1", "::1"):
            raise ValueError("the issuer must start with https://")
        if "/.well-known/" in issuer.path:
            raise ValueError("give the issuer without /.well-known/openid-configuration")
        return self


class Audit(_Section):
    checkpoint_dir: Path | None = None
    checkpoint_s: Seconds = 30
    repository: str | None = None

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.repository is not None and not parse_endpoint(self.repository):
            raise ValueError(f"{self.repository!r} is not a repository: write HOST:PORT, such as 10.0.0.9:6514")
        return self


class Settings(_Section):
    data_dir: Path
    ae_title: Title = "PULMONODE"
    host: Host = "127.0.0.1"
    port: Port = 11112
    http_port: Port | None = None
    allowed_callers: Annotated[list[Caller], _one_or_many] = []
    allowed_readers: Annotated[list[Caller], _one_or_many] = []
    send_to: Annotated[list[Address], _one_or_many] = []
    objects: Outputs = DEFAULT_OUTPUTS
    max_associations: Annotated[int, Field(ge=1)] = 32
    idle_s: Seconds = 120
    min_free_gb: Annotated[float, Field(ge=0)] = 1
    keep_images_days: Days = 30
    keep_failed_images_days: Days = 90
    keep_results_days: Annotated[float, Field(gt=0, le=36500)] | None = None
    hold_for_review: bool = False
    hold_older_than_days: Days | None = None
    settle_s: Seconds = 1
    quiet_s: Seconds = 20
    lease_s: Seconds = 30
    device: str = "auto"
    model: Path | None = None
    min_score: Annotated[float, Field(ge=0, le=1)] | None = None
    min_diameter_mm: Annotated[float, Field(ge=0, le=6)] = 0
    database_url: Annotated[str, Field(pattern=r"^postgresql(\+psycopg)?://")] | None = None
    broker_url: Annotated[str, Field(pattern=r"^(redis|amqp)s?://")] | None = None
    local_worker: bool = True
    selection: SelectionRules = SelectionRules()
    destinations: list[Destination] = []
    pacs: Pacs | None = None
    tls: Tls | None = None
    priors: Priors = Priors()
    guidance: list[GuidanceRule] = []
    console: Console = Console()
    sign_on: SignOn | None = None
    audit: Audit = Audit()

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if not ip_address(self.host).is_loopback and not self.allowed_callers:
            raise ValueError(f'to listen on {self.host}, list who may call, such as allowed_callers = ["CT1@10.0.0.7"]')
        if not self.tls and any(remote.tls for remote in self.remotes.values()):
            raise ValueError("tls = true needs a [tls] section with our certificate")
        if self.audit.repository and not self.tls:
            raise ValueError("audit.repository needs a [tls] section with our certificate")
        if self.sign_on and not self.console.enabled:
            raise ValueError("sign_on needs the console")
        if self.hold_for_review and not self.console.enabled:
            raise ValueError("hold_for_review needs the console, where results are reviewed")
        all_encrypted = all(remote.is_encrypted for remote in self.remotes.values())
        if self.tls and self.tls.only and not (self.tls.port and all_encrypted):
            raise ValueError("tls.only needs tls.port, and tls = true or https:// for every destination and the PACS")
        wants_reviews = any(peer.is_hl7 and not peer.unreviewed for peer in self.destinations_by_name.values())
        if wants_reviews and not self.console.enabled:
            raise ValueError("an HL7 destination gets reviewed reports, so it needs the console or unreviewed = true")
        if len(self.destinations_by_name) < len(set(self.send_to)) + len(self.destinations):
            raise ValueError("two destinations have the same name or address")
        if not self.local_worker and not (self.database_url and self.broker_url):
            raise ValueError("local_worker = false needs database_url and broker_url")
        return self

    @property
    def spool_dir(self) -> Path:
        return self.data_dir / "spool"

    @property
    def broker_dir(self) -> Path:
        return self.data_dir / "broker"

    @property
    def lock_file(self) -> Path:
        return self.data_dir / "lock"

    @property
    def worker_lock_file(self) -> Path:
        return self.data_dir / "worker.lock"

    @property
    def listening_lock_file(self) -> Path:
        return self.data_dir / "listening.lock"

    @property
    def url_file(self) -> Path:
        return self.data_dir / "console.url"

    @property
    def console_url(self) -> str:
        """Where the console was last served, whichever port the command line gave it."""
        return (
            self.url_file.read_text() if self.url_file.exists() else self.console.url_for(self.http_port or HTTP_PORT)
        )

    @property
    def takes_passwords(self) -> bool:
        return not self.sign_on or self.sign_on.local_accounts

    @property
    def keys_dir(self) -> Path:
        return self.data_dir / "keys"

    @property
    def checkpoint_dir(self) -> Path:
        return self.audit.checkpoint_dir or self.data_dir / "checkpoints"

    @cached_property
    def destinations_by_name(self) -> dict[str, Destination]:
        """Every destination, by the name that deliveries are recorded under."""
        listed = [*(Destination.model_construct(address=peer) for peer in self.send_to), *self.destinations]
        return {destination.name or str(destination.address): destination for destination in listed}

    def kinds_for(self, destination: Destination) -> list[str]:
        if destination.is_hl7:  # Its message is recorded as the delivery of the SR.
            return [Output.SR.kind]
        return sorted({output.kind for output in destination.objects or self.objects if output.kind})

    @property
    def outputs(self) -> frozenset[Output]:
        """What has to be made for somebody."""
        return frozenset(self.objects).union(*(destination.objects or [] for destination in self.destinations))

    @property
    def remotes(self) -> dict[str, Remote]:
        remotes: dict[str, Remote] = {f"destination {name}": peer for name, peer in self.destinations_by_name.items()}
        if self.pacs:
            remotes[f"PACS {self.pacs.address}"] = self.pacs
        return remotes


def load_settings(config: Path | None, data_dir: Path | None, **options: Any) -> Settings:
    """Paths in the file are relative to the file."""
    fields = read_toml(config)
    for section, names in _PATHS.items():
        tables = fields.get(section) if section else fields
        for table, name in product(tables if isinstance(tables, list) else [tables], names):
            if config and isinstance(table, dict) and isinstance(table.get(name), str):
                table[name] = config.parent.resolve() / table[name].strip()
    fields |= {
        name: value
        for name, value in (options | {"data_dir": data_dir and data_dir.resolve()}).items()
        if value not in (None, [])
    }
    if "data_dir" not in fields:
        raise UserError("give --data-dir, or data_dir in the file that --config names")
    return checked(Settings, fields)


def _compiles(pattern: str) -> str:
    try:
        return re.compile(pattern).pattern
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
