import json
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.numpy import load, save

from hdpbench.core.serialization import UnsavableError, capture_state, restore_state, restore_weights


class Learner:
    weights = ("network",)
    checkpointed = ("optimiser", "rng", "torch_rng", "records", "history")

    def __init__(self, seed):
        torch.manual_seed(seed)
        self.network = torch.nn.Linear(2, 1)
        self.optimiser = torch.optim.Adam(self.network.parameters())
        self.rng, self.torch_rng = np.random.default_rng(seed), torch.Generator().manual_seed(seed)
        self.records = np.zeros(3, [("count", "i8"), ("sum", "f4")])
        self.history = {"losses": [], 0: (np.float32(0), None, float("nan"))}

    def train(self):
        self.optimiser.zero_grad()
        loss = (self.network(torch.rand(2, generator=self.torch_rng)) - self.rng.random()).square().sum()
        loss.backward()
        self.optimiser.step()
        self.records["sum"] += loss.item()
        self.history["losses"].append(loss.detach())
        return loss.item(), self.records.tolist(), len(self.history["losses"])


def test_a_restored_copy_continues_identically():
    original, restored = Learner(0), Learner(1)
    for _ in range(3):
        original.train()
    records = restored.records
    restore_state(
        SimpleNamespace(learner=restored),
        load(save(capture_state(SimpleNamespace(learner=original), ["learner"]))),
    )
    assert [restored.train() for _ in range(3)] == [original.train() for _ in range(3)]
    assert restored.records is records


def test_what_cannot_be_saved_is_named():
    with pytest.raises(UnsavableError, match=r"hooks\.0, a builtin"):
        capture_state(SimpleNamespace(hooks=[print]), ["hooks"])


def test_stored_weights_set_nothing_but_weights():
    arrays, learner = capture_state(Learner(0), ["network"]), Learner(1)
    layout = json.loads(arrays["layout"].tobytes()) | {"rng": ["plain", "tampered"]}
    restore_weights(learner, arrays | {"layout": np.frombuffer(json.dumps(layout).encode(), np.uint8)})
    assert isinstance(learner.rng, np.random.Generator)
    assert torch.equal(learner.network.weight, Learner(0).network.weight)


def test_a_q_table_keeps_its_keys_and_its_type():
    keys = [(np.int64(1), np.float64(0.5)), b"\0\xff", 1, "1"]
    table = defaultdict(list, {key: np.full(2, number) for number, key in enumerate(keys)})
    restored = SimpleNamespace(table=defaultdict(list, stale=1))
    restore_state(restored, load(save(capture_state(SimpleNamespace(table=table), ["table"]))))
    assert [restored.table[key][0] for key in keys] == [0, 1, 2, 3] and restored.table["stale"] == []
