"""The commands. Each reaches the library through `ki`, which imports a part when it is used."""

from importlib.metadata import version
from typing import Annotated

from typer import Exit, Option, Typer

from keras_interest.cli import backend, inference, output, serving, training

app = Typer(
    help="Rank items from behaviour histories: from a log to a served model.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(asked: bool) -> None:
    if asked:
        output.show(version("keras_interest"))
        raise Exit


@app.callback()
def _options(
    _: Annotated[
        bool, Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
    modules: Annotated[
        list[str] | None,
        Option("--import", metavar="MODULE", help="A module that has a run's own layers."),
    ] = None,
) -> None:
    backend.users_modules[:] = modules or ()


for commands in (training, inference, serving):
    app.add_typer(commands.app)
