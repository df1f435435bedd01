site_name: shapesafe
theme: readthedocs
nav:
  - index.md
  - tour.md
  - migrating.md
  - recipes.md
  - Checks:
      - annotations.md
      - static.md
      - editor.md
      - annotate.md
      - command-line.md
      - mypy.md
      - stubs.md
      - run.md
      - memory.md
      - preflight.md
      - runtime.md
  - Experiments:
      - parameters.md
      - optimizers.md
      - training.md
      - checkpoints.md
      - distributed.md
  - Reference:
      - codes.md
      - limits.md
      - api.md
      - benchmarks.md
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: null
            extensions: [make/docstring_examples.py]
            heading_level: 3
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
