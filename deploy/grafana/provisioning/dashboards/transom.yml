apiVersion: 1
providers:
  - name: transom
    folder: transom
    type: file
    options:
      path: /etc/grafana/dashboards/transom
