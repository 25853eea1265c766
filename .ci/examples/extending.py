import shutil
import subprocess
import sys
from pathlib import Path

import cputune

source = Path(cputune.__file__).parents[1] / "examples" / "cputune-chunks"
package = shutil.copytree(source, Path("package").absolute())  # building leaves files in it
install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", "site", package]
subprocess.run(install, check=True)
sys.path.append(str(Path("site").absolute()))
