"""`cputune tune`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import cputune as ct
from cputune.settings.variables import split_values
from cputune.shell import arguments
from cputune.workloads.kinds import all_axes

INTERRUPTED = 130
AXES = all_axes()

Values = list[str] | None


def _axis(name: str) -> Any:
    axis = AXES[name]
    examples = {"count": "1,2", "affinity": "none,cores,0-3"}
    return typer.Option(
        help=axis.help, metavar=examples.get(axis.kind, ",".join(map(str, axis.values)))
    )


def _option(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text)


def tune(
    context: typer.Context,
    workload: Annotated[list[str], typer.Argument(metavar="WORKLOAD | -- COMMAND...")],
    backend: Annotated[Values, _axis("backend")] = None,
    threads: Annotated[Values, _axis("threads")] = None,
    blas_threads: Annotated[Values, _axis("blas_threads")] = None,
    omp_threads: Annotated[Values, _axis("omp_threads")] = None,
    affinity: Annotated[Values, _axis("affinity")] = None,
    packed: Annotated[Values, _axis("packed")] = None,
    fused: Annotated[Values, _axis("fused")] = None,
    runtime: Annotated[Values, _axis("runtime")] = None,
    isa: Annotated[Values, _axis("isa")] = None,
    wait: Annotated[Values, _axis("wait")] = None,
    dynamic: Annotated[Values, _axis("dynamic")] = None,
    allocator: Annotated[Values, _axis("allocator")] = None,
    instances: Annotated[Values, _axis("instances")] = None,
    rule: Annotated[Values, _axis("rule")] = None,
    env: Annotated[Values, _option("NAME=A,B sweeps any variable.")] = None,
    objective: Annotated[str, _option("latency, p99, throughput or cpu.")] = "latency",
    baseline: Annotated[Path | None, _option("An env file with today's settings.")] = None,
    budget: Annotated[float, _option("Seconds at most.")] = 120,
    timeout: Annotated[float | None, _option("Seconds for set-up, or for one call.")] = None,
    gap: Annotated[float, _option("Idle seconds between calls.")] = 0,
    tolerance: Annotated[float | None, _option("Relative error allowed in the output.")] = None,
    seed: Annotated[int, _option("Fixes the order of slices and of the search.")] = 0,
    activation: Annotated[str | None, _option("For fc and rnn.")] = None,
    cold: Annotated[bool, _option("Layers: keep the weight out of cache.", "--cold")] = False,
    dim: Annotated[Values, _option("ONNX: NAME=SIZE sets a dynamic dimension.")] = None,
    setup: Annotated[str | None, _option("Functions: the file's set-up function.")] = None,
    metric: Annotated[str | None, _option("Commands: a regex for a printed number.")] = None,
    env_file: Annotated[Path | None, _option("Write the winner to this env file.")] = None,
    python: Annotated[Path | None, _option("Write the winner as a Python module.")] = None,
    save: Annotated[Path | None, _option("Write measurements here; run again to resume.")] = None,
    overwrite: Annotated[
        bool, _option("Replace --save and --python files.", "--overwrite")
    ] = False,
    as_json: Annotated[bool, _option("Print JSON in place of the table.", "--json")] = False,
) -> None:
    """Sweep a workload: gemm:MxNxK, fc:BATCHxINxOUT, rnn:BATCHxHIDDENxSTEPS, model.onnx,
    file.py:function, or a command after --.
    """
    from cputune import disk
    from cputune.export import snippet
    from cputune.shell import output

    given = {axis: context.params[axis] for axis in AXES if context.params.get(axis)}
    axes: dict[str, object] = {
        axis: [x for t in v for x in AXES[axis].parsed(t)] for axis, v in given.items()
    }
    variables: dict[str, list[str]] = {}
    for name, values in arguments.assignments("--env", env or []):
        variables.setdefault(name, []).extend(split_values(name, values))
    subject = arguments.workload(
        workload,
        is_command=sys.argv[-len(workload) - 1 :] == ["--", *workload],
        activation=activation,
        cold=cold,
        dim=dim,
        setup=setup,
        metric=metric,
    )
    # Find out now, not after the sweep, that an export cannot be written.
    targets = [disk.writable(path) for path in (env_file, python, save) if path]
    if len(set(targets)) < len(targets):
        raise ct.InputError("--env-file, --python and --save name one file; give each its own.")
    if python:
        disk.replaceable(python, snippet.untouched, overwrite)
    with output.progress_bar() as progress:
        result = ct.sweep(
            subject,
            objective=objective,
            baseline=baseline,
            budget=budget,
            timeout=timeout,
            gap=gap,
            tolerance=tolerance,
            seed=seed,
            save=save,
            overwrite=overwrite,
            progress=progress,
            env=variables,
            **axes,
        )
    if as_json:
        print(output.as_json(result))
    else:
        output.print_table(result)
    if result.verdict.outcome == "unconfirmed":
        raise typer.Exit(INTERRUPTED)
    if env_file:
        written = result.to_env(env_file)
        typer.echo(f"wrote {written}" if result.best else f"{written} changes no setting", err=True)
    if python:
        typer.echo(f"wrote {result.to_python(python, overwrite=overwrite)}", err=True)
