"""Flags, `RECENTD_*` variables and TOML keys, all derived from the fields of Config."""

import functools
import math
import os
import tomllib
from collections.abc import Callable
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import attrs
import click
from click.core import ParameterSource

from recentd.actors.config import Config, StartupError

T = TypeVar("T")

PREFIX = "RECENTD_"
FIELDS = {field.name: field for field in attrs.fields(Config) if "help" in field.metadata}
SECRETS = {field.name: field.metadata["secret"] for field in attrs.fields(Config) if "secret" in field.metadata}


def config_options(command: Callable[..., T]) -> Callable[..., T]:
    """Gives a click command the daemon's options, and calls it with `config: Config` in their place.

    A flag wins over a variable, and a variable over the file. A StartupError ends the command with one line.
    """

    @functools.wraps(command)
    def configured(*args: Any, config_file: Path | None, **values: Any) -> T:
        source = click.get_current_context().get_parameter_source
        options = {name: values.pop(name) for name in FIELDS}
        given = {name: value for name, value in options.items() if source(name) is not ParameterSource.DEFAULT}
        try:
            return command(*args, config=_combine(given, config_file), **values)
        except StartupError as error:
            raise click.ClickException(str(error)) from None

    defaults = Config()
    decorated: Callable[..., T] = configured
    for name, field in reversed(FIELDS.items()):
        decorated = click.option(
            "--" + name.replace("_", "-"),
            type=_parameter_type(field),
            default=getattr(defaults, name),
            show_default=True,
            envvar=PREFIX + name.upper(),
            show_envvar=True,
            help=field.metadata["help"],
        )(decorated)
    return click.option(
        "--config",
        "config_file",
        type=click.Path(path_type=Path),
        envvar=PREFIX + "CONFIG",
        show_envvar=True,
        help='A TOML file with any of these options, as in `llm_url = "..."`.',
    )(decorated)


def socket_in(file: Path) -> str | None:
    try:
        socket = _read_file(file.expanduser()).get("socket")
    except StartupError as error:
        raise click.ClickException(str(error)) from None
    return str(socket) if socket else None


def _parameter_type(field: "attrs.Attribute[Any]") -> click.ParamType[Any]:
    if get_origin(field.type) is Literal:
        return _Keyword(get_args(field.type), case_sensitive=False)
    kind = (get_args(field.type) or (field.type,))[0]
    bounds = field.metadata["low"], field.metadata["high"]
    types: dict[Any, click.ParamType[Any]] = {
        int: _Whole(*bounds),
        float: _Finite(*bounds),
        Path: _Place(),
        str: _Text(),
    }
    return types[kind]


class _Text(click.ParamType[str]):
    """Without the blanks that pasting leaves, or the carriage return of a variable from a Windows file."""

    name = "text"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return str(value).strip()


class _Keyword(click.Choice[str]):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return super().convert(value.strip(), param, ctx)


class _Whole(click.IntRange):
    name = "integer"


class _Finite(click.FloatRange):
    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


class _Place(click.ParamType[Path]):
    name = "path"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        # An unset shell variable must not quietly mean the current folder.
        if not str(value) or "\0" in str(value):
            self.fail(f"{value!r} is not a path.", param, ctx)
        return Path(os.path.expanduser(value))


def _combine(given: dict[str, Any], file: Path | None) -> Config:
    _refuse_mistyped_variables()
    config = Config(**(_read_file(file.expanduser()) if file else {}) | given)
    secrets: dict[str, Any] = {name: _read_secret(name, config, given) for name in SECRETS}
    return attrs.evolve(config, **secrets)


def _read_secret(name: str, config: Config, given: dict[str, Any]) -> str | None:
    secret, file = os.environ.get(PREFIX + name.upper(), "").strip(), getattr(config, f"{name}_file")
    if file and (not secret or f"{name}_file" in given):
        secret = _read_text(file).strip()
        if not secret:
            raise StartupError(f"{file}: the {SECRETS[name].split()[-1]} file is empty")
    # An HTTP library would refuse such a header, and quote the secret in its error.
    if not (secret.isascii() and secret.isprintable()):
        raise StartupError(f"the {SECRETS[name]} must be one line of ASCII text")
    return secret or None


def _refuse_mistyped_variables() -> None:
    # Only near misses: container platforms set variables such as RECENTD_SERVICE_HOST by themselves.
    known = [name.upper() for name in (*FIELDS, *SECRETS, "config")]
    for variable in os.environ:
        name = variable.removeprefix(PREFIX)
        if name != variable and name not in known and (near := get_close_matches(name.upper(), known, 1, 0.75)):
            raise StartupError(f"unknown variable {variable}; did you mean {PREFIX}{near[0]}?")


def _read_file(file: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(_read_text(file))
    except tomllib.TOMLDecodeError as error:
        raise StartupError(f"{file} is not valid TOML: {error}") from None
    return {key: _read_value(file, key, value) for key, value in table.items()}


def _read_value(file: Path, key: str, value: object) -> Any:
    if key in SECRETS:
        raise StartupError(f"{file}: the {SECRETS[key]} does not go here; set {PREFIX}{key.upper()} or {key}_file")
    if isinstance(value, dict):
        raise StartupError(f"{file}: there is no [{key}] table; every key goes at the top level")
    if key not in FIELDS:
        near = get_close_matches(key.lower(), FIELDS, n=1)
        raise StartupError(f"{file}: unknown key {key!r}" + (f"; did you mean {near[0]!r}?" if near else ""))
    if type(value) not in (str, int, float):
        raise StartupError(f"{file}: {key} must be text or a number")
    try:
        converted = _parameter_type(FIELDS[key]).convert(str(value), None, None)
    except click.BadParameter as error:
        raise StartupError(f"{file}: {key}: {error.message}") from None
    return file.parent / converted if isinstance(converted, Path) else converted


def _read_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise StartupError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise StartupError(f"cannot read {file}: it is not UTF-8 text") from None
