import pytest
import toy


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return toy.ToyDetector(min_fire_level=0.1).save(tmp_path_factory.mktemp("toy") / "model.onnx")
