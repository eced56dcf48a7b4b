"""Reads the zones file, which lists each camera's safe zones."""

from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict, field_validator

from ..core.settings import PositiveInt, Section, load_settings
from ..errors import UserError
from .zones import SafeZones

MAX_FILE_BYTES = 2**20


class _CameraSettings(Section):
    size: tuple[PositiveInt, PositiveInt] | None = None
    zones: list[list[float | tuple[float, float]]]


class _ZonesFile(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    format: Literal[1] = 1
    cameras: dict[str, _CameraSettings]

    @field_validator("cameras", mode="before")
    @classmethod
    def _check_distinct_names(cls, cameras: Any) -> Any:
        if isinstance(cameras, dict) and len(set(map(str, cameras))) < len(cameras):
            raise ValueError("a camera is listed twice, with and without quotes")
        return cameras


def read_zones(path: Path) -> dict[str, SafeZones]:
    if path.is_file() and path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"{path}: over the limit of {MAX_FILE_BYTES >> 20} MiB")
    zones_by_camera = {}
    for name, camera in load_settings(path, _ZonesFile).cameras.items():
        try:
            zones_by_camera[name] = SafeZones(camera.zones, camera.size)
        except UserError as error:
            raise UserError(f"{path}: camera '{name}', {error}") from None
    return zones_by_camera
