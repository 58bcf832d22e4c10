from tests.usage.conftest import command  # noqa: F401
