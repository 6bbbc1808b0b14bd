# shellcheck shell=bash
# Starts, awaits and stops the processes of the OpenStack lab, which sources this.

# Prints when process $1 started, or nothing if it is gone. Stored beside the
# pid, this keeps `down` from signalling a stranger that was given the same pid.
birth() { sed 's/.*) //' "/proc/$1/stat" 2>/dev/null | awk '$1 != "Z" { print $20 }' || true; }

alive() { # PIDFILE
  local pid born
  read -r pid born <"$1" && [[ -n $born && $(birth "$pid") == "$born" ]]
}

# Runs a command in a session of its own, with a log and a pid file.
start() { # NAME COMMAND...
  mkdir -p "$RUN/tmp/$1"
  TMPDIR=$RUN/tmp/$1 setsid "${@:2}" </dev/null >"$RUN/log/$1.log" 2>&1 &
  echo "$! $(birth $!)" >"$RUN/pid/$1"
  disown
}

check_alive() {
  local file
  for file in "$RUN"/pid/*; do
    alive "$file" && continue
    tail -n 20 "$RUN/log/${file##*/}.log" >&2
    die "${file##*/} has exited; logs are in $RUN/log"
  done
}

await() { # DESCRIPTION COMMAND...
  local deadline=$((SECONDS + 300))
  until "${@:2}" >/dev/null 2>&1; do
    check_alive
    ((SECONDS < deadline)) || die "timed out waiting for $1; logs are in $RUN/log"
    sleep 0.5
  done
}

# Waits for the background jobs and fails if any of them did.
join() { # PID...
  local pid failed=0
  for pid; do wait "$pid" || failed=1; done
  ((!failed)) || die "a setup step failed; logs are in $RUN/log"
}

listening() { (: <"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }
answers() { curl --noproxy '*' -fsS -m 30 "$1"; }
lab_run() { "$VENV/bin/python" -m lab_run "$@"; }

# The cloud is disposable, so nothing needs a clean shutdown.
stop_all() {
  local file pid
  for file in "$RUN"/pid/*; do
    if alive "$file"; then read -r pid _ <"$file" && kill -KILL -- "-$pid"; fi
  done 2>/dev/null
  for file in "$RUN"/pid/*; do
    while alive "$file"; do sleep 0.1; done
    rm "$file"
  done
}

# Lays out an empty run directory and stops everything if the script fails.
begin_run() {
  local file number
  for file in "$RUN"/pid/*; do
    ! alive "$file" || die "already running in $DIR; use down first"
  done
  for ((number = LAB_PORT; number < LAB_PORT + 30; number++)); do
    ! listening "$number" || die "port $number is in use; set LAB_PORT"
  done
  rm -rf "$RUN"
  mkdir -p "$RUN"/{log,pid,tmp}
  trap stop_all EXIT
  # Keep the caller's cloud and proxy settings away from the services.
  unset "${!OS_@}" {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY
  export OS_NOVA_DISABLE_EVENTLET_PATCHING=1 OS_CINDER_DISABLE_EVENTLET_PATCHING=1
  export PYTHONWARNINGS=ignore OPENBLAS_NUM_THREADS=1
}
