"""Reruns the experiment of the DCGN article, and says which of its claims hold on your data.

Usage: python examples/dcgn_experiment.py u.data --layout movielens --out runs/dcgn

It trains DCGN, the seven comparison models, and DCGN's two ablations, each at two learning rates,
of which validation chooses one. Then it trains DCGN at each learning rate and width.
Run it again to resume. OUT gets comparison.html and claims.md.
"""

import argparse
import os
import sys
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras_interest as ki

RATED = {"like_threshold": 4}
LAYOUTS = {
    # u.data: user, item, rating and time, between tabs.
    "movielens": RATED,
    # RecBole's ml-100k.inter: the same, under a header.
    "recbole": RATED,
    # ratings_Electronics.csv of 2014, or the reviews of any year as JSON Lines.
    "amazon": RATED,
    # Electronics.csv of 2018, which has the item first.
    "amazon-2018": RATED | {"column_names": ["item", "user", "rating", "time"]},
    # events.csv. It has no ratings, so every event is a positive.
    "retailrocket": {},
}

PROTOCOL = {
    "split": "leave-one-out",
    "request_gap": 0,  # As published, ratings of one second predict each other.
    "min_item_events": 5,
    "min_user_events": 2,
    "batch_size": 100,
    "initial_stddev": 0.1,
    "embedding_scale": 1.0,
    "embedding_dim": 64,
    "learning_rate": 5e-3,
}
# The article leaves these open. They are small, so that two cores can train every run.
BUDGET = {"max_history": 10, "group_by_length": False, "negatives": 4, "epochs": 6, "patience": 1}
BUDGET |= {"objective": "ndcg@10"}  # The article ranks against sampled negatives.

# A model gets the user's id where its definition has a vector for the user.
MODELS = {
    "DCGN": "dcgn user_id=true",
    "SASRec": "sasrec",
    "NLR": "nlr",
    "Caser": "caser user_id=true",
    "GRU4Rec": "gru4rec",
    "STAMP": "stamp",
    "NARM": "narm",
    "AFM": "afm user_id=true",
}
ABLATIONS = {
    "DCGN without attention": f"{MODELS['DCGN']} use_attention=false",
    "DCGN with a Bi-GRU": f"{MODELS['DCGN']} bidirectional=true",
}
RATES = [5e-3, 1e-3]
SWEEPS = {"learning_rate": [1e-4, 1e-3, 5e-3, 1e-2, 0.1], "embedding_dim": [8, 16, 32, 64, 128]}

# The article has the first of each pair ahead of the second.
CLAIMS = [
    *(("DCGN", other) for other in ("SASRec", "NLR")),
    *(("SASRec", other) for other in ("Caser", "GRU4Rec", "STAMP", "NARM")),
    *(("NARM", other) for other in ("GRU4Rec", "STAMP")),
    *((other, "AFM") for other in MODELS if other != "AFM"),
    *(("DCGN", other) for other in ABLATIONS),
]
METRICS = [f"{name}@{k}" for k in (5, 10) for name in ("precision", "hr", "ndcg")]


def settings_of(layout: str, epochs: int = BUDGET["epochs"]) -> dict:
    return LAYOUTS[layout] | PROTOCOL | BUDGET | {"epochs": epochs, "signals": "none"}


def swept(setting: str, value: float, name: str = MODELS["DCGN"]) -> str:
    """The model's name with one setting changed."""
    return name + ("" if value == PROTOCOL[setting] else f" {setting}={value}")


def table(headers: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (headers, ["---"] * len(headers), *rows))


def findings(comparison: ki.comparing.Comparison) -> str:
    """The metrics, the claims and the sweeps, as Markdown. What wasn't measured is left out."""
    rows = {row["name"]: row for row in comparison.report["models"] if "error" not in row}
    names, figures = {}, []
    for title, name in (MODELS | ABLATIONS | {"Popularity": "popularity"}).items():
        rates = {swept("learning_rate", rate, name): rate for rate in RATES}
        # The rows are in order of validation.
        if best := next((row for row in rows if row in rates), None):
            names[title], rate = best, rates[best] if rows[best]["runs"] else ""
            figures.append([title, str(rate), *(f"{rows[best]['test'][m]:.3f}" for m in METRICS)])
    tables = [table(["Test", "Learning rate", *METRICS], figures)]

    verdicts = []
    for ahead, behind in (pair for pair in CLAIMS if set(pair) <= names.keys()):
        gain = comparison.difference(names[ahead], names[behind])
        verdict = (
            "within the noise" if gain.within_noise else "yes" if gain.mean > 0 else "reversed"
        )
        interval = f"{gain.mean:+.3f} ({gain.low:+.3f}, {gain.high:+.3f})"
        verdicts.append([f"{ahead} over {behind}", interval, verdict])
    tables.append(table(["Claim", "Gain in ndcg@10", "Ahead?"], verdicts))

    for setting, values in SWEEPS.items():
        found = (rows.get(swept(setting, value)) for value in values)
        scores = [f"{row['validation']['ndcg@10']:.3f}" if row else "-" for row in found]
        tables.append(table([setting, *map(str, values)], [["Validation ndcg@10", *scores]]))
    return "\n".join(tables)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("events", type=Path)
    parser.add_argument("--layout", choices=LAYOUTS, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=BUDGET["epochs"])
    parser.add_argument("--no-sweeps", action="store_true")
    parser.add_argument("--overwrite", action="store_true")
    options = parser.parse_args(arguments)

    names = (MODELS | ABLATIONS).values()
    models = [swept("learning_rate", rate, name) for rate in RATES for name in names]
    if not options.no_sweeps:
        models += [swept(name, value) for name, values in SWEEPS.items() for value in values]
    try:
        comparison = ki.comparing.compare(
            options.events,
            models,
            options.out,
            settings=settings_of(options.layout, options.epochs),
            seeds=options.seeds,
            baseline=MODELS["DCGN"],
            overwrite=options.overwrite,
            verbose=True,
        )
    except ki.InputError as error:
        sys.exit(f"Error: {error}")
    text = findings(comparison)
    (options.out / "claims.md").write_text(text, encoding="utf-8")
    print(text)


if __name__ == "__main__":
    main()
