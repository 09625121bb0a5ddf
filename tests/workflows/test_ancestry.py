"""Which results a task may read, and what it costs to find out."""

import random
import sys
import tracemalloc

import pytest

from outpost import Workflow

# For task n of `count`: the tasks that it comes after, and the one whose result it reads.
SHAPES = {
    "chain, first": lambda n, count: ([n - 1], 0),
    "chain, half way back": lambda n, count: ([n - 1], max(n - count // 2, 0)),
    "two chains": lambda n, count: ([max(n - 2, 0)], n % 2 if n > 1 else 0),
    "ladder": lambda n, count: ([n - 1, max(n - 2, 0)], n // 2),
    "wide diamonds": lambda n, count: (
        range(n - 99, n) if n % 100 == 0 else [n - n % 100],
        n // 2 if n > 200 else 0,
    ),
}


def workflow_of(parents):
    workflow = Workflow("w")
    for n, after in enumerate(parents):
        workflow.task(key=str(n), after=map(str, after))(lambda ctx: None)
    return workflow


def questions(shape, count):
    tasks = [SHAPES[shape](n, count) for n in range(1, count)]
    workflow = workflow_of([[], *(after for after, _ in tasks)])
    asked = [(str(n), str(read)) for n, (_, read) in enumerate(tasks, 1)]
    return lambda: all(workflow.comes_after(*each) for each in asked)


@pytest.mark.parametrize("shape", SHAPES)
def test_reading_earlier_results_takes_a_few_lines_of_code_a_task(shape):
    ask, left = questions(shape, 10_000), 100 * 10_000

    def count_line(frame, event, argument):
        nonlocal left
        if (left := left - 1) < 0:
            raise AssertionError("more than 100 lines a task")
        return count_line

    before = sys.gettrace()
    sys.settrace(count_line)
    try:
        assert ask()
    finally:
        sys.settrace(before)


def test_the_index_of_a_long_chain_takes_far_less_than_a_bit_a_pair():
    count = 20_000
    ask = questions("ladder", count)
    tracemalloc.start()
    try:
        assert ask()
        assert tracemalloc.get_traced_memory()[1] < count * count / 2 / 8 / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("seed", range(20))
def test_the_answers_are_those_of_a_search_even_as_the_graph_grows(seed, monkeypatch):
    monkeypatch.setattr("outpost.workflows.ancestry._BLOCK", 8)
    chance, workflow, ancestors = random.Random(seed), Workflow("w"), {}
    for key in map(str, range(60)):
        after = chance.sample([*ancestors], min(chance.randrange(4), len(ancestors)))
        workflow.task(key=key, after=after)(lambda ctx: None)
        ancestors[key] = set(after).union(*(ancestors[each] for each in after))
        for _ in range(20):
            one, other = chance.choices([*ancestors], k=2)
            assert workflow.comes_after(one, other) == (other in ancestors[one])
