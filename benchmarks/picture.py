"""Tune MiniLM in the real dashboard, and take the picture that the README shows.

Run it from the checkout on a quiet machine, with Chromium on PATH: python -m benchmarks.picture
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import cputune as ct
from tests.widgets.lab import Lab, open_lab

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "dashboard.png"
MODEL = """
import transformers

name = "sentence-transformers/all-MiniLM-L6-v2"
minilm = transformers.AutoModel.from_pretrained(name).eval()
text = "Which settings make this model answer fastest on the machine that serves it today?"
tokens = dict(transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt"))
"""


def swept(lab: Lab, budget: float, quality: str) -> ct.Result:
    lab.command("notebook:run-all-cells")
    lab.python(MODEL)
    board = lab.page.locator(".ct-dashboard")
    board.get_by_role("button", name="From this notebook").click()
    board.get_by_label("function or model").select_option("minilm")
    board.get_by_label("arguments (Python)").fill("**tokens")
    board.get_by_label("budget in seconds").fill(f"{budget:g}")
    fold = board.get_by_role("button", name="Quality, limits and baseline")
    fold.click()
    board.get_by_label("quality", exact=True).fill(quality)
    fold.click()
    board.get_by_role("button", name="Run").click()
    board.locator(".ct-stop button:enabled").wait_for()
    while board.locator(".ct-bar .mod-primary").is_disabled():
        time.sleep(5)  # watching the page more closely would keep the browser busy
    if not (paths := list(lab.folder.glob("cputune-runs/*.jsonl"))):
        sys.exit(f"The sweep gave no result:\n{board.inner_text()}")
    return ct.load(paths[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=float, default=120)
    parser.add_argument("--quality", default="cosine:0.999")
    parser.add_argument("--out", type=Path, default=PICTURE)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as home, open_lab(Path(home), height=2400) as lab:
        result = swept(lab, given.budget, given.quality)
        print(result)
        if given.out == PICTURE and not result.summary.winner:
            sys.exit("There is no winner to show; raise --budget, or wait for a quiet machine.")
        lab.page.mouse.move(0, 0)
        board = lab.page.locator(".ct-dashboard")
        box, chart = board.bounding_box(), board.locator(".ct-result > .ct-canvas").bounding_box()
        assert box
        assert chart
        parts = board.locator(".ct-controls, .ct-bar, .ct-verdict, .ct-result > .ct-canvas")
        shown = " ".join(parts.all_text_contents())
        if any(path in shown for path in (home, sys.prefix, f"{Path.home()}/")):
            sys.exit(f"The page shows a path of this machine:\n{shown}")
        box["height"] = chart["y"] + chart["height"] - box["y"]
        lab.page.screenshot(path=given.out, clip=box)


if __name__ == "__main__":
    main()
