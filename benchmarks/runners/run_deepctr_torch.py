"""deepctr-torch's DIN and DIEN, without weight decay, in a bare loop that is faster than its `fit`.

Its DIEN scores attention with an MLP, where ours has the paper's bilinear form.
"""

import harness
import numpy as np
import requests  # noqa: F401 (DeepCTR's, imported before `offline` stops all threads)
import torch
from harness import ATTENTION, DIM, FIRST_ID, HEAD, HISTORY, Job

with harness.offline():
    from deepctr_torch import models
    from deepctr_torch.inputs import SparseFeat, VarLenSparseFeat

FIELDS = ["item", "category"]


def measure(job: Job) -> None:
    given, sizes = job.arrays(), {"item": job.items, "category": harness.CATEGORIES}
    auxiliary = job.model == "dien" and job.work == "train"
    parts = {"": given["candidates"], "hist_": given["history"]}
    parts |= {"neg_hist_": given["negatives"]} if auxiliary else {}
    columns, inputs = [], {"seq_length": np.full((len(given["labels"]), 1), HISTORY)}
    for prefix, items in parts.items():
        for field, ids in zip(FIELDS, (items, harness.category(items)), strict=True):
            name = prefix + field
            column = SparseFeat(name, FIRST_ID + sizes[field], DIM // 2, embedding_name=field)
            many = VarLenSparseFeat(column, HISTORY, length_name="seq_length")
            columns.append(many if prefix else column)
            inputs[name] = ids

    options = {"dnn_hidden_units": HEAD, "l2_reg_embedding": 0}
    if job.model == "din":
        options |= {"att_hidden_size": ATTENTION, "att_activation": job.activation}
        model = models.DIN(columns, FIELDS, **options)
    else:
        options["att_hidden_units"] = ATTENTION
        model = models.DIEN(columns, FIELDS, "AUGRU", auxiliary, **options)
    x = torch.tensor(np.hstack([inputs[name] for name in model.feature_index])).float()
    labels = torch.tensor(given["labels"])

    def loss_of(rows: slice) -> torch.Tensor:
        return (
            torch.nn.functional.binary_cross_entropy(model(x[rows]), labels[rows]) + model.aux_loss
        )

    harness.time_torch(job, model, loss_of)


measure(harness.given_job())
