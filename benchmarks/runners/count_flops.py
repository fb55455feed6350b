"""Counts the FLOPs in the matrix products of one request or one step. Needs PyTorch."""

from harness import BATCH, REPORT, given_job
from our_models import build, inputs_of
from torch.utils.flop_counter import FlopCounterMode

job = given_job()
# The counter can't follow sparse embedding updates, which have the same matrix products.
model = build(job, sparse_rows=0)
inputs, labels = inputs_of(model, job)
model.compile("adam", "mse")
with FlopCounterMode(display=False) as counter:
    if job.work == "score":
        model(inputs)
    else:
        model.train_on_batch({name: x[:BATCH] for name, x in inputs.items()}, labels[:BATCH])
print(f"{REPORT}{counter.get_total_flops()}")
