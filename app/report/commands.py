"""The commands that give a report's figures again."""

from collections import defaultdict

from lexiscope.jobs.models.names import is_local
from lexiscope.queries.findings.gather import Findings
from lexiscope.queries.findings.journal import Command
from lexiscope.store.common.command_lines import command_line
from lexiscope.store.models import stored_models

# These stand for paths.
CLASSIFIER, MODEL = "CLASSIFIER.json", "MODEL"
_OF_FILES = ("output", "figures", "figure_format")


def commands_by_section(findings: Findings) -> dict[str, list[str]]:
    lines: dict[str, list[str]] = defaultdict(list)
    for command in [Command("This report", "report", findings.options), *findings.commands]:
        if (line := _line(command, findings)) not in lines[command.section]:
            lines[command.section].append(line)
    return lines


def _line(command: Command, findings: Findings) -> str:
    asked, snapshot, model = findings.options, findings.images.snapshot, findings.images.model.model
    values = vars(command.options) | dict.fromkeys(_OF_FILES)
    if len(stored_models(snapshot)) == 1:
        values["model"] = None
    else:
        values["model"] = MODEL if is_local(model) and not asked.show_paths else model
    if asked.classifier is not None and not asked.show_paths:
        values["classifier"] = CLASSIFIER
    if shares := values.get("prevalence"):  # the positive class's share has no name
        values["prevalence"] = [f"{name}={n}" if name else n for name, n in shares.items()]
    pinned = ("--snapshot", str(snapshot.number))
    return command_line(command.verb, type(command.options), values, *pinned)
