# Used when neither --config-dir nor ./conf has a config.yaml.
defaults:
  - executor: local
  - _self_

run_dir: null  # <root>/runs/<sweep name>
