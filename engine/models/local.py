"""A small model that runs inside the process, for trying the engine without a key."""

import asyncio
import importlib.util
import json
import logging
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from agent_engine.engine.attempts import Tokens
from agent_engine.engine.errors import EngineError, OpError, UsageError
from agent_engine.engine.models import hub
from agent_engine.engine.models.endpoints import Endpoint
from agent_engine.engine.models.failures import one_line
from agent_engine.engine.models.messages import ModelReply, ModelRequest
from agent_engine.engine.models.prompted_tools import with_calls_read, with_tools_in_prompt
from agent_engine.engine.models.quirks import accepted_params
from agent_engine.engine.values import encode

# Repositories also carry ONNX exports and training logs, many times the size of the model.
_FILES = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "model*.safetensors",
    "model.safetensors.index.json",
]

# Left to choose the likeliest token, a small model repeats itself until it is cut off.
_SAMPLING = {"temperature": 0.5, "top_p": 0.9, "top_k": 40, "repetition_penalty": 1.1}


def ensure_downloaded(repo: str) -> Path:
    """The folder that holds the model. The first use downloads it, with progress on stderr."""
    if not all(map(importlib.util.find_spec, ("mistralrs", "huggingface_hub"))):
        raise UsageError("The embedded model is not installed: pip install 'agent-engine[local]'.")
    if Path(repo, "config.json").is_file():
        return Path(repo).resolve()
    from huggingface_hub import errors

    with suppress(OSError, ValueError):
        folder = hub.fetch(repo, _FILES, local_files_only=True)
        if _is_complete(folder):
            return folder
    try:
        folder = _download(repo)
    except errors.HFValidationError, errors.RepositoryNotFoundError:
        raise UsageError(
            f"Hugging Face has no public model {repo!r}. Write local:OWNER/NAME or local:FOLDER."
        ) from None
    except Exception as error:
        reason = one_line(str(error.__cause__ or error).strip().partition("\n")[0])
        raise EngineError(
            f"Cannot download {repo} ({reason}). Check its name, the network and the free disk "
            "space, or give a folder as local:FOLDER."
        ) from None
    if not _is_complete(folder):
        raise UsageError(f"{repo} lacks safetensors weights or a tokenizer. Choose another model.")
    return folder


def _download(repo: str) -> Path:
    from huggingface_hub.utils.tqdm import tqdm

    # The hub's advice about tokens and its notes on each retry would bury our one line.
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    bars: list[tqdm] = []

    class Bar(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            if not bars:
                print(f"Downloading {repo} from Hugging Face, this once.", file=sys.stderr)
            options.update(leave=False, disable=None)
            super().__init__(*args, **options)  # type: ignore[no-untyped-call]
            bars.append(self)

    try:
        return hub.fetch(repo, _FILES, tqdm_class=Bar)
    finally:
        # The hub leaves them open, to be drawn again over the answer.
        for bar in bars:
            bar.close()


def _is_complete(folder: Path) -> bool:
    """An interrupted download leaves a folder with some of the files."""
    index = folder / "model.safetensors.index.json"
    weights = ["model.safetensors"]
    if index.is_file():
        weights = json.loads(index.read_bytes())["weight_map"].values()
    needed = {"config.json", "tokenizer.json", "tokenizer_config.json", *weights}
    return all((folder / name).is_file() for name in needed)


class LocalModel:
    """Loads on the first call. The runner takes one request at a time, so it has one thread."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="local-model")
        self._runner: Any = None

    async def call(self, request: ModelRequest) -> ModelReply:
        if request.tools_json:
            return with_calls_read(await self.call(with_tools_in_prompt(request)))
        return await asyncio.wrap_future(self._thread.submit(self._generate, request))

    async def aclose(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
        self._runner = None

    def _generate(self, request: ModelRequest) -> ModelReply:
        runner = self._runner = self._runner or _load(self.endpoint.name)
        from mistralrs import ChatCompletionRequest

        options: dict[str, Any] = _SAMPLING | accepted_params(request)
        if request.schema is not None:
            options.update(grammar_type="json_schema", grammar=encode(request.schema).decode())
        messages = [{"role": each.role, "content": each.content} for each in request.messages]
        try:
            response = runner.send_chat_completion_request(
                ChatCompletionRequest(
                    messages, "default", max_tokens=request.max_output_tokens, **options
                )
            )
        except (TypeError, ValueError) as error:
            reason = str(error).partition(", perhaps")[0]
            raise OpError(
                "bad_request",
                f"The embedded model cannot take this request ({reason}). "
                "Change the input, the options or the model",
            ) from None
        choice, usage = response.choices[0], response.usage
        return ModelReply(
            choice.message.content or "",
            Tokens(usage.prompt_tokens, usage.completion_tokens),
            "length" if choice.finish_reason == "length" else "stop",
        )


def _load(repo: str) -> Any:
    # mistralrs sets up its log when it is imported.
    os.environ.setdefault("RUST_LOG", "off")
    # Its threads would spin so long for each other that one busy core made it 20 times slower.
    os.environ.setdefault("CANDLE_BARRIER_POOL_SPIN_LIMIT", "200")
    try:
        folder = ensure_downloaded(repo)
        from mistralrs import Runner, Which

        which: Any = Which.Plain(model_id=str(folder))
        return Runner(which, in_situ_quant="Q8_0", token_source="none")
    except (EngineError, ValueError) as error:
        raise OpError("unknown_model", f"Cannot load local:{repo}: {error}") from None
