import gzip
import json
import runpy

import numpy as np
import pytest

import keras_interest as ki
from keras_interest.comparing.entries import Entry
from keras_interest.settings.sections import Reading
from tests.helpers import ROOT

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("untraced")]

EXPERIMENT = runpy.run_path(str(ROOT / "examples" / "dcgn_experiment.py"))


def ratings():
    """Thirty users with eight of twelve items each. Then a rare item, and a user with one event."""
    rng = np.random.default_rng(0)
    pairs = [(user, item) for user in range(30) for item in rng.permutation(12)[:8]]
    pairs += [(0, 99), (99, 0)]
    return [(u, i, 3 + n % 3, 1_400_000_000 + 86_400 * n) for n, (u, i) in enumerate(pairs)]


def review(user, item, rating, time):
    return json.dumps(
        {
            "reviewerID": f"A{user}X",
            "asin": f"{item:010}",
            "helpful": [0, 1],
            "reviewText": 'It says "works", and it does.',
            "overall": float(rating),
            "summary": "Fine",
            "unixReviewTime": time,
            "reviewTime": "06 2, 2013",
        }
    )


RECBOLE = "user_id:token\titem_id:token\trating:float\ttimestamp:float\n"
RETAILROCKET = "timestamp,visitorid,event,itemid,transactionid\n"
FILES = {
    "u.data": ("movielens", "", "{}\t{}\t{}\t{}".format),
    "ml-100k.inter": ("recbole", RECBOLE, "{}\t{}\t{}\t{}".format),
    "ratings_Electronics.csv": ("amazon", "", "A{}X,{:010},{}.0,{}".format),
    "reviews_Electronics_5.json.gz": ("amazon", "", review),
    "Electronics.csv": ("amazon-2018", "", "{1:010},A{0}X,{2}.0,{3}".format),
    "events.csv": ("retailrocket", RETAILROCKET, "{3}123,{0},view,{1},".format),
}


def write_file(write, name):
    _, header, line = FILES[name]
    text = header + "".join(f"{line(*row)}\n" for row in ratings())
    return write(gzip.compress(text.encode()) if name.endswith(".gz") else text, name)


@pytest.mark.parametrize("name", FILES)
def test_published_layouts(name, write):
    settings = EXPERIMENT["settings_of"](FILES[name][0])
    log = ki.data.read_events(write_file(write, name), **Reading.of(settings).flat())
    assert (len(log), len(log.user_ids), len(log.item_ids)) == (240, 30, 12)
    assert log.labels.sum() == (240 if name == "events.csv" else 160)
    assert log.summary()["first_time"].startswith("2014-05-13T16:53:20")


def test_every_model_ablation_and_sweep_is_a_valid_entry():
    sweeps = EXPERIMENT["SWEEPS"].items()
    names = {EXPERIMENT["swept"](setting, value) for setting, values in sweeps for value in values}
    names |= {*EXPERIMENT["MODELS"].values(), *EXPERIMENT["ABLATIONS"].values()}
    assert len({Entry.parse(name).place(0) for name in names}) == 18


@pytest.mark.usefixtures("in_process")
def test_a_small_run_gives_verdicts(write, tmp_path, monkeypatch):
    for name in EXPERIMENT["MODELS"].keys() - {"DCGN", "AFM"}:
        monkeypatch.delitem(EXPERIMENT["MODELS"], name)
    for name in list(EXPERIMENT["ABLATIONS"]):
        monkeypatch.delitem(EXPERIMENT["ABLATIONS"], name)
    flags = ["--layout=retailrocket", f"--out={tmp_path / 'out'}", "--seeds=1", "--epochs=1"]
    EXPERIMENT["main"]([str(write_file(write, "events.csv")), *flags, "--no-sweeps"])
    comparison = ki.comparing.Comparison(tmp_path / "out")
    scores = {row["name"]: row["validation"]["ndcg@10"] for row in comparison.report["models"]}
    assert len(scores) == 5
    best = (max((n for n in scores if n.startswith(m)), key=scores.get) for m in ("dcgn", "afm"))
    gain = comparison.difference(*best)
    claims = (tmp_path / "out" / "claims.md").read_text()
    assert f"| DCGN over AFM | {gain.mean:+.3f} (" in claims
    assert ("within the noise" in claims) == gain.within_noise
