"""The service's settings: a TOML file, overridden by command-line options."""

from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Self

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

from dicom_node.peers import AllowedCaller, Peer, check_ae_title
from plugin.toml_files import checked, read_toml

Port = Annotated[int, Field(ge=1, le=65535)]
Seconds = Annotated[float, Field(gt=0, le=86400)]
_one_or_many = BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
Destination = Annotated[Peer, PlainValidator(lambda written: Peer.parse(str(written))), PlainSerializer(str)]
Caller = Annotated[
    AllowedCaller, PlainValidator(lambda written: AllowedCaller.parse(str(written))), PlainSerializer(str)
]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True)

    data_dir: Path
    ae_title: Annotated[str, AfterValidator(check_ae_title)] = "PULMONODE"
    host: Annotated[str, AfterValidator(lambda host: str(ip_address(host)))] = "127.0.0.1"
    port: Port = 11112
    http_port: Port | None = None
    allowed_callers: Annotated[list[Caller], _one_or_many] = []
    send_to: Annotated[list[Destination], _one_or_many] = []
    max_associations: Annotated[int, Field(ge=1)] = 32
    idle_s: Seconds = 120
    min_free_gb: Annotated[float, Field(ge=0)] = 1
    settle_s: Seconds = 1
    quiet_s: Seconds = 20
    lease_s: Seconds = 30
    device: str = "auto"
    model: Path | None = None
    min_score: Annotated[float, Field(ge=0, le=1)] | None = None

    @model_validator(mode="after")
    def _guard_exposure(self) -> Self:
        if not ip_address(self.host).is_loopback and not self.allowed_callers:
            raise ValueError(f'to listen on {self.host}, list who may call, such as allowed_callers = ["CT1@10.0.0.7"]')
        return self

    @property
    def database(self) -> Path:
        return database_in(self.data_dir)

    @property
    def spool_dir(self) -> Path:
        return self.data_dir / "spool"

    @property
    def broker_dir(self) -> Path:
        return self.data_dir / "broker"

    @property
    def destinations(self) -> dict[str, Peer]:
        """By the name that deliveries are recorded under."""
        return {str(peer): peer for peer in self.send_to}


def database_in(data_dir: Path) -> Path:
    return data_dir / "pulmonode.db"


def load_settings(config: Path | None, **options: Any) -> Settings:
    """A model path in the file is relative to the file."""
    fields = read_toml(config)
    if config and isinstance(fields.get("model"), str):
        fields["model"] = config.parent.resolve() / fields["model"]
    return checked(Settings, fields | {name: value for name, value in options.items() if value})
