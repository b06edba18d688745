"""Decides from a watched run whether a finding is true. Each judge returns what speaks against it, or None."""

import program_runner
from finding_probes import tap_stored_values, watch_evaluations
from graph_watcher import Watcher


def _against_kept_graph(watcher):
    if not watcher.stores:
        return "the code never ran"
    if not watcher.taps:
        return "the value has no graph"
    if watcher.taps & watcher.executed():
        return "a backward goes through the stored value"
    # A variable that is overwritten holds two for a moment: the old value and the new.
    if watcher.most_stores_alive < min(3, watcher.stores):
        return "the graphs do not pile up"
    if watcher.stores < 3:
        return "the code is not repeated"
    return None


def _against_carried_state(watcher):
    if not watcher.evaluations:
        return "the code never ran"
    first_node = watcher.evaluations[0].nodes.start
    for evaluation in watcher.evaluations:
        earlier = {node for node in watcher.executed(stop=evaluation.backwards.start) if node >= first_node}
        later = watcher.backwards[evaluation.backwards.start :]
        if any(executed & earlier and not executed.isdisjoint(evaluation.nodes) for executed in later):
            return None
    return "no backward goes on into an earlier step"


def _against_needless_retain(watcher):
    if not any(evaluation.backwards for evaluation in watcher.evaluations):
        return "the code never ran"
    for evaluation in watcher.evaluations:
        passes = evaluation.backwards
        if watcher.executed(passes.start, passes.stop) & watcher.executed(passes.stop):
            return "a later backward goes through the retained graph"
    return None


def _against_unused_graph(watcher):
    if not watcher.evaluations:
        return "the code never ran"
    built = {node for evaluation in watcher.evaluations for node in evaluation.nodes}
    if not built:
        return "the call builds no graph"
    if built & watcher.executed():
        return "a backward goes through the call"
    return None


JUDGES = {
    "TL101": (tap_stored_values, _against_kept_graph),
    "TL102": (tap_stored_values, _against_kept_graph),
    "TL103": (watch_evaluations, _against_carried_state),
    "TL104": (watch_evaluations, _against_needless_retain),
    "TL401": (watch_evaluations, _against_unused_graph),
}


def evidence_against(finding, text, plain_outcome):
    probe, judge = JUDGES[finding.code]
    watcher = Watcher()
    with watcher.watching_backwards():
        outcome = program_runner.run(probe(text, finding), watcher=watcher)
    if changed := program_runner.difference(plain_outcome, outcome):
        return f"watching changed the run: {changed}"
    return judge(watcher)
