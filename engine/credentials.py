"""A model's name, address and key, kept encrypted under a key that is the user's own."""

import os
import secrets
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from agent_engine.engine.errors import UsageError
from agent_engine.engine.models.endpoints import AT_ADDRESS, resolve_model
from agent_engine.engine.models.vendors import ALIASES, VENDORS, Vendor
from agent_engine.engine.session import Session
from agent_engine.engine.settings import environment
from agent_engine.engine.values import decode, encode

_KEY_BYTES, _NONCE_BYTES = 32, 12


@dataclass(frozen=True)
class ModelConfig:
    """The key goes only to `base_url`, and no key from the environment ever does."""

    model: str
    api_key: str = field(default="", repr=False)
    # By default, the address that the provider has when this is stored.
    base_url: str = field(default="", repr=False)

    def pinned(self, env: dict[str, str]) -> ModelConfig:
        """Checked and complete, so that no later change of the environment can redirect it."""
        vendor = vendor_of(self.model)
        if vendor is None or AT_ADDRESS.search(self.model):
            raise UsageError(
                "A model with a key or an address of its own is PROVIDER:NAME, such as openai:NAME."
            )
        if not (self.api_key.strip() or self.base_url.strip()):
            raise UsageError("Give the model an api_key, a base_url or both.")
        own = {vendor.key_name: self.api_key}
        own |= {vendor.url_name: self.base_url} if self.base_url.strip() else {}
        try:
            endpoint = resolve_model(self.model, env | own)
        except UsageError as error:
            if str(error).startswith(f"{vendor.key_name} is not set"):
                raise UsageError(f"{vendor.base_url} needs an api_key.") from None
            told = str(error).replace(vendor.key_name, "api_key")
            raise UsageError(told.replace(vendor.url_name, "base_url")) from None
        return ModelConfig(endpoint.label, endpoint.api_key, endpoint.base_url)


class Codec(Protocol):
    """Replace it to use a keyring or a key service. On Ray it must be picklable."""

    def encrypt(self, plain: bytes) -> bytes: ...

    def decrypt(self, sealed: bytes) -> bytes: ...


class AesGcm:
    """AES-256-GCM. Without a file, the key lasts as long as this object."""

    def __init__(self, key_file: Path | None) -> None:
        self.key_file = key_file
        self._own_key = b"" if key_file else secrets.token_bytes(_KEY_BYTES)

    def encrypt(self, plain: bytes) -> bytes:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        if self.key_file is not None and not self.key_file.exists():
            _write_private(self.key_file, secrets.token_bytes(_KEY_BYTES), overwrite=False)
        nonce = secrets.token_bytes(_NONCE_BYTES)
        return nonce + AESGCM(self._key()).encrypt(nonce, plain, None)

    def decrypt(self, sealed: bytes) -> bytes:
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        try:
            return AESGCM(self._key()).decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
        except InvalidTag, ValueError:
            raise UsageError(
                f"A stored model key is damaged, or was not encrypted with {self.key_file}. "
                "Restore that file, or give the model's key again."
            ) from None

    def _key(self) -> bytes:
        if (file := self.key_file) is None:
            return self._own_key
        try:
            shared, key = file.stat().st_mode & 0o077, file.read_bytes()
        except OSError as error:
            raise UsageError(
                f"{file}: {error.strerror}. Restore it, or give the model's key again."
            ) from None
        if shared:
            raise UsageError(f"{file}: other users can open it. Run `chmod 600` on it.")
        if len(key) != _KEY_BYTES:
            raise UsageError(f"{file}: this is not a key. Restore it, or delete it to start anew.")
        return key


class ModelConfigFile:
    """One model's configuration, by default in the user's folder and under the user's key."""

    def __init__(self, path: str | Path | None = None, codec: Codec | None = None) -> None:
        self.path = Path(path).expanduser() if path else _user_folder() / "model"
        self._codec = codec or users_codec()

    def save(self, config: ModelConfig) -> None:
        _write_private(self.path, seal(config.pinned(environment()), self._codec), overwrite=True)

    def load(self) -> ModelConfig | None:
        try:
            return unseal(self.path.read_bytes(), self._codec) if self.path.exists() else None
        except OSError as error:
            raise UsageError(f"{self.path}: {error.strerror}.") from None

    def clear(self) -> None:
        self.path.unlink(missing_ok=True)


def vendor_of(model: str) -> Vendor | None:
    provider = model.partition(":")[0].strip().lower()
    return VENDORS.get(ALIASES.get(provider, provider))


def users_codec() -> AesGcm:
    return AesGcm(_user_folder() / "key")


def seal(config: ModelConfig, codec: Codec) -> bytes:
    return codec.encrypt(encode(config))


def unseal(sealed: bytes, codec: Codec) -> ModelConfig:
    return ModelConfig(**decode(codec.decrypt(sealed)))


def with_own_model(session: Session, sealed: bytes | None) -> Session:
    """What a run is lent, if it has a stored key and address in place of the environment's."""
    if sealed is None or session.codec is None:
        return session
    config = unseal(sealed, session.codec)
    vendor = VENDORS[config.model.partition(":")[0]]
    own = {vendor.key_name: config.api_key, vendor.url_name: config.base_url}
    return replace(session, env=session.env | own, replaced_keys=session.secrets)


def _user_folder() -> Path:
    folder = os.environ.get("XDG_CONFIG_HOME", "")
    base = folder if os.path.isabs(folder) else os.path.expanduser("~/.config")
    return Path(base, "agent-engine")


def _write_private(path: Path, content: bytes, overwrite: bool) -> None:
    """Whole or not at all. Without `overwrite`, the first of two writers wins."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            (draft := Path(folder, "draft")).touch(0o600)
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            with suppress(FileExistsError):
                (os.replace if overwrite else os.link)(draft, path)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}. Set XDG_CONFIG_HOME elsewhere.") from None
