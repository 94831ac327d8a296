# shellcheck shell=bash
# With no option, status finds each of the user's jobs once, on any agent, and nobody else's.
source tests/deploy/common.sh

two_nodes
system_agents
cp "$built/transom" "$built/examples/steady_traffic" .
as() { setpriv --reuid "$1" --regid "$1" --clear-groups "${@:2}"; }
sees() { [[ $(as "$1" ./transom status --json | jq -r '[.jobs[] | select(.forming == null).name] | sort | join(" ")') == "$2" ]]; }

for user in 60001 60002; do
    as $user ./transom run -n 2 --name "system-$user" ./steady_traffic 1000000 &
    as $user ./transom run -n 2 --nodes 2 --name "private-$user" ./steady_traffic 1000000 &
done
eventually sees 60001 'private-60001 system-60001'
eventually sees 60002 'private-60002 system-60002'
sees 0 'system-60001 system-60002'
sees 60003 ''
