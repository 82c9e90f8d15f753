{{- $name := printf "%s-scheduler" (include "callsheet.name" .) }}
{{- $port := int .Values.scheduler.port }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "callsheet.labels" . | nindent 4 }}
spec:
  selector: {{- include "callsheet.labels" . | nindent 4 }}
    app.kubernetes.io/component: scheduler
  ports:
    - {name: cluster, port: {{ $port }}, targetPort: cluster}
    - {name: dashboard, port: 8787, targetPort: dashboard}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "callsheet.labels" . | nindent 4 }}
spec:
  replicas: 1
  serviceName: {{ $name }}
  selector:
    matchLabels: {{- include "callsheet.labels" . | nindent 6 }}
      app.kubernetes.io/component: scheduler
  template:
    metadata:
      labels: {{- include "callsheet.labels" . | nindent 8 }}
        app.kubernetes.io/component: scheduler
    spec:
      {{- include "callsheet.pod" . | nindent 6 }}
      nodeSelector: {{ toJson .Values.scheduler.nodeSelector }}
      tolerations: {{ toJson .Values.scheduler.tolerations }}
      containers:
        - name: scheduler
          {{- include "callsheet.container" . | nindent 10 }}
          # Standard output has the dashboard's token, which must stay out of the pod's log.
          command: [tini, --, sh, -c, 'exec callsheet "$@" >/dev/null', sh]
          args:
            - scheduler
            - --host=0.0.0.0
            - --port={{ $port }}
            - --state-dir=/var/lib/callsheet/state
            {{- range .Values.scheduler.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env: {{- include "callsheet.token" . | nindent 12 }}
            - name: CALLSHEET_METRICS_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ include "callsheet.secret" . | quote }}, key: metrics-token, optional: true}
            {{- $qualified := printf "%s.%s" $name .Release.Namespace }}
            - name: CALLSHEET_DASHBOARD_HOSTS
              value: {{ $name }},{{ $qualified }},{{ $qualified }}.svc,{{ $qualified }}.svc.cluster.local
          ports:
            - {name: cluster, containerPort: {{ $port }}}
            - {name: dashboard, containerPort: 8787}
          # Reading a long journal takes time.
          startupProbe:
            exec: {command: [callsheet, status]}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 150
          readinessProbe:
            tcpSocket: {port: cluster}
          livenessProbe:
            exec: {command: [callsheet, status]}
            periodSeconds: 30
            timeoutSeconds: 30
            failureThreshold: 4
          resources: {{ toJson .Values.scheduler.resources }}
          volumeMounts:
            - {name: state, mountPath: /var/lib/callsheet}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.scheduler.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.scheduler.storage.size }}}
