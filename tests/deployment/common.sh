# shellcheck shell=bash
# What the deployment checks share. They need root, and run in namespaces of their own: nothing that they start can
# be reached from outside, or outlasts them.
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")
export PATH=$PATH:/usr/sbin

# Installs the Debian package if the command is missing.
need() {
  command -v "$1" >/dev/null && return
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${@:2}" >/dev/null
}

# Runs the script again, with a network, mounts, processes and a host name of its own, in a new folder.
isolate() {
  if [[ -z ${ISOLATED:-} ]]; then
    [[ $EUID -eq 0 ]] || fail "this check needs root"
    need ip iproute2
    local target=${CARGO_TARGET_DIR:-$root/target} folder status=0
    CALLSHEET=$(realpath "${CALLSHEET:-$target/debug/callsheet}")
    PYTHON=$(realpath --no-symlinks "${PYTHON:-$target/python-venv/bin/python}")
    [[ -x $CALLSHEET && -x $PYTHON ]] || fail "run tests/run first, or set CALLSHEET and PYTHON"
    folder=$(mktemp -d)
    ISOLATED=$folder CALLSHEET=$CALLSHEET PYTHON=$PYTHON \
      unshare --net --uts --pid --fork --kill-child --mount-proc "$(realpath "$0")" "$@" || status=$?
    if ((status)); then echo "The logs are in $folder."; else rm -rf "$folder"; fi
    exit "$status"
  fi
  cd "$ISOLATED"
  mount -t tmpfs none /run
  cp /etc/hosts hosts
  mount --bind hosts /etc/hosts
  ip link set lo up
  ip link add hub type bridge
  ip address add 10.77.0.1/24 dev hub
  ip link set hub up
  hostname login
  echo "10.77.0.1 login" >>/etc/hosts
  export XDG_STATE_HOME=$PWD/state XDG_CONFIG_HOME=$PWD/config
  unset "${!CALLSHEET_@}"
  mkdir bin
  ln -s "$CALLSHEET" bin/callsheet
  PATH=$PWD/bin:$PATH
}

# Makes a host with this name at 10.77.0.NUMBER. `ip netns exec NAME` runs a command on it.
add_host() {
  ip netns add "$1"
  ip link add "to-$2" type veth peer name eth0 netns "$1"
  ip link set "to-$2" master hub up
  ip -n "$1" address add "10.77.0.$2/24" dev eth0
  ip -n "$1" link set eth0 up
  ip -n "$1" link set lo up
  echo "10.77.0.$2 $1" >>/etc/hosts
}

# Runs a command on a host, under its name.
on_host() {
  # shellcheck disable=SC2016
  nsenter --net="/run/netns/$1" unshare --uts sh -c 'hostname "$0" && exec "$@"' "$@"
}

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

step() {
  printf '== %s (at %d s)\n' "$1" "$SECONDS"
}

# Waits up to two minutes until the command succeeds.
eventually() {
  local deadline=$((SECONDS + 120))
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || fail "gave up waiting for: $*"
    sleep 0.2
  done
}

# The command must fail, and print this phrase.
refuses() {
  local printed
  if printed=$("${@:2}" 2>&1); then fail "it succeeded: ${*:2}"; fi
  [[ $printed == *"$1"* ]] || fail "'$1' is missing from: $printed"
}

# Whether a Python expression holds, in which `workers` is the list in `callsheet status --json`.
holds() {
  callsheet status --json | "$PYTHON" -c "import json, sys; workers = json.load(sys.stdin)['workers']; sys.exit(not ($1))"
}

no_daemons() {
  ! grep -qsa -e '--scheduler-fil[e]=' -e 'slurm-keepe[r]' /proc/[0-9]*/cmdline
}

main_job() {
  callsheet demo --once --json --rows 4000 | grep -q '"updates":4'
}
