"""Networks that make images: denoisers, upscalers, any other pairs of images, and autoencoders."""

from mptrain.tasks.restore.autoencode import Autoencode
from mptrain.tasks.restore.image_to_image import ImageToImage

TASKS = (Autoencode(), ImageToImage())
