# shellcheck shell=bash
# Installs what Steading needs from Debian 12 or 13. Sourced by deploy/quickstart and tests/run.

PATH=$PATH:/usr/sbin:/sbin

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf '%s: %s\n' "${0##*/}" "$*" >&2
  exit 1
}

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif command -v sudo >/dev/null; then
    sudo --preserve-env=http_proxy,https_proxy,no_proxy "$@"
  else
    die "this needs root, and there is no sudo: $*"
  fi
}

has_systemd() { [[ -d /run/systemd/system ]]; }

is_installed() { dpkg-query --show --showformat '${db:Status-Status}\n' "$1" 2>/dev/null | grep -x installed >/dev/null; }

# Waits for the lock, which unattended upgrades often hold on a new machine.
apt_get() {
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 \
    -o Dpkg::Options::=--force-confold "$@" </dev/null >&2
}

update_package_lists() {
  [[ -v package_lists_updated ]] || apt_get update
  package_lists_updated=1
}

# install_packages NAME...: touches neither apt nor sudo when all are there.
install_packages() {
  local package missing=()
  command -v dpkg-query >/dev/null || die "this script needs Debian; elsewhere, install the likes of: $*"
  for package; do is_installed "$package" || missing+=("$package"); done
  ((${#missing[@]} > 0)) || return 0
  say "Installing ${missing[*]}"
  update_package_lists
  if apt-get --simulate --no-install-recommends install "${missing[@]}" 2>/dev/null | grep '^Remv qemu-utils ' >/dev/null; then
    say "Replacing the backported qemu-utils, which conflicts with this release's QEMU"
    as_root dpkg --remove qemu-utils >&2 # unlike apt, refuses to take other packages with it
    missing+=(qemu-utils)
  fi
  # Left to itself, apt may settle a conflict by removing the init system.
  apt_get install --yes --no-remove --no-install-recommends "${missing[@]}"
}

install_build_packages() {
  command -v cargo >/dev/null || die 'cargo is not on the PATH; install Rust first, from https://rustup.rs'
  install_packages gcc libc6-dev pkg-config libvirt-dev openssh-client ca-certificates
}

install_libvirt_packages() {
  local packages=(libvirt-daemon-system libvirt-clients qemu-system-x86 qemu-utils ovmf dnsmasq-base iptables iproute2)
  packages+=(swtpm swtpm-tools xsltproc)
  # Debian 12's default flavour would bring systemd in as the init system. Debian 13 has only one flavour.
  if ! has_systemd && ! is_installed libvirt-daemon-system && grep -qx VERSION_CODENAME=bookworm /etc/os-release; then
    packages+=(libvirt-daemon-system-sysv)
  fi
  install_packages "${packages[@]}"
}

# Follows CARGO_TARGET_DIR and Cargo's configuration.
target_directory() {
  cargo metadata --no-deps --format-version 1 | sed -E 's/.*"target_directory":"([^"]*)".*/\1/'
}
