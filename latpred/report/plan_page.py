"""A plan or a sweep as one HTML page, which needs no other file and runs no script."""

from base64 import b64encode
from pathlib import Path
from typing import TYPE_CHECKING

from latpred.placement.plan import Plan
from latpred.placement.sweep import Sweep
from latpred.report import plan_text
from latpred.report.charts import rendered
from latpred.report.page import save_filled
from latpred.report.plan_charts import plan_chart, sweep_chart

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def save_plan_page(plan: Plan, path: Path) -> None:
    findings = [plan_text.headline(plan), *plan_text.findings(plan)]
    tables = plan_text.plan_tables(plan)
    if cuts := plan_text.few_cuts(plan):
        tables.append(plan_text.cuts_table(plan, cuts))
    _save(plan, "Plan", findings, tables, plan_chart(plan), path)


def save_sweep_page(sweep: Sweep, path: Path) -> None:
    findings, tables = plan_text.sweep_findings(sweep)[::-1], [plan_text.sweep_table(sweep)]
    _save(sweep, f"Sweep of {sweep.vary}", findings, tables, sweep_chart(sweep), path)


def _save(
    result: Plan | Sweep,
    title: str,
    findings: list[str],
    tables: list[plan_text.Rows],
    chart: "Figure",
    path: Path,
) -> None:
    save_filled(
        "plan.html.jinja",
        path,
        title=f"{title} for {result.model}" if result.model else title,
        findings=[*findings, *plan_text.statistic_lines(result)],
        tables=tables,
        chart=b64encode(rendered(chart, "png")).decode(),
        warnings=result.warnings,
        hosts=result.hosts,
    )
