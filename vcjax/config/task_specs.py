"""The registry of tasks. A new task is a package under `vcjax.tasks` and an entry in `TASK_SPECS`."""

from typing import NamedTuple


class TaskSpec(NamedTuple):
    """A task's registration.

    Attributes:
        entry_point: The `Task` subclass, as `module:class`. It is imported on first use, so that a config can be
            parsed without the training stack.
        unsupported_options: Prefixes of the dotted config keys that must keep their defaults for this task.
    """

    entry_point: str
    unsupported_options: tuple[str, ...] = ()


_DETECTION_OPTIONS = ("data.classes", "augment.scales", "prefinetune.", "vit_weights")
_CLASSIFICATION_OPTIONS = ("augment.mixup", "augment.cutmix", "probe")

DEFAULT_TASK_ID = "classify"

TASK_SPECS = {
    "classify": TaskSpec(
        "vcjax.tasks.classification.task:ClassificationTask",
        (*_DETECTION_OPTIONS, "optimizer.heads_first", "rerank"),
    ),
    "reid": TaskSpec(
        "vcjax.tasks.reid.task:ReidTask",
        (*_DETECTION_OPTIONS, *_CLASSIFICATION_OPTIONS, "optimizer.heads_first", "data.balance"),
    ),
    "detect": TaskSpec(
        "vcjax.tasks.detection.task:DetectionTask",
        (
            *_CLASSIFICATION_OPTIONS,
            "loss.",
            "augment.pad",
            "augment.rotation",
            "augment.erase",
            "data.reduce_to",
            "data.labels",
            "optimizer.heads_first",
            "rerank",
        ),
    ),
    "mae": TaskSpec("vcjax.tasks.self_supervised.mae:MAETask", ("rerank",)),
    "moby": TaskSpec("vcjax.tasks.self_supervised.moby:MoBYTask", ("rerank",)),
}
"""Maps the task id that runs store to its registration."""


def is_supported_key(key: str, task_id: str) -> bool:
    """Return whether the task `task_id` accepts a value other than the default for the dotted config `key`."""
    return task_id not in TASK_SPECS or not key.startswith(TASK_SPECS[task_id].unsupported_options)


def validate_task_id(task_id: str) -> str:
    """Return `task_id` if it is registered, and otherwise raise `ValueError`."""
    if task_id not in TASK_SPECS:
        raise ValueError(f"expected one of {', '.join(TASK_SPECS)}")
    return task_id
