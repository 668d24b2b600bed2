{{- range $part := splitList " " (include "streamrec.servers" .) }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "streamrec.name" $ }}-{{ $part }}
  labels: {{- include "streamrec.labels" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $part }}
spec:
  {{- if ne $part "api" }}
  # Only for scraping, which matters most while a process is not ready.
  clusterIP: None
  publishNotReadyAddresses: true
  {{- end }}
  selector: {{- include "streamrec.selector" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $part }}
  ports:
    - {name: http, port: 8080, targetPort: http}
{{- if ne $part "trainer" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "streamrec.name" $ }}-{{ $part }}
  labels: {{- include "streamrec.labels" $ | nindent 4 }}
spec:
  maxUnavailable: {{ $.Values.disruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "streamrec.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $part }}
{{- end }}
{{- end }}
