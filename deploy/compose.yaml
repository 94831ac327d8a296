# One agent, Prometheus and Grafana, to try the dashboards on one machine:
#
#     docker compose -f deploy/compose.yaml up --detach --build
#     docker compose -f deploy/compose.yaml exec agent transom demo --steps 100000
#
# Then open http://localhost:3000.
name: transom

services:
  agent:
    image: transom:0.1.0
    build:
      context: ..
      dockerfile: deploy/docker/Dockerfile
    hostname: agent
    cap_drop: [ALL]
    ulimits:
      memlock: -1

  prometheus:
    image: prom/prometheus:v2.42.0
    volumes:
      - ./prometheus:/etc/prometheus:ro
    ports:
      - 127.0.0.1:9090:9090

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      PROMETHEUS_URL: http://prometheus:9090
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/transom/cluster.json
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards/transom:ro
    ports:
      - 127.0.0.1:3000:3000
