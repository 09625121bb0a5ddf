apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: outpost-archive
spec:
  # Any worker, on any node, may start an archive or continue one.
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 20Gi}
