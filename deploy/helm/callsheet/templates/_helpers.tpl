{{/* Short enough for the labels that a StatefulSet derives from it. */}}
{{- define "callsheet.name" -}}
{{ .Release.Name | trunc 40 | trimSuffix "-" }}
{{- end }}

{{- define "callsheet.labels" -}}
app.kubernetes.io/name: callsheet
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "callsheet.pod" -}}
automountServiceAccountToken: false
# A release named callsheet would get CALLSHEET_SCHEDULER_PORT=tcp://..., which reads as a setting.
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
securityContext:
  runAsNonRoot: true
  runAsUser: 1000
  fsGroup: 1000
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "callsheet.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "callsheet.secret" -}}
{{ .Values.existingSecret | default (printf "%s-token" (include "callsheet.name" .)) }}
{{- end }}

{{- define "callsheet.token" -}}
- name: CALLSHEET_TOKEN
  valueFrom:
    secretKeyRef: {name: {{ include "callsheet.secret" . | quote }}, key: token}
{{- end }}
