"""Builds networks by name, and saves and loads their weights."""

from dataclasses import asdict
from difflib import get_close_matches
from io import BytesIO
from pathlib import Path
from typing import Any

import timm
import torch
from pydantic import ValidationError

from firemlops.core.files import write_atomically
from firemlops.errors import UserError
from firemlops.models.design import Design, ModelSpec
from firemlops.models.detectors import stock
from firemlops.models.detectors.cam_vgg_ssd import CamVggSsd
from firemlops.models.detectors.ember import AnyTimm, Ember
from firemlops.models.detectors.mobilenetv2_ssd import MobileNetV2Ssd
from firemlops.models.detectors.rep_smoke import RepSmoke
from firemlops.models.detectors.spark import Spark
from firemlops.models.detectors.tiny_eca import TinyEcaL3, TinyEcaL4
from firemlops.models.detectors.v5_cbam import V5Cbam
from firemlops.models.lineage import Lineage
from firemlops.models.network import Network

WEIGHTS_FORMAT = 2
DETECTORS: dict[str, type[Design]] = {
    "spark": Spark,
    "ember": Ember,
    "rep-smoke": RepSmoke,
    "tiny-eca-l3": TinyEcaL3,
    "tiny-eca-l4": TinyEcaL4,
    "v5-cbam": V5Cbam,
    "cam-vgg-ssd": CamVggSsd,
    "mobilenetv2-ssd": MobileNetV2Ssd,
}


def get_design(name: str, options: dict[str, Any] | None = None) -> Design:
    design_class = DETECTORS.get(name) or _find_external_design(name)
    try:
        return design_class.model_validate(options or {})
    except ValidationError as error:
        problem = error.errors()[0]
        option = problem["loc"][0]
        if problem["type"] != "extra_forbidden":
            raise UserError(f"{option} is {problem['input']!r}: {problem['msg']}") from error
        valid_options = ", ".join(design_class.model_fields) or "none"
        raise UserError(f"{name} has no option '{option}'. It has: {valid_options}") from error


def _find_external_design(name: str) -> type[Design]:
    if name.endswith(".pt") or name.startswith("yolo"):
        return stock.Stock
    if timm.is_model(name):
        return AnyTimm
    choices = get_close_matches(name.lower(), DETECTORS) or DETECTORS
    raise UserError(
        f"there is no model named '{name}'. Use {', '.join(choices)}, an Ultralytics model such "
        "as yolo26n, its .pt file, or a timm backbone"
    )


def get_backbone_name(name: str) -> str | None:
    """Return the name of a model's pretrained timm weights."""
    design = get_design(name)
    return name if isinstance(design, AnyTimm) else design.backbone_name


def create_spec(
    name: str, classes: list[str], imgsz: int, options: dict[str, Any] | None = None
) -> ModelSpec:
    """`name` must not be a .pt file. Every option is recorded, so that defaults may change."""
    design = get_design(name, options)
    layout = stock.load_layout(name, len(classes)) if isinstance(design, stock.Stock) else None
    return ModelSpec(name, classes, imgsz, design.model_dump(), layout)


def build_network(spec: ModelSpec, pretrained: bool) -> Network:
    return Network(spec, *get_design(spec.name, spec.options).build(spec, pretrained))


def load_ultralytics_network(path: Path, imgsz: int) -> Network:
    model = stock.read_checkpoint(path)
    spec = ModelSpec(path.name, list(dict(model.names).values()), imgsz, layout=dict(model.yaml))
    network = build_network(spec, pretrained=False)
    try:
        network.load_state_dict(Network(spec, *stock.split_into_parts(model, spec)).state_dict())
    except RuntimeError as error:
        raise UserError(f"{path}: was fused or pruned, and can no longer be trained") from error
    return network.eval()


def save_network(network: Network | None, path: Path) -> None:
    """If `network` is None, the file records that there is none, as for `teacher.model: none`."""
    saved: dict[str, Any] = {"format": WEIGHTS_FORMAT, "spec": None}
    if network:
        state = {name: value.cpu().contiguous() for name, value in network.state_dict().items()}
        saved |= {"spec": asdict(network.spec), "state": state, "lineage": asdict(network.lineage)}
    torch.save(saved, file := BytesIO())
    write_atomically(path, file.getvalue())


def load_network(path: Path) -> Network:
    if network := load_optional_network(path):
        return network
    raise UserError(f"{path}: holds no network")


def load_optional_network(path: Path) -> Network | None:
    error_message = f"{path}: not weights that this release of firemlops can read"
    try:
        saved = torch.load(path, weights_only=True)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from error
    except Exception as error:  # a damaged pickle can raise anything
        raise UserError(f"{error_message}. An Ultralytics file goes in `model`") from error
    if not isinstance(saved, dict) or "format" not in saved:
        raise UserError(error_message)
    if saved["format"] != WEIGHTS_FORMAT:
        raise UserError(f"{error_message}: its format is {saved['format']}, not {WEIGHTS_FORMAT}")
    if saved["spec"] is None:
        return None
    network = build_network(ModelSpec(**saved["spec"]), pretrained=False)
    network.load_state_dict(saved["state"])
    network.lineage = Lineage(**saved["lineage"])
    return network.eval()
