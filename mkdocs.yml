site_name: keras_interest
use_directory_urls: false
theme:
  name: readthedocs
  # It would load a script from another host.
  highlightjs: false
extra_css: [tables.css]
nav:
  - index.md
  - Get started:
      - tutorial.md
      - concepts.md
  - Tasks:
      - data.md
      - models.md
      - training.md
      - ctr.md
      - evaluation.md
      - tuning.md
      - recommending.md
      - rules.md
      - text.md
      - retrieval.md
      - your-own-model.md
      - serving.md
      - runtimes.md
      - live.md
      - signals.md
      - daily.md
      - scaling.md
  - Reference:
      - settings.md
      - reference/files.md
      - reference/models.md
      - layers.md
      - reference/training.md
      - reference/ctr.md
      - reference/metrics.md
      - reference/serving.md
      - reference/signals.md
      - reference/daily.md
      - deepctr.md
  - Measurements:
      - results.md
      - performance.md
  - Project:
      - compatibility.md
      - architecture.md
  - API reference:
      - api/schema.md
      - api/data.md
      - api/layers.md
      - api/models.md
      - api/signals.md
      - api/losses.md
      - api/training.md
      - api/tuning.md
      - api/serving.md
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            inherited_members: [by_rank, by_row]
            merge_init_into_class: true
            separate_signature: true
            docstring_section_style: list
            filters:
              - "!^_"
              # Keras's hooks, and what only the package's own parts call.
              - "!^(build|get_config|from_config|compute_.*|compile_from_config|make_train_function|train_step|on_epoch_end|update_state|result|reset_state)$"
              - "!^(finalize_variable_values|ema_momentum|share_kept|smooth|to_plain|from_plain|predict_step|.*trainable_weights)$"
              - "!^(assign|causes|counter|default_name|proposals|kinds|within_requests|reason|share|blank|listed|joined|changed|fill)$"
              - "!^(passes_on|search_space|knows_users|past_labels|learned|without_text|column_roles|latest_data|later_reading|moments|weighted|require_.*|wiring|encodings|kept|copy_trained_parts|trained_digest|mixing|to_graph|from_graph)$"
