"""Writers for results: plain text, CSV, COCO JSON and the HTML report."""
