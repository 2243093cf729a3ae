site_name: keras_contrast
use_directory_urls: false
exclude_docs: "*.py"
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions: [tables, pymdownx.superfences, pymdownx.highlight]
validation:
  omitted_files: warn
  anchors: warn
hooks: [docs/readme_jobs.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_source: false
            show_bases: false
            show_root_toc_entry: false
            merge_init_into_class: true
            heading_level: 2
            filters: ["!^_"]
nav:
  - Getting started: index.md
  - Layers: layers.md
  - Choosing a layer: choosing.md
  - Guides:
      - The command: guides/command.md
      - Classifying with few labels: guides/features.md
      - Contrastive learning: guides/contrastive.md
      - Learning a dictionary: guides/dpsd.md
      - Sparse coding: guides/sparse-coding.md
      - Unrolled sparse coding: guides/unrolled.md
      - Denoising: guides/denoising.md
      - Recognisers: guides/recognizers.md
      - Finding defects: guides/novelty.md
      - Tuning: guides/tuning.md
      - Your own data: guides/data.md
      - Saving, export and devices: guides/deployment.md
  - Contrastive results: results.md
  - Recognition results: recognition.md
  - Performance: performance.md
  - Departures from the papers: departures.md
  - API reference:
      - layers: api/layers.md
      - models: api/models.md
      - solvers, estimators: api/solvers.md
      - training, optimizers: api/training.md
      - tuning: api/tuning.md
      - data: api/data.md
      - analysis, plots: api/analysis.md
  - Contributing: contributing.md
