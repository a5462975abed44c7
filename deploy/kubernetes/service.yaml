apiVersion: v1
kind: Service
metadata:
  name: tailrace
  labels: {app.kubernetes.io/name: tailrace}
spec:
  # The dashboard and the metrics matter most when tailrace is not ready.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: tailrace}
  ports:
    - {name: http, port: 8080, targetPort: http}
