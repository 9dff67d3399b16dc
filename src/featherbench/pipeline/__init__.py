"""The study as DVC sees it: checked params, stage inputs, presets and plans."""
