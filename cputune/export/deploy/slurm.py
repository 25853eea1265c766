"""The start of a Slurm job script, which also runs a program that is given to it."""

import math
from shlex import quote

from cputune.export.choice import Choice
from cputune.export.deploy.demand import had_whole_cores
from cputune.export.deploy.deployment import Deployment
from cputune.export.format import Format


def _text(choice: Choice) -> str:
    deployed = Deployment(choice, "none")
    tasks = len(choice.launches)  # a server is one task, which starts its own workers
    cpus = max(1, math.ceil(deployed.cpus) // tasks)
    header = deployed.header(
        "Submit with: sbatch THIS_FILE PROGRAM ARGUMENTS, or start your own job script with it.",
        "Slurm chooses the CPUs, and srun binds each task to its own.",
        *(deployed.workers_note() if choice.server_workers else []),
    )
    variables = deployed.variables if choice.server_workers else deployed.variables_of(0)
    # Slurm counts each hardware thread as a CPU. srun takes either of these options, but not both.
    hint = ["--hint=nomultithread"] if had_whole_cores(choice) else []
    binding = hint[0] if hint else "--cpu-bind=threads"
    lines = [
        "#SBATCH --nodes=1",
        f"#SBATCH --ntasks={tasks}",
        f"#SBATCH --cpus-per-task={cpus}",
        *(f"#SBATCH {option}" for option in hint),
        *(f"export {name}={quote(value)}" for name, value in variables.items()),
        'if [ "$#" -gt 0 ]; then',
        # Some releases of srun do not inherit the count from sbatch.
        f'  exec srun --cpus-per-task={cpus} {binding} "$@"',
        "fi",
    ]
    return "#!/bin/bash\n" + header + "".join(f"{line}\n" for line in lines)


FORMAT = Format(
    _text,
    "cputune.sbatch",
    "A job script: variables, the number of tasks, and the CPUs of each.",
    label="Slurm",
    ships_snippet=True,
)
