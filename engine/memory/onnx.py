"""An embedder that runs on this machine: an ONNX sentence model, with mean pooling."""

import os
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from agent_engine.engine.errors import UsageError
from agent_engine.engine.models import hub

_FILES = ["tokenizer.json", "onnx/model.onnx"]
_MOST_TOKENS = 256


class OnnxEmbedder:
    def __init__(self, model: str) -> None:
        if not all(map(find_spec, ("huggingface_hub", "onnxruntime", "tokenizers"))):
            raise UsageError("To search by meaning: pip install 'agent-engine[embeddings]'.")
        from tokenizers import Tokenizer, Truncation

        folder = _folder(model)
        tokenizer = Tokenizer.from_file(folder / _FILES[0])
        tokenizer.truncation, tokenizer.padding = Truncation(_MOST_TOKENS), None
        self._tokenizer = tokenizer.compile()
        # Or it reports to its maker, from the moment that it is imported.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        runtime = import_module("onnxruntime")
        self._model = runtime.InferenceSession(
            folder / _FILES[1], providers=["CPUExecutionProvider"]
        )

    def __call__(self, texts: list[str]) -> list[Any]:
        """One at a time: on a CPU, padding costs more than a batch saves."""
        return [self._embedded(self._tokenizer.encode(text)) for text in texts]

    def _embedded(self, tokens: Any) -> Any:
        known = {
            "input_ids": [tokens.ids],
            "attention_mask": [tokens.attention_mask],
            "token_type_ids": [tokens.type_ids],
        }
        inputs = {one.name: known[one.name] for one in self._model.get_inputs()}
        return self._model.run(None, inputs)[0][0].mean(axis=0)


def _folder(model: str) -> Path:
    def whole(folder: str | Path) -> bool:
        return all(Path(folder, name).is_file() for name in _FILES)

    if whole(model):
        return Path(model)
    cause = f"it lacks {' or '.join(_FILES)}"
    for cached in (True, False):
        try:
            if whole(got := hub.fetch(model, _FILES, local_files_only=cached)):
                return got
        except Exception as error:
            cause = cause if cached else str(error).strip().partition("\n")[0]
    raise UsageError(
        f"Cannot load the embedder {model!r} ({cause}). Name a folder or a Hugging Face model "
        "with ONNX weights, such as Xenova/all-MiniLM-L6-v2."
    )
