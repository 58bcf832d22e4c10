"""Random patches of photographs of any size."""

import numpy as np

from mptrain.data.arrays.access import LazyArray


class Patches(LazyArray):
    """An epoch has as many patches of a photograph as would cover it, at places drawn anew.

    The places depend only on the epoch and on the sizes, so paired images give paired patches.
    """

    constant = False

    def __init__(self, images: list[np.ndarray], height: int, width: int, scale: int = 1) -> None:
        self.images = images
        self.scale = scale
        sizes = np.array([image.shape[:2] for image in images])
        self.owners = np.repeat(np.arange(len(images)), sizes.prod(1) // (height * width))
        self.choices = (sizes - (height, width)) // scale + 1
        self.shape = (len(self.owners), height, width, images[0].shape[2])
        self.dtype = np.dtype(np.uint8)

    def fill(self, out: np.ndarray, ids: np.ndarray) -> None:
        epochs, rows = np.divmod(ids, len(self))
        shares = np.empty((len(ids), 2))
        for epoch in np.unique(epochs):
            chosen = epochs == epoch
            shares[chosen] = np.random.default_rng(epoch).random((len(self), 2))[rows[chosen]]
        owners = self.owners[rows]
        corners = ((shares * self.choices[owners]).astype(int) * self.scale).tolist()
        height, width = self.shape[1:3]
        for patch, owner, (top, left) in zip(out, owners.tolist(), corners, strict=True):
            patch[...] = self.images[owner][top : top + height, left : left + width]
