"""Made-up observations of a worker, in the form that py-spy and /proc give them."""

from cputune.engine.profiling.sampler import Sampled
from cputune.engine.profiling.stacks import Frame
from cputune.engine.profiling.tally import Seen, tally
from cputune.engine.profiling.ticks import Tick, Used
from cputune.worker import profiled

WORKER = 100
MAIN = (WORKER, WORKER)
STANDARD, PACKAGES = "/env/lib/python3.11", "/env/lib/python3.11/site-packages"
CALL = Frame("profiled_call", profiled.__file__, 1)
SLEEP = (
    Frame("time_sleep", "/env/lib/libpython3.11.so.1.0", 0),
    Frame("clock_nanosleep", "/lib/libc.so.6", 0),
)
GEMM = Frame("dgemm_kernel", f"{PACKAGES}/numpy.libs/libscipy_openblas64_.so", 0)
JOBLIB = Frame("Parallel._retrieve", f"{PACKAGES}/joblib/parallel.py", 1800)
THREAD = Frame("Thread.run", f"{STANDARD}/threading.py", 982)


def line(number, function="job"):
    return Frame(function, "/home/someone/secret-project/job.py", number)


def ticks(*runs, alive=(MAIN,)):
    """Each run is a count, the runnable threads and, optionally, the paused processes."""
    moments = [run[1:] for run in runs for _ in range(run[0])]
    return [
        Tick(number / 100, frozenset(alive), *map(frozenset, moment))
        for number, moment in enumerate(moments)
    ]


def profile_of(seen_ticks, stacks, *, cores=1.0, cpus=2, **fields):
    """`stacks` has, for each thread, pairs of a count and a stack."""
    threads = [
        Sampled(*task, [stack for count, stack in own for _ in range(count)])
        for task, own in stacks.items()
    ]
    seconds = len(seen_ticks) / 100 or 1.0
    programs = fields.pop("programs", {WORKER: "python3.11"})
    is_command, used = fields.pop("is_command", False), Used(cores * seconds, 0, 0, 0)
    seen = Seen(WORKER, is_command, seconds, used, seen_ticks, programs, threads, **fields)
    return tally(seen, 0, 10, cpus)
