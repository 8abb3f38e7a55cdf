"""The last step of make.sh: notes what each report showed, and packs the rest without this host."""

import html
import json
import os
import re
import shutil
import sys
import tarfile
from pathlib import Path


def shown_in(folder):
    """Each table's title and number of rows, and the names of the figures."""
    sections = (folder / "report.html").read_text().split("<h2>")[1:]
    return {
        "tables": [[html.unescape(part.split("</h2>")[0]), part.count("<tr")] for part in sections],
        "figures": sorted(file.stem for file in folder.glob("figures/*.svg")),
    }


def anonymous(member):
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


target, shown = Path(sys.argv[1]), {}
for page in sorted(Path().glob("*/*/report.html")):
    shown[str(page.parent)] = shown_in(page.parent)
    page.unlink()
    shutil.rmtree(page.with_name("figures"))
(target / "shown.json").write_text(json.dumps(shown, indent=1, ensure_ascii=False) + "\n")

# Nothing reads the samples of a search's steps again, and they take 80 MB.
for file in Path().glob("runs/precision/trials/*/trial.json"):
    if json.loads(file.read_text())["searching"]:
        file.with_name("samples.npy").unlink()

host = json.loads(Path("runs/veth/run.json").read_text())["host"]
private = {
    str(Path.cwd().parent): "/scratch",
    sys.prefix: "/venv",
    host["cpu"]: "Some CPU",
    host["kernel"]: "6.1.0",
    host["boot_id"]: "00000000-0000-0000-0000-000000000000",
    os.uname().nodename: "tester",
}
for file in Path().rglob("*.json"):
    text = file.read_text()
    for found, neutral in private.items():
        text = re.sub(rf"(?<!\w){re.escape(found)}(?!\w)", neutral, text)
    file.write_text(text)
with tarfile.open(target / "files.tar.xz", "w:xz") as archive:
    for name in sorted(Path().iterdir()):
        archive.add(name, filter=anonymous)
