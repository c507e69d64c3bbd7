apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ordermq
resources: [kubernetes.yaml]
configMapGenerator:
  - name: ordermq-nats
    files: [nats.conf]
images:
  # Where you have pushed the image.
  - { name: ordermq, newName: ordermq, newTag: latest }
