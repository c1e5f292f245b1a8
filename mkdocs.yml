site_name: rbjax
strict: true
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Terms: index.md
  - Tutorial: tutorial.md
  - Examples: examples.md
  - Problems:
      - Problems and files: formats.md
      - Coupled MDPs: coupled.md
      - Horizons and discounts: horizons.md
      - From a log to a plan: logs.md
  - Policies:
      - Built-in policies: policies.md
      - Your own policies: own-policies.md
      - Indices: indices.md
      - Traces and tuning: tuning.md
  - Results:
      - Estimates: estimates.md
      - Recording: recording.md
      - Laws: laws.md
      - The true gap: true-gap.md
      - Figures and tables: reports.md
      - The ID policy's constant: limit.md
  - Running:
      - Engines: engines.md
      - The hybrid engine: hybrid.md
      - Clusters: clusters.md
      - GPUs: gpu.md
      - Benchmarks: benchmarks.md
  - API reference: api.md
  - Architecture: architecture.md
theme:
  name: readthedocs
  highlightjs: false
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            separate_signature: true
