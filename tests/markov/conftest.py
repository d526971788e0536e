import pytest

from latently.inference import chain_sweep


@pytest.fixture(autouse=True)
def short_pieces(monkeypatch):
    """So that a few thousand steps are already cut."""
    monkeypatch.setattr(chain_sweep, "_PIECE_CELLS", 2**14)
