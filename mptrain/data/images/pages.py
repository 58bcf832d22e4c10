"""The pages of an image file: a TIFF's pages and an animation's frames, but no thumbnails."""

from PIL import ExifTags, Image

# Bits of a TIFF's NewSubfileType, for a reduced copy and for a transparency mask.
NOT_A_PAGE = 0b101
# A frame with the proportions of the largest and at most this share of its width is a reduced
# copy too, though its writer did not mark it.
MAX_REDUCED_SHARE = 0.5


def page_frames(image: Image.Image) -> list[int]:
    """Return the number of the frame that holds each page. It may move to another frame."""
    # The second frame of a phone's JPEG is a preview or a depth map.
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return [0]
    frames = range(image.n_frames)  # type: ignore[attr-defined]
    if image.format != "TIFF":
        return list(frames)
    sizes = {}
    for frame in frames:
        image.seek(frame)
        if not image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & NOT_A_PAGE:  # type: ignore[attr-defined]
            sizes[frame] = image.size
    largest = max(sizes.values(), default=(0, 0))
    return [frame for frame, size in sizes.items() if not _is_reduced(size, largest)] or [0]


def _is_reduced(size: tuple[int, int], largest: tuple[int, int]) -> bool:
    width, height = size
    full_width, full_height = largest
    is_small = width < full_width and width <= MAX_REDUCED_SHARE * full_width + 1
    # Each side was rounded to whole pixels.
    in_proportion = abs(height * full_width - width * full_height) <= full_width + full_height
    return is_small and in_proportion
