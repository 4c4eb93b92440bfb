"""Blocks that hold keys, so that eval files and flow parameters never do."""

from abc import ABC
from typing import ClassVar

from prefect.blocks.core import Block
from pydantic import BaseModel, Field, SecretStr

from evalclimb.ground.spec.section import ProviderName


class ProviderKey(Block, ABC):
    """A key that goes to one provider, and no other."""

    provider: ClassVar[ProviderName]

    api_key: SecretStr = Field(title="API key")
    base_url: str | None = None


class AnthropicKey(ProviderKey):
    """An API key for Claude. An eval file names it as `credentials: {block: NAME}`."""

    _block_type_name = "Evalclimb Anthropic Credentials"
    provider: ClassVar[ProviderName] = "anthropic"

    base_url: str | None = Field(
        None, title="Base URL", description="Any server that speaks the Messages API."
    )


class OpenAIKey(ProviderKey):
    """An API key for `provider: openai`. An eval file names it as `credentials: {block: NAME}`."""

    _block_type_name = "Evalclimb OpenAI Credentials"
    provider: ClassVar[ProviderName] = "openai"

    base_url: str | None = Field(
        None, title="Base URL", description="Any server that speaks Chat Completions."
    )


class S3Keys(BaseModel):
    endpoint_url: str | None = Field(
        None, title="S3 endpoint", description="For an S3 server other than Amazon's."
    )
    access_key_id: SecretStr | None = Field(
        None, title="Access key id", description="If empty, the usual AWS settings apply."
    )
    secret_access_key: SecretStr | None = Field(None, title="Secret access key")

    def s3_options(self) -> dict[str, SecretStr]:
        """What is set, under the names that s3fs takes."""
        options = {
            "endpoint_url": SecretStr(self.endpoint_url or ""),
            "key": self.access_key_id,
            "secret": self.secret_access_key,
        }
        return {name: value for name, value in options.items() if value}


class EvalStore(S3Keys, Block):
    """Where one eval keeps its tables. An eval file names it as `store: {block: NAME}`."""

    _block_type_name = "Evalclimb Store"

    url: str = Field(title="Location", description="s3://bucket/prefix, or a folder.", min_length=1)
