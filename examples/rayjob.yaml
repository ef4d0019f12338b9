# A sweep on Kubernetes, with GPU pods that come and go with the work.
# NEVER RUN: it has only been checked against the RayJob schema of KubeRay 1.7.0.
#
#   kubectl apply --filename examples/rayjob.yaml
#
# It needs the image of examples/Dockerfile, and a ReadWriteMany volume named `faces`, which user
# 1000 can write, with the study, its data and its output.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: fairsweep
spec:
  entrypoint: python -m orchestrator.sweep /data/study.yaml
  # A job that has failed starts again on a new cluster, and resumes.
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      # Longer than the gap between two trials, so that a pod stays for the next one.
      idleTimeoutSeconds: 300
    headGroupSpec:
      rayStartParams:
        # No trial trains here. The head steers them, with about 1 GB of memory for each.
        num-cpus: "0"
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: head
              image: fairsweep
              resources:
                limits: {cpu: "4", memory: 24Gi}
              volumeMounts:
                - {name: faces, mountPath: /data}
          volumes:
            - name: faces
              persistentVolumeClaim: {claimName: faces}
    workerGroupSpecs:
      - groupName: gpus
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: worker
                image: fairsweep
                resources:
                  limits: {cpu: "8", memory: 64Gi, nvidia.com/gpu: "1"}
                volumeMounts:
                  - {name: faces, mountPath: /data}
            volumes:
              - name: faces
                persistentVolumeClaim: {claimName: faces}
