# shellcheck shell=bash
# The licences of what is compiled into a program. Sourced by deploy/build-packages.

# crate_table MANIFEST: NAME vVERSION, licence and folder of every crate that is not Steading's, parted by tabs.
crate_table() {
  cargo metadata --locked --format-version 1 --filter-platform "$(rustc --print host-tuple)" --manifest-path "$1" |
    jq -r '.packages[] | select(.source) |
      ["\(.name) v\(.version)", .license // "see its notices", (.manifest_path | rtrimstr("/Cargo.toml"))] | @tsv'
}

# compiled_crates CARGO_OPTION...: the rows of those that the program holds.
compiled_crates() {
  local names
  names=$(cargo tree --locked --edges normal,no-proc-macro --prefix none "$@" | cut -d' ' -f1,2)
  crate_table Cargo.toml | awk -F '\t' 'NR == FNR { held[$0]; next } $1 in held' <(echo "$names") -
}

# copyright PACKAGE CRATES_FILE
copyright() {
  cat <<END
Steading is under the MIT licence or, at your option, the Apache License 2.0.

$(<LICENSE-MIT)

The Apache License is in /usr/share/common-licenses/Apache-2.0.

END
  if grep -q '^virt v' "$2"; then
    cat <<END
This program compiles in the crates virt and virt-sys, and links libvirt. They
are under the GNU LGPL 2.1, which is in /usr/share/common-licenses/LGPL-2.1.
Whoever passes the program on must let its users relink it with changed
versions of them. Giving them Steading's source does that: Cargo.lock names
every crate, and deploy/build-packages builds this package.

END
  fi
  if [[ $1 == steading ]]; then
    printf '%s\n\n' 'The dashboard embeds xterm.js and its fit add-on, which are under the MIT licence.'
  fi
  cat <<END
The program also holds Rust's standard library (MIT OR Apache-2.0) and these
crates. Their copyright notices and licence texts are in notices.gz.

END
  awk -F '\t' '{ print "  " $1 ": " $2 }' "$2"
}

# notices PACKAGE CRATES_FILE: each text once, with every file that it comes from.
notices() {
  local folders
  mapfile -t folders < <(cut -f3 "$2")
  if [[ $1 == steading ]]; then
    folders+=("$(crate_table cli/xterm/Cargo.toml | awk -F '\t' '/^rs-rich-web / { print $3 }')/assets/xterm")
  fi
  find "${folders[@]}" -maxdepth 3 -type f -regextype egrep -iregex '.*/((un)?licen[cs]e|copying|copyright|notice)[^/]*' \
    ! -name '*.rs' -exec md5sum {} + | sort | awk '
      function print_text() { if (file) { print ""; while ((getline line < file) > 0) print line; close(file); print "" } }
      $1 != sum { print_text(); sum = $1; file = substr($0, 35) }
      { sub(/.*\/registry\/src\/[^\/]*\//, ""); print "==== " $0 }
      END { print_text() }'
}
