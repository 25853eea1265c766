"""The machine picture beside the controls, with a mode and a thread count to try on it."""

from collections.abc import Sequence

import ipywidgets as w

from cputune.charts.machine import picture
from cputune.hardware.machine import Machine
from cputune.hardware.placement import MODES
from cputune.settings.space import thread_counts
from cputune.widgets import parts
from cputune.widgets.canvas import Canvas

WIDTH = 230


class MachinePanel:
    def __init__(self, machine: Machine) -> None:
        self._machine, self.canvas = machine, Canvas()
        self._modes = ["none", *MODES] if machine.can_pin else ["none"]
        self._following: tuple[Sequence[str], int | None] = ((), None)
        self._quiet = False
        self._counts = {*thread_counts(machine), machine.cores, len(machine.cpus)}
        self.mode = parts.labelled(w.Dropdown(options=self._modes), "affinity shown", shown=False)
        counts = w.Dropdown(options=sorted(self._counts), value=machine.cores)
        self.threads = parts.labelled(counts, "threads")
        chooser = parts.line(self.mode, self.threads)
        parts.reveal(chooser, machine.can_pin)
        self.widget = parts.classed(w.VBox([self.canvas, chooser]), "ct-machine")
        parts.watch([self.mode, self.threads], self._draw)
        self._draw()

    def lock(self, locked: bool) -> None:
        self.mode.disabled = self.threads.disabled = locked

    def follow(self, affinities: Sequence[str], threads: int | None) -> None:
        """Show the affinity that was ticked last, with this many threads."""
        before, self._following = self._following, (affinities, threads)
        if before == self._following or not self._machine.can_pin:
            return
        fresh = [affinity for affinity in affinities if affinity not in before[0]]
        kept = [self.mode.value] if self.mode.value in affinities else []
        self._quiet = True
        self.mode.options = list(dict.fromkeys([*self._modes, *affinities]))
        self.mode.value = (fresh or kept or affinities or ["none"])[-1]
        self.threads.options = sorted({*self._counts, threads or self._machine.cores})
        self.threads.value = threads or self._machine.cores
        self._quiet = False
        self._draw()

    def _draw(self) -> None:
        if not self._quiet:
            lit = self._machine.placement(self.mode.value, self.threads.value)
            self.canvas.draw(picture(self._machine, lit, width=WIDTH))
