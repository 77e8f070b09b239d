# docs/deploy.md has the steps.

image:
  # No image is published: build deploy/Dockerfile and push it to your own registry.
  repository: registry.example.com/scopewire
  tag: v0.1.0
imagePullSecrets: []

replicas: 2
resources:
  requests: { cpu: 250m, memory: 256Mi }
  limits: { memory: 1Gi }
nodeSelector: {}
tolerations: []
podAnnotations: {}

# The Secret that holds gateway.keys and admin.key. Gateways see all its files under /secrets.
secret: scopewire

# A stopping gateway serves for this long, until every ingress has dropped it, and then
# spreads the closing of its clients over drainSeconds.
stopDelaySeconds: 10
drainSeconds: 20

# Whose X-Forwarded-For is believed. Without your ingress here, all users count as one address,
# and one user's failed logins brake everyone's. Narrow it to your ingress if you can.
trustedProxies: [10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16, 100.64.0.0/10, "fc00::/7"]

# More flags of scopewire serve, such as --allowed-origins=https://*.example.com.
args: []
# More variables, as a container takes them.
env: []

# Leads to the clients' port alone. The control API stays inside the cluster.
ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecret: ""
  annotations: {}

# The way to NATS for tenants' direct clients. Let them reach its Service, and no node.
doorkeeper:
  enabled: false
  replicas: 2
  serviceType: ClusterIP
  # What mints name. The default is that Service's name inside the cluster.
  publicUrl: ""
  # A Secret of type kubernetes.io/tls, which turns on TLS. Set it before you expose the Service.
  tlsSecret: ""
  # A Secret whose ca.pem is the nodes' CA, if they require TLS.
  natsCaSecret: ""
  # More flags of scopewire doorkeeper, such as --allowed-origins=https://*.example.com.
  args: []
  resources:
    requests: { cpu: 100m, memory: 128Mi }

nats:
  # Every node of a cluster that runs already. These are the names that NATS's own chart gives
  # them in a release called nats.
  urls:
    - nats://nats-0.nats-headless:4222
    - nats://nats-1.nats-headless:4222
    - nats://nats-2.nats-headless:4222
  # Runs a cluster here in place of that one.
  enabled: false
  image: nats:2.15.3-alpine
  # As many as scopewire init was given. It cannot be changed afterwards.
  replicas: 3
  # The Secret that holds the nats-N.conf files of scopewire init.
  secret: scopewire-nats
  storage: 10Gi
  storageClassName: ""
  resources:
    requests: { cpu: 250m, memory: 512Mi }
