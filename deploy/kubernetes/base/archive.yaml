apiVersion: apps/v1
kind: Deployment
metadata:
  name: fraudband-archive
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: fraudband-archive}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fraudband-archive}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: archive
          image: fraudband
          args: [fraudband, archive, /archive, -m, /models]
          envFrom: [{configMapRef: {name: fraudband}}]
          resources:
            requests: {cpu: 100m, memory: 2Gi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: archive, mountPath: /archive}
            - {name: secrets, mountPath: /secrets, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: models, persistentVolumeClaim: {claimName: fraudband-models}}
        - {name: archive, persistentVolumeClaim: {claimName: fraudband-archive}}
        - {name: secrets, secret: {secretName: fraudband}}
        - {name: tmp, emptyDir: {}}
