"""Without a kill, every step's effect happens once, under a key that no other step has."""

import random
import shutil

import pytest

from outpost import Retry
from tests.support.waiting import ended, eventually
from tests.worker import random_workflows


@pytest.mark.parametrize("seed", range(4))
def test_through_failures_retries_and_deploys_each_effect_happens_once(queue, project, seed):
    shutil.copy(random_workflows.__file__, project.folder / "jobs.py")
    workflows, plan = random_workflows.draw(seed)
    steps = [step for each in plan.values() for step in each]
    expected = [step.name for step in steps] + [f"{step.name}+" for step in steps if step.inner]
    queue.publish_many({"id": w.name, "handler": w.name, "retry": Retry(40)} for w in workflows)

    for stop_at in sorted(random.Random(seed).sample(range(1, len(expected) * 3 // 4), 4)):
        worker = project.start("worker", "jobs", "--concurrency=3", SEED=str(seed))
        worker.await_event("worker_started")
        eventually(lambda count=stop_at: len(project.marks()) >= count)
        assert worker.stop() == 0
    project.start("worker", "jobs", "--concurrency=3", SEED=str(seed))

    for workflow in workflows:
        assert ended(queue, workflow.name).status == "success"
        results = {task.key: task.result for task in queue.inspect(workflow.name).tasks}
        assert results == {key: [s.name for s in plan[workflow.name, key]] for key in results}
    effects, keys = zip(*map(str.split, project.marks()), strict=True)
    assert sorted(effects) == sorted(expected)
    assert len({*keys}) == len(keys)
    assert any(each.events("job_requeued", reason="interrupted") for each in project.processes)
