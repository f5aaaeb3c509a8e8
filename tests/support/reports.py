"""Reading a report as a person does, and running the commands that it lists."""

import html
import io
import json
import re
import subprocess
from contextlib import redirect_stdout, suppress

from lexiscope.cli import main


def cells(html_text):
    lines = re.findall(r"<tr><td(.*?)(?=<tr|</t)", html_text, re.DOTALL)
    return [[cell.partition(">")[2].strip() for cell in line.split("<td")] for line in lines]


def section(page, name):
    return page.split(f'<section id="{name}">')[1].split("</section>")[0]


def text_of(markup):
    """On one line, with a space for each cell or block, and with hyphens for minus signs."""
    plain = re.sub("<[^>]*>", " ", re.sub("</?(b|span|code)( [^>]*)?>", "", markup))
    return " ".join(html.unescape(plain).replace("−", "-").split())


def shell_words(script):
    """The arguments of each `lexiscope` command, as a real shell reads them."""
    printing = r"""lexiscope() { printf '%s\0' "$@"; printf '\1'; }""" + f"\n{script}"
    out = subprocess.run(["bash", "-c", printing], capture_output=True, check=True).stdout
    return [line.split("\0")[:-1] for line in out.decode().split("\1")[:-1]]


def listed_commands(page):
    block = page.split('<pre id="commands">')[1].split("</pre>")[0]
    return shell_words(html.unescape(re.sub("<[^>]*>", "", block)))


def rows_of(store, words):
    at = words.index("--snapshot")
    with redirect_stdout(io.StringIO()) as out, suppress(SystemExit):
        main(["--store", str(store.path), *words[:at], "--format", "json", *words[at:]])
    return json.loads(out.getvalue())
