{{- $services := include "grail.services" . | splitList " " }}
{{- range $component := concat $services (list "worker" "learner") }}
{{- $id := list $ $component }}
{{- $own := get $.Values $component }}
{{- $serves := has $component $services }}
{{- $pod := dict "root" $ "component" $component "own" $own }}
{{- $autoscaling := $own.autoscaling | default dict }}
{{- $hasVllm := and (eq $component "action") (not (empty (include "grail.actionHoldsVllm" $))) }}
{{- if $hasVllm }}
{{- $_ := set $pod "vllm" $.Values.models.action }}
{{- $autoscaling = $.Values.models.action.autoscaling }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "grail.metadata" $id | nindent 2 }}
spec:
  {{- if eq $component "coordinator" }}
  replicas: 1
  progressDeadlineSeconds: 1200  # as for the others, since it may wait ten minutes for a new Kafka
  strategy: {type: Recreate}  # two must never run at once
  {{- else }}
  {{- include "grail.scale" (list $ $own.replicas $autoscaling $hasVllm) | trim | nindent 2 }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "grail.selector" $id | nindent 6 }}
  template:
    metadata:
      {{- include "grail.podMetadata" $pod | nindent 6 }}
    spec:
      {{- include "grail.podSpec" $pod | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "grail.selector" $id | nindent 14 }}
      {{- $first := list (include "grail.awaitVolumes" $pod) }}
      {{- if and $hasVllm (include "grail.actionPins" $) }}{{ $first = append $first (include "grail.pinContainer" $pod) }}{{ end }}
      {{- with compact $first }}
      initContainers:
        {{- join "\n" . | nindent 8 }}
      {{- end }}
      containers:
        - name: {{ $component }}
          args: [cluster, {{ if $serves }}serve, {{ end }}{{ $component }}, --metrics-port, "7460"]
          ports:
            - {name: metrics, containerPort: 7460}
            {{- if $serves }}
            - {name: grpc, containerPort: 7450}
            {{- end }}
          {{- include "grail.probes" $ | nindent 10 }}
          {{- include "grail.container" $pod | nindent 10 }}
        {{- if $hasVllm }}
        - {{ include "grail.vllmContainer" $id | indent 10 | trim }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "grail.metadata" $id | nindent 2 }}
spec:
  clusterIP: None  # gRPC clients balance over the pods themselves
  selector:
    {{- include "grail.selector" $id | nindent 4 }}
  ports:
    {{- if $serves }}
    - {name: grpc, port: 7450, targetPort: grpc}
    {{- end }}
    - {name: metrics, port: 7460, targetPort: metrics}
    {{- if $hasVllm }}
    - {name: vllm, port: 8000, targetPort: vllm}
    {{- end }}
---
{{ include "grail.disruptionBudget" $id }}
{{- end }}
