"""Reading lexiscope.toml. Every mistake in it is found before any work, and names its key."""

import tomllib
from collections import Counter
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from lexiscope.arguments import listed
from lexiscope.jobs.io.text_files import read_text
from lexiscope.nightly.schema import Config
from lexiscope.store.common.errors import LexiscopeError, UsageError, listing


def read_config(path: Path) -> Config:
    if not path.is_file():
        raise LexiscopeError(f"the file {path} does not exist")
    try:
        config = Config.model_validate(tomllib.loads(read_text(path)), context=path.parent)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from error
    except ValidationError as error:
        # A value that fits no choice of a union has an error for each; the first will do.
        problems = dict(map(_problem, reversed(error.errors())))
        told = "; ".join(f"{key}: {problem}" for key, problem in reversed(problems.items()))
        raise UsageError(f"{path}: {told}") from error
    _check_files(path, config)
    return config


def _problem(error: Any) -> tuple[str, str]:
    """The key, as in `datasets[2].margin` for the second dataset, and what is wrong with it."""
    key, section = "", Config
    keys: list[str] = []
    for part in error["loc"]:
        if isinstance(part, int):
            key += f"[{part + 1}]"
        elif keys is not None and section is not None:
            key, keys = f"{key}.{part}".lstrip("."), list(section.model_fields)
            section = _section_of(section, part)  # type: ignore[assignment]
    if error["type"] == "extra_forbidden":
        likely = get_close_matches(error["loc"][-1].replace("-", "_"), keys, n=1)
        hint = f"did you mean {likely[0]}?" if likely else f"choose from: {', '.join(keys)}"
        return key, f"unknown key; {hint}"
    if error["type"] == "missing":
        return key, "this key is needed"
    if error["type"] == "list_type" and isinstance(error["input"], dict):
        return key, f"write each as [[{key}]]"
    return key, error["msg"].removeprefix("Value error, ").replace("Input should", "should")


def _section_of(section: type[BaseModel], key: str) -> type[BaseModel] | None:
    field = section.model_fields.get(key)
    kinds = (field.annotation, *get_args(field.annotation)) if field else ()
    return next((k for k in kinds if isinstance(k, type) and issubclass(k, BaseModel)), None)


def _check_files(path: Path, config: Config) -> None:
    sources = Counter((one.name, one.source) for one in config.datasets)
    for name, source in (pair for pair, count in sources.items() if count > 1):
        raise UsageError(f"{path}: datasets: {name!r} has the source {source} twice")
    read = [str(path), *(one.source for one in (*config.datasets, *config.sets))]  # type: ignore[attr-defined]
    read += [file for d in config.datasets for file in (*listed(d.concepts), *listed(d.metadata))]
    read += [file for p in config.predictions for file in (p.classifier, p.order) if file]
    written = Counter(Path(one.output).resolve() for one in config.predictions)
    written.update(Path(one.output).resolve() for one in config.reports)
    inputs = {Path(file).resolve() for file in read}
    if clashes := [str(file) for file, count in written.items() if count > 1 or file in inputs]:
        raise UsageError(f"{path}: output: {listing(clashes)} is also an input, or another output")
