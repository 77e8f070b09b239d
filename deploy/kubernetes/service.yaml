apiVersion: v1
kind: Service
metadata:
  name: scopewire
spec:
  selector: { app.kubernetes.io/name: scopewire }
  ports:
    - { name: clients, port: 8080, targetPort: clients }
---
# The control API, the console and metrics. Keep it off the public ingress.
apiVersion: v1
kind: Service
metadata:
  name: scopewire-admin
spec:
  selector: { app.kubernetes.io/name: scopewire }
  ports:
    - { name: admin, port: 8081, targetPort: admin }
