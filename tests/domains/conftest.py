import pytest

from tests.domains.site import Site
from tests.support.smtp import smtp  # noqa: F401


@pytest.fixture
def sqlite_site(tmp_path):
    with Site(tmp_path / "sqlite") as site:
        yield site


@pytest.fixture
def postgresql_site(tmp_path, postgres):
    with Site(tmp_path / "postgresql", postgres.create_database()) as site:
        yield site


@pytest.fixture(params=["sqlite", "postgresql"])
def site(request):
    return request.getfixturevalue(f"{request.param}_site")
