import subprocess
import sys
from pathlib import Path

import cputune

package = Path(cputune.__file__).parents[1] / "examples" / "cputune-chunks"
install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", "site", package]
subprocess.run(install, check=True)
sys.path.append(str(Path("site").absolute()))
