import json
import shutil
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import keras_interest as ki
from tests.forking import Forked
from tests.helpers import COMMAND, Page

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("untraced")]

QUICK = {"epochs": 1, "max_history": 4, "embedding_dim": 8, "batch_size": 256}
QUICK |= {"catch_up": False, "shortlist": 0}
# The last rate makes the loss NaN.
RATES = {"learning_rate": [0.002, 0.05, 1e30]}


def tune(shop, out, trials, **options):
    options = {"settings": QUICK, "space": RATES, "default_space": False} | options
    return ki.tuning.tune(shop[0], "afm", out, trials=trials, **options)


def command(shop, out, trials):
    flags = [f"--set={name}={value}" for name, value in QUICK.items()]
    return ["tune", shop[0], *flags, "--model=afm", f"--out={out}", f"--trials={trials}"]


def finish(*processes):
    outputs = []
    with ExitStack() as running:
        for process in [running.enter_context(process) for process in processes]:
            outputs.append(process.communicate(timeout=600))
            assert process.returncode == 0, outputs[-1]
    return outputs


def report_of(out):
    return json.loads((out / "search.json").read_text())


@pytest.mark.usefixtures("in_process")
def test_from_the_defaults_past_a_nan_to_a_run_that_train_repeats(shop, tmp_path):
    log = shutil.copy(shop[0], tmp_path / "<b>&'$x$.csv")
    out = tmp_path / "run"
    first = tune([log], out, 1).metrics["validation"]["all_items"]["bare"]["ndcg@10"]
    run = tune([log], out, 10)

    trials = {trial["settings"]["learning_rate"]: trial for trial in report_of(out)["trials"]}
    assert len(report_of(out)["trials"]) == 3
    assert (trials[0.002]["number"], trials[0.002]["score"]) == (1, pytest.approx(first))
    assert "The loss became" in trials[1e30]["error"]
    bare = run.metrics["validation"]["all_items"]["bare"]
    assert bare["ndcg@10"] == pytest.approx(trials[0.05]["score"])
    assert len(list(out.glob("search/*/model.keras"))) == 1

    best = json.loads((out / "best_settings.json").read_text())
    assert best == QUICK | {"learning_rate": 0.05, "objective": "all_items_ndcg@10"}
    again = ki.training.train(log, "afm", tmp_path / "again", settings=best)
    assert again.settings == run.settings
    assert again.metrics["test"]["log_loss"] == pytest.approx(run.metrics["test"]["log_loss"], 1e-4)

    page = Page(out / "search.html")
    assert "<b>&'$x$.csv" in page.text
    assert "The loss became" in page.text
    assert (len(page.pictures), "b" in page.tags) == (2, False)

    with pytest.raises(ki.InputError, match=r"other values of: epochs\."):
        tune([log], out, 3, settings=QUICK | {"epochs": 2})
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(ki.InputError, match=r"other values of: data\."):
        tune([log], out, 3)
    with pytest.raises(ki.InputError, match="overwrite=True"):
        tune([log], again.folder, 1)
    tune([log], out, 1, overwrite=True)
    assert len(report_of(out)["trials"]) == 1


@pytest.mark.usefixtures("in_process")
def test_searches_that_cant_succeed(shop, tmp_path, write):
    with pytest.raises(ki.InputError, match="Every setting is fixed"):
        tune(shop, tmp_path / "run", 2, space={})
    timeless = QUICK | {"time_column": "", "time_decay": True}
    for settings in (timeless, timeless | {"epochs": 2}):
        with pytest.raises(ki.InputError, match=r"Every trial failed.*no time column"):
            tune(shop, tmp_path / "run", 2, settings=settings)
    assert "No trial has succeeded" in Page(tmp_path / "run" / "search.html").text

    write("mine", "notes.txt")
    with pytest.raises(ki.InputError, match="not a run folder"):
        tune(shop, tmp_path, 2, overwrite=True)


@pytest.mark.usefixtures("in_process")
def test_resumes_under_another_tuner_id(small_shop, tmp_path, monkeypatch):
    shop, out = small_shop, tmp_path / "run"
    (out / "search").mkdir(parents=True)  # As a worker that starts first leaves it.
    with monkeypatch.context() as patch:
        patch.setenv("KERASTUNER_TUNER_ID", "chief")
        tune(shop, out, 1)
    tune(shop, out, 10)
    assert [trial["number"] for trial in report_of(out)["trials"]] == [1, 2, 3]


@pytest.mark.usefixtures("in_process")
def test_a_trial_that_lacked_memory_is_tried_again_by_the_next_call(shop, tmp_path, monkeypatch):
    from keras_interest.tuning import trials

    def starved_once(function, *arguments, call=trials.isolated, calls=iter(range(99))):  # noqa: B008
        if next(calls) == 1:
            raise trials.Failed("XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory")
        return call(function, *arguments)

    monkeypatch.setattr(trials, "isolated", starved_once)
    tune(shop, tmp_path, 2, space={"learning_rate": [0.002, 0.05]})
    _, starved = report_of(tmp_path)["trials"]
    assert "Out of memory" in starved["error"]
    tune(shop, tmp_path, 2, space={"learning_rate": [0.002, 0.05]})
    _, again = report_of(tmp_path)["trials"]
    assert (again["settings"], "score" in again) == (starved["settings"], True)


def test_two_searches_cant_share_a_port(shop, tmp_path, monkeypatch):
    import grpc

    other = grpc.server(ThreadPoolExecutor(1))
    port = other.add_insecure_port("127.0.0.1:0")
    other.start()
    chief = {"ORACLE_IP": "127.0.0.1", "ORACLE_PORT": str(port), "TUNER_ID": "chief"}
    for name, value in chief.items():
        monkeypatch.setenv(f"KERASTUNER_{name}", value)
    with pytest.raises(ki.InputError, match="another KERASTUNER_ORACLE_PORT"):
        tune(shop, tmp_path / "run", 1)
    other.stop(0)
    assert not (tmp_path / "run").exists()


def test_the_command_resumes_after_a_kill(small_shop, tmp_path):
    shop, out = small_shop, tmp_path / "run"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([COMMAND, *command(shop, out, 2)], **pipes) as process:
        while not (out / "search" / "trial_1").exists():
            assert process.poll() is None, process.communicate()
            time.sleep(0.1)
        time.sleep(1)
        process.kill()
        process.communicate(timeout=120)  # This ends when the trial's process has gone too.
    (before,) = report_of(out)["trials"]

    ((printed, progress),) = finish(Forked(*command(shop, out, 2)))
    assert report_of(out)["trials"][0] == before
    assert ("Trial 1 of" in progress, "Trial 2 of 2: " in progress) == (False, True)
    assert printed.lstrip().startswith("2 trials, of which 0 failed")
    assert ki.training.Run(out).model.name == "afm"


def test_workers_share_a_search_on_loopback(shop, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    chief = {"KERASTUNER_ORACLE_IP": "127.0.0.1", "KERASTUNER_ORACLE_PORT": port}
    chief["no_grpc_proxy"] = "127.0.0.1"
    roles, out = ("chief", "one", "two"), tmp_path / "run"
    arguments = command(shop, out, 2)
    outputs = finish(*(Forked(*arguments, **chief, KERASTUNER_TUNER_ID=role) for role in roles))
    assert [progress.count(" of 2: ") for _, progress in outputs] == [0, 1, 1]
    trials = report_of(out)["trials"]
    assert trials[0]["settings"]["learning_rate"] == 0.002
    validation = ki.training.Run(out).metrics["validation"]["all_items"]["bare"]
    assert validation["ndcg@10"] == pytest.approx(max(trial["score"] for trial in trials))
