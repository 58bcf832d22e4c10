"""A few numbers for each image or vector."""

from mptrain.tasks.supervised.task import Supervised


class Regress(Supervised):
    name = "regress"
    target_kind = "numbers"
    is_default = True
    # A number such as an angle or a size need not survive a crop or a flip.
    survives_augmentation = False


TASKS = (Regress(),)
