"""The generated reference tables."""

from experiments.docgen.reference_tables import format_config_table


def test_config_table_describes_nested_key_with_its_docstring():
    (row,) = [line for line in format_config_table().splitlines() if line.startswith("| `optimizer.momentum` ")]
    assert row == "| `optimizer.momentum` | `0.9` | The momentum of SGD |"
