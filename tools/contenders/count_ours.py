"""Counts the operations in the matrix products of one request or one step. Needs PyTorch."""

from harness import BATCH, REPORT, given_job
from ours import build, inputs_of
from torch.utils.flop_counter import FlopCounterMode

job = given_job()
model = build(job)
inputs, labels = inputs_of(model, job)
model.sparse_rows = 0  # The counter can't follow that step, whose products are the same.
model.compile("adam", "mse")
with FlopCounterMode(display=False) as counter:
    if job.work == "score":
        model(inputs)
    else:
        model.train_on_batch({name: x[:BATCH] for name, x in inputs.items()}, labels[:BATCH])
print(f"{REPORT}{counter.get_total_flops()}")
