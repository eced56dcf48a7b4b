import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from helpers import CHECKOUT, CLASSES, build_untrained_network, read_split_records

from firemlops import Detector
from firemlops.errors import UserError
from firemlops.evaluation.gate import find_gate_violations
from firemlops.evaluation.scoring import evaluate_models
from firemlops.models import zoo
from firemlops.training.embedding_network import export_embedding_network
from firemlops.training.onnx_export import compute_max_difference, export_network
from firemlops.training.onnx_tracing import trace_to_onnx
from firemlops.training.settings import ExportSettings
from firemlops.workspace.scaffold import load_preset_params

PARAMS = load_preset_params("demo")


@pytest.fixture(scope="module")
def val(scenes):
    return read_split_records(scenes, "val")


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    return zoo.build_network(zoo.create_spec("spark", CLASSES, 96), pretrained=True).eval()


@pytest.fixture(scope="module")
def model_file(network, val, scenes, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.onnx"
    path.write_bytes(export_network(network, val, scenes, PARAMS.export))
    return path


@pytest.mark.filterwarnings("error")
def test_torch_still_has_the_tracing_exporter_with_dynamic_axes():
    """If this fails after a torch upgrade, change `trace_to_onnx` to `dynamo=True`."""
    layer = torch.nn.Conv1d(1, 1, 1)
    model = trace_to_onnx(layer, torch.zeros(2, 1, 3), ["batch", "channels", "width"], ["output"])
    assert [opset.version for opset in onnx.load_from_string(model).opset_import] == [18]
    inputs = torch.rand(5, 1, 7)
    (output,) = onnxruntime.InferenceSession(model).run(["output"], {"images": inputs.numpy()})
    assert output == pytest.approx(layer(inputs).detach().numpy(), abs=1e-6)


@pytest.mark.slow
def test_the_file_has_dynamic_shapes_its_metadata_and_no_local_path(model_file):
    graph = onnx.load(model_file).graph
    shapes = {
        value.name: [axis.dim_param or axis.dim_value for axis in value.type.tensor_type.shape.dim]
        for value in (*graph.input, *graph.output)
    }
    assert shapes == {
        "images": ["batch", "height", "width", 3],
        "boxes": ["batch", "cells", 4],
        "scores": ["batch", "cells", 2],
    }
    detector = Detector(model_file)
    assert (detector.classes, detector.imgsz, list(detector.thresholds)) == (CLASSES, 96, CLASSES)
    assert 5e5 < detector.info.params < 1e6 and detector.info.gflops > 0
    assert bytes(CHECKOUT) not in model_file.read_bytes()


@pytest.mark.slow
def test_an_untrained_model_fails_the_demo_floors(model_file, scenes):
    test = read_split_records(scenes, "test")
    (evaluation,) = evaluate_models([model_file], test, scenes, PARAMS.evaluate)
    messages = str(find_gate_violations(evaluation.metrics, None, PARAMS.gate))
    assert all(f"(gate.floors.{name})" in messages for name in ("f1", "ap50", "ap"))


@pytest.mark.slow
def test_a_different_network_exceeds_the_tolerance(model_file):
    other, batch = build_untrained_network("spark"), np.full((1, 96, 96, 3), 200, np.uint8)
    assert compute_max_difference(other, Detector(model_file), [batch]) > PARAMS.export.tolerance


@pytest.mark.slow
def test_exceeding_the_tolerance_fails_the_export(network, val, scenes):
    with pytest.raises(UserError, match=r"more than export\.tolerance \(1e-30\)"):
        export_network(network, val, scenes, ExportSettings(tolerance=1e-30))


@pytest.mark.slow
def test_embeddings_keep_the_values_that_workspaces_have_stored():
    y, x = np.mgrid[:128, :128]
    image = np.stack([x * y % 256, 2 * x, (x + 3 * y) % 256], 2).astype(np.uint8)
    session = onnxruntime.InferenceSession(export_embedding_network(128))
    layout, subject = session.run(None, {"images": np.stack([image, image[:, ::-1]])})
    assert layout[0, ::200] == pytest.approx([-0.02994, -0.01453, -0.03819, 0.04437], abs=1e-4)
    assert subject[0, ::50] == pytest.approx([0.09312, 0.04213, 0.01387, 0.11325], abs=1e-4)
