# One gateway, with its data on a volume. Make the Secret and name your image first: see docs/operate/operations.md.
# The policy can use any key of the Secret as ${env:NAME}. The volume and the memory limit suit the default policy.
apiVersion: v1
kind: ConfigMap
metadata:
  name: spanward
data:
  policy.yaml: |
    version: 1
    access:
      send_tokens: ["${env:SPANWARD_SEND_TOKEN}"]
      admin_tokens: ["${env:SPANWARD_ADMIN_TOKEN}"]
    retention:
      cold_metadata: 90d # The default is for ever, which would fill the volume.
---
apiVersion: v1
kind: Service
metadata:
  name: spanward
  labels: {app.kubernetes.io/name: spanward}
spec:
  selector: {app.kubernetes.io/name: spanward}
  # A gateway that pushes back is not ready, but it still answers checkpoints and serves its metrics.
  publishNotReadyAddresses: true
  ports:
    - {name: otlp-grpc, port: 4317, targetPort: otlp-grpc}
    - {name: otlp-http, port: 4318, targetPort: otlp-http}
    - {name: admin, port: 4319, targetPort: admin}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: spanward
  labels: {app.kubernetes.io/name: spanward}
spec:
  replicas: 1 # More would split each run between them. See docs/operate/scaling.md.
  serviceName: spanward
  podManagementPolicy: Parallel # So that a pod which is not ready can be updated.
  selector:
    matchLabels: {app.kubernetes.io/name: spanward}
  template:
    metadata:
      labels: {app.kubernetes.io/name: spanward}
    spec:
      terminationGracePeriodSeconds: 30 # More than the policy's limits.drain_time.
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch # Or each start would open the gateway's files to the group.
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: spanward
          image: spanward:0.1.0
          envFrom:
            - secretRef: {name: spanward}
          env:
            # Named here as well, so that a Secret without it stops the pod before a key is made on the volume.
            - name: SPANWARD_SPOOL_KEY
              valueFrom:
                secretKeyRef: {name: spanward, key: SPANWARD_SPOOL_KEY}
          ports:
            - {name: otlp-grpc, containerPort: 4317}
            - {name: otlp-http, containerPort: 4318}
            - {name: admin, containerPort: 4319}
          startupProbe: # Up to ten minutes, to recover a full spool.
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {cpu: "2", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/spanward}
            - {name: policy, mountPath: /etc/spanward, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: policy
          configMap: {name: spanward}
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}
