from tests.models.conftest import cache  # noqa: F401
