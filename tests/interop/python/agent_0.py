"""An echo agent on version 0.2 or 0.3 of the Python SDK. Prints its base URL.

`agent_0.py JSONRPC|HTTP+JSON [PATH]` serves that binding, mounted under PATH. HTTP+JSON needs 0.3.
"""

import sys

from a2a.server import apps
from echo_0 import card, handler
from serving import serve
from starlette.applications import Starlette
from starlette.routing import Mount


def main(binding, path=""):
    def build_app(port):
        # A mounted app redirects this URL to the same one with a slash.
        url = f"http://127.0.0.1:{port}{path}"
        if binding == "JSONRPC":
            app = apps.A2AStarletteApplication(card(url), handler()).build()
        else:
            app = apps.A2ARESTFastAPIApplication(card(url, preferred_transport=binding), handler()).build()
        return Starlette(routes=[Mount(path, app)]) if path else app

    serve(build_app, path)


if __name__ == "__main__":
    main(*sys.argv[1:])
