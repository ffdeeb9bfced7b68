apiVersion: 1
providers:
  - name: fraudband
    type: file
    options:
      path: /dashboards
