apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: outpost-redis
  labels:
    app.kubernetes.io/name: outpost
    app.kubernetes.io/component: redis
spec:
  # A second replica would be a second, separate Redis. For failover, use overlays/external-redis.
  replicas: 1
  serviceName: outpost-redis
  selector:
    matchLabels:
      app.kubernetes.io/name: outpost
      app.kubernetes.io/component: redis
  template:
    metadata:
      labels:
        app.kubernetes.io/name: outpost
        app.kubernetes.io/component: redis
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: redis
          image: redis:7.0-bookworm
          command: [redis-server]
          args: [
            --bind, 0.0.0.0,
            --port, "6379",
            --requirepass, $(REDISCLI_AUTH),
            --dir, /data,
            --appendonly, "yes",
            # With everysec, a node that fails takes the last second's publications with it.
            --appendfsync, always,
            --maxmemory, 512mb,
            --maxmemory-policy, noeviction,
          ]
          env:
            # Under this name, redis-cli finds it too.
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: outpost-redis, key: password}
          ports:
            - {name: redis, containerPort: 6379}
          # The port is open while the data loads, so a long load is not cut short.
          livenessProbe:
            tcpSocket: {port: redis}
            initialDelaySeconds: 10
          readinessProbe:
            exec:
              command: [sh, -c, redis-cli -h 127.0.0.1 -p 6379 ping | grep -q PONG]
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 768Mi}
            # Over twice maxmemory: a rewrite of the append-only file forks.
            limits: {memory: 1280Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 8Gi}
---
# Not headless: a fixed address keeps DNS caches from lengthening a restart.
apiVersion: v1
kind: Service
metadata:
  name: outpost-redis
spec:
  selector:
    app.kubernetes.io/name: outpost
    app.kubernetes.io/component: redis
  ports:
    - {name: redis, port: 6379, targetPort: redis}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: outpost-redis
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: outpost
      app.kubernetes.io/component: redis
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: outpost
        # Applications that publish jobs or store schedules.
        - podSelector:
            matchLabels:
              outpost/redis-client: "true"
      ports:
        - port: redis
