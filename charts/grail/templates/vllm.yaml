{{- range $role, $model := include "grail.servers" . | fromYaml }}
{{- $id := list $ (print "vllm-" $role) }}
{{- $pod := dict "root" $ "component" (last $id) "own" $model "vllm" $model }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "grail.metadata" $id | nindent 2 }}
spec:
  {{- include "grail.scale" (list $ $model.replicas $model.autoscaling true) | trim | nindent 2 }}
  selector:
    matchLabels:
      {{- include "grail.selector" $id | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "grail.selector" $id | nindent 8 }}
      {{- with $model.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- include "grail.podSecurity" $ | nindent 6 }}
      terminationGracePeriodSeconds: {{ ceil $.Values.settings.grpc.grace_seconds | add 20 }}
      {{- include "grail.placement" $pod | trim | nindent 6 }}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - {{ include "grail.volume" (list $ "model-cache") }}
        {{- if eq $role "action" }}
        - {{ include "grail.volume" (list $ "adapters") }}
        {{- end }}
        - {{ include "grail.sharedMemoryVolume" $ }}
      {{- if include "grail.isPinned" $model }}
        {{- include "grail.settingsVolumes" $pod | nindent 8 }}
      initContainers:
        {{- include "grail.pinContainer" $pod | nindent 8 }}
      {{- end }}
      containers:
        - {{ include "grail.vllmContainer" (list $ $role) | indent 10 | trim }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "grail.metadata" $id | nindent 2 }}
spec:
  selector:
    {{- include "grail.selector" $id | nindent 4 }}
  ports:
    - {name: vllm, port: 8000, targetPort: vllm}
---
{{ include "grail.disruptionBudget" $id }}
{{- end }}
