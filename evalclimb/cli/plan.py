from datetime import timedelta
from typing import TYPE_CHECKING

from rich import box
from rich.table import Table

from evalclimb.cli import options
from evalclimb.cli.output import finish, stdout, warn
from evalclimb.figures import dollars

if TYPE_CHECKING:
    from evalclimb.trials.plan import Plan


def command(
    eval_file: options.EvalArgument,
    sample: options.SampleOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Estimate calls, cost and time, with no model call."""

    def work() -> "Plan":
        from evalclimb.api.plan import plan

        return plan(eval_file, sample=sample)

    finish(work, show, as_json)


def show(plan: "Plan") -> None:
    table = Table("", "Trials", "Calls", "Cost", "Time", box=box.SIMPLE_HEAD)
    rows = {"run": plan.run, "short climb": plan.shortest_climb, "long climb": plan.longest_climb}
    for name, it in rows.items():
        time = str(timedelta(seconds=it.seconds))
        table.add_row(name, f"{it.trials:,}", f"{it.calls:,}", dollars(it.cost_usd), time)
    stdout.print(table)
    basis = "its latest run" if plan.measured else "assumptions; `run --sample 20` measures them"
    stdout.print(f"The app's cost and time come from {basis}.")
    short = plan.shortest_climb
    if plan.budget_usd and (short.cost_usd or 0) > plan.budget_usd:
        warn(f"budget_usd ({plan.budget_usd:g}) may not cover a short climb.")
    if plan.budget_calls and short.calls > plan.budget_calls:
        warn(f"budget_calls ({plan.budget_calls:,}) may not cover a short climb.")
