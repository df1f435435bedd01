"""Keeps a model without values from being published to the Hugging Face hub."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, Final

from shapesafe.dryrun.fake.errors import Undecidable

_COMMITS: Final = ("create_commit", "upload_file", "upload_folder", "upload_large_folder")
_READING_POST: Final = "/paths-info/"


def _create_repo(module: Any, api: Any, repo_id: str, **options: Any) -> Any:
    name = repo_id if "/" in repo_id else f"dry-run/{repo_id}"
    return module.RepoUrl(f"{api.endpoint}/{name}", endpoint=api.endpoint)


def _commit(module: Any, api: Any, *args: Any, run_as_future: bool = False, **options: Any) -> Any:
    oid = "0" * 40
    url = f"{api.endpoint}/dry-run/dry-run/commit/{oid}"
    commit = module.CommitInfo(commit_url=url, commit_message="", commit_description="", oid=oid)
    if not run_as_future:
        return commit
    future: Future[Any] = Future()
    future.set_result(commit)
    return future


def _adapt_api(module: Any) -> None:
    """The usual ways to publish succeed, and send nothing."""
    stand_ins = dict.fromkeys(_COMMITS, _commit) | {"create_repo": _create_repo}
    for name, stand_in in stand_ins.items():
        method = partial(stand_in, module)
        setattr(module.HfApi, name, lambda *args, _method=method, **kw: _method(*args, **kw))
        setattr(module, name, partial(method, module.api))


def _refuse_writing(request: Any) -> None:
    if request.method not in ("GET", "HEAD") and _READING_POST not in str(request.url):
        raise Undecidable("it would change something on the hub, which a dry run never does")


def _adapt_http(module: Any) -> None:
    """Every other request that writes is refused. Since version 1 the client is httpx."""
    if (hook := getattr(module, "hf_request_event_hook", None)) is not None:

        def on_request(request: Any) -> Any:
            _refuse_writing(request)
            return hook(request)

        module.hf_request_event_hook = on_request
    else:
        send = module.UniqueRequestIdAdapter.send

        def checked_send(adapter: object, request: Any, *args: Any, **kwargs: Any) -> Any:
            _refuse_writing(request)
            return send(adapter, request, *args, **kwargs)

        module.UniqueRequestIdAdapter.send = checked_send


ADAPTERS: Final[dict[str, Callable[[Any], None]]] = {
    "huggingface_hub.hf_api": _adapt_api,
    "huggingface_hub.utils._http": _adapt_http,
}
