"""A shell script, such as a Slurm job. Every branch is read, in the order written."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from cputune.doctor.findings import Finding
from cputune.doctor.program import EXAMINED, NPROC, Known, Program, Workers, expand, number
from cputune.doctor.readers import command, env, vocabulary
from cputune.hardware.machine import Machine

_LAUNCHERS = {"srun", *vocabulary.MPI}
# The commands that ask Slurm for CPUs, and those of their options that take no value.
_SLURM = {"srun", "salloc", "sbatch"}
_SWITCH = re.compile(r"-[lOQuvK]+|--(exclusive|exact|overlap|overcommit|pty|label|unbuffered|wait)")
# These commands are judged even if they add nothing to the script's own variables.
_WORK = re.compile(r"i?python[\d.]*|.*\.py|torchrun|jupyter|celery|ray|dask|uv|poetry|pixi|conda")


def _text(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def _word(node: Node | None) -> str:
    """Without its quotes."""
    words = command.split(_text(node))
    return words[0] if len(words) == 1 else _text(node)


def _preamble(text: str) -> list[str]:
    """The lines before the first command. Slurm reads no directive after them."""
    return list(takewhile(lambda line: line.strip()[:1] in ("", "#"), text.split("\n")))


def _directives(text: str) -> list[str]:
    lines = (line for line in _preamble(text) if line.startswith("#SBATCH"))
    return [word for line in lines for word in command.split(re.sub(r"\s#.*", "", line))[1:]]


def _enclosing(node: Node | None) -> Iterator[Node]:
    """The node, and then each that it is a part of."""
    while node:
        yield node
        node = node.parent


def _is_conditional(node: Node) -> bool:
    return any(part.type in ("if_statement", "case_statement", "list") for part in _enclosing(node))


def _rounds(loop: Node) -> int:
    """How many jobs a loop leaves running. It is 0 where that cannot be told from its text."""
    values = [_text(value) for value in loop.children_by_field_name("value")]
    if re.search(r"\bwait\b", _text(loop)):
        return 0
    if span := re.fullmatch(r"\{(\d{1,9})\.\.(\d{1,9})\}", " ".join(values)):
        return abs(int(span[2]) - int(span[1])) + 1
    return 0 if re.search(r"[$`*?{[]", "".join(values)) else len(values)


def _background_jobs(node: Node) -> int | None:
    """How many copies of a command run at once: 0 if unknown, and None in the foreground."""
    parts = list(_enclosing(node))
    for at, part in enumerate(parts):
        if part.next_sibling and part.next_sibling.type == "&":
            loops = [each for each in parts[at + 1 :] if re.search("for_|while_", each.type)]
            return _rounds(loops[0]) if len(loops) == 1 else 0
    return None


def _slurm_options(words: list[str]) -> list[str]:
    """The options of srun or the like. They end at the program, which may have a -c of its own."""
    options: list[str] = []
    start = next((at for at, word in enumerate(words) if Path(word).name in _SLURM), len(words))
    for word in words[start + 1 :]:
        previous = options[-1] if options else ""
        is_value = re.fullmatch(r"-\w|--[\w-]+", previous) and not _SWITCH.fullmatch(previous)
        if not (word.startswith("-") or is_value or Path(word).name in _SLURM):
            break
        options.append(word)
    return options


class _Reading:
    def __init__(self, path: Path, known: Known) -> None:
        self.path, self.known = path, known
        self.shell, self.exported = Program("the script"), set[str]()
        self.exports_all = self.launches = False
        self.unexported: dict[str, int] = {}
        self.programs: list[Program] = []
        self.unknown: list[Program] = []
        self.functions: set[str] = set()
        self.directives: list[int] = []
        """The lines that have #SBATCH."""
        self.is_judged = False
        """Whether a command was judged with the variables as they are now."""

    def environment(self) -> Program:
        """What a command would be given now."""
        program = self.shell.copy()
        for name in self.shell.values.keys() - self.exported:
            program.unset(name)
        return program

    def value(self, node: Node) -> tuple[str, str | None, str, int]:
        name, given = _text(node.child_by_field_name("name")), node.child_by_field_name("value")
        written = _word(given)
        if given and given.type == "array":
            written = " ".join(_word(item) for item in given.named_children if not item.is_extra)
        literal = given is not None and given.type == "raw_string"
        value = written if literal else expand(written, self.known | self.shell.values)
        earlier = self.shell.values.get(name, value)
        if any(child.type == "+=" for child in node.children):
            gap = " " if given and given.type == "array" else ""
            earlier = self.shell.values.get(name, "")
            value = None if earlier is None or value is None else earlier + gap + value
        elif name not in EXAMINED and earlier != value and _is_conditional(node):
            value = None  # Either value may be the one that counts.
        return name, value, written, node.start_point[0] + 1

    def note(self, name: str, line: int) -> None:
        is_replaced = name in EXAMINED and name in self.shell.values and name in self.exported
        if is_replaced and not self.is_judged:
            self.programs.append(self.environment())  # the value so far served earlier commands
            self.programs[-1].partial = True
        self.is_judged &= name not in EXAMINED
        if self.exports_all:
            self.export(name)
        elif name in EXAMINED and name not in self.exported:
            self.unexported.setdefault(name, line)

    def export(self, name: str) -> None:
        self.is_judged &= name not in EXAMINED
        self.exported.add(name)
        self.unexported.pop(name, None)

    def source(self, name: str, line: int) -> None:
        if not name.endswith(".env"):
            if not name.endswith("activate"):  # A virtual environment's script sets no count.
                self.shell.unread.append(f"the file that line {line} sources")
            return
        other = env.beside(self.path, name)
        for variable in other.values:
            self.note(variable, line)
        for variable in other.exported:
            self.export(variable)
        env.include(self.shell, other)

    def take_defaults(self, node: Node) -> None:
        """${NAME:=value} assigns, wherever it stands, and does not export."""
        for child in node.named_children:
            self.take_defaults(child)
        if node.type == "expansion" and (default := re.match(r"\$\{(\w+):?=(.*)\}$", _text(node))):
            name, line = default[1], node.start_point[0] + 1
            if not (known := self.known | self.shell.values).get(name):
                self.note(name, line)
                written = default[2].strip("\"'")
                self.shell.replace(name, expand(written, known), written, line)

    def run(self, node: Node) -> None:
        parts = [node.child_by_field_name("name"), *node.children_by_field_name("argument")]
        name, *arguments = words = [_word(part) for part in parts]
        if name == "set":
            for flag in re.findall(r"[-+](?:\w*o allexport|[a-z]*a)", " ".join(arguments)):
                self.exports_all = flag.startswith("-")
        elif name in (".", "source") and arguments:
            self.source(arguments[0], node.start_point[0] + 1)
        for passed in re.findall(r"(\w+)=", " ".join(arguments)):  # as in mpirun -x NAME=$NAME
            self.unexported.pop(passed, None)
        self.launches |= not _LAUNCHERS.isdisjoint(words)
        before, program = self.environment(), self.environment()
        for child in node.children:
            if child.type == "variable_assignment":
                program.replace(*self.value(child))
        if name not in self.functions:
            command.apply(program, words, self.known | self.shell.values)
        program.command, called, program.may_compute = "", program.command, True
        if (jobs := _background_jobs(node)) is not None and not vocabulary.CHORE.fullmatch(name):
            if jobs and _WORK.fullmatch(called) and not (program.server or program.mask):
                program.workers = Workers(jobs, "The loop")
            else:
                program.unread.append(command.BACKGROUND)
        label, unread = f"line {node.start_point[0] + 1}", program.unread[len(before.unread) :]
        is_own = replace(program, unread=before.unread) != before
        if is_own:
            for passed in program.values:
                self.unexported.pop(passed, None)
        each = command.option(_slurm_options(words), "--cpus-per-task", "-c")
        if not each and "srun" in words:
            each = program.values.get("SRUN_CPUS_PER_TASK")
        if each:
            program.limit_to(expand(each, self.known | self.shell.values), quota=False)
        if is_own or each or called in _LAUNCHERS or _WORK.fullmatch(called):
            program.label, program.command = label, called
            self.programs.append(program)
            # Variables in front of a command hide the script's own from it.
            self.is_judged |= all(setting in program.assignments for setting in before.assignments)
        elif unread:
            self.unknown.append(Program(label, unread=unread, is_judged=False))

    def visit(self, node: Node) -> None:
        if node.type in ("command", "variable_assignment"):
            self.take_defaults(node)
        elif node.type == "function_definition":
            self.functions.add(_text(node.child_by_field_name("name")))
        elif node.type == "for_statement":
            self.shell.replace(_text(node.child_by_field_name("variable")), None)
        elif node.type == "comment" and _text(node).startswith("#SBATCH"):
            self.directives.append(node.start_point[0] + 1)
        if node.type == "command":
            self.run(node)
        elif node.type == "variable_assignment":
            name, value, written, line = self.value(node)
            self.note(name, line)
            self.shell.replace(name, value, written, line)
        elif node.type == "unset_command":
            for name in map(_word, node.named_children):
                self.note(name, 0)
                self.unexported.pop(name, None)
                self.shell.unset(name)
                self.exported.discard(name)
        else:
            for child in node.named_children:
                self.visit(child)
        if node.type == "declaration_command" and re.match(r"export|\w+ +-\w*x", _text(node)):
            for child in node.named_children:
                self.declare(child)

    def declare(self, child: Node) -> None:
        name, equals, written = _word(child).partition("=")
        if equals and child.type != "variable_assignment":  # export "NAME=value"
            value = expand(written, self.known | self.shell.values)
            self.shell.replace(name, value, written, child.start_point[0] + 1)
        self.export(name)


def _tasks(words: list[str]) -> float | None:
    """The job's tasks on all its nodes."""
    nodes = number(command.option(words, "--nodes", "-N"))
    each = number(command.option(words, "--ntasks-per-node"))
    return (
        number(command.option(words, "--ntasks", "-n")) or (each and each * (nodes or 1)) or nodes
    )


def _job_cpus(words: list[str], launches: bool) -> float | None:
    """The CPUs of one process: a task's under srun, and otherwise the job's on its node."""
    each = number(command.option(words, "--cpus-per-task", "-c"))
    tasks = number(command.option(words, "--ntasks-per-node"))
    tasks = tasks or number(command.option(words, "--ntasks", "-n"))
    if "--exclusive" in words and not (each and launches):
        return math.inf  # a whole node, of a size that only the cluster knows
    if not (each or tasks):
        return None
    return (each or 1) if launches else (each or 1) * (tasks or 1)


def read(text: str, path: Path, machine: Machine) -> list[Program]:
    words = _directives(text)
    each = command.option(words, "--cpus-per-task", "-c")
    visible = _job_cpus(words, launches=False) or len(machine.cpus)
    # Each task that srun starts has fewer CPUs than the script does.
    is_known = visible < math.inf and "srun" not in text
    known: Known = {NPROC: f"{visible:.0f}" if is_known else None}
    reading = _Reading(path, known | ({"SLURM_CPUS_PER_TASK": each} if each else {}))
    if tasks := _tasks(words):
        reading.known["SLURM_NTASKS"], reading.shell.has_tasks = f"{tasks:.0f}", True
    for name, value in re.findall(r"(\w+)=([^,]*)", command.option(words, "--export") or ""):
        reading.shell.set(name, value)
        reading.export(name)
    reading.visit(
        root := Parser(Language(tree_sitter_bash.language())).parse(text.encode()).root_node
    )
    programs = reading.programs
    if not reading.is_judged:
        programs.append(reading.environment())
        programs[-1].partial |= any(program.server for program in programs)
    last = programs[-1]
    if root.has_error:
        last.unread.append("the parts that are not valid shell syntax")
    for line in (line for line in reading.directives if line > len(_preamble(text))):
        problem = f"on line {line} comes after the first command, so Slurm passes over it"
        last.findings.append(Finding("ignored", "#SBATCH", problem, "move it to the top"))
    for name, line in reading.unexported.items():
        problem = f"on line {line} is never exported, so no program sees it"
        remedy = "write export before it, or set -a"
        last.findings.append(Finding("ignored", name, problem, remedy))
    for line, content in enumerate(text.split("\n"), 1):
        spaced = re.match(r"\s*(?:export\s+)?(\w+)(\s+=|=\s+[^\s#])", content)
        if spaced and spaced[1] in EXAMINED:
            problem = f"on line {line} has a space beside its =, so the shell does not set it"
            last.findings.append(Finding("malformed", spaced[1], problem, "remove the space"))
    # With no directive, the allocation is at least as large as any of its steps.
    job = _job_cpus(words, reading.launches) or max(program.cpus or 0 for program in programs)
    for program in programs:
        # MPI's processes share the CPUs of all the tasks.
        shares = tasks if tasks and program.server in vocabulary.MPI and program.workers else 1
        program.limit(program.cpus or job * shares)
    return [*programs, *reading.unknown]
