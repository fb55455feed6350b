"""Mixed precision from a setting; and several devices and processes, simulated on the CPU."""

import json
import os
import socket
import subprocess
import sys

import keras
import numpy as np
import pytest

import keras_interest as ki
from tests.helpers import SMALL

QUICK = SMALL | {"max_history": 4, "epochs": 2, "learning_rate": 0.02, "batch_size": 250}
# Dropout's masks depend on a batch's shape, which padding for the devices changes.
QUICK |= {"embedding_dropout": 0.0, "unknown_rate": 0.0, "signals": "none"}
on_jax = pytest.mark.skipif(keras.config.backend() != "jax", reason="JAX alone distributes")

TRAIN = """
import json, os, sys
sys.modules["tensorflow"] = None
import keras, keras_interest as ki
from jax.experimental.multihost_utils import sync_global_devices
events, items, name, out, settings = sys.argv[1:]
seen, cut = {"rows": 0}, ki.data.DeviceBatches.__getitem__

def counted(self, index):
    batch = cut(self, index)
    seen["rows"] = max(seen["rows"], len(batch[1]))
    return batch

def fit(model, *arguments, **options):
    table = model.get_layer("items").ids.table.embeddings.value
    seen.setdefault("table", table.addressable_shards[0].data.shape[0])
    seen.setdefault("resumed", options["initial_epoch"])
    if "KILLED" in os.environ:
        options["callbacks"].append(keras.callbacks.LambdaCallback(on_epoch_end=kill))
    return keras.Model.fit(model, *arguments, **options)

def kill(*_):
    sync_global_devices("the checkpoint is written")
    print("null", flush=True)
    os._exit(9)

ki.data.DeviceBatches.__getitem__, ki.models.Ranker.fit = counted, fit
run = ki.training.train(events, name, out, items=items, settings=json.loads(settings))
print(json.dumps(seen | {"wrote": run is not None}))
"""


def distributed(shop, name, out, settings, processes, **variables):
    """Trains on four devices in all, and returns what each process saw."""
    # JAX's collectives listen on whatever address the machine's name stands for.
    if processes > 1 and not socket.gethostbyname(socket.gethostname()).startswith("127."):
        pytest.skip("this machine's name doesn't stand for a loopback address")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    shared = os.environ | {"JAX_NUM_CPU_DEVICES": str(4 // processes), "JAX_PLATFORMS": "cpu"}
    if processes > 1:
        shared |= variables | {
            "KERAS_DISTRIBUTION_JOB_ADDRESSES": address,
            "KERAS_DISTRIBUTION_NUM_PROCESSES": str(processes),
            "JAX_COORDINATOR_BIND_ADDRESS": address,
        }
    # As on other machines, the later processes don't see the first one's folder.
    started = [
        subprocess.Popen(
            [sys.executable, "-c", TRAIN, *shop, name, f"{out}{n or ''}", json.dumps(settings)],
            env=shared | {"KERAS_DISTRIBUTION_PROCESS_ID": str(n)},
            stdout=subprocess.PIPE,
        )
        for n in range(processes)
    ]
    try:
        return [json.loads(p.communicate(timeout=400)[0].splitlines()[-1]) for p in started]
    finally:
        for process in started:
            process.kill()


@on_jax
@pytest.mark.parametrize(
    ("name", "distribute", "settings", "processes"),
    [
        # Rounding changes a drawn negative now and then, and large steps would amplify that.
        pytest.param("din", "data", {"learning_rate": 0.001}, 1, marks=pytest.mark.every_case),
        pytest.param("pooling", "tables", {"shortlist": 0}, 1, marks=pytest.mark.every_case),
        ("stamp", "tables", {"sparse_rows": 1}, 2),
    ],
)
def test_the_loss_is_that_of_one_device(
    name, distribute, settings, processes, shop, tmp_path, quick_jax
):
    settings = QUICK | settings | {"catch_up": processes > 1, "group_by_length": False}
    alone = ki.training.train(shop[0], name, tmp_path / "alone", items=shop[1], settings=settings)
    job = shop, name, tmp_path / "run", settings | {"distribute": distribute}, processes
    with quick_jax():
        if processes > 1:
            assert distributed(*job, KILLED="after the first epoch") == [None, None]
        seen = distributed(*job)
    assert not (tmp_path / "run1").exists()

    rows = alone.measured_model.get_layer("items").ids.input_dim
    assert rows % 4
    table = -(-rows // 4) if distribute == "tables" else rows
    assert seen == [
        {"rows": 252 // processes, "table": table, "wrote": n == 0, "resumed": processes - 1}
        for n in range(processes)
    ]
    run = ki.training.Run(tmp_path / "run")
    curves = ([epoch["loss"] for epoch in r.metrics["history"]["epochs"]] for r in (run, alone))
    np.testing.assert_allclose(*curves, rtol=1e-3)
    assert [w.shape for w in run.model.weights] == [w.shape for w in alone.model.weights]
    if processes > 1:
        assert (ki.serving.export(run, tmp_path / "served") / "saved_model.pb").is_file()


@pytest.mark.once
def test_distribution_names_the_backend_that_it_needs(shop, tmp_path):
    with pytest.raises(ki.InputError, match="KERAS_BACKEND=jax"):
        ki.training.train(shop[0], "din", tmp_path / "run", settings={"distribute": "data"})


@pytest.mark.every_case("jax")
def test_a_run_in_mixed_precision_is_saved_in_full_precision(shop, tmp_path, monkeypatch):
    def fit(model, *arguments, **options):
        policies.append(model.get_layer("items").dtype_policy.name)
        return keras.Model.fit(model, *arguments, **options)

    policies, settings = [], QUICK | {"precision": "mixed_float16", "sparse_rows": 1}
    monkeypatch.setattr(ki.models.Ranker, "fit", fit)
    run = ki.training.train(shop[0], "pooling", tmp_path / "run", items=shop[1], settings=settings)
    assert policies == ["mixed_float16"] * 2
    assert run.model.get_layer("items").dtype_policy.name == "float32"
    assert keras.config.dtype_policy().name == "float32"
    assert run.metrics["test"]["gauc"] > run.metrics["test"]["popularity"]["gauc"]
