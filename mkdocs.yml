site_name: jsparse
site_description: Sparse tensors for JAX
use_directory_urls: false # The built site can be opened from disk.
exclude_docs: "*.py"

theme:
  name: material
  font: false
  features: [content.code.copy]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

nav:
  - Start: index.md
  - Encodings: encodings.md
  - Operations: operations.md
  - jit and batching: jit.md
  - CPU kernels: kernels.md
  - Training: training.md
  - sparsify: sparsify.md
  - Solvers: solvers.md
  - Sharding: sharding.md
  - Files: files.md
  - Migrating: migrating.md
  - Performance: performance.md
  - Architecture: architecture.md
  - API reference: api.md

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/docstrings.py]
            docstring_options:
              warn_missing_types: false
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
