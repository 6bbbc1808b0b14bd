"""Fill a new lab through its own APIs, as an operator would.

    lab_seed.py identity    projects, users, the catalog and clouds.yaml
    lab_seed.py regions     flavors, image, external network and quotas

The `openstack` script passes the settings as LAB_* variables.
"""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import requests
import yaml

PORT = int(os.environ["LAB_PORT"])
REGIONS = ["RegionOne", "RegionTwo"][: int(os.environ["LAB_REGIONS"])]
KEYSTONE = f"http://127.0.0.1:{PORT}/v3"
PASSWORD = "lab-password"
# Service type: (name, port offset within a region, path).
SERVICES = {
    "compute": ("nova", 1, "/v2.1"),
    "network": ("neutron", 2, ""),
    "image": ("glance", 3, ""),
    "placement": ("placement", 4, ""),
}
if os.environ["LAB_EXTRAS"] == "1":
    SERVICES |= {"block-storage": ("cinder", 5, "/v3"), "load-balancer": ("octavia", 6, "")}


def endpoint(region, kind):
    _, offset, path = SERVICES[kind]
    return f"http://127.0.0.1:{PORT + 10 * (REGIONS.index(region) + 1) + offset}{path}"


class Client:
    def __init__(self, name):
        """Log in as the user `name`, in the project of the same name."""
        self.http = requests.Session()
        self.http.trust_env = False  # never through a proxy
        self.name = name
        self.log_in()

    def log_in(self):
        self.http.headers.pop("X-Auth-Token", None)
        named = {"name": self.name, "domain": {"id": "default"}}
        identity = {"methods": ["password"], "password": {"user": {**named, "password": PASSWORD}}}
        auth = {"identity": identity, "scope": {"project": named}}
        reply = self.call("POST", f"{KEYSTONE}/auth/tokens", json={"auth": auth})
        self.http.headers["X-Auth-Token"] = reply.headers["X-Subject-Token"]
        self.user = reply.json()["token"]["user"]["id"]
        self.project = reply.json()["token"]["project"]["id"]

    def call(self, method, url, **options):
        reply = self.http.request(method, url, timeout=120, **options)
        if reply.status_code == 401 and "X-Auth-Token" in self.http.headers:  # LAB_TOKEN_TTL may be short
            self.log_in()
            reply = self.http.request(method, url, timeout=120, **options)
        if not reply.ok:
            sys.exit(f"{method} {url}: {reply.status_code} {reply.text}")
        return reply

    def create(self, base, kind, **fields):
        return self.call("POST", f"{base}/{kind}s", json={kind: fields}).json()[kind]


def seed_identity():
    admin = Client("admin")
    roles = {r["name"]: r["id"] for r in admin.call("GET", f"{KEYSTONE}/roles").json()["roles"]}
    accounts = {"service": ["admin", "service"], "lab": ["member"], "small": ["member"]}
    for name, granted in accounts.items():
        project = admin.create(KEYSTONE, "project", name=name)["id"]
        user = admin.create(KEYSTONE, "user", name=name, password=PASSWORD)["id"]
        for role in granted:
            admin.call("PUT", f"{KEYSTONE}/projects/{project}/users/{user}/roles/{roles[role]}")

    def publish(service, region, url):
        for interface in ("public", "internal"):
            admin.create(KEYSTONE, "endpoint", service_id=service, region_id=region, interface=interface, url=url)

    keystone = admin.call("GET", f"{KEYSTONE}/services").json()["services"][0]["id"]
    for region in REGIONS[1:]:
        admin.create(KEYSTONE, "region", id=region)
        publish(keystone, region, KEYSTONE)
    for kind, (name, _, _) in SERVICES.items():
        service = admin.create(KEYSTONE, "service", type=kind, name=name)["id"]
        for region in REGIONS:
            publish(service, region, endpoint(region, kind))

    lab = Client("lab")
    credential = lab.create(f"{KEYSTONE}/users/{lab.user}", "application_credential", name="lab")

    def cloud(auth_type, **auth):
        return {
            "auth_type": auth_type,
            "auth": {"auth_url": KEYSTONE, **auth},
            "region_name": REGIONS[0],
            "interface": "public",
            "identity_api_version": 3,
        }

    def by_password(name):
        domains = {"user_domain_name": "Default", "project_domain_name": "Default"}
        return cloud("password", username=name, password=PASSWORD, project_name=name, **domains)

    clouds = {
        "lab": by_password("lab"),
        "lab-appcred": cloud(
            "v3applicationcredential",
            application_credential_id=credential["id"],
            application_credential_secret=credential["secret"],
        ),
        "lab-small": by_password("small"),
        "lab-admin": by_password("admin"),
    }
    with open(os.environ["LAB_CLOUDS"], "w") as file:
        yaml.safe_dump({"clouds": clouds}, file, sort_keys=False)


def seed_region(region):
    admin, lab, small = Client("admin"), Client("lab").project, Client("small").project
    nova, glance = endpoint(region, "compute"), endpoint(region, "image")
    neutron = endpoint(region, "network") + "/v2.0"
    number = REGIONS.index(region) + 1

    admin.create(nova, "flavor", name="d2-2", vcpus=1, ram=2000, disk=25)
    admin.create(nova, "flavor", name="d2-8", vcpus=4, ram=8000, disk=50)
    admin.create(nova, "flavor", name="too-big", vcpus=1, ram=1_000_000, disk=25)

    fields = {"name": "talos", "disk_format": "raw", "container_format": "bare", "visibility": "public"}
    image = admin.call("POST", f"{glance}/v2/images", json=fields).json()["id"]
    octets = {"Content-Type": "application/octet-stream"}
    admin.call("PUT", f"{glance}/v2/images/{image}/file", data=bytes(1 << 20), headers=octets)

    # The "public" addresses are loopback ones, so code that dials a server stays
    # on this machine. Neutron accepts such a subnet only without DHCP.
    external = admin.create(neutron, "network", name="Ext-Net", shared=True, **{"router:external": True})
    subnet = {"network_id": external["id"], "enable_dhcp": False}
    admin.create(neutron, "subnet", name="ext-v4", ip_version=4, cidr=f"127.{100 + number}.0.0/22", **subnet)
    if os.environ["LAB_IPV6"] == "1":
        admin.create(neutron, "subnet", name="ext-v6", ip_version=6, cidr=f"2001:db8:{number}::/64", **subnet)

    compute = ["instances", "cores", "ram", "server_groups", "server_group_members"]
    network = ["network", "subnet", "port", "router", "floatingip", "security_group", "security_group_rule"]
    admin.call("PUT", f"{nova}/os-quota-sets/{lab}", json={"quota_set": dict.fromkeys(compute, -1)})
    admin.call("PUT", f"{neutron}/quotas/{lab}", json={"quota": dict.fromkeys(network, -1)})
    admin.call("PUT", f"{nova}/os-quota-sets/{small}", json={"quota_set": {"instances": 2}})
    admin.call("PUT", f"{neutron}/quotas/{small}", json={"quota": {"port": 5, "floatingip": 1, "router": 0}})

    def await_list(kind, path, key, count, **options):
        for _ in range(600):
            if len(admin.call("GET", endpoint(region, kind) + path, **options).json()[key]) == count:
                return
            time.sleep(0.3)
        sys.exit(f"{region}: {path} never listed {count} {key}")

    # Hosts and storage are usable once they have reported their capacity.
    hosts = int(os.environ["LAB_COMPUTES"])
    version = {"OpenStack-API-Version": "placement 1.17"}
    await_list("placement", "/allocation_candidates?resources=VCPU:1", "provider_summaries", hosts, headers=version)
    if "block-storage" in SERVICES:
        await_list("block-storage", "/scheduler-stats/get_pools", "pools", 1)


def seed_regions():
    with ThreadPoolExecutor() as pool:
        list(pool.map(seed_region, REGIONS))


if __name__ == "__main__":
    {"identity": seed_identity, "regions": seed_regions}[sys.argv[1]]()
