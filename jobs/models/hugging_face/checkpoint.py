"""A checkpoint's files, in a folder or at one commit of a repository. Only data is ever read."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from lexiscope.jobs.models.hugging_face import names
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.files import hash_file

_WEIGHTS = "model.safetensors"
# PLIP and other older models have only this. PyTorch's `weights_only` loader reads it.
_OLDER_WEIGHTS = "pytorch_model.bin"
_SHARDS = "model.safetensors.index.json"
_ADAPTER = "adapter_config.json"
_SETTINGS_AND_VOCABULARIES = ["*.json", "*.txt", "*.model"]
# With one of these in its configuration, transformers would load other code or other weights.
_REFUSED_SETTINGS = {
    "auto_map": "it needs its own Python code, which Lexiscope never runs",
    "quantization_config": "its weights are quantised",
    "transformers_weights": f"its weights are not in {_WEIGHTS}",
}


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    repository: str | None = None
    commit: str | None = None

    @cached_property
    def architecture(self) -> str:
        """Its configuration as JSON, without the notes of where and by what it was saved."""
        path = self.folder / names.CONFIG_NAME
        if not path.is_file():
            raise LexiscopeError(f"it has no {names.CONFIG_NAME}")
        config = json.loads(path.read_bytes(), object_hook=_without_notes)
        if "model_type" not in config:
            raise LexiscopeError(
                f"its {names.CONFIG_NAME} is not for transformers; name a model of open_clip as "
                "hf-hub:ORG/REPO or local-dir:DIR"
            )
        reasons = [why for setting, why in _REFUSED_SETTINGS.items() if config.get(setting)]
        if (self.folder / _ADAPTER).exists():
            reasons.append("it has an adapter that is not merged into its weights")
        if reasons:
            raise LexiscopeError(f"{reasons[0]}; choose another model")
        return json.dumps(config, sort_keys=True)

    def fetch_weights(self) -> list[Path]:
        """The files that transformers will read."""
        choices, index = [[_WEIGHTS], [_OLDER_WEIGHTS]], self.folder / _SHARDS
        if index.is_file() and not (self.folder / _WEIGHTS).is_file():
            shards = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
            choices = [shards] if all(name.endswith(".safetensors") for name in shards) else []
        for files in choices:
            if all(map(self._fetch, files)):
                return [self.folder / file for file in files]
        raise LexiscopeError(
            f"it has no {_WEIGHTS} or {_OLDER_WEIGHTS}; name a revision that has one"
        )

    def _fetch(self, file: str) -> bool:
        if self.repository:
            from huggingface_hub import hf_hub_download
            from huggingface_hub.errors import RemoteEntryNotFoundError

            with suppress(RemoteEntryNotFoundError):
                hf_hub_download(self.repository, file, revision=self.commit)
        return (self.folder / file).is_file()


def open_checkpoint(name: str, revision: str | None) -> Checkpoint:
    """It downloads only the small files. `revision` comes before one in the name."""
    if folder := names.folder_of(name):
        if not folder.is_dir():
            raise LexiscopeError("there is no such folder")
        return Checkpoint(folder)
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
    from huggingface_hub.utils.tqdm import disable_progress_bars

    repository, named = names.repository_of(name)
    revision = revision or named or "main"
    try:
        with disable_progress_bars():
            snapshot = snapshot_download(
                repository,
                revision=revision,
                allow_patterns=_SETTINGS_AND_VOCABULARIES,
                ignore_patterns="*/*",
            )
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        answer = error if isinstance(error, HfHubHTTPError) else error.__cause__
        why = answer.response.status_code if isinstance(answer, HfHubHTTPError) else "no answer"
        raise LexiscopeError(
            f"the hub did not give its revision {revision} ({why}); check the name and the "
            "network, and for a gated or private model set HF_TOKEN"
        ) from error
    return Checkpoint(Path(snapshot), repository, commit=Path(snapshot).name)


def hash_weights(files: list[Path]) -> str:
    """A file's SHA-256, or for shards the SHA-256 of theirs."""
    hashes = list(map(hash_file, files))
    return hashes[0] if len(files) == 1 else hashlib.sha256("".join(hashes).encode()).hexdigest()


def local_weights(name: str) -> Path | None:
    """Other files of weights are checked only when the model is loaded."""
    folder = names.folder_of(name)
    return folder / _WEIGHTS if folder and (folder / _WEIGHTS).is_file() else None


def _without_notes(settings: dict[str, Any]) -> dict[str, Any]:
    notes = ("_", "transformers_version")
    return {key: value for key, value in settings.items() if not key.startswith(notes)}
