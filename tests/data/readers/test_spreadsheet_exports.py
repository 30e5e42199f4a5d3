"""Classification manifests in the variants that spreadsheet programs export."""

import pytest

from tests.helpers import CLASSES, write_classification_dataset
from vcjax import VcjaxError
from vcjax.data.sources.registry import open_dataset

HEADER = ("path", "label", "split")
ROWS = [(f"{name}/{index:02d}.png", name, split) for name in CLASSES for index, split in enumerate(("train", "test"))]
MANIFEST = "".join(",".join(row) + "\n" for row in [HEADER, *ROWS])
MANIFEST_VARIANTS = {
    "bom_and_crlf": "\ufeff" + MANIFEST.replace("\n", "\r\n"),
    "cr_line_endings": MANIFEST.replace("\n", "\r"),
    "semicolons": "sep=;\n" + MANIFEST.replace(",", ";"),
    "tabs": MANIFEST.replace(",", "\t"),
    "case_and_spaces": MANIFEST.replace("path,label,split", " Path , LABEL,Split ").replace("train", "Training"),
    "blank_rows": "\n" + MANIFEST.replace("\n", "\n,,\n\n"),
    "title_row": "Gate 4, by path and label,,\n" + MANIFEST,
    "backslashes": MANIFEST.replace("/", "\\").replace("\nblue", "\n.\\blue"),
    "quotes_and_empty_columns": "".join('"{}","{}","{}",,\n'.format(*row) for row in [HEADER, *ROWS]),
    "reordered": "split,note,label,path\n"
    + "".join(f"{split},x,{label},{path}\n" for path, label, split in ROWS[::-1]),
}
INVALID_MANIFESTS = {
    "cp1251": (MANIFEST.replace(",red", ",грузовик").encode("cp1251"), "is not UTF-8"),
    "utf16_without_bom": (MANIFEST.encode("utf-16-le"), "UTF-16 with no byte order mark"),
    "missing_column": (MANIFEST.replace("label", "kind"), "needs a header .* path and label"),
    "conflicting_rows": (MANIFEST + "red/00.png,blue,train\n", "line 8: red/00.png is listed above with another label"),
    "missing_label": (MANIFEST + "red/02.png,,train\n", "line 8 has no label"),
    "missing_split": (MANIFEST + "red/02.png,red,\n", "line 8: some rows have a split"),
    "query_split": (MANIFEST + "red/02.png,red,query\n", "line 8: the split is 'query', not train, val or test"),
    "extra_cell": (MANIFEST + "red/02.png,red, dark,train\n", "line 8 has more cells"),
    "no_rows": ("path,label\n", "lists no images"),
}


@pytest.mark.parametrize("variant", MANIFEST_VARIANTS)
def test_manifest_format_variant_gives_same_records(tmp_path, variant):
    write_classification_dataset(tmp_path, 3)
    (tmp_path / "manifest.csv").write_bytes(MANIFEST_VARIANTS[variant].encode())
    for source in (tmp_path, tmp_path / "manifest.csv"):
        dataset = open_dataset(source)
        assert [(record.name, dataset.classes[record.label], record.split) for record in dataset.records] == ROWS
        assert list(dataset.classes) == list(CLASSES)
        assert all(record.image_source.path.exists() for record in dataset.records)


@pytest.mark.parametrize("case", INVALID_MANIFESTS)
def test_manifest_invalid_content_raises_with_cause(tmp_path, case):
    content, message = INVALID_MANIFESTS[case]
    (tmp_path / "labels.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(VcjaxError, match=f"labels.csv.*{message}"):
        open_dataset(tmp_path / "labels.csv")
