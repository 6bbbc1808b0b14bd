# shellcheck shell=bash
# Gets this machine's libvirt running and within the user's reach. Sourced after deploy/packages.sh.

libvirt_uri=qemu:///system
needs_sg=false

root_virsh() { as_root virsh --quiet --connect "$libvirt_uri" "$@"; }

# With no input, polkit cannot stop to ask for a password.
user_reaches_libvirt() { in_libvirt_group virsh --connect "$libvirt_uri" uri </dev/null &>/dev/null; }

# A new group membership holds only from the next login, or under sg.
in_libvirt_group() {
  if $needs_sg; then sg libvirt -c "${*@Q}"; else "$@"; fi
}

# daemon_runs NAME PID_FILE
daemon_runs() {
  local pid
  pid=$(cat "$2" 2>/dev/null) && [[ $(cat "/proc/$pid/comm" 2>/dev/null) == "$1" ]] &&
    ! grep -qs '^State:.*zombie' "/proc/$pid/status"
}

# Without udev, /dev/kvm can be root's alone. libvirt then finds KVM when it probes QEMU, sees that QEMU's user cannot
# have it, and so probes again for seconds on every call. It is spared that by not seeing the device.
start_libvirtd_daemon() {
  if [[ -e /dev/kvm ]] && ! as_root runuser --user libvirt-qemu -- test -w /dev/kvm &&
    as_root unshare --mount true 2>/dev/null; then
    say "QEMU's user may not open /dev/kvm, so guests will be emulated"
    # The mask is a device with no driver: libvirt cannot carry a plain file over into QEMU's own /dev.
    [[ -c /run/libvirt-no-kvm ]] || as_root mknod --mode 000 /run/libvirt-no-kvm c 0 0
    as_root setsid --wait unshare --mount --propagation slave \
      sh -c 'mount --bind /run/libvirt-no-kvm /dev/kvm && exec libvirtd --daemon'
  else
    as_root setsid --wait libvirtd --daemon
  fi
}

# libvirt asks polkit about every user but root, over the system bus, which it looks for only when it starts.
start_message_bus() {
  say 'Starting the system message bus'
  as_root mkdir -p /run/dbus
  as_root rm -f /run/dbus/pid
  as_root setsid --wait dbus-daemon --system --fork
}

start_libvirt() {
  if ! user_reaches_libvirt && ! root_virsh uri &>/dev/null; then
    say 'Starting libvirt'
    if has_systemd; then
      as_root systemctl start virtlogd.socket libvirtd.service
    else
      ((EUID == 0)) || daemon_runs dbus-daemon /run/dbus/pid || start_message_bus </dev/null
      daemon_runs virtlogd /run/virtlogd.pid || as_root setsid --wait virtlogd --daemon </dev/null
      daemon_runs libvirtd /run/libvirtd.pid || start_libvirtd_daemon </dev/null
    fi
  fi
}

grant_libvirt_access() {
  local user
  user_reaches_libvirt && return
  user=$(id --user --name)
  if ((EUID != 0)); then
    if [[ " $(id --groups --name "$user") " != *' libvirt '* ]]; then
      say "Adding $user to the libvirt group, whose members have as much power as root"
      as_root usermod --append --groups libvirt "$user"
    fi
    user_reaches_libvirt && return
    say 'Going on through sg, as the group applies only from the next login'
    command -v sg >/dev/null || install_packages login
    needs_sg=true
  fi
  in_libvirt_group virsh --connect "$libvirt_uri" uri </dev/null >/dev/null || die "$user cannot reach $libvirt_uri"
}

# A paused, emulated machine with no disk or network, which ends when virsh does.
start_trial_machine() {
  in_libvirt_group virsh --quiet --connect "$libvirt_uri" create --paused --autodestroy /dev/stdin <<END
<domain type='qemu'><name>steading-trial</name><memory unit='MiB'>32</memory><os><type>hvm</type></os></domain>
END
}

restart_libvirtd() {
  if has_systemd; then
    as_root systemctl restart libvirtd.service
  else
    as_root start-stop-daemon --stop --retry 30 --pidfile /run/libvirtd.pid --name libvirtd
    start_libvirt
  fi
}

# check_machines_start IS_NEW: in a container, libvirt may be unable to give QEMU cgroups and a mount namespace.
# Doing without them confines QEMU less, so only a libvirt that this run installed is changed.
check_machines_start() {
  local is_new=$1 config=/etc/libvirt/qemu.conf failure sudo='' stop
  local settings=('cgroup_controllers = []' 'namespaces = []' 'remember_owner = 0' 'max_core = 0')
  failure=$(start_trial_machine 2>&1) && return
  if ! $is_new || ! grep -qiE 'cgroup|v[12] controller|namespace|mount|xattr|core file' <<<"$failure"; then
    ((EUID == 0)) || sudo='sudo '
    if has_systemd; then stop='systemctl stop libvirtd.service'; else stop="kill \$(cat /run/libvirtd.pid)"; fi
    die "libvirt cannot start a machine:
$failure
If this is a container, these lines in $config may help:
$(printf '  %s\n' "${settings[@]}")
After adding them, stop libvirtd with \`$sudo$stop\` and run this again."
  fi
  say "This machine restricts libvirt as a container does; doing without cgroups and namespaces in $config"
  printf '%s\n' '# Added by Steading: this machine lacks what these need.' "${settings[@]}" |
    as_root tee --append "$config" >/dev/null
  restart_libvirtd
  check_machines_start false
}
