"""Markdown rendering of an experiment's tables from its result records."""

import math
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence

from experiments.docgen.markdown import EMPTY_CELL, format_cell, format_dict_rows
from experiments.tables.records import JAX_LIBRARY, TORCH_LIBRARY, RecordStore, RunRecord, get_computed_table_path
from experiments.tables.specs import (
    ClassCountTable,
    ComputedTable,
    DatasetSpec,
    Experiment,
    Row,
    SubsetSpec,
    TrainedTable,
)
from vcjax.files import read_json

RecordsByLabel = Mapping[str, Sequence[RunRecord]]
"""The records of each row of a table on one dataset, by row label."""

_METRIC_TITLES = {
    "top1": "top-1",
    "top5": "top-5",
    "mean_recall": "mean recall",
    "macro_precision": "precision",
    "macro_f1": "F1",
    "rank1": "rank-1",
    "rank5": "rank-5",
    "ap50_voc07": "mAP",
    "ap50": "all-point AP50",
    "ap": "COCO AP",
    "test_lists": "",
    "reranked": "re-ranked",
}


def render_paper_tables(experiment: Experiment) -> str:
    """Render every table of an experiment on the paper's complete datasets.

    Args:
        experiment: The experiment.

    Returns:
        One Markdown section per table, with its command, the published scores, and any recorded vcjax scores.
    """
    store = RecordStore(experiment)
    blocks = []
    for table_key, table in experiment.tables.items():
        options = [] if isinstance(table, ComputedTable) else ["--data=DATA"]
        options.append(f"--table={table_key}")
        if isinstance(table, TrainedTable):
            options += [f"--config.{key}=DIR" for key in table.required_keys]
            body = _render_trained_table(table, store)
        else:
            body = _render_untrained_table(experiment, table_key, table)
        blocks += [f"### {table.title}\n", _format_commands(experiment, [options]), *body]
    return "\n".join(blocks)


def render_subset_tables(experiment: Experiment) -> str:
    """Render the tables of an experiment on each of its subsets.

    Args:
        experiment: The experiment.

    Returns:
        One Markdown section per subset, with its recipe, its commands and the recorded scores.
    """
    store = RecordStore(experiment)
    blocks = []
    for subset in experiment.subsets.values():
        tables = {key: experiment.get_trained_tables()[str(key)] for key in subset.tables}
        option_lists = []
        for table_key, table in tables.items():
            options = ["--data=DATA", f"--subset={subset.name}", f"--table={table_key}"]
            option_lists.append([*options, "--twin"] if table.has_torch_variant(subset) else options)
        blocks += [f"### {subset.title}\n", _describe_subset(subset), _format_commands(experiment, option_lists)]
        for table in tables.values():
            blocks += _render_subset_table(table, subset, store)
    return "\n".join(blocks)


def list_rendered_records(experiment: Experiment) -> list[RunRecord]:
    """Return the run records that the tables of `experiment` show, once for each table that shows them."""
    store = RecordStore(experiment)
    records = []
    for table_key, table in experiment.get_trained_tables().items():
        for dataset_spec in experiment.get_dataset_specs(table_key):
            for variant in table.select_variants(dataset_spec):
                for library in (JAX_LIBRARY, TORCH_LIBRARY):
                    records += store.find_records(table, variant, dataset_spec, library)
    return records


def format_significance(proposed: Sequence[RunRecord], baseline: Sequence[RunRecord], metric: str) -> str:
    """Describe whether the recorded runs reproduce an improvement that the paper claims.

    A difference is significant if it exceeds two standard errors. The standard error combines the binomial sampling
    error of the evaluation set with the variance across seeds.

    Args:
        proposed: The records of the variant that the paper reports to be better.
        baseline: The records of the variant that it is compared with.
        metric: The key of a score between 0 and 1.

    Returns:
        A clause with the conclusion, and the difference ± two standard errors in percentage points.
    """
    difference = statistics.mean(_get_scores(proposed, metric)) - statistics.mean(_get_scores(baseline, metric))
    margin = 2 * math.sqrt(_estimate_variance(proposed, metric) + _estimate_variance(baseline, metric))
    direction = "reproduced" if difference > 0 else "reversed"
    conclusion = direction if abs(difference) > margin else "within noise"
    return f"the paper's improvement is **{conclusion}**, at {100 * difference:+.1f} ± {100 * margin:.1f} points"


def _estimate_variance(records: Sequence[RunRecord], metric: str) -> float:
    """Return the squared standard error of the mean of `metric` over `records`."""
    scores = _get_scores(records, metric)
    mean = statistics.mean(scores)
    example_count = records[0]["data"]["images"]["val"] if metric.startswith("val.") else records[0]["count"]
    seed_variance = statistics.variance(scores) / len(scores) if len(scores) > 1 else 0
    return mean * (1 - mean) / example_count + seed_variance


def _render_untrained_table(
    experiment: Experiment, table_key: str, table: ComputedTable | ClassCountTable
) -> Iterator[str]:
    if isinstance(table, ClassCountTable):
        yield f"{table.published_summary}\n"
    path = get_computed_table_path(experiment, table_key)
    if not path.exists():
        yield "vcjax has no results yet for this table.\n"
        return
    record = read_json(path)
    yield format_dict_rows([{_capitalize(key): value for key, value in row.items()} for row in record["rows"]])
    if isinstance(table, ComputedTable) and table.is_timed:
        yield f"Timed on {record['hardware']}.\n"


def _render_trained_table(table: TrainedTable, store: RecordStore) -> Iterator[str]:
    """Yield one Markdown table for all datasets if the paper has one score per cell, and otherwise one per dataset."""
    has_single_scores = all(
        len(table.get_published_scores(variant, dataset_spec.name)) <= 1
        for variant in table.variants
        for dataset_spec in table.datasets
    )
    dataset_groups = [table.datasets] if has_single_scores else [[dataset_spec] for dataset_spec in table.datasets]
    for dataset_specs in dataset_groups:
        is_combined = len(dataset_specs) > 1
        records_by_dataset = {spec.title: _find_variant_records(table, spec, store) for spec in dataset_specs}
        rows: list[Row] = [{"Variant": variant.label} for variant in table.variants]
        for spec in dataset_specs:
            dataset_rows = _build_score_rows(table, spec, records_by_dataset[spec.title], is_combined)
            for row, cells in zip(rows, dataset_rows, strict=True):
                row.update(cells)

        caption = _capitalize(_format_metric_title(table.metrics[0])) if is_combined else dataset_specs[0].title
        yield f"{caption}:\n"
        yield format_dict_rows(rows)
        yield from _render_missing_results(records_by_dataset)
        for records_by_label in records_by_dataset.values():
            yield from _render_notes(table, records_by_label)


def _build_score_rows(
    table: TrainedTable, dataset_spec: DatasetSpec, records_by_label: RecordsByLabel, is_combined: bool
) -> Iterator[Row]:
    """Yield the published and recorded scores of each variant. With `is_combined`, column titles name the dataset."""
    published = {variant.label: table.get_published_scores(variant, dataset_spec.name) for variant in table.variants}
    published_metrics = [metric for metric in table.metrics if any(metric in scores for scores in published.values())]
    recorded_metrics = _list_recorded_metrics(table, records_by_label)
    prefix = f"{dataset_spec.title}: " if is_combined else ""
    for label, scores in published.items():
        row = {}
        for metric in published_metrics:
            title = f"{prefix}paper" if is_combined else f"Paper, {_format_metric_title(metric)}"
            row[title] = f"{scores[metric]:.2f}" if metric in scores else EMPTY_CELL
        for metric in recorded_metrics:
            row[f"{prefix}vcjax, {_format_metric_title(metric)}"] = _format_scores(records_by_label[label], metric)
        yield row


def _describe_subset(subset: SubsetSpec) -> str:
    overrides = ", ".join(f"`{key}={value}`" for key, value in subset.overrides.items())
    sentences = [subset.description, f"The runs use the paper's recipe with {overrides}."]
    for original, substitute in subset.model_substitutions.items():
        sentences.append(f"`{substitute}` replaces `{original}`.")
    return " ".join(sentences) + "\n"


def _render_subset_table(table: TrainedTable, subset: SubsetSpec, store: RecordStore) -> Iterator[str]:
    jax_records = _find_variant_records(table, subset, store)
    records_by_label = {}
    for variant in table.select_variants(subset):
        records_by_label[variant.label] = jax_records[variant.label]
        if variant.label == subset.torch_variant_label:
            torch_records = store.find_records(table, variant, subset, TORCH_LIBRARY)
            records_by_label[f"{variant.label}, PyTorch reference"] = torch_records

    metrics = _list_recorded_metrics(table, records_by_label) or table.metrics[:1]
    rows = []
    for label, records in records_by_label.items():
        scores = {_capitalize(_format_metric_title(metric)): _format_scores(records, metric) for metric in metrics}
        durations = [record["seconds"] for record in records if not record.get("resumed")]
        mean_duration = round(statistics.mean(durations)) if durations else EMPTY_CELL
        rows.append({"Variant": label, **scores, "Seeds": len(records) or EMPTY_CELL, "Time per run, s": mean_duration})

    table_number = table.title.partition(",")[0]  # the rest of the title may name the paper's dataset
    yield f"Variants of {table_number}:\n"
    yield format_dict_rows(rows)
    yield from _render_missing_results({"this subset": records_by_label})
    yield from _render_notes(table, jax_records)


def _render_missing_results(records_by_dataset: Mapping[str, RecordsByLabel]) -> Iterator[str]:
    """Yield one sentence that lists the datasets and variants without records, if there are any."""
    entries = []
    for title, records_by_label in records_by_dataset.items():
        missing_labels = [label for label, records in records_by_label.items() if not records]
        if len(missing_labels) == len(records_by_label):
            entries.append(title)
        elif missing_labels:
            entries.append(f"{title} ({'; '.join(missing_labels)})")
    if entries:
        *leading, last = entries
        yield f"vcjax has no results yet on {', '.join(leading)}{' or ' if leading else ''}{last}.\n"


def _render_notes(table: TrainedTable, records_by_label: RecordsByLabel) -> Iterator[str]:
    """Yield the split sizes and hardware of the recorded runs, and the outcome of each claimed improvement."""
    all_records = [record for records in records_by_label.values() for record in records]
    if not all_records:
        return
    split_sizes = " / ".join(f"{count:,} {name}" for name, count in all_records[0]["data"]["images"].items() if count)
    hardware = "; ".join(dict.fromkeys(f"{record['hardware']}, {record['precision']}" for record in all_records))
    summary = f"{split_sizes} images. {hardware}."

    metric = table.metrics[0]
    comparisons = []
    for proposed, baseline in table.claimed_improvements:
        if records_by_label.get(proposed) and records_by_label.get(baseline):
            outcome = format_significance(records_by_label[proposed], records_by_label[baseline], metric)
            comparisons.append(f"- {proposed} vs. {baseline}: {outcome}.\n")
    if comparisons:
        yield f"{summary} Differences in {_format_metric_title(metric)}:\n"
        yield "".join(comparisons)
    else:
        yield f"{summary}\n"


def _find_variant_records(table: TrainedTable, dataset_spec: DatasetSpec, store: RecordStore) -> RecordsByLabel:
    variants = table.select_variants(dataset_spec)
    return {variant.label: store.find_records(table, variant, dataset_spec) for variant in variants}


def _list_recorded_metrics(table: TrainedTable, records_by_label: RecordsByLabel) -> list[str]:
    recorded = {metric for records in records_by_label.values() for record in records for metric in record["scores"]}
    return [metric for metric in table.metrics if metric in recorded]


def _get_scores(records: Sequence[RunRecord], metric: str) -> list[float]:
    return [record["scores"][metric] for record in records if metric in record["scores"]]


def _format_scores(records: Sequence[RunRecord], metric: str) -> str:
    return format_cell(_get_scores(records, metric) or EMPTY_CELL)


def _format_metric_title(metric: str) -> str:
    """Return the column title of a dotted metric key. A per-class metric is titled by its class."""
    components = metric.split(".")
    if components[0] == "per_class":
        return components[1]
    return " ".join(_METRIC_TITLES.get(component, component) for component in components).strip()


def _capitalize(text: str) -> str:
    return text if text.startswith(("mAP", "vcjax")) else text[:1].upper() + text[1:]


def _format_commands(experiment: Experiment, option_lists: Iterable[Sequence[str]]) -> str:
    """Return a shell code block with one `experiments.run` command for each list of options."""
    command = f"python -m experiments.run --config=experiments/{experiment.name}.py"
    return "```sh\n" + "".join(f"{command} {' '.join(options)}\n" for options in option_lists) + "```\n"
