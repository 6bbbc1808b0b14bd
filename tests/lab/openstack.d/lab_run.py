"""Start one OpenStack program, on loopback only.

lab_run.py wsgi MODULE PORT [ARG...]    serve MODULE.application
lab_run.py PROGRAM [ARG...]             run a console script, such as nova-manage
"""

import importlib
import importlib.metadata
import sys

from keystoneauth1.identity.base import BaseIdentityPlugin
from oslo_utils import netutils

# With the usual two minutes and a short LAB_TOKEN_TTL, a service would log in before every call.
BaseIdentityPlugin.MIN_TOKEN_LIFE_SECONDS = 15

# Several services guess the host's address while they are being imported, by
# connecting a UDP socket to an outside address. Answer for them instead.
netutils.get_my_ipv4 = lambda: "127.0.0.1"
netutils.get_my_ipv6 = lambda: "::1"


def serve(module, port, *arguments):
    from cheroot import wsgi

    sys.argv = [module, *arguments]  # the applications parse the command line as their own
    app = importlib.import_module(module).application
    wsgi.Server(("127.0.0.1", int(port)), app, numthreads=16, request_queue_size=256, timeout=120).safe_start()


def run(program):
    (script,) = importlib.metadata.entry_points(group="console_scripts", name=program)
    sys.exit(script.load()())


if __name__ == "__main__":
    del sys.argv[0]
    if sys.argv[0] == "wsgi":
        serve(*sys.argv[1:])
    else:
        run(sys.argv[0])
