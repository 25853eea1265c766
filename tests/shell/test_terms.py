import pytest

from cputune.shell.terms import translated

OPTIONS = ("--budget", "--overwrite", "--cold", "--dim", "--env", "--omp-threads", "--seed")


@pytest.mark.parametrize(
    ("python", "shell"),
    [
        ("budget=300 would finish", "--budget 300 would finish"),
        ("try budget=0.5.", "try --budget 0.5."),
        ("raise budget=; or wait", "raise --budget; or wait"),
        ("pass overwrite=True.", "pass --overwrite."),
        ("or cold=False.", "or no --cold."),
        ("at 1 (see dims=)", "at 1 (see --dim)"),
        ("give dims={'a': 1, 'b': 2}", "give --dim a=1 --dim b=2"),
        ('use env={"A": ["x y", 2]}', "use --env 'A=x y,2'"),
        ("omp_threads=[1, 2] fails", "--omp-threads 1,2 fails"),
        ("omp_threads='two' is not valid", "--omp-threads two is not valid"),
    ],
)
def test_a_keyword_becomes_its_option(python, shell):
    assert translated(python, OPTIONS) == shell


@pytest.mark.parametrize("text", ["threads=1", "read seed=1.jsonl", "runs/seed=1", "MY_seed=1"])
def test_other_text_is_left_alone(text):
    assert translated(text, OPTIONS) == text
