"""Tests for `report.html`, in a browser."""

import shutil

import numpy as np
import pytest

import vcjax
from tests.helpers import make_small_config, write_classification_dataset

MARKUP_CLASS_NAMES = ("<img src=x onerror=alert(1)>", "\"&{{ 7*7 }}'", "货车")
MAX_ERROR_COUNT = 4
VIEWPORT = {"width": 400, "height": 800}


@pytest.mark.browser
def test_report_markup_class_names_renders_self_contained_page(tmp_path):
    sync_api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    # All classes have the same color, so the model makes errors.
    data = write_classification_dataset(tmp_path / "data", 15, classes=MARKUP_CLASS_NAMES)
    config = make_small_config(**{"runtime.figure_images": MAX_ERROR_COUNT})
    results = vcjax.fit(data, tmp_path / "run", config).results
    error_count = round(results["count"] * (1 - results["top1"]))
    report_path = shutil.move(tmp_path / "run" / "report.html", tmp_path / "moved.html")
    assert str(tmp_path) not in report_path.read_text(encoding="utf-8")

    events = []
    with sync_api.sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport=VIEWPORT)
        for event_name in ("request", "console", "dialog", "pageerror"):
            page.on(event_name, lambda event: events.append(getattr(event, "url", event)))
        page.goto(report_path.as_uri())
        assert events == [report_path.as_uri()]
        assert page.locator("#classes tbody th").all_text_contents() == sorted(MARKUP_CLASS_NAMES)
        confusion_cells = [int(text or 0) for text in page.locator("#confusion td").all_text_contents()]
        assert confusion_cells == np.ravel(results["confusion"]).tolist()
        assert page.locator("#errors img").count() == min(error_count, MAX_ERROR_COUNT) > 0
        assert page.locator("#curves, #grad_cam").count() == 2
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 100)")
        assert page.evaluate("document.documentElement.scrollWidth") <= VIEWPORT["width"]
