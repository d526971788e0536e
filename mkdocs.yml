site_name: latently
site_dir: build/site
strict: true
validation:
  omitted_files: warn
  anchors: warn
theme:
  name: readthedocs
  highlightjs: false
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            filters: ["!^_"]
            heading_level: 3
nav:
  - Which model: index.md
  - Data:
      - data.md
      - missing-data.md
      - sequences.md
      - scaling.md
  - Models:
      - mixtures.md
      - families.md
      - markov.md
      - state-space.md
      - networks.md
      - gaussian-processes.md
      - regression.md
      - logistic-regression.md
      - classification.md
      - decisions.md
      - factor-models.md
      - neural-networks.md
  - Methods:
      - em.md
      - sampling.md
      - sampling-series-and-factors.md
      - optimisation.md
  - Tools:
      - command-line.md
      - figures.md
      - files.md
      - saved-models.md
      - network-files.md
  - Reference:
      - moving.md
      - api.md
      - benchmarks.md
      - architecture.md
