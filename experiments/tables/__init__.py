"""The papers' result tables: their specifications, the runs that fill them, and their Markdown rendering."""

from experiments.tables.specs import ClassCountTable, ComputedTable, DatasetSpec, Row, SubsetSpec, TrainedTable, Variant

__all__ = ["ClassCountTable", "ComputedTable", "DatasetSpec", "Row", "SubsetSpec", "TrainedTable", "Variant"]
