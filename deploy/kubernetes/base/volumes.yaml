apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: fraudband-models
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 1Gi}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: fraudband-archive
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 100Gi}}
