apiVersion: 1
providers:
  - name: tailrace
    type: file
    options:
      path: /etc/grafana/dashboards
