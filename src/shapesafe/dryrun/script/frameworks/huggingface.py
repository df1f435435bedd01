"""Hugging Face: the files that hold `Trainer`'s loops, and downloads that stop after the header."""

import functools
import struct
from collections.abc import Callable
from contextvars import ContextVar
from typing import IO, Any, Final
from urllib.request import Request, urlopen

from shapesafe.dryrun.script.patches.safetensors import HOLLOW
from shapesafe.dryrun.script.sandbox.files import Files
from shapesafe.dryrun.script.sandbox.network import Network

LOOP_FILES: Final = [
    "accelerate/accelerator.py",
    "transformers/trainer.py",
    "transformers/trainer_callback.py",
    "transformers/trainer_pt_utils.py",
]
UNKNOWN_METRIC: Final = "`metric_for_best_model` training argument is set to"
_LONGEST_HEADER: Final = 100_000_000
_MOST_WHOLE: Final = 1 << 20
"""A smaller file may be data, and is downloaded whole."""


def adapters(files: Files, network: Network) -> dict[str, Callable[[Any], None]]:
    return {
        "huggingface_hub.file_download": functools.partial(_adapt_downloads, network),
        "transformers.tokenization_utils_base": functools.partial(_adapt_vocabularies, files),
    }


def _adapt_vocabularies(files: Files, module: Any) -> None:
    """Native code opens a tokenizer's files, so it needs the place where they really are."""
    find = module.cached_file
    module.cached_file = lambda *args, **options: files.to_read(find(*args, **options), False)


def _adapt_downloads(network: Network, module: Any) -> None:
    download, get = module.hf_hub_download, module.http_get

    wanted: ContextVar[str] = ContextVar("wanted", default="")

    @functools.wraps(download)
    def hf_hub_download(repo_id: str, filename: str, **options: Any) -> Any:
        wanted.set(filename)
        try:
            return download(repo_id, filename, **options)
        except FileNotFoundError:  # It is offline, and the file is not in the cache.
            network.missing.append(f"{filename} of {repo_id}")
            raise

    def http_get(url: str, temp_file: IO[bytes], **options: Any) -> Any:
        if (
            not wanted.get().endswith(".safetensors")
            or (options.get("expected_size") or 0) < _MOST_WHOLE
        ):
            return get(url, temp_file, **options)
        temp_file.seek(0)
        temp_file.write(_header(module, url, options.get("headers") or {}) + HOLLOW)
        temp_file.truncate(options["expected_size"])
        temp_file.seek(options["expected_size"])
        return None

    module.hf_hub_download, module.http_get = hf_hub_download, http_get


def _header(module: Any, url: str, headers: dict[str, str]) -> bytes:
    request = Request(url)
    for name, value in headers.items():  # The token must not follow a redirect to another host.
        request.add_unredirected_header(name, value)
    with urlopen(request, timeout=module.constants.HF_HUB_DOWNLOAD_TIMEOUT) as response:
        start: bytes = response.read(8)
        return start + bytes(response.read(min(struct.unpack("<Q", start)[0], _LONGEST_HEADER)))
