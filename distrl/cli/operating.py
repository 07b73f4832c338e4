"""Commands that plan a run, and that say where one stands."""

import json
import shlex
from typing import Any

import typer

from distrl.cli.options import AsJson, Overrides, Source
from distrl.cli.printing import format_table, number, say

app = typer.Typer()


@app.command()
def plan(source: Source, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Say how long a run would take here, and what it needs. This changes nothing."""
    from distrl.analysis.forecast import forecast

    result = forecast(source, overrides or [], say)
    print(json.dumps(result) if as_json else _describe_forecast(result))


@app.command()
def status(run_dir: str, as_json: AsJson = False) -> None:
    """Say whether a run is going, and how far it has got. It may be in a bucket."""
    from distrl.analysis.status import read_status

    result = read_status(run_dir)
    print(json.dumps(result) if as_json else _describe_status(result))


def _describe_forecast(result: dict[str, Any]) -> str:
    from distrl.metrics.progress import describe_duration

    machine, unit = result["machine"], result["unit"]
    time = describe_duration(result["seconds"])
    if (evaluation := result["final_evaluation_seconds"]) >= 1:
        time += f", with {describe_duration(evaluation)} for the last evaluation"
    steps = f"{result['steps']:,} at {result['steps_per_second']:,.0f} a second"
    if unit == "steps":
        steps += f"; {result['steps_per_game']:,} a game"
    busy = ", ".join(f"{role} {share:.0%}" for role, share in result["busy"].items())
    rows = {
        "Machine": f"{machine['cores']} cores, {machine['gpus']} GPUs",
        "Time to finish": time,
        unit.capitalize(): steps,
        "Memory": _need(result["memory_bytes"], machine["memory_bytes"], "in this machine"),
        "GPU memory": result["gpu_buffer_bytes"]
        and f"{_size(result['gpu_buffer_bytes'])} for each learner's buffer",
        "Disk": _need(result["disk_bytes"], machine["free_disk_bytes"], "free here"),
        "Bottleneck": f"{result['bottleneck']} (time busy: {busy})",
        "Actor cores": "none are needed, since this run has no actors",
    }
    if result["actor_cores"]:
        rows["Actor cores"] = (
            f"{result['useful_actor_cores']} worth paying for, with this learner on "
            f"{result['learner_device']}; the run would use {result['actor_cores']}"
        )
    return "\n".join([_aligned(rows), *result["notes"]])


def _need(needed: float, available: float, where: str) -> str:
    relation = "which is MORE than" if needed > available else "of"
    return f"{_size(needed)}, {relation} the {_size(available)} {where}"


def _size(nbytes: float) -> str:
    return f"{nbytes / 1e9:,.1f} GB" if nbytes >= 1e9 else f"{max(1, nbytes / 1e6):.0f} MB"


def _describe_status(result: dict[str, Any]) -> str:
    from distrl.metrics.progress import describe_duration
    from distrl.storage.checkpoints import list_steps

    state, unit = result["status"], result["unit"]
    budgets = [f"{result['budget_steps']:,} {unit}"] if result["budget_steps"] else []
    budgets += [f"{result['budget_minutes']:g} minutes"] if result["budget_minutes"] else []
    progress = f"{result['steps']:,} {unit} in {describe_duration(result['seconds'])}"
    if budgets:
        progress += f"; {result['share']:.0%} of {' or '.join(budgets)}"
    left, silence, saved = (
        result[key] for key in ("seconds_left", "seconds_since_report", "checkpoint_step")
    )
    rows = {
        "Run": result["run_dir"],
        "Status": f"{state} ({result['phase']})" if result["phase"] else state,
        "Error": result["error"],
        "Last report": silence is not None and f"{describe_duration(silence)} ago",
        "Progress": progress,
        "Speed": result["steps_per_second"] and f"{result['steps_per_second']:,.0f} {unit}/s",
        "Time left": left is not None and describe_duration(max(0, left)),
        "Bottleneck": result["bottleneck"],
        "Restarts": result["restarts"],
        "Checkpoint": "none yet" if saved is None else f"at {saved:,} {unit}",
        "Snapshots": list_steps(result["snapshots"]),
    }
    if state in ("killed", "stopped", "failed") and result["games"]:
        rows["Resume with"] = shlex.join(["distrl", "train", result["run_dir"]])
    return "\n\n".join(filter(None, [_aligned(rows), _score_table(result)]))


def _score_table(result: dict[str, Any]) -> str:
    columns = {"training": result["scores"]} if result["unit"] == "steps" else {}
    for key, title in (("evaluation", "evaluated at"), ("best", "best, at")):
        if result[key]:
            columns[f"{title} {result[key]['step']:,}"] = result[key]["scores"]
    if not any(columns.values()):
        return ""
    rows = ([game, *(number(c.get(game)) for c in columns.values())] for game in result["games"])
    return format_table(["game", *columns], *rows)


def _aligned(rows: dict[str, Any]) -> str:
    """Labels and their values, leaving out those that have none."""
    return "\n".join(f"{label:16}{value}" for label, value in rows.items() if value)
