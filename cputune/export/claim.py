"""What an export leaves out of a row, and so which gain its header may claim."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from shlex import quote

from cputune.export.choice import Choice
from cputune.hardware.cpulist import format_cpus
from cputune.records.load import SERVICE, WORKERS
from cputune.settings.params import PARAMS


@dataclass(frozen=True, slots=True)
class Claim:
    """The fields say what a file holds. No such file can pass a parameter."""

    choice: Choice
    variables: Mapping[str, str]
    """Those that it gives the first process."""
    holds_pinning: bool = False
    holds_processes: bool = False
    dropped: Mapping[str, str] = field(default_factory=dict)
    """The measured variables that it lacks, each with the reason."""
    holds_options: bool = False
    """Whether the snippet, which gives a library its options, is written beside it."""

    def _missing_options(self) -> str:
        """What the library was told, less what the mask or a variable tells it as well."""
        options = self.choice.launches[0].options
        held = {"cpus", PARAMS, WORKERS} if self.choice.server_workers else {"cpus", PARAMS}
        counts = [self.variables.get(n) for r in self.choice.runtimes for n in r.thread_variables]
        if str(options.get("threads")) in counts:
            held.add("threads")
        return ", ".join(f"{name}={value}" for name, value in options.items() if name not in held)

    def left_out(self) -> list[str]:
        launches, parts = self.choice.launches, []
        if not self.holds_options and (options := self._missing_options()):
            parts.append(f"library options ({options})")
        if self.choice.own_params:
            parts.append(f"your own parameters ({self.choice.own_params})")
        if launches[0].cpus and not self.holds_pinning:
            what = "the pinning of each process" if len(launches) > 1 else "the process mask"
            parts.append(f"{what} (CPUs {' | '.join(format_cpus(one.cpus) for one in launches)})")
        elif launches[0].options.get("cpus"):
            parts.append("the library's own pinning of its threads")
        if len(launches) > 1 and not self.holds_processes:
            parts.append("the number of processes")
        return parts + [f"{name} ({why})" for name, why in self.dropped.items()]

    def advice(self) -> list[str]:
        """How to get what is left out."""
        advice = self.choice.params_advice()
        if len(self.left_out()) == len(advice):  # Nothing is, or only parameters.
            return advice
        if self.choice.summary.header.workload.kind == SERVICE:
            return [*advice, 'The "gunicorn" export gives a server the rest.']
        return [*advice, "The Python snippet (to_python) applies the rest to a process."]

    def gain(self, opening: str, unmeasured: str) -> str:
        """`opening` and the gain of what the file holds, if a sweep measured just that."""
        choice, verdict, launch = self.choice, self.choice.summary.verdict, self.choice.launches[0]
        # A variable may act differently from the call that gave a library its options.
        if not self.left_out() and (choice.server_workers or not launch.options):
            return f"{opening}: {choice.gain()}."
        if choice.is_winner and (cause := verdict.env_file_failed):
            name = choice.summary.header.workload.program
            return f"Do not use this file alone: {name} failed with only its variables ({cause})."
        only_variables = (
            len(choice.launches) == 1
            and not choice.server_workers
            and self.variables.keys() == choice.variables(launch).keys()
            and not (launch.cpus and self.holds_pinning)
        )
        if choice.is_winner and only_variables and (alone := verdict.variables_alone):
            return f"{opening}: {alone.speedup:.2f}x ({alone.interval})."
        return unmeasured


def module_claim(choice: Choice, applies_options: bool) -> list[str]:
    """A snippet holds the whole row, so it claims the row's gain and says what that needs."""
    options, needs = choice.launches[0].options, []
    if early := " ".join(f"{name}={quote(value)}" for name, value in choice.at_launch().items()):
        needs.append(f"this at launch: {early} PROGRAM")
    if options.keys() - {PARAMS} and not applies_options:
        needs.append("your code to use what options() returns.")
    if choice.serves_model:
        needs.append('the workers and variables of a deployment export, such as "gunicorn".')
    if choice.own_params if choice.serves_model else PARAMS in options:
        needs.append("your code to use PARAMS.")
    return [f"Gain of this module: {choice.gain()}.", *(f"That gain needs {n}" for n in needs)]
