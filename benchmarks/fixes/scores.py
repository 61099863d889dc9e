"""Printing results, one by one and in total."""

from collections import defaultdict
from statistics import median

from ..harness import judge, report


def show(result):
    verdict = "done" if result.done else "NOT DONE"
    report(f"{result.task}, {result.contender}", f"{verdict}, {_cost([result])}")


def show_totals(results):
    """Of one set of tasks."""
    by_contender = defaultdict(list)
    for result in results:
        by_contender[result.contender].append(result)
    for contender, own in by_contender.items():
        done = sum(result.done for result in own)
        report(f"total, {contender}", f"{done} of {len(own)} done, {_cost(own)}")

    sayso, script = (
        {result.task: result.seconds for result in by_contender[contender] if result.done}
        for contender in ("sayso", "script")
    )
    if both := sayso.keys() & script.keys():
        ours, theirs = (median(times[task] for task in both) for times in (sayso, script))
        report(f"median of the {len(both)} that both fix", f"{ours:.0f} s, script {theirs:.0f} s")
        judge("time, sayso / script", ours / theirs, at_most=1.5)


def _cost(results):
    def total(field):
        figures = [getattr(result, field) for result in results]
        return "unknown" if None in figures else f"{sum(figures):,.0f}"

    return (
        f"{total('seconds')} s, {total('tokens_in')} tokens in"
        f" and {total('tokens_cached')} cached, {total('tokens_out')} out"
    )
