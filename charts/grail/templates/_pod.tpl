{{- define "grail.restricted" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{- define "grail.podSecurity" -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  {{- with .Values.sharedVolumes.groups }}
  supplementalGroups: {{ toJson . }}
  {{- end }}
  seccompProfile: {type: RuntimeDefault}
{{- include "grail.pullSecrets" . }}
{{- end }}

{{- define "grail.pullSecrets" -}}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{/*
The rest take a pod: a dict of root, component and own (its values), and where they apply gpus (of the GRAIL
container) and vllm (the values of a model that is served in the pod).
*/}}
{{- define "grail.podMetadata" -}}
{{- $needs := get (include "grail.components" .root | fromYaml) .component -}}
labels:
  {{- include "grail.selector" (list .root .component) | nindent 2 }}
  {{- if or $needs.data $needs.store }}
  grail/uses-store: "true"
  {{- end }}
annotations:
  checksum/settings: {{ include "grail.settingsChecksum" (list .root .component) | quote }}
  kubectl.kubernetes.io/default-container: {{ .component }}
  {{- with .own.podAnnotations }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "grail.placement" -}}
{{- $gpu := or .gpus .vllm | empty | ternary dict .root.Values.gpu -}}
{{- with merge (dict) (.own.nodeSelector | default dict) ($gpu.nodeSelector | default dict) }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with concat ($gpu.tolerations | default list) (.own.tolerations | default list) }}
tolerations: {{ toJson . }}
{{- end }}
{{- $affinity := deepCopy (.own.affinity | default dict) }}
{{- $needs := get (include "grail.components" .root | fromYaml) .component | default dict }}
{{- if and (or $needs.data $needs.store) .root.Values.store.claim.singleNode (eq .root.Values.store.type "claim") }}
{{- $labels := set (include "grail.releaseSelector" .root | fromYaml) "grail/uses-store" "true" }}
{{- $term := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" $labels) }}
{{- $key := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- $together := $affinity.podAffinity | default dict }}
{{- $_ := set $affinity "podAffinity" (set $together $key (append (get $together $key | default list) $term)) }}
{{- end }}
{{- with $affinity }}
affinity: {{ toJson . }}
{{- end }}
{{- end }}

{{/* All of a GRAIL pod's spec but its containers. */}}
{{- define "grail.podSpec" -}}
{{- $ := .root -}}
{{- $needs := get (include "grail.components" $ | fromYaml) .component -}}
{{ include "grail.podSecurity" $ }}
{{- if $needs.data }}
serviceAccountName: {{ include "grail.name" $ }}-store
{{- end }}
{{- if ne .component "train" }}{{/* which stops at once, and resumes from its checkpoint */}}
terminationGracePeriodSeconds: {{ ceil $.Values.settings.grpc.grace_seconds | add 20 }}
{{- end }}
{{- include "grail.placement" . }}
volumes:
  - {name: home, emptyDir: {}}
  - {name: tmp, emptyDir: {}}
  - {{ include "grail.volume" (list $ "model-cache") }}
  {{- include "grail.settingsVolumes" . | nindent 2 }}
  {{- if and $needs.data (eq $.Values.store.type "claim") }}
  - {{ include "grail.volume" (list $ "store") }}
  {{- end }}
  {{- if and (eq .component "action") (ne $.Values.models.action.type "none") }}
  - {{ include "grail.volume" (list $ "adapters") }}
  {{- end }}
  {{- if or .gpus .vllm }}
  - {{ include "grail.sharedMemoryVolume" $ }}
  {{- end }}
{{- end }}

{{- define "grail.settingsVolumes" -}}
- name: settings
  configMap: {name: {{ include "grail.name" .root }}-settings}
{{- with include "grail.secretSources" . }}
- name: secrets
  projected:
    defaultMode: 288  # 0440
    sources:
      {{- trim . | nindent 6 }}
{{- end }}
{{- end }}

{{- define "grail.secretSources" -}}
{{- $ := .root -}}
{{- if $.Values.auth.requireToken }}
- secret:
    name: {{ include "grail.authSecret" $ | quote }}
    items: [{key: token, path: token}]
{{- end }}
{{- if and $.Values.auth.namedTokensSecret (has .component (include "grail.services" $ | splitList " ")) }}
- secret:
    name: {{ quote $.Values.auth.namedTokensSecret }}
    items: [{key: tokens, path: named-tokens}]
{{- end }}
{{- with $.Values.auth.tls.existingSecret }}
- secret:
    name: {{ quote . }}
    items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}, {key: ca.crt, path: ca.crt}]
{{- end }}
{{- if (get (include "grail.components" $ | fromYaml) .component | default dict).data }}
{{- $kafka := include "grail.kafka" $ | fromYaml }}
{{- with $kafka.passwordSecret }}
- secret:
    name: {{ quote . }}
    items: [{key: {{ $kafka.passwordKey }}, path: kafka-password}]
{{- end }}
{{- with $kafka.caSecret }}
- secret:
    name: {{ quote . }}
    items: [{key: ca.crt, path: kafka-ca.crt}]
{{- end }}
{{- with $kafka.clientSecret }}
- secret:
    name: {{ quote . }}
    items: [{key: tls.crt, path: kafka.crt}, {key: tls.key, path: kafka.key}]
{{- end }}
{{- end }}
{{- end }}

{{/* Takes (list RESOURCES GPUS). */}}
{{- define "grail.resources" -}}
{{- $gpus := last . | empty | ternary dict (dict "limits" (dict "nvidia.com/gpu" (last . | int))) -}}
resources: {{ mergeOverwrite (deepCopy (first .)) $gpus | toJson }}
{{- end }}

{{/* Takes (list $ REPLICAS AUTOSCALING HOLDS_GPUS). */}}
{{- define "grail.scale" -}}
{{- if not (index . 2).enabled }}
replicas: {{ index . 1 }}
{{- end }}
progressDeadlineSeconds: {{ index . 3 | ternary (first .).Values.vllm.startupSeconds 600 | add 600 }}
strategy:
  type: RollingUpdate
  {{- if index . 3 }}
  # A new pod would wait for ever for the old one's GPUs.
  rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- else }}
  rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  {{- end }}
{{- end }}
