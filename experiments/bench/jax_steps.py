"""vcjax's training and inference steps as benchmark functions, on batches that are already on the device."""

import dataclasses
import types
from typing import Any

import flax.linen as nn
import jax
import numpy as np

import vcjax
from experiments.bench import inputs
from experiments.bench.cases import Case
from experiments.bench.timing import BenchmarkFn
from vcjax.config.schema import Config
from vcjax.models.variables import init_variables, list_layer_groups
from vcjax.ops import dispatch
from vcjax.ops.devices import Devices
from vcjax.recipes.defaults import get_vit_finetune_config
from vcjax.tasks.base import Batch, Task, Variables
from vcjax.tasks.registry import get_task_class
from vcjax.train.program import TrainingProgram
from vcjax.train.step import TrainState, create_train_state


def get_config_overrides(case: Case) -> dict[str, Any]:
    """Return the overrides of the model's recipe that apply `case` and give vcjax and PyTorch the same workload."""
    recipe = vcjax.recipe(case.model)
    overrides: dict[str, Any] = {
        "image_size": case.image_size,
        "batch_size": case.batch_size,
        "precision": case.precision,
        "pretrained": case.pretrained and recipe.pretrained,
    }
    if recipe.optimizer.name == "sgd":  # SGD would be cheaper than the AdamW of the PyTorch step
        overrides["optimizer.name"] = "adamw"
    if get_task_class(recipe.task).uses_boxes:
        overrides |= {"augment.scales": (1,), "augment.random_crop": False}
    if case.model.startswith("cascade_rcnn_"):
        if case.kind == "static":  # has no PyTorch baseline, so it matches the default training run
            overrides["augment.random_crop"] = recipe.augment.random_crop
        else:  # matches torchvision's Faster R-CNN
            overrides |= {"model_args.stages": 1, "model_args.head": "dense"}
        overrides["model_args.frozen_norm"] = True
    return overrides


def build_case_config(case: Case) -> Config:
    """Return the training config of `case`."""
    recipe = get_vit_finetune_config(case.model) if case.model.endswith("dinov2") else vcjax.recipe(case.model)
    return recipe.override(get_config_overrides(case))


def create_model(config: Config) -> Any:
    """Return the model of `config`, with as many classes as the synthetic inputs have."""
    task_class = get_task_class(config.task)
    class_count = inputs.NUM_DETECTION_CLASSES if task_class.uses_boxes else inputs.NUM_CLASSES
    return task_class.build_model(config, ["class"] * class_count)


def extract_model_fields(model: Any) -> Any:
    """Return the fields of a Linen module as nested namespaces, which can be unpickled without JAX."""
    fields = {}
    for field in dataclasses.fields(model):
        value = getattr(model, field.name)
        fields[field.name] = extract_model_fields(value) if isinstance(value, nn.Module) else value
    return types.SimpleNamespace(**fields)


def create_task(config: Config, model: Any) -> Task:
    """Return the task of `config` for `model`, with numbers as class names."""
    classes = [str(label) for label in range(model.num_classes)]
    return get_task_class(config.task).from_config(config, classes, model)


def create_program(config: Config, model: Any) -> tuple[TrainingProgram, Batch]:
    """Return the program that the trainer dispatches for `config` and `model`, and a random host batch for it."""
    needs_layer_groups = config.optimizer.frozen or config.optimizer.layer_decay < 1
    layer_groups = list_layer_groups(model) if needs_layer_groups else ()
    task = create_task(config, model)
    program = TrainingProgram(task, config, layer_groups, steps_per_epoch=1000, device_count=1)
    microbatch = inputs.make_random_batch(config.batch_size, model.preprocessing, type(task))
    ((batch, _),) = program.group_microbatches([microbatch])
    return program, batch


def create_state(program: TrainingProgram, config: Config, variables: Variables) -> TrainState:
    """Return the initial training state for `variables`, in the layout that `program` expects."""
    return program.prepare_state(create_train_state(variables, program.optimizer, config.seed, config.optimizer.ema))


class TrainingSteps:
    """A `BenchmarkFn` that trains on one on-device batch, with as many steps per dispatch as the trainer uses."""

    def __init__(
        self, run_program: Any, steps_per_dispatch: int, state: TrainState, batch: Batch, devices: Devices
    ) -> None:
        """Copy the inputs of the program to the device.

        Args:
            run_program: A compiled `TrainingProgram.run`.
            steps_per_dispatch: The maximum number of steps in one call of `run_program`.
            state: The initial training state.
            batch: A host batch from `TrainingProgram.group_microbatches`.
            devices: The devices to run on.
        """
        self._run_program = run_program
        self._steps_per_dispatch = steps_per_dispatch
        self._state = devices.replicate(state)
        self._batch = devices.shard(batch)
        self._step_counts = [devices.replicate(np.int32(count)) for count in range(steps_per_dispatch + 1)]

    def __call__(self, count: int) -> None:
        """Run `count` training steps, and wait for the last one."""
        for remaining in range(count, 0, -self._steps_per_dispatch):
            step_count = self._step_counts[min(remaining, self._steps_per_dispatch)]
            self._state, metrics = self._run_program(self._state, self._batch, step_count)
        jax.block_until_ready(metrics)

    def get_device_memory_megabytes(self) -> int:
        """Return the device memory that one dispatch needs. This compiles the program, but does not run it."""
        compiled = self._run_program.lower(self._state, self._batch, self._step_counts[1]).compile()
        analysis = compiled.memory_analysis()
        buffer_bytes = analysis.argument_size_in_bytes + analysis.output_size_in_bytes - analysis.alias_size_in_bytes
        return round((buffer_bytes + analysis.temp_size_in_bytes) / 1e6)


def create_training_steps(config: Config, devices: Devices, variables: Variables | None = None) -> TrainingSteps:
    """Create a benchmark of the trainer's step, which includes the recipe's augmentation and normalization.

    Args:
        config: The training config.
        devices: The devices to run on.
        variables: The initial variables; by default random ones.

    Returns:
        The benchmark function, which compiles on its first call.
    """
    model = create_model(config)
    program, batch = create_program(config, model)
    run_program = devices.compile(program.run, "the training step", donate_first=True)
    state = create_state(program, config, variables or init_variables(model))
    return TrainingSteps(run_program, program.steps_per_dispatch, state, batch, devices)


def create_inference_steps(config: Config, devices: Devices) -> BenchmarkFn:
    """Return a benchmark of the forward pass of the model of `config`, with random weights, on `devices`."""
    model = create_model(config)
    apply_model = devices.compile(model.apply, "the model")
    variables = devices.replicate(init_variables(model))
    images = devices.shard(_make_random_images(config).astype(dispatch.resolve_compute_dtype(config.precision)))
    return lambda count: jax.block_until_ready([apply_model(variables, images) for _ in range(count)])


def create_onnxruntime_steps(config: Config) -> BenchmarkFn:
    """Return a benchmark of the classifier of `config` in ONNX Runtime on the CPU, converted as by `vcjax export`."""
    import onnxruntime

    from vcjax.data.loader import CPU_COUNT
    from vcjax.export.convert import to_onnx

    model = create_model(config)
    variables = init_variables(model)
    model_inputs = {"images": _make_random_images(config)}
    onnx_model = to_onnx(lambda images: [model.apply(variables, images)], model_inputs, ["logits"], {})

    session_options = onnxruntime.SessionOptions()
    session_options.intra_op_num_threads = CPU_COUNT
    # Otherwise its threads keep spinning while the next implementation is timed.
    session_options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(onnx_model.SerializeToString(), session_options, ["CPUExecutionProvider"])
    return lambda count: [session.run(None, model_inputs) for _ in range(count)]


def _make_random_images(config: Config) -> np.ndarray:
    shape = (config.batch_size, config.image_size, config.image_size, 3)
    return np.random.default_rng(0).standard_normal(shape, np.float32)
