"""PyTorch's training and inference steps, in the fastest known configuration. This module does not load JAX."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from torchvision.models.detection import FasterRCNN

from experiments.bench import inputs
from experiments.bench.isolation import get_peak_rss_megabytes
from experiments.bench.timing import BenchmarkFn
from experiments.torch_reference import indvit, reid
from experiments.torch_reference.networks import create_torch_model

_PAPER_LOSSES: dict[type, Callable[..., Any]] = {indvit.INDViT: indvit.compute_loss, reid.ReIDNet: reid.compute_loss}
# The submodules of a detector whose input shapes are static, and which can therefore be compiled.
_STATIC_DETECTOR_MODULES = ("backbone", "rpn.head", "roi_heads.box_head")


@dataclasses.dataclass(frozen=True)
class TorchSetup:
    """A picklable description of a PyTorch reference model and of how to run it.

    Attributes:
        name: The name of the vcjax model.
        model: The fields of that model, from `jax_steps.extract_model_fields`.
        device: `cpu` or `cuda`.
        mixed_precision: Whether to use bfloat16 autocast.
    """

    name: str
    model: Any
    device: str
    mixed_precision: bool

    def create_network(self) -> Any:
        """Return the PyTorch module, with random weights."""
        return create_torch_model(self.name, self.model)


class TorchRunner:
    """Runs training steps or inference on a channels-last copy of a PyTorch module.

    Attributes:
        setup: The device and precision.
        module: The copy.
        is_detector: Whether the module is a torchvision detector.
    """

    def __init__(self, setup: TorchSetup, module: Any, compiled: bool = False, training: bool = True) -> None:
        """Copy the module to the device.

        Args:
            setup: The device and precision.
            module: The module to copy.
            compiled: Whether to use `torch.compile`, with CUDA graphs on a GPU and frozen weights for inference.
            training: Whether to put the copy in training mode.
        """
        torch.backends.cudnn.benchmark = True
        torch.set_float32_matmul_precision("high" if setup.device == "cuda" else "highest")  # TF32 on a GPU, as in JAX
        self.setup = setup
        self.module = copy.deepcopy(module).to(setup.device, memory_format=torch.channels_last).train(training)
        self.is_detector = isinstance(module, FasterRCNN)
        self._forward = self.module
        if not compiled:
            return
        options = {"freezing": not training, "triton.cudagraphs": setup.device == "cuda"}
        if self.is_detector:
            for name, submodule in self.module.named_modules():
                if name in _STATIC_DETECTOR_MODULES:
                    submodule.compile(dynamic=False, options=options)
        else:
            self._forward = torch.compile(self.module, dynamic=False, options=options)

    def train_step(self, optimizer: Any, images: Any, targets: Any, clip_norm: float | None = None) -> None:
        """Run one optimizer step with the model's loss.

        Args:
            optimizer: An optimizer over the parameters of `self.module`.
            images: Normalized images `[batch, 3, height, width]`.
            targets: Class labels, or a list of torchvision detection targets.
            clip_norm: The maximum global gradient norm, or None for no clipping.
        """
        optimizer.zero_grad()
        with self._begin_step():
            if self.is_detector:
                loss: Any = sum(self._forward(images, targets).values())
            elif compute_loss := _PAPER_LOSSES.get(type(self.module)):
                loss = compute_loss(*self._forward(images), targets)
            else:
                loss = functional.cross_entropy(self._forward(images), targets)
        loss.backward()
        if clip_norm:
            torch.nn.utils.clip_grad_norm_(self.module.parameters(), clip_norm)
        optimizer.step()

    def infer(self, images: Any) -> Any:
        """Return the logits, L2-normalized embeddings or torchvision detections for normalized `images`."""
        with torch.no_grad(), self._begin_step():
            outputs = self._forward(images)
            if isinstance(self.module, reid.ReIDNet):
                return functional.normalize(self.module.neck(outputs[1]).float())
            return outputs[0] if isinstance(outputs, tuple) else outputs

    def make_benchmark_fn(self, run_step: Callable[[], object]) -> BenchmarkFn:
        """Return a `BenchmarkFn` that repeats `run_step`, and then waits for the device."""

        def run_steps(count: int) -> None:
            for _ in range(count):
                run_step()
            if self.setup.device == "cuda":
                torch.cuda.synchronize()

        return run_steps

    def _begin_step(self) -> Any:
        """Mark the start of a CUDA graph iteration, and return the autocast context."""
        torch.compiler.cudagraph_mark_step_begin()
        return torch.autocast(self.setup.device, torch.bfloat16, enabled=self.setup.mixed_precision)


def create_bare_steps(
    setup: TorchSetup, image_size: int, batch_size: int, training: bool, compiled: bool
) -> BenchmarkFn:
    """Create a benchmark of one step on a random batch that is already on the device.

    Args:
        setup: The model, device and precision.
        image_size: The side length of the images.
        batch_size: The number of images.
        training: Whether to run a training step with fused AdamW, instead of a forward pass.
        compiled: Whether to use `torch.compile`.

    Returns:
        The benchmark function.
    """
    runner = TorchRunner(setup, setup.create_network(), compiled, training)
    images = torch.randn(batch_size, 3, image_size, image_size, device=setup.device)
    images = images.to(memory_format=torch.channels_last)
    if not training:
        return runner.make_benchmark_fn(lambda: runner.infer(images))

    targets: Any = torch.arange(batch_size, device=setup.device) // 2 % inputs.NUM_CLASSES
    if runner.is_detector:
        targets = [
            {"boxes": torch.tensor(boxes, device=setup.device), "labels": 1 + torch.tensor(labels, device=setup.device)}
            for boxes, labels in zip(*inputs.make_random_detection_targets(batch_size, image_size), strict=True)
        ]
    optimizer = torch.optim.AdamW(runner.module.parameters(), 1e-4, fused=True)
    return runner.make_benchmark_fn(lambda: runner.train_step(optimizer, images, targets))


def measure_eager_peak_megabytes(setup: TorchSetup, image_size: int, batch_size: int, step_count: int) -> int:
    """Measure the peak memory of eager training.

    Args:
        setup: The model, device and precision.
        image_size: The side length of the images.
        batch_size: The number of images.
        step_count: The number of training steps to run.

    Returns:
        On a CPU, the peak RSS of this process. On a GPU, the peak size of the tensors that these steps allocate.
    """
    baseline_bytes = torch.cuda.memory_allocated() if setup.device == "cuda" else 0
    run_steps = create_bare_steps(setup, image_size, batch_size, training=True, compiled=False)
    if setup.device == "cpu":
        run_steps(step_count)
        return get_peak_rss_megabytes()
    run_steps(1)  # excluded from the peak, because cuDNN autotunes its algorithms in this step
    torch.cuda.reset_peak_memory_stats()
    run_steps(step_count - 1)
    del run_steps
    torch.cuda.empty_cache()
    return round((torch.cuda.max_memory_allocated() - baseline_bytes) / 1e6)


def create_matmul_benchmark(setup: TorchSetup, size: int) -> BenchmarkFn:
    """Return a benchmark that squares a `size` x `size` matrix, with the device and precision of `setup`."""
    dtype = torch.bfloat16 if setup.mixed_precision else torch.float32
    matrix = torch.randn(size, size, device=setup.device, dtype=dtype)

    def run_matmuls(count: int) -> float:
        products = [matrix @ matrix for _ in range(count)]
        return products[-1][0, 0].item()  # waits for the device

    return run_matmuls
