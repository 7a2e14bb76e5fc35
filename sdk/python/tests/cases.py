"""The cases that this suite shares with the TypeScript one."""

from pathlib import Path

import pytest
import yaml

SDK = Path(__file__).resolve().parents[2]
_CASES = yaml.safe_load((SDK / "cases.yaml").read_text(encoding="utf-8"))

every_flavour = pytest.mark.parametrize("flavour", ["sync", "asyncio", "trio"])


def each(section):
    return pytest.mark.parametrize("case", _CASES[section], ids=lambda case: case.get("name"))
