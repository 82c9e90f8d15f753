{{- if .Values.autoscaler.enabled }}
{{- $name := include "callsheet.name" . }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $name }}-worker
  labels: {{- include "callsheet.labels" . | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}-worker}
  minReplicas: {{ int .Values.autoscaler.minReplicas }}
  maxReplicas: {{ int .Values.autoscaler.maxReplicas }}
  behavior: {{ toJson .Values.autoscaler.behavior }}
  metrics:
    - type: External
      external:
        metric:
          name: callsheet_wanted_workers
          selector:
            matchLabels: {{ .Values.autoscaler.metricLabels | default (dict "service" (printf "%s-scheduler" $name)) | toJson }}
        # One pod for each worker that is wanted.
        target: {type: AverageValue, averageValue: "1"}
{{- end }}
