"""Computes image embeddings, and stores them in a cache that is safe to delete."""

from collections.abc import Callable, Sequence
from functools import partial
from io import BytesIO
from pathlib import Path
from uuid import uuid4

import cv2
import numpy as np
import onnxruntime

from firemlops.core.files import write_atomically
from firemlops.core.images import read_rgb
from firemlops.core.parallel import call_capturing_error, map_chunks
from firemlops.data.catalog.records import Record
from firemlops.errors import UserError

CACHE_NAME = "looks-1"  # raise the number when embeddings are computed differently
_EMBEDDINGS_FILE = f"{CACHE_NAME}.npy"
INPUT_SIDE = 128
_MARGIN = 0.1  # cropped from each side, to drop captions, bars and rotated copies' black corners
_COLOUR_LEVELS = 6
_COLOUR_WEIGHT = 0.4
EMBEDDING_DTYPE = np.dtype(
    [
        ("sha256", "S64"),
        ("layout", np.float16, 768),  # spatial features; see `compute_layout_similarity`
        ("content", np.float16, 192 + _COLOUR_LEVELS**3),  # pooled features and colour histogram
        ("brightness", np.float32),
    ]
)


def _open_network(file: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # batches run in parallel threads instead
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])


class EmbeddingCache:
    def __init__(
        self, root: Path, cache_directory: Path, get_network_file: Callable[[], Path]
    ) -> None:
        self._root, self._directory = root, cache_directory
        self._get_network_file = get_network_file
        self._rows: dict[str, tuple[np.ndarray, int]] = {}
        self._blank_hashes: set[str] = set()
        for shard in self._directory.glob("*.npy"):
            self._add_shard(np.load(shard))

    def compute_missing(self, records: Sequence[Record]) -> dict[str, str]:
        """Embed the images that are not cached. Return an error message, by hash, for failures."""
        missing = list({r.sha256: r for r in records if r.sha256 not in self._rows}.values())
        if not missing:
            return {}
        compute_batch = partial(self._compute_batch, _open_network(self._get_network_file()))
        results = list(map_chunks(compute_batch, missing, 8, "grouping"))
        shard = np.concatenate([embeddings for embeddings, _ in results])
        _write_shard(self._directory / f"{uuid4().hex}.npy", shard)
        self._add_shard(shard)
        return {sha256: cause for _, failures in results for sha256, cause in failures.items()}

    def get_embeddings(self, records: Sequence[Record]) -> np.ndarray:
        embeddings = np.zeros(len(records), EMBEDDING_DTYPE)
        for index, record in enumerate(records):
            if record.sha256 in self._rows or record.sha256 not in self._blank_hashes:
                shard, row = self._rows[record.sha256]
                embeddings[index] = shard[row]
        return embeddings

    def compute_embeddings(self, records: Sequence[Record]) -> np.ndarray:
        """Raise `UserError` if an image that is not cached cannot be decoded."""
        if failures := self.compute_missing(records):
            raise UserError(min(failures.values()))
        return self.get_embeddings(records)

    def compute_content_vectors(self, records: Sequence[Record]) -> np.ndarray:
        vectors = self.compute_embeddings(records)["content"].astype(np.float32)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def save_embeddings(self, records: Sequence[Record], directory: Path) -> None:
        """Write the cached embeddings of `records`, to keep them when the images are deleted."""
        cached = [record for record in records if record.sha256 in self._rows]
        _write_shard(directory / _EMBEDDINGS_FILE, self.get_embeddings(cached))

    def load_embeddings(self, records: Sequence[Record], directory: Path) -> None:
        """Read what `save_embeddings` wrote. A record without an embedding gets zeros."""
        if (directory / _EMBEDDINGS_FILE).exists():
            self._add_shard(np.load(directory / _EMBEDDINGS_FILE))
        self._blank_hashes.update(record.sha256 for record in records)

    def _add_shard(self, shard: np.ndarray) -> None:
        self._rows |= {key.decode(): (shard, row) for row, key in enumerate(shard["sha256"])}

    def _compute_batch(
        self, network: onnxruntime.InferenceSession, records: Sequence[Record]
    ) -> tuple[np.ndarray, dict[str, str]]:
        results = {r.sha256: call_capturing_error(self._read_thumbnail, r) for r in records}
        failures = {key: result for key, result in results.items() if isinstance(result, str)}
        images = {key: result for key, result in results.items() if not isinstance(result, str)}
        embeddings = np.empty(len(images), EMBEDDING_DTYPE)
        if images:
            batch = np.stack([view for rgb in images.values() for view in (rgb, cv2.flip(rgb, 1))])
            embeddings["layout"], features = network.run(None, {"images": batch})
            colours = np.stack([_compute_colour_histogram(rgb) for rgb in images.values()])
            weighted = [features * (1 - _COLOUR_WEIGHT) ** 0.5, colours * _COLOUR_WEIGHT**0.5]
            embeddings["content"] = np.hstack(weighted)
            embeddings["brightness"] = [sum(cv2.mean(rgb)) / (3 * 255) for rgb in images.values()]
            embeddings["sha256"] = list(images)
        return embeddings, failures

    def _read_thumbnail(self, record: Record) -> np.ndarray:
        short_side = min(record.width, record.height)
        reduction = next((factor for factor in (8, 4, 2) if short_side / factor >= INPUT_SIDE), 1)
        rgb = read_rgb(self._root / record.path, reduction)
        top, left = (int(side * _MARGIN) for side in rgb.shape[:2])
        crop = rgb[top : len(rgb) - top, left : rgb.shape[1] - left]
        # Averaging whole 2x2 blocks is several times faster than averaging fractions of pixels.
        doubled = cv2.resize(crop, (2 * INPUT_SIDE, 2 * INPUT_SIDE))
        return cv2.resize(doubled, (INPUT_SIDE, INPUT_SIDE), interpolation=cv2.INTER_AREA)


def _write_shard(path: Path, shard: np.ndarray) -> None:
    np.save(buffer := BytesIO(), shard)
    write_atomically(path, buffer.getvalue())


def _compute_colour_histogram(rgb: np.ndarray) -> np.ndarray:
    counts = cv2.calcHist([rgb], [0, 1, 2], None, [_COLOUR_LEVELS] * 3, [0, 256] * 3).ravel()
    return np.sqrt(counts / counts.sum())
