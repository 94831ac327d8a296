"""Asks the Prometheus of checks/prometheus.sh what the dashboards and the alerts would ask."""

import json
import re
import sys
import time
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

REPO, STARTED, ROUNDS = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
VARIABLES = {"__rate_interval": "3s", "job_name": "ring", "instance": "n2:9477", "node_name": "n2"}


def ask(path, **parameters):
    url = f"http://127.0.0.1:9090/api/v1/{path}?{urlencode(parameters)}"
    return json.load(build_opener(ProxyHandler({})).open(url))["data"]


def now(query, *labels):
    results = ask("query", query=query)["result"]
    return {tuple(r["metric"][name] for name in labels): float(r["value"][1]) for r in results}


def filled(text):
    return re.sub(r"\$(\w+)", lambda match: VARIABLES[match[1]], text)


def every_panel_and_variable_has_data():
    files = sorted(REPO.glob("deploy/grafana/dashboards/*.json"))
    assert len(files) == 3, files
    for dashboard in (json.loads(file.read_text()) for file in files):
        for variable in dashboard["templating"]["list"][1:]:
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            values = ask(f"label/{label}/values", **{"match[]": filled(series)})
            assert VARIABLES[variable["name"]] in values, (variable, values)
        for target in (target for panel in dashboard["panels"] for target in panel["targets"]):
            # Without its fallback, a query that finds nothing shows it.
            query = filled(target["expr"]).removesuffix(" or vector(0)")
            results = ask("query_range", query=query, start=STARTED, end=time.time(), step=0.5)["result"]
            assert any(v not in ("NaN", "+Inf") for r in results for _, v in r["values"]), query
            for label in re.findall(r"{{(\w+)}}", target["legendFormat"]):
                assert all(label in r["metric"] for r in results), (query, label)


def alerts_and_the_manual_name_real_metrics():
    names = ask("label/__name__/values", **{"match[]": '{__name__=~"transom_.*"}'})
    scraped = {re.sub("_(bucket|count|sum)$", "", name) for name in names}
    rules = ask("rules")["groups"][0]["rules"]
    assert all(rule["annotations"]["remedy"] for rule in rules)
    used = {name for rule in rules for name in re.findall(r"transom_\w+", rule["query"])}
    assert used and used <= scraped, used - scraped
    documented = set(re.findall(r"`(transom_\w+)`", (REPO / "docs/monitoring.md").read_text()))
    assert documented == scraped, documented ^ scraped


def the_bytes_are_what_the_jobs_moved():
    expected = {}
    for kind, size in {"put": 4096, "get": 512, "accumulate": 64}.items():
        # Two of the ring's four operations of each kind cross between the nodes.
        for job, path in [("ring", "shm"), ("ring", "tcp"), ('odd "name" \\', "shm")]:
            expected[job, kind, path] = 2 * ROUNDS * size
    moved = now("sum by (job_name, kind, path) (transom_bytes_total)", "job_name", "kind", "path")
    assert moved == expected, moved
    counts = now("sum by (job_name, kind, path) (transom_operations_total)", "job_name", "kind", "path")
    assert counts == dict.fromkeys(expected, 2 * ROUNDS), counts
    sizes = now('sum by (le) (transom_operation_size_bytes_bucket{job_name="ring"})', "le")
    assert [sizes[le,] / (4 * ROUNDS) for le in ("8", "64", "512", "4096", "+Inf")] == [0, 1, 2, 3, 3], sizes

    flows = now("sum by (source, destination) (transom_peer_bytes_total)", "source", "destination")
    payloads = {("n1", "n2"): 4096 + 512, ("n2", "n1"): 4096 + 512 + 2 * 64}
    assert flows.keys() == payloads.keys(), flows
    # Headers, acknowledgements and fences make up the rest.
    assert all(1 < flows[ends] / (ROUNDS * payload) < 1.5 for ends, payload in payloads.items()), flows
    assert now("transom_port_errors_total", "port", "counter") == {("mlx5_0:1", "symbol_error"): 3}


every_panel_and_variable_has_data()
alerts_and_the_manual_name_real_metrics()
the_bytes_are_what_the_jobs_moved()
