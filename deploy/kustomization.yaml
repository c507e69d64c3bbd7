apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ordermq
resources: [kubernetes.yaml]
configMapGenerator:
  - name: ordermq-nats
    files: [nats.conf]
images:
  # Where you have pushed the image. Never "latest": a pod that restarts would upgrade its data unasked.
  - { name: ordermq, newName: ordermq, newTag: 0.1.0 }
