import pytest

SOURCE = """
import sys
import cputune as ct
import ctypes, msgspec, numpy, psutil, subprocess, typer  # these know the real platform
sys.modules["fcntl"] = sys.modules["resource"] = None
sys.platform = "win32"
def tune():
    from cputune.shell.cli import app, with_axes
    app.command("tune")(with_axes([]))
    app(["tune", "gemm:2x2x2"])
for use in (lambda: ct.sweep(ct.gemm(2, 2, 2)), lambda: ct.machine(), lambda: ct.doctor(), tune):
    try:
        use()
    except ct.CputuneError as error:
        print(error)
"""


@pytest.mark.slow
def test_native_windows_is_sent_to_wsl(python):
    assert python(SOURCE).stdout.count("inside WSL") == 4
