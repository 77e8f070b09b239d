# Gateways for a NATS cluster that runs already. See docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml
images:
  - name: scopewire
    newName: registry.example.com/scopewire
    newTag: v0.1.0
configMapGenerator:
  - name: scopewire
    literals:
      - SCOPEWIRE_NATS_URL=nats://nats-0.nats:4222,nats://nats-1.nats:4222,nats://nats-2.nats:4222
