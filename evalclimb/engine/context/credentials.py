"""A provider's key, as a credentials block supplies it. It is never stored."""

from pydantic import SecretStr

from evalclimb.ground.base.frozen import Frozen
from evalclimb.ground.spec.section import ProviderName


class Credentials(Frozen):
    provider: ProviderName
    api_key: SecretStr
    base_url: str | None = None
    block: str = ""
