apiVersion: apps/v1
kind: Deployment
metadata:
  name: fraudband
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: fraudband}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fraudband}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: daemon
          image: fraudband
          args: [fraudband, run, -m, /models]
          envFrom: [{configMapRef: {name: fraudband}}]
          ports: [{name: metrics, containerPort: 9464}]
          startupProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 2, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, timeoutSeconds: 5}
          resources:
            requests: {cpu: 500m, memory: 2Gi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: secrets, mountPath: /secrets, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: models, persistentVolumeClaim: {claimName: fraudband-models}}
        - {name: secrets, secret: {secretName: fraudband}}
        - {name: tmp, emptyDir: {}}
