import pytest

from tests.support.paddle import unpack_cases


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """The folder of recorded cases for each major version of Paddle."""
    return {major: unpack_cases(major, tmp_path_factory.mktemp("paddle")) for major in (2, 3)}
