{{- if not .Values.existingSecret }}
{{- $name := include "callsheet.secret" . }}
{{- $before := lookup "v1" "Secret" .Release.Namespace $name }}
{{- /* A cluster answers with a list, even an empty one. Without a cluster, the answer is nothing at all. */}}
{{- if not (or $before (lookup "v1" "Secret" .Release.Namespace "")) }}
{{- fail (printf "without a cluster to look in, each rendering would have a new token, and pods with the old one would be shut out; run `kubectl create secret generic %s --from-literal=token=$(openssl rand -hex 32)`, and set existingSecret=%s" $name $name) }}
{{- end }}
{{- $token := dig "data" "token" (randBytes 32 | sha256sum | b64enc) $before }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "callsheet.labels" . | nindent 4 }}
data:
  token: {{ quote $token }}
  metrics-token: {{ print "metrics" $token | sha256sum | b64enc | quote }}
{{- end }}
