"""Sums a run up in HTML, for a notebook."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

_TEMPLATE = """<div>
<p><b>{{ info.model }}</b> in <code>{{ folder }}</code>:
{{ "{events:,} events, {users:,} users and {items:,} items.".format(**info.log) }}</p>
{% if test.verdict %}<p>{{ test.verdict.sentence }}</p>{% endif %}
<table>
<tr><th>Test split, {{ against }}</th>{% for name in names %}<th>{{ name }}</th>{% endfor %}</tr>
{% for ranking, own in rows.items() %}<tr><td>{{ ranking }}</td>{% for name in names %}
<td>{{ "-" if own.get(name) is none else "%.4f" | format(own[name]) }}</td>{% endfor %}</tr>
{% endfor %}</table>
{% for name, png in pictures.items() %}<img alt="{{ name }}" src="data:image/png;base64,{{ png }}">
{% endfor %}</div>"""


def summary_html(
    folder: Path, info: Mapping[str, Any], test: Mapping[str, Any], pictures: Sequence[Path]
) -> str:
    """Return what was trained on, the test metrics beside the baselines', and the pictures."""
    results, names = test.get("all_items", test), ["hr@10", "ndcg@10"]
    against = "against sampled negatives" if results is test else "against all items"
    if "labels" in test:
        results, names, against = test, ["auc", "log_loss"], "on the log's labels"
    baselines = [name for name in results.get("gains", ["popularity"]) if name in results]
    rows = {info["model"]: results} | {name.replace("_", " "): results[name] for name in baselines}
    images = {p.stem.replace("_", " "): base64.b64encode(p.read_bytes()).decode() for p in pictures}
    facts = {"folder": folder, "info": info, "test": test, "against": against, "names": names}
    return jinja2.Template(_TEMPLATE, autoescape=True).render(facts, rows=rows, pictures=images)
