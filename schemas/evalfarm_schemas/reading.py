"""Reads the YAML and JSON files that users write, and words what is wrong with them."""

import difflib
import itertools
import json
import re
import types
import typing
from collections.abc import Hashable
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, JsonValue, ValidationError
from pydantic_core import ErrorDetails

from evalfarm_schemas.base import NAME_PATTERN
from evalfarm_schemas.errors import ConfigError, LimitError

MAX_FILE_BYTES = 8 << 20
MAX_YAML_BYTES = 1 << 20
MAX_DEPTH = 40
MAX_VALUES = 200_000
JS_TAG = "tag:yaml.org,2002:js"
JS_KEY = "$js"
_SURROGATE = re.compile("[\ud800-\udfff]")

Model = TypeVar("Model", bound=BaseModel)


class _Loader(yaml.SafeLoader):
    """Refuses repeated keys, of which YAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"`{key.value}` is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        mapping = super().construct_mapping(node, deep)
        # Merge keys multiply a mapping's entries before any size could be checked.
        node.value = list({id(key): (key, value) for key, value in node.value}.values())
        return mapping


# dsh patches may hold `!!js` expressions, which only dsh evaluates.
_Loader.add_constructor(JS_TAG, lambda loader, node: {JS_KEY: node.value})
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    if len(content) > limit:
        raise LimitError(f"{path}: larger than the limit of {limit >> 20} MiB.")
    return content


def read_text(path: Path) -> str:
    try:
        return read_bytes(path, MAX_YAML_BYTES).decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None


def read_data(path: Path) -> Any:
    """The content of a JSON file or, under any other suffix, a YAML file."""
    if path.suffix.lower() == ".json":
        return parse_json(read_bytes(path), str(path))
    return parse_yaml(read_bytes(path, MAX_YAML_BYTES), str(path))


def parse_json(content: bytes, source: str) -> Any:
    try:
        data = json.loads(content)
    except json.JSONDecodeError as error:
        raise ConfigError(f"{source}, line {error.lineno}: not valid JSON ({error.msg}).") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{source}: not UTF-8 text. Save it as UTF-8.") from None
    except ValueError as error:
        raise ConfigError(f"{source}: not valid JSON ({error}).") from None
    except RecursionError:
        raise _too_deep(source) from None
    return bounded(data, source)


def parse_yaml(content: bytes | str, source: str) -> Any:
    try:
        data = yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        pasted = b"\xc2\xa0" in (content if isinstance(content, bytes) else content.encode())
        hint = " The file holds a no-break space, which YAML takes for a letter." if pasted else ""
        raise ConfigError(f"{source}{line}: not valid YAML ({error.problem}).{hint}") from None
    except yaml.YAMLError:
        raise ConfigError(f"{source}: not UTF-8 text. Save it as UTF-8.") from None
    except ValueError as error:
        raise ConfigError(f"{source}: not valid YAML ({error}).") from None
    except RecursionError:
        raise _too_deep(source) from None
    return bounded(data, source)


def validated(model: type[Model], data: Any, source: str) -> Model:
    """`data` as a `model`, or one error that names the source, each bad key and its fix."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problems = error.errors()
        # A misspelt key also shows as a missing one, and the spelling is the cause.
        misspelt = {problem["loc"][:-1] for problem in problems if problem["type"] == "extra_forbidden"}
        causes = [p for p in problems if p["type"] != "missing" or p["loc"][:-1] not in misspelt]
        raise ConfigError(f"{source}: " + " ".join(_explain(model, problem) for problem in causes[:5])) from None


def did_you_mean(word: str, choices: typing.Iterable[str]) -> str:
    valid = sorted(choices)
    nearest = difflib.get_close_matches(word.strip().lower(), valid, n=1, cutoff=0.5)
    return f"Did you mean `{nearest[0]}`?" if nearest else f"Choose from: {', '.join(valid[:30])}."


def _too_deep(source: str) -> LimitError:
    return LimitError(f"{source}: nested deeper than the limit of {MAX_DEPTH} levels.")


def bounded(data: Any, source: str) -> Any:
    """Counts values as they would be expanded, since a few YAML aliases can stand for billions."""
    level, count, characters = [data], 0, 0
    for _ in range(MAX_DEPTH):
        texts = [value for value in level if isinstance(value, str)]
        if (characters := characters + sum(map(len, texts))) > MAX_FILE_BYTES:
            raise LimitError(f"{source}: expands past the limit of {MAX_FILE_BYTES >> 20} MiB.")
        if not (text := "".join(texts)).isascii() and _SURROGATE.search(text):
            raise ConfigError(f"{source}: holds half of a surrogate pair. Write the character itself instead.")
        holders = [value for value in level if isinstance(value, (dict, list))]
        if (count := count + sum(map(len, holders))) > MAX_VALUES:
            raise LimitError(f"{source}: holds more than the limit of {MAX_VALUES:,} values.")
        values = [holder.values() for holder in holders if isinstance(holder, dict)]
        if not (level := [*itertools.chain(*holders, *values)]):
            return data
    raise _too_deep(source)


def _explain(model: type[BaseModel], problem: ErrorDetails) -> str:
    location, kind, given = problem["loc"], problem["type"], problem["input"]
    where = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location).lstrip(".")
    if kind == "extra_forbidden":
        return f"unknown key `{where}`. {did_you_mean(str(location[-1]), _keys_at(model, location[:-1]))}"
    if kind == "missing":
        return f"`{where}` is missing; add it."
    if kind == "model_type":
        return f"{f'`{where}` ' if where else ''}should hold keys and values, such as `name: value`."
    message = problem["msg"].removeprefix("Value error, ").rstrip(".")
    if problem.get("ctx", {}).get("pattern") == NAME_PATTERN:
        message = "a name has up to 128 letters, digits, `.`, `_` and `-`, and starts with a letter or digit"
    if kind != "value_error" and isinstance(given, str | int | float):
        message += f" (got {given!r:.80})"
    message += "" if message.endswith("?") else "."
    return f"`{where}`: {message}" if where else message


def _keys_at(annotation: Any, location: tuple[int | str, ...]) -> list[str]:
    return [key for found in types_at(annotation, location) if _is_model(found) for key in found.model_fields]


def types_at(annotation: Any, location: tuple[int | str, ...]) -> list[Any]:
    """What a model may hold at that place, apart from null."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return types_at(arguments[0], location)
    if origin in (typing.Union, types.UnionType):
        return [found for option in arguments if option is not types.NoneType for found in types_at(option, location)]
    if not location or annotation is JsonValue:
        return [annotation]
    if origin in (list, dict):
        return types_at(arguments[-1], location[1:])
    field = annotation.model_fields.get(str(location[0])) if _is_model(annotation) else None
    return types_at(field.annotation, location[1:]) if field else []


def _is_model(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, BaseModel)
