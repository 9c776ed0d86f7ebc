"""Display names for the parts of the results."""

from probeworthy.studies.suppress.results import Arm, Finding, Results


def label_findings(results: Results) -> dict[str, Finding]:
    verdict = results.verdict
    return {
        "Specific": verdict.specific,
        "Behaviour moved": verdict.behaviour_moved,
        "Raised" if results.settings.plan.maximize else "Suppressed": verdict.suppressed,
        "Fluent": verdict.fluent,
        "Erased or rotated": verdict.erasure,
    }


def label_arms(results: Results) -> dict[str, Arm]:
    controls = results.controls
    return {
        "Target": results.replication,
        "Placebo: shuffled labels": controls.shuffled,
        "Placebo: random": controls.random,
        **({"Target, with restarts": controls.restarted} if controls.restarted else {}),
    }
