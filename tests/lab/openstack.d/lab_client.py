"""Run several commands of the official client in one process, as it takes seconds to start.

Each argument is a command line. Prints a JSON list of what each has printed.
"""

import contextlib
import io
import json
import shlex
import sys

from keystoneauth1.identity.base import BaseIdentityPlugin
from openstackclient import shell
from osc_lib import clientmanager

# The lab's tokens may never have the usual two minutes left.
BaseIdentityPlugin.MIN_TOKEN_LIFE_SECONDS = 15

# It would keep the first command's clients, and so its region.
clientmanager.ClientCache.__get__ = lambda cache, manager, _: cache.factory(manager) if manager else cache

outputs = []
for command in sys.argv[1:]:
    with contextlib.redirect_stdout(io.StringIO()) as output:
        status = shell.OpenStackShell().run(shlex.split(command))
    if status:
        sys.exit(f"openstack {command}: exit status {status}")
    outputs.append(output.getvalue())
json.dump(outputs, sys.stdout)
