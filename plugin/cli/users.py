"""`pulmonode users`: the console's accounts, for when nobody can sign in."""

from typing import Annotated

import typer

from pulmonode.plugin.cli.common import Config, DataDir, actor, opened, print_table
from pulmonode.plugin.config.choices import Role
from pulmonode.plugin.config.errors import NotFoundError, UserError

app = typer.Typer(help="List and invite the console's users, and manage API tokens.", no_args_is_help=True)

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


@app.command("hand-over")
def hand_over(name: str, data_dir: DataDir = None, config: Config = None) -> None:
    """Give an account to the person whom the sign-on provider knows by that name. Its password and tokens end."""
    from pulmonode.plugin.auth import accounts, sign_on

    settings, database = opened(config, data_dir)
    if not settings.sign_on:
        raise UserError("there is no provider: give --config with a [sign_on] section")
    with database.write() as session:
        sign_on.hand_over(session, accounts.existing(session, name), **actor())
    print(f"{name} now signs in through the provider.")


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


@app.command("tokens")
def list_tokens(data_dir: DataDir = None, config: Config = None) -> None:
    """Every user's API tokens."""
    from pulmonode.plugin.auth import tokens

    with opened(config, data_dir)[1].read() as session:
        rows = [
            [
                token.handle,
                token.account and token.account.name,
                token.label,
                ", ".join(token.roles),
                f"{token.expires_at:%F}",
            ]
            for token in tokens.api_tokens(session)
        ]
    print_table("", ["Token", "User", "For", "Roles", "Expires"], rows)


@app.command()
def revoke(
    token: Annotated[str, typer.Argument(help="As `pulmonode users tokens` lists it.")],
    data_dir: DataDir = None,
    config: Config = None,
) -> None:
    """End an API token."""
    from pulmonode.plugin.auth import accounts, tokens

    with opened(config, data_dir)[1].write() as session:
        found = tokens.api_token(session, token.strip())
        if not found:
            raise NotFoundError("there is no such token: see `pulmonode users tokens`")
        accounts.revoke_api_token(session, found, **actor())
    print(f"Revoked {found.label}.")
