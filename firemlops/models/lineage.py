"""A network's training provenance. It is saved with the weights, so a warm start inherits it."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Lineage:
    # Hashes of every image that the network, its teachers or its ancestors trained on.
    images: list[str] = field(default_factory=list)
    teacher: str | None = None
    parent: str | None = None  # the `start` of params.yaml, if it was used
