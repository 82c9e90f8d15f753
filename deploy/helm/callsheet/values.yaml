# Build it from deploy/Dockerfile, and push it where the nodes can pull it.
image:
  repository: callsheet
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# A Secret whose key `token` has 64 hexadecimal digits, and whose key `metrics-token`, if any, opens /metrics.
# Without one, the chart makes its own and keeps it over upgrades. `helm template`, and so Argo CD, cannot do that.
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
  # The first of its ports. Each actor in an executor, as all Python actors are, takes one more.
  port: 8788
  portCount: 1000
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

# A HorizontalPodAutoscaler in place of worker.replicas. It needs the scheduler's metric callsheet_wanted_workers in
# the external metrics API; see docs/launching.md.
autoscaler:
  enabled: false
  minReplicas: 1
  maxReplicas: 10
  # The labels that tell this cluster's series from others. By default, service: RELEASE-scheduler.
  metricLabels: {}
  behavior:
    # One at a time, so that results are not handed to a worker that is the next to go.
    scaleDown:
      stabilizationWindowSeconds: 300
      policies: [{type: Pods, value: 1, periodSeconds: 30}]
