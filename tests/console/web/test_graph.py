from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from console.web.graph import MOST_NODES, WIDTH, Box, lay_out


def boxes(count, current=None):
    return [Box(str(n), "name", "kind", ("line",) * (n % 3), current=n == current) for n in range(count)]


@given(st.lists(st.frozensets(st.integers(0, 11).map(str), max_size=3), min_size=1, max_size=12))
def test_nodes_never_overlap_and_each_lies_below_what_it_needs(wishes):
    needs = {str(n): frozenset(other for other in wish if int(other) < n) for n, wish in enumerate(wishes)}
    graph = lay_out(boxes(len(wishes)), needs)
    placed = {node.box.id: node for node in graph.nodes}
    for first, second in combinations(graph.nodes, 2):
        assert (
            abs(first.x - second.x) >= WIDTH
            or first.y + first.box.height < second.y
            or second.y + second.box.height < first.y
        )
    for name, node in placed.items():
        assert 0 <= node.x <= graph.width - WIDTH and node.y + node.box.height <= graph.height
        assert all(placed[other].y < node.y for other in needs[name])


def test_an_edge_that_a_longer_path_implies_is_left_out():
    assert len(lay_out(boxes(3), {"1": frozenset("0"), "2": frozenset("01")}).edges) == 2


def test_a_long_workflow_is_drawn_around_its_current_node():
    graph = lay_out(boxes(5000, current=4000), {str(n): frozenset([str(n - 1)]) for n in range(1, 5000)})
    assert graph.left_out == 5000 - MOST_NODES and any(node.box.current for node in graph.nodes)
