"""Opens a report in Chromium, and holds what it shows against the Parquet tables."""

import re
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from tests.evals import table
from tests.report.recompute import interval, trials_of, units, variants_of


@contextmanager
def opened(page, report):
    """Fails on any console message, script error, dialog or request."""
    address, trouble = Path(report).as_uri(), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda happened: trouble.append(happened))
    page.on("request", lambda request: request.url == address or trouble.append(request.url))
    page.context.set_offline(True)
    page.goto(address)
    yield page
    assert trouble == []


def figure(within, name):
    text = " ".join(within.locator(f"[data-figure={name}]").all_text_contents())
    return [float(found.replace(",", "")) for found in re.findall(r"[-+]?\d[\d,]*\.?\d*", text)]


def in_points(*shares):
    return pytest.approx([100 * share for share in shares], abs=0.0501)


def check_climb(page, eval_file, run):
    trials, (baseline, winner) = trials_of(eval_file, run), variants_of(eval_file, run)
    decision, sealed = page.locator("#decision"), trials[trials.split == "sealed"]
    if winner == baseline:
        assert sealed.empty and not figure(decision, "gain")
        first = trials[(trials.variant == baseline) & ~trials.step.str.startswith("round")]
        assert figure(decision, "score") == in_points(units(first)[baseline].mean())
    else:
        _check_sealed(decision, sealed, baseline, winner)
        _check_tags(page.locator("[data-split=Sealed]"), sealed, baseline, winner)
    spend = table(eval_file, f"spend/{run}").cost_usd.sum()
    assert figure(page, "spend") == pytest.approx([spend], abs=0.0051)
    _check_rounds(page, trials, table(eval_file, f"rounds/{run}"), baseline)


def _check_sealed(decision, sealed, baseline, winner):
    scores, costs = units(sealed), units(sealed, "cost_usd")
    gains = scores[winner] - scores[baseline]
    assert figure(decision, "gain") == in_points(gains.mean())
    assert figure(decision, "gain-note")[1:] == in_points(*interval(gains, -1))
    assert figure(decision, "cases")[0] == len(gains)
    assert figure(decision, "score") == in_points(*scores[[baseline, winner]].mean())
    assert figure(decision, "scored") == [sealed.passed.count(), len(sealed)]
    before, after = costs[[baseline, winner]].mean()
    assert figure(decision, "cost") == pytest.approx([before, after], rel=0.005)
    if saving := figure(decision, "deciding"):
        assert saving == in_points(after / before - 1)


def _check_tags(results, sealed, baseline, winner):
    for row in results.locator("[data-by=tag] [data-row]").all():
        tag = row.get_attribute("data-row")
        tagged = units(sealed[[tag in tags for tags in sealed.tags]])
        assert figure(row, "rate") == in_points(*tagged[[baseline, winner]].mean())


def _check_rounds(page, trials, rounds, baseline):
    """The table's changes, and the height at which the chart draws each candidate."""
    drawn, numbers = [], trials.step.str.extract(r"round (\d+)")[0].astype(float).fillna(0)
    for played in rounds.itertuples():
        row = page.locator(f"#round-{played.number}")
        mark = "overfit" if played.overfit else played.decision
        assert row.locator("summary .decision").text_content() == mark
        reference = played.incumbent if played.move == "improve" else baseline
        for split in ("train", "heldout"):
            own = trials[(trials.split == split) & (trials.variant == played.variant)]
            if own.empty:
                assert not figure(row, split)
                continue
            rivals = trials.variant.isin([reference, played.variant]) & (trials.split == split)
            means = units(trials[rivals & (numbers <= played.number)]).mean()
            assert figure(row, split) == in_points(means[played.variant] - means[reference])
            marker = page.locator(f"#by-round-{split}-{mark}-{played.number} use")
            drawn.append((float(marker.get_attribute("y")), units(own).mean().item()))
    heights, scores = zip(*drawn, strict=True)
    assert 100 * np.array(scores) == pytest.approx(np.polyval(_axis(page), heights), abs=0.1)


def _axis(page):
    """From a height in the chart to the percentage that its axis gives there."""
    ticks = page.locator("#by-round text", has_text="%").evaluate_all(
        """labels => labels.map(label => {
            const gridline = label.parentNode.parentNode.querySelector("path");
            return [gridline.getPointAtLength(0).y, parseFloat(label.textContent)];
        })"""
    )
    return np.polyfit(*zip(*ticks, strict=True), 1)
