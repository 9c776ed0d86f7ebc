"""Headless Chromium, for tests of pages."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH")

# The lowest WCAG 2 contrast ratio of any visible text against its composited background.
MIN_CONTRAST = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const getLuminance = (colors) => {
    for (const color of colors) Object.assign(canvas, { fillStyle: color }).fillRect(0, 0, 1, 1);
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((value) =>
      value <= 10 ? value / 255 / 12.92 : ((value / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const listBackgrounds = (element) => element
    ? [...listBackgrounds(element.parentElement), getComputedStyle(element).backgroundColor] : [];
  return Math.min(...[...document.body.querySelectorAll("*")]
    .filter((element) => element.checkVisibility() && element.firstChild?.nodeValue?.trim())
    .map((element) => {
      const colors = listBackgrounds(element);
      const { color } = getComputedStyle(element);
      const ratio = getLuminance(colors) / getLuminance([...colors, color]);
      return Math.max(ratio, 1 / ratio);
    }));
}"""


@contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        # Chromium contacts its vendor at every start, unless no name resolves.
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[offline])
