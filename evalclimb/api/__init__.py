"""Each step of the method as a plain function. The only caller of flows."""

from evalclimb.api.server import set_server_defaults

set_server_defaults()
