"""Reads users' YAML files, within limits that also hold once aliases are expanded."""

from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.composer import Composer
from ruamel.yaml.events import AliasEvent
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from ..errors import UserError

MAX_YAML_BYTES = 4 * 2**20
MAX_YAML_VALUES = 200_000
MAX_YAML_DEPTH = 50
_DEPTH_LIMIT = f"{MAX_YAML_DEPTH} levels of nesting"
_SIZE_LIMIT = f"{MAX_YAML_BYTES >> 20} MiB"
_TAG_PREFIX = "tag:yaml.org,2002:"


def read_yaml(path: Path) -> Any:
    """Keys keep their spelling: `3` is an integer, but `03`, `1.10` and `true` are strings."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Composer = _LimitedComposer
    try:
        with path.open("rb") as file:
            stream = BytesIO(content := file.read(MAX_YAML_BYTES + 1))
        if len(content) > MAX_YAML_BYTES:
            raise _LimitError(_SIZE_LIMIT)
        stream.name = str(path)  # for the position in a syntax error
        return yaml.load(stream)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from error
    except _LimitError as error:
        raise UserError(f"{path}: over the limit of {error} in a YAML file") from None
    # ruamel lets the others escape, for values such as `2024-13-45` and `!!bool x`.
    except (YAMLError, ValueError, TypeError, LookupError, AssertionError, OverflowError) as error:
        raise UserError(f"{path}: not valid YAML: {error}") from error


class _LimitError(Exception):
    pass


class _ExpandedSize(NamedTuple):
    value_count: int
    character_count: int
    depth: int


class _LimitedComposer(Composer):
    """Measures each node as it is parsed, before any merge or caller can expand its aliases."""

    def __init__(self, loader: Any = None) -> None:
        super().__init__(loader)
        self.warn_double_anchors = False  # YAML allows an anchor's name to be used again
        self._sizes: dict[Node, _ExpandedSize] = {}
        self._value_count = self._character_count = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.depth >= MAX_YAML_DEPTH:
            raise _LimitError(_DEPTH_LIMIT)
        is_alias = self.parser.check_event(AliasEvent)
        node = super().compose_node(parent, index)
        if not is_alias:
            self._sizes[node] = self._measure_node(node)
        # A node has no size yet if the alias is inside it.
        if node not in self._sizes or self.depth + self._sizes[node].depth > MAX_YAML_DEPTH:
            raise _LimitError(_DEPTH_LIMIT)
        is_leaf = is_alias or isinstance(node, ScalarNode)
        self._value_count += self._sizes[node].value_count if is_leaf else 1
        self._character_count += self._sizes[node].character_count if is_leaf else 0
        if self._value_count > MAX_YAML_VALUES:
            raise _LimitError(f"{MAX_YAML_VALUES:,} values, with aliases expanded,")
        if self._character_count > MAX_YAML_BYTES:
            raise _LimitError(f"{_SIZE_LIMIT}, with aliases expanded,")
        is_key = isinstance(parent, MappingNode) and index is None
        if is_key and isinstance(node, ScalarNode) and not _keeps_spelling(node):
            node = ScalarNode(f"{_TAG_PREFIX}str", node.value, node.start_mark, node.end_mark)
            self._sizes[node] = self._measure_node(node)
        return node

    def _measure_node(self, node: Node) -> _ExpandedSize:
        if isinstance(node, ScalarNode):
            return _ExpandedSize(1, len(node.value), 1)
        is_mapping = isinstance(node, MappingNode)
        children = [child for pair in node.value for child in pair] if is_mapping else node.value
        sizes = [self._sizes[child] for child in children]
        return _ExpandedSize(
            1 + sum(size.value_count for size in sizes),
            sum(size.character_count for size in sizes),
            1 + max((size.depth for size in sizes), default=0),
        )


def _keeps_spelling(key: ScalarNode) -> bool:
    kind = str(key.tag).removeprefix(_TAG_PREFIX)
    is_plain_integer = key.value.isdecimal() and (key.value == "0" or key.value[0] != "0")
    return kind in ("str", "merge") or (kind == "int" and is_plain_integer)
