apiVersion: apps/v1
kind: Deployment
metadata:
  name: tailrace
spec:
  # Both copies share the stages' work. Each source is read by one while the other stands by.
  replicas: 2
  # Copies with a new identity mapping are not ready until one of them is the Scanner, so the old ones must go first.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: tailrace}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tailrace}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: tailrace}
      containers:
        - name: tailrace
          image: tailrace
          args: [run]
          envFrom:
            - secretRef: {name: tailrace}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/tailrace, readOnly: true}
            - {name: data, mountPath: /var/lib/tailrace}
      volumes:
        - name: config
          configMap: {name: tailrace}
        # With an outside NATS and a secret given, a pod keeps nothing of value.
        - name: data
          emptyDir: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tailrace
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: tailrace}
