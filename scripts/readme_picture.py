"""Makes docs/tags.jpg, a screenshot of the page that ``annotate`` writes for four photos. It needs Chromium.

The photos come with scikit-image, and may be redistributed.
"""

import shutil
import subprocess
import sys
import tempfile
from importlib.resources import files
from pathlib import Path

from playwright.sync_api import sync_playwright

SAMPLES = {"chelsea.png": "cat", "coffee.png": "spoon", "astronaut.png": "flag", "rocket.jpg": "rocket"}
"""Maps each photo to the tag whose box is drawn, if the photo gets that tag."""

with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
    (photos := Path(scratch, "photos")).mkdir()
    copies = [shutil.copy(str(files("skimage") / "data" / name), photos) for name in SAMPLES]
    out = Path(scratch, "tags.html")
    subprocess.run([sys.executable, "-m", "gpu_hcp", "annotate", *copies, "--boxes", "--out", out], check=True)
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1000, "height": 500}, device_scale_factor=1.5)
    page.goto(out.as_uri())
    for figure, concept in zip(page.locator("figure").all(), SAMPLES.values(), strict=True):
        figure.locator(f".tag[value='{concept}']").evaluate_all("tags => tags.forEach(t => t.classList.add('chosen'))")
    page.evaluate("dispatchEvent(new Event('resize'))")  # The page then draws the chosen tags' boxes.
    page.locator("main").screenshot(path=Path(__file__).parents[1] / "docs/tags.jpg", quality=85)
