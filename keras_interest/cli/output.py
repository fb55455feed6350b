"""Prints results to standard output, and notes to standard error. Users' text stays text."""

import dataclasses
import json
import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table

from keras_interest._text import one_line, printable

if TYPE_CHECKING:
    from keras_interest.serving import Finding
    from keras_interest.training import Explanation, Run

_WIDE = 200
_SHADES = " ░▒▓█"
_CANDIDATES_IN_A_TABLE = 4
_RANKINGS = {"bare": "no signals", "ranker": "ranker alone", "shortlist": "retriever alone"}
_RANKINGS |= {"popularity": "popularity", "chance": "chance"}
_BASELINES = {"bestsellers": "recent bestsellers", "covisitation": "co-visitation"}
_BASELINES |= {"own_items": "the user's own", "similar_text": "similar text"}
_BASELINES |= {"popularity": "popularity"}
_RATES = {"bare": "no signals", "chance": "constant"}
_RATES |= {"item_rate": "item rate", "user_rate": "user rate"}


def note(message: str) -> None:
    print(printable(message), file=sys.stderr)


def show(message: str) -> None:
    print(printable(message))


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def show_evaluation(report: Mapping[str, Any], model: str) -> None:
    """Print the model beside its baselines, in a table for each protocol and further label."""
    for opening in (
        report[key] for key in ("verdict", "faster_refresh", "with_rules") if key in report
    ):
        show(opening["sentence"])
    if report.get("all_items", {}).get("gains") and "labels" not in report:
        _show_baselines(report["all_items"], model)
    show(
        f"\nThe {report['part']} split: {report['samples']:,} samples, of which "
        f"{report['unknown_user_share']:.1%} are of users who weren't in training, and "
        f"{report['unknown_item_share']:.1%} of unknown items"
    )
    wide = [report[key] for key in ("all_items", "retrieved") if key in report]
    new = report.get("new_items", {})
    cold = [results for results in (new, new.get("all_items")) if results]
    for results in [report, *cold, *wide] if "labels" in report else [*wide, report, *cold]:
        show("")
        _show_metrics(results, model)
    labels = list(report.get("labels", {}).items())
    for name, results in labels[1:]:
        counts = f"{results['positives']:,} positives among {results['samples']:,} samples"
        strays = results.get("positives_without_main")
        show(f"\n{name}: {counts}" + (f", {strays:,} without {labels[0][0]}" if strays else ""))
        own = {metric: text for metric, text in report["protocols"].items() if metric in results}
        _show_metrics(results | {"protocols": own}, model)
    if "retrieved" in report and report["all_items"]["hr@10"]:
        kept = report["retrieved"]["hr@10"] / report["all_items"]["hr@10"]
        show(f"With the retriever, HR@10 is {kept:.1%} of that without it.")


def _show_baselines(results: Mapping[str, Any], model: str) -> None:
    table = _table("Against all items", "HR@10", "NDCG@10", "Gain over it (95%)", numeric=(1, 2, 3))
    rows = {printable(model): results} | {_BASELINES[key]: results[key] for key in results["gains"]}
    gains = ("{mean:+.4f} ({low:+.4f}, {high:+.4f})".format(**x) for x in results["gains"].values())
    for (name, own), gain in zip(rows.items(), ["", *gains], strict=True):
        table.add_row(name, f"{own['hr@10']:.4f}", f"{own['ndcg@10']:.4f}", gain)
    show("")
    _print(table)


def _show_metrics(results: Mapping[str, Any], model: str) -> None:
    is_ctr = "item_rate" in results
    rivals = {
        key: name for key, name in (_RATES if is_ctr else _RANKINGS).items() if key in results
    }
    numeric = tuple(range(1, len(rivals) + 2))
    whole = f"{model} + retriever" if rivals.keys() & {"ranker", "shortlist"} else model
    whole = f"{model} + signals" if "bare" in rivals else whole
    table = _table("Metric", printable(whole), *rivals.values(), "Protocol", numeric=numeric)
    protocols, previous = dict(results["protocols"]), None
    if is_ctr:
        protocols.pop("relaimpr", None)
    if is_ctr and results.get("ndcg@10", 0) is None:
        unranked = protocols["ndcg@10"]
        protocols = {name: text for name, text in protocols.items() if results[name] is not None}
        protocols["ndcg@10"] = unranked
    for name, protocol in protocols.items():
        cells = _beside(rivals, results, name)
        table.add_row(name, *cells, "the same" if protocol == previous else protocol)
        previous = protocol
    slices = results.get("slices", {}).items()
    for metric in ("auc", "predicted_over_observed") if is_ctr else ("ndcg@10",):
        table.add_section()
        for name, part in slices:
            if metric != "predicted_over_observed" or "=" in name or name.startswith("new_"):
                which = f"{part['samples']:,} samples: {part['definition']}"
                table.add_row(printable(f"{metric}, {name}"), *_beside(rivals, part, metric), which)
    _print(table)


def provenance(run: "Run") -> str:
    """Say which model a run's metrics were measured with, and which one it ships."""
    if run.info.get("kept_metrics"):
        measured = f"No event was a later one, so the metrics are {run.info['continued_from']}'s."
    elif "continued_from" in run.info:
        measured = f"The metrics are those of {run.info['continued_from']} on the new events."
    elif "history" in run.metrics:
        measured = f"The metrics are those of epoch {run.metrics['history']['best_epoch']}."
    else:
        measured = "The metrics are from before the members' final fits."
    if run.refreshed:
        measured += " No refresh changes them."
    return measured + " The saved model has since learned the held-out events too." * run.caught_up


def _beside(rivals: Iterable[str], results: Mapping[str, Any], name: str) -> list[str]:
    values = (results[name], *(results[rival].get(name) for rival in rivals))
    return ["-" if value is None else f"{value:.4f}" for value in values]


def show_search(report: Mapping[str, Any]) -> None:
    """Print the best trial's score and settings beside the first one's."""
    from keras_interest.settings.text import brief

    trials = {trial["number"]: trial for trial in report["trials"]}
    failed = sum("error" in trial for trial in trials.values())
    show(f"\n{len(trials)} trials, of which {failed} failed")
    first, best = trials[min(trials)], trials[report["best"]]
    table = _table("", "First trial", f"Best: trial {best['number']}", numeric=(1, 2))
    scores = (f"{trial['score']:.4f}" if "score" in trial else "failed" for trial in (first, best))
    table.add_row(f"Validation {report['objective']}", *scores, end_section=True)
    for name in report["searched"]:
        table.add_row(name, *(printable(brief(t["settings"][name])) for t in (first, best)))
    _print(table)


def show_comparison(report: Mapping[str, Any]) -> None:
    """Print a comparison's table, and what its columns mean."""
    from keras_interest.reports.comparison_table import comparison_table

    headers, rows, notes = comparison_table(report)
    table = _table(*headers, numeric=tuple(range(1, len(headers))))
    for row in rows:
        table.add_row(*map(printable, row))
    show("")
    # On a narrow terminal, numbers that are folded into their columns can't be read.
    _print(table, width=_WIDE)
    show("\n" + "\n".join(notes))


def show_items(rows: Iterable[tuple[str, float, str | None]]) -> None:
    """Print items with their scores, and their titles where there are any."""
    rows = list(rows)
    titled = any(title for _, _, title in rows)
    table = _table("Rank", "Item", "Score", *(["Title"] if titled else []), numeric=(0, 2))
    for rank, (item, score, title) in enumerate(rows, 1):
        cells = [str(rank), item, f"{score:.4f}", *([title or ""] if titled else [])]
        table.add_row(*map(printable, cells))
    _print(table)


def show_explanation(found: "Explanation", top: int) -> None:
    """Print the candidates, and then a heat map of the events that they weigh most."""
    table = _table("", "Candidate", "Score", *["Why"] * bool(found.reasons), numeric=(2,))
    for number, (item, score) in enumerate(zip(found.candidates, found.scores, strict=True)):
        why = ["\n".join(one_line(x, 80) for x in found.reasons[number])] if found.reasons else []
        table.add_row(f"#{number + 1}", one_line(found.label(item), 80), f"{score:.4f}", *why)
    _print(table)

    most = float(abs(found.weights).max()) or 1.0
    for start in range(0, len(found.candidates), _CANDIDATES_IN_A_TABLE):
        weights = found.weights[start : start + _CANDIDATES_IN_A_TABLE]
        names = [f"For #{start + number + 1}" for number in range(len(weights))]
        table = _table("Events ago", "Past event", *names, numeric=(0, *range(2, 2 + len(names))))
        for place in dataclasses.replace(found, weights=weights).strongest(top):
            shades = (_SHADES[round(abs(w) / most * (len(_SHADES) - 1))] for w in weights[:, place])
            table.add_row(
                str(len(found.events) - place),
                one_line(found.label(found.events[place]), 60),
                *(f"{w:.3f} {s * 3}|" for w, s in zip(weights[:, place], shades, strict=True)),
            )
        show("")
        _print(table)
    if top < len(found.events):
        show(f"These are the strongest {top} of {len(found.events):,} events.")
    show(f"\n{found.meaning}")


def note_export(card: Mapping[str, Any]) -> None:
    """Say what an export holds, and what quantising did to it."""
    outputs = "vectors" if card["tower"] else "scores"
    written = "ONNX files" if card["format"] == "onnx" else "SavedModel"
    note(f"Loaded the {written} again; its {outputs} match the model's.")
    if card["server_flags"]:
        note(f"The server needs {' '.join(card['server_flags'])}.")
    if card["shortlist"]:
        picker = card["retriever"]["model"] if card["retriever"] else "its retriever"
        picks = f"{picker} picks"
        if card["signals"]:
            picks = f"its first stage and its signals pick: {', '.join(card['signals'])}"
        note(f"recommend ranks the {card['shortlist']:,} items that {picks}.")
    note(f"Signatures: {', '.join(card['signatures'])}.")
    size, quantized = card["variable_bytes"], card["quantization"]
    if not quantized:
        note(f"Variables: {size / 1e6:,.2f} MB.")
        return
    whole = size + quantized["bytes_saved"]
    note(
        f"Variables: {size / 1e6:,.2f} MB with {quantized['type']} tables, {whole / size:.1f} "
        f"times smaller than {whole / 1e6:,.2f} MB."
    )
    before, after = quantized["before"], quantized["after"]
    if None not in (before, after):
        note(
            f"{quantized['metric']} on {quantized['samples']:,} {quantized['part']} samples: "
            f"{before:.4f} before, {after:.4f} after ({after - before:+.4f})."
        )


def show_findings(findings: "list[Finding]") -> None:
    """Print what `check` found, and what a failure means."""
    table = _table("Signature", "Sent", "Requests", "Difference", "Allowed", "", numeric=(2, 3, 4))
    for found in findings:
        sent = "many at once" if found.together else "alone"
        numbers = str(found.requests), f"{found.difference:.1e}", f"{found.tolerance:.1e}"
        table.add_row(found.signature, sent, *numbers, "ok" if found.passed else "WRONG")
    _print(table)
    failed = [found for found in findings if not found.passed]
    if not failed:
        show("\nEvery reply matches the export.")
        return
    batching = (
        "a server that batches a version which wasn't exported with --batching. Start it with "
        "--enable_per_model_batching_parameters=true"
    )
    others = (
        "" if all(f.together for f in failed) else "other files under this version's number, or "
    )
    show(f"\nThe scores differ from the export's. Look for {others}{batching}.")


def _table(*headers: str, numeric: tuple[int, ...]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for index, header in enumerate(headers):
        table.add_column(header, justify="right" if index in numeric else "left", overflow="fold")
    return table


def _print(table: Table, width: int | None = None) -> None:
    width = width if sys.stdout.isatty() else _WIDE
    Console(markup=False, highlight=False, emoji=False, width=width).print(table)
