"""Mends what the zoo's scripts assume and our runs do not meet."""

import contextlib
import importlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import huggingface_hub.repocard
import huggingface_sb3
import requests
import rl_zoo3.utils
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

from sb3_actor_expert.zoo.registry import ALGORITHMS


def get_saved_hyperparams(*args: Any, **kwargs: Any) -> tuple[dict[str, Any], str | None]:
    """The zoo's, for its ``enjoy``, which takes the buffer's class for a name. A Python config holds the class itself."""
    hyperparams, stats_path = rl_zoo3.utils.get_saved_hyperparams(*args, **kwargs)
    return hyperparams | {"replay_buffer_class": str(hyperparams.get("replay_buffer_class"))}, stats_path


@contextlib.contextmanager
def mended_hub() -> Iterator[None]:
    """The zoo's scripts import these functions when they start."""
    save_metadata, download = huggingface_hub.repocard.metadata_save, huggingface_sb3.load_from_hub

    # The package's attribute of this name is a function
    uploading: Any = importlib.import_module("huggingface_sb3.push_to_hub")

    def generate_metadata(*args: Any) -> dict[str, Any]:  # The zoo still asks for it, though it has become private
        return uploading._generate_metadata(*args).to_dict()

    def save_card(path: Path, metadata: dict[str, Any]) -> None:
        card = path.read_text(encoding="utf-8")
        if re.search(rf"--algo ({'|'.join(ALGORITHMS)}) ", card):  # The zoo's own commands do not know these
            card = card.replace("python -m rl_zoo3.", "sb3-actor-expert ")
            path.write_text(card.replace("pip install rl_zoo3", 'pip install "sb3_actor_expert[zoo]"'), encoding="utf-8")
        save_metadata(path, metadata)

    def download_as_expected(repo_id: str, filename: str) -> str:
        try:
            return download(repo_id, filename)
        except LocalEntryNotFoundError:  # The Hub was not reached, so the file may well exist
            raise
        except EntryNotFoundError as error:  # The zoo knows that a run has no VecNormalize only by this type
            raise requests.HTTPError(f"{repo_id} has no file {filename}") from error

    with (
        mock.patch.dict(vars(uploading), {"generate_metadata": generate_metadata} | vars(uploading)),
        mock.patch.object(huggingface_hub.repocard, "metadata_save", save_card),
        mock.patch.object(huggingface_sb3, "load_from_hub", download_as_expected),
    ):
        yield
