# Needs KEDA. Each worker holds the band over its own share of the stream: see docs/band.md.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: fraudband
spec:
  scaleTargetRef: {name: fraudband}
  minReplicaCount: 1
  maxReplicaCount: 8  # no more than the input's partitions
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown: {stabilizationWindowSeconds: 1800}  # every change moves card history
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring:9090
        query: sum(fraudband_consumer_lag_records{job="fraudband"})
        threshold: "500000"
