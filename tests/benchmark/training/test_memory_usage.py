import gc
import sys
import weakref

import pytest

from hdpbench.benchmark.training.trainer import train_and_test
from hdpbench.core.gc_control import pause_gc


@pytest.fixture
def disabled_gc():
    gc.disable()
    yield
    gc.enable()


def test_a_finished_runs_agent_is_freed_at_once(disabled_gc, trace_q):
    for _ in range(2):  # loading a kernel leaves cycles that hold its callers' frames
        agent = weakref.ref(train_and_test(trace_q, "t-maze", steps=100, test_episodes=2).agent)
    assert agent() is None


def test_a_failed_import_leaves_gc_enabled(monkeypatch):
    with pytest.raises(ImportError), pause_gc():
        assert not gc.isenabled()
        monkeypatch.setitem(sys.modules, "half_imported", sys)
        raise ImportError
    assert gc.isenabled() and not gc.get_freeze_count()


def test_an_import_leaves_a_disabled_gc_disabled(disabled_gc):
    with pause_gc():
        pass
    assert not gc.isenabled()
