"""Shows where TensorFlow's ops spend one of the benchmark's requests or steps, in core-ms.

Usage: python benchmarks/runners/profile_ops.py score:din train:dsin
"""

import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import tensorflow as tf
from harness import BATCH, Job
from our_models import build_for_training, inputs_of
from run_ours import request_to
from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

CALLS = 30
# What XLA has compiled runs as this event, and not as an op.
FUSED = "ThunkExecutor::Execute"
# An op belongs to the first kind that has a part of its type's name. The others compute by element.
KINDS = {
    "Matrix products": ("MatMul",),
    "Lookups, and sums by id": ("Gather", "Scatter", "Segment", "Unique", "Lookup"),
    "Copies": ("Transpose", "Concat", "Slice", "Select", "Pad", "Tile", "Pack", "TensorList"),
    "Fused by XLA": (FUSED,),
    "Other arithmetic": ("",),
}


def step_of(job: Job) -> Callable[[], object]:
    model = build_for_training(job)
    batch = tf.nest.map_structure(lambda x: tf.constant(x[:BATCH]), inputs_of(model, job))
    model.train_on_batch(*batch)
    step = tf.function(model.train_step, autograph=False)
    return lambda: step(batch)


def profile(call: Callable[[], object]) -> Counter[str]:
    """Milliseconds in each kind of op, and the number of ops, for one call."""
    for _ in range(CALLS):
        call()
    with tempfile.TemporaryDirectory() as folder:
        detail = tf.profiler.experimental.ProfilerOptions(host_tracer_level=3)
        with tf.profiler.experimental.Profile(folder, detail):
            for _ in range(CALLS):
                call()
        trace = XSpace.FromString(next(Path(folder).rglob("*.xplane.pb")).read_bytes())
    found = Counter()
    for plane in trace.planes:
        for event in (event for line in plane.lines for event in line.events):
            name = plane.event_metadata[event.metadata_id].name
            if name == FUSED or (name.count(":") == 1 and " " not in name):
                op = name if name == FUSED else name.partition(":")[2]
                kind = next(k for k, parts in KINDS.items() if any(part in op for part in parts))
                found.update({kind: event.duration_ps / 1e9 / CALLS, "Ops": 1 / CALLS})
    return found


if __name__ == "__main__":
    print("| Work |", " | ".join(KINDS), "| Ops |\n" + "|---" * (len(KINDS) + 2) + "|")
    for given in sys.argv[1:]:
        job = Job(*given.split(":"))
        found = profile(request_to(job) if job.work == "score" else step_of(job))
        cells = " | ".join(f"{found[kind]:.1f}" for kind in KINDS)
        print(f"| {given} | {cells} | {found['Ops']:,.0f} |", flush=True)
