"""The command's entry point, and the one place where errors become messages."""

import os
import signal
import sys
import traceback

import click

from fraudband.errors import FraudbandError, mask_cards, one_line
from fraudband_cli import file_commands, kafka_commands, registry_commands


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="fraudband")
def fraudband() -> None:
    """Catch the most fraud that a fixed budget of alerts allows.

    \b
    fraudband demo                                           see it work
    fraudband init export.csv                                draft fraudband.toml
    fraudband train export.csv -c fraudband.toml -o m.onnx
    fraudband run -m m.onnx                                  score the Kafka stream
    """


for module in (file_commands, kafka_commands, registry_commands):
    for command in module.COMMANDS:
        fraudband.add_command(command)


def main() -> None:
    # Idle BLAS threads spin, and nothing here has matrices large enough to use them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that drafts are cleared away
    try:
        sys.exit(fraudband.main(standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.UsageError as error:
        _fail(
            f"{error.format_message()} See "
            f"`{error.ctx.command_path if error.ctx else 'fraudband'} --help`.",
            2,
        )
    except (click.Abort, KeyboardInterrupt):
        _fail("interrupted", 130)
    except FraudbandError as error:
        _fail(error, 1)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else error, 1)
    except Exception as error:
        if isinstance(
            error.__cause__ or error.__context__, KeyboardInterrupt
        ):  # DuckDB and numba wrap it
            _fail("interrupted", 130)
        sys.exit(mask_cards(traceback.format_exc()))


def _fail(message: object, status: int) -> None:
    click.echo(f"fraudband: {one_line(message)}", err=True)
    sys.exit(status)
