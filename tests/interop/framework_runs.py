"""Training runs on two processes. `python framework_runs.py FRAMEWORK FOLDER RUN` logs each rank's rows."""

import json
import sys
from pathlib import Path

import torch

import arrow_tfr.torch

framework, folder, run = sys.argv[1], Path(sys.argv[2]), sys.argv[3]


def log(rank, epoch, batch):
    with open(folder / f"{run}-{rank}.jsonl", "a") as file:
        print(json.dumps([epoch, batch["id"].tolist()]), file=file)


def under_lightning(loader):
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(3, 1)

        def training_step(self, batch):
            log(self.global_rank, self.current_epoch, batch)
            assert (batch["v"].values.dtype, batch["v"].offsets.dtype) == (torch.bfloat16, torch.int64)
            return self.layer(batch["v"].to_padded(length=3)).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    saver = lightning.pytorch.callbacks.ModelCheckpoint(
        folder / run, "{step}", every_n_train_steps=1, save_top_k=-1
    )
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        precision="bf16-true",
        max_epochs=3,
        callbacks=[saver],
        logger=False,
        enable_progress_bar=False,
    )
    trainer.fit(Model(), loader, ckpt_path=None if run == "whole" else folder / f"whole/step={run}.ckpt")


def under_accelerate(loader):
    import accelerate

    accelerator = accelerate.Accelerator(cpu=True)
    loader, step = accelerator.prepare(loader), 0
    accelerator.register_for_checkpointing(loader)
    if run != "whole":
        accelerator.load_state(folder / f"whole/{run}")
    for epoch in range(loader.epoch, 3):
        loader.set_epoch(epoch)
        for batch in loader:
            log(accelerator.process_index, epoch, accelerate.utils.send_to_device(batch, accelerator.device))
            accelerator.save_state(folder / f"{run}/{(step := step + 1)}")
    accelerator.end_training()


if __name__ == "__main__":
    {"lightning": under_lightning, "accelerate": under_accelerate}[framework](
        arrow_tfr.torch.Loader(folder / "data", 4)
    )
