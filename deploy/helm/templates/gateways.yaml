{{- $labels := include "scopewire.labels" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "scopewire.podSecurity" . | nindent 6 }}
      {{- include "scopewire.spread" $labels | nindent 6 }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      # Stopping takes up to 20 s beyond the drain when NATS does not answer.
      terminationGracePeriodSeconds: {{ add .Values.stopDelaySeconds .Values.drainSeconds 25 }}
      containers:
        - name: gateway
          image: {{ printf "%s:%s" .Values.image.repository .Values.image.tag | quote }}
          args:
            - serve
            - --listen=0.0.0.0:8080
            - --admin-listen=0.0.0.0:8081
            - --keys=/secrets/gateway.keys
            - --admin-key-file=/secrets/admin.key
            - --drain-time={{ .Values.drainSeconds }}s
            - {{ print "--nats-url=" (include "scopewire.natsURLs" .) | quote }}
            {{- if .Values.doorkeeper.enabled }}
            - {{ print "--nats-public-url=" (or .Values.doorkeeper.publicUrl (printf "nats://%s-doorkeeper:4222" .Release.Name)) | quote }}
            {{- end }}
            {{- with .Values.trustedProxies }}
            - {{ print "--trusted-proxies=" (join "," .) | quote }}
            {{- end }}
            {{- range .Values.args }}
            - {{ quote . }}
            {{- end }}
          env: {{ toJson .Values.env }}
          ports:
            - { name: clients, containerPort: 8080 }
            - { name: admin, containerPort: 8081 }
          lifecycle:
            preStop:
              sleep: { seconds: {{ .Values.stopDelaySeconds }} }
          startupProbe:
            httpGet: { path: /health, port: clients }
            periodSeconds: 2
            failureThreshold: 150
          # Liveness ignores NATS: restarting a gateway does not bring NATS back.
          livenessProbe:
            httpGet: { path: /health, port: clients }
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: clients }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          resources: {{ toJson .Values.resources }}
          {{- include "scopewire.containerSecurity" . | nindent 10 }}
          volumeMounts:
            - { name: secrets, mountPath: /secrets, readOnly: true }
            - { name: scratch, mountPath: /tmp }
      volumes:
        # A restore keeps its file here while it checks it.
        - { name: scratch, emptyDir: {} }
        - name: secrets
          secret: { secretName: {{ quote .Values.secret }}, defaultMode: 0440 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name | quote }}
spec: {{- include "scopewire.oneAtATime" $labels | nindent 2 }}
