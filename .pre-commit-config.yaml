# The hooks use the tools that `make install` put in .venv, so they agree with CI.
repos:
  - repo: local
    hooks:
      - {id: ruff-check, name: ruff check, entry: .venv/bin/ruff check --fix, language: system, types: [python]}
      - {id: ruff-format, name: ruff format, entry: .venv/bin/ruff format, language: system, types: [python]}
