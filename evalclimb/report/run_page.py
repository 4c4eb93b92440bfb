"""The page of a plain run."""

from evalclimb.report import charts, headline
from evalclimb.report.breakdown import breakdown
from evalclimb.report.records import SPLIT_NAMES, Records
from evalclimb.report.sections import Page, by_split, common_sections
from evalclimb.store.runs import load_result
from evalclimb.trials.summary import RunResult, summarise


def run_page(records: Records) -> Page:
    stored = load_result(records.store, records.run.id, RunResult)
    result = stored or summarise(records.ref, records.cases, records.scores)
    app = records.side("Score", records.run.baseline)
    rates = {"All": result, **{SPLIT_NAMES[name]: rate for name, rate in result.splits.items()}}
    return common_sections([app], records.run.baseline) | {
        "headline": headline.of_run(result, finished=stored is not None),
        "result": result,
        "finished": stored is not None,
        "split_chart": charts.split_chart(rates) if result.scored else None,
        "outlays": headline.outlays([app]),
        "warnings": [*result.warnings, *(found.message for found in result.diagnostics)],
        "breakdowns": [breakdown("All", [app], records.cases), *by_split([app])],
    }
