# A broker and its metrics on each GPU node. Apply it in the Hub's namespace; docs/clusters.md has the steps.
apiVersion: v1
kind: ConfigMap
metadata:
  name: jupyter-gpushare
data:
  # The brokers follow edits of this while they run.
  jupyter_gpushare_config.json: |
    {
      "GpuShare": {
        "hub_api_url": "http://hub:8081/hub/api",
        "shared_users": ["1000"],
        "policy": {"default": {"memory": "50%"}}
      }
    }
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: jupyter-gpushare
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: jupyter-gpushare
  template:
    metadata:
      labels:
        app.kubernetes.io/name: jupyter-gpushare
        # The chart's network policy lets such pods reach the Hub, which authenticates users' tokens.
        hub.jupyter.org/network-access-hub: "true"
    spec:
      # It follows kernels by their process IDs.
      hostPID: true
      runtimeClassName: nvidia
      automountServiceAccountToken: false
      nodeSelector:
        nvidia.com/gpu.present: "true"
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
        - {key: hub.jupyter.org/dedicated, operator: Exists, effect: NoSchedule}
        - {key: hub.jupyter.org_dedicated, operator: Exists, effect: NoSchedule}
      # Not the users' 1000: whoever has the broker's own ID is an administrator.
      securityContext:
        runAsUser: 9478
        runAsGroup: 9478
      initContainers:
        # The kubelet makes host folders for root.
        - name: folders
          image: &image registry.example.org/gpu-notebook:1
          command: [chown, "9478:9478", /run/jupyter-gpushare, /var/lib/jupyter-gpushare]
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [CHOWN]}
          volumeMounts:
            - &socket {name: socket, mountPath: /run/jupyter-gpushare}
            - &state {name: state, mountPath: /var/lib/jupyter-gpushare}
      containers:
        - name: broker
          image: *image
          command: [jupyter-gpushare, broker, --system]
          env: &environment
            # It sees every card, and takes none from the pods.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}
            - {name: HOME, value: /tmp}
            - {name: JUPYTER_CONFIG_DIR, value: /etc/jupyter-gpushare}
            - {name: JUPYTER_GPUSHARE_STATE_DIR, value: /var/lib/jupyter-gpushare}
          # No CPU limit: a throttled broker would hold up every gate.
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext: &unprivileged
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - *socket
            - *state
            - {name: settings, mountPath: /etc/jupyter-gpushare, readOnly: true}
        - name: metrics
          image: *image
          command: [jupyter-gpushare, metrics, --listen, "0.0.0.0:9478"]
          env: *environment
          ports:
            - {name: metrics, containerPort: 9478}
          resources:
            requests: {cpu: 10m, memory: 128Mi}
            limits: {memory: 256Mi}
          securityContext: *unprivileged
          volumeMounts:
            - *socket
      volumes:
        - name: socket
          hostPath: {path: /run/jupyter-gpushare, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: /var/lib/jupyter-gpushare, type: DirectoryOrCreate}
        - name: settings
          configMap: {name: jupyter-gpushare}
