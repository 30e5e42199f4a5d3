site_name: vcjax
site_description: Vehicle vision in JAX and Flax
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
extra_css: [tables.css]
nav:
  - Quick start: index.md
  - Training on your data:
      - Guide: guide.md
      - data.md
      - training.md
      - reid.md
      - detection.md
      - export.md
  - Papers:
      - tables.md
      - indvit.md
      - simam.md
      - dsicbam.md
      - multiscale.md
      - msptf.md
  - Using the library:
      - python.md
      - attention.md
  - performance.md
  - gpu.md
  - Reference:
      - commands.md
      - options.md
      - config.md
      - models.md
      - runs.md
      - api.md
  - development.md
validation:
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options: { show_root_heading: true, show_source: false, heading_level: 3, show_root_full_path: false }
