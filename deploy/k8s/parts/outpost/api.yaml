apiVersion: apps/v1
kind: Deployment
metadata:
  name: outpost-api
  labels:
    app.kubernetes.io/name: outpost
    app.kubernetes.io/component: api
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: outpost
      app.kubernetes.io/component: api
  template:
    metadata:
      labels:
        app.kubernetes.io/name: outpost
        app.kubernetes.io/component: api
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
              app.kubernetes.io/component: api
      containers:
        - name: api
          image: outpost
          command: [outpost]
          args: [serve, --host, 0.0.0.0, --port, "8000"]
          envFrom:
            - configMapRef:
                name: outpost-settings
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: outpost-redis, key: password}
            - name: OUTPOST_REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@outpost-redis:6379/0
            - name: OUTPOST_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: outpost-api, key: admin-token}
            - name: OUTPOST_READ_TOKEN
              valueFrom:
                secretKeyRef: {name: outpost-api, key: read-token, optional: true}
          ports:
            - {name: http, containerPort: 8000}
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
          lifecycle:
            # Requests still arrive for a moment after a pod is told to stop.
            preStop:
              exec: {command: [sleep, "5"]}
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
  name: outpost-api
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: outpost
      app.kubernetes.io/component: api
---
# The probe port takes no token and shows schedule names, so it is left out.
apiVersion: v1
kind: Service
metadata:
  name: outpost-api
spec:
  selector:
    app.kubernetes.io/name: outpost
    app.kubernetes.io/component: api
  ports:
    - {name: http, port: 80, targetPort: http}
