"""The names that flags choose from. Kernels know each by its place."""

LOSSES = ("squared", "classic", "hinge", "logistic", "quantile", "poisson")
LINKS = ("identity", "logistic", "glf1", "poisson")
