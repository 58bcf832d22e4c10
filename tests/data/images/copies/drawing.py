"""Drawn photos, and near copies of them."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance


def drawn(seed, size=(96, 80)):
    """Blotches of colour at three scales, as a photo has."""
    random = np.random.default_rng(seed)
    total = 128.0
    for side, spread in ((3, 60), (8, 35), (24, 20)):
        blotches = random.normal(128, spread, (side, side, 3)).clip(0, 255).astype(np.uint8)
        total += np.asarray(Image.fromarray(blotches).resize(size, Image.BICUBIC)) - 128.0
    return Image.fromarray(total.clip(0, 255).astype(np.uint8))


def cropped(photo, shares):
    left, top, right, bottom = shares
    width, height = photo.size
    return photo.crop((left * width, top * height, (1 - right) * width, (1 - bottom) * height))


def recompressed(photo, quality=50):
    file = io.BytesIO()
    photo.save(file, "JPEG", quality=quality)
    return Image.open(file)


def noisy(photo, random):
    pixels = random.normal(np.asarray(photo), 3)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def shot_again(photo, random):
    """Another photo of the same burst."""
    moved = cropped(
        photo.rotate(random.uniform(-1, 1), Image.BILINEAR), random.uniform(0.02, 0.05, 4)
    )
    return noisy(ImageEnhance.Brightness(moved).enhance(random.uniform(0.9, 1.1)), random)


def with_thing(scene, random, colour=None):
    """What a fixed camera sees of a small thing somewhere in its scene."""
    photo = scene.copy()
    side = random.uniform(10, 20)
    left, top = random.uniform(4, min(scene.size) - side - 4, 2)
    fill = colour or tuple(255 * random.integers(0, 2, 3))
    ImageDraw.Draw(photo).ellipse((left, top, left + side, top + side), fill=fill)
    return noisy(photo, random)


def write(folder, photos):
    """Saves photos, which are given by their names."""
    for name, photo in photos.items():
        path = Path(folder, f"{name}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        photo.save(path)


def write_bursts(folder, count=12, shots=3):
    """Two classes of bursts. The files of a burst are named 7-0, 7-1 and so on."""
    random = np.random.default_rng(0)
    names = [(n, f"{'ab'[n % 2]}/{n}-{shot}") for n in range(count) for shot in range(shots)]
    write(folder, {name: shot_again(drawn(n), random) for n, name in names})
