# A RayJob for KubeRay 1.6 or later: a GPU head and CPU workers. Fill in each REPLACE, then:
#   kubectl apply -f cluster/kuberay.yaml
# The recipe is in docs/launching.md.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: distrl
spec:
  # Each retry is a new cluster with empty disks, so the run directory is in a bucket.
  entrypoint: distrl train atari5 --address auto --run-dir s3://REPLACE/atari5
  backoffLimit: 10
  shutdownAfterJobFinishes: true
  submissionMode: SidecarMode # no separate submitter pod to lose, or to let through the policy
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    headGroupSpec:
      # The operator polls the dashboard over the pod network, so it cannot keep to loopback.
      # The token and the NetworkPolicy below guard it.
      serviceType: ClusterIP
      enableIngress: false
      rayStartParams: {}
      template:
        metadata:
          labels: &labels {app: distrl}
        spec:
          restartPolicy: Never
          serviceAccountName: distrl # only the driver, which runs here, uses the bucket
          containers:
            - name: head
              image: &image REPLACE/distrl:TAG
              resources:
                requests: &head {cpu: "14", memory: 48Gi, nvidia.com/gpu: "1"}
                limits: *head
    workerGroupSpecs:
      - groupName: actors
        replicas: 0 # raise this if a run's bottleneck is the actors
        minReplicas: 0
        maxReplicas: 64
        rayStartParams: {}
        template:
          metadata:
            labels: *labels
          spec:
            automountServiceAccountToken: false
            containers:
              - name: worker
                image: *image
                resources:
                  requests: &worker {cpu: "14", memory: 24Gi}
                  limits: *worker
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: distrl
spec:
  podSelector:
    matchLabels: {app: distrl}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: distrl}
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
      ports:
        - port: 8265
