# Kubernetes, with KubeRay 1.5.1 or later: a Ray cluster that exists for one search.
# It has not run on Kubernetes. See docs/cluster.md, fill in the image and the bucket, then:
#
#   kubectl create configmap paretune-space --from-file=space.yaml=SPACE.yaml
#   kubectl create secret generic paretune-storage --from-env-file=aws.env
#   kubectl apply -f cluster.kuberay.yaml
#   kubectl logs --follow job/paretune
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: paretune
spec:
  entrypoint: >-
    paretune run /etc/paretune/space.yaml --address auto --wait-for-workers
    --workers 16 --trials 2000 --out /tmp/run --storage s3://YOUR_BUCKET/paretune/search
  shutdownAfterJobFinishes: true
  backoffLimit: 2  # each retry gets a new cluster, which resumes from --storage
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}  # the head runs the driver and no trials
      template:
        spec:
          containers:
            - name: head
              image: &image YOUR_IMAGE
              env: &environment
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                # Ray sends one usage report even when told not to, so its URL is a closed local port.
                - {name: RAY_USAGE_STATS_REPORT_URL, value: "http://127.0.0.1:9/"}
              envFrom:
                - secretRef: {name: paretune-storage, optional: true}
              resources:
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts:
                - {name: space, mountPath: /etc/paretune, readOnly: true}
          volumes:
            - name: space
              configMap: {name: paretune-space}
    workerGroupSpecs:
      - groupName: workers
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                env: *environment
                resources:
                  # For GPUs, add `nvidia.com/gpu: 1` here, and replace --workers by --gpus above.
                  limits: {cpu: "4", memory: 16Gi}
