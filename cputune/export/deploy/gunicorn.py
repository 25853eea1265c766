"""A gunicorn configuration file. It imports nothing of cputune's."""

from cputune.export.choice import Choice, shared
from cputune.export.deploy.deployment import Deployment
from cputune.export.format import Format
from cputune.settings.variables import acts_only_at_launch

_STARTING = '''
_FOLDER = os.getcwd()


def on_starting(server):
    """Take the mask, and start once more if something was read before it was set."""
    late = any(server.cfg.env_orig.get(name) != os.environ[name] for name in _AT_LAUNCH)
    if _MASK and (allowed := os.sched_getaffinity(0)) != set(_MASK):
        if not allowed.issuperset(_MASK):
            raise RuntimeError(f"these settings need the CPUs {_MASK}; sweep on this machine")
        os.sched_setaffinity(0, _MASK)
        late = late or server.cfg.preload_app
    if late:
        os.chdir(_FOLDER)
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
'''
_PINNING = '''

def pre_fork(server, worker):
    """A new worker takes the place with the fewest others, such as that of one that died."""
    if server.cfg.preload_app:
        raise RuntimeError("--preload would start the thread pools before pinning; remove it")
    taken = [getattr(other, "cputune_place", None) for other in server.WORKERS.values()]
    worker.cputune_place = min(range(len(_PLACES)), key=taken.count)


def post_fork(server, worker):
    cpus, variables = _PLACES[worker.cputune_place]
    os.sched_setaffinity(0, cpus)
    os.environ.update(variables)
'''


def _text(choice: Choice) -> str:
    deployed = Deployment(choice, "each")
    each = [deployed.variables_of(process) for process in range(len(choice.launches))]
    common = shared(each)
    header = deployed.header(
        "Start with: gunicorn -c THIS_FILE YOUR_APP. A -w on the command line or in "
        "GUNICORN_CMD_ARGS overrides it.",
        left_out=() if deployed.mask else ("a CPU limit, which gunicorn cannot set",),
    )
    early = sorted(filter(acts_only_at_launch, common))
    starts = bool(early or deployed.mask)
    lines = ["import os", "import sys", ""] if starts else ["import os", ""] if common else []
    if deployed.sets_workers:
        lines.append(f"workers = {deployed.workers}")
    # Not raw_env, which any --env on the command line would replace whole.
    lines += [f"os.environ[{name!r}] = {value!r}" for name, value in common.items()]
    if starts:
        lines += ["", f"_AT_LAUNCH = {early!r}", f"_MASK = {deployed.mask!r}{_STARTING.rstrip()}"]
    if deployed.mask and len(each) > 1:
        lines += ["", "", "_PLACES = ["]
        for launch, variables in zip(choice.launches, each, strict=True):
            own = {name: value for name, value in variables.items() if name not in common}
            lines.append(f"    {(sorted(set(launch.cpus)), own)!r},")
        lines.append(f"]\n{_PINNING.rstrip()}")
    return header + "".join(f"{line}\n" for line in lines)


FORMAT = Format(
    _text,
    "gunicorn_cputune.py",
    "A configuration file for gunicorn: variables, worker count and each worker's mask.",
    label="gunicorn",
    ships_snippet=True,
)
