"""Looking up and constructing the task that a config names."""

import pkgutil
from collections.abc import Sequence
from typing import Any

from vcjax.config.schema import Config
from vcjax.config.task_specs import TASK_SPECS
from vcjax.tasks.base import Task


def get_task_class(task_id: str) -> type[Task]:
    """Return the class that is registered for `task_id` in `TASK_SPECS`."""
    return pkgutil.resolve_name(TASK_SPECS[task_id].entry_point)


def create_task(config: Config, classes: Sequence[str], model: Any = None) -> Task:
    """Validate `config` and construct the task that it names. See `Task.from_config` for the arguments."""
    return get_task_class(config.task).from_config(config, classes, model)
