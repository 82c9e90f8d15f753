# Build it from deploy/Dockerfile, and push it where the nodes can pull it.
image:
  repository: callsheet
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# A Secret whose key `token` has 64 hexadecimal digits. Without one, the chart makes its own and keeps it over upgrades.
existingSecret: ""

scheduler:
  port: 8786
  # The journal's volume, which lets work go on when the pod is replaced.
  storage:
    size: 2Gi
    className: ""
  extraArgs: []
  resources:
    requests: {cpu: 500m, memory: 1Gi}
  nodeSelector: {}
  tolerations: []

worker:
  replicas: 2
  threads: 2
  port: 8788
  # Seconds that a pod which is deleted has to finish its tasks and hand over its results and actors.
  drainSeconds: 120
  extraArgs: []
  env: []
  # A worker finds its memory limit and its GPUs (nvidia.com/gpu) itself.
  resources:
    requests: {cpu: 2, memory: 4Gi}
    limits: {memory: 4Gi}
  volumes: []
  volumeMounts: []
  nodeSelector: {}
  tolerations: []
