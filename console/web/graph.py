"""Lay out a workflow as a graph, in layers from top to bottom. A template draws it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

WIDTH, LANE, GAP_X, GAP_Y, MARGIN = 264, 8, 20, 30, 3
LINE, PADDING = 19, 16
MOST_NODES = 60


@dataclass(frozen=True)
class Box:
    """What the graph says of one node. `lines` go under its name."""

    id: str
    name: str
    kind: str
    lines: tuple[str, ...] = ()
    action_class: str = ""
    state: str = ""
    current: bool = False

    @property
    def height(self) -> int:
        return PADDING + LINE * (2 + len(self.lines))


@dataclass(frozen=True)
class Placed:
    box: Box
    x: int
    y: int

    @property
    def lines(self) -> list[tuple[int, str]]:
        return [(PADDING + 6 + LINE * row, text) for row, text in enumerate(self.box.lines, start=2)]

    @property
    def last_line(self) -> int:
        return self.lines[-1][0] if self.lines else PADDING + 5 + LINE


@dataclass(frozen=True)
class Graph:
    width: int
    height: int
    nodes: tuple[Placed, ...]
    edges: tuple[str, ...]  # SVG paths
    left_out: int
    node_width: int = WIDTH

    @property
    def wide(self) -> bool:
        """Whether some nodes stand side by side."""
        return self.width > 2 * WIDTH


# A node's id, or the place where an edge passes through a layer: its two ends and that layer.
Slot = str | tuple[str, str, int]


def lay_out(boxes: Sequence[Box], needs: Mapping[str, frozenset[str]]) -> Graph:
    """Lay out boxes, given in the order in which they run. A very long workflow is cut to the current node's part."""
    current = next((position for position, box in enumerate(boxes) if box.current), 0)
    first = max(0, min(current - MOST_NODES // 2, len(boxes) - MOST_NODES))
    shown = {box.id: box for box in boxes[first : first + MOST_NODES]}
    parents = _direct_parents(list(shown), needs)
    layers, routes = _layers(parents)

    def width_of(slot: Slot) -> int:
        return WIDTH if isinstance(slot, str) else LANE

    widths = [sum(map(width_of, layer)) + GAP_X * (len(layer) - 1) for layer in layers]
    width = max(widths, default=0) + 2 * MARGIN
    above = defaultdict(list)
    for route in routes:
        for upper, lower in pairwise(route):
            above[lower].append(upper)

    spans: dict[Slot, tuple[int, int, int]] = {}  # centre, top, bottom
    y = MARGIN
    for layer, layer_width in zip(layers, widths, strict=True):
        # Each goes under the middle of what feeds it, which keeps most edges from crossing.
        layer.sort(key=lambda slot: fmean(spans[upper][0] for upper in above[slot]) if above[slot] else 0)
        height = max(shown[slot].height for slot in layer if isinstance(slot, str))
        x = (width - layer_width) // 2
        for slot in layer:
            spans[slot] = (x + width_of(slot) // 2, y, y + (shown[slot].height if isinstance(slot, str) else height))
            x += width_of(slot) + GAP_X
        y += height + GAP_Y

    return Graph(
        width=width,
        height=max(0, y - GAP_Y + MARGIN),
        nodes=tuple(Placed(box, spans[box.id][0] - WIDTH // 2, spans[box.id][1]) for box in shown.values()),
        edges=tuple(_path([spans[slot] for slot in route]) for route in routes),
        left_out=len(boxes) - len(shown),
    )


def _direct_parents(order: list[str], needs: Mapping[str, frozenset[str]]) -> dict[str, list[str]]:
    """Map each node to its parents, leaving out each edge that a longer path already implies."""
    ancestors: dict[str, set[str]] = {}
    parents = {}
    for node in order:
        needed = [other for other in ancestors if other in needs.get(node, ())]
        implied = {ancestor for other in needed for ancestor in ancestors[other]}
        parents[node] = [other for other in needed if other not in implied]
        ancestors[node] = implied | set(needed)
    return parents


def _layers(parents: dict[str, list[str]]) -> tuple[list[list[Slot]], list[list[Slot]]]:
    depth: dict[str, int] = {}
    layers: dict[int, list[Slot]] = defaultdict(list)
    routes: list[list[Slot]] = []
    for node, feeders in parents.items():
        depth[node] = max((depth[feeder] + 1 for feeder in feeders), default=0)
        layers[depth[node]].append(node)
        for feeder in feeders:
            lanes = [(feeder, node, level) for level in range(depth[feeder] + 1, depth[node])]
            for lane in lanes:
                layers[lane[2]].append(lane)
            routes.append([feeder, *lanes, node])
    return [layers[level] for level in sorted(layers)], routes


def _path(spans: list[tuple[int, int, int]]) -> str:
    parts = [f"M{spans[0][0]} {spans[0][2]}"]
    for (x, _, bottom), (next_x, top, _) in pairwise(spans):
        bend = top - GAP_Y // 2
        parts.append(f"V{max(bottom, top - GAP_Y)}C{x} {bend} {next_x} {bend} {next_x} {top - 6}")
    return "".join(parts) + "v5"
