"""Every `sh` and `python` example in the manual runs. Those that need hardware are `console`."""

import os
import re
import sys
from pathlib import Path

import pytest
from support import CHECKOUT, GAPLAB, output_of

PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.mark.slow
@each_page
def test_the_examples_run(page):
    text = page.read_text()
    environment = os.environ | {"PATH": f"{Path(GAPLAB).parent}:{os.environ['PATH']}"}
    for language, code in re.findall(r"^```(sh|python)\n(.*?)^```", text, re.M | re.S):
        if not code.startswith("./lab"):
            shell = ("sh", "-ec") if language == "sh" else (sys.executable, "-c")
            output_of(*shell, code, env=environment)


@each_page
def test_the_links_lead_somewhere(page):
    for target in re.findall(r"\]\(([\w./-]+)", page.read_text()):
        assert (page.parent / target).exists(), target
