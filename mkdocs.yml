# The manual as a site. `zensical build --strict` writes it to build/site, and `zensical serve` shows it as you edit.
site_name: jaxgs
site_description: Differentiable Gaussian splatting and bird's-eye-view perception operators for JAX
site_dir: build/site
use_directory_urls: false  # so that the pages also open from a folder, with no server

nav:
  - Start:
      - index.md
      - tutorial.md
      - changelog.md
  - From photos to a scene:
      - commands.md
      - photos.md
      - captures.md
      - training.md
      - viewing.md
      - editing.md
      - surfaces.md
      - files.md
  - The library:
      - api.md
      - rendering.md
      - rays.md
      - extending.md
      - scaling.md
      - tiles.md
      - perception.md
  - Reference:
      - reference/jaxgs.md
      - reference/tiles.md
      - reference/perception.md
      - reference/losses.md
      - reference/io.md
      - reference/train.md
      - reference/editing.md
      - reference/viewer.md
      - reference/scene.md
      - reference/selfcheck.md
  - Hardware and the inside:
      - backends.md
      - native.md
      - gpu.md
      - performance.md
      - architecture.md
      - adding-a-format.md

theme:
  font: false  # the reader's own fonts, so that no page calls another host
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

# Only what plain Markdown in a repository has too, apart from the snippet that brings in the changelog.
markdown_extensions:
  - toc: { permalink: true }
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.snippets: { check_paths: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_section_style: list
            docstring_options:
              # Arguments may share a line, as in "width, height: ...". tests/test_docs.py checks their names.
              warn_unknown_params: false
              warn_missing_types: false
              returns_multiple_items: false
              returns_named_value: false
            extensions: [.ci/docstrings.py]
            filters: public  # a package's __all__
            merge_init_into_class: true
            separate_signature: true
            show_signature_annotations: true
            show_root_toc_entry: false
            show_source: false
            line_length: 88
