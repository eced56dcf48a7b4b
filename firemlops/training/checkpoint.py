"""The state from which an interrupted training resumes."""

from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import torch

from firemlops.core.files import write_atomically


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    input_digest: str  # of everything that the training depends on

    def read(self) -> dict[str, Any] | None:
        """None if the file is missing, corrupt, or from a training with other inputs."""
        try:
            saved = torch.load(self.path, map_location="cpu", weights_only=True)
        except Exception:  # a power cut can truncate the file, which must not stop every later run
            return None
        return saved["state"] if saved["inputs"] == self.input_digest else None

    def write(self, state: dict[str, Any]) -> None:
        torch.save({"inputs": self.input_digest, "state": state}, file := BytesIO())
        write_atomically(self.path, file.getvalue())
