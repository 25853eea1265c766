"""What the doctor cannot read in a command, or does not know, is never an all-clear."""

import pytest

from tests.doctor.test_files import MANY, POD, THREADS, WEB, examine, kinds  # noqa: F401
from tests.export.deploy.support import served

# ruff: noqa: F811
SH = "export OMP_NUM_THREADS=2\n"
ENV = "env: [{name: OMP_NUM_THREADS, value: '2'}]\n    "
SET = "os.environ['OMP_NUM_THREADS'] = '1'\n"
CLEAR = "No problems found."


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.sh", SH + 'OPTS="--workers @"; exec gunicorn $OPTS a:a'),
        ("a.sh", SH + 'A=(--bind :80)\nA+=(-w @)\nexec gunicorn "${A[*]}" a:a'),
        ("a.sh", SH + 'CMD="gunicorn -w @ a:a"; exec $CMD'),
        ("a.service", 'Environment=OMP_NUM_THREADS=2 "O=-w @"\nExecStart=/bin/gunicorn $O a:a'),
        ("p.yaml", POD + ENV + "command: [celery, -A, t, worker, --concurrency=@]"),
        ("p.yaml", POD + ENV + "command: [torchrun, --nproc_per_node=@, t.py]"),
        ("p.yaml", POD + ENV + 'command: [sh, -c, "cd /a\\nO=-w@\\ngunicorn $O a"]'),
        ("a.sh", SH + "uwsgi --processes @ --module a"),
        ("a.sh", SH + "mpirun -np @ python a.py -n 100"),
        ("a.sh", "#SBATCH -n 2\n#SBATCH -c 2\n" + SH + "mpirun -np @ python a.py"),
        ("a.sh", SH + "ls | xargs -P @ -n1 python a.py"),
        ("a.sh", SH + "for i in {1..@}; do python a.py > log & done; wait"),
    ],
)
def test_a_count_of_processes_is_found_wherever_it_is_written(examine, name, text):
    assert str(examine(name, text.replace("@", "2"))).startswith(CLEAR)
    assert [finding.kind for finding in examine(name, text.replace("@", "3"))] == [MANY]


@pytest.mark.parametrize(
    ("name", "text", "part"),
    [
        ("a.sh", SH + "exec gunicorn -w 1 $GUNICORN_OPTS a:a", "run time"),
        ("a.sh", SH + 'exec "$@"', "run time"),
        ("a.sh", SH + 'nohup python a.py "${ARGS[@]}"', "run time"),
        ("a.sh", SH + "if [ $A ]; then O=-w8; else O=-w1; fi\nuvicorn $O a", "run time"),
        ("a.sh", SH + "accelerate launch a.py", "how many processes"),
        ("a.sh", SH + "python -m some.launcher a.py", "how many processes"),
        ("a.sh", SH + "python a.py --n-jobs 8", "how many processes"),
        ("a.sh", SH + "celery worker", "how many processes"),
        ("a.sh", SH + "mpirun -np 64 --hostfile h python a.py", "how many processes"),
        ("a.sh", SH + "for f in *.csv; do python a.py & done", "background"),
        ("a.sh", SH + "f() { python a.py; }\nwhile true; do f & done", "background"),
        ("p.yaml", POD + ENV + "args: [--workers, '8']", "its arguments"),
        ("p.yaml", POD + ENV, "its command"),
        ("p.yaml", POD + ENV + "command: [python]\n    source: import a", "its source"),
        ("c.yaml", WEB + "build: .\n    command: uvicorn a", "Dockerfile"),
        ("Dockerfile", "FROM a\nCMD gunicorn a", "gunicorn.conf.py"),
        ("Dockerfile", "FROM a\nCOPY gunicorn.conf.py .\nCMD gunicorn -w 1 a", "gunicorn.conf.py"),
        ("g.py", SET + "def post_fork(s, w):\n    torch.set_num_threads(8)", "thread count"),
        ("g.py", "import myapp\n" + SET, "line 1 imports"),
        ("g.py", "os.environ.update(load())", "line 1 sets"),
    ],
)
def test_what_is_not_known_is_listed_as_not_judged(examine, name, text, part):
    found = examine(name, text)
    assert (found, part in str(found.unread)) == ([], True)


@pytest.mark.parametrize(
    ("name", "text", "variable"),
    [
        ("a.sh", "#SBATCH -J t\nmodule load a\n#SBATCH -c 2\npython a.py", "#SBATCH"),
        ("g.py", "import os, numpy\n" + SET, THREADS),
        ("g.py", "raw_env = ['OMP_NUM_THREADS=1']\nfrom torch import nn", THREADS),
    ],
)
def test_a_setting_that_comes_too_late_is_a_finding(examine, name, text, variable):
    assert kinds(examine(name, text)) == [("ignored", variable)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.yaml", WEB + "image: node:20\n    cpus: 1"),
        ("c.yaml", WEB + "image: acme/ui\n    cpus: 1\n    command: npm start"),
        ("g.py", "for v in ('OMP_NUM_THREADS', 'MKL_NUM_THREADS'):\n    os.environ[v] = '1'"),
        ("g.py", "E = {'OMP_NUM_THREADS': '1'}\nfor k, v in E.items():\n    os.environ[k] = v"),
        ("g.py", SET + "import numpy"),
        ("a.sh", SH + 'cd "$HOME"\necho $A\n$V/bin/uvicorn a --port $PORT'),
        ("a.sh", "ls | xargs -P 8 gzip"),
        ("a.sh", "#SBATCH -n 4\n#SBATCH -c 2\n" + SH + "mpirun python a.py"),
    ],
)
def test_a_sound_file_that_was_read_whole_gets_the_all_clear(examine, name, text):
    assert str(examine(name, text)).startswith(CLEAR)


def test_a_command_from_a_variable_shows_none_of_its_words(examine):
    found = examine("a.sh", SH + 'C="s3cret gunicorn -w 7391 -e OMP_DYNAMIC=7391"; $C')
    assert found
    assert "7391" not in str(found)
    assert "s3cret" not in str(found)


def test_an_export_with_a_cpu_limit_and_no_thread_count_is_a_finding(examine):
    assert kinds(examine("p.yaml", served().export("kubernetes", row=0))) == [(MANY, THREADS)]
