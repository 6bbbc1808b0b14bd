# shellcheck shell=bash disable=SC2154 # tests/run sets $target
# The parts of `tests/run bench`, which sources this. docs/performance.md says what each measures.

benchmarks=(libvirt commands packages links console fleet idle failover proxmox talos openstack)

# bench_script SCRIPT ARGUMENT...: runs it as root, with the settings.
bench_script() {
  local name settings=()
  for name in "${!BENCH_@}" "${!STEADING_TEST_@}"; do settings+=("$name=${!name}"); done
  as_root env PATH="$PATH" "${settings[@]}" "$@"
}

build_release() { cargo build --release --locked --package steading --package steading-agent; }

bench_tests() { lab_tests "$@" --nocapture --test-threads=1; }

install_slow_links() { install_packages nftables vde-switch vde-wirefilter iputils-ping; }

bench_libvirt() {
  prepare_importers
  PATH=$PATH:$target/lab/kcli/bin bench_script tests/lab/bench
}

bench_commands() {
  can_get_tools && has_recordings Clusters || return 0
  prepare_clusters release cloud openrc
  bench_tests commands
  bench_tests clusters timings::
}

bench_packages() {
  prepare_lab release hypervisor
  deploy/build-packages --out "$target/lab/packages/release"
  bench_tests packages timings::
}

bench_links() {
  install_slow_links
  install_packages curl python3 libwrap0
  update_package_lists
  tests/lab/sshd unpack
  bench_tests links
}

bench_console() { bench_tests keystrokes; }

# The agents of the simulated hosts are in the test program, so that is a release build too.
bench_fleet() {
  install_packages dropbear-bin nftables
  test_as_root --locked --release --package steading-tests --test fleet -- \
    --include-ignored --nocapture --test-threads=1 scale:: endurance::
}

bench_idle() {
  local programs=$target/lab/without-libvirt
  install_packages nftables
  bench_tests fleet idle::on_libvirt
  has_recordings Proxmox || return 0
  cargo build --release --locked --package steading-agent --no-default-features
  install -Dt "$programs" "$target"/release/steading{,-agent}
  build_release
  STEADING_TEST_BIN=$programs bench_tests fleet idle::on_proxmox
}

bench_failover() {
  install_slow_links
  bench_tests failover
}

bench_proxmox() {
  has_recordings Proxmox || return 0
  install_packages curl
  bench_tests calls
}

bench_talos() {
  can_get_tools && has_recordings Talos || return 0
  prepare_tools
  bench_tests overhead
}

bench_openstack() {
  can_get_tools || return 0
  bench_script tests/lab/openstack-bench "$target/lab"
}

suite_bench() {
  local part
  prepare_lab release tiny
  build_release
  for part in ${BENCH_PARTS:-${benchmarks[*]}}; do
    declare -F "bench_$part" >/dev/null || die "there is no benchmark \`$part\`; they are: ${benchmarks[*]}"
    say "Benchmark $part"
    "bench_$part"
  done
}
