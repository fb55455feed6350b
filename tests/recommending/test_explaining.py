from xml.etree import ElementTree

import numpy as np
import pytest

import keras_interest as ki
from keras_interest.cli import output
from keras_interest.models.transforms.copying import without_signals
from tests.helpers import assert_close

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("untraced")]

TITLE = r"[bold]$5 \frac{ tea$ <b>茶</b>" + "\x1b[2J\nnext"


@pytest.fixture(scope="module")
def run(shop, tmp_path_factory):
    settings = {"epochs": 1, "embedding_dim": 8, "max_history": 4, "attention_softmax": False}
    settings |= {"batch_size": 1024}
    folder = tmp_path_factory.mktemp("run")
    return ki.training.train(shop[0], "din", folder, items=shop[1], settings=settings)


def test_weights_line_up_with_the_latest_events(run):
    history, candidates = ["p0009", "p0001", "gone", "p0002", "p0003"], ["p0004", "p0005"]
    found = ki.training.explain(run, candidates, history)
    inputs = ki.encode_request(run.data.schema, {"history": [history], "candidates": [candidates]})
    assert found.events == history[1:]
    assert_close(found.scores, run.model(inputs)[0])
    inputs = {name: inputs[name] for name in run.model.input}
    assert_close(found.weights, ki.models.attention_of(run.model)(inputs)[0])
    assert "absolute" in found.meaning
    assert found.label("p0001") == f"p0001: {run.titles['p0001']}"


def test_a_score_that_is_the_retrievers_alone_is_explained_by_it(run):
    run = ki.training.Run(run.folder)
    run.model = without_signals(run.model)
    run.model.mixer.ranker_weight.assign(0.2)
    assert "weight in the score is 20%" in ki.training.explain(run, ["p0004"], ["p0001"]).meaning
    run.model.mixer.ranker_weight.assign(0.0)
    found = ki.training.explain(run, ["p0004", "p0005"], ["p0001", "p0002"])
    assert (found.relative, found.ranker_weight) == (True, 0)
    assert_close(found.weights.sum(axis=1), np.ones(2))
    assert "the retriever's, which alone gives the score" in found.meaning


def test_a_users_logged_events(run, shop):
    rows = [line.split(",") for line in shop[0].read_text().splitlines() if line[:6] == "u0001,"]
    found = ki.training.explain(run, ["p0004"], user="u0001")
    assert found.events == [row[1] for row in rows][-4:]
    with pytest.raises(ki.InputError, match="no events to show"):
        ki.training.explain(run, ["p0004"], user="nobody")


def test_each_candidates_strongest_event_comes_before_any_second():
    weights = np.array([[0.55, 0.45, 0.0], [0.3, 0.3, 0.4]])
    found = ki.training.Explanation(list("abc"), list("xy"), np.ones(2), weights, True, {})
    assert found.strongest(2).tolist() == [0, 2]


def test_titles_stay_text(tmp_path, capsys):
    weights = np.array([[0.2, -0.9, 0.5]])
    found = ki.training.Explanation(["a", "b", ""], ["a"], np.ones(1), weights, False, {"a": TITLE})
    shown = r"a: [bold]$5 \frac{ tea$ <b>茶</b>\x1b[2J next"
    output.show_explanation(found, top=2)
    out = capsys.readouterr().out
    assert shown in out
    assert out.index("-0.900") < out.index("(unknown item)")
    assert "0.200" not in out

    ki.reports.draw_heat_map(found, tmp_path / "map.svg")
    texts = list(ElementTree.parse(tmp_path / "map.svg").getroot().itertext())
    assert texts.count(shown) == 2
    with pytest.raises(ki.InputError, match="must end in"):
        ki.reports.draw_heat_map(found, tmp_path / "map.txt")
