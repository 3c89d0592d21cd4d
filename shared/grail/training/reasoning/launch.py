"""Running a course in processes of its own, one for each GPU."""

import os
from pathlib import Path

from grail.core.records import Choices
from grail.core.store import Store
from grail.training.processes import check_gpus, handed_over, joined, run_processes, take_over
from grail.training.reasoning.course import run_course
from grail.training.reasoning.plan import Plan


def launch(plan: Plan, choices: Choices, scratch: Store) -> None:
    variables = {}
    if not plan.on_cpu:
        check_gpus(plan.processes, plan.language.device)
        if plan.processes == 1:  # TRL refuses a single process that sees several GPUs
            variables["CUDA_VISIBLE_DEVICES"] = _gpu(plan.language.device)
    with handed_over(plan.model_dump(), choices, scratch) as folder:
        run_processes(_run_share, folder, plan.processes, variables)


def _gpu(device: str) -> str:
    """As CUDA_VISIBLE_DEVICES names it."""
    index, visible = int(device.partition(":")[2] or 0), os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[index] if visible else str(index)


def _run_share(folder: Path, rank: int, count: int) -> None:
    task, choices, scratch = take_over(folder)
    assert scratch, "the result comes back as the last checkpoint"
    plan = Plan(**task)
    with joined(folder, rank, count, on_cpu=plan.on_cpu):
        run_course(plan, choices, scratch)
