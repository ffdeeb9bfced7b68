apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [daemon.yaml, archive.yaml, retrain.yaml, volumes.yaml, monitoring.yaml]
images:
  - {name: fraudband, newName: registry.example/fraudband, newTag: 0.1.0}
configMapGenerator:
  - name: fraudband
    literals:
      - FRAUDBAND_KAFKA__BOOTSTRAP_SERVERS=kafka:9092
      - FRAUDBAND_SECRET_FILE=/secrets/secret
