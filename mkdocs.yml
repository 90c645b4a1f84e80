site_name: arrow-tfr
site_dir: build/site
strict: true
theme: readthedocs
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
nav:
  - Getting started: index.md
  - Concepts: concepts.md
  - Guides:
      - types.md
      - datasets.md
      - history.md
      - registry.md
      - training.md
      - views.md
      - engines.md
      - tfds.md
      - messages.md
      - values.md
      - migrating.md
  - Reference:
      - api.md
      - reference.md
      - cli.md
      - limits.md
      - formats.md
      - benchmark.md
      - architecture.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., registry, storage, errors]
          options:
            preload_modules: [arrow_tfr_registry, arrow_tfr_errors]
            show_root_heading: true
            show_source: false
            inherited_members: false
            docstring_options: {warnings: false}
