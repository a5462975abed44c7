# docs/deployment.md has the steps. Then: kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [deployment.yaml, service.yaml]

# The name gets a hash of the file, so that a changed config rolls the pods.
configMapGenerator:
  - name: tailrace
    files: [tailrace.yaml]

# Name the image that you built from deploy/Dockerfile and pushed.
images:
  - name: tailrace
    newName: registry.example.com/tailrace
    newTag: dev
