site_name: conformal-oversight
site_description: Give an agent a violation budget, and it holds.
site_dir: build/site
strict: true
use_directory_urls: false  # so that the site also opens from a folder
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: material
  font: false  # the default loads fonts from another site
  features: [content.code.copy, navigation.footer, navigation.tabs]

hooks: [docs/hooks.py]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [build/source]  # the hooks fill it
          options:
            docstring_options: {warn_missing_types: false}
            docstring_section_style: list
            filters: ["!^_", "!^model_", "^__call__$"]
            inherited_members: true
            members_order: alphabetical
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Learn:
      - Home: index.md
      - tutorials/gymnasium.md
      - tutorials/gate.md
      - concepts.md
  - Guides:
      - Reinforcement learning:
          - guides/gymnasium.md
          - guides/overseers.md
          - guides/training.md
          - guides/controller.md
      - Experiments:
          - guides/command-line.md
          - guides/adversaries.md
          - guides/sweeps.md
          - guides/code.md
          - guides/games.md
      - Tool calls:
          - guides/gate.md
          - guides/tool-call-overseers.md
          - guides/shell.md
          - guides/gate-logs.md
      - Production:
          - guides/adapters.md
          - guides/review.md
          - guides/service.md
          - guides/mcp.md
      - Language models and confidence:
          - guides/judge.md
          - guides/diagnose.md
          - guides/proxy-confidence.md
          - guides/train.md
          - guides/probe.md
  - Reference:
      - Overview: reference/index.md
      - Python:
          - reference/python/budgets.md
          - reference/python/wrappers.md
          - reference/python/gate.md
          - reference/python/experiments.md
          - reference/python/overseers.md
          - reference/python/environments.md
          - reference/python/adapters.md
          - reference/python/rewards.md
      - reference/commands.md
      - reference/guarantees.md
      - reference/gate-overseers.md
      - reference/logs.md
      - reference/http.md
      - reference/environments.md
      - reference/code-tasks.md
      - reference/game-formats.md
      - reference/diagnosis.md
      - reference/formats.md
      - reference/architecture.md
  - Results:
      - Overview: results/index.md
      - results/environments.md
      - results/adversaries.md
      - results/training.md
      - results/code.md
      - results/games.md
      - results/tool-calls.md
      - results/shell.md
      - results/integrations.md
      - results/judge.md
      - results/proxy-confidence.md
      - results/outcome-confidence.md
      - results/fabricated-evidence.md
      - results/speed.md
