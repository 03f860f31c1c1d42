# A cluster for the Dask Kubernetes operator. See docs/deploy.md.
# Replace the image with the name under which you pushed deploy/Dockerfile's.
apiVersion: v1
kind: Namespace
metadata:
  name: tensortap
---
# Whoever reaches a scheduler can run code on it, so only this namespace and the operator may.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tensortap
  namespace: tensortap
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: dask-operator
---
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: tensortap
  namespace: tensortap
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      securityContext: &pod-security
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: scheduler
          image: &image YOUR_REGISTRY/tensortap:0.1.0
          args: [dask, scheduler, --port, "8786", --dashboard-address, ":8787"]
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            httpGet: {port: http-dashboard, path: /health}
          resources:
            requests: {cpu: 500m, memory: 2Gi}
          securityContext: &container-security
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: tensortap
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
  worker:
    replicas: 4
    spec:
      automountServiceAccountToken: false
      securityContext: *pod-security
      containers:
        - name: worker
          image: *image
          # The operator sets DASK_WORKER_NAME and DASK_SCHEDULER_ADDRESS.
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "1", --memory-limit, 4GiB]
          envFrom:
            - secretRef: {name: tensortap-s3}
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext: *container-security
