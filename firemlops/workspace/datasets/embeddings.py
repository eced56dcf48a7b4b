"""Connects the embedding cache to a workspace, and to the network that computes embeddings."""

from pathlib import Path

from platformdirs import user_cache_path

from firemlops.core.files import write_atomically
from firemlops.data.embedding_cache import CACHE_NAME, INPUT_SIDE, EmbeddingCache
from firemlops.workspace import Workspace


def open_embedding_cache(workspace: Workspace) -> EmbeddingCache:
    return EmbeddingCache(workspace.root, workspace.state / CACHE_NAME, get_embedding_network_file)


def get_embedding_network_file() -> Path:
    """The ONNX file is exported on first use, so that later imports need no torch."""
    file = user_cache_path("firemlops") / f"{CACHE_NAME}.onnx"
    if not file.exists():
        from firemlops.training.embedding_network import export_embedding_network

        write_atomically(file, export_embedding_network(INPUT_SIDE))
    return file
