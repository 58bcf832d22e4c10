"""Finds the settings, and so the data, that a model was trained with."""

from pathlib import Path

from mptrain.api.settings import read_config
from mptrain.runs.ownership import is_run_file
from mptrain.settings.config import as_begun
from mptrain.settings.settings import Settings


def run_settings(source: Path) -> Settings:
    """The settings of the run that a folder or a model file belongs to, or else the defaults."""
    folder = source if source.is_dir() else source.resolve().parent
    config = folder / "config.toml"
    if config.is_file() and is_run_file(config):
        return Settings(**as_begun(read_config(config)))
    return Settings()
