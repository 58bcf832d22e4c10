"""Finds the settings, and so the data, that a model was trained with."""

from pathlib import Path

from mptrain.settings.config import read_config
from mptrain.settings.schema import Settings


def run_settings(source: Path) -> Settings:
    """Of the run that a folder or a model file belongs to, if any."""
    folder = source if source.is_dir() else source.parent
    config = folder / "config.toml"
    return Settings(**read_config(config)) if config.exists() else Settings()
