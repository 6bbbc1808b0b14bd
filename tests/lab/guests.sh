# shellcheck shell=bash
# Keeps guest images up to date. Sourced from the top of the checkout, after deploy/packages.sh.

# ensure_guest_image KIND FOLDER: builds FOLDER/KIND.qcow2, unless it is newer than its recipe.
ensure_guest_image() {
  local kind=$1 image=$2/$1.qcow2
  [[ $image -nt tests/lab/guest-image ]] && return
  [[ $(dpkg --print-architecture) == amd64 ]] || die 'the guest images can be built only on amd64'
  install_packages mmdebstrap syslinux mtools dosfstools e2fsprogs fdisk cpio qemu-utils
  update_package_lists # old lists name a kernel that the mirrors no longer have
  say "Building the $kind guest image"
  mkdir -p "$2"
  as_root tests/lab/guest-image "$kind" "$image"
}
