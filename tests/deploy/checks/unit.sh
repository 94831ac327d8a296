# shellcheck shell=bash
# systemd accepts the unit and finds it hardened, and the agent makes no call that it forbids.
source tests/deploy/common.sh

unit=$repo/deploy/systemd/transom-agent.service
sed "s|/usr/bin/transom|$built/transom|" "$unit" >good.service
sed 's/^ProtectHome/ProtectHoem/' good.service >bad.service
verify=(systemd-analyze verify --recursive-errors=no --man=no)
"${verify[@]}" ./good.service
refuses ProtectHoem "${verify[@]}" ./bad.service
systemd-analyze security --offline=true --threshold=20 "$unit" | tail -n 1

# The calls in a group of systemd's, and in the groups within it.
calls() {
    local name
    for name in $(systemd-analyze syscall-filter "$1" | awk 'NR > 1 && $1 !~ /^#/ { print $1 }'); do
        if [[ $name == @* ]]; then calls "$name"; else echo "$name"; fi
    done
}
comm -23 <(calls "$(sed -n 's/^SystemCallFilter=@/@/p' "$unit")" | sort -u) \
    <(calls "$(sed -n 's/^SystemCallFilter=~//p' "$unit")" | sort -u) >allowed

two_nodes
wrapper="strace -f -qq -A -o trace" system_agents
by_hand 20 traced
grep -oP '^\d+ +\K\w+(?=\()' trace | sort -u >made
grep -qx memfd_create made
[[ -z $(comm -23 made allowed) ]] || fail "the unit forbids $(comm -23 made allowed)"
