"""`warmcron web`."""

import typer

from warmcron import presence
from warmcron.cli.invocation import Invocation
from warmcron.errors import WarmcronError
from warmcron.web.access import published


def web_command(ctx: typer.Context) -> None:
    """The link holds the token, so whoever has it can approve calls and start runs."""
    cli = Invocation(ctx)
    if not presence.daemon_is_up(cli.state_dir):
        raise WarmcronError("The daemon serves the page, and none is running. Start it with: warmcron daemon")
    if not (access := published(cli.state_dir)):
        raise WarmcronError(
            "The daemon is not serving the page. Check web.enabled, and look for web.unavailable in its log."
        )
    if cli.json:
        cli.emit({"link": access.link, **vars(access)})
    else:
        typer.echo(access.link)  # unwrapped, however narrow the terminal
