"""The ways of taking a step give the same instances."""

import numpy as np
import pytest
import torch

from mipl_training._internal.fitting import sampler
from mipl_training._internal.steps import Noise
from tests.support import CPU, make_bags, start_trainer


@pytest.mark.parametrize("resident", [True, False])
def test_a_model_that_drops_instances_reads_only_those_that_it_keeps(resident, monkeypatch):
    monkeypatch.setattr(sampler, "stay_resident", lambda *_: resident)
    bags = make_bags(8, sizes=(20, 60))
    trainer = start_trainer(bags, method="promipl-plus", instance_dropout=0.75, batch_size=8)
    step, counts = trainer.steps.take(*trainer.steps.start(0)), []

    def read(rows):
        counts.append(len(rows))
        return step.read(rows)

    whole = torch.tensor(bags.select(step.bags.numpy()).instances)
    found = trainer.model.view(step._replace(read=read), Noise(3, 0.0, CPU))
    expected = trainer.model.view(step._replace(instances=whole, read=None), Noise(3, 0.0, CPU))
    assert all(map(torch.equal, found, expected))
    assert counts == [np.ceil(len(whole) / 4) + len(bags)]
