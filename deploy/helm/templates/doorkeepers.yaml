{{- if .Values.doorkeeper.enabled }}
{{- $labels := include "scopewire.doorkeeperLabels" . }}
{{- $own := .Values.doorkeeper }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-doorkeeper
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ $own.replicas }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "scopewire.podSecurity" . | nindent 6 }}
      {{- include "scopewire.spread" $labels | nindent 6 }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      terminationGracePeriodSeconds: {{ add .Values.stopDelaySeconds 10 }}
      containers:
        - name: doorkeeper
          image: {{ printf "%s:%s" .Values.image.repository .Values.image.tag | quote }}
          args:
            - doorkeeper
            - --nats-listen=0.0.0.0:4222
            - --nats-ws-listen=0.0.0.0:8443
            - {{ print "--nats-url=" (include "scopewire.natsURLs" .) | quote }}
            {{- if $own.tlsSecret }}
            - --nats-listen-cert=/tls/tls.crt
            - --nats-listen-key=/tls/tls.key
            {{- end }}
            {{- if $own.natsCaSecret }}
            - --nats-ca=/nats-ca/ca.pem
            {{- end }}
            {{- range $own.args }}
            - {{ quote . }}
            {{- end }}
          ports:
            - { name: clients, containerPort: 4222 }
            - { name: websockets, containerPort: 8443 }
          lifecycle:
            preStop:
              sleep: { seconds: {{ .Values.stopDelaySeconds }} }
          # A connection to this port, unlike one to the other, costs no node anything.
          readinessProbe:
            tcpSocket: { port: websockets }
            periodSeconds: 5
          resources: {{ toJson $own.resources }}
          {{- include "scopewire.containerSecurity" . | nindent 10 }}
          volumeMounts:
            {{- if $own.tlsSecret }}
            - { name: tls, mountPath: /tls, readOnly: true }
            {{- end }}
            {{- if $own.natsCaSecret }}
            - { name: nats-ca, mountPath: /nats-ca, readOnly: true }
            {{- end }}
      volumes:
        {{- with $own.tlsSecret }}
        - name: tls
          secret: { secretName: {{ quote . }}, defaultMode: 0440 }
        {{- end }}
        {{- with $own.natsCaSecret }}
        # Only this file, so that a Secret with keys in it can serve too.
        - name: nats-ca
          secret: { secretName: {{ quote . }}, items: [{ key: ca.pem, path: ca.pem }] }
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-doorkeeper
  labels: {{- $labels | nindent 4 }}
spec:
  type: {{ $own.serviceType }}
  selector: {{- $labels | nindent 4 }}
  ports:
    - { name: clients, port: 4222, targetPort: clients }
    - { name: websockets, port: 8443, targetPort: websockets }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}-doorkeeper
spec: {{- include "scopewire.oneAtATime" $labels | nindent 2 }}
{{- end }}
