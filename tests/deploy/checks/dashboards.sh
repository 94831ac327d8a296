# shellcheck shell=bash
# The dashboards fit Grafana's schema, which refuses a wrong key, value or panel type.
source tests/deploy/common.sh

typecheck GrafanaDashboard "$repo"/deploy/grafana/dashboards/*.json
sed 's/fillOpacity/fillOpaque/; s/"lastNotNull"/7/; s/"type": "table"/"type": "tabel"/' \
    "$repo/deploy/grafana/dashboards/cluster.json" >wrong.json
! typecheck GrafanaDashboard wrong.json >errors || fail "a wrong dashboard passed"
grep -q fillOpaque errors
grep -q tabel errors
grep -q "'number' is not assignable to type 'string'" errors
