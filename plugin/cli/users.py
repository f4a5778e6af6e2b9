"""`pulmonode users`: the console's accounts, for when nobody can sign in."""

from typing import Annotated

import typer

from pulmonode.plugin.cli.common import Config, DataDir, actor, opened, print_table
from pulmonode.plugin.config.choices import Role

app = typer.Typer(help="List and invite the console's users, and make API tokens.", no_args_is_help=True)

Roles = Annotated[list[Role] | None, typer.Option("--role", help="May be repeated.")]


@app.command("list")
def list_users(data_dir: DataDir = None, config: Config = None) -> None:
    """The accounts and their roles."""
    from pulmonode.plugin.auth import accounts

    with opened(config, data_dir)[1].read() as session:
        rows = [[account.name, ", ".join(account.roles), account.state] for account in accounts.listed(session)]
    print_table("", ["User", "Roles", "State"], rows)


@app.command()
def invite(name: str, roles: Roles = None, data_dir: DataDir = None, config: Config = None) -> None:
    """Print a one-time link with which a user, new or not, sets a password. --role also enables the account."""
    from pulmonode.plugin.auth import accounts

    settings, database = opened(config, data_dir)
    with database.write() as session:
        account = accounts.named(session, name)
        if account and roles:
            accounts.change(session, account, roles, disabled=False, **actor())
        account = account or accounts.create(session, name, roles or [], **actor())
        link = accounts.link(settings.console_url, accounts.invite(session, account, **actor()))
    print(link)


@app.command()
def token(
    name: str,
    label: Annotated[str, typer.Option(help="What the token is for.")],
    roles: Roles = None,
    days: Annotated[int, typer.Option(min=1, max=3650)] = 365,
    data_dir: DataDir = None,
    config: Config = None,
) -> None:
    """Print a new API token that acts for a user. With no role it can only read the metrics."""
    from pulmonode.plugin.auth import accounts

    with opened(config, data_dir)[1].write() as session:
        secret = accounts.add_api_token(session, accounts.existing(session, name), label, roles or [], days, **actor())
    print(secret)
