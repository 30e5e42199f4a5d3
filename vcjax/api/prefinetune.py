"""Pre-fine-tuning: self-supervised runs inside a detector's run directory, which train its backbones first."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from vcjax.api.run import Run
from vcjax.config.schema import Config
from vcjax.console import get_logger
from vcjax.data.cache import METADATA_ONLY_PREPROCESSING
from vcjax.data.dataset import DecodedDataset
from vcjax.data.decode import ImageFile
from vcjax.data.duplicates import Signatures
from vcjax.data.listing import walk_images
from vcjax.data.records import Dataset, Record
from vcjax.errors import VcjaxError
from vcjax.files import expand_home
from vcjax.models import create_model
from vcjax.models.variables import Variables, get_variable_shapes
from vcjax.ops.devices import Devices
from vcjax.recipes import msptf
from vcjax.runs.directory import RunDirectory
from vcjax.tasks.registry import get_task_class
from vcjax.tasks.self_supervised.backbones import get_encoder_name
from vcjax.train.loop import validate_batch_size

logger = get_logger(__name__)


class PrefinetuneStage(NamedTuple):
    """The arguments of `fit` for one self-supervised run."""

    data: Dataset
    out: Path
    config: Config


def plan_stages(
    config: Config, dataset: Dataset, splits: dict[str, DecodedDataset], run_directory: RunDirectory
) -> list[PrefinetuneStage]:
    """Create and validate a run's stages. Call it before `run.json` is written, which fixes the config.

    Args:
        config: The detector's config.
        dataset: The detector's dataset.
        splits: Its splits by name.
        run_directory: The detector's run.

    Returns:
        A stage for each method that `config.prefinetune` enables.
    """
    methods = get_task_class(config.task).get_prefinetune_methods(config)
    if not methods:
        return []
    unlabeled_dataset, stages = _load_unlabeled_dataset(config, dataset.source, splits), []
    for method in methods:
        stage_config = msptf.get_prefinetune_config(config, method, len(unlabeled_dataset.records))
        validate_batch_size(stage_config, Devices())
        get_variable_shapes(get_task_class(method).build_model(stage_config, ()))  # raises for an invalid input size
        stages.append(PrefinetuneStage(unlabeled_dataset, run_directory.get_stage_directory(method).path, stage_config))
    return stages


def load_stage_encoders(variables: Variables, config: Config, run_directory: RunDirectory) -> Variables:
    """Return a detector's initial `variables` with the backbones that the finished stages of its run have trained."""
    from vcjax.weights.backbones import replace_backbone_variables  # the hub's client is slow to import

    for method in config.prefinetune.methods:
        stage_variables = Run(run_directory.get_stage_directory(method)).variables
        encoder = {collection: tree["encoder"] for collection, tree in stage_variables.items() if "encoder" in tree}
        variables = replace_backbone_variables(variables, get_encoder_name(create_model(config.model), method), encoder)
    return variables


def _load_unlabeled_dataset(config: Config, source: str, splits: dict[str, DecodedDataset]) -> Dataset:
    """Return the training split's images, or those of `prefinetune.data` that duplicate no held-out image."""
    examples = splits["train"]
    if config.prefinetune.data:
        directory = expand_home(config.prefinetune.data).resolve()
        files = list(walk_images(directory)) if directory.is_dir() else []
        if not files:
            raise VcjaxError(f"prefinetune.data must be a directory of images; got {directory}.")
        records = [Record(file.relative_to(directory).as_posix(), ImageFile(file), 0) for file in files]
        candidates = DecodedDataset.load(records, METADATA_ONLY_PREPROCESSING, config.runtime.cache_gb)
        held_out = [split.read_signatures() for name, split in splits.items() if name != "train"]
        is_held_out = candidates.read_signatures().has_duplicate_in(Signatures.concatenate(held_out))
        examples, source = candidates.select(np.flatnonzero(~is_held_out).tolist()), str(directory)
        if is_held_out.any():
            logger.warning(f"Left out {is_held_out.sum():,} images of {directory} that the detector is scored on.")
    if len(set(examples.digests)) < 2:
        raise VcjaxError(f"Pre-fine-tuning needs two different images that are not held out, and {source} has fewer.")
    return Dataset("demo" if source == "demo" else "unlabelled", examples.records, (), source=source)
