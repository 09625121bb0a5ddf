apiVersion: apps/v1
kind: Deployment
metadata:
  name: outpost-scheduler
spec:
  template:
    spec:
      containers:
        - name: scheduler
          env:
            - name: REDIS_PASSWORD
              $patch: delete
            - name: OUTPOST_REDIS_URL
              value: null
              valueFrom:
                secretKeyRef: {name: outpost-redis, key: url}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: outpost-worker
spec:
  template:
    spec:
      containers:
        - name: worker
          env:
            - name: REDIS_PASSWORD
              $patch: delete
            - name: OUTPOST_REDIS_URL
              value: null
              valueFrom:
                secretKeyRef: {name: outpost-redis, key: url}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: outpost-api
spec:
  template:
    spec:
      containers:
        - name: api
          env:
            - name: REDIS_PASSWORD
              $patch: delete
            - name: OUTPOST_REDIS_URL
              value: null
              valueFrom:
                secretKeyRef: {name: outpost-redis, key: url}
