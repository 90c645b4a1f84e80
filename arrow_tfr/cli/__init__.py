"""The `arrow-tfr` command. It parses flags and prints; the library does the work."""

import gc
import sys
import warnings

import typer

from arrow_tfr_errors import OptionError, TFRecordError, TFRecordWarning

from .. import __version__
from . import _browse, _convert, _drift, _index, _inspect, _schema, _upkeep, _verify
from ._flags import CommandWithSections
from ._output import complain, emit

__all__ = ["main"]

_app = typer.Typer(
    name="arrow-tfr",
    help="Look into, check and convert TFRecord files, and keep their schemas.\n\n"
    "Example: arrow-tfr inspect train.tfrecord@16",
    epilog="Exit status: 0 fine, 1 bad data, drift or an incompatible schema, 2 bad usage.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for _command in (
    _inspect.inspect,
    _browse.head,
    _browse.count,
    _browse.ls,
    _convert.convert,
    _index.index,
    _verify.verify,
    _verify.repair,
    _drift.drift,
    _upkeep.history,
    _upkeep.restore,
    _upkeep.compact,
    _upkeep.delete,
    _upkeep.add_columns,
    _upkeep.drop_columns,
    _upkeep.tag,
    _upkeep.untag,
    _upkeep.vacuum,
    _upkeep.recover,
):
    _app.command(cls=CommandWithSections)(_command)
_app.add_typer(_schema.app)


@_app.callback(invoke_without_command=True)
def _version(version: bool = typer.Option(False, "--version", help="Show the version.")) -> None:
    """Print the version and exit, if --version was given."""
    if version:
        emit(__version__)
        raise typer.Exit


def main() -> None:
    """Run the command in sys.argv, and exit. An error is printed as one message on stderr."""
    with warnings.catch_warnings():
        warnings.simplefilter("always", TFRecordWarning)
        warnings.showwarning = lambda message, *_, **__: complain("warning", str(message))
        try:
            _app(prog_name="arrow-tfr")
        except Exception as error:
            complain(
                "error",
                str(error) if isinstance(error, TFRecordError) else f"{type(error).__name__}: {error}",
            )
            status = 2 if isinstance(error, OptionError) else 1
        gc.collect()  # Reads that the error left open give their warnings now, and so in our format.
        sys.exit(status)
