"""Specifications that an experiment file declares: its tables, their variants, and their datasets."""

import dataclasses
import runpy
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vcjax.errors import VcjaxError

if TYPE_CHECKING:
    from vcjax.config.schema import Config

Row = dict[str, Any]
"""One table row: its cells by column title."""
MULTI_SEED_COUNT = 3
# Duplicates, unreadable files and groups that must stay in one split change the image count slightly.
_IMAGE_COUNT_TOLERANCE = 0.03


@dataclasses.dataclass(frozen=True)
class DatasetSpec:
    """A dataset under a paper's protocol.

    Attributes:
        title: The display name.
        layout: The expected `Dataset.layout`.
        train_image_count: The expected size of the training split.
        name: The key into `Variant.published_scores`, and the name of the record directory. Defaults to `layout`.
    """

    title: str
    layout: str
    train_image_count: int
    name: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.name or self.layout)

    def matches_dataset(self, layout: str, train_image_count: int) -> bool:
        """Return whether `layout` is the expected one, and `train_image_count` is within 3% of the expected count."""
        difference = abs(train_image_count - self.train_image_count)
        return layout == self.layout and difference <= _IMAGE_COUNT_TOLERANCE * self.train_image_count


@dataclasses.dataclass(frozen=True)
class SubsetSpec(DatasetSpec):
    """A reduced dataset and recipe that can be trained on a CPU.

    Attributes:
        description: A short description of the data, for the docs.
        tables: The numbers of the tables that can be run on this subset.
        overrides: Config overrides of the paper's recipe, which the docs list.
        base_overrides: Further overrides, which `description` summarizes instead. `overrides` takes precedence.
        model_substitutions: Maps a variant's model name to the name of a smaller model.
        variant_labels: The variants to train. If empty, all variants are trained.
        multi_seed_labels: The variants to train with `MULTI_SEED_COUNT` seeds instead of one.
        torch_variant_label: The variant whose PyTorch reference `--twin` trains.
        torch_seed_count: The number of seeds for the PyTorch reference, unless `--seeds` is given.
    """

    description: str = ""
    tables: Sequence[int] = ()
    overrides: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    base_overrides: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    model_substitutions: Mapping[str, str] = dataclasses.field(default_factory=dict)
    variant_labels: Sequence[str] = ()
    multi_seed_labels: Sequence[str] = ()
    torch_variant_label: str | None = None
    torch_seed_count: int = MULTI_SEED_COUNT


@dataclasses.dataclass(frozen=True)
class Variant:
    """One row of a `TrainedTable`: a model and its config overrides.

    Attributes:
        label: The row title, which also names the variant's run directory and records.
        model: The model name to pass to the experiment's `get_config`.
        overrides: Overrides of that config.
        published_scores: The paper's scores in percent, by `DatasetSpec.name`. A value is either a mapping from
            metric to score, or the score of the table's first metric.
    """

    label: str
    model: str
    overrides: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    published_scores: Mapping[str, float | Mapping[str, float]] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class TrainedTable:
    """A table with one trained model per row.

    Attributes:
        title: The heading. The text before its first comma identifies the table, as in "Table 4, ablations".
        variants: The rows.
        metrics: Keys of the evaluation results. Dots select nested values, and the prefix `val.` selects the last
            epoch's validation results.
        required_keys: Config keys that the user must set, for the variants that do not override them.
        datasets: The datasets on which the paper reports this table.
        claimed_improvements: Pairs of variant labels `(proposed, baseline)`, where the paper reports that `proposed`
            scores higher on the first metric.
    """

    title: str
    variants: Sequence[Variant]
    metrics: Sequence[str] = ("top1",)
    required_keys: Sequence[str] = ()
    datasets: Sequence[DatasetSpec] = ()
    claimed_improvements: Sequence[tuple[str, str]] = ()

    def get_published_scores(self, variant: Variant, dataset_name: str) -> Mapping[str, float]:
        """Return the paper's scores of `variant` on the dataset `dataset_name`, in percent, by metric."""
        scores = variant.published_scores.get(dataset_name, {})
        return scores if isinstance(scores, Mapping) else {self.metrics[0]: scores}

    def select_variants(self, dataset_spec: DatasetSpec | None) -> list[Variant]:
        """Return the variants to train on `dataset_spec`: all of them, unless it is a subset that restricts them."""
        if isinstance(dataset_spec, SubsetSpec) and dataset_spec.variant_labels:
            return [variant for variant in self.variants if variant.label in dataset_spec.variant_labels]
        return list(self.variants)

    def has_torch_variant(self, subset: SubsetSpec | None) -> bool:
        """Return whether this table contains the variant that `subset` compares with its PyTorch reference."""
        return subset is not None and any(variant.label == subset.torch_variant_label for variant in self.variants)


@dataclasses.dataclass(frozen=True)
class ComputedTable:
    """A table that needs neither data nor training.

    Attributes:
        title: The heading.
        compute_rows: Returns the rows.
        is_timed: Whether the rows contain timings, and therefore depend on the hardware.
    """

    title: str
    compute_rows: Callable[[], list[Row]]
    is_timed: bool = False


@dataclasses.dataclass(frozen=True)
class ClassCountTable:
    """A table of the number of images per class and split.

    Attributes:
        title: The heading.
        dataset: The dataset to count.
        published_summary: A sentence with the counts that the paper's text reports.
    """

    title: str
    dataset: DatasetSpec
    published_summary: str


Table = TrainedTable | ComputedTable | ClassCountTable


class Experiment:
    """A loaded experiment file, which defines `get_config(layout, model)` and optionally `TABLES` and `SUBSETS`.

    Attributes:
        path: The experiment file.
        name: The stem of `path`.
        results_directory: The directory of the result records: `results/{name}`, next to the file.
        get_config: Returns the config for a dataset layout and a model name, or None for the paper's model.
        tables: The tables, by the value of `--table`.
        subsets: The subsets, by name.
    """

    def __init__(self, path: Path) -> None:
        """Execute the file at `path`, and raise `VcjaxError` if it is not an experiment file."""
        if not path.is_file() or path.suffix != ".py":
            raise VcjaxError(f"--config must be a Python file, such as experiments/indvit.py; got {path}.")
        namespace = runpy.run_path(str(path))
        if "get_config" not in namespace:
            raise VcjaxError(f"{path} is not an experiment file: it does not define get_config(layout, model).")
        self.path = path
        self.name = path.stem
        self.results_directory = path.parent / "results" / path.stem
        self.get_config: Callable[[str, str | None], Config] = namespace["get_config"]
        self.tables: dict[str, Table] = {str(key): table for key, table in namespace.get("TABLES", {}).items()}
        self.subsets: dict[str, SubsetSpec] = {subset.name: subset for subset in namespace.get("SUBSETS", ())}

    def get_table(self, table_key: str) -> Table:
        """Return the table `table_key`, or raise a `VcjaxError` that lists the available tables."""
        if table_key not in self.tables:
            raise VcjaxError(f"{self.path} has no table {table_key}. Available tables: {_format_names(self.tables)}.")
        return self.tables[table_key]

    def get_subset(self, name: str, table_key: str) -> SubsetSpec:
        """Return the subset `name`, or raise `VcjaxError` if the table `table_key` cannot be run on it."""
        available_names = [subset.name for subset in self._list_subsets(table_key)]
        if name not in available_names:
            raise VcjaxError(
                f"Table {table_key} of {self.path} has no subset {name}. "
                f"Available subsets: {_format_names(available_names)}."
            )
        return self.subsets[name]

    def get_trained_tables(self) -> dict[str, TrainedTable]:
        """Return the tables that require training, by key."""
        return {key: table for key, table in self.tables.items() if isinstance(table, TrainedTable)}

    def get_dataset_specs(self, table_key: str) -> list[DatasetSpec]:
        """Return the paper's datasets for the trained table `table_key`, followed by its subsets."""
        return [*self.get_trained_tables()[table_key].datasets, *self._list_subsets(table_key)]

    def build_variant_config(
        self, variant: Variant, layout: str, dataset_spec: DatasetSpec | None, overrides: Mapping[str, Any]
    ) -> "Config":
        """Build the training config of one variant.

        Args:
            variant: The variant. Its overrides take precedence over all others.
            layout: The dataset layout, which selects the paper's data protocol.
            dataset_spec: If this is a `SubsetSpec`, its overrides and model substitutions apply.
            overrides: The user's overrides, which take precedence over the subset's.

        Returns:
            The experiment's config with all overrides applied.
        """
        model = variant.model
        if isinstance(dataset_spec, SubsetSpec):
            model = dataset_spec.model_substitutions.get(model, model)
            overrides = {**dataset_spec.base_overrides, **dataset_spec.overrides, **overrides}
        return self.get_config(layout, model).override({**overrides, **variant.overrides})

    def _list_subsets(self, table_key: str) -> list[SubsetSpec]:
        return [subset for subset in self.subsets.values() if table_key in map(str, subset.tables)]


def _format_names(names: Iterable[str]) -> str:
    return ", ".join(names) or "none"
