"""If Lightning moves what we read of its private state, these fail first and name the place."""

import pytest
from lightning.pytorch import Callback
from torch.utils.data import DataLoader

from lightning_fastload.runtime.lightning import internals
from tests.support.trainers import Recorder, quiet_trainer


def test_the_loops_position_limit_and_loaders():
    train, val, seen = [], DataLoader(range(5)), []

    class Watched:
        def __len__(self):
            return 6

        def __iter__(self):
            for number in range(6):
                train.append((internals.trained_batches(trainer), internals.next_batch_index(trainer)))
                assert (internals.active_loaders(trainer), internals.batch_limit(trainer, self)) == ([self], 3)
                yield number

    class InValidation(Callback):
        def on_validation_batch_start(self, trainer, *_):
            seen.append((internals.active_loaders(trainer), internals.batch_limit(trainer, val)))

    trainer = quiet_trainer(max_epochs=2, limit_train_batches=3, limit_val_batches=1, callbacks=[InValidation()])
    assert internals.active_loaders(trainer) == []
    trainer.fit(Recorder(int), Watched(), val)
    assert train == [(0, 0), (1, 1), (2, 2), (3, 0), (4, 1), (5, 2)]
    assert seen == [([val], 1)] * 2


def test_the_logging_weight_decides_the_epochs_average():
    class Logs(Recorder):
        def validation_step(self, batch, batch_idx):
            internals.set_logging_weight(self.trainer, (1, 3, 0)[batch_idx])
            self.log("value", (10.0, 2.0, 99.0)[batch_idx])

    (logged,) = quiet_trainer().validate(Logs(None), DataLoader(range(3)), verbose=False)
    assert logged["value"] == pytest.approx(4)
