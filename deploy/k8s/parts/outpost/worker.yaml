apiVersion: apps/v1
kind: Deployment
metadata:
  name: outpost-worker
  labels:
    app.kubernetes.io/name: outpost
    app.kubernetes.io/component: worker
spec:
  # No replicas here, or each apply would undo the autoscaler's work.
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: outpost
      app.kubernetes.io/component: worker
  template:
    metadata:
      labels:
        app.kubernetes.io/name: outpost
        app.kubernetes.io/component: worker
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9100"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Longer than --grace, so that the worker can requeue what it had to stop.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: outpost
              app.kubernetes.io/component: worker
      containers:
        - name: worker
          image: outpost
          command: [outpost]
          args: [worker, --concurrency, "4", --grace, "50"]
          envFrom:
            - configMapRef:
                name: outpost-settings
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: outpost-redis, key: password}
            - name: OUTPOST_REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@outpost-redis:6379/0
            # A child over this is replaced between jobs. Four must fit in the memory limit.
            - name: OUTPOST_MAX_CHILD_MEMORY_MB
              value: "400"
          ports:
            - {name: probes, containerPort: 9100}
          startupProbe:
            httpGet: {path: /healthz, port: probes}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {sizeLimit: 1Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: outpost-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: outpost
      app.kubernetes.io/component: worker
