apiVersion: apps/v1
kind: Deployment
metadata:
  name: outpost-scheduler
  labels:
    app.kubernetes.io/name: outpost
    app.kubernetes.io/component: scheduler
spec:
  # There is no leader: every replica offers every slot, and Redis takes the first.
  replicas: 3
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: outpost
      app.kubernetes.io/component: scheduler
  template:
    metadata:
      labels:
        app.kubernetes.io/name: outpost
        app.kubernetes.io/component: scheduler
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9100"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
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
              app.kubernetes.io/component: scheduler
      containers:
        - name: scheduler
          image: outpost
          command: [outpost]
          args: [scheduler]
          envFrom:
            - configMapRef:
                name: outpost-settings
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: outpost-redis, key: password}
            - name: OUTPOST_REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@outpost-redis:6379/0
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
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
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
  name: outpost-scheduler
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: outpost
      app.kubernetes.io/component: scheduler
