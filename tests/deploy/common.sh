# shellcheck shell=bash
# What every check starts with. `run` has given it namespaces of its own, so whatever it starts
# ends with it.
set -Eeuo pipefail

repo=$PWD
: "${tools:?start checks with tests/deploy/run}" "${built:?}"
unset "${!TRANSOM_@}"
export PATH=$built:$built/examples:$tools/conda/bin:$PATH:/usr/sbin
mount -t tmpfs none /run
mkdir -m 1777 /run/work
cd /run/work

fail() {
    echo "FAILED: $*" >&2
    tail -n 15 /run/work/*.log >&2 || true
    exit 1
}
trap 'fail "line $LINENO: $BASH_COMMAND"' ERR

# eventually COMMAND...
eventually() {
    local deadline=$((SECONDS + 60))
    until "$@" >eventually.log 2>&1; do
        ((SECONDS < deadline)) || fail "still not so after a minute: $*"
        sleep 0.1
    done
}

# prints PATTERN COMMAND...: the command succeeds, and its output matches.
prints() {
    local output
    output=$("${@:2}" 2>&1) && grep -qE -- "$1" <<<"$output" && return
    echo "expected /$1/ from ${*:2}, which said: $output" >&2
    return 1
}

# refuses PATTERN COMMAND...: the command fails, and its output matches.
refuses() {
    local output
    ! output=$("${@:2}" 2>&1) && grep -qE -- "$1" <<<"$output" && return
    echo "expected ${*:2} to fail with /$1/, but it said: $output" >&2
    return 1
}

# typecheck TYPE FILE...: each JSON file is of a type from schemas.ts.
typecheck() {
    local file
    ln -sfn "$tools/node_modules" node_modules
    cp "$repo/tests/deploy/schemas.ts" checked.ts
    for file in "${@:2}"; do
        echo "($(cat "$file")) satisfies $1;" >>checked.ts
    done
    "$tools/typescript/node_modules/.bin/tsc" --noEmit --strict --skipLibCheck --target es2022 \
        --lib es2022 --moduleResolution bundler checked.ts
}

# Makes this the host n1, with a second host n2. Each has its own network and /run/transom.
two_nodes() {
    export HOME=/run/work
    hostname n1
    printf '127.0.0.1 localhost\n10.0.0.1 n1\n10.0.0.2 n2\n' >hosts
    mount --bind hosts /etc/hosts
    mkdir /run/transom
    unshare --net --mount --uts sh -c 'hostname n2; mount -t tmpfs none /run/transom; touch n2.up; exec sleep infinity' &
    n2=$!
    eventually test -f n2.up
    ip link add eth0 type veth peer name eth0 netns "$n2"
    local node
    for node in 1 2; do
        on "n$node" ip -batch - <<<"link set lo up
            address add 10.0.0.$node/24 dev eth0
            link set eth0 up"
    done
}

# on n1|n2 COMMAND...
on() {
    if [[ $1 == n1 ]]; then "${@:2}"; else nsenter --target "$n2" --net --mount --uts --wd=/run/work "${@:2}"; fi
}

# Starts one on each node, with the settings that the package installs, under any $wrapper.
system_agents() {
    local node
    transom keygen cluster.key
    for node in n1 n2; do
        # shellcheck disable=SC2086 # It is several words.
        on "$node" ${wrapper-} transom agent --config "$repo/deploy/systemd/agent.toml" --key-file cluster.key 2>"agent-$node.log" &
        eventually curl -fs --noproxy '*' "$node:9477/readyz"
    done
}

# metrics n1|n2
metrics() {
    curl -fs --noproxy '*' "$1:9477/metrics"
}

# by_hand ROUNDS NAME: runs steady_traffic with ranks 0 and 1 on n1, and 2 and 3 on n2.
by_hand() {
    local rank pid pids=()
    for rank in 0 1 2 3; do
        on "n$((rank / 2 + 1))" env TRANSOM_JOB="$2" TRANSOM_ROOT=n1 TRANSOM_SIZE=4 TRANSOM_RANK=$rank steady_traffic "$1" &
        pids+=($!)
    done
    for pid in "${pids[@]}"; do wait "$pid"; done
}
