{{- $name := include "callsheet.name" . }}
{{- $port := int .Values.worker.port }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-worker
  labels: {{- include "callsheet.labels" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaler.enabled }}
  replicas: {{ int .Values.worker.replicas }}
  {{- else }}
  {{- /* An upgrade that dropped the field would set it to 1. */}}
  {{- with lookup "apps/v1" "Deployment" .Release.Namespace (printf "%s-worker" $name) }}
  replicas: {{ .spec.replicas }}
  {{- end }}
  {{- end }}
  # A new worker is there before an old one looks for somewhere to put its results.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  minReadySeconds: 5
  selector:
    matchLabels: {{- include "callsheet.labels" . | nindent 6 }}
      app.kubernetes.io/component: worker
  template:
    metadata:
      labels: {{- include "callsheet.labels" . | nindent 8 }}
        app.kubernetes.io/component: worker
    spec:
      {{- include "callsheet.pod" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ add .Values.worker.drainSeconds 10 }}
      nodeSelector: {{ toJson .Values.worker.nodeSelector }}
      tolerations: {{ toJson .Values.worker.tolerations }}
      containers:
        - name: worker
          {{- include "callsheet.container" . | nindent 10 }}
          args:
            - worker
            - tls://{{ $name }}-scheduler:{{ int .Values.scheduler.port }}
            - --name=$(POD_NAME)
            - --port={{ $port }}:{{ add $port .Values.worker.portCount -1 | min 65535 }}
            - --nthreads={{ int .Values.worker.threads }}
            - --drain-timeout={{ int .Values.worker.drainSeconds }}
            - --local-directory=/var/lib/callsheet
            {{- range .Values.worker.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env: {{- include "callsheet.token" . | nindent 12 }}
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            {{- range .Values.worker.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: data, containerPort: {{ $port }}}
          # There is no liveness probe: the scheduler gives up a silent worker, and one without a scheduler ends itself.
          readinessProbe:
            tcpSocket: {port: data}
          resources: {{ toJson .Values.worker.resources }}
          volumeMounts:
            - {name: spill, mountPath: /var/lib/callsheet}
            {{- range .Values.worker.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: spill, emptyDir: {}}
        {{- range .Values.worker.volumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}-worker
  labels: {{- include "callsheet.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "callsheet.labels" . | nindent 6 }}
      app.kubernetes.io/component: worker
