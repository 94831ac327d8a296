image:
  # Required: where you have pushed the image of deploy/docker/Dockerfile.
  repository: ""
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The Secret whose `cluster.key` entry is a file from `transom keygen`.
keySecret: transom-key

# Ports on each node's own network.
peerPort: 7477
metricsPort: 9477
# The directory on each node that holds the agent's socket. Jobs' pods mount it.
socketDirectory: /run/transom

# Keys of the agent's configuration file, such as `devices: [mlx5_0]`.
settings:
  log-format: json

# Ask here for RDMA devices from a device plugin, such as `limits: {rdma/hca_shared_devices_a: 1}`.
resources:
  requests:
    cpu: 100m
    memory: 128Mi
# Without a device plugin, only a privileged agent can open /dev/infiniband.
privileged: false

# How long a pod that is being replaced waits for its node's last job.
terminationGracePeriodSeconds: 3600
priorityClassName: ""
nodeSelector: {}
tolerations: []

# Needs the Prometheus Operator.
podMonitor:
  enabled: false
  interval: 5s
  labels: {}

# An Indexed Job that runs `transom demo`, with its ranks spread over the nodes.
example:
  enabled: false
  ranks: 2
