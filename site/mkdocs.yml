# Run site/build, which gathers the sources.
site_name: callsheet
docs_dir: !ENV SITE_SOURCES
use_directory_urls: false
hooks: [hooks.py]

theme:
  name: material
  # Web fonts would come from another host.
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
# Rustdoc's licence of a font.
exclude_docs: /rust/**/*.md

markdown_extensions:
  - pymdownx.highlight: { default_lang: text }
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [../python]
          options:
            allow_inspection: false
            docstring_style: null
            extensions: [griffe_sphinx]
            filters: ["!^_"]
            inherited_members: true
            line_length: 80
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Home: README.md
  - Start:
      - docs/tutorial.md
      - docs/installing.md
      - docs/coming-from-dask.md
      - docs/coming-from-ray.md
  - Write a program:
      - docs/python.md
      - docs/rust.md
      - docs/groups.md
      - docs/dask-collections.md
  - Run a cluster:
      - docs/clusters.md
      - docs/launching.md
      - docs/submitting.md
      - docs/failures.md
      - docs/memory.md
  - Watch a job:
      - docs/dashboard.md
      - docs/diagnosis.md
  - Read data:
      - docs/files.md
      - docs/object-stores.md
      - docs/records.md
  - Train a model:
      - docs/statistics.md
      - docs/tables.md
      - docs/pytorch.md
      - docs/topics.md
  # The hooks put the commands, Python and Rust first.
  - Reference:
      - docs/api.md
      - docs/limits.md
      - docs/performance.md
      - CHANGELOG.md
  - For contributors:
      - CONTRIBUTING.md
      - docs/architecture.md
