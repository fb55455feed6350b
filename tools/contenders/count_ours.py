"""Counts the operations in the matrix products of one request or one step. Needs PyTorch."""

import json
import sys

from harness import BATCH, Job
from ours import build, inputs_of
from torch.utils.flop_counter import FlopCounterMode

job = Job(**json.loads(sys.argv[1]))
model = build(job)
inputs, labels = inputs_of(model, job)
model.compile("adam", "mse")
with FlopCounterMode(display=False) as counter:
    if job.work == "score":
        model(inputs)
    else:
        model.train_on_batch({name: x[:BATCH] for name, x in inputs.items()}, labels[:BATCH])
print(json.dumps({"operations": counter.get_total_flops()}))
