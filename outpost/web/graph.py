"""Lays out a workflow's tasks from left to right."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from outpost.operations.runs import TaskDetail

MAX_TASKS = 300
WIDTH, HEIGHT = 184, 52
_GAP_X, _GAP_Y, _MARGIN = 48, 16, 4

# A task in its own column, or the place in a later column through which its edges pass.
_Stop = tuple[str, int]


class Node(NamedTuple):
    task: TaskDetail
    x: int
    y: int


class Edge(NamedTuple):
    path: str
    done: bool


class Graph(NamedTuple):
    width: int
    height: int
    nodes: list[Node]
    edges: list[Edge]


def graph(tasks: Sequence[TaskDetail]) -> Graph | None:
    """None if there is too much to draw. An edge never crosses a task that it does not touch."""
    if not 0 < len(tasks) <= MAX_TASKS:
        return None
    by_key = {task.key: task for task in tasks}
    reached = {task.key: task.level for task in tasks}
    columns: defaultdict[int, dict[_Stop, list[_Stop]]] = defaultdict(dict)
    for task in tasks:
        columns[task.level][task.key, task.level] = [(key, task.level - 1) for key in task.after]
        for key in task.after:
            # Edges from one task share their way, so only the part beyond it is new.
            for level in range(reached[key] + 1, task.level):
                columns[level][key, level] = [(key, level - 1)]
                reached[key] = level

    def size(stop: _Stop) -> int:
        return HEIGHT if by_key[stop[0]].level == stop[1] else 0

    heights = {n: sum(size(s) + _GAP_Y for s in stops) - _GAP_Y for n, stops in columns.items()}
    tallest = max(heights.values())
    middles: dict[_Stop, int] = {}
    edges = []
    for level, stops in sorted(columns.items()):
        x, y = _left(level), _MARGIN + (tallest - heights[level]) // 2
        # Near what they follow, which keeps crossings few.
        near = {stop: fmean([middles[s] for s in before] or [0]) for stop, before in stops.items()}
        for stop in sorted(stops, key=near.__getitem__):
            middle = middles[stop] = y + size(stop) // 2
            y += size(stop) + _GAP_Y
            for before in stops[stop]:
                start, bend = middles[before], x - _GAP_X // 2
                path = f"M{x - _GAP_X} {start}C{bend} {start} {bend} {middle} {x} {middle}"
                done = by_key[before[0]].status == "finished"
                edges.append(Edge(path if size(stop) else f"{path}h{WIDTH}", done))
    nodes = [Node(t, _left(t.level), middles[t.key, t.level] - HEIGHT // 2) for t in tasks]
    return Graph(_left(len(columns)) - _GAP_X + _MARGIN, tallest + 2 * _MARGIN, nodes, edges)


def _left(level: int) -> int:
    return _MARGIN + level * (WIDTH + _GAP_X)
