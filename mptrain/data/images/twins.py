"""Finds masks, and copies in another format, that lie among a folder's photos."""

from contextlib import suppress
from pathlib import Path

from mptrain.data.images.image_files import BadImage, image_shape
from mptrain.data.images.listing import MASK_ENDINGS, Listing, stem_of, suffix_of
from mptrain.errors import InputError

MAX_COMPARED = 20
# Photos from the web may share a name by chance, but not in this share of the files.
MIN_TWIN_SHARE = 0.1


def refuse_twins(listing: Listing) -> None:
    """Refuse a folder in which many images have another of their name and size beside them."""
    first_of: dict[str, str] = {}
    twins = []
    for name in sorted(listing.images, key=lambda name: len(stem_of(name))):
        stems = (stem_of(name).removesuffix(ending) for ending in MASK_ENDINGS)
        if photo := next(filter(None, map(first_of.get, stems)), None):
            twins.append((photo, name))
        else:
            first_of[stem_of(name)] = name
    if len(twins) < MIN_TWIN_SHARE * len(listing.images):
        return
    compared = twins[:MAX_COMPARED]
    alike = [pair for pair in compared if _have_one_size(listing.folder, *pair)]
    if 2 * len(alike) <= len(compared):
        return
    photo, twin = alike[0]
    ending = twin[len(stem_of(photo)) :]
    everything = f"{listing.folder}/**"
    if suffix_of(photo) == suffix_of(twin):
        remedy = f"move the files that end in {ending} to a folder of their own"
    else:
        remedy = f"give a pattern such as '{everything}/*{Path(photo).suffix}'"
    raise InputError(
        f"{len(twins):,} images of {listing.folder} seem to be masks or copies of others, as "
        f"{twin} of {photo}: {remedy}, or give --data '{everything}' to read them all"
    )


def _have_one_size(folder: Path, first: str, second: str) -> bool:
    with suppress(BadImage):
        return image_shape(f"{folder}/{first}")[:2] == image_shape(f"{folder}/{second}")[:2]
    return False
