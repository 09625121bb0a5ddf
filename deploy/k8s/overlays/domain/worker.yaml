# Only workers reach the database and the channels. The other pods just read the file.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: outpost-worker
spec:
  template:
    spec:
      securityContext:
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: worker
          env:
            - name: ARCHIVE_PATH
              value: /archive
            - name: DATABASE_URL
              valueFrom:
                secretKeyRef: {name: outpost-domain, key: database-url}
            - name: FLEET_EMAIL_URL
              valueFrom:
                secretKeyRef: {name: outpost-domain, key: email-url}
            - name: FLEET_SMS_URL
              valueFrom:
                secretKeyRef: {name: outpost-domain, key: sms-url}
          volumeMounts:
            - {name: archive, mountPath: /archive}
      volumes:
        - name: archive
          persistentVolumeClaim:
            claimName: outpost-archive
