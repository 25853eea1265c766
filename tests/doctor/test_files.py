"""The doctor on the files that deploy a program."""

import pickle
import traceback

import pytest

import cputune as ct
from cputune.doctor import examine as examining
from cputune.doctor.host import Host
from cputune.export import formats
from cputune.settings.launch import Launch
from tests.export.deploy.support import AWKWARD, NAMES, pinned_apart, served, won
from tests.simulation import fake_machine

POD = "kind: Pod\nspec:\n  containers:\n  - name: api\n    "
WEB = "services:\n  web:\n    "
CUSTOM = "kind: Model\nspec:\n  resources: {limits: {cpu: 2}}\n  predictor: "
FROM_LIMIT = (
    f"{POD}resources: {{limits: {{cpu: 8}}}}\n"
    "    env: [{name: OMP_NUM_THREADS, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}]"
)
JOB = "#!/bin/bash\n#SBATCH -c 2\n"
THREADS, WORKERS = "OMP_NUM_THREADS", "WEB_CONCURRENCY"
MANY = "too-many-threads"


@pytest.fixture
def examine(tmp_path, monkeypatch):
    """On a host with four CPUs."""
    host = Host(fake_machine(4), frozenset({"GNU OpenMP", "OpenBLAS"}))
    monkeypatch.setattr(examining, "examine_host", lambda this_process: host)

    def run(name, text, **options):
        (tmp_path / name).write_bytes(text.encode())
        return ct.doctor(tmp_path / name, **options)

    return run


def kinds(findings):
    return [(finding.kind, finding.variable) for finding in findings]


# With 2 for N each is sound, and with 3 it is over its own limit, though not over the host's.
LIMITED = [
    ("compose.yaml", WEB + "cpus: 2\n    environment: [OMP_NUM_THREADS=N]"),
    ("a.yml", WEB + "cpuset: 8-9\n    environment:\n      OMP_NUM_THREADS: ${T:-N}"),
    (
        "anchored",
        "x-e: &e {OMP_NUM_THREADS: N}\n" + WEB + "environment: !override {<<: *e}\n"
        "    deploy: {resources: {limits: {cpus: '1.5'}}}",
    ),
    (
        "p.yaml",
        POD + "resources: {limits: {cpu: 1500m}}\n    env: [{name: OMP_NUM_THREADS, value: 'N'}]",
    ),
    (
        "p.yaml",
        "kind: ConfigMap\nmetadata: {name: c}\ndata: {OMP_NUM_THREADS: 'N'}\n---\n"
        + POD
        + "resources: {limits: {cpu: 2}}\n    envFrom: [{configMapRef: {name: c}}]",
    ),
    ("a.service", '[Service]\nCPUQuota=200%\nEnvironment=A=b \\\n# c\n  "OMP_NUM_THREADS=N"'),
    (
        "a.conf",
        "[Service]\nCPUAffinity=0\nCPUAffinity=\nCPUAffinity=6 7\nEnvironment=OMP_NUM_THREADS=N",
    ),
    ("job", JOB + "export OMP_NUM_THREADS=N # each\nsrun python a.py"),
    ("job", JOB + 'T=N\nOMP_NUM_THREADS="$T" python a.py'),
    ("job.sh", JOB + "OMP_NUM_THREADS=N\nexport OMP_NUM_THREADS\npython a.py"),
    ("job.sh", JOB + "set -ea\nOMP_NUM_THREADS=N\npython a.py\nOMP_NUM_THREADS=1"),
    ("job.sh", "#SBATCH --ntasks=2\nenv OMP_NUM_THREADS=N python a.py"),
]


@pytest.mark.parametrize(("name", "text"), LIMITED)
@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_a_file_is_judged_against_its_own_limit(examine, name, text, saved):
    def with_count(count):
        return saved(text.replace("_N", "_n").replace("N", count).replace("_n", "_N"))

    assert not examine(name, with_count("2"))
    assert kinds(found := examine(name, with_count("3"))) == [(MANY, THREADS)]
    assert "file's limit" in str(found)


@pytest.mark.parametrize(
    ("name", "text", "kind", "variable"),
    [
        ("Dockerfile", "FROM a\nARG T=9\nENV A=b \\\n OMP_NUM_THREADS=${T}", MANY, THREADS),
        ("api.dockerfile", "FROM a AS b\nenv OMP_NUM_THREADS 9\nFROM b", MANY, THREADS),
        ("Dockerfile.prod", "FROM a\nRUN export OMP_NUM_THREADS=1", "ignored", THREADS),
        ("Dockerfile", 'ENV OMP_NUM_THREADS=2\nCMD ["gunicorn", "-w3", "a"]', MANY, "--workers"),
        ("Dockerfile", 'CMD ["sh", "-c", "uvicorn a --workers 2"]', MANY, "--workers"),
        ("Dockerfile", "ENV OMP_NUM_THREADS=$(nproc)", "malformed", THREADS),
        (
            "Dockerfile",
            "ENV A=b \\\n\n OMP_NUM_THREADS=9\nRUN <<E\nfrom a import b\nE",
            MANY,
            THREADS,
        ),
        ("p.yaml", POD + "env: [{name: OMP_NUM_THREADS, value: $(nproc)}]", "malformed", THREADS),
        ("job", JOB + "#SBATCH --export=ALL,OMP_NUM_THREADS=3\nsrun a", MANY, THREADS),
        ("unit", "Environment=OMP_NUM_THREADS=9999", MANY, THREADS),
        ("a.service", "[Service]\nEnvironment=OMP_NUM_THREADS = 2", "malformed", THREADS),
        ("a.service", "[Service]\nEnvironment=OMP_NUM_THREADS=$T", "malformed", THREADS),
        ("a.service", "[Unit]\nEnvironment=OMP_NUM_THREADS=2", "ignored", THREADS),
        (
            "a.service",
            "[Service]\nCPUAffinity=2\nEnvironment=OMP_PLACES={0}",
            "outside-mask",
            "OMP_PLACES",
        ),
        ("c.yaml", WEB + 'environment:\n    - OMP_NUM_THREADS="2"', "malformed", THREADS),
        ("p.yaml", POD + "env: [{name: OMP_NUM_THREADS, value: 2}]", "malformed", THREADS),
        ("job", JOB + "OMP_NUM_THREADS=2\nsrun python a.py", "ignored", THREADS),
        ("job", JOB + "export OMP_NUM_THREADS = 2", "malformed", THREADS),
        ("g.py", "workers = cpu_count() * 2 + 1\nraw_env = ['OMP_NUM_THREADS=1']", MANY, "workers"),
        ("g.py", "import os\nos.environ.update(OMP_NUM_THREADS='9')", MANY, THREADS),
        ("g.py", "OMP_NUM_THREADS = 1", "ignored", THREADS),
        ("g.py", "workers = 2\nos.environ['OMP_PROC_BIND'] = 'true'", "pinned", "OMP_PROC_BIND"),
        ("p.yaml", CUSTOM + "{env: [{name: OMP_NUM_THREADS, value: '3'}]}", MANY, THREADS),
        ("p.yaml", CUSTOM + "[{model: {env: {OMP_NUM_THREADS: 3}}}]", MANY, THREADS),
        ("p.yaml", POD + "resources: {limits: {cpu: 1}}", MANY, THREADS),
        ("c.yaml", WEB + "cpus: 1.5", MANY, THREADS),
        ("a.service", "[Service]\nCPUQuota=100%", MANY, THREADS),
        ("p.yaml", FROM_LIMIT + "\n    command: [gunicorn, -w, '4']", MANY, "--workers"),
        ("p.yaml", FROM_LIMIT.replace("limits.cpu", "limits.cpu, divisor: 1m"), MANY, THREADS),
        ("a.sh", "export OMP_NUM_THREADS=$(nproc)\ngunicorn -w 2 a", MANY, "--workers"),
        (
            ".env",
            "UVICORN_WORKERS=8\nWEB_CONCURRENCY=1\nOMP_NUM_THREADS=1",
            MANY,
            "UVICORN_WORKERS",
        ),
        (".env", "GUNICORN_CMD_ARGS='-w 8'\nOMP_NUM_THREADS=1", MANY, "GUNICORN_CMD_ARGS"),
        ("a.sh", ': "${OMP_NUM_THREADS:=1}"\npython a.py', "ignored", THREADS),
        ("a.sh", ": ${W=8}\nOMP_NUM_THREADS=1 gunicorn -w $W a", MANY, "--workers"),
        ("a.sh", "export OMP_NUM_THREADS=2\nsrun -p big -c 1 python a.py", MANY, THREADS),
        ("Dockerfile", "ARG T=1\nFROM a\nENV OMP_NUM_THREADS=$T", "malformed", THREADS),
        ("Dockerfile", "FROM a\nARG T=1\nFROM b\nENV OMP_NUM_THREADS=${T}", "malformed", THREADS),
        ("Dockerfile", "FROM a\nARG OMP_NUM_THREADS=1", "ignored", THREADS),
        ("Dockerfile", "FROM a\nARG W=1\nCMD gunicorn -w $W a", "ignored", "W"),
        ("g.py", "raw_env = ['LD_PRELOAD=libm.so.6']", "ignored", "LD_PRELOAD"),
        ("a.sh", "gunicorn -e MALLOC_ARENA_MAX=2 a", "ignored", "MALLOC_ARENA_MAX"),
        (".env", "WEB_CONCURRENCY=8\nOMP_NUM_THREADS=2", MANY, WORKERS),
        (".env", "WEB_CONCURRENCY=2", MANY, WORKERS),
        (".env", "WEB_CONCURRENCY=2\nOMP_NUM_THREADS=1\nOMP_PLACES=cores", "pinned", "OMP_PLACES"),
        (".env", 'OMP_NUM_THREADS="2"', "malformed", THREADS),
    ],
)
def test_each_fault_is_one_finding(examine, name, text, kind, variable):
    assert kinds(examine(name, text)) == [(kind, variable)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.sh", "export OMP_NUM_THREADS=8\nnvidia-smi\nsrun -n 1 --cpus-per-task=16 python a.py"),
        ("a.sh", "export OMP_NUM_THREADS=2\nsrun --exclusive python -c 1"),
        ("a.sh", ': "${OMP_NUM_THREADS:=1}"\nexport OMP_NUM_THREADS\npython a.py'),
        ("c.yaml", WEB + "environment: ['OMP_NUM_THREADS=${A:-${B:-1}}']"),
        ("c.yaml", WEB + "cpus: 1\n    image: library/redis:7"),
        ("c.yaml", WEB + "cpus: 2\n    cpuset: 0-1"),
        ("c.yaml", WEB + "command: gunicorn a\n    environment: [UVICORN_WORKERS=8]"),
        ("p.yaml", FROM_LIMIT),
        ("Dockerfile", "ARG T=1\nFROM a AS b\nARG T\nFROM b\nENV OMP_NUM_THREADS=$T"),
        ("lines", "ENV OMP_NUM_THREADS=1"),
        ("Dockerfile", 'FROM a\nENV OMP_NUM_THREADS=99\nFROM b\nENV MKL_NUM_THREADS="2"'),
        ("Dockerfile", "FROM a\nARG T\nENV OMP_NUM_THREADS=$T LD_PRELOAD=/in/the/image.so"),
        ("c.yaml", WEB + "cpus: 16\n    environment: {OMP_NUM_THREADS: 8, WEB_CONCURRENCY: 2}"),
        ("c.yaml", WEB + "environment: [OMP_NUM_THREADS, 'MKL_NUM_THREADS=${T}']\n  db:"),
        ("p.yaml", POD + "env: [{name: OMP_NUM_THREADS, valueFrom: {resourceFieldRef: {}}}]"),
        ("a.service", "[Service]\nEnvironmentFile=/absent\nExecStart=/bin/gunicorn -w 2 a"),
        ("job", "#SBATCH -c 64\nexport OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}\nsrun a"),
        ("job", "#SBATCH --exclusive\nexport OMP_NUM_THREADS=128"),
        ("a.sh", "export OMP_NUM_THREADS=$(nproc)\ncat <<E\nMKL_NUM_THREADS=99\nE"),
        ("a.sh", "OMP_NUM_THREADS=1\nmpirun -x OMP_NUM_THREADS=$OMP_NUM_THREADS a"),
        ("a.sh", "OMP_NUM_THREADS=1 a\nOMP_NUM_THREADS=2 b\nomp_threads=3"),
        ("a.sh", "export WEB_CONCURRENCY=2\nmkdir a\nexport OMP_NUM_THREADS=2\ngunicorn a"),
        (
            "g.py",
            "workers = int(os.getenv('W', '2'))\nthreads = 8\nraw_env = ['OMP_NUM_THREADS=2']",
        ),
        (".env", "WEB_CONCURRENCY=4\nOMP_NUM_THREADS=1\nOMP_PROC_BIND=false\nNAME='quoted'"),
        (".env", "MKL_NUM_STRIPES=1\nOMP_NUM_TEAMS=2\nAPP_NUM_THREADS=2\nMAX_THREADS=2"),
    ],
)
def test_a_sound_file_has_no_findings(examine, name, text):
    assert not examine(name, text)


@pytest.mark.parametrize(
    ("slip", "right"),
    [
        ("OPENMP_THREAD_LIMIT", "OMP_THREAD_LIMIT"),
        *((slip, THREADS) for slip in ("OPENMP_NUM_THREADS", "OMP_THREADS", "OMP_NUM_THRAEDS")),
        ("OPEN_BLAS_NUM_THREADS", "OPENBLAS_NUM_THREADS"),
        ("MKL_THREAD_NUM", "MKL_NUM_THREADS"),
        ("WEB_CONCURENCY", WORKERS),
    ],
)
def test_a_slip_is_given_its_right_name(examine, slip, right):
    assert str(examine(".env", f"{slip}=1")[0]).endswith(f"rename it to {right}.")


def test_an_env_file_that_another_names_is_read_with_it(examine):
    assert not examine("t.env", "OMP_NUM_THREADS=2")
    found = examine("c.yaml", WEB + "env_file: t.env\n    command: gunicorn -w 3 a\n  db: {}")
    assert "--workers in service 'web' asks for 3 processes" in str(found)
    assert "never exported" in str(examine("a.sh", "source t.env\npython a.py"))
    assert not examine("a.sh", "set -a; . ./t.env; set +a\npython a.py")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Dockerfile", "ARG PIN=7391\nENV OMP_DYNAMIC=$PIN WEB_CONCURRENCY=$PIN"),
        ("Dockerfile", "ENV OMP_NUM_THREADS 1 PIN 7391"),
        ("Dockerfile", "ENV OMP_NUM_THREADS=1 7391"),
        ("c.yaml", WEB + "environment: {PIN: '7391, OMP_NUM_THREADS: 2}"),
        ("c.yaml", WEB + "environment:\n    - OMP_NUM_THREADS=1\n      7391"),
        ("p.yaml", POD + "env: [{name: PIN, value: '7391'}, {name: OMP_DYNAMIC, value: $(PIN)}]"),
        ("a.service", 'Environment="OMP_NUM_THREADS=1 PIN=7391"'),
        ("a.sh", "PIN=7391\nexport GOMP_CPU_AFFINITY=$PIN\ngunicorn -w $PIN"),
        ("g.py", "PIN = '7391'\nos.environ['OMP_DYNAMIC'] = PIN"),
        ("g.py", "PIN = '7391"),
    ],
)
def test_no_secret_is_printed_or_kept(examine, name, text):
    try:
        outcome = examine(name, text)
    except ct.InputError as error:
        outcome = traceback.format_exception(error)
    assert outcome
    assert b"7391" not in pickle.dumps(outcome)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: {{ .Values.a }}", "render the template"),
        ("services:\n\ta: 1", "not tabs"),
        ("a: 1", "neither a Compose file"),
        ("[" * 600, "nested too deeply"),
        (
            "a0: &a0 {k: v}\n"
            + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40)),
            "aliases written out",
        ),
        ("kind: Service\nspec: {ports: [{port: 80}]}", "no container"),
    ],
    ids=["template", "tab", "other", "deep", "doubling", "empty"],
)
def test_yaml_that_cannot_be_judged_is_refused_with_the_cause(examine, text, cause):
    with pytest.raises(ct.InputError, match=cause):
        examine("a.yaml", text)


@pytest.mark.parametrize("name", NAMES)
def test_every_export_is_clean_under_any_name_until_it_is_edited(examine, name):
    odd = Launch({THREADS: "3", "OPENBLAS_NUM_THREADS": "1", "KMP_AFFINITY": "compact"}, (0, 1))
    crowded = served(5, KNOB=AWKWARD)
    for result in (crowded, pinned_apart(), won({"threads": 3}, odd)):
        for file_name in (formats.find(name).file_name, "export.txt"):
            assert not examine(file_name, result.export(name))
    edited = crowded.export(name).replace("Date", "Day")
    assert [finding.kind for finding in examine("export.txt", edited)] == [MANY]


def test_a_default_stands_in_for_a_variable_that_is_empty(examine):
    examine(".env", "T=")
    assert not examine("c.yaml", WEB + "environment: ['OMP_NUM_THREADS=${T:-1}']")
    assert examine("c.yaml", WEB + "environment: ['OMP_NUM_THREADS=${T-1}']")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("export OMP_NUM_THREADS=2", ["ignored"]),
        ("OMP_NUM_THREADS=2 # each", ["malformed"]),
        ("T=2\nOMP_NUM_THREADS=${T}", ["malformed"]),
        ('# each\nOMP_NUM_THREADS="2"', []),
    ],
)
def test_an_environment_file_is_read_as_systemd_reads_it(examine, line, expected):
    examine("t.env", line)
    found = examine("a.service", "[Service]\nEnvironmentFile=t.env")
    assert kinds(found) == [(kind, THREADS) for kind in expected]


def test_it_says_what_it_judged_and_against_how_many_cpus(examine):
    text = WEB + "cpus: 2\n    command: uvicorn a\n    environment: [OMP_NUM_THREADS=2]"
    text += "\n  db: {image: redis}"
    assert str(examine("c.yaml", text)).splitlines() == [
        "No problems found.",
        "Judged service 'web' against the file's limit of 2 CPUs: OMP_NUM_THREADS; the command "
        "'uvicorn'.",
        "Judged service 'db' against this machine's 4 CPUs: no tuning variable.",
    ]


@pytest.mark.parametrize(
    ("name", "text", "part"),
    [
        ("a.sh", "docker run -e OMP_NUM_THREADS=99 a", "OMP_NUM_THREADS on line 1"),
        ("c.yaml", WEB + "environment: ['OMP_NUM_THREADS=${T}']", "only at run time"),
        ("c.yaml", WEB + "cpus: ${C}\n    environment: [OMP_NUM_THREADS=9]", "its CPU limit"),
        ("c.yaml", WEB + "env_file: absent.env", "'absent.env'"),
        ("p.yaml", POD + "envFrom: [{secretRef: {name: s}}]", "a Secret"),
        ("Dockerfile", 'FROM a\nENTRYPOINT ["./start.sh"]', "the script"),
        ("Procfile", "web: gunicorn -w 99 a", "not of the form"),
    ],
)
def test_there_is_no_all_clear_for_what_was_not_read(examine, name, text, part):
    found = examine(name, text)
    assert (found, part in str(found.unread)) == ([], True)
    assert "No problems" not in str(found)


def test_cpus_names_the_count_of_the_target(examine):
    assert not examine(".env", "OMP_NUM_THREADS=16", cpus=16)
    assert "the target's 8 CPUs" in str(examine(".env", "OMP_NUM_THREADS=16", cpus=8)[0])
    assert not examine("g.py", "workers = cpu_count()\nraw_env = ['OMP_NUM_THREADS=1']", cpus=2)
    with pytest.raises(ct.InputError, match="cpus=0"):
        examine(".env", "", cpus=0)


def test_services_that_share_a_fault_share_one_finding(examine):
    services = "".join(f"  s{n}: {{environment: *e}}\n" for n in range(50))
    (finding,) = examine("c.yaml", "x: &e {OMP_NUM_THREADS: 9}\nservices:\n" + services)
    assert "47 more" in str(finding)
