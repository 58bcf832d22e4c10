"""scikit-learn estimators, which train and predict through the same code as the commands."""

from mptrain.errors import import_extra

import_extra("sklearn", "sklearn")
