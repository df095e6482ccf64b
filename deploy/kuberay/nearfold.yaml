# Sharded Nearfold on KubeRay 1.5 or later: a head that holds the catalogue, and two nodes that hold
# shards and run a front each. NOT RUN: no Kubernetes cluster has seen this file. See docs/sharding.md.
#
# Build an image from rayproject/ray:2.61.0-py311 with `pip install '.[ray]'`, name it below, and:
#
#   kubectl create secret generic nearfold-ray --from-literal=RAY_AUTH_TOKEN=$(openssl rand -hex 32)
#   kubectl create secret generic nearfold --from-literal=NEARFOLD_API_KEY=$(openssl rand -hex 24)
#   kubectl apply -f deploy/kuberay/
#
# A label must stay with its disk, so each node is a group of one, with a claim of its own.
# To add a node, copy a claim and a group, and give them the next letter.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: nearfold-catalogue}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: nearfold-a}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 100Gi}}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: nearfold-b}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 100Gi}}}
---
apiVersion: v1
kind: Service
metadata:
  name: nearfold
spec:
  selector: {app: nearfold-front}
  ports:
    - {name: grpc, port: 7450, appProtocol: kubernetes.io/h2c}
    - {name: http, port: 7451}
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: nearfold
spec:
  rayVersion: 2.61.0
  headGroupSpec:
    labels: {nearfold/catalogue: "true"}
    rayStartParams: {}
    template:
      spec:
        enableServiceLinks: false # They would be NEARFOLD_* variables.
        securityContext: &owner {fsGroup: 100, fsGroupChangePolicy: OnRootMismatch}
        containers:
          - &ray
            name: ray
            image: &image nearfold-ray:0.1.0
            env: # Not envFrom, which KubeRay does not copy to the container that waits for the head.
              - name: RAY_AUTH_TOKEN
                valueFrom: {secretKeyRef: {name: nearfold-ray, key: RAY_AUTH_TOKEN}}
              - {name: NEARFOLD_DATA, value: /data}
              - {name: RAY_AUTH_MODE, value: token}
              - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
              - {name: RAY_worker_niceness, value: "0"}
            resources:
              requests: {cpu: "2", memory: 8Gi}
              limits: {cpu: "2", memory: 8Gi}
            volumeMounts: &mounts
              - {name: data, mountPath: /data}
              - {name: ray, mountPath: /tmp/ray}
        volumes:
          - {name: data, persistentVolumeClaim: {claimName: nearfold-catalogue}}
          - &sockets {name: ray, emptyDir: {}}
  workerGroupSpecs:
    - groupName: a
      replicas: 1
      minReplicas: 1
      maxReplicas: 1
      labels: {nearfold/node: a}
      rayStartParams: {}
      template:
        metadata: &front
          labels: {app: nearfold-front}
        spec: &node
          enableServiceLinks: false
          shareProcessNamespace: true # A front finds its Ray node among the processes that it sees.
          securityContext: *owner
          containers:
            - <<: *ray
              resources:
                requests: {cpu: "8", memory: 64Gi}
                limits: {cpu: "8", memory: 64Gi}
            - name: front
              image: *image
              command: [nearfold, serve, --ray, "nearfold-head-svc:6379"]
              args: [--data, /data/front, --listen, "0.0.0.0:7450", --http, "0.0.0.0:7451"]
              envFrom:
                - secretRef: {name: nearfold}
                - secretRef: {name: nearfold-ray}
              resources:
                requests: {cpu: "2", memory: 4Gi}
                limits: {cpu: "2", memory: 4Gi} # The CPU limit sets the number of workers.
              readinessProbe:
                httpGet: {path: /readyz, port: 7451}
                timeoutSeconds: 5
              volumeMounts: *mounts
          volumes:
            - {name: data, persistentVolumeClaim: {claimName: nearfold-a}}
            - *sockets
    - groupName: b
      replicas: 1
      minReplicas: 1
      maxReplicas: 1
      labels: {nearfold/node: b}
      rayStartParams: {}
      template:
        metadata: *front
        spec:
          <<: *node
          volumes:
            - {name: data, persistentVolumeClaim: {claimName: nearfold-b}}
            - *sockets
