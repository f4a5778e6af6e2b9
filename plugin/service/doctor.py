"""Checks of everything that the service depends on. Each says what it found, or what to fix."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import partial

from pydicom import uid

from pulmonode.dicom_node.net import qr_scu
from pulmonode.dicom_node.net.commitment import COMMITMENT
from pulmonode.dicom_node.net.peers import Peer
from pulmonode.plugin.audit import alarm, syslog
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.config.lock import is_held
from pulmonode.plugin.config.settings import Destination, Pacs, Remote, Settings, SignOn
from pulmonode.plugin.db.engine import FILE, Database
from pulmonode.plugin.service.broker import celery_app
from pulmonode.plugin.service.console_process import check_certificate, open_port
from pulmonode.plugin.workflow.outbound.destinations import standings
from pulmonode.plugin.workflow.outbound.peers import archive_of, link_to, listeners_of, policy_of, transport_to
from pulmonode.plugin.workflow.results import health
from pulmonode.schema.outputs import OUTPUT_OF_KIND


def checks(settings: Settings) -> Iterator[tuple[str, Callable[[], str]]]:
    for name, check in {"data folder": _folder, "database": _database, "broker": _broker, "ports": _ports}.items():
        yield name, partial(check, settings)
    yield "GPU", partial(_gpu, settings)
    yield "model", partial(_model, settings)
    if not settings.destinations_by_name:
        yield "destinations", lambda: "none, so results stay on this machine; add send_to to deliver them"
    yield "audit log", partial(_audit_log, settings)
    if settings.audit.repository:
        yield "audit repository", partial(_repository, settings)
    if settings.sign_on:
        yield "single sign-on", partial(_provider, settings.sign_on, settings.console_url)
    for name, remote in settings.remotes.items():
        yield name, partial(_peer, settings, remote)


def _folder(settings: Settings) -> str:
    folder = next(path for path in (settings.data_dir, *settings.data_dir.parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UserError(f"cannot write in {folder} ({error.strerror}): run as the service's user") from error
    if (free_gb := shutil.disk_usage(folder).free / 1e9) < settings.min_free_gb:
        raise UserError(f"{free_gb:.1f} GB free, under min_free_gb, so images are refused: lower keep_images_days")
    return f"{free_gb:.0f} GB free"


def _database(settings: Settings) -> str:
    if not settings.database_url and not (settings.data_dir / FILE).exists():
        return "SQLite; `serve` will create it"
    database = Database(settings)
    if not database.schema:
        return "empty; `serve` will set it up"
    with database.read() as session:
        troubles = health.troubles(session, settings) if settings.data_dir.is_dir() else []
        failed = health.failed_jobs(session)
        stuck = [status for status in standings(session, settings) if status.error and status.waiting]
    if troubles:
        raise UserError("; ".join(map(health.advice, troubles)))
    if failed or stuck:
        undelivered = sum(status.waiting for status in stuck)
        refused = sum(status.refused for status in stuck)
        raise UserError(
            f"{failed} jobs failed and {undelivered} objects are undelivered, of which {refused} are refused: "
            "see `pulmonode jobs list --only ...`"
        )
    return f"{database.engine.name}, no failed job and no stuck delivery"


def _broker(settings: Settings) -> str:
    if not settings.broker_url:
        return "a folder; needs no server"
    with celery_app(settings).connection_for_write() as connection:
        try:
            connection.ensure_connection(max_retries=0, timeout=5)
        except Exception as error:  # Each transport has errors of its own.
            raise UserError(f"no answer from {connection.as_uri()} ({error}): start it, or mend broker_url") from error
        return f"{connection.as_uri()} answers"


def _ports(settings: Settings) -> str:
    ports = dict.fromkeys(listeners_of(settings), settings.host)
    if settings.console.enabled:
        check_certificate(settings.console)
        ports |= {settings.http_port: settings.console.host} if settings.http_port else {}
    if settings.data_dir.is_dir() and is_held(settings.lock_file):
        return "the service is running"
    for port, host in ports.items():
        try:
            open_port(host, port).close()
        except OSError as error:
            raise UserError(f"cannot listen on port {port} ({error.strerror}): choose another port or host") from error
    return f"{', '.join(map(str, ports))} free"


def _gpu(settings: Settings) -> str:
    from pulmonode.plugin.service.gpu_check import check_gpu

    return check_gpu(settings.device)


def _model(settings: Settings) -> str:
    from pulmonode.plugin.analysis.analyzer import load_analyzer

    pipeline = load_analyzer(settings).pipeline
    return f"{pipeline.version}, loaded on {pipeline.device}"


def _audit_log(settings: Settings) -> str:
    if raised := alarm.current(settings):
        raise UserError(f"it is broken, as {raised.fault}: see `pulmonode audit verify` and `audit acknowledge`")
    return "no break has been found"


def _repository(settings: Settings) -> str:
    syslog.send(settings, b"")
    return "answers over TLS"


def _provider(sign_on: SignOn, console_url: str) -> str:
    from pulmonode.plugin.auth.provider import Provider

    provider = Provider(sign_on, console_url)
    provider.check()
    return f"the provider answers; it must know {provider.redirect_uri} as a redirect URI"


def _peer(settings: Settings, remote: Remote) -> str:
    if isinstance(remote.address, Peer):
        return _dimse_peer(settings, remote, remote.address)
    unencrypted = "" if remote.is_encrypted else ", without encryption"
    if isinstance(remote, Pacs):
        archive_of(settings, remote).echo()
        return f"answers QIDO-RS{unencrypted}"
    assert isinstance(remote, Destination)
    if why := transport_to(Database(settings), settings, remote).echo():
        raise UserError(why)
    if not remote.is_hl7:
        return f"answers STOW-RS{unencrypted}"
    return f"takes connections{unencrypted}; it gets {'every report' if remote.unreviewed else 'reviewed reports'}"


def _dimse_peer(settings: Settings, remote: Remote, peer: Peer) -> str:
    needed: list[str] = []
    if isinstance(remote, Destination):
        needed = [OUTPUT_OF_KIND[kind].sop_class_uid for kind in settings.kinds_for(remote)]
        if remote.reject_replaced:
            needed.append(uid.KeyObjectSelectionDocumentStorage)
        if remote.commitment:
            needed.append(COMMITMENT)
    elif isinstance(remote, Pacs):
        needed = [qr_scu.FIND, qr_scu.MOVE if remote.method == "move" else qr_scu.GET]
    if refused := link_to(settings, remote).refuses(needed):
        raise UserError(f"it does not accept {', '.join(refused)}: enable that for {settings.ae_title} there")
    calls_back = remote.method == "move" if isinstance(remote, Pacs) else getattr(remote, "commitment", False)
    policy = policy_of(settings)
    titles = {caller.ae_title for caller in (*policy.senders, *policy.readers)}
    if calls_back and not titles & {"*", peer.ae_title}:
        raise UserError(f"it has to call us back: add {peer.ae_title} to allowed_callers")
    return "answers, and accepts what we need"
