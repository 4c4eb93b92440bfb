"""Finds the blocks that an eval file names."""

from collections.abc import AsyncIterator
from typing import TypeVar

from prefect.blocks.core import Block, UnknownBlockType
from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import BlockDocument
from pydantic import ValidationError

from evalclimb.blocks.access import EvalStore, ProviderKey
from evalclimb.engine.context.credentials import Credentials
from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.trials.opening import open_eval
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.spec.evalfile import EvalFile
from evalclimb.ground.spec.service import BlockName

Wanted = TypeVar("Wanted", bound=Block)


async def resolve_blocks(eval_file: EvalFile) -> RunContext:
    """Loads the credentials and store blocks. With none named, no server is asked."""
    spec, credentials = eval_file.spec, []
    for name in (
        [spec.credentials] if isinstance(spec.credentials, BlockName) else spec.credentials or ()
    ):
        key = await load_block(ProviderKey, name.block, f"{eval_file.path}: credentials")
        address = key.base_url or None
        credentials.append(
            Credentials(
                provider=key.provider, api_key=key.api_key, base_url=address, block=name.block
            )
        )
    if not isinstance(spec.store, BlockName):
        return open_eval(eval_file, credentials)
    store = await load_block(EvalStore, spec.store.block, f"{eval_file.path}: store")
    secrets = store.s3_options() if store.url.startswith("s3://") else {}
    options = {name: secret.get_secret_value() for name, secret in secrets.items()}
    return open_eval(eval_file, credentials, store.url, options)


async def load_block(kind: type[Wanted], name: str, place: str) -> Wanted:
    """The block of that kind that is called `name` or `type/name`."""
    fitting = [slug async for slug in _saved_blocks() if _is_of_kind(slug, kind)]
    matches = [slug for slug in fitting if name in (slug, slug.partition("/")[2])]
    if len(matches) > 1:
        raise InputError(f"{place}: several blocks are called {name!r}. Write one of {matches}.")
    if not matches:
        others = f" Those that would fit: {', '.join(fitting)}." if fitting else ""
        raise InputError(
            f"{place}: Prefect has no {kind.__name__} block called {name!r}. Add it under Blocks "
            f"in the UI that `evalclimb serve` starts.{others}"
        )
    try:
        block = await Block.aload(matches[0])
    except (RuntimeError, ValidationError):  # their messages may quote a secret
        raise InputError(f"{place}: the block {name!r} is not valid. Edit it in the UI.") from None
    assert isinstance(block, kind)
    return block


async def _saved_blocks() -> AsyncIterator[str]:
    """Every named block on the server, as `type/name`."""
    offset = 0
    async with get_client() as client:
        page: list[BlockDocument]
        while page := await client.read_block_documents(offset=offset, include_secrets=False):
            offset += len(page)
            for document in page:
                if document.block_type:
                    yield f"{document.block_type.slug}/{document.name}"


def _is_of_kind(slug: str, kind: type[Block]) -> bool:
    try:
        return issubclass(Block.get_block_class_from_key(slug.partition("/")[0]), kind)
    except UnknownBlockType:  # its package is not installed here
        return False
