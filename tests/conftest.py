import os

import pytest
from hypothesis import HealthCheck, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
pytest.register_assert_rewrite("tests.support")


@pytest.fixture(autouse=True)
def _no_dump_from_the_environment(monkeypatch):
    monkeypatch.delenv("TENSORTAP_DUMP", raising=False)
    monkeypatch.delenv("PADDLELITE_PRECISION_WRITE_TO_FILE", raising=False)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command line in this process, in an empty folder."""
    from tests.support.commands import run_in_process

    monkeypatch.chdir(tmp_path)
    return lambda *arguments: run_in_process(arguments, capsys)
