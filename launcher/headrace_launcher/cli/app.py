"""The command line. A command imports its module when it is used, to keep start-up time and memory down."""

import gc
import os
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from headrace.errors import ConfigError
from headrace_launcher.cli.options import AsJson, Config, explained
from headrace_launcher.cli.service import app as service_app
from headrace_launcher.cli.spool import app as spool_app
from headrace_launcher.terminal import output

ADDED_COMMANDS = "headrace.commands"


class ExtensibleGroup(TyperGroup):
    """Other packages add commands by entry point: a typer function or group, whose `context.obj` is `output`."""

    def list_commands(self, ctx: Any) -> list[str]:
        from importlib.metadata import entry_points

        return list(dict.fromkeys([*sorted(entry_points(group=ADDED_COMMANDS).names), *self.commands]))

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in self.commands:
            from importlib.metadata import entry_points

            for point in entry_points(group=ADDED_COMMANDS, name=cmd_name):
                if isinstance(loaded := point.load(), typer.Typer):
                    group: Any = typer.main.get_group(loaded)
                    group.invoke = explained()(group.invoke)
                    return group
                added = typer.Typer(add_completion=False, rich_markup_mode=None)
                added.command(cmd_name)(explained()(loaded))
                return typer.main.get_command(added)
        return self.commands.get(cmd_name)


app = typer.Typer(
    cls=ExtensibleGroup,
    context_settings={"obj": output},
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _exit(succeeded: bool) -> None:
    raise typer.Exit(0 if succeeded else 1)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        output.show(f"headrace {version('headrace')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
    env_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="NAME=value lines to use as variables. Goes before the command.")
    ] = None,
) -> None:
    """Carries plant data to Kafka: every row, with its true UTC time. New here? Try `headrace demo`."""
    if env_file:
        from headrace_launcher.cli.env_file import apply_env_file

        with explained():
            apply_env_file(env_file)


@app.command()
def run(
    config: Config = None,
    once: Annotated[bool, typer.Option("--once", help="Read all that is due, deliver it, and exit.")] = False,
    new: Annotated[
        str | None, typer.Option(metavar="SITE", help="Write an empty agent.json, to fill in from the console.")
    ] = None,
) -> None:
    """Run the agent."""
    with explained():
        if new is not None:
            if once:
                raise ConfigError("--new is for the console, which --once does not serve", "Leave out one of them.")
            from headrace_launcher.runtime.new_site import begin_site

            config = begin_site(config, new)
        if once:
            from headrace_launcher.runtime.spawn import head_start

            with head_start():
                gc.disable()  # loading makes little garbage, and looking for it takes a quarter of the time
                from headrace_launcher.cli.once import run_once

                gc.freeze()  # or the interpreter would go through all that it has loaded, twice, as it ends
                gc.enable()
                _exit(run_once(config))
        else:
            from headrace_launcher.cli.run import run_agent

            run_agent(config)


@app.command()
def demo(
    brokers: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Send to this Kafka broker, not to an embedded one.")
    ] = None,
    topic: Annotated[str, typer.Option(metavar="NAME", help="The Kafka topic.")] = "headrace.demo",
    seconds: Annotated[
        float | None, typer.Option(min=0, metavar="N", help="Stop after this long. Default: at Ctrl-C.")
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, metavar="N", help="The web port. Default: 4571, or a free one if it is taken."),
    ] = None,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="The web port's address. Any but loopback turns TLS on.")
    ] = "127.0.0.1",
    store: Annotated[
        bool,
        typer.Option(
            "--store", help="Also store the values in the embedded ClickHouse, and end with a query and an audit."
        ),
    ] = False,
    package: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Enrol with this package, and send to its fleet's broker.")
    ] = None,
) -> None:
    """Run a sample wind farm, with nothing to configure."""
    from headrace_launcher.cli.demo.command import run_demo

    with explained():
        run_demo(brokers, topic, seconds, host, port, store, package)


@app.command()
def check(
    config: Config = None,
    sql: Annotated[bool, typer.Option("--sql", help="Also print each statement and how often it will run.")] = False,
    as_json: AsJson = False,
) -> None:
    """Test the configuration and preview rows; change nothing."""
    from headrace_launcher.cli.check import check_all

    with explained(as_json):
        _exit(check_all(config, as_json, sql))


@app.command("import")
def import_(
    source: Annotated[Path, typer.Argument(help="A Timebase connector.config, or a Nexalis launcher's folder.")],
    config: Config = None,
    site: Annotated[str, typer.Option(metavar="NAME", help="The siteName.", show_default=False)] = "",
    time_zone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="The time zone of Timebase's SQL sources. Default: UTC.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Convert a Timebase Connect or Nexalis configuration."""
    from headrace_launcher.cli.importer.command import import_configuration

    with explained(as_json):
        import_configuration(source, config, site, time_zone, as_json)


@app.command()
def join(
    config: Config = None,
    env_file: Annotated[Path | None, typer.Option(metavar="FILE", help="NAME=value lines to use as variables.")] = None,
    only_check: Annotated[bool, typer.Option("--check", help="Validate and preview, but keep the token.")] = False,
) -> None:
    """Enrol this box with a package from `headrace enrol`."""
    from headrace_launcher.cli.join import join_fleet

    with explained():
        join_fleet(config, env_file, only_check)


@app.command()
def status(config: Config = None, as_json: AsJson = False) -> None:
    """Show the running agent's sources, spool and targets."""
    from headrace_launcher.cli.status import show_status

    with explained(as_json):
        _exit(show_status(config, as_json))


@app.command()
def console(
    config: Config = None,
    reset: Annotated[bool, typer.Option("--reset", help="Make a new password, and sign everyone out.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show the address and password of the running agent's console."""
    from headrace_launcher.cli.console import show_console

    with explained(as_json):
        show_console(config, reset, as_json)


@app.command()
def tail(
    target: Annotated[str | None, typer.Argument(help="Needed when there are several.")] = None,
    config: Config = None,
    from_start: Annotated[bool, typer.Option("--from-start", help="Begin with what is already there.")] = False,
    count: Annotated[int | None, typer.Option(min=1, metavar="N", help="Stop after this many values.")] = None,
    path: Annotated[
        str, typer.Option(metavar="TEXT", help="Only paths that contain this; * and ? are wildcards.")
    ] = "",
    heartbeats: Annotated[bool, typer.Option("--heartbeats", help="Show heartbeats too.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print what arrives at a target."""
    from headrace_launcher.cli.tail import Selection, follow

    with explained(as_json):
        follow(config, target, Selection(from_start, count, path, heartbeats), as_json)


@app.command()
def verify(
    source: Annotated[str | None, typer.Argument(help="Default: every source.")] = None,
    start: Annotated[str | None, typer.Option("--from", metavar="TIME", help="With --to: only this range.")] = None,
    end: Annotated[str | None, typer.Option("--to", metavar="TIME", help="The end of the range, included.")] = None,
    target: Annotated[
        str | None, typer.Option(metavar="NAME", help="Read this target back, instead of the sources.")
    ] = None,
    every_row: Annotated[
        bool, typer.Option("--every-row", help="Fetch every row, even where the database's digests show no change.")
    ] = False,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Compare the sources with what was sent; change nothing."""
    with explained(as_json):
        if target is not None and every_row:
            raise ConfigError(
                "--every-row is about reading the sources, which --target does not do", "Give one of them."
            )
        if target is not None:
            from headrace_launcher.cli.read_back import verify_target

            _exit(verify_target(config, source, target, start, end, as_json))
        from headrace_launcher.cli.verify import verify_sources

        _exit(verify_sources(config, source, start, end, as_json, every_row))


@app.command()
def resend(
    source: Annotated[str, typer.Argument(help="The source's alias.")],
    start: Annotated[str, typer.Option("--from", metavar="TIME", help="ISO 8601; UTC unless it has an offset.")],
    end: Annotated[str, typer.Option("--to", metavar="TIME", help="Included. A date alone means that day's end.")],
    table: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this table, by its name or its paths' folder.")
    ] = None,
    target: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only to this target.")] = None,
    exact: Annotated[
        bool, typer.Option("--exact", help="Also retract what an earlier data folder sent in this range.")
    ] = False,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Send a time range of a source again."""
    from headrace_launcher.cli.resend import resend_range

    with explained(as_json):
        _exit(resend_range(config, source, start, end, table or [], target or [], exact, as_json))


@app.command()
def retract(
    source: Annotated[str, typer.Argument(help="The source's alias.")],
    path: Annotated[str | None, typer.Option(metavar="PATTERN", help="Whole paths; * and ? are wildcards.")] = None,
    start: Annotated[str | None, typer.Option("--from", metavar="TIME", help="Default: from the beginning.")] = None,
    end: Annotated[str | None, typer.Option("--to", metavar="TIME", help="Included. Default: to the end.")] = None,
    deleted: Annotated[bool, typer.Option("--deleted", help="Confirm the deletes that are waiting.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Withdraw values that were sent."""
    from headrace_launcher.cli.retract import Choice, retract_values

    with explained(as_json):
        _exit(retract_values(config, source, Choice(path, start, end, deleted), yes=yes, as_json=as_json))


@app.command()
def backfill(
    source: Annotated[str, typer.Argument(help="The source's alias.")],
    full_speed: Annotated[bool, typer.Option("--full-speed", help="Do not pause, and ignore backFillHours.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until the targets have what the scan found.")] = False,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Start a full scan in the running agent."""
    from headrace_launcher.cli.backfill import start_backfill

    with explained(as_json):
        _exit(start_backfill(config, source, full_speed=full_speed, wait=wait, as_json=as_json))


@app.command()
def unparsed(source: Annotated[str, typer.Argument(help="The source's alias.")], config: Config = None) -> None:
    """Print the MQTT messages that could not be read, as JSON Lines."""
    from headrace_launcher.cli.unparsed import export_unparsed

    with explained():
        export_unparsed(config, source)


@app.command()
def backup(
    file: Annotated[Path, typer.Argument(help="The file to write. An earlier backup there is replaced.")],
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Save this box's state and configuration in one file. The agent may be running."""
    from headrace_launcher.cli.backup.save import save_backup

    with explained(as_json):
        save_backup(config, file, as_json)


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(help="What `headrace backup` wrote, or - for standard input.")],
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Restore a backup. The agent must be stopped."""
    from headrace_launcher.cli.backup.restore import restore_backup

    with explained(as_json):
        restore_backup(config, file, as_json)


app.add_typer(spool_app.group, name="spool")
app.add_typer(service_app.group, name="service", help="Install or remove the systemd or Windows service.")


def main() -> None:
    # gRPC reads these when it is imported, here and in each child. Nothing forks, and its notices are not for users.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    output.prepare()
    app(windows_expand_args=False, prog_name="headrace")
