"""Readers for bounding box annotations: Pascal VOC, YOLO and COCO. `formats.detect_format` selects one."""
