"""The base class, field types and loader that all settings files share."""

from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, ValidationError

from ..errors import UserError
from .yaml_files import read_yaml

Fraction = Annotated[float, Field(ge=0, le=1)]
NonNegativeFloat = Annotated[float, Field(ge=0)]
NonNegativeInt = Annotated[int, Field(ge=0)]
PositiveInt = Annotated[int, Field(gt=0)]
PositiveFloat = Annotated[float, Field(gt=0)]
NonEmptyString = Annotated[str, Field(min_length=1)]


def _create_none_keyword(keyword: str) -> tuple[BeforeValidator, PlainSerializer]:
    return (
        BeforeValidator(lambda value: None if str(value).lower() == keyword else value),
        PlainSerializer(lambda value: keyword if value is None else value, when_used="json"),
    )


type Auto[T] = Annotated[
    T | None, *_create_none_keyword("auto")
]  # None selects the detector's default
type OrNone[T] = Annotated[T | None, *_create_none_keyword("none")]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def load_settings[SectionT: Section](path: Path, model: type[SectionT]) -> SectionT:
    try:
        return model.model_validate(read_yaml(path))
    except ValidationError as error:
        problems = {_format_key(problem["loc"]): problem for problem in reversed(error.errors())}
        messages = (_describe_problem(key, problem, model) for key, problem in problems.items())
        raise UserError(f"{path}: {'; '.join(messages)}") from None


def _describe_problem(key: str, problem: Mapping[str, Any], model: type[Section]) -> str:
    if problem["type"] == "extra_forbidden":
        parent, separator, name = key.rpartition(".")
        matches = get_close_matches(name, _list_field_names(model, parent), n=1)
        hint = f" (did you mean '{parent}{separator}{matches[0]}'?)" if matches else ""
        return f"unknown key '{key}'{hint}"
    if problem["type"] == "missing":
        return f"missing key '{key}'"
    if "[key]" in problem["loc"]:
        return f"unknown key '{key}' (not a metric that this rule can take)"
    if problem["type"] == "model_type":
        return f"{key or 'the file'} must hold `key: value` lines"
    if not key:
        return str(problem["ctx"]["error"])
    if key.endswith("webhook"):  # the value may be a secret URL
        return f"{key}: {problem['msg']}"
    return f"{key} is {problem['input']!r}: {problem['msg']}"


def _list_field_names(model: Any, key: str) -> list[str]:
    """List the fields of the section at the dotted `key`, also inside a mapping or a list."""
    for part in filter(None, key.split(".")):
        fields = getattr(model, "model_fields", None)
        model = fields[part].annotation if fields else next(reversed(get_args(model)), None)
    return list(getattr(model, "model_fields", ()))


def _format_key(location: tuple[int | str, ...]) -> str:
    # Pydantic adds bracketed parts, such as `[key]`, that are not in the user's file.
    return ".".join(str(part) for part in location if "[" not in str(part))
