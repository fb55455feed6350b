"""torch-rechub's DIN, DIEN and BST, in a bare loop with fused Adam.

Its DIN and DIEN run one half-dimension unit for ids and one for categories, where ours run one
for both. Its BST's feed-forward layer is cut from PyTorch's 2,048 to 256, and encodes every
position.
"""

import harness
import torch
from harness import ATTENTION, DIM, FEED_FORWARD, FIRST_ID, HEAD, HEADS, Job
from torch_rechub.basic.features import SequenceFeature, SparseFeature
from torch_rechub.models import ranking


def measure(job: Job) -> None:
    given, half = job.arrays(), DIM // 2
    sizes = {"item": FIRST_ID + job.items, "category": FIRST_ID + harness.CATEGORIES}
    targets = [SparseFeature(field, size, half) for field, size in sizes.items()]
    history, negatives = (
        [SequenceFeature(prefix + f, size, half, "concat", f, 0) for f, size in sizes.items()]
        for prefix in ("hist_", "neg_")
    )
    parts = {"": given["candidates"][:, 0], "hist_": given["history"], "neg_": given["negatives"]}
    inputs = {
        prefix + field: torch.tensor(ids).long()
        for prefix, items in parts.items()
        for field, ids in zip(sizes, (items, harness.category(items)), strict=True)
    }
    labels = torch.tensor(given["labels"][:, 0])

    # It can't do without a feature of the request.
    request, head = [SparseFeature("request", 1, 1)], {"dims": list(HEAD)}
    inputs["request"] = torch.zeros(len(labels), dtype=torch.long)
    if job.model == "din":
        attention = {"dims": list(ATTENTION), "activation": job.activation}
        model = ranking.DIN(request, history, targets, head, attention)
    elif job.model == "dien":
        model = ranking.DIEN(request, history, negatives, targets, head)
        if job.work == "score":
            model.auxiliary = lambda *_: 0.0
    else:
        model = ranking.BST(request, history, targets, head, HEADS, dropout=0.0)
        block = model.transformer_layers.layers[0]
        block.linear1 = torch.nn.Linear(DIM, FEED_FORWARD)
        block.linear2 = torch.nn.Linear(FEED_FORWARD, DIM)

    def loss_of(rows: slice) -> torch.Tensor:
        result = model({name: values[rows] for name, values in inputs.items()})
        clicks, auxiliary = result if job.model == "dien" else (result, 0.0)
        return torch.nn.functional.binary_cross_entropy(clicks, labels[rows]) + auxiliary

    harness.time_torch(job, model, loss_of)


measure(harness.given_job())
