apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "streamrec.name" . }}-migrate
  labels: {{- include "streamrec.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 4
  template:
    metadata:
      labels: {{- include "streamrec.labels" . | nindent 8 }}
        app.kubernetes.io/component: migrate
    spec:
      restartPolicy: Never
      {{- include "streamrec.podSecurity" . | nindent 6 }}
      containers:
        - {{- include "streamrec.container" (dict "root" . "command" "migrate" "own" (merge (dict "gpu" false) .Values.migration)) | nindent 10 }}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: scratch, emptyDir: {}}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
