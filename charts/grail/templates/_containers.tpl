{{/* This and the next take a pod, as in _pod.tpl. */}}
{{- define "grail.image" -}}
{{- $ := .root -}}
{{- $image := $.Values.image -}}
{{- $tag := $image.tag | default (print $.Chart.AppVersion "-cpu") -}}
{{- if .gpus }}{{ $tag = $image.cudaTag | default (print $.Chart.AppVersion "-cuda") }}{{ end -}}
image: {{ printf "%s:%s" $image.repository $tag | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end }}

{{/* A GRAIL container but for its name, arguments and probes. Its mounts come last. */}}
{{- define "grail.container" -}}
{{- $ := .root -}}
{{- $needs := get (include "grail.components" $ | fromYaml) .component | default dict -}}
{{ include "grail.image" . }}
command: [{{ .command | default "grail" }}]
securityContext:
  {{- include "grail.restricted" . | nindent 2 }}
{{ include "grail.resources" (list .own.resources .gpus) }}
env:
  - {name: GRAIL_CLUSTER, value: /etc/grail/settings/cluster.toml}
  # Left alone, numerical libraries start a thread for each of the node's cores.
  - name: OMP_NUM_THREADS
    valueFrom: {resourceFieldRef: {resource: requests.cpu, divisor: "1"}}
  {{- include "grail.hubEnv" $ | nindent 2 }}
  {{- $hasOwnKey := false }}
  {{- range .own.env }}{{ $hasOwnKey = or $hasOwnKey (has .name (list "GRAIL_KEY" "GRAIL_KEY_FILE")) }}{{ end }}
  {{- if and $needs.data (not $hasOwnKey) }}
  - name: GRAIL_KEY
    valueFrom:
      secretKeyRef:
        name: {{ include "grail.peopleSecret" $ | quote }}
        key: people-key
        optional: {{ not (empty $.Values.auth.existingSecret) }}
  {{- end }}
  {{- if and $needs.data (eq $.Values.store.type "s3") }}
  {{- with $.Values.store.s3.endpoint }}
  - {name: AWS_ENDPOINT_URL, value: {{ quote . }}}
  {{- end }}
  {{- with $.Values.store.s3.region }}
  - {name: AWS_DEFAULT_REGION, value: {{ quote . }}}
  {{- end }}
  {{- with $secret := $.Values.store.s3.existingSecret }}
  {{- range list "AWS_ACCESS_KEY_ID" "AWS_SECRET_ACCESS_KEY" }}
  - name: {{ . }}
    valueFrom: {secretKeyRef: {name: {{ quote $secret }}, key: {{ . }}}}
  {{- end }}
  {{- end }}
  {{- end }}
  {{- range $role := $needs.models }}
  {{- $model := get $.Values.models $role }}
  {{- if eq $model.type "vllm" }}
  - name: {{ upper $role }}_API_KEY
    valueFrom: {secretKeyRef: {name: {{ include "grail.authSecret" $ | quote }}, key: vllm-key}}
  {{- else if and (eq $model.type "external") $model.apiKeySecret }}
  - name: {{ upper $role }}_API_KEY
    valueFrom: {secretKeyRef: {name: {{ quote $model.apiKeySecret }}, key: api-key}}
  {{- end }}
  {{- end }}
  {{- range .own.env }}
  - {{ toJson . }}
  {{- end }}
volumeMounts:
  - {name: home, mountPath: /home/grail}
  - {name: tmp, mountPath: /tmp}
  - {name: model-cache, mountPath: /var/cache/models}
  - {name: settings, mountPath: /etc/grail/settings, readOnly: true}
  {{- if include "grail.secretSources" . }}
  - {name: secrets, mountPath: /etc/grail/secrets, readOnly: true}
  {{- end }}
  {{- if and $needs.data (eq $.Values.store.type "claim") }}
  - {name: store, mountPath: /var/lib/grail/store}
  {{- end }}
  {{- if and (eq .component "action") (ne $.Values.models.action.type "none") }}
  - {name: adapters, mountPath: /var/lib/grail/adapters}
  {{- end }}
  {{- if .gpus }}
  - {name: shared-memory, mountPath: /dev/shm}
  {{- end }}
{{- end }}

{{- define "grail.hubEnv" -}}
- {name: HF_HOME, value: /var/cache/models}
{{- with .Values.models.hubTokenSecret }}
- name: HF_TOKEN
  valueFrom: {secretKeyRef: {name: {{ quote . }}, key: token}}
{{- end }}
{{- end }}

{{- define "grail.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 5
  timeoutSeconds: 5
  failureThreshold: 180
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 20
  timeoutSeconds: 10
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 5
  timeoutSeconds: 5
  failureThreshold: 6
{{- end }}

{{/* An item of initContainers that tells a pod's vLLM which commit to load. Takes a pod, as in _pod.tpl. */}}
{{- define "grail.pinContainer" -}}
- name: pin-model
  args: [cluster, pin, {{ quote .vllm.name }}, --vllm-config, /tmp/pinned.yaml]
  {{- include "grail.container" (set (omit . "own") "own" (pick .vllm "resources" "env")) | nindent 2 }}
{{- end }}

{{/* Takes (list $ ROLE). */}}
{{- define "grail.vllmContainer" -}}
{{- $ := first . -}}
{{- $isAction := eq (last .) "action" -}}
{{- $model := get $.Values.models (last .) -}}
name: vllm
image: {{ $.Values.vllm.image | quote }}
command: [vllm, serve]
args:
  - {{ quote $model.name }}
  - --host=0.0.0.0
  - --port=8000
  - --tensor-parallel-size={{ int $model.tensorParallel }}
  - --max-model-len={{ int $model.maxModelLen }}
  - --enable-prefix-caching
  {{- if include "grail.isPinned" $model }}
  - --config
  - /tmp/pinned.yaml
  {{- end }}
  {{- if $isAction }}
  - --enable-lora
  - --max-lora-rank={{ int $model.maxLoraRank }}
  - --max-loras={{ int $model.maxLoras }}
  {{- end }}
  {{- range $model.extraArgs }}
  - {{ quote . }}
  {{- end }}
ports:
  - {name: vllm, containerPort: 8000}
securityContext:
  {{- include "grail.restricted" . | nindent 2 }}
  runAsGroup: 0  # the image takes any user in this group. GRAIL's own can share its files.
{{ include "grail.resources" (list $model.resources $model.tensorParallel) }}
env:
  - {name: HOME, value: /home/vllm}
  - {name: USER, value: vllm}  # torch wants a name, and /etc/passwd has none for this id
  - {name: VLLM_NO_USAGE_STATS, value: "1"}
  - name: VLLM_API_KEY
    valueFrom: {secretKeyRef: {name: {{ include "grail.authSecret" $ | quote }}, key: vllm-key}}
  {{- include "grail.hubEnv" $ | nindent 2 }}
  {{- if $isAction }}
  - {name: VLLM_ALLOW_RUNTIME_LORA_UPDATING, value: "True"}
  {{- end }}
  {{- range $model.env }}
  - {{ toJson . }}
  {{- end }}
volumeMounts:
  - {name: home, mountPath: /home/vllm}
  - {name: tmp, mountPath: /tmp}
  - {name: model-cache, mountPath: /var/cache/models}
  - {name: shared-memory, mountPath: /dev/shm}
  {{- if $isAction }}
  - {name: adapters, mountPath: /var/lib/grail/adapters, readOnly: true}
  {{- end }}
lifecycle:
  preStop:  # its callers finish first
    sleep: {seconds: {{ ceil $.Values.settings.grpc.grace_seconds | add1 }}}
startupProbe:
  httpGet: {path: /health, port: vllm}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: {{ div (add $.Values.vllm.startupSeconds 9) 10 }}
livenessProbe:
  httpGet: {path: /health, port: vllm}
  periodSeconds: 20
  timeoutSeconds: 10
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /health, port: vllm}
  periodSeconds: 10
  timeoutSeconds: 10
{{- end }}
