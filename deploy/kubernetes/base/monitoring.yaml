apiVersion: v1
kind: Service
metadata:
  name: fraudband
  labels: {app.kubernetes.io/name: fraudband}
spec:
  selector: {app.kubernetes.io/name: fraudband}
  publishNotReadyAddresses: true  # an unready worker's metrics say why
  ports: [{name: metrics, port: 9464}]
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: fraudband
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: fraudband}
  endpoints: [{port: metrics, interval: 15s}]
