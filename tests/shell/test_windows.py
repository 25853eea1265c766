import pytest

SOURCE = """
import sys
import cputune as ct
import ctypes, msgspec, psutil, subprocess, sysconfig, typer
sysconfig.get_config_vars()  # these know the real platform
sys.modules["fcntl"] = sys.modules["resource"] = None
sys.platform = "win32"

for name in ct.__all__:
    try:
        if not name.endswith("Error"):
            getattr(ct, name)()
            sys.exit(f"{name} was not refused")
    except ct.CputuneError as error:
        assert "inside WSL" in str(error), name

from cputune.shell.cli import main
sys.argv[1:] = ["tune", "gemm:2x2x2"]
try:
    main()
except SystemExit as end:
    print(end.code)
"""


@pytest.mark.slow
def test_every_entry_point_sends_native_windows_to_wsl(python):
    done = python(SOURCE)
    assert (done.stdout, done.stderr.count("inside WSL")) == ("2\n", 1)
