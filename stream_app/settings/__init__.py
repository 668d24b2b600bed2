"""Flags override `STREAMREC_*` variables, which override a TOML file."""

from stream_app.settings.loading import load_settings, settings_of, with_section
from stream_app.settings.model import Settings

__all__ = ["Settings", "load_settings", "settings_of", "with_section"]
