# shellcheck shell=bash
# Writes the configuration files of the OpenStack lab, which sources this.

database() { # SECTION NAME REGION
  cat <<EOT
[$1]
connection = mysql+pymysql://lab:$PASSWORD@127.0.0.1:$(port db "$3")/$2
EOT
}

# A section with the credentials that services use to call one another.
credentials() { # SECTION REGION
  cat <<EOT
[$1]
auth_type = password
auth_url = $(url keystone)/v3
username = service
password = $PASSWORD
project_name = service
user_domain_id = default
project_domain_id = default
region_name = ${REGION_NAMES[$2]}
EOT
}

# What every regional service needs. Ends inside [DEFAULT].
common() { # REGION
  credentials keystone_authtoken "$1"
  cat <<EOT
www_authenticate_uri = $(url keystone)/v3
service_token_roles_required = true
token_cache_time = 10
[oslo_concurrency]
lock_path = $RUN/region-$1/locks
[DEFAULT]
use_stderr = true
state_path = $RUN/region-$1
transport_url = rabbit://lab:$PASSWORD@127.0.0.1:$(port amqp)/r$1
EOT
}

configure_keystone() {
  mkdir -p "$RUN/keystone"
  cat >"$RUN/keystone/keystone.conf" <<EOT
[DEFAULT]
use_stderr = true
$(database database keystone 1)
[cache]
enabled = true
backend = oslo_cache.dict
[identity]
password_hash_rounds = 4
[token]
expiration = $LAB_TOKEN_TTL
[fernet_tokens]
key_repository = $RUN/keystone/keys
[fernet_receipts]
key_repository = $RUN/keystone/keys
[credential]
key_repository = $RUN/keystone/credential-keys
EOT
  local keys
  for keys in "$RUN"/keystone/{keys,credential-keys}; do
    mkdir -m 700 "$keys"
    head -c 32 /dev/urandom | basenc --base64url | tr -d '\n' >"$keys/0"
  done
}

configure_region() { # REGION
  local etc=$RUN/region-$1
  mkdir -p "$etc/images"
  cp "$VENV/etc/nova/api-paste.ini" "$VENV/etc/glance/glance-api-paste.ini" "$etc"

  cat >"$etc/placement.conf" <<EOT
$(common "$1")
$(database placement_database placement "$1")
EOT

  cat >"$etc/glance-api.conf" <<EOT
$(common "$1")
enabled_backends = local:file
api_limit_max = $LAB_PAGE_SIZE
$(database database glance "$1")
[paste_deploy]
flavor = keystone
[glance_store]
default_backend = local
[local]
filesystem_store_datadir = $etc/images
[os_glance_staging_store]
filesystem_store_datadir = $etc/staging
[os_glance_tasks_store]
filesystem_store_datadir = $etc/tasks
EOT

  cat >"$etc/neutron.conf" <<EOT
$(common "$1")
api_paste_config = $VENV/etc/neutron/api-paste.ini
core_plugin = ml2
service_plugins = router
dhcp_agent_notification = false
pagination_max_limit = $LAB_PAGE_SIZE
$(database database neutron "$1")
$(credentials nova "$1")
$(credentials placement "$1")
[ml2]
type_drivers = vxlan
project_network_types = vxlan
mechanism_drivers = lab
extension_drivers = port_security
[ml2_type_vxlan]
vni_ranges = 1:1000
EOT

  cat >"$etc/cinder.conf" <<EOT
$(common "$1")
api_paste_config = $VENV/etc/cinder/api-paste.ini
resource_query_filters_file = $VENV/etc/cinder/resource_filters.json
glance_api_servers = $(url glance "$1")
enabled_backends = lab
# A scheduler that misses the backend's first report would wait a minute or two for the next.
scheduler_driver_init_wait_time = 1
periodic_fuzzy_delay = 0
periodic_interval = 5
backend_stats_polling_interval = 5
$(database database cinder "$1")
$(credentials nova "$1")
[lab]
volume_driver = lab_cinder.NoStorage
EOT

  cat >"$etc/octavia.conf" <<EOT
$(common "$1")
$(database database octavia "$1")
$(credentials service_auth "$1")
$(credentials neutron "$1")
[api_settings]
enabled_provider_drivers = lab:Forwards nothing
default_provider_driver = lab
[certificates]
cert_manager = noop_cert_manager
[controller_worker]
network_driver = allowed_address_pairs_driver
EOT

  # Compute hosts must not be told of the databases, so Nova has two files.
  cat >"$etc/nova-compute.conf" <<EOT
$(common "$1")
compute_driver = fake.FakeDriverWithoutFakeNodes
$(credentials keystone "$1")
$(credentials neutron "$1")
$(credentials placement "$1")
$(credentials service_user "$1")
send_service_user_token = true
[glance]
region_name = ${REGION_NAMES[$1]}
[cinder]
os_region_name = ${REGION_NAMES[$1]}
[api]
max_limit = $LAB_PAGE_SIZE
[conductor]
workers = 1
[scheduler]
workers = 1
[vnc]
enabled = false
EOT
  cat "$etc/nova-compute.conf" - >"$etc/nova.conf" <<EOT
$(database api_database nova_api "$1")
$(database database nova "$1")
EOT
}
