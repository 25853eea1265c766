"""The worker's side of the conversation: each request names a method, and gets one reply."""

import copy
import ctypes
import faulthandler
import gc
import os
import pickle
import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Collection
from contextlib import nullcontext
from dataclasses import replace

from cputune.errors import InputError
from cputune.records.entries import Timing
from cputune.records.replies import (
    TEARDOWN_FAILED,
    BaselineFacts,
    Inspected,
    LaterCalls,
    Output,
    Prepared,
    Setup,
)
from cputune.runtime.pinning import MaskKeeper
from cputune.settings.axis import Watched
from cputune.worker import profiled, readback
from cputune.worker.faults import fault_of
from cputune.worker.imports import ImportLog
from cputune.worker.interrupt import Interruptible
from cputune.worker.temporary import temporary_folders
from cputune.worker.timing import SliceSpec, take_slice, timing_of
from cputune.worker.usage import Usage, descendants, peak_bytes, reset_peak
from cputune.workloads.base import Workload
from cputune.workloads.data.values import sample
from cputune.workloads.interfaces import Convertible
from cputune.workloads.job import Inspection, Job

PR_SET_CHILD_SUBREAPER = 36
# Once its parent is gone, a worker waits for the watchdog, which finds its helpers through it.
ORPHAN_WAIT_S = 5
# Imports make many objects and little garbage. Collecting as usual costs a tenth of their time.
SETUP_GC_THRESHOLD = 1_000_000
# The parent is sent the first distinct outputs while they are few and small, and then the latest.
FIRST_OUTPUTS, FIRST_OUTPUTS_BYTES, LATEST_OUTPUTS = 128, 2**18, 32


def _before_ending(teardown: Callable[[], object]) -> None:
    """SIGTERM is how a worker is asked to end, whatever it is doing."""
    worker = os.getpid()

    def end(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        try:
            if os.getpid() == worker:  # a fork inherits the handler
                teardown()
        except BaseException as error:
            print(fault_of(error).detail, flush=True)
            os._exit(TEARDOWN_FAILED)
        os._exit(0)

    signal.signal(signal.SIGTERM, end)


def _given_up(job: Job) -> Job:
    """A job is not inspected after an unfinished call. Only what its set-up found still holds."""
    rest = Job(job.call)
    rest.ask_library = lambda: Inspection(findings=job.objects_found())
    return rest


def enter(order: Setup) -> None:
    """Put the mask and the path in place, before any library is imported."""
    if order.cpus:
        os.sched_setaffinity(0, order.cpus)
    if order.binds:  # as the snippet does, so that no gain comes from the order of imports
        sys.meta_path.insert(0, MaskKeeper())
    sys.path[:] = [*order.path, *sys.path] if order.other_python else order.path


class Requests:
    runs_users_code = True

    def __init__(self, is_fork: bool) -> None:
        self._is_fork = is_fork

    def _load(self, order: Setup) -> None:
        enter(order)
        self._import_log = ImportLog(order.import_log) if order.import_log else None
        with open(order.workload, "rb") as file:
            self._workload = pickle.load(file)
        reset_peak()  # Unpickling holds tensors twice for a moment, which a program does not.
        self.runs_users_code = self._workload.runs_users_code

    def prepare_conversion(self, order: Setup) -> Prepared:
        gc.set_threshold(SETUP_GC_THRESHOLD)
        self._load(order)
        assert isinstance(self._workload, Convertible)
        self._converter = self._workload.converter(order.options)
        return Prepared(has_teardown=False)

    def convert(self) -> None:
        self._converter()

    def prepare(self, order: Setup) -> Prepared:
        usual = gc.get_threshold()
        gc.set_threshold(SETUP_GC_THRESHOLD)
        self._load(order)
        self._options = Watched(order.options)
        self._job = self._workload.prepare(self._options)
        if not isinstance(self._job, Job):
            raise InputError("prepare did not return a job; end it with return ct.Job(call).")
        if gc.get_threshold()[0] == SETUP_GC_THRESHOLD:  # unless the workload has set its own
            gc.set_threshold(*usual)
            # The collection that was put off would stall some timed call, for 0.2 s with PyTorch.
            # A fork leaves out its template's objects, which have had theirs.
            if gc.isenabled():
                gc.collect(1 if self._is_fork else 2)
        if self._job.teardown:
            _before_ending(self._job.teardown)
        self._usage, self._calls = Usage(order.under_quota), 0
        self._sent: set[int] = set()
        return Prepared(has_teardown=self._job.teardown is not None)

    def first(self, grade: bool, may_be_cut: bool) -> Output:
        before = self._usage.read()  # first, as a job starts its own clocks when it rehearses
        self._job.rehearse()
        started = time.perf_counter()
        interruptible = Interruptible()
        with interruptible if may_be_cut else nullcontext():
            output = self._job.first()
        seconds = time.perf_counter() - started
        if interruptible.has_fired:
            self._job, output = _given_up(self._job), None
        output = self._job.settle(output)  # at once: it reads the clocks for the first call too
        timing = timing_of([seconds], SliceSpec(0), before, self._usage.read())
        if self._import_log:
            self._import_log.close()
        self._peak_bytes = peak_bytes()  # before the timing loop adds its own records
        found = sample(output, self._job.precision)
        self._sent.add(hash(pickle.dumps(found)))
        graded = self._job.graded(output) if grade else None
        timed = None if self._job.self_timed else timing
        return Output(
            found,
            graded,
            seconds,
            timing=timed,
            peak_bytes=self._peak_bytes,
            was_cut=interruptible.has_fired,
        )

    def later(self, request: LaterCalls) -> list[Output]:
        first: list[Output] = []
        latest: deque[Output] = deque(maxlen=LATEST_OUTPUTS)
        total_bytes = 0
        for seconds, output in self._job.later(request.calls, request.seconds):
            self._calls += 1
            if hash(pickled := pickle.dumps(sample(output, self._job.precision))) not in self._sent:
                self._sent.add(hash(pickled))
                # These are copies, as the next call may write to the same buffers.
                graded = copy.deepcopy(self._job.graded(output)) if request.grade else None
                has_room = len(first) < FIRST_OUTPUTS and total_bytes < FIRST_OUTPUTS_BYTES
                kept = first if has_room else latest
                kept.append(Output(pickle.loads(pickled), graded, seconds, True, self._calls))
                total_bytes += len(pickled)
        return [*first, *latest]

    def reference(self) -> Output:
        """Worked out here, where a stop or the budget can end it. Empty if it is not known."""
        output = self._workload.reference()
        return Output([] if output is None else sample(output))

    def read_back(self, candidate: int, libraries: Collection[str]) -> Inspected:
        """`libraries` were seen in child processes, which may have ended."""
        self._readback, self._inspection = readback.read_back(self._job, candidate, libraries)
        told = self._workload.own_axes() if type(self._workload).options is Workload.options else []
        unread = tuple(axis.name for axis in told if self._options.is_unread(axis.name))
        seen = replace(self._readback, peak_bytes=self._peak_bytes, unread=unread)
        return Inspected(seen, self._inspection.notes)

    def baseline_facts(self, working: Collection[int] | None) -> BaselineFacts:
        """`working` has the threads that did the work, if they are all known."""
        from cputune.worker.idle import idle_runtimes
        from cputune.worker.versions import versions

        return BaselineFacts(
            versions() | self._inspection.versions,
            frozenset() if working is None else idle_runtimes(self._readback, working),
            frozenset(self._inspection.findings),
        )

    def ask_job(self, method: str, *arguments: object) -> object:
        return getattr(self._job, method)(*arguments)

    def admit_profiler(self, parent: int) -> str:
        return profiled.get_ready(self._job, parent)

    def profiled_calls(self, seconds: float, is_first: bool) -> profiled.Profiled:
        made = profiled.make_calls(self._job, seconds, is_first)
        self._calls += made.calls
        return made

    def take(self, spec: SliceSpec) -> Timing:
        timing = take_slice(self._job, spec, self._usage)
        self._calls += timing.calls
        return timing


def serve(descriptor: int, is_fork: bool = False) -> None:
    faulthandler.enable()
    os.set_inheritable(descriptor, False)
    if sys.platform == "linux":  # a helper whose parent ends stays in this worker's tree
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    methods, inherited = Requests(is_fork), temporary_folders()
    # Plain pickles, as importing multiprocessing would add a tenth to a worker's start.
    with open(descriptor, "rb") as requests, open(descriptor, "wb", closefd=False) as replies:
        try:
            while requests.peek():
                request, arguments = pickle.load(requests)
                try:
                    reply = getattr(methods, request)(*arguments)
                except BaseException as error:
                    reply = fault_of(error, of_extension=not methods.runs_users_code)
                family = [child.pid for child in descendants()]
                replies.write(pickle.dumps((reply, family, temporary_folders() - inherited)))
                replies.flush()
        except ConnectionError:
            pass
        time.sleep(ORPHAN_WAIT_S)
