"""Inputs from an .npz file."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from cputune.errors import InputError
from cputune.hardware.detect import free_memory
from cputune.units import size

_REMEDY = "write it with np.savez(file, NAME=array), with arrays of numbers or text"


def read_arrays(path: Path) -> dict[str, Any]:
    """It holds no pickles, so reading it runs no code."""
    try:
        with zipfile.ZipFile(path) as archive:
            needed = sum(member.file_size for member in archive.infolist())
        if needed <= free_memory() / 2:
            with np.load(path, allow_pickle=False) as file:
                # A member that is no array comes as bytes, and fails here.
                return {name: file[name].view() for name in file.files}
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path.") from error
    except Exception as error:  # zipfile, zlib and NumPy each have their own
        raise InputError(f"{path} is not an .npz file of plain arrays; {_REMEDY}.") from error
    raise InputError(f"{path} unpacks to {size(needed)}, over half of free memory; use less data.")
