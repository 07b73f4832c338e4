"""Commands that train."""

import signal
from typing import Annotated

import typer
from typer import Option

from distrl.cli.options import Address, Overrides, Source, TrustCode
from distrl.cli.printing import print_comparison, say
from distrl.runtime.allocator import keep_freed_memory

app = typer.Typer()


@app.command()
def train(
    source: Annotated[str, typer.Argument(metavar="PRESET|FILE.yaml|RUN_DIR")],
    overrides: Overrides = None,
    run_dir: Annotated[
        str | None, Option(help="A folder or a bucket URI. Default: one under runs/.")
    ] = None,
    address: Address = None,
    trust_code: TrustCode = False,
) -> None:
    """Train a preset or a file, or resume a run directory. The same command again also resumes."""
    from distrl.runtime.signals import StopRequest
    from distrl.training.launch import train_until

    keep_freed_memory()  # not in `distrl.train`, whose process is the user's
    stop = StopRequest()
    summary = train_until(stop, source, overrides or [], run_dir, address, trust_code=trust_code)
    if summary["status"] != "finished":
        raise typer.Exit(128 + (stop.signal or signal.SIGINT))


@app.command()
def sweep(
    source: Source,
    out: Annotated[str, Option(help="Gets a folder for each run, and the report.")],
    overrides: Overrides = None,
    over: Annotated[
        list[str] | None, Option(metavar="KEY=A,B", help="Values to try. May be repeated.")
    ] = None,
    seeds: Annotated[int | None, Option(min=1, help="Seeds for each setting, from 0.")] = None,
    cpus: Annotated[int | None, Option(min=1, help="For each run. Default: 1, or 8 a GPU.")] = None,
    gpus: Annotated[int | None, Option(min=0, help="For each run. Default: 1 if any.")] = None,
    address: Address = None,
) -> None:
    """Train over settings and seeds on Ray Tune, and compare. The same command again resumes."""
    from distrl.runtime.signals import StopRequest
    from distrl.sweep import Share, sweep

    share, stop = Share(cpus, gpus), StopRequest()
    comparison = sweep(source, overrides or [], over or [], seeds, out, address, share, say, stop)
    if comparison is None:
        raise typer.Exit(128 + (stop.signal or signal.SIGINT))
    print_comparison(comparison, f"{out}/report/index.html")


@app.command("presets")
def show_presets(name: Annotated[str | None, typer.Argument()] = None) -> None:
    """List the presets, or show one. It is printed as YAML, with every setting described."""
    from distrl.config import presets

    if name is None:
        for each in presets.names():
            print(f"{each:21}{presets.description(each)}")
        return
    from distrl.config.loading import load_axes, load_config, to_commented_yaml

    print(f"# {presets.description(name)}\n{to_commented_yaml(load_config(name), load_axes(name))}")
