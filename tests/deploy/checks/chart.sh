# shellcheck shell=bash
# A real API server accepts the chart, and the agent accepts the arguments that it gives.
source tests/deploy/common.sh

two_nodes
openssl genrsa -out accounts.key 2048
echo 'token,admin,admin,system:masters' >tokens
etcd --data-dir etcd 2>etcd.log &
kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certificates --token-auth-file tokens \
    --advertise-address 10.0.0.1 --service-cluster-ip-range 10.1.0.0/24 --allow-privileged \
    --service-account-issuer test --service-account-key-file accounts.key \
    --service-account-signing-key-file accounts.key 2>apiserver.log &
kubectl config set-cluster test --server https://n1:6443 --insecure-skip-tls-verify
kubectl config set-credentials test --token token
kubectl config set-context test --cluster test --user test
kubectl config use-context test
unset "${!HTTPS_PROXY@}" "${!https_proxy@}"

chart=("$repo/deploy/helm/transom" --set image.repository=transom)
helm lint --strict "${chart[@]}"
refuses 'set image.repository' helm template "${chart[0]}"
eventually kubectl get --raw /readyz

# This stand-in for the operator's definition takes anything. The monitor's type is checked below.
kubectl apply -f - <<'END'
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: podmonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {plural: podmonitors, kind: PodMonitor}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
END
eventually kubectl get podmonitors

cat >values.yaml <<'END'
example: {enabled: true}
podMonitor: {enabled: true, labels: {release: prometheus}}
settings: {devices: [mlx5_0, mlx5_1], max-pinned-bytes: 68719476736, node-timeout: 2.5}
END
for options in '' '--set privileged=true' '--values values.yaml'; do
    # shellcheck disable=SC2086 # The options are several words.
    helm template "${chart[@]}" $options | kubectl apply --dry-run=server --validate=strict -f -
done
helm install transom "${chart[@]}" --values values.yaml

kubectl get podmonitor transom-agent -o json | jq '{apiVersion, kind, spec}' >monitor.json
typecheck PodMonitor monitor.json
sed s/relabelings/relabellings/ monitor.json >misspelt.json
refuses relabellings typecheck PodMonitor misspelt.json

system_agents
mapfile -t arguments < <(kubectl get daemonset transom-agent -o json |
    jq -r '.spec.template.spec.containers[0].args[] | sub("/etc/transom/key/"; "")')
prints 'pinned_bytes: 68719476736' transom "${arguments[@]}" --config /dev/null --check

# No pod can run here, so the example's two ranks get its variables by hand.
kubectl get job transom-demo -o json | jq '.spec.template' >pod.json
mapfile -t variables < <(jq -r '.metadata.labels as $labels | .spec.containers[0].env[] |
    "\(.name)=\(.value // $labels[.valueFrom.fieldRef.fieldPath | split("\u0027")[1]] // error)"' pod.json)
((${#variables[@]} == 5))
echo "10.0.0.1 transom-demo-0.$(jq -r .spec.subdomain pod.json).default.svc" >>hosts
on n2 env "${variables[@]}" JOB_COMPLETION_INDEX=1 transom demo --steps 5 &
env "${variables[@]}" JOB_COMPLETION_INDEX=0 transom demo --steps 5
wait $!
prints 'job_name="transom-demo".*path="tcp"' metrics n2
