"""Results to standard output; messages, warnings and errors to standard error."""

import atexit
import gc
import io
import linecache
import re
import shlex
import sys
import traceback
import warnings
from typing import Any

import click

# A command's arguments and flags by name, as click has parsed them.
Given = dict[str, Any]

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def _remember_traceback(ctx: click.Context, _: click.Parameter, given: bool) -> None:
    ctx.meta["traceback"] = given or ctx.meta.get("traceback")


traceback_flag = click.option(
    "--traceback",
    is_flag=True,
    expose_value=False,
    callback=_remember_traceback,
    help="Show where an error arose.",
)


class BadInput(click.ClickException):
    exit_code = 2


class DataCommand(click.Command):
    """Says how to give several files, where click would only call them unexpected."""

    allow_extra_args = True

    def invoke(self, ctx: click.Context) -> object:
        if ctx.args:
            views = " ".join(
                f"--view {shlex.quote(path)}" for path in (ctx.params["data"], *ctx.args)
            )
            raise ValueError(
                f"{ctx.args[0]!r} is one argument too many. If these are the views' files, write "
                f"{views}; and put quotes around a name with spaces."
            )
        return super().invoke(ctx)


class Commands(click.Group):
    """Turns errors into one message, and warnings into one line each."""

    def add_command(self, cmd: click.Command, name: str | None = None) -> None:
        super().add_command(traceback_flag(cmd), name)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["arguments"] = list(args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        # The garbage collector would spend most of a second on the libraries' long-lived objects.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        shown = ctx.meta["warnings"] = []

        def show(message: Warning | str, *_: object, **__: object) -> None:
            line = " ".join(str(message).split())
            # Every fold would repeat a warning, with other counts in it.
            if all(re.sub(r"\d+", "", line) != re.sub(r"\d+", "", earlier) for earlier in shown):
                shown.append(line)
                tell(f"Warning: {line}")

        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        with warnings.catch_warnings():
            warnings.showwarning = show
            try:
                return super().invoke(ctx)
            except (BrokenPipeError, click.ClickException, click.Abort, click.exceptions.Exit):
                raise
            except Exception as error:
                if ctx.meta.get("traceback"):
                    tell(traceback.format_exc())
                raise _as_message(error) from None


def _as_message(error: Exception) -> click.ClickException:
    lines = (" ".join(line.split()) for line in str(error).strip().split("\n"))
    cause = _printable("\n".join(lines))
    if isinstance(error, OSError) and error.filename:
        return BadInput(_printable(f"{error.filename}: {error.strerror}."))
    if isinstance(error, OSError | MemoryError) or _is_refusal(error):
        return BadInput(cause or "There is not enough memory.")
    return click.ClickException(
        f"This is a bug in kernelweave: {type(error).__name__}: {cause}\n"
        "Please report it, with what the same command prints under --traceback."
    )


def _is_refusal(error: Exception) -> bool:
    """Whether this package raised it on purpose. NumPy's faults are ValueErrors too."""
    *_, (frame, number) = traceback.walk_tb(error.__traceback__)
    line = linecache.getline(frame.f_code.co_filename, number, frame.f_globals).strip()
    is_ours = frame.f_globals.get("__name__", "").startswith("kernelweave.")
    is_raised = not line or line.startswith("raise")  # a worker's source may not be here
    return isinstance(error, ValueError | ImportError) and is_ours and is_raised


def _printable(text: str) -> str:
    """Names come from files, and must not steer the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def tell(message: object) -> None:
    click.echo(_printable(str(message)), err=True)


def show(result: object) -> None:
    click.echo(_printable(str(result)))


def shows_progress(given: Given) -> int:
    return int(given["verbose"] if given["verbose"] is not None else sys.stderr.isatty())


def inform(given: Given, message: str) -> None:
    """Say what was done, unless the command has --quiet."""
    if given["verbose"] is not False:
        tell(message)


def provenance() -> dict[str, Any]:
    """For a report: this command, and the warnings that it has given."""
    meta = click.get_current_context().meta
    return {
        "command": shlex.join(["kernelweave", *meta["arguments"]]),
        "warnings": meta["warnings"],
    }
