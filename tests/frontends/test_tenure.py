"""Inside flake8 and the server, what a lint keeps is not rescanned, and the host's garbage is still collected."""

import gc
import weakref

import pytest

from torchlint.lint import tenure


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.fixture(autouse=True)
def without_automatic_collections():
    gc.disable()
    yield
    gc.enable()


def test_what_is_kept_leaves_the_young_generations():
    with tenure.Tenure().granted():
        kept = Cycle()
    assert not any(each is kept for each in gc.get_objects(0))
    assert gc.get_freeze_count() == 0


def test_the_garbage_of_the_host_is_not_promoted():
    garbage = weakref.ref(Cycle())
    with tenure.Tenure().granted():
        assert garbage() is None


@pytest.mark.parametrize(("limit", "is_collected"), [(0, True), (10**12, False)])
def test_promoted_cycles_are_collected_once_memory_has_grown(monkeypatch, limit, is_collected):
    monkeypatch.setattr(tenure, "MIN_BLOCKS", limit)
    host = tenure.Tenure()
    with host.granted():
        garbage = weakref.ref(Cycle())
    for _ in range(20):
        with host.granted():
            pass
    assert (garbage() is None) == is_collected
