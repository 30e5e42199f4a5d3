"""Markdown rendering of benchmark records, for the terminal and the docs.

A record's `rows` holds one result per case. Each result contributes a row to one or more Markdown tables. The title of
a row's first column identifies its table.
"""

from collections.abc import Callable, Iterator
from typing import Any

from experiments.bench.cases import STEP_SPEEDUP_TARGET
from experiments.docgen.markdown import format_dict_rows

Result = dict[str, Any]
Row = dict[str, Any]

_IMPLEMENTATION_TITLES = {
    "vcjax": "vcjax",
    "streamed": "Streamed",
    "eager": "Eager",
    "compiled": "Compiled",
    "onnxruntime": "ONNX",
}
_STATIC_COST_KEYS = {
    "Kernel launches": "launches",
    "Memory traffic, GB": "traffic_bytes",
    "Temporaries, GB": "temporary_bytes",
    "While loops": "while_loops",
    "Traffic with loops, GB": "traffic_bytes_with_loops",
}
_RETRIEVAL_KEYS = {"Queries": "batch_size", "Gallery": "count", "Time, s": "seconds", "Peak memory, MB": "megabytes"}


def _format_case(table_title: str, result: Result) -> Row:
    return {table_title: f"`{result['model']}`", "Input size": result["image_size"], "Batch size": result["batch_size"]}


def _choose_decimal_count(duration: float) -> int:
    if duration >= 30:
        return 0
    return 1 if duration >= 1 else 2


def _format_timings(timings: Result, unit: str, images_per_call: int | None = None) -> Row:
    """Format a result of `time_interleaved` in `unit` ("ms" or "s"). `images_per_call` adds vcjax's throughput."""
    milliseconds = timings["milliseconds"]
    durations = {name: value / 1000 if unit == "s" else value for name, value in milliseconds.items()}
    decimals = _choose_decimal_count(durations["vcjax"])
    cells = {
        f"{title}, {unit}": f"{durations[name]:,.{decimals}f}"
        for name, title in _IMPLEMENTATION_TITLES.items()
        if name in durations
    }

    minimum, maximum = timings["ratio_range"]
    cells["Speedup"] = f"**{timings['ratio']:.2f}x** ({minimum:.2f} to {maximum:.2f})"
    if target := timings.get("target"):
        cells["Target"] = f"{target:g}x, {'met' if timings['ratio'] >= target else 'missed'}"
    if images_per_call:
        cells["Throughput, images/s"] = f"{1000 * images_per_call / milliseconds['vcjax']:,.1f}"
    if "ceiling_share" in timings:
        cells["MFU"] = f"{timings['ceiling_share']:.0%}"
    return cells


def _format_startup_times(result: Result) -> Row:
    keys = {"Cold start, s": "cold_seconds", "Warm start, s": "warm_seconds"}
    return {title: f"{result[key]:.1f}" for title, key in keys.items() if result.get(key)}


def _format_score(result: Result) -> Row:
    dataset_name = result["data"].removesuffix("/manifest.csv")
    return {
        "Data": f"{dataset_name}, {result['scored']} {result['split']}",
        "Score": f"{result['score']:.1%} `{result['metric']}`",
    }


def _format_static_costs(costs: Result) -> Row:
    """Format each cost, followed by its change from the portable step if that was compiled too."""
    cells = {}
    for title, key in _STATIC_COST_KEYS.items():
        cells[title] = f"{costs[key] / 1e9:.2f}" if "bytes" in key else f"{costs[key]:,}"
        if baseline := costs.get("portable", {}).get(key):
            cells[title] += f" ({costs[key] / baseline - 1:+.1%})"
    return cells


def _build_step_rows(result: Result) -> Iterator[Row]:
    yield _format_case("Training step", result) | _format_timings(result, "ms", result["batch_size"])
    if "megabytes" in result:
        startup_times = _format_startup_times(result)
        peak_memory = {
            f"{_IMPLEMENTATION_TITLES[name]} peak, MB": f"{megabytes:,}"
            for name, megabytes in result["megabytes"].items()
        }
        yield _format_case("First step and memory" if startup_times else "Memory", result) | startup_times | peak_memory


def _build_inference_rows(result: Result) -> Iterator[Row]:
    yield _format_case("Inference", result) | _format_timings(result, "ms", result["batch_size"])


def _build_epoch_rows(result: Result) -> Iterator[Row]:
    yield {
        **_format_case("Epoch", result),
        "Images": result["images"],
        "First pass, s": f"{result['first_pass_seconds']:.1f}",
        **_format_timings(result, "s"),
        "Data wait": " and ".join(f"{fraction:.1%}" for fraction in result["data_wait"].values()),
    }
    if evaluation := result.get("evaluation"):
        yield _format_case("Evaluation", result) | {"Images": evaluation["images"]} | _format_timings(evaluation, "ms")
        return

    step_timings = result["step"] | {"target": STEP_SPEEDUP_TARGET if result["target"] else None}
    yield _format_case("Training step", result) | _format_timings(step_timings, "ms", result["batch_size"])
    profile = result["profile"]
    yield {
        **_format_case("Kernel profile, ms", result),
        "Kernels": profile["kernel_count"],
        "Total": profile["milliseconds"],
        **{category.capitalize(): milliseconds for category, milliseconds in sorted(profile["by_category"].items())},
    }


def _build_static_rows(result: Result) -> Iterator[Row]:
    yield _format_case("Static cost of a training step", result) | _format_static_costs(result)
    yield _format_case("Static cost of inference", result) | _format_static_costs(result["inference"])


def _build_test_rows(result: Result) -> Iterator[Row]:
    yield {"Tests": "`pytest -m gpu`", "Passed": result["passed"]}


def _build_default_run_rows(result: Result) -> Iterator[Row]:
    yield _format_case("`vcjax train`", result) | {"Epochs": result["epochs"]} | _format_score(result)


def _build_experiment_rows(result: Result) -> Iterator[Row]:
    if "table" not in result:
        yield {"Paper's recipe": f"`{result['model']}`"} | _format_score(result)
        return
    for row in result["table"]:
        (_, label), *cells = row.items()
        yield {f"`{result['case']}`": label, **dict(cells)}


def _build_ablation_rows(result: Result) -> Iterator[Row]:
    for optimization, milliseconds in result["milliseconds"].items():
        yield {
            "Optimization": f"`{optimization}`",
            **_format_case("Model", result),
            "On, ms": milliseconds["on"],
            "Off, ms": milliseconds["off"],
            "Speedup": f"{milliseconds['off'] / milliseconds['on']:.2f}x",
        }


def _build_command_rows(result: Result) -> Iterator[Row]:
    yield _format_case("`vcjax train`, time to first step", result) | _format_startup_times(result)
    for timings in result["predictions"]:
        yield _format_case("`vcjax predict`", result) | {"Images": timings["images"]} | _format_timings(timings, "s")


def _build_accuracy_parity_rows(result: Result) -> Iterator[Row]:
    yield {
        **_format_case("Accuracy parity", result),
        "Epochs": result["count"],
        "Weights": "pretrained" if result["pretrained"] else "scratch",
        "Precision": result["precision"],
        "Data": f"{result['data']}, {result['scored']} {result['split']}",
        "Metric": f"`{result['metric']}`",
        "vcjax": f"{result['scores']['vcjax']:.1%}",
        "PyTorch reference": f"{result['scores']['twin']:.1%}",
    }


def _build_retrieval_rows(result: Result) -> Iterator[Row]:
    cells = {title: f"{result[key]:,}" for title, key in _RETRIEVAL_KEYS.items()}
    yield {"Retrieval metrics": result["model"].title()} | cells


_ROW_BUILDERS: dict[str, Callable[[Result], Iterator[Row]]] = {
    "steps": _build_step_rows,
    "inference": _build_inference_rows,
    "epochs": _build_epoch_rows,
    "training": _build_epoch_rows,
    "static": _build_static_rows,
    "tests": _build_test_rows,
    "default": _build_default_run_rows,
    "experiment": _build_experiment_rows,
    "ablation": _build_ablation_rows,
    "commands": _build_command_rows,
    "mirror": _build_accuracy_parity_rows,
    "scoring": _build_retrieval_rows,
}


def format_record(record: dict[str, Any]) -> str:
    """Format a benchmark record as Markdown.

    Args:
        record: A record from `runner.run_cases`.

    Returns:
        A line with the hardware, its measured peak FLOP/s, the precision and the versions, followed by the tables.
    """
    hardware = record["hardware"]
    if peak_gflops := [result["ceiling_gflops"] for result in record["rows"] if "ceiling_gflops" in result]:
        hardware += f", peak {max(peak_gflops):,.0f} GFLOP/s"
    versions = ", ".join(f"{package} {version}" for package, version in record["versions"].items())

    rows_by_table: dict[str, list[Row]] = {}
    for result in record["rows"]:
        for row in _ROW_BUILDERS[result["kind"]](result):
            table_title = next(iter(row))
            rows_by_table.setdefault(table_title, []).append(row)
    tables = [format_dict_rows(rows) for rows in rows_by_table.values()]
    return "\n".join([f"{hardware}; {record['precision']}; {versions}.\n", *tables])
