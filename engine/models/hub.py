"""Fetches a model's files from Hugging Face."""

from pathlib import Path
from typing import Any

_LONGEST_WAIT_S = 86_400


def fetch(repo: str, files: list[str], **options: Any) -> Path:
    from huggingface_hub import constants, snapshot_download

    # Behind a mirror this may be set to years, and httpcore2 overflows past 24 days.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT_S)
    return Path(snapshot_download(repo, allow_patterns=files, **options))
