"""Sound files, which are recognised only to be refused with the right cause."""

import os
from pathlib import Path

from mptrain.data.dataset import RawData
from mptrain.data.images.listing import SOUND_SUFFIXES, sound_refusal, suffix_of
from mptrain.data.paths import Source, path_of
from mptrain.data.preprocessing import IMAGE_SUFFIXES, ReadOptions
from mptrain.data.reader import Match, Reader


class Sound(Reader):
    def matches(self, source: Source, read_options: ReadOptions) -> Match:
        """It is never certain, so that a reader of some format of sound would win."""
        if not (path := path_of(source)):
            return Match.NO
        if not path.is_dir():
            return Match.STRONG if path.suffix.lower() in SOUND_SUFFIXES else Match.NO
        # With --target, the table beside the recordings is meant.
        return Match.WEAK if _holds_only_sound(path) else Match.NO

    def prepare(self, source: Source, read_options: ReadOptions) -> ReadOptions:
        raise sound_refusal(source)

    def read(self, source: Source, read_options: ReadOptions) -> RawData:
        raise sound_refusal(source)


def _holds_only_sound(folder: Path) -> bool:
    """Return whether the first subfolder with sound or images has sound, and no image."""
    for _, subfolders, names in os.walk(folder):
        subfolders.sort()
        if any(suffix_of(name) in IMAGE_SUFFIXES for name in names):
            return False
        if any(suffix_of(name) in SOUND_SUFFIXES for name in names):
            return True
    return False


READER = Sound()
