{{- if not .Values.existingSecret }}
{{- $before := lookup "v1" "Secret" .Release.Namespace (include "callsheet.secret" .) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "callsheet.secret" . }}
  labels: {{- include "callsheet.labels" . | nindent 4 }}
data:
  token: {{ dig "data" "token" (randBytes 32 | sha256sum | b64enc) $before | quote }}
{{- end }}
